"""The stream's index: the adjacency lists of `gfp.graph`, with spare capacity for appends.

A full list moves to the end of its arena, where it gets twice the capacity. An eviction moves nothing, because the
searches read only the positions in a step's window. When the edge buffer is full, the index is rebuilt from the active
edges.
"""

from typing import Any, NamedTuple

import numpy as np

from amlbase.core.backend import Array, find_lower_bound, to_int64
from amlbase.features.gfp.block_sums import BRANCH_BITS, BlockSums, count_blocks, list_block_bits, sum_block
from amlbase.features.gfp.constants import INCOMING, OUTGOING
from amlbase.features.gfp.graph import NO_NEXT_ENTRY
from amlbase.features.gfp.moments import MOMENTS_ROW_SIZE
from amlbase.features.gfp.order_statistics import merge_entry
from amlbase.features.gfp.stream.pair_table import (
    PAIR_END,
    PAIR_START,
    append_to_pair,
    create_pair_table,
    find_pair_slot,
)

# The columns of a list header, of which each vertex has one per direction.
(
    LIST_START,
    LIST_END,
    LIST_CAPACITY_END,
    LIST_BLOCK_ORIGIN,  # see `BlockSums.block_origin`
    LIST_SIZE_HINT,  # the length that the list will have when a rebuild is complete
    LIST_FAN,  # the number of distinct neighbors in the window of the statistics
) = range(6)
LIST_HEADER_SIZE = 8  # padded, so that a vertex's two headers are as long as a cache line
# The columns of an entry, as in `DirectedAdjacency`. The last entries of their pairs form a doubly linked list.
ENTRY_SIZE = 11
(
    ENTRY_VERTEX,
    ENTRY_POSITION,
    ENTRY_NEIGHBOR,
    ENTRY_STEP,
    ENTRY_ROW,
    ENTRY_NEXT_PAIR,
    ENTRY_SKIP,  # the backward link of that list
    ENTRY_FORWARD_LINK,
    ENTRY_LAST_NON_LOOP,
    ENTRY_FAN_BIN,  # this and the next are `StarFamily.trigger_bins`
    ENTRY_DEGREE_BIN,
) = range(ENTRY_SIZE)
SCRATCH_ENTRY = 0  # belongs to no list, and holds a row that must not see itself
FIRST_ARENA_ENTRY = 1
PAIR_ARENA = 2  # the index in `StreamIndex.arena_ends` after the two directions
ARENA_ENTRIES_PER_EDGE = 4  # bounds what a list that doubles has used, including the ranges that it left


class StreamIndex(NamedTuple):
    """The arrays are indexed by direction first, except `headers`. Pages that are never written take no memory."""

    headers: Array  # (vertex_capacity, 2, LIST_HEADER_SIZE)
    evicted_counts: Array  # see `ChunkState`
    entries: Array  # (2, arena_size, ENTRY_SIZE)
    time: Array  # this and the next two are as in `BlockSums`
    values: Array
    blocks: Array
    sorted_blocks: Array  # see `sort_blocks`; it has no columns if no order statistic is selected
    pairs: Any  # a PairTable, which the searches take in place of `PairLists`
    arena_ends: Array  # the first unused entry of each arena


def create_stream_index(
    edge_capacity: int, headers: Array, evicted_counts: Array, value_count: int, has_order_statistics: bool
) -> StreamIndex:
    """Return an empty index for up to `edge_capacity` edges. It shares `evicted_counts` and the zeroed `headers`."""
    arena_size = ARENA_ENTRIES_PER_EDGE * edge_capacity + FIRST_ARENA_ENTRY
    sorted_column_count = 1 + value_count if has_order_statistics else 0
    return StreamIndex(
        headers=headers,
        evicted_counts=evicted_counts,
        entries=np.empty((2, arena_size, ENTRY_SIZE), np.int32),
        time=np.empty((2, arena_size), np.int64),
        values=np.empty((2, value_count, arena_size)),
        blocks=np.empty((2, value_count, count_blocks(arena_size), MOMENTS_ROW_SIZE)),
        sorted_blocks=np.empty((2, sorted_column_count, 1 + len(list_block_bits(edge_capacity)), arena_size)),
        pairs=create_pair_table(edge_capacity, arena_size),
        arena_ends=np.full(PAIR_ARENA + 1, FIRST_ARENA_ENTRY, np.int64),
    )


class GrowableLists(NamedTuple):
    """The fields of `AdjacencyLists` that the searches read. There may be unused entries between the lists."""

    start: Array
    stop: Array
    vertex: Array
    position: Array
    time: Array


class StreamAdjacency(NamedTuple):
    """The fields of `DirectedAdjacency` that the searches read, and each vertex's fan."""

    lists: GrowableLists
    neighbor: Array
    step: Array
    row: Array
    next_pair_entry: Array
    skip_entry: Array
    last_non_loop_entry: Array
    fan: Array


def get_adjacency(index: StreamIndex, direction: int) -> Any:
    """Return a `StreamAdjacency` view of one direction, which the searches take in place of `DirectedAdjacency`."""
    headers = index.headers[:, direction]
    entries = index.entries[direction]
    lists = GrowableLists(
        start=headers[:, LIST_START],
        stop=headers[:, LIST_END],
        vertex=entries[:, ENTRY_VERTEX],
        position=entries[:, ENTRY_POSITION],
        time=index.time[direction],
    )
    return StreamAdjacency(
        lists=lists,
        neighbor=entries[:, ENTRY_NEIGHBOR],
        step=entries[:, ENTRY_STEP],
        row=entries[:, ENTRY_ROW],
        next_pair_entry=entries[:, ENTRY_NEXT_PAIR],
        skip_entry=entries[:, ENTRY_SKIP],
        last_non_loop_entry=entries[:, ENTRY_LAST_NON_LOOP],
        fan=headers[:, LIST_FAN],
    )


def get_block_sums(index: StreamIndex, direction: int) -> BlockSums:
    """Return a view of the block sums of one direction."""
    block_origin = index.headers[:, direction, LIST_BLOCK_ORIGIN]
    return BlockSums(index.time[direction], index.values[direction], index.blocks[direction], block_origin)


def add_edge(
    index: StreamIndex,
    src: int,
    dst: int,
    position: int,
    time: int,
    values: Array,
    row: int,
    permanent_edge_count: int,
    statistics_start: int,
) -> None:
    """Append an edge to its three lists. Permanent edges and those from `statistics_start` on count toward the fan."""
    first_position, last_position = append_to_pair(index.pairs, index.arena_ends[PAIR_ARENA:], src, dst, position, time)
    is_new_neighbor = (
        (position < permanent_edge_count or position >= statistics_start)
        and last_position < statistics_start
        and not 0 <= first_position < permanent_edge_count
    )
    for direction in range(2):
        vertex = src if direction == OUTGOING else dst
        neighbor = dst if direction == OUTGOING else src
        header = index.headers[vertex, direction]
        if header[LIST_END] == header[LIST_CAPACITY_END]:
            _grow_list(index, direction, vertex)
        entry = to_int64(header[LIST_END])
        header[LIST_END] += 1
        header[LIST_FAN] += is_new_neighbor
        write_entry(index, direction, entry, vertex, neighbor, position, time, row)
        for column in range(len(values)):
            index.values[direction, column, entry] = values[column]
        _link_entry(index.entries[direction], to_int64(header[LIST_START]), entry, last_position)
        _finish_blocks(index, direction, vertex, entry)


def write_entry(
    index: StreamIndex, direction: int, entry: int, vertex: int, neighbor: int, position: int, time: int, row: int
) -> None:
    """Set the fields of `entry` that describe its edge, but not its links or values."""
    fields = index.entries[direction, entry]
    fields[ENTRY_VERTEX] = vertex
    fields[ENTRY_NEIGHBOR] = neighbor
    fields[ENTRY_POSITION] = position
    fields[ENTRY_STEP] = 0  # a stream's `StepBounds` hold only the current step
    fields[ENTRY_ROW] = row
    index.time[direction, entry] = time


def remove_from_fans(index: StreamIndex, src: int, dst: int, position: int, permanent_edge_count: int) -> None:
    """Update the fans for an edge that leaves the window of the statistics. Its pair may have others that stay."""
    pairs = index.pairs
    slot = pairs.slots[find_pair_slot(pairs, src, dst)]
    if pairs.position[slot[PAIR_END] - 1] == position and pairs.position[slot[PAIR_START]] >= permanent_edge_count:
        index.headers[src, OUTGOING, LIST_FAN] -= 1
        index.headers[dst, INCOMING, LIST_FAN] -= 1


def _link_entry(entries: Array, list_start: int, entry: int, previous_position: int) -> None:
    """Link a list's new last entry. `previous_position` is that of its pair's previous edge, or -1."""
    entries[entry, ENTRY_NEXT_PAIR] = NO_NEXT_ENTRY
    entries[entry, ENTRY_SKIP] = entry - 1
    entries[entry, ENTRY_LAST_NON_LOOP] = entry
    if entries[entry, ENTRY_NEIGHBOR] == entries[entry, ENTRY_VERTEX]:
        entries[entry, ENTRY_LAST_NON_LOOP] = (
            entries[entry - 1, ENTRY_LAST_NON_LOOP] if entry > list_start else entry - 1
        )
    if entry > list_start:
        entries[entry - 1, ENTRY_FORWARD_LINK] = entry
    if previous_position >= 0:
        # Unlink the pair's previous entry. Its skip link stays valid, because all entries that it skips have a smaller
        # next_pair_entry.
        previous_entry = find_lower_bound(entries[:, ENTRY_POSITION], list_start, entry, previous_position)
        predecessor = entries[previous_entry, ENTRY_SKIP]
        successor = entries[previous_entry, ENTRY_FORWARD_LINK]
        entries[previous_entry, ENTRY_NEXT_PAIR] = entry
        entries[successor, ENTRY_SKIP] = predecessor
        if predecessor >= list_start:
            entries[predecessor, ENTRY_FORWARD_LINK] = successor


def _grow_list(index: StreamIndex, direction: int, vertex: int) -> None:
    """Move a list to the end of its arena with a larger capacity, and recompute its blocks."""
    header = index.headers[vertex, direction]
    entries = index.entries[direction]
    old_start = to_int64(header[LIST_START])
    new_start = index.arena_ends[direction]
    size = header[LIST_END] - old_start
    shift = new_start - old_start
    index.arena_ends[direction] += max(2 * size, header[LIST_SIZE_HINT] + (header[LIST_SIZE_HINT] >> 1), 2)
    header[LIST_BLOCK_ORIGIN] += shift if size else shift - index.evicted_counts[direction, vertex]
    header[LIST_START] = new_start
    header[LIST_END] = new_start + size
    header[LIST_CAPACITY_END] = index.arena_ends[direction]
    for entry in range(new_start, new_start + size):
        old_entry = entry - shift
        for field in range(ENTRY_SIZE):
            is_link = ENTRY_SKIP <= field <= ENTRY_LAST_NON_LOOP or (
                field == ENTRY_NEXT_PAIR and entries[old_entry, field] != NO_NEXT_ENTRY
            )
            entries[entry, field] = entries[old_entry, field] + (shift if is_link else 0)
        index.time[direction, entry] = index.time[direction, old_entry]
        for column in range(index.values.shape[1]):
            index.values[direction, column, entry] = index.values[direction, column, old_entry]
        _finish_blocks(index, direction, vertex, entry)


def _finish_blocks(index: StreamIndex, direction: int, vertex: int, entry: int) -> None:
    """Sum and sort the blocks that end with `entry`."""
    header = index.headers[vertex, direction]
    sorted_blocks = index.sorted_blocks[direction]
    for column in range(len(sorted_blocks)):
        value = index.values[direction, column - 1, entry] if column else float(index.time[direction, entry])
        sorted_blocks[column, 0, entry] = value
    end = entry + 1
    bits = to_int64(BRANCH_BITS)
    while (end - header[LIST_BLOCK_ORIGIN]) & ((1 << bits) - 1) == 0 and end - (1 << bits) >= header[LIST_START]:
        start = end - (1 << bits)
        sum_block(get_block_sums(index, direction), to_int64(header[LIST_BLOCK_ORIGIN]), start, bits)
        if len(sorted_blocks):
            for block_entry in range(start, end):
                merge_entry(sorted_blocks, block_entry, start, bits)
        bits += BRANCH_BITS
