"""The moments of any range of a vertex's list in logarithmic time, from presummed blocks of 8, 64, 512... entries.

Blocks are aligned to the vertex's first edge ever, its *block origin*. Rounding therefore depends neither on other
vertices nor on how the rows were split into chunks or calls. `bits` is the base-2 logarithm of a block's size.
"""

from typing import NamedTuple

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.gfp.moments import (
    EMPTY_MOMENTS,
    MOMENTS_ROW_SIZE,
    Moments,
    add_about_pivots,
    create_moments,
    load_moments,
    merge_moments,
    store_moments,
)
from amlbase.features.temporal_index import AdjacencyLists

BRANCH_BITS = 3  # a block consists of 2 ** BRANCH_BITS blocks of the level below
MAX_BLOCK_BITS = 62


class BlockSums(NamedTuple):
    """The entries of adjacency lists, with the moments of their blocks."""

    time: Array
    values: Array  # (value_count, entry_count)
    blocks: Array  # (value_count, block_count, MOMENTS_ROW_SIZE), level after level
    block_origin: Array  # per vertex, the entry at which its first edge ever would lie


def count_blocks(entry_count: int) -> int:
    """Return an upper bound on the number of blocks of all levels."""
    return entry_count // ((1 << BRANCH_BITS) - 1) + 1


def list_block_bits(entry_count: int) -> range:
    """Return the `bits` of each level whose blocks have at most `entry_count` entries."""
    return range(BRANCH_BITS, entry_count.bit_length(), BRANCH_BITS)


def compute_block_sums(backend: Backend, lists: AdjacencyLists, values: Array, block_origin: Array) -> BlockSums:
    """Sum every block that lies entirely within one of `lists`. The arguments are as in `BlockSums`."""
    entry_count = len(lists.position)
    blocks = backend.xp.empty((len(values), count_blocks(entry_count), MOMENTS_ROW_SIZE))
    sums = BlockSums(lists.time, values, blocks, block_origin)
    for bits in list_block_bits(entry_count if len(values) else 0):
        backend.launch_kernel(sum_block_in_slot, entry_count >> bits, lists, sums, bits, task_cost=2)
    return sums


def sum_block_in_slot(slot: int, lists: AdjacencyLists, sums: BlockSums, bits: int) -> None:
    """Kernel: sum the block, if there is one, whose start satisfies `start >> bits == slot`."""
    last_entry = ((to_int64(slot) + 1) << bits) - 1  # any block that starts in this slot contains it
    vertex = lists.vertex[last_entry]
    origin = to_int64(sums.block_origin[vertex])
    start = origin + ((last_entry - origin) >> bits << bits)
    if start >= lists.start[vertex] and start + (1 << bits) <= lists.stop[vertex]:
        sum_block(sums, origin, start, bits)


def sum_block(sums: BlockSums, origin: int, start: int, bits: int) -> None:
    """Store the moments of the block at the entry `start`. The smaller blocks within it must already be summed."""
    for column in range(len(sums.values)):
        moments = add_entry_range(EMPTY_MOMENTS, sums, column, origin, start, start + (1 << bits), bits - BRANCH_BITS)
        store_moments(sums.blocks[column], _get_block_index(sums, start, bits), moments)


def find_largest_block(origin: int, entry: int, end: int, max_bits: int) -> int:
    """Return the `bits` of the largest block that starts at `entry` and ends by `end`, or 0 if there is none."""
    bits = to_int64(0)
    while bits < max_bits:
        size = 1 << (bits + BRANCH_BITS)
        if entry + size > end or (entry - origin) & (size - 1):
            break
        bits += BRANCH_BITS
    return bits


def add_entry_range(
    moments: Moments, sums: BlockSums, column: int, origin: int, start: int, end: int, max_bits: int
) -> Moments:
    """Return `moments` with the entries [start, end) of one list added, using blocks of at most `max_bits`."""
    entry = start
    while entry < end:
        bits = find_largest_block(origin, entry, end, max_bits)
        if bits:
            block = load_moments(sums.blocks[column], _get_block_index(sums, entry, bits))
            moments = merge_moments(moments, block)
            entry += 1 << bits
        else:  # single entries, up to where the next block may start
            run_end = min(entry + (1 << BRANCH_BITS) - ((entry - origin) & ((1 << BRANCH_BITS) - 1)), end)
            moments = _add_single_entries(moments, sums, column, entry, run_end)
            entry = run_end
    return moments


def _add_single_entries(moments: Moments, sums: BlockSums, column: int, start: int, end: int) -> Moments:
    time = sums.time
    values = sums.values[column]
    if moments.edge_count == 0 and start < end:
        moments = create_moments(float(time[start]), values[start])
    for entry in range(start, end):
        moments = add_about_pivots(moments, float(time[entry]), values[entry])
    return moments


def _get_block_index(sums: BlockSums, start: int, bits: int) -> int:
    index = start >> bits
    for lower_bits in range(BRANCH_BITS, bits, BRANCH_BITS):
        index += len(sums.time) >> lower_bits
    return index
