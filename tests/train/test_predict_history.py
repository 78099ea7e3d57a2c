"""`predict` rejects an input that continues the training ledger without the earlier rows that the models read."""

import json
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.ledger import DAY, read_ledger
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.train.commands.predict import command, inputs, reasons
from amlbase.train.commands.predict.lookback import validate_history
from amlbase.train.export.ledger_sketch import LedgerSketch
from support.commands import run_command
from support.exports import create_result
from support.payments import SINGLE_RUN_SETTINGS, generate_payments

PAYMENTS = generate_payments(day_count=80)
DAYS = (PAYMENTS.time - PAYMENTS.time.min().normalize()).dt.days  # the day index of each row
TRAINING_DAY_COUNT = 60
TRAINING_ROWS = PAYMENTS[DAYS < TRAINING_DAY_COUNT]
NEXT_DAY_ROWS = PAYMENTS[DAYS == TRAINING_DAY_COUNT]
LAST_DAY_ROWS = PAYMENTS[DAYS == 79]
NO_HISTORY_MESSAGE = "no history= was given"


def map_accounts(frame, convert_account):
    return frame.assign(
        from_account=frame.from_account.map(convert_account), to_account=frame.to_account.map(convert_account)
    )


def prefix_accounts(frame):
    return map_accounts(frame, "N{}".format)


def strip_account_zeros(frame):
    return map_accounts(frame, int)


# Each case is the input, the history and the expected message.
INVALID_HISTORY_CASES = {
    "no_history": (NEXT_DAY_ROWS, None, f"{NO_HISTORY_MESSAGE}.*history=none"),
    "empty_list": (NEXT_DAY_ROWS, [], NO_HISTORY_MESSAGE),
    "history_equals_input": (NEXT_DAY_ROWS, NEXT_DAY_ROWS, NO_HISTORY_MESSAGE),
    "single_row": (NEXT_DAY_ROWS[:1], None, NO_HISTORY_MESSAGE),
    "training_day": (PAYMENTS[DAYS == 50], None, NO_HISTORY_MESSAGE),
    "integer_accounts": (strip_account_zeros(NEXT_DAY_ROWS), None, NO_HISTORY_MESSAGE),
    "backdated_row": (pd.concat([TRAINING_ROWS[:1], NEXT_DAY_ROWS]), None, NO_HISTORY_MESSAGE),
    "outdated_history": (NEXT_DAY_ROWS, PAYMENTS[DAYS < 18], "no row between 2024-01-18.* and 2024-03-01"),
    "missing_last_day": (NEXT_DAY_ROWS, PAYMENTS[DAYS < 59], "no row between 2024-02-28.* and 2024-03-01"),
    "short_history": (NEXT_DAY_ROWS, PAYMENTS[DAYS == 59], "incomplete.* read the 4d before"),
    "subsampled_history": (NEXT_DAY_ROWS, TRAINING_ROWS[::5], "of its about"),
    "gap_after_training": (LAST_DAY_ROWS, TRAINING_ROWS, "no row between 2024-02-29"),
    "missing_later_day": (LAST_DAY_ROWS, PAYMENTS[(DAYS < 79) & (DAYS != 77)], "no row between 2024-03-17"),
    "gap_in_other_ledger": (prefix_accounts(NEXT_DAY_ROWS), prefix_accounts(PAYMENTS[DAYS < 18]), "no row between"),
    "history_of_other_accounts": (NEXT_DAY_ROWS, prefix_accounts(TRAINING_ROWS), "has only 0 of its"),
    "input_without_zeros": (strip_account_zeros(NEXT_DAY_ROWS), TRAINING_ROWS, "leading zeros.*dtype=str"),
    "history_without_zeros": (NEXT_DAY_ROWS, strip_account_zeros(TRAINING_ROWS), "leading zeros"),
}
# Each case is the input and the history.
VALID_HISTORY_CASES = {
    "training_rows": (TRAINING_ROWS, None),
    "all_rows": (PAYMENTS, None),
    "earliest_rows": (TRAINING_ROWS[:20], None),
    "other_ledger": (prefix_accounts(NEXT_DAY_ROWS), None),
    "other_ledger_with_history": (prefix_accounts(NEXT_DAY_ROWS), TRAINING_ROWS),
    "cold_start": (NEXT_DAY_ROWS, "none"),
    "single_row": (NEXT_DAY_ROWS[:1], PAYMENTS[DAYS.between(55, 59)]),
    "lookback_window_only": (LAST_DAY_ROWS, PAYMENTS[DAYS.between(75, 78)]),
}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    settings = SINGLE_RUN_SETTINGS | {"store": directory / "store", "out": directory / "out"}
    return create_result(TRAINING_ROWS, features="gfp", time_scale="4d", **settings).folder


@pytest.fixture(scope="module")
def next_day_scores(export):
    """The probabilities of NEXT_DAY_ROWS when all rows are scored together."""
    return amlbase.predict(export, PAYMENTS).probability[NEXT_DAY_ROWS.index]


@pytest.fixture
def history_files():
    """The training rows as overlapping files in days/, whose names are not in time order."""
    Path("days").mkdir()
    Path("days/_SUCCESS").touch()
    for name, first_day, last_day in (("c", 0, 57), ("b", 57, 58), ("a", 58, 60)):
        PAYMENTS[DAYS.between(first_day, last_day)].to_csv(f"days/{name}.csv", index=False)


@pytest.fixture(scope="module")
def demo_rows():
    return generate_demo_ledger(20_000, seed=0).transactions


def validate_day_70(frame, history_day_count):
    """Validate the history of day 70 for a model with a lookback of four days."""
    rows = read_ledger(frame).transactions
    days = DAYS[frame.index].to_numpy()
    validate_history(
        input_rows=rows.take(days == 70),
        history_rows=rows.take(days < history_day_count),
        training_sketch=LedgerSketch.from_transactions(rows.take(days < TRAINING_DAY_COUNT)),
        lookback_seconds=4 * DAY,
        time_scale=DAY,
    )


@pytest.mark.parametrize("case", INVALID_HISTORY_CASES)
def test_invalid_history_is_rejected(export, case):
    rows, history, message = INVALID_HISTORY_CASES[case]
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.predict(export, rows, history=history)


@pytest.mark.parametrize("case", VALID_HISTORY_CASES)
def test_input_without_missing_history_is_scored(export, case):
    rows, history = VALID_HISTORY_CASES[case]
    assert amlbase.predict(export, rows, history=history).index.equals(rows.index)


def test_cold_start_changes_the_scores(export, next_day_scores):
    assert not np.array_equal(amlbase.predict(export, NEXT_DAY_ROWS, history="none").probability, next_day_scores)


@pytest.mark.usefixtures("history_files")
@pytest.mark.parametrize(
    "history", ["days", "days/*.csv", [PAYMENTS[DAYS < 59], Path("days/a.csv")]], ids=["directory", "wildcard", "list"]
)
def test_history_from_several_tables(export, next_day_scores, history):
    np.testing.assert_array_equal(amlbase.predict(export, NEXT_DAY_ROWS, history=history).probability, next_day_scores)


@pytest.mark.usefixtures("history_files")
@pytest.mark.parametrize(("history", "is_complete"), [("none", False), ("[days/*.csv]", True)])
def test_history_on_the_command_line(export, next_day_scores, history, is_complete):
    NEXT_DAY_ROWS.to_csv("input.csv", index=False)
    run_command("predict", f"out={export}", "input=input.csv", f"history={history}", "to=scores.parquet")
    assert np.array_equal(pd.read_parquet("scores.parquet").probability, next_day_scores) == is_complete


@pytest.mark.parametrize(
    ("settings", "is_trimmed"),
    [
        ({"features": "gfp"}, True),
        ({"features": "gfp", "scoring_delay": "1h"}, True),
        ({"features": "gfp", "view": "published"}, False),
        ({"features": "history"}, False),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*rows are pending")
def test_trimming_the_history_changes_no_output(settings, is_trimmed, monkeypatch):
    result = create_result(TRAINING_ROWS, time_scale="4d", **SINGLE_RUN_SETTINGS, **settings)
    predict = partial(amlbase.predict, result, LAST_DAY_ROWS, history=PAYMENTS[DAYS < 79], threshold=0.1)
    monkeypatch.setattr(reasons, "BACKGROUND_HISTORY_ROW_COUNT", 100)
    with patch.object(command, "TemporaryFeatures", wraps=command.TemporaryFeatures) as create_features:
        actual = predict()
    assert (len(create_features.call_args.args[0]) < len(PAYMENTS) / 5) == is_trimmed
    assert actual.signal_1_usual.notna().any()
    monkeypatch.setattr(inputs, "find_history_window", lambda *_: None)
    pd.testing.assert_frame_equal(actual, predict(), check_exact=True, check_categorical=False)


def test_trimming_accepts_dormant_accounts(monkeypatch):
    first_rows = prefix_accounts(PAYMENTS[DAYS < 20])
    training_rows = pd.concat([first_rows, TRAINING_ROWS.drop(first_rows.index)])
    result = create_result(training_rows, features="gfp", time_scale="4d", **SINGLE_RUN_SETTINGS)
    monkeypatch.setattr(reasons, "BACKGROUND_HISTORY_ROW_COUNT", 100)
    assert len(amlbase.predict(result, prefix_accounts(NEXT_DAY_ROWS), history=training_rows)) == len(NEXT_DAY_ROWS)


def test_raw_features_need_no_history():
    result = create_result(TRAINING_ROWS, features="raw", **SINGLE_RUN_SETTINGS)
    expected = amlbase.predict(result, PAYMENTS).probability[NEXT_DAY_ROWS.index]
    np.testing.assert_array_equal(amlbase.predict(result, NEXT_DAY_ROWS).probability, expected)


def test_row_features_with_extra_column_need_no_history():
    payments = PAYMENTS.assign(channel=np.where(PAYMENTS.label | (PAYMENTS.index % 9 == 0), "web", "branch"))
    result = create_result(payments.loc[TRAINING_ROWS.index], features="row", extra=["channel"], **SINGLE_RUN_SETTINGS)
    expected = amlbase.predict(result, payments).probability[NEXT_DAY_ROWS.index]
    actual = amlbase.predict(result, payments.loc[NEXT_DAY_ROWS.index])
    np.testing.assert_array_equal(actual.probability, expected)
    assert "row_extra_channel" in set(actual.filter(regex=r"^signal_\d$").stack())  # the model reads the column


def test_manifest_holds_no_account_name(export):
    sketch = json.loads((export / "manifest.json").read_text())["training_ledger"]
    strings = [value for value in sketch.values() if isinstance(value, str)]
    assert strings
    assert not any(account in string for account in set(TRAINING_ROWS.from_account) for string in strings)


def test_sketch_recognizes_rows_of_its_ledger(demo_rows):
    assert LedgerSketch.from_transactions(demo_rows).has_accounts_of(demo_rows.take(slice(-100, None)))


@pytest.mark.parametrize("row_count", [2_000, 20_000])
def test_demo_dataset_with_another_seed_is_unrelated(demo_rows, row_count):
    other_rows = generate_demo_ledger(row_count, seed=5).transactions
    assert not LedgerSketch.from_transactions(demo_rows).has_accounts_of(other_rows)


WEEKDAY_PAYMENTS = PAYMENTS[PAYMENTS.time.dt.day_of_week < 5]  # day 70 is a Monday
SPARSE_TAIL_PAYMENTS = PAYMENTS[(DAYS < TRAINING_DAY_COUNT) | (PAYMENTS.index % 15 == 0)]


def test_weekend_is_not_a_gap():
    validate_day_70(WEEKDAY_PAYMENTS, history_day_count=70)


def test_missing_weekdays_are_a_gap():
    with pytest.raises(amlbase.AmlbaseError, match="no row between"):
        validate_day_70(WEEKDAY_PAYMENTS, history_day_count=66)


def test_sparse_traffic_is_not_a_gap():
    validate_day_70(SPARSE_TAIL_PAYMENTS, history_day_count=70)


def test_missing_days_in_sparse_traffic_are_a_gap():
    with pytest.raises(amlbase.AmlbaseError, match="no row between"):
        validate_day_70(SPARSE_TAIL_PAYMENTS, history_day_count=68)
