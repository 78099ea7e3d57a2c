"""The statistics of one vertex in one direction: fan, degree, ratio, and the moments of each statistic column."""

from typing import NamedTuple

from amlbase.core.backend import Array, find_lower_bound, prefetch, to_int64
from amlbase.features.gfp.block_sums import MAX_BLOCK_BITS, BlockSums, add_entry_range
from amlbase.features.gfp.chunks import StepBounds
from amlbase.features.gfp.constants import MAX_TIMESTAMP, MIN_TIMESTAMP, NO_LIMIT
from amlbase.features.gfp.graph import DirectedAdjacency
from amlbase.features.gfp.moments import (
    EMPTY_MOMENTS,
    MOMENTS_ROW_SIZE,
    Moments,
    MomentStatistics,
    add_observation,
    compute_moment_statistics,
    load_moments,
    store_moments,
)
from amlbase.features.gfp.spans import EntrySpan, count_entries, find_vertex_span
from amlbase.features.gfp_settings import DEGREE, FAN, KURTOSIS, MEAN, RATIO, SKEW, SUM, VARIANCE

# Snap ML reports 0 for variance, skew and kurtosis if the variance is below this fraction of the squared mean.
SNAP_ML_MIN_RELATIVE_VARIANCE = 1e-5


class StaleMoments(NamedTuple):
    """The edges of one direction that remain in the published view's moments after their eviction."""

    position: Array  # for those of this chunk, grouped by vertex: the order in which they become stale
    sums: BlockSums  # of those lists; a list's block origin is also its start, and the end of the previous list
    accumulated: Array  # of earlier chunks: (value_count, vertex_count or 0 if there are none, MOMENTS_ROW_SIZE)


class StatisticsSource(NamedTuple):
    """Everything that the statistics read about the edges of one direction."""

    adjacency: DirectedAdjacency
    sums: BlockSums
    stale: StaleMoments


class StatisticsLayout(NamedTuple):
    """How statistics are written to a block of output columns."""

    offsets: Array  # see `GfpSettings.statistic_offsets`
    time_origin: int  # added to the timestamps in the published view


class RowEndpoint(NamedTuple):
    """One endpoint of the row that is being scored."""

    row: int
    vertex: int
    step: int
    time: int
    values: Array
    is_new_pair: bool  # the row's window has no edge of its pair


def write_statistics(
    endpoint: RowEndpoint,
    source: StatisticsSource,
    includes_row: bool,
    steps: StepBounds,
    layout: StatisticsLayout,
    block_column: int,
    out: Array,
) -> None:
    """Write all statistics but the order statistics to the block of `out` that starts at `block_column`.

    `includes_row` adds the row itself to the edges, for the past view, whose window does not contain it.
    """
    offsets = layout.offsets
    vertex = endpoint.vertex
    step = endpoint.step
    output_row = out[endpoint.row]
    span = find_vertex_span(source.adjacency, vertex, steps, step, to_int64(MIN_TIMESTAMP), to_int64(MAX_TIMESTAMP))
    degree = count_entries(span) + includes_row
    fan = get_fan(source.adjacency, vertex, span) + (includes_row and endpoint.is_new_pair)
    write_if_selected(output_row, block_column, offsets[0, FAN], float(fan))
    write_if_selected(output_row, block_column, offsets[0, DEGREE], float(degree))
    write_if_selected(output_row, block_column, offsets[0, RATIO], degree / max(fan, 1))

    start = span.active_start
    origin = to_int64(source.sums.block_origin[vertex])
    if steps.moments_start[step] > steps.window_start[step]:
        start = find_lower_bound(source.adjacency.lists.position, start, span.end, to_int64(steps.moments_start[step]))
    now = float(endpoint.time)
    if steps.is_past:  # the time statistics are those of each edge's age
        time_offset = now
        time_sign = -1.0
        min_relative_variance = 0.0
    else:
        time_offset = float(layout.time_origin)
        time_sign = 1.0
        min_relative_variance = SNAP_ML_MIN_RELATIVE_VARIANCE
    for column in range(len(endpoint.values)):
        if steps.is_past:
            moments = add_observation(EMPTY_MOMENTS, now, endpoint.values[column]) if includes_row else EMPTY_MOMENTS
        else:
            moments = get_stale_moments(source.stale, column, vertex, to_int64(steps.stale_counts[step]))
        moments = add_entry_range(moments, source.sums, column, origin, start, span.end, to_int64(MAX_BLOCK_BITS))
        if column == 0:
            statistics = compute_moment_statistics(
                moments.edge_count, moments.time, time_offset, time_sign, min_relative_variance
            )
            _write_moment_statistics(output_row, block_column, offsets[0], statistics)
        statistics = compute_moment_statistics(moments.edge_count, moments.value, 0.0, 1.0, min_relative_variance)
        _write_moment_statistics(output_row, block_column, offsets[1 + column], statistics)


def get_fan(adjacency: DirectedAdjacency, vertex: int, span: EntrySpan) -> int:
    """Return the number of distinct neighbors in a step's whole `span`. `stream.substitutes` replaces this function."""
    list_start = adjacency.lists.start[vertex]
    opened_count = to_int64(adjacency.opened_count[span.end - 1] if span.end > list_start else 0)
    return opened_count - (adjacency.closed_count[span.active_start - 1] if span.active_start > list_start else 0)


def accumulate_stale_moments(vertex: int, stale: StaleMoments) -> None:
    """Kernel: add the stale edges of a finished chunk to `stale.accumulated`."""
    if stale.sums.block_origin[vertex] < stale.sums.block_origin[vertex + 1]:
        for column in range(len(stale.accumulated)):
            moments = get_stale_moments(stale, column, vertex, to_int64(NO_LIMIT))
            store_moments(stale.accumulated[column], vertex, moments)


def prefetch_stale_moments(stale: StaleMoments, vertex: int) -> None:
    """Hint that `get_stale_moments` will soon be called for `vertex`."""
    if stale.accumulated.shape[1]:
        prefetch(stale.accumulated[0], vertex, 0)
        prefetch(stale.accumulated[0], vertex, MOMENTS_ROW_SIZE - 1)


def get_stale_moments(stale: StaleMoments, column: int, vertex: int, stale_count: int) -> Moments:
    """Return the moments of the vertex's stale edges from earlier chunks and among this chunk's first `stale_count`.

    `stream.substitutes` replaces this function.
    """
    start = to_int64(stale.sums.block_origin[vertex])
    end = find_lower_bound(stale.position, start, to_int64(stale.sums.block_origin[vertex + 1]), stale_count)
    moments = get_accumulated_moments(stale.accumulated, column, vertex)
    return add_entry_range(moments, stale.sums, column, start, start, end, to_int64(MAX_BLOCK_BITS))


def get_accumulated_moments(accumulated: Array, column: int, vertex: int) -> Moments:
    """Return the moments of one value column and vertex in `StaleMoments.accumulated`, which may have no vertices."""
    return load_moments(accumulated[column], vertex) if accumulated.shape[1] else EMPTY_MOMENTS


def write_if_selected(output_row: Array, block_column: int, offset: int, value: float) -> None:
    """Write `value` at `offset` within a block, unless `offset` is -1."""
    if offset >= 0:
        output_row[block_column + offset] = value


def _write_moment_statistics(
    output_row: Array, block_column: int, offsets: Array, statistics: MomentStatistics
) -> None:
    write_if_selected(output_row, block_column, offsets[MEAN], statistics.mean)
    write_if_selected(output_row, block_column, offsets[SUM], statistics.total)
    write_if_selected(output_row, block_column, offsets[VARIANCE], statistics.variance)
    write_if_selected(output_row, block_column, offsets[SKEW], statistics.skew)
    write_if_selected(output_row, block_column, offsets[KURTOSIS], statistics.kurtosis)
