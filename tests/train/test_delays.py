"""`scoring_delay` and `label_delay` from end to end: what a score may depend on, the results, and `predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import amlbase
from amlbase.ledger import DAY, HOUR, split_rows
from amlbase.ledger.splits import SPLIT_METHODS
from support.card_payments import CARD_KEYS, generate_card_payments, load_test_probabilities
from support.exports import create_result

SCORING_DELAY_DAYS = 2
LABEL_DELAY_DAYS = 7
TEST_START_DAY = 96
PAYMENTS = generate_card_payments()
KEYS = CARD_KEYS | {
    "cuts": ["1970-03-14", "1970-04-07"],  # days 72 and 96
    "scoring_delay": f"{SCORING_DELAY_DAYS}d",
    "label_delay": f"{LABEL_DELAY_DAYS}d",
    "models": ["stacked"],
    "stacked": {"rounds": 15},
}
IS_TEST = PAYMENTS.day >= TEST_START_DAY


def run_in(directory, payments=PAYMENTS, **keys):
    return create_result(payments, store=directory / "store", out=directory / "out", **KEYS | keys)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run_in(tmp_path_factory.mktemp("delays"))


@pytest.fixture(scope="module")
def probabilities(result):
    return load_test_probabilities(result)


@given(st.integers(0, 1_000), st.sampled_from(SPLIT_METHODS), st.integers(1, 3 * DAY))
def test_fitted_labels_exist_at_the_start_of_the_test_period(seed, method, delay):
    rng = np.random.default_rng(seed)
    time = np.sort(rng.integers(0, 20 * 24, 300)) * HOUR + rng.integers(0, 9, 300) * HOUR
    split = split_rows(time, method, label_delay=delay)
    undelayed_split = split_rows(time, method)
    np.testing.assert_array_equal(split.test_rows, undelayed_split.test_rows)
    is_fitted = np.isin(np.arange(len(time)), split.order[: split.validation_stop])
    is_matured = time + delay <= time[split.test_rows].min()
    np.testing.assert_array_equal(is_fitted, is_matured)
    assert split.validation_start / split.validation_stop == pytest.approx(0.75, abs=0.06)


@settings(max_examples=3)
@given(seed=st.integers(0, 1_000))
def test_scores_ignore_test_labels_and_rows_beyond_the_delay(seed, probabilities, tmp_path_factory):
    rng = np.random.default_rng(seed)
    last_day = int(rng.integers(TEST_START_DAY + LABEL_DELAY_DAYS, PAYMENTS.day.max() - SCORING_DELAY_DAYS))
    payments = PAYMENTS.copy()
    payments.loc[IS_TEST, "fraud"] = rng.permutation(payments.fraud[IS_TEST])
    is_hidden = payments.day > last_day + SCORING_DELAY_DAYS
    for column in ("payer", "payee", "amount"):
        payments.loc[is_hidden, column] = rng.permutation(payments[column][is_hidden])
    actual = load_test_probabilities(run_in(tmp_path_factory.mktemp("changed"), payments))
    is_unchanged = PAYMENTS.day[IS_TEST] <= last_day
    pd.testing.assert_series_equal(actual[is_unchanged], probabilities[is_unchanged], check_exact=True)
    assert (actual != probabilities).any()


@settings(max_examples=5)
@given(seed=st.integers(0, 1_000))
def test_predict_ignores_row_order_and_immature_labels(seed, result, probabilities):
    rng = np.random.default_rng(seed)
    day = int(rng.integers(TEST_START_DAY, TEST_START_DAY + LABEL_DELAY_DAYS - 1))
    history = PAYMENTS[~IS_TEST].sample(frac=1, random_state=rng)
    history.loc[history.day > day - LABEL_DELAY_DAYS, "fraud"] ^= 1
    new_payments = PAYMENTS[IS_TEST].sample(frac=1, random_state=rng)
    with pytest.warns(UserWarning, match="pending"):
        actual = amlbase.predict(result, new_payments, history=history).probability
    rows = new_payments.index[new_payments.day <= day]
    np.testing.assert_array_equal(actual[rows], probabilities[rows])


def test_immature_labels_change_no_weight(result, tmp_path):
    payments = PAYMENTS.copy()
    payments.loc[payments.day > TEST_START_DAY - LABEL_DELAY_DAYS, "fraud"] ^= 1
    changed_directory = run_in(tmp_path, payments).folder
    paths = list(result.folder.glob("ml_baselines/weights/*/*/*"))
    assert paths
    for path in paths:
        assert (changed_directory / path.relative_to(result.folder)).read_bytes() == path.read_bytes()


def test_matured_labels_reveal_compromised_terminals(result, tmp_path):
    without_labels = run_in(tmp_path, without="label_history")
    assert result.table.average_precision.iloc[0] > 2 * without_labels.table.average_precision.iloc[0]


def test_every_result_states_both_delays(result):
    texts = [(result.folder / name).read_text() for name in ("report.md", "report.html")]
    texts += [repr(result), next(result.folder.glob("extras/*/scoring_metadata.json")).read_text()]
    texts += amlbase.compare(result).settings.tolist()
    for text in texts:
        assert "scoring_delay=2d" in text.replace("\\", "")
        assert "label_delay=7d" in text.replace("\\", "")
    provenance = json.loads((result.folder / "results.json").read_text())["datasets"][0]["provenance"]
    assert (provenance["scoring_delay"], provenance["label_delay"]) == ("2d", "7d")


def test_predict_leaves_uncovered_rows_pending(result, probabilities):
    with pytest.warns(UserWarning, match="rows are pending"):
        alerts = amlbase.predict(result, PAYMENTS[IS_TEST], history=PAYMENTS[~IS_TEST], to="alerts.csv")
    is_pending = PAYMENTS.day[IS_TEST] > PAYMENTS.day.max() - SCORING_DELAY_DAYS
    np.testing.assert_array_equal(alerts.pending, is_pending)
    np.testing.assert_array_equal(alerts.probability, probabilities.where(~is_pending))
    np.testing.assert_array_equal(pd.read_csv("alerts.csv").flag.isna(), is_pending)


def test_distant_later_row_covers_no_window(result):
    new_payments = pd.concat([PAYMENTS[PAYMENTS.day == TEST_START_DAY], PAYMENTS.tail(1)])
    with pytest.warns(UserWarning, match="rows are pending"):
        assert amlbase.predict(result, new_payments, history=PAYMENTS[~IS_TEST]).pending.all()


def test_complete_until_scores_the_last_rows(result, probabilities):
    alerts = amlbase.predict(result, PAYMENTS[IS_TEST], history=PAYMENTS[~IS_TEST], complete_until="1970-06-01")
    np.testing.assert_array_equal(alerts.probability, probabilities)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"history": PAYMENTS[~IS_TEST].drop(columns="fraud")}, "history= has no label column"),
        ({"history": PAYMENTS[PAYMENTS.day.between(80, TEST_START_DAY - 1)]}, "history= is incomplete"),
        ({"complete_until": "tomorrow"}, "complete_until=tomorrow is not a time"),
    ],
)
def test_predict_rejects_invalid_input(keys, message, result):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.predict(result, PAYMENTS[IS_TEST], **keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"label_delay": "20w"}, "leaves no label to train on"),
        ({"label_delay": "-1d"}, "label_delay=-1d is not a duration"),
        ({"scoring_delay": "1M"}, "scoring_delay=1M is not a duration"),
        ({"view": "published"}, "require view=past"),
    ],
)
def test_invalid_delay_is_rejected(keys, message):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        run_in(Path(), **keys)
