"""`GraphFeaturePreprocessor` against Snap ML's, call by call."""

import numpy as np
import pytest
import snapml
from hypothesis import given, settings
from hypothesis import strategies as st

from amlbase.features import GfpSettings, GraphFeaturePreprocessor
from amlbase.features.gfp.stream import large_batch, streaming_graph
from amlbase.features.gfp_settings import AMOUNT_COLUMN, DEGREE, ID_COLUMN, SUM, TIME_COLUMN
from amlbase.ledger import read_ledger
from support.graphs import generate_disordered_stream, get_edges
from support.snap_ml import to_snap_ml_params
from support.streams import (
    ALL_STATISTICS,
    EXTRA_COLUMN,
    assert_outputs_close,
    compute_batch_features,
    generate_params,
    generate_stream,
    split_randomly,
    transform_batches,
)

HIGHER_MOMENTS = ("_var", "_skew", "_kurt")
# Snap ML computes these from its internal vertex ids, and not from the account numbers.
ACCOUNT_ORDER_STATISTICS = tuple(
    f"_{column}_{statistic}" for column in ("src", "dst") for statistic in ("min", "max", "median")
)
METHODS = ["transform", "partial_fit", "fit", "fit_transform"]
SEEDS = st.integers(0, 2**32)
ROW_COUNTS = st.integers(20, 400)
MAX_DELAYS = st.sampled_from([0, 30, 200])
BATCH_SIZES = st.sampled_from([1, 8, 60])


def create_preprocessors(params):
    """Return amlbase's preprocessor and Snap ML's, with the same parameters."""
    preprocessors = GraphFeaturePreprocessor(), snapml.GraphFeaturePreprocessor()
    for preprocessor in preprocessors:
        preprocessor.set_params(params)
    return preprocessors


def list_unreliable_suffixes(params, is_disordered):
    """Return the name suffixes of the columns in which Snap ML's values are wrong.

    Its higher moments drift once it subtracts an edge. With a short vertex_stats_tw, a sort subtracts edges twice.
    """
    has_short_window = params["vertex_stats_tw"] < GfpSettings.from_params(params).time_window
    subtracts_twice = has_short_window and is_disordered and params["max_no_edges"] > 0
    return ACCOUNT_ORDER_STATISTICS + HIGHER_MOMENTS + (("_mean", "_sum") if subtracts_twice else ())


def assert_call_matches(preprocessors, method, batch, params, ignored_suffixes=()):
    """Call `method` on both preprocessors, and compare the outputs if it has any."""
    actual, expected = (getattr(preprocessor, method)(batch) for preprocessor in preprocessors)
    if method.endswith("transform"):
        assert_outputs_close(actual, expected, params, ignored_suffixes)


@settings(max_examples=150)
@given(SEEDS, ROW_COUNTS, MAX_DELAYS, BATCH_SIZES, st.booleans())
def test_random_calls_match(seed, row_count, max_delay, max_batch_size, has_repeats):
    rng = np.random.default_rng(seed)
    # Snap ML aborts the process if it needs an order statistic of a duplicated edge that has left its queue.
    params = generate_params(rng, row_count, has_order_statistics=not has_repeats)
    preprocessors = create_preprocessors(params)
    ignored_suffixes = list_unreliable_suffixes(params, is_disordered=max_delay > 0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(streaming_graph, "MIN_BUFFER_CAPACITY", 16)
        for batch in split_randomly(rng, generate_stream(rng, row_count, max_delay), max_batch_size):
            method = rng.choice(METHODS, p=[0.85, 0.12, 0.01, 0.02])
            if method == "fit_transform" and not has_repeats:
                method = "fit"
            assert_call_matches(preprocessors, method, batch, params, ignored_suffixes)
            if has_repeats and rng.random() < 0.05:
                assert_call_matches(preprocessors, "transform", batch, params, ignored_suffixes)


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([0, 200]))
def test_every_statistic_matches_before_any_eviction(seed, max_delay):
    rng = np.random.default_rng(seed)
    params = generate_params(rng, 150) | {
        "time_window": 9_000,
        "vertex_stats_tw": 9_000,
        "max_no_edges": -1,
        "vertex_stats": True,
        "vertex_stats_feats": ALL_STATISTICS,
        "vertex_stats_cols": [TIME_COLUMN, AMOUNT_COLUMN, EXTRA_COLUMN],
    }
    preprocessors = create_preprocessors(params)
    for batch in split_randomly(rng, generate_stream(rng, 150, max_delay), 20):
        assert_call_matches(preprocessors, "transform", batch, params)


@settings(max_examples=60)
@given(SEEDS, ROW_COUNTS, MAX_DELAYS, BATCH_SIZES)
def test_batch_path_matches_for_random_params(seed, row_count, max_delay, batch_size):
    rng = np.random.default_rng(seed)
    params = generate_params(rng, row_count, has_order_statistics=False)
    table = generate_stream(rng, row_count, max_delay)
    table[:, ID_COLUMN] = np.arange(row_count)
    _, reference = create_preprocessors(params)
    first_batch, *later_batches = np.split(table, range(batch_size, row_count, batch_size))
    expected = np.vstack([reference.fit_transform(first_batch), *map(reference.transform, later_batches)])
    actual = np.hstack([table, compute_batch_features(table, "published", params | {"batch_size": batch_size})])
    assert_outputs_close(actual, expected, params, list_unreliable_suffixes(params, is_disordered=max_delay > 0))


def test_default_params_match():
    assert GraphFeaturePreprocessor().get_params() == snapml.GraphFeaturePreprocessor().get_params()


def test_row_repeated_within_a_batch_counts_once():
    rng = np.random.default_rng(0)
    params = generate_params(rng, 50) | {"max_no_edges": -1}
    batch = generate_stream(rng, 50, max_delay=30)[rng.integers(0, 50, 80)]
    assert_call_matches(create_preprocessors(params), "transform", batch, params, ACCOUNT_ORDER_STATISTICS)


@pytest.mark.parametrize(
    ("method", "expected"), [("fit", 4), ("partial_fit", 4), ("fit_transform", 5), ("transform", 2)]
)
def test_out_degree_after_one_edge_three_times(method, expected):
    params = {"time_window": 16, "vertex_stats_feats": [DEGREE], "fan": False}
    for preprocessor in create_preprocessors(params):
        getattr(preprocessor, method)(np.array([[7, 1, 2, 1]] * 3, float))
        assert preprocessor.transform(np.array([[8, 1, 3, 2]], float))[0, TIME_COLUMN + 1] == expected


@pytest.mark.parametrize("min_large_batch_rows", [20_000, 15])
@pytest.mark.parametrize("seed", range(20))
def test_repeated_edges_match_in_any_call(seed, min_large_batch_rows, monkeypatch):
    monkeypatch.setattr(streaming_graph, "MIN_BUFFER_CAPACITY", 16)
    monkeypatch.setattr(large_batch, "MIN_LARGE_BATCH_ROWS", min_large_batch_rows)
    rng = np.random.default_rng(seed)
    params = generate_params(rng, 200, has_order_statistics=False)
    preprocessors = create_preprocessors(params)
    ignored_suffixes = list_unreliable_suffixes(params, is_disordered=True)
    table = generate_stream(rng, 200, max_delay=30 * (seed % 2))
    for rows in split_randomly(rng, np.arange(len(table)), 40):
        # Repeats of this batch's rows, and of earlier rows that are queued or already evicted.
        repeats = rng.integers(max(rows[0] - 40, 0), rows[-1] + 1, rng.choice([0, 4]))
        batch = table[rng.permutation(np.r_[rows, repeats, repeats[:2]])]
        method = rng.choice(METHODS, p=[0.5, 0.3, 0.1, 0.1])
        assert_call_matches(preprocessors, method, batch, params, ignored_suffixes)


def test_repeated_edge_keeps_its_first_amount():
    params = {"vertex_stats_cols": [AMOUNT_COLUMN], "vertex_stats_feats": [SUM], "time_window": 16, "fan": False}
    for preprocessor in create_preprocessors(params):
        preprocessor.fit(np.array([[7, 1, 2, 1, amount] for amount in (1, 10, 100)], float))
        assert preprocessor.transform(np.array([[8, 1, 3, 2, 1_000]], float))[0, AMOUNT_COLUMN + 1] == 1_003


def assert_long_stream_matches(edges, ignored_suffixes):
    row_count = len(edges[0])
    table = np.column_stack([np.arange(row_count), *edges, np.zeros(row_count)])
    params = to_snap_ml_params()
    first_batch, *later_batches = np.split(table, range(128, row_count, 128))
    actual, expected = (
        np.vstack([preprocessor.fit_transform(first_batch), transform_batches(preprocessor, later_batches)])
        for preprocessor in create_preprocessors(params)
    )
    assert_outputs_close(actual, expected, params, ignored_suffixes)


def test_long_disordered_stream_matches():
    assert_long_stream_matches(generate_disordered_stream(5, 40_000), HIGHER_MOMENTS)


def test_real_rows_match(real_files):
    transactions_path, _ = real_files
    edges = get_edges(read_ledger(transactions_path).transactions)
    assert_long_stream_matches(edges, (*HIGHER_MOMENTS, "amount_mean", "amount_sum"))
