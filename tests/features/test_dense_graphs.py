"""Searches that exceed their budget. The past view truncates their counts by a rule that reads only the row's past."""

import inspect
import re
from typing import NamedTuple

import numpy as np
import pytest

from amlbase.core.backend import get_backend
from amlbase.core.errors import AmlbaseError
from amlbase.features import GFP_COLUMNS, GfpSettings, gfp_signals
from amlbase.features.gfp import chunk_processor
from amlbase.features.gfp.batch import write_gfp_features
from amlbase.features.gfp.cycle_search import PATH_HEAD
from amlbase.features.gfp.cycles import find_cycles
from amlbase.features.gfp.inputs import open_validated_edges
from amlbase.features.gfp.pattern_counts import TRUNCATED_COUNT
from amlbase.ledger import DAY, read_ledger
from amlbase.ledger.synth import generate_demo_ledger
from support.dense_graphs import SHAPES, generate_sparse_graph
from support.graphs import (
    CYCLE_COLUMNS,
    PATTERN_COLUMNS,
    SCATTER_GATHER_COLUMNS,
    START,
    generate_clique,
    generate_cycle,
    generate_random_graph,
    get_edges,
    get_feature,
)
from support.reference_gfp import compute_reference_features

# A small version of each shape, and a search width at which it still has truncated counts.
SCALES = {"dense": 0.1, "denser": 0.04, "clique": 0.05, "exchanges": 0.1}
SEARCH_WIDTHS = {"dense": 16, "denser": 16, "clique": 64, "exchanges": 4}


class DenseCase(NamedTuple):
    edges: tuple
    search_width: int
    features: np.ndarray


def compute_past_features(edges, search_width=1_024, device="cpu"):
    return gfp_signals(*edges, device=device, params={"search_width": search_width})


def fill_windows(edges):
    """Append enough unrelated self-loops that no window is short, which would widen its searches."""
    time = np.arange(START - DAY, edges[2].max(), 10)
    vertex = np.full(len(time), 999)
    return [np.append(*columns) for columns in zip(edges, (vertex, vertex, time, vertex), strict=True)]


def assert_untruncated_counts_equal(actual, expected):
    is_counted = actual != TRUNCATED_COUNT
    np.testing.assert_array_equal(actual[is_counted], expected[is_counted])


@pytest.fixture(scope="module", params=SCALES)
def dense_case(request):
    src, dst, time, amount = SHAPES[request.param](SCALES[request.param])
    edges = src, dst, time // 600 * 600, amount  # with ties, whose order must not matter
    search_width = SEARCH_WIDTHS[request.param]
    features = compute_past_features(edges, search_width)
    assert (features[:, PATTERN_COLUMNS] == TRUNCATED_COUNT).any()
    assert (features[:, SCATTER_GATHER_COLUMNS.start : CYCLE_COLUMNS.stop] > 0).any()
    return DenseCase(edges, search_width, features)


def test_truncation_ignores_row_order_and_account_ids(dense_case):
    src, dst, time, amount = dense_case.edges
    rng = np.random.default_rng(0)
    order = rng.permutation(len(src))
    new_ids = rng.permutation(max(src.max(), dst.max()) + 1)
    edges = new_ids[src[order]], new_ids[dst[order]], time[order], amount[order]
    np.testing.assert_array_equal(compute_past_features(edges, dense_case.search_width), dense_case.features[order])


def test_truncation_ignores_later_rows(dense_case):
    _, _, time, _ = dense_case.edges
    is_early = time <= np.median(time)
    actual = compute_past_features([column[is_early] for column in dense_case.edges], dense_case.search_width)
    np.testing.assert_array_equal(actual, dense_case.features[is_early])


def test_truncation_ignores_chunking_and_pruning(dense_case, monkeypatch):
    monkeypatch.setattr(chunk_processor, "find_cyclic_positions", lambda backend, chunk, *_: np.arange(len(chunk.rows)))
    actual = np.zeros_like(dense_case.features)
    settings = GfpSettings.from_params({"search_width": dense_case.search_width})
    with open_validated_edges(*dense_case.edges) as (edges, origin):
        write_gfp_features(get_backend("cpu", 1), edges, origin, "past", settings, actual, chunk_row_count=100)
    np.testing.assert_array_equal(actual[:, PATTERN_COLUMNS], dense_case.features[:, PATTERN_COLUMNS])


def test_truncation_ignores_the_device(dense_case, gpu):
    actual = compute_past_features(dense_case.edges, dense_case.search_width, "cuda")
    np.testing.assert_array_equal(actual[:, PATTERN_COLUMNS], dense_case.features[:, PATTERN_COLUMNS])


def test_untruncated_counts_equal_brute_force():
    truncated_columns = set()
    for seed in range(10):
        edges = generate_random_graph(seed, 100)
        expected = compute_reference_features(*edges, "past")[:, PATTERN_COLUMNS]
        for search_width in (1, 3, 12):
            actual = compute_past_features(fill_windows(edges), search_width)[:100, PATTERN_COLUMNS]
            assert_untruncated_counts_equal(actual, expected)
            truncated_columns |= {
                GFP_COLUMNS[index] for index in np.flatnonzero((actual == TRUNCATED_COUNT).any(axis=0))
            }
    assert set(GFP_COLUMNS[CYCLE_COLUMNS]) - truncated_columns == {"temporal_cycle_2", "cycle_2"}


def test_untruncated_scatter_gather_counts_are_exact():
    edges = SHAPES["denser"](0.04)
    expected = compute_past_features(edges, search_width=64)[:, SCATTER_GATHER_COLUMNS]
    actual = compute_past_features(edges, search_width=4)[:, SCATTER_GATHER_COLUMNS]
    assert expected.min() == 0
    assert 0.1 < (actual == TRUNCATED_COUNT).mean() < 0.9
    assert_untruncated_counts_equal(actual, expected)


def test_clique_has_exact_counts_of_short_cycles():
    last_row = compute_past_features(generate_clique(12))[-1]
    actual = [get_feature(last_row, f"cycle_{length}") for length in range(2, 11)]
    assert actual == [1, 10, 10 * 9, 10 * 9 * 8, 10 * 9 * 8 * 7, 10 * 9 * 8 * 7 * 6, -1, -1, -1]


def test_row_on_no_cycle_is_not_truncated():
    src, dst, _, _ = generate_clique(12)
    # Two cliques, then an edge from one to the other, then one back that makes them a single component.
    src = np.r_[src, src + 12, 0, 13]
    dst = np.r_[dst, dst + 12, 12, 1]
    features = compute_past_features((src, dst, START + np.arange(len(src)), np.ones(len(src))))
    assert not features[-2, CYCLE_COLUMNS].any()
    assert get_feature(features[-1], "cycle_10") == TRUNCATED_COUNT


def test_searches_of_a_sparse_graph_stay_shallow(monkeypatch):
    """A search that descends through the whole component costs time in proportion to the window, for every row."""
    frame_counts = []
    backend_class = type(get_backend("cpu"))
    launch_kernel = backend_class.launch_kernel

    def record_stack_depth(backend, kernel, task_count, *arguments, **options):
        stacks = (
            inspect.signature(kernel).bind(0, *arguments).arguments["stacks"]
            if kernel is find_cycles
            else np.empty((0, 0, 1))
        )
        stacks.fill(-1)
        launch_kernel(backend, kernel, task_count, *arguments, **options)
        frame_counts.extend((stacks[:, :, PATH_HEAD] >= 0).sum(axis=1))

    monkeypatch.setattr(backend_class, "launch_kernel", record_stack_depth)
    edges, params = generate_sparse_graph(4_000)
    features = gfp_signals(*edges, device="cpu", params=params)
    assert features[:, CYCLE_COLUMNS].any(axis=0).all()
    assert 9 <= max(frame_counts) <= 32


@pytest.mark.parametrize("length", [9, 10, 11, 12, 27, 28, 29, 30])
def test_cycle_at_the_depth_limit_of_a_pass_counts_once(length):
    edges = generate_cycle(length)
    actual = compute_past_features(edges)
    expected = compute_reference_features(*edges, "past")
    np.testing.assert_array_equal(actual[:, PATTERN_COLUMNS], expected[:, PATTERN_COLUMNS])
    assert get_feature(actual[-1], "temporal_cycle_3plus") == 1


def test_long_cycle_is_counted_at_the_minimum_width():
    vertices = np.arange(2_000)
    edges = vertices, np.roll(vertices, -1), START + vertices, np.ones(len(vertices))
    assert get_feature(compute_past_features(edges, search_width=1)[-1], "temporal_cycle_3plus") == 1


@pytest.mark.parametrize("shape", SCALES)
def test_cycle_limit_error_names_settings_that_work(shape):
    edges = SHAPES[shape](SCALES[shape])
    params = {"cycle_work_limit": 20_000}
    with pytest.raises(AmlbaseError, match="view=past") as error_info:
        gfp_signals(*edges, view="published", params=params)
    params |= dict.fromkeys(re.findall(r"gfp\.(\S+)=false", str(error_info.value)), False)
    assert gfp_signals(*edges, view="published", params=params)[:, : CYCLE_COLUMNS.start].min() == 0


def test_nothing_is_truncated_on_data_like_amlworld(real_files):
    transactions_path, _ = real_files
    for ledger in (generate_demo_ledger(200_000), read_ledger(transactions_path)):
        assert np.ptp(ledger.transactions.time) > 9 * DAY
        assert compute_past_features(get_edges(ledger.transactions), search_width=256)[:, PATTERN_COLUMNS].min() == 0
