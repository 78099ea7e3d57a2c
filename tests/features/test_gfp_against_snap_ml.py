"""The batch GFP features against Snap ML."""

import numpy as np
import pytest

from amlbase.features import gfp_signals
from amlbase.ledger import HOUR, read_ledger
from support.graphs import PATTERN_COLUMNS, START, generate_disordered_stream, generate_random_graph, get_edges
from support.snap_ml import assert_matches_snap_ml, compute_snap_ml_features

PARAMS_BY_NAME = {
    "defaults": {},
    "single_rows": {"batch_size": 1},
    "pattern_windows": {"batch_size": 7, "fan_tw": 5 * HOUR, "degree_tw": 11 * HOUR, "scatter-gather_tw": 24 * HOUR},
    "many_bins": {
        "fan_bins": [2, 4, 7],
        "degree_bins": list(range(2, 31)),
        "scatter-gather_bins": [2, 3, 5],
        "temp-cycle_bins": [2, 5],
    },
    "wide_first_bins": {
        "fan_bins": [3, 5],
        "degree_bins": [4],
        "scatter-gather_bins": [3],
        "temp-cycle_bins": [4],
        "lc-cycle_bins": [3, 6],
    },
    "short_cycles": {
        "batch_size": 32,
        "lc-cycle_len": 4,
        "lc-cycle_bins": [2, 3, 4],
        "lc-cycle_tw": 9 * HOUR,
        "temp-cycle_tw": 13 * HOUR,
    },
    "short_time_window": {"batch_size": 16, "time_window": 10 * HOUR},
    "long_time_window": {"batch_size": 16, "time_window": 48 * HOUR, "vertex_stats_tw": 48 * HOUR},
    "derived_time_window": {"batch_size": 16, "time_window": -1, "vertex_stats_tw": 30 * HOUR},
    "disabled_families": {
        "batch_size": 16,
        "time_window": -1,
        "vertex_stats": False,
        "fan": False,
        "lc-cycle": False,
        "degree_tw": 3 * HOUR,
    },
    "large_batches": {"batch_size": 2_048},
}


def assert_published_view_matches(edges, params):
    actual = gfp_signals(*edges, view="published", device="cpu", params=params)
    assert_matches_snap_ml(actual, compute_snap_ml_features(*edges, params), params)


@pytest.mark.parametrize("params_name", PARAMS_BY_NAME)
def test_random_graphs_match(params_name):
    for seed in range(100, 115):
        assert_published_view_matches(generate_random_graph(seed), PARAMS_BY_NAME[params_name])


@pytest.mark.parametrize("params_name", ["defaults", "short_time_window", "long_time_window", "large_batches"])
@pytest.mark.parametrize("ahead_fraction", [0, 0.001])
def test_stream_with_repeated_queue_sorts_matches(params_name, ahead_fraction):
    edges = generate_disordered_stream(5, 60_000, day_count=4, ahead_fraction=ahead_fraction)
    assert_published_view_matches(edges, PARAMS_BY_NAME[params_name])


def test_real_rows_match(real_files):
    transactions_path, _ = real_files
    assert_published_view_matches(get_edges(read_ledger(transactions_path).transactions), {})


def test_past_patterns_match_single_row_batches():
    src, dst, _, amount = generate_random_graph(7, row_count=200)
    # Snap ML duplicates the first batch, so that row becomes an isolated self-loop.
    src[0] = 999
    dst[0] = 999
    edges = src, dst, START + 700 * np.arange(200), amount
    actual = gfp_signals(*edges, device="cpu")
    expected = compute_snap_ml_features(*edges, {"batch_size": 1})
    np.testing.assert_array_equal(actual[:, PATTERN_COLUMNS], expected[:, PATTERN_COLUMNS])
