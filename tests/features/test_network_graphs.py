"""The graphs and edge attributes of the graph neural networks, against their definitions."""

from dataclasses import replace

import numpy as np
import pytest

from amlbase.core.backend import get_backend, to_host
from amlbase.features.encoding import Encoding
from amlbase.features.graphs.account_graph import build_account_graph, group_parallel_edges
from amlbase.features.graphs.edge_attributes import compute_edge_attributes
from amlbase.features.graphs.line_graph import build_line_graph
from amlbase.features.graphs.transaction_index import TransactionIndex
from amlbase.ledger import DAY
from support.graphs import generate_random_graph, shuffle_rows, to_transactions

for_each_view = pytest.mark.parametrize("view", ["past", "published"])
with_and_without_parallel_edges = pytest.mark.parametrize("simple", [False, True])
with_and_without_recurrence = pytest.mark.parametrize("recurrence", [False, True])


@pytest.fixture(scope="module", params=range(3))
def rows(request):
    """A graph of nine accounts whose amounts are distinct, so that they alone break ties in time."""
    src, dst, time, amount = generate_random_graph(request.param)
    return to_transactions(src % 9, dst % 9, time, amount + np.arange(len(src)) / 1e7)


def build_index(rows, view, device="cpu"):
    return TransactionIndex(get_backend(device), rows, by_time=view == "past")


def compute_past_attributes(rows, recurrence, time_scale=DAY):
    encoding = Encoding.from_training_rows(rows)
    return compute_edge_attributes(build_index(rows, "past"), encoding, "past", True, recurrence, time_scale)


def sort_by_time(rows, row_indices):
    return sorted(row_indices, key=lambda row: (rows.time[row], rows.amount_received[row]))


def find_earlier_rows(rows, row, is_candidate):
    return sort_by_time(rows, np.flatnonzero(is_candidate & (rows.time < rows.time[row])).tolist())


def get_range_rows(ranges, index):
    return ranges.rows[ranges.begin[index] : ranges.end[index]].tolist()


def get_row_masks(rows, row):
    """Return masks of the rows that have the same payer, the same payee and the same pair as `row`."""
    has_payer = rows.src == rows.src[row]
    has_payee = rows.dst == rows.dst[row]
    return {"payer": has_payer, "payee": has_payee, "pair": has_payer & has_payee}


def select_edges(rows, edges, simple):
    """Return `edges`, or with `simple` the last one of each pair."""
    if not simple:
        return edges
    return sorted({(rows.src[edge], rows.dst[edge]): edge for edge in edges}.values(), key=edges.index)


def iterate_aggregated_edges(rows, view, max_neighbors, simple):
    """Yield per direction and row: the row, its target node's edges, and a mask of the rows of that account."""
    relations = build_account_graph(build_index(rows, view), max_neighbors, simple)
    for relation, accounts in zip(relations, (rows.dst, rows.src), strict=True):
        for row in range(len(rows)):
            yield row, get_range_rows(relation.edges, relation.target[row]), accounts == accounts[row]


@for_each_view
def test_line_graph_matches_definition(rows, view):
    reach = 5
    graph = build_line_graph(build_index(rows, view), reach)
    row_order = sort_by_time(rows, range(len(rows))) if view == "past" else range(len(rows))
    accounts = np.column_stack([rows.src, rows.dst])
    incidences_by_account = {}
    for row in row_order:
        for endpoint in (0, 1):
            incidences_by_account.setdefault(accounts[row, endpoint], []).append((row, endpoint))
    for row in range(len(rows)):
        expected_neighbors = []
        edge_values = []
        for endpoint in (0, 1):
            incidences = incidences_by_account[accounts[row, endpoint]]
            anchor = incidences.index((row, endpoint))
            if view == "past":
                incidences = [incidence for incidence in incidences if rows.time[incidence[0]] < rows.time[row]]
                anchor = len(incidences)
            for entry, (neighbor, neighbor_endpoint) in enumerate(incidences):
                gap = abs(entry - anchor)
                if gap <= reach and neighbor != row:
                    expected_neighbors.append(neighbor)
                    edge_values.append((np.log1p(gap), neighbor_endpoint == 0, endpoint == 0))
        assert graph.source[graph.start[row] : graph.start[row + 1]].tolist() == expected_neighbors
        log_gaps, neighbor_pays, row_pays = np.array(edge_values or [(0, 0, 0)]).T
        expected = [log_gaps.mean(), neighbor_pays.mean(), row_pays.mean(), np.log1p(len(edge_values)), log_gaps.min()]
        np.testing.assert_allclose(graph.features[row], expected, atol=1e-6)


@with_and_without_parallel_edges
def test_past_node_aggregates_latest_earlier_edges(rows, simple):
    for row, actual, has_account in iterate_aggregated_edges(rows, "past", 5, simple):
        assert actual == select_edges(rows, find_earlier_rows(rows, row, has_account)[-5:], simple)


@with_and_without_parallel_edges
def test_published_node_aggregates_all_account_edges(rows, simple):
    for _, actual, has_account in iterate_aggregated_edges(rows, "published", 100, simple):
        assert actual == select_edges(rows, np.flatnonzero(has_account).tolist(), simple)


@with_and_without_parallel_edges
def test_published_node_samples_max_neighbors_edges(rows, simple):
    for _, actual, has_account in iterate_aggregated_edges(rows, "published", 4, simple):
        edges = select_edges(rows, np.flatnonzero(has_account).tolist(), simple)
        assert len(set(actual) & set(edges)) == min(4, len(edges))


@with_and_without_parallel_edges
@pytest.mark.parametrize(("view", "max_neighbors"), [("past", 5), ("published", 100), ("published", 4)])
def test_edge_range_bounds_are_non_decreasing(rows, view, max_neighbors, simple):
    for relation in build_account_graph(build_index(rows, view), max_neighbors, simple):
        assert (np.diff(relation.edges.begin) >= 0).all()
        assert (np.diff(relation.edges.end) >= 0).all()


def test_past_parallel_edges_are_latest_rows_of_pair(rows):
    groups, sent, seen = group_parallel_edges(build_index(rows, "past"), 2)
    for row in range(len(rows)):
        is_parallel = get_row_masks(rows, row)["pair"]
        pair_rows = sort_by_time(rows, np.flatnonzero(is_parallel).tolist())
        assert get_range_rows(groups, sent[row]) == pair_rows[: pair_rows.index(row) + 1][-2:]
        assert get_range_rows(groups, seen[row]) == find_earlier_rows(rows, row, is_parallel)[-2:]


def test_published_parallel_edges_are_all_rows_of_pair(rows):
    groups, sent, seen = group_parallel_edges(build_index(rows, "published"), 100)
    for row in range(len(rows)):
        expected = np.flatnonzero(get_row_masks(rows, row)["pair"]).tolist()
        assert get_range_rows(groups, sent[row]) == expected
        assert get_range_rows(groups, seen[row]) == expected


@with_and_without_recurrence
def test_gaps_use_strictly_earlier_rows(rows, recurrence):
    attributes = compute_past_attributes(rows, recurrence)
    for row in range(len(rows)):
        for name, mask in get_row_masks(rows, row).items():
            ages = rows.time[row] - rows.time[find_earlier_rows(rows, row, mask)]
            expected = ages.min(initial=2 * DAY if len(ages) else 0) if recurrence else ages.min(initial=4 * DAY)
            assert np.expm1(attributes[f"{name}_gap"][row]) == pytest.approx(expected / 60, rel=1e-6)
            assert not recurrence or attributes[f"{name}_is_new"][row] == (len(ages) == 0)


@with_and_without_recurrence
def test_ports_count_strictly_earlier_neighbors(rows, recurrence):
    attributes = compute_past_attributes(rows, recurrence)
    for row in range(len(rows)):
        masks = get_row_masks(rows, row)
        precedes_pair = rows.time < rows.time[masks["pair"]].min()
        for name, neighbors in (("payer", rows.dst), ("payee", rows.src)):
            expected = len(set(neighbors[masks[name] & precedes_pair]))
            assert np.expm1(attributes[f"{name}_port"][row]) == pytest.approx(expected, rel=1e-6)


@with_and_without_recurrence
def test_attributes_are_invariant_to_time_unit(rows, recurrence):
    scaled_attributes = compute_past_attributes(replace(rows, time=7 * rows.time), recurrence, 7 * DAY)
    attributes = compute_past_attributes(rows, recurrence)
    for actual, expected in zip(scaled_attributes.values(), attributes.values(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


@for_each_view
def test_pair_attributes_equal_brute_force(rows, view):
    encoding = Encoding.from_training_rows(rows)
    attributes = compute_edge_attributes(build_index(rows, "past"), encoding, view, False, True, pair_attributes=True)
    assert ("pair_later_count" in attributes) == (view == "published")
    for row in range(len(rows)):
        is_earlier = rows.time < rows.time[row]
        is_parallel = get_row_masks(rows, row)["pair"]
        is_reverse = (rows.src == rows.dst[row]) & (rows.dst == rows.src[row]) & ~is_parallel
        assert attributes["is_self_loop"][row] == (rows.src[row] == rows.dst[row])
        assert attributes["has_reverse_pair"][row] == (is_reverse & (is_earlier | (view == "published"))).any()
        expected_counts = {"pair_earlier_count": (is_parallel & is_earlier).sum()}
        if view == "published":
            expected_counts["pair_later_count"] = (is_parallel & ~is_earlier).sum() - 1
        for name, expected in expected_counts.items():
            assert np.expm1(attributes[name][row]) == pytest.approx(min(expected, 8), rel=1e-5)


def test_published_time_is_fraction_of_earlier_rows(rows):
    index = build_index(rows, "past")
    attributes = compute_edge_attributes(index, Encoding.from_training_rows(rows), "published", False, False)
    np.testing.assert_allclose(attributes["time"], [np.mean(rows.time < time) for time in rows.time], rtol=1e-6)


def test_tied_rows_are_ordered_by_content():
    src, dst, formats = np.unravel_index(np.arange(32), (4, 4, 2))
    rows = to_transactions(src, dst, np.zeros(32, np.int64), np.ones(32), formats)
    shuffled_rows, order = shuffle_rows(rows)
    actual = order[build_index(shuffled_rows, "past").incoming.position]
    np.testing.assert_array_equal(actual, build_index(rows, "past").incoming.position)


def build_all_arrays(rows, view, device):
    index = build_index(rows, view, device)
    arrays = list(build_line_graph(index, 5))
    for relation in (*build_account_graph(index, 3), *build_account_graph(index, 3, simple=True)):
        arrays += [relation.source, relation.target, *relation.edges]
    groups, sent, seen = group_parallel_edges(index, 2)
    encoding = Encoding.from_training_rows(rows)
    time_index = build_index(rows, "past", device)
    attributes = compute_edge_attributes(time_index, encoding, view, ports=True, recurrence=True, pair_attributes=True)
    return [to_host(array) for array in (*arrays, *groups, sent, seen, *attributes.values())]


@for_each_view
def test_device_matches_cpu(view, device):
    rows = to_transactions(*generate_random_graph(5))
    for actual, expected in zip(build_all_arrays(rows, view, device), build_all_arrays(rows, view, "cpu"), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, strict=True)
