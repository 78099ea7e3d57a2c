"""Minimum, maximum and median of the entries of a vertex in a window, without a scan of those entries.

The blocks of `block_sums` are also kept sorted. A window consists of a few dozen blocks, each of which is bisected.
"""

import math

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.gfp.block_sums import BRANCH_BITS, MAX_BLOCK_BITS, BlockSums, find_largest_block, list_block_bits
from amlbase.features.gfp.chunks import StepBounds
from amlbase.features.gfp.constants import MAX_TIMESTAMP, MIN_TIMESTAMP
from amlbase.features.gfp.spans import EntrySpan, count_entries, find_vertex_span, get_entry
from amlbase.features.gfp.statistics import RowEndpoint, StatisticsLayout, StatisticsSource, write_if_selected
from amlbase.features.gfp_settings import MAX, MEDIAN, MIN
from amlbase.features.temporal_index import AdjacencyLists


def sort_blocks(backend: Backend, lists: AdjacencyLists, sums: BlockSums) -> Array:
    """Return an array of shape (1 + value_count, level_count, entry_count), for the time and then each value column.

    Level 0 holds the entries in list order, and in level n each block of 8 ** n entries is sorted.
    """
    entry_count = len(lists.position)
    sorted_blocks = backend.xp.empty((1 + len(sums.values), 1 + len(list_block_bits(entry_count)), entry_count))
    sorted_blocks[0, 0] = sums.time
    sorted_blocks[1:, 0] = sums.values
    for bits in list_block_bits(entry_count):
        backend.launch_kernel(sort_entry, entry_count, lists, sums.block_origin, bits, sorted_blocks)
    return sorted_blocks


def sort_entry(entry: int, lists: AdjacencyLists, block_origin: Array, bits: int, sorted_blocks: Array) -> None:
    """Kernel: call `merge_entry` if the entry's block of 2 ** bits lies entirely within its list."""
    vertex = lists.vertex[entry]
    start = entry - ((to_int64(entry) - block_origin[vertex]) & ((1 << bits) - 1))
    if start >= lists.start[vertex] and start + (1 << bits) <= lists.stop[vertex]:
        merge_entry(sorted_blocks, to_int64(entry), start, bits)


def merge_entry(sorted_blocks: Array, entry: int, start: int, bits: int) -> None:
    """Copy the element `entry` of the sorted level below to its sorted index in the block at `start`."""
    level = bits // BRANCH_BITS
    child_size = 1 << (bits - BRANCH_BITS)
    for column in range(len(sorted_blocks)):
        children = sorted_blocks[column, level - 1]
        sorted_index = start
        for child in range(start, start + (1 << bits), child_size):
            if child <= entry < child + child_size:
                sorted_index += entry - child
            else:
                sorted_index += _count_below(children, child, child_size, children[entry], child < entry)
        sorted_blocks[column, level, sorted_index] = children[entry]


def write_order_statistics(
    endpoint: RowEndpoint,
    source: StatisticsSource,
    sorted_blocks: Array,
    includes_row: bool,
    steps: StepBounds,
    layout: StatisticsLayout,
    block_column: int,
    out: Array,
) -> None:
    """Write minimum, maximum and median. `sorted_blocks` is from `sort_blocks`; see `write_statistics` for the rest.

    As in Snap ML, they cover the same edges as the degree, and not those of the moments.
    """
    span = find_vertex_span(
        source.adjacency, endpoint.vertex, steps, endpoint.step, to_int64(MIN_TIMESTAMP), to_int64(MAX_TIMESTAMP)
    )
    count = count_entries(span) + includes_row
    if count == 0:
        return
    origin = to_int64(source.sums.block_origin[endpoint.vertex])
    output_row = out[endpoint.row]
    for column in range(len(sorted_blocks)):
        if column > 0:
            row_value = endpoint.values[column - 1]
            shift = 0.0
            sign = 1.0
        else:  # the time, which the past view converts to an age
            row_value = float(endpoint.time)
            shift = row_value if steps.is_past else float(layout.time_origin)
            sign = -1.0 if steps.is_past else 1.0
        offsets = layout.offsets[column]
        minimum, maximum = _find_extremes(sorted_blocks[column], origin, span, includes_row, row_value)
        write_if_selected(output_row, block_column, offsets[MIN], shift + sign * (minimum if sign > 0 else maximum))
        write_if_selected(output_row, block_column, offsets[MAX], shift + sign * (maximum if sign > 0 else minimum))
        if offsets[MEDIAN] >= 0:
            first_rank = (count - 1) >> 1
            last_rank = count >> 1
            total = 0.0
            for rank in range(first_rank, last_rank + 1):
                total += _select_rank(sorted_blocks[column], origin, span, includes_row, row_value, rank)
            median = shift + sign * total / (last_rank - first_rank + 1)
            write_if_selected(output_row, block_column, offsets[MEDIAN], median)


def _find_extremes(
    levels: Array, origin: int, span: EntrySpan, includes_row: bool, row_value: float
) -> tuple[float, float]:
    minimum = row_value if includes_row else math.inf
    maximum = row_value if includes_row else -math.inf
    cursor = span.start
    while cursor < span.end:
        values, start, size = _find_sorted_block(levels, origin, span, cursor)
        minimum = min(minimum, values[start])
        maximum = max(maximum, values[start + size - 1])
        cursor += size
    return minimum, maximum


def _select_rank(levels: Array, origin: int, span: EntrySpan, includes_row: bool, row_value: float, rank: int) -> float:
    """Return the value with the zero-based `rank`. Each pivot is the median candidate of the block with the most."""
    lower_bound = -math.inf  # both bounds are exclusive
    upper_bound = math.inf
    pivot = row_value if includes_row else levels[0, get_entry(span, span.start)]
    while True:
        less_count = to_int64(includes_row and row_value < pivot)
        less_equal_count = to_int64(includes_row and row_value <= pivot)
        max_lower_count = to_int64(0)
        max_upper_count = to_int64(0)
        lower_pivot = pivot
        upper_pivot = pivot
        cursor = span.start
        while cursor < span.end:
            values, start, size = _find_sorted_block(levels, origin, span, cursor)
            lower_start = _count_below(values, start, size, lower_bound, True)
            lower_end = _count_below(values, start, size, pivot, False)
            upper_start = _count_below(values, start, size, pivot, True)
            upper_end = _count_below(values, start, size, upper_bound, False)
            if lower_end - lower_start > max_lower_count:
                max_lower_count = lower_end - lower_start
                lower_pivot = values[start + ((lower_start + lower_end) >> 1)]
            if upper_end - upper_start > max_upper_count:
                max_upper_count = upper_end - upper_start
                upper_pivot = values[start + ((upper_start + upper_end) >> 1)]
            less_count += lower_end
            less_equal_count += upper_start
            cursor += size
        if less_count <= rank < less_equal_count:
            return pivot
        if rank < less_count:
            upper_bound = pivot
            pivot = lower_pivot
        else:
            lower_bound = pivot
            pivot = upper_pivot


def _find_sorted_block(levels: Array, origin: int, span: EntrySpan, cursor: int) -> tuple[Array, int, int]:
    """Return the level, the start and the size of the largest block in `span` that starts at `cursor`."""
    start = get_entry(span, cursor)
    end = span.permanent_end if cursor < span.active_start else span.end
    bits = find_largest_block(origin, start, end, to_int64(MAX_BLOCK_BITS))
    return levels[bits // BRANCH_BITS], start, to_int64(1) << bits


def _count_below(values: Array, start: int, size: int, bound: float, is_inclusive: bool) -> int:
    low = to_int64(0)
    high = to_int64(size)
    while low < high:
        middle = (low + high) >> 1
        value = values[start + middle]
        if value < bound or (is_inclusive and value == bound):
            low = middle + 1
        else:
            high = middle
    return low
