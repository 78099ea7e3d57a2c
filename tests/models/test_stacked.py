"""The folds of the stacked model's first stage, its feature columns, and saving it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from amlbase.features.history.score_aggregates import SCORE_AGGREGATE_COLUMNS, SHAPE_COLUMNS, SUM_COLUMNS
from amlbase.ledger import DAY, HOUR, UNTYPED, Ledger
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job
from amlbase.models.boosting.first_stage import NO_TIME_BLOCKS, assign_folds, choose_block_seconds
from support.graphs import START, shuffle_rows, to_transactions
from support.model_inputs import create_model, prepare_training_data


class TimeResolution(NamedTuple):
    time_offsets: np.ndarray
    time_scale: int
    expected_block_seconds: int


ROW_INDICES = np.arange(3_000)
DATES = ROW_INDICES // 100 * DAY
TIME_RESOLUTIONS = {
    "seconds": TimeResolution(ROW_INDICES * 311, DAY, 4 * HOUR),
    "longer time scale": TimeResolution(ROW_INDICES * 311 * 7, 7 * DAY, 28 * HOUR),
    "dates": TimeResolution(DATES, DAY, DAY),
    "dates with one time of day": TimeResolution(DATES + (ROW_INDICES == 5), DAY, DAY),
    "every third day": TimeResolution(DATES * 3, 18 * DAY, 3 * DAY),
    "step equal to the fold period": TimeResolution(DATES * 3, 6 * DAY, 3 * DAY),
    "counter": TimeResolution(ROW_INDICES, 5, 1),
    "one training date": TimeResolution(ROW_INDICES // 600 // 3 * (ROW_INDICES // 600) * DAY, DAY, NO_TIME_BLOCKS),
}


def generate_amount_labeled_data(time_offsets, time_scale=DAY):
    """Return random transactions at `time_offsets` seconds, of which those with a large amount are illicit."""
    rng = np.random.default_rng(0)
    row_count = len(time_offsets)
    amounts = rng.lognormal(5, 1, row_count)
    payers, payees = rng.integers(0, 300, (2, row_count))
    transactions = to_transactions(payers, payees, START + np.sort(time_offsets), amounts)
    ledger = Ledger(transactions, (amounts > 600).astype(np.int8), np.full(row_count, UNTYPED, np.int8))
    return prepare_training_data(ledger, features="raw", time_scale=time_scale)


def compute_first_stage_scores(data, round_count):
    model = create_model("stacked", rounds=round_count)
    model.fit(data)
    matrix = model.get_input_matrix(data)
    return matrix[:][:, matrix.columns.index("first_stage_score")]


@pytest.fixture(scope="module", params=TIME_RESOLUTIONS)
def resolution(request):
    return TIME_RESOLUTIONS[request.param]


@pytest.fixture(scope="module")
def resolution_data(resolution):
    return generate_amount_labeled_data(resolution.time_offsets, resolution.time_scale)


def test_block_length_follows_time_resolution(resolution, resolution_data):
    assert choose_block_seconds(resolution_data) == resolution.expected_block_seconds


def test_folds_are_balanced_at_any_time_resolution(resolution, resolution_data):
    folds = assign_folds(resolution_data.transactions, resolution.expected_block_seconds)[resolution_data.train]
    assert np.bincount(folds).min() > len(folds) / 4


def test_first_stage_learns_at_any_time_resolution(resolution_data):
    rows = resolution_data.train
    scores = compute_first_stage_scores(resolution_data, round_count=8)
    assert average_precision_score(resolution_data.labels[rows], scores[rows]) > 0.95


def test_hashed_fold_does_not_depend_on_other_rows():
    transactions = generate_amount_labeled_data(DATES).transactions
    shuffled_transactions, order = shuffle_rows(transactions)
    actual = assign_folds(shuffled_transactions.take(slice(0, 50)), NO_TIME_BLOCKS)
    expected = assign_folds(transactions, NO_TIME_BLOCKS)[order[:50]]
    np.testing.assert_array_equal(actual, expected)


@pytest.fixture(scope="module")
def data():
    return prepare_training_data(generate_demo_ledger(30_000, seed=1))


def test_labels_of_a_fold_affect_only_other_folds_scores(data):
    is_in_fold = assign_folds(data.transactions, choose_block_seconds(data)) == 0
    flipped_labels = data.labels.copy()
    flipped_labels[np.flatnonzero(is_in_fold[data.train])[::200]] ^= 1
    flipped_data = replace(data, training_labels=replace(data.training_labels, labels=flipped_labels))

    scores = compute_first_stage_scores(data, round_count=10)
    flipped_scores = compute_first_stage_scores(flipped_data, round_count=10)
    np.testing.assert_array_equal(flipped_scores[is_in_fold], scores[is_in_fold])
    assert (flipped_scores != scores)[~is_in_fold].any()


@pytest.fixture(scope="module", params=[True, False], ids=["shapes", "no shapes"])
def fitted_model(request, data):
    model = create_model("stacked", rounds=10, shapes=request.param, typology={"rounds": 5})
    model.fit(data)
    model.fit_typologies(data)
    return model


@pytest.fixture(scope="module")
def loaded_model(fitted_model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("weights")
    fitted_model.save(directory)
    model = create_model("stacked", Job(fitted_model.job.seed), shapes=fitted_model.shapes)
    model.load(directory)
    return model


def test_input_matrix_appends_score_aggregates(fitted_model, data):
    expected = data.features.columns + (SCORE_AGGREGATE_COLUMNS if fitted_model.shapes else SUM_COLUMNS)
    assert fitted_model.get_input_matrix(data).columns == expected


def test_typology_matrix_has_shape_columns_if_enabled(fitted_model, data):
    has_shape_columns = set(SHAPE_COLUMNS) <= set(fitted_model.get_typology_matrix(data).columns)
    assert has_shape_columns == fitted_model.shapes


def test_loaded_model_predicts_same_probabilities(fitted_model, loaded_model, data):
    np.testing.assert_array_equal(loaded_model.predict(data, data.test), fitted_model.predict(data, data.test))


def test_loaded_model_predicts_same_typologies(fitted_model, loaded_model, data):
    actual = loaded_model.typologies(data, np.arange(data.test.start, data.test.stop, 7))
    expected = fitted_model.typologies(data, data.test)[::7]
    np.testing.assert_array_equal(actual, expected)
