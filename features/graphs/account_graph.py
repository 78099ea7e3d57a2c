"""The graph of PNA and GIN: rows are edges between nodes, and a node aggregates a range of edges in each direction.

In the published view a node is an account. In the past view it is an account at one timestamp, and aggregates only
strictly earlier edges.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.graphs.transaction_index import TransactionIndex
from amlbase.features.temporal_index import (
    AdjacencyLists,
    find_first_tie,
    mark_run_starts,
    number_runs,
    select_entries,
)

NO_SUCCESSOR_TIME = np.iinfo(np.int32).max


class EdgeRanges(NamedTuple):
    """Range `i` holds the edges `rows[begin[i]:end[i]]`. Both bounds are non-decreasing, and ranges may overlap."""

    rows: Array
    begin: Array
    end: Array


class Relation(NamedTuple):
    """One direction of message passing.

    Attributes:
        source: Per row, the node that sends the message.
        target: Per row, the node that receives it.
        edges: Per node, the rows that it aggregates.
    """

    source: Array
    target: Array
    edges: EdgeRanges


class ParallelEdges(NamedTuple):
    """The groups of a pair's rows that MEGA pools. The published view has one per pair, so `sent` equals `seen`.

    Attributes:
        groups: The rows of each group.
        sent: Per row, the group whose pooled message it sends: in the past view, the one that ends with the row.
        seen: Per row, the group that its own state may read: in the past view, one of strictly earlier rows.
    """

    groups: EdgeRanges
    sent: Array
    seen: Array


class _AccountNodes(NamedTuple):
    """The distinct (account, time) pairs, in that order."""

    account: Array
    time: Array
    # Both are indexed first by endpoint: 0 for the payer and the outgoing lists, 1 for the payee and the incoming ones.
    first_entry: Array  # (2, node_count): the first entry of the directed lists that does not precede the node
    endpoint_nodes: Array  # (2, row_count)


def build_account_graph(index: TransactionIndex, max_neighbors: int, simple: bool = False) -> tuple[Relation, Relation]:
    """Return the relation from payers to payees, and its reverse.

    Args:
        index: An index in time order gives the past view, and one in row order the published view.
        max_neighbors: The number of edges that a node aggregates at most: the latest ones in the past view, and
            evenly spaced ones in the published view.
        simple: Whether to keep only the last of each node's parallel edges.
    """
    backend = index.backend
    nodes = _build_nodes(index)
    successor_times = _find_successor_times(index) if simple else None

    def build_relation(lists: AdjacencyLists, target_endpoint: int) -> Relation:
        if index.by_time:
            edges = _select_last_edges(backend, lists, nodes.account, nodes.first_entry[target_endpoint], max_neighbors)
            if successor_times is not None:
                edges = _exclude_superseded_edges(backend, edges, nodes.time, successor_times)
        else:
            if successor_times is not None:
                lists = select_entries(backend, lists, successor_times.take(lists.position) == NO_SUCCESSOR_TIME)
            lists = _subsample_evenly(backend, lists, max_neighbors)
            edges = _select_last_edges(backend, lists, nodes.account, lists.stop.take(nodes.account), max_neighbors)
        return Relation(
            source=nodes.endpoint_nodes[1 - target_endpoint], target=nodes.endpoint_nodes[target_endpoint], edges=edges
        )

    forward, reverse = backend.run_concurrently(
        partial(build_relation, index.incoming, target_endpoint=1),
        partial(build_relation, index.outgoing, target_endpoint=0),
        row_count=len(nodes.account),
    )
    return forward, reverse


def group_parallel_edges(index: TransactionIndex, max_neighbors: int) -> ParallelEdges:
    """Return groups of at most `max_neighbors` rows. Group `i` ends before entry `i` of the pairs' lists.

    Group 0 is therefore empty. The published view samples each pair's rows evenly first.
    """
    backend = index.backend
    xp = backend.xp
    pairs = index.pairs
    lists = pairs if index.by_time else _subsample_evenly(backend, pairs, max_neighbors)
    end = xp.arange(len(lists.position) + 1, dtype=np.int32)
    groups = _select_last_edges(backend, lists, lists.vertex.take(xp.maximum(end - 1, 0)), end, max_neighbors)
    sent = xp.empty(len(pairs.position), np.int32)
    if not index.by_time:
        sent[pairs.position] = lists.stop.take(pairs.vertex)
        return ParallelEdges(groups=groups, sent=sent, seen=sent)
    seen = xp.empty_like(sent)
    backend.launch_kernel(_write_row_groups, len(sent), pairs, sent, seen)
    return ParallelEdges(groups=groups, sent=sent, seen=seen)


def _build_nodes(index: TransactionIndex) -> _AccountNodes:
    backend = index.backend
    xp = backend.xp
    entry_nodes = number_runs(backend, index.incidences.vertex, index.incidences.time)
    node_count = int(entry_nodes[-1]) + 1
    nodes = _AccountNodes(
        account=xp.empty(node_count, np.int32),
        time=xp.empty(node_count, np.int32),
        first_entry=xp.empty((2, node_count), np.int32),
        endpoint_nodes=xp.empty((2, len(index.time)), np.int32),
    )
    backend.launch_kernel(_write_node, len(entry_nodes), index.incidences, index.incoming_counts, entry_nodes, nodes)
    return nodes


def _select_last_edges(
    backend: Backend, lists: AdjacencyLists, vertices: Array, end: Array, max_count: int
) -> EdgeRanges:
    """Return for each `i` the last `max_count` entries of the list of `vertices[i]` that precede entry `end[i]`."""
    begin = backend.xp.empty(len(end), np.int32)
    backend.launch_kernel(_write_range_begin, len(end), lists.start, vertices, end, max_count, begin)
    return EdgeRanges(rows=lists.position, begin=begin, end=end)


def _subsample_evenly(backend: Backend, lists: AdjacencyLists, max_count: int) -> AdjacencyLists:
    is_selected = backend.xp.empty(len(lists.position), np.bool_)
    backend.launch_kernel(_select_evenly_spaced_entry, len(is_selected), lists, max_count, is_selected)
    return select_entries(backend, lists, is_selected)


def _find_successor_times(index: TransactionIndex) -> Array:
    """Return per row the time of its pair's next row, or NO_SUCCESSOR_TIME."""
    xp = index.backend.xp
    pairs = index.pairs
    successor_times = xp.full(len(pairs.position), NO_SUCCESSOR_TIME, np.int32)
    has_successor = pairs.vertex[1:] == pairs.vertex[:-1]
    successor_times[pairs.position[:-1]] = xp.where(has_successor, pairs.time[1:], NO_SUCCESSOR_TIME).astype(np.int32)
    return successor_times


def _exclude_superseded_edges(
    backend: Backend, edges: EdgeRanges, node_times: Array, successor_times: Array
) -> EdgeRanges:
    """Drop from each node's range the edges that have a parallel edge before the node's time.

    The remaining edges are not contiguous, so they are copied, once for all the nodes that share a range.
    """
    xp = backend.xp
    node_count = len(node_times)
    entry_successor_times = successor_times.take(edges.rows)
    counts = xp.empty(node_count, np.int32)
    backend.launch_kernel(_count_current_edges, node_count, edges, node_times, entry_successor_times, counts)
    end = (counts * mark_run_starts(backend, edges.end)).cumsum(dtype=np.int32)
    current_edges = EdgeRanges(rows=xp.empty(int(end[-1]), np.int32), begin=end - counts, end=end)
    backend.launch_kernel(_copy_current_edges, node_count, edges, node_times, entry_successor_times, current_edges)
    return current_edges


def _write_node(
    entry: int, incidences: AdjacencyLists, incoming_counts: Array, entry_nodes: Array, nodes: _AccountNodes
) -> None:
    node = entry_nodes[entry]
    endpoint = incidences.position[entry] & 1
    nodes.endpoint_nodes[endpoint, incidences.position[entry] >> 1] = node
    if entry == 0 or entry_nodes[entry - 1] != node:
        earlier_incoming_count = incoming_counts[entry] - endpoint
        nodes.account[node] = incidences.vertex[entry]
        nodes.time[node] = incidences.time[entry]
        nodes.first_entry[0, node] = entry - earlier_incoming_count
        nodes.first_entry[1, node] = earlier_incoming_count


def _write_range_begin(query: int, start: Array, vertices: Array, end: Array, max_count: int, begin: Array) -> None:
    begin[query] = max(to_int64(end[query]) - max_count, to_int64(start[vertices[query]]))


def _write_row_groups(entry: int, pairs: AdjacencyLists, sent: Array, seen: Array) -> None:
    row = pairs.position[entry]
    first_tie = find_first_tie(pairs, entry)
    sent[row] = entry + 1
    seen[row] = first_tie if first_tie > pairs.start[pairs.vertex[entry]] else 0


def _select_evenly_spaced_entry(entry: int, lists: AdjacencyLists, max_count: int, is_selected: Array) -> None:
    start = to_int64(lists.start[lists.vertex[entry]])
    length = lists.stop[lists.vertex[entry]] - start
    is_selected[entry] = length <= max_count or (entry - start) * max_count % length + max_count >= length


def _count_current_edges(
    node: int, edges: EdgeRanges, node_times: Array, successor_times: Array, counts: Array
) -> None:
    count = 0
    for entry in range(edges.begin[node], edges.end[node]):
        if successor_times[entry] >= node_times[node]:
            count += 1
    counts[node] = count


def _copy_current_edges(
    node: int, edges: EdgeRanges, node_times: Array, successor_times: Array, current_edges: EdgeRanges
) -> None:
    if node > 0 and current_edges.end[node] == current_edges.end[node - 1]:
        return  # the range is empty, or an earlier node writes it
    output_entry = to_int64(current_edges.begin[node])
    for entry in range(edges.begin[node], edges.end[node]):
        if successor_times[entry] >= node_times[node]:
            current_edges.rows[output_entry] = edges.rows[entry]
            output_entry += 1
