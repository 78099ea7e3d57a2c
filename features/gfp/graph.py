"""The index of a chunk: its edges grouped by source, by target and by pair, each group in position order."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, find_lower_bound, to_int64
from amlbase.features.gfp.chunks import Chunk, StepBounds
from amlbase.features.temporal_index import AdjacencyLists, gather_values, group_edges

NO_NEXT_ENTRY = 2**31 - 1
# Flags for an entry's relation to the other entries of its pair.
REPEAT_FLAG = 1  # an earlier one is in this row's window (past view)
OVERLAP_FLAG = 2  # the previous one is still in the window when this one enters it
CLOSING_FLAG = 4  # this one leaves the window before the next one enters it
INDEX_BLOCK_SIZE = 256  # entries per task, so that no thread traverses a hub's whole list
MAX_LINK_HOPS = 2_048  # per task, for links into earlier blocks. A link that stops short is slower, but correct


class DirectedAdjacency(NamedTuple):
    """The outgoing or the incoming adjacency lists, with the per-entry arrays that the searches need."""

    lists: AdjacencyLists
    neighbor: Array
    step: Array
    row: Array
    next_pair_entry: Array  # the next entry with the same neighbor, or NO_NEXT_ENTRY
    skip_entry: Array  # an earlier entry; no entry in between has a greater next_pair_entry than this one
    last_non_loop_entry: Array  # this entry or an earlier one; all entries after it, up to this one, are self-loops
    # Per list, cumulative counts of the starts and the ends of the intervals in which a neighbor is in the window.
    # Their difference is the fan.
    opened_count: Array
    closed_count: Array
    flags: Array


class PairLists(NamedTuple):
    """Edges ordered by source, target and position. A source's entries start where its outgoing list does."""

    start: Array
    dst: Array
    position: Array
    time: Array


class GraphIndex(NamedTuple):
    """Everything that a pattern search reads."""

    outgoing: DirectedAdjacency
    incoming: DirectedAdjacency
    pairs: PairLists
    steps: StepBounds


class _PairEntries(NamedTuple):
    """Per entry of `PairLists`: its source, and the entries of the same edge in the two adjacencies."""

    src: Array
    outgoing: Array
    incoming: Array


def build_graph_index(backend: Backend, chunk: Chunk, vertex_count: int) -> GraphIndex:
    """Index the edges of `chunk`, whose vertices lie in [0, vertex_count)."""
    xp = backend.xp
    edges = chunk.edges
    edge_count = len(chunk.rows)

    def index_outgoing() -> tuple[DirectedAdjacency, Array]:
        adjacency = _create_adjacency(backend, chunk, edges.src, edges.dst, vertex_count)
        entry_by_position = xp.empty(edge_count, np.int32)
        backend.launch_kernel(invert_permutation, edge_count, adjacency.lists.position, entry_by_position)
        return adjacency, entry_by_position

    def index_incoming() -> tuple[DirectedAdjacency, tuple[Array, Array, Array]]:
        adjacency = _create_adjacency(backend, chunk, edges.dst, edges.src, vertex_count)
        return adjacency, backend.group_keys(adjacency.neighbor, vertex_count)

    (outgoing, entry_by_position), (incoming, (pair_src, incoming_entries, _)) = backend.run_concurrently(
        index_outgoing, index_incoming, row_count=edge_count
    )
    dst, position, outgoing_entries = xp.empty((3, edge_count), np.int32)
    pairs = PairLists(outgoing.lists.start, dst, position, xp.empty_like(edges.time))
    graph = GraphIndex(outgoing, incoming, pairs, chunk.steps)
    pair_entries = _PairEntries(pair_src, outgoing_entries, incoming_entries)
    backend.launch_kernel(fill_pair_lists, edge_count, graph, entry_by_position, pair_entries)
    backend.launch_kernel(link_pair_entries, edge_count, graph, pair_entries)
    for adjacency in (outgoing, incoming):
        _scan_lists(backend, adjacency)
    return graph


def _create_adjacency(
    backend: Backend, chunk: Chunk, vertices: Array, neighbors: Array, vertex_count: int
) -> DirectedAdjacency:
    """Return the adjacency grouped by `vertices`, with uninitialized links, counts and flags."""
    lists = group_edges(backend, vertices, chunk.edges, vertex_count)
    next_pair_entry, skip_entry, last_non_loop_entry, opened_count, closed_count = backend.xp.empty(
        (5, len(vertices)), np.int32
    )
    return DirectedAdjacency(
        lists=lists,
        neighbor=gather_values(backend, neighbors, lists.position),
        step=gather_values(backend, chunk.step, lists.position),
        row=gather_values(backend, chunk.rows, lists.position),
        next_pair_entry=next_pair_entry,
        skip_entry=skip_entry,
        last_non_loop_entry=last_non_loop_entry,
        opened_count=opened_count,
        closed_count=closed_count,
        flags=backend.xp.empty(len(vertices), np.uint8),
    )


def _scan_lists(backend: Backend, adjacency: DirectedAdjacency) -> None:
    block_count = -(-len(adjacency.neighbor) // INDEX_BLOCK_SIZE)
    backend.launch_kernel(scan_block, block_count, adjacency, task_cost=INDEX_BLOCK_SIZE)
    opened_totals = backend.xp.cumsum(adjacency.opened_count[INDEX_BLOCK_SIZE - 1 :: INDEX_BLOCK_SIZE])
    closed_totals = backend.xp.cumsum(adjacency.closed_count[INDEX_BLOCK_SIZE - 1 :: INDEX_BLOCK_SIZE])
    backend.launch_kernel(
        join_blocks, block_count, adjacency, opened_totals, closed_totals, task_cost=INDEX_BLOCK_SIZE // 4
    )


def invert_permutation(index: int, permutation: Array, inverse: Array) -> None:
    """Kernel: write `index` to `inverse[permutation[index]]`."""
    inverse[permutation[index]] = index


def fill_pair_lists(rank: int, graph: GraphIndex, entry_by_position: Array, entries: _PairEntries) -> None:
    """Kernel: fill the entry `rank` of `graph.pairs` and of `entries.outgoing`."""
    incoming_entry = entries.incoming[rank]
    position = graph.incoming.lists.position[incoming_entry]
    outgoing_entry = entry_by_position[position]
    entries.outgoing[rank] = outgoing_entry
    graph.pairs.position[rank] = position
    graph.pairs.dst[rank] = graph.outgoing.neighbor[outgoing_entry]
    graph.pairs.time[rank] = graph.outgoing.lists.time[outgoing_entry]


def link_pair_entries(rank: int, graph: GraphIndex, entries: _PairEntries) -> None:
    """Kernel: set `next_pair_entry` and `flags` of the edge at `rank` of `graph.pairs`, in both directions."""
    pairs = graph.pairs
    steps = graph.steps
    src = entries.src[rank]
    dst = pairs.dst[rank]
    previous_rank = max(rank - 1, 0)
    next_rank = min(rank + 1, len(pairs.dst) - 1)
    has_previous = (previous_rank < rank) & (entries.src[previous_rank] == src) & (pairs.dst[previous_rank] == dst)
    has_next = (next_rank > rank) & (entries.src[next_rank] == src) & (pairs.dst[next_rank] == dst)
    step = graph.outgoing.step[entries.outgoing[rank]]
    next_step = graph.outgoing.step[entries.outgoing[next_rank]]

    # A permanent edge keeps its pair in every window.
    is_permanent = False
    if graph.outgoing.lists.position[pairs.start[src]] < steps.permanent_edge_count:
        is_permanent = pairs.position[_find_first_rank(pairs, src, dst, rank)] < steps.permanent_edge_count
    previous_position = pairs.position[previous_rank]
    is_previous_in_window = previous_position >= steps.window_start[max(step + int(steps.is_past), 0)]
    is_in_next_window = pairs.position[rank] >= steps.window_start[max(next_step + int(steps.is_past), 0)]
    flags = OVERLAP_FLAG * (has_previous & (is_permanent | is_previous_in_window))
    flags += CLOSING_FLAG * (not (is_permanent | (has_next & is_in_next_window)))
    if steps.is_past:
        if has_previous & (step >= 0) & (previous_position >= steps.step_start[max(step, 0)]):
            # Rows with equal timestamps do not see each other, so use the pair's last entry before this step.
            first_rank = _find_first_rank(pairs, src, dst, rank)
            first_tie = find_lower_bound(pairs.position, first_rank, to_int64(rank), to_int64(steps.step_start[step]))
            previous_position = pairs.position[first_tie - 1] if first_tie > first_rank else -1
        flags += REPEAT_FLAG * (has_previous & (previous_position >= steps.window_start[max(step, 0)]))
    graph.outgoing.flags[entries.outgoing[rank]] = flags
    graph.incoming.flags[entries.incoming[rank]] = flags
    next_outgoing_entry = entries.outgoing[next_rank]
    next_incoming_entry = entries.incoming[next_rank]
    graph.outgoing.next_pair_entry[entries.outgoing[rank]] = next_outgoing_entry if has_next else NO_NEXT_ENTRY
    graph.incoming.next_pair_entry[entries.incoming[rank]] = next_incoming_entry if has_next else NO_NEXT_ENTRY


def _find_first_rank(pairs: PairLists, src: int, dst: int, rank: int) -> int:
    return find_lower_bound(pairs.dst, to_int64(pairs.start[src]), to_int64(rank), to_int64(dst))


def scan_block(block: int, adjacency: DirectedAdjacency) -> None:
    """Kernel: compute the cumulative counts and the backward links of one block, as if no list started before it."""
    block_start = block * INDEX_BLOCK_SIZE
    list_start = block_start
    opened_count = 0
    closed_count = 0
    last_non_loop_entry = block_start - 1
    previous_vertex = adjacency.lists.vertex[block_start]
    for entry in range(block_start, min(block_start + INDEX_BLOCK_SIZE, len(adjacency.neighbor))):
        vertex = adjacency.lists.vertex[entry]
        next_entry = adjacency.next_pair_entry[entry]
        if vertex != previous_vertex:
            list_start = entry
            opened_count = 0
            closed_count = 0
            last_non_loop_entry = entry - 1
            previous_vertex = vertex
        opened_count += adjacency.flags[entry] & OVERLAP_FLAG == 0
        closed_count += adjacency.flags[entry] & CLOSING_FLAG != 0
        adjacency.opened_count[entry] = opened_count
        adjacency.closed_count[entry] = closed_count

        # A traversal never follows the link of a pair's last entry, so that link needs no search.
        skip_entry = entry - 1 if next_entry != NO_NEXT_ENTRY else list_start - 1
        while skip_entry >= list_start and adjacency.next_pair_entry[skip_entry] <= next_entry:
            skip_entry = adjacency.skip_entry[skip_entry]
        adjacency.skip_entry[entry] = skip_entry
        last_non_loop_entry = entry if adjacency.neighbor[entry] != vertex else last_non_loop_entry
        adjacency.last_non_loop_entry[entry] = last_non_loop_entry


def join_blocks(block: int, adjacency: DirectedAdjacency, opened_totals: Array, closed_totals: Array) -> None:
    """Kernel: extend the counts and links of the list that continues into `block` over its earlier blocks.

    The totals are cumulative sums of each block's last count. Other tasks concurrently lengthen the links that this
    task follows, which is safe because the old and the new link are both valid.
    """
    block_start = block * INDEX_BLOCK_SIZE
    vertex = adjacency.lists.vertex[block_start]
    list_start = to_int64(adjacency.lists.start[vertex])
    if list_start == block_start:
        return
    preceding_block = list_start // INDEX_BLOCK_SIZE - 1
    opened_before = opened_totals[block - 1] - (opened_totals[preceding_block] if preceding_block >= 0 else 0)
    closed_before = closed_totals[block - 1] - (closed_totals[preceding_block] if preceding_block >= 0 else 0)
    hop_count = 0
    non_loop_entry = block_start - 1
    while non_loop_entry >= list_start and adjacency.neighbor[non_loop_entry] == vertex and hop_count < MAX_LINK_HOPS:
        non_loop_entry = to_int64(adjacency.last_non_loop_entry[non_loop_entry])
        hop_count += 1
    skip_entry = block_start - 1
    for entry in range(block_start, min(block_start + INDEX_BLOCK_SIZE, adjacency.lists.stop[vertex])):
        adjacency.opened_count[entry] += opened_before
        adjacency.closed_count[entry] += closed_before
        if adjacency.last_non_loop_entry[entry] < block_start:
            adjacency.last_non_loop_entry[entry] = non_loop_entry
        next_entry = adjacency.next_pair_entry[entry]
        if adjacency.skip_entry[entry] < block_start and next_entry != NO_NEXT_ENTRY:
            while (
                skip_entry >= list_start
                and adjacency.next_pair_entry[skip_entry] <= next_entry
                and hop_count < MAX_LINK_HOPS
            ):
                skip_entry = to_int64(adjacency.skip_entry[skip_entry])
                hop_count += 1
            adjacency.skip_entry[entry] = skip_entry
