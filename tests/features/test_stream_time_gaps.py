"""Rows that are dated far ahead, and pauses, in the past view of a stream."""

import pickle

import numpy as np
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.features import GraphFeaturePreprocessor
from amlbase.features.gfp.stream import large_batch
from amlbase.features.gfp_settings import AMOUNT_COLUMN, DEGREE, FAN, ID_COLUMN, SRC_COLUMN, SUM, TIME_COLUMN, VARIANCE
from support.graphs import START
from support.streams import compute_batch_features, split_randomly, transform_batches

PARAMS = {
    "time_window": 200,
    "fan_tw": 50,
    "fan_bins": [2, 3],
    "lc-cycle": True,
    "lc-cycle_tw": 200,
    "vertex_stats_cols": [TIME_COLUMN, AMOUNT_COLUMN],
    "vertex_stats_feats": [FAN, DEGREE, SUM, VARIANCE],
}


def make_table(rng, row_count):
    """Return one row per time unit, in time order."""
    index = np.arange(row_count)
    accounts = rng.integers(0, 150, (2, row_count))
    return np.column_stack([index, *accounts, START + index, rng.integers(1, 100, row_count)]).astype(float)


def create_preprocessor():
    return GraphFeaturePreprocessor(view="past", **PARAMS)


def compute_expected_features(table):
    return compute_batch_features(table, "past", GraphFeaturePreprocessor(**PARAMS).get_params())


def compute_stream_features(preprocessor, batches):
    return transform_batches(preprocessor, batches)[:, AMOUNT_COLUMN + 1 :]


@pytest.mark.parametrize(("offset", "max_batch_size"), [(60, 1), (120, 30), (300, 30), (10**9, 3), (10**9, 700)])
@pytest.mark.parametrize("ahead_rows", [[0], [40], [600], [511, 512, 513], range(550, 700)], ids=str)
def test_rows_dated_ahead_leave_other_rows_exact(ahead_rows, offset, max_batch_size, monkeypatch):
    monkeypatch.setattr(large_batch, "MIN_LARGE_BATCH_ROWS", 100)
    rng = np.random.default_rng(0)
    table = make_table(rng, 1_100)
    table[ahead_rows, TIME_COLUMN] += offset + len(ahead_rows)
    actual = compute_stream_features(create_preprocessor(), split_randomly(rng, table, max_batch_size))
    is_compared = ~np.isin(table[:, ID_COLUMN], ahead_rows)  # on arrival, a row dated ahead lacks a part of its window
    np.testing.assert_allclose(actual[is_compared], compute_expected_features(table)[is_compared], rtol=1e-6)


def test_deferred_rows_are_saved(tmp_path):
    rng = np.random.default_rng(1)
    table = make_table(rng, 1_200)
    table[::4, TIME_COLUMN] += rng.integers(10**6, 10**9, 300)
    preprocessor = create_preprocessor()
    outputs = []
    for batch in split_randomly(rng, table, 60):
        outputs.append(compute_stream_features(preprocessor, [batch]))
        preprocessor.save(tmp_path / "state.npz")
        preprocessor = GraphFeaturePreprocessor.load(tmp_path / "state.npz")
    is_compared = table[:, ID_COLUMN] % 4 > 0
    np.testing.assert_allclose(
        np.vstack(outputs)[is_compared], compute_expected_features(table)[is_compared], rtol=1e-6
    )


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_row_dated_ahead_in_an_unscored_call_evicts_nothing(method):
    table = make_table(np.random.default_rng(2), 800)
    table[300, TIME_COLUMN] += 10**8
    preprocessor = getattr(create_preprocessor(), method)(table[:600])
    actual = compute_stream_features(preprocessor, [table[600:]])
    np.testing.assert_allclose(actual, compute_expected_features(table)[600:], rtol=1e-6)


@pytest.mark.parametrize("pause_probability", [0.002, 0.05, 1])
def test_pauses_give_the_same_bytes_for_any_batch_size(pause_probability):
    rng = np.random.default_rng(3)
    table = make_table(rng, 1_200)
    table[:, SRC_COLUMN] %= 3  # hubs, where the rounding of a sum depends on the number of evicted edges
    table[:, AMOUNT_COLUMN] /= 7
    table[:, TIME_COLUMN] += np.cumsum(
        (rng.random(len(table)) < pause_probability) * rng.choice([60, 10**5], len(table))
    )
    expected = compute_stream_features(create_preprocessor(), [table])
    np.testing.assert_array_equal(expected.astype(np.float32), compute_expected_features(table))
    for max_batch_size in (1, 50):
        preprocessor = create_preprocessor()
        actual = compute_stream_features(preprocessor, split_randomly(rng, table, max_batch_size))
        assert actual.tobytes() == expected.tobytes()
        assert preprocessor.late_rows == 0


@pytest.fixture
def misdated_table():
    """Rows 300 to 999 are dated years ahead, which is too many to be rolled back."""
    table = make_table(np.random.default_rng(4), 1_500)
    table[300:1_000, TIME_COLUMN] += 10**8
    return table


def test_rows_behind_the_window_raise_without_state_change(misdated_table):
    preprocessor = create_preprocessor().fit(misdated_table[:1_000])
    expected_state = pickle.dumps(preprocessor)
    with pytest.raises(AmlbaseError, match=f"newest time, {START + 999 + 10**8}.*call fit"):
        preprocessor.transform(misdated_table[1_000:])
    assert pickle.dumps(preprocessor) == expected_state


def test_fit_recovers_from_misdated_rows(misdated_table):
    preprocessor = create_preprocessor().fit(misdated_table[:1_000])
    actual = compute_stream_features(preprocessor.fit(misdated_table[1_000:1_200]), [misdated_table[1_200:]])
    np.testing.assert_allclose(actual, compute_expected_features(misdated_table)[1_200:], rtol=1e-6)
