"""The temporal index and its queries, against sorting and counting in Python."""

import numpy as np
import pytest

from amlbase.core.backend import get_backend, to_host
from amlbase.features.edges import Edges
from amlbase.features.temporal_index import (
    VERTICES_PER_TASK,
    count_earlier_entries,
    find_windows,
    group_edges,
    select_entries,
    sort_incidences,
    sort_pairs,
    sort_rows,
)

ROW_COUNT = 400
VERTEX_COUNT = 2 * VERTICES_PER_TASK + 1


@pytest.fixture(scope="module")
def edges():
    """Edges with a hub, parallel edges, self-loops, many ties in time, and vertices without an edge."""
    generator = np.random.default_rng(0)
    src, dst = (generator.random((2, ROW_COUNT)) ** 6 * (VERTEX_COUNT - 5)).astype(np.int32)
    return Edges(src, dst, generator.integers(0, 12, ROW_COUNT, np.int32), generator.random(ROW_COUNT))


@pytest.fixture
def backend(device):
    return get_backend(device)


@pytest.fixture
def device_edges(backend, edges):
    return Edges(*map(backend.to_device, edges))


@pytest.fixture
def time_order(backend, device_edges):
    return sort_rows(backend, device_edges.time)[1]


@pytest.fixture
def outgoing(backend, device_edges, time_order):
    return group_edges(backend, device_edges.src, device_edges, VERTEX_COUNT, time_order)


def assert_lists_hold_rows(lists, edges, rows):
    """`lists` must group exactly `rows` by payer, in order of time and then of row."""
    expected = np.array(sorted(rows, key=lambda row: (edges.src[row], edges.time[row], row)), int)
    np.testing.assert_array_equal(to_host(lists.position), expected)
    np.testing.assert_array_equal(to_host(lists.vertex), edges.src[expected])
    np.testing.assert_array_equal(to_host(lists.time), edges.time[expected])
    np.testing.assert_array_equal(to_host(lists.amount), edges.amount[expected])
    expected_start = np.searchsorted(edges.src[expected], np.arange(VERTEX_COUNT + 1))
    np.testing.assert_array_equal(to_host(lists.start), expected_start)
    np.testing.assert_array_equal(to_host(lists.stop), expected_start[1:])


def test_group_edges_keeps_time_order(edges, outgoing):
    assert_lists_hold_rows(outgoing, edges, range(ROW_COUNT))


def test_group_edges_accepts_no_rows(backend, edges, device_edges, time_order):
    lists = group_edges(backend, device_edges.src, device_edges, VERTEX_COUNT, time_order[:0])
    assert_lists_hold_rows(lists, edges, [])


def test_select_entries_updates_offsets(backend, edges, outgoing):
    lists = select_entries(backend, outgoing, outgoing.position % 3 == 0)
    assert_lists_hold_rows(lists, edges, range(0, ROW_COUNT, 3))


def test_sort_incidences_lists_both_endpoints(backend, edges, device_edges, time_order):
    vertices, incidences = map(to_host, sort_incidences(backend, device_edges.src, device_edges.dst, time_order))
    endpoint_ids = np.column_stack([edges.src, edges.dst]).ravel()
    expected = sorted(range(2 * ROW_COUNT), key=lambda incidence: (endpoint_ids[incidence], edges.time[incidence // 2]))
    np.testing.assert_array_equal(incidences, expected)
    np.testing.assert_array_equal(vertices, endpoint_ids[expected])


def test_sort_pairs_numbers_pairs_in_order(backend, edges, device_edges, outgoing):
    pair_numbers, rows = map(to_host, sort_pairs(backend, device_edges.dst, device_edges.src, outgoing.position))
    np.testing.assert_array_equal(rows, np.lexsort([edges.time, edges.src, edges.dst]))
    expected = np.unique(edges.dst * VERTEX_COUNT + edges.src, return_inverse=True)[1]
    np.testing.assert_array_equal(pair_numbers, expected[rows])


def test_earlier_count_excludes_ties(backend, edges, outgoing):
    is_earlier = (edges.src == edges.src[:, None]) & (edges.time < edges.time[:, None])
    np.testing.assert_array_equal(to_host(count_earlier_entries(backend, outgoing)), is_earlier.sum(axis=1))


def test_window_includes_start_but_not_end(backend, edges, device_edges, outgoing):
    begin, end = map(to_host, find_windows(backend, outgoing, device_edges.dst, device_edges.time, window=3))
    position = to_host(outgoing.position)
    for row in range(ROW_COUNT):
        ages = edges.time[row] - edges.time
        expected = np.flatnonzero((edges.src == edges.dst[row]) & (ages > 0) & (ages <= 3))
        np.testing.assert_array_equal(np.sort(position[begin[row] : end[row]]), expected)
