"""`experiment=best` from end to end, on AMLworld's layout and on a table that needs another time scale."""

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.features.time_scale import parse_duration
from amlbase.ledger import DAY, TYPOLOGIES
from amlbase.train.stages.time_scale import CANDIDATE_DIVISORS
from support.commands import load_arrays
from support.exports import skip_charts

STACKED_TITLE = "Stacked+GFP+History"
SETTINGS = {
    "experiment": "best",
    "seeds": [1],
    "references": False,
    "threads": 1,
    "device": "cpu",
    **{model: {"rounds": 10, "typology": {"rounds": 3}} for model in ("lightgbm", "xgboost", "stacked")},
}
CARD_COLUMNS = {"time": "day", "from_account": "payer", "to_account": "payee", "amount": "amount", "label": "fraud"}
TIME_FACTOR = 7


def run_best(source, directory, **keys):
    with skip_charts():
        return amlbase.run(source, store=directory / "store", out=directory / "out", **SETTINGS, **keys)


def get_time_scale(result):
    return parse_duration(result.results.provenance.time_scale)


@pytest.fixture(scope="module")
def card_payments():
    """Dates without times, over a year. A fraud is about three times the payer's typical amount."""
    row_count = 5_000
    rng = np.random.default_rng(0)
    payers = rng.integers(0, 100, row_count)
    is_fraud = rng.random(row_count) < 0.05
    amounts = rng.lognormal(4, 2, 100)[payers] * rng.uniform(0.8, 1.2, row_count) * np.where(is_fraud, 3, 1)
    days = np.sort(rng.integers(0, 365, row_count))
    payees = rng.integers(100, 300, row_count)
    return pd.DataFrame(
        {"day": days, "payer": payers, "payee": payees, "amount": 10 + amounts, "fraud": is_fraud.astype(int)}
    )


@pytest.fixture(scope="module")
def card_result(card_payments, tmp_path_factory):
    return run_best(card_payments, tmp_path_factory.mktemp("cards"), columns=CARD_COLUMNS, time_format="days")


@pytest.fixture(scope="module")
def scaled_card_result(card_payments, tmp_path_factory):
    """The run on the same payments with every day multiplied by TIME_FACTOR."""
    payments = card_payments.assign(day=TIME_FACTOR * card_payments.day)
    return run_best(payments, tmp_path_factory.mktemp("scaled_cards"), columns=CARD_COLUMNS, time_format="days")


@pytest.fixture(scope="module")
def demo_result(demo_files, tmp_path_factory):
    return run_best(demo_files.transactions, tmp_path_factory.mktemp("best"), patterns=demo_files.patterns)


@pytest.fixture(scope="module")
def demo_arrays(demo_result):
    return load_arrays(demo_result.folder / "ml_baselines/test_probs/X")


def test_time_scale_is_estimated_from_dates(card_result):
    assert any(30 * DAY < divisor * get_time_scale(card_result) < 60 * DAY for divisor in CANDIDATE_DIVISORS)


def test_time_scale_is_proportional_to_times(card_result, scaled_card_result):
    assert get_time_scale(scaled_card_result) == TIME_FACTOR * get_time_scale(card_result)


def test_ensemble_detects_atypical_amounts(card_result):
    assert card_result.table.average_precision["ensemble"] > 0.75


def test_scaling_times_preserves_average_precision(card_result, scaled_card_result):
    expected = card_result.table.average_precision["ensemble"]
    assert scaled_card_result.table.average_precision["ensemble"] == pytest.approx(expected, abs=0.03)


def test_predict_uses_training_time_scale(card_result, card_payments):
    arrays = load_arrays(next((card_result.folder / "ml_baselines/test_probs").iterdir()))
    history = card_payments[card_payments.day < 340]
    new_payments = card_payments[card_payments.day >= 340]
    actual = amlbase.predict(card_result, new_payments, history=history, member="stacked").probability
    expected = pd.Series(arrays[f"{STACKED_TITLE}/seed_1.npy"], arrays["test_rows.npy"])[new_payments.index]
    np.testing.assert_array_equal(actual, expected)


def test_stacked_model_is_only_typology_voter(demo_result):
    assert demo_result.results.ensemble.voters == [STACKED_TITLE]


def test_predict_gives_stacked_typologies(demo_result, demo_arrays, demo_files):
    predictions = amlbase.predict(demo_result, demo_files.transactions, threshold=0)
    expected = [TYPOLOGIES[index] for index in demo_arrays[f"{STACKED_TITLE}/seed_1_typ.npy"]]
    assert predictions.typology.iloc[demo_arrays["test_rows.npy"]].tolist() == expected


def test_confusion_matrix_counts_stacked_typologies(demo_result, demo_arrays, demo_files):
    flags = amlbase.predict(demo_result, demo_files.transactions).flag.to_numpy(bool)
    is_counted = flags[demo_arrays["test_rows.npy"]] & (demo_arrays["test_typologies.npy"] >= 0)
    assert is_counted.any()
    expected = np.bincount(demo_arrays[f"{STACKED_TITLE}/seed_1_typ.npy"][is_counted], minlength=len(TYPOLOGIES))
    confusion = np.array(demo_result.results.headline.runs[0].typology_confusion)
    assert confusion.sum(axis=0)[:-1].tolist() == expected.tolist()
