"""The features that depend on one vertex's lists: star patterns and vertex statistics.

One kernel writes both, so that the cache lines of each output row are loaded once.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, prefetch, to_int64
from amlbase.features.edges import Edges
from amlbase.features.gfp.block_sums import BlockSums, compute_block_sums
from amlbase.features.gfp.chunks import StepBounds, is_scored
from amlbase.features.gfp.constants import INCOMING, OUTGOING, PREFETCH_DISTANCE, SOURCE
from amlbase.features.gfp.graph import REPEAT_FLAG, DirectedAdjacency, GraphIndex
from amlbase.features.gfp.moments import MOMENTS_ROW_SIZE
from amlbase.features.gfp.order_statistics import sort_blocks, write_order_statistics
from amlbase.features.gfp.stars import StarFamily, add_star_counts, find_star_bins, get_star_column
from amlbase.features.gfp.statistics import (
    RowEndpoint,
    StaleMoments,
    StatisticsLayout,
    StatisticsSource,
    accumulate_stale_moments,
    prefetch_stale_moments,
    write_statistics,
)
from amlbase.features.gfp_settings import STATISTIC_BLOCKS, GfpSettings, PatternFamily
from amlbase.features.temporal_index import AdjacencyLists, group_edges

MAX_COPIED_RUN = 64  # the maximum number of rows whose statistics one task writes
DISABLED_FAMILY = PatternFamily(window=1, bins=(0,), column=-1)


class ChunkState(NamedTuple):
    """What a chunk needs to know about the edges before it. The first axis of both arrays is the direction."""

    evicted_counts: Array  # (2, vertex_count): the number of each vertex's edges that precede the chunk
    stale_moments: Array  # see `StaleMoments.accumulated`

    @classmethod
    def from_empty_graph(
        cls, backend: Backend, settings: GfpSettings, vertex_count: int, has_stale_moments: bool
    ) -> "ChunkState":
        """Return the state before the first chunk. Without `has_stale_moments`, none are passed between chunks."""
        shape = 2, settings.stored_value_count, vertex_count if has_stale_moments else 0, MOMENTS_ROW_SIZE
        return cls(backend.xp.zeros((2, vertex_count), np.int32), backend.xp.zeros(shape))


class EdgesWithValues(NamedTuple):
    """Edges with all their value columns."""

    edges: Edges  # their `amount` is the first value column
    extra_values: Array  # the others: (value_count - 1, edge_count)


class BlockColumns(NamedTuple):
    """The first output columns of the two statistics blocks of an endpoint, or -1 if statistics are disabled."""

    same_direction: int  # the direction of the row itself: outgoing at its source, incoming at its target
    opposite_direction: int


def get_block_columns(settings: GfpSettings, endpoint: int) -> BlockColumns:
    """Return the blocks of `endpoint`, which is SOURCE or TARGET."""
    if settings.statistics_column < 0:
        return BlockColumns(-1, -1)
    block_size = int(settings.statistic_offsets.max()) + 1
    names = ("src_out", "src_in") if endpoint == SOURCE else ("dst_in", "dst_out")
    return BlockColumns(*(settings.statistics_column + STATISTIC_BLOCKS.index(name) * block_size for name in names))


class OneHopWriter:
    """Writes the star counts and the vertex statistics of a chunk, and adds its stale edges to `state`."""

    def __init__(self, backend: Backend, settings: GfpSettings, time_origin: int, state: ChunkState) -> None:
        self._backend = backend
        self._settings = settings
        self._state = state
        self._layout = StatisticsLayout(backend.to_device(settings.statistic_offsets), time_origin)

    def write_features(
        self,
        graph: GraphIndex,
        statistics_graph: GraphIndex,
        extra_values: Array,
        stale_edges: EdgesWithValues,
        out: Array,
    ) -> None:
        """Write the features of the rows that the chunk scores to `out`.

        Args:
            graph: The chunk's index, for the stars.
            statistics_graph: The same entries with the window of the statistics, which may be shorter.
            extra_values: The chunk's value columns after the first, indexed by position.
            stale_edges: The edges that become stale during the chunk.
            out: The output matrix.
        """
        backend = self._backend
        entry_count = len(graph.pairs.position)
        steps = statistics_graph.steps
        sources = backend.run_concurrently(
            partial(self._build_source, OUTGOING, statistics_graph.outgoing, extra_values, stale_edges),
            partial(self._build_source, INCOMING, statistics_graph.incoming, extra_values, stale_edges),
            row_count=entry_count,
        )
        sorted_blocks = []
        if self._settings.has_order_statistics:
            sorted_blocks = [sort_blocks(backend, source.adjacency.lists, source.sums) for source in sources]
        for direction, adjacency in ((OUTGOING, graph.outgoing), (INCOMING, graph.incoming)):
            source_pair = sources[direction], sources[1 - direction]
            destination = self._layout, get_block_columns(self._settings, direction), out
            fan = self._create_star_family("fan", direction, entry_count)
            degree = self._create_star_family("degree", direction, entry_count)
            if max(fan.column, degree.column) >= 0:
                backend.launch_kernel(
                    find_star_bins, entry_count, adjacency, direction == OUTGOING, graph.pairs, graph.steps, fan, degree
                )
            backend.launch_kernel(write_endpoint_features, entry_count, *source_pair, steps, fan, degree, *destination)
            if sorted_blocks:
                sorted_pair = sorted_blocks[direction], sorted_blocks[1 - direction]
                backend.launch_kernel(
                    write_endpoint_order_statistics,
                    entry_count,
                    *source_pair,
                    *sorted_pair,
                    steps,
                    *destination,
                    task_cost=8,
                )
        for source in sources if len(stale_edges.edges.src) else ():
            backend.launch_kernel(accumulate_stale_moments, source.stale.accumulated.shape[1], source.stale)

    def _build_source(
        self, direction: int, adjacency: DirectedAdjacency, extra_values: Array, stale_edges: EdgesWithValues
    ) -> StatisticsSource:
        evicted_counts = self._state.evicted_counts[direction]
        vertex_count = len(evicted_counts)
        stale_vertices = stale_edges.edges.src if direction == OUTGOING else stale_edges.edges.dst
        stale_lists = group_edges(self._backend, stale_vertices, stale_edges.edges, vertex_count)
        stale = StaleMoments(
            position=stale_lists.position,
            sums=self._sum_blocks(stale_lists, stale_edges.extra_values, stale_lists.start),
            accumulated=self._state.stale_moments[direction],
        )
        block_origin = adjacency.lists.start[:vertex_count] - evicted_counts
        return StatisticsSource(adjacency, self._sum_blocks(adjacency.lists, extra_values, block_origin), stale)

    def _sum_blocks(self, lists: AdjacencyLists, extra_values: Array, block_origin: Array) -> BlockSums:
        values = lists.amount.reshape(1, len(lists.amount))
        if self._settings.statistics_column < 0:
            values = values[:0]
        elif len(extra_values):
            values = self._backend.xp.concatenate([values, extra_values.take(lists.position, axis=1)])
        return compute_block_sums(self._backend, lists, values, block_origin)

    def _create_star_family(self, name: str, direction: int, entry_count: int) -> StarFamily:
        family = self._settings.families.get(name, DISABLED_FAMILY)
        return StarFamily(
            window=family.window,
            bins=self._backend.xp.asarray(family.bins, np.int32),
            column=get_star_column(family.column, len(family.bins), direction),
            trigger_bins=self._backend.xp.empty(entry_count, np.int8),
        )


def write_endpoint_features(
    entry: int,
    source: StatisticsSource,
    opposite_source: StatisticsSource,
    steps: StepBounds,
    fan: StarFamily,
    degree: StarFamily,
    layout: StatisticsLayout,
    columns: BlockColumns,
    out: Array,
) -> None:
    """Kernel: write the star counts and both statistics blocks of the endpoint at `entry` of `source.adjacency`."""
    adjacency = source.adjacency
    first_column = min(columns.same_direction, columns.opposite_direction)
    block_size = abs(columns.same_direction - columns.opposite_direction)
    upcoming_entry = min(entry + PREFETCH_DISTANCE, len(adjacency.row) - 1)
    upcoming_row = adjacency.row[upcoming_entry]
    prefetch(out, upcoming_row, fan.column)
    prefetch(out, upcoming_row, degree.column + 1)
    if first_column >= 0:
        for quarter in range(5):  # every cache line of the two blocks, even in float64
            prefetch(out, upcoming_row, first_column + (quarter * (2 * block_size - 1) >> 2))
        prefetch_stale_moments(source.stale, to_int64(adjacency.lists.vertex[upcoming_entry]))
        prefetch_stale_moments(opposite_source.stale, to_int64(adjacency.lists.vertex[upcoming_entry]))
    if not is_scored(steps, to_int64(adjacency.step[entry]), to_int64(adjacency.lists.position[entry])):
        return
    add_star_counts(entry, adjacency, steps, fan, degree, out[adjacency.row[entry]])
    if first_column < 0 or _is_copy_of_previous(entry, adjacency, steps):
        return
    endpoint = _get_endpoint(entry, source)
    is_loop = adjacency.neighbor[entry] == adjacency.lists.vertex[entry]
    write_statistics(endpoint, source, steps.is_past, steps, layout, columns.same_direction, out)
    write_statistics(
        endpoint, opposite_source, steps.is_past and is_loop, steps, layout, columns.opposite_direction, out
    )
    written_row = out[endpoint.row]
    next_entry = to_int64(entry) + 1
    while next_entry < len(adjacency.row) and _is_copy_of_previous(next_entry, adjacency, steps):
        output_row = out[adjacency.row[next_entry]]
        for column in range(first_column, first_column + 2 * block_size):
            output_row[column] = written_row[column]
        next_entry += 1


def _is_copy_of_previous(entry: int, adjacency: DirectedAdjacency, steps: StepBounds) -> bool:
    """Return whether the task of an earlier entry writes the statistics of `entry`.

    In the published view a vertex has the same statistics throughout a batch, so they are computed once per run.
    """
    if steps.is_past or entry % MAX_COPIED_RUN == 0:
        return False
    previous = entry - 1
    lists = adjacency.lists
    is_same_run = (lists.vertex[previous] == lists.vertex[entry]) & (adjacency.step[previous] == adjacency.step[entry])
    return is_same_run and is_scored(steps, to_int64(adjacency.step[previous]), to_int64(lists.position[previous]))


def write_endpoint_order_statistics(
    entry: int,
    source: StatisticsSource,
    opposite_source: StatisticsSource,
    sorted_blocks: Array,
    opposite_sorted_blocks: Array,
    steps: StepBounds,
    layout: StatisticsLayout,
    columns: BlockColumns,
    out: Array,
) -> None:
    """Kernel: write the order statistics of both blocks of the endpoint at `entry` of `source.adjacency`."""
    adjacency = source.adjacency
    if not is_scored(steps, to_int64(adjacency.step[entry]), to_int64(adjacency.lists.position[entry])):
        return
    endpoint = _get_endpoint(entry, source)
    is_past_loop = steps.is_past and adjacency.neighbor[entry] == adjacency.lists.vertex[entry]
    write_order_statistics(endpoint, source, sorted_blocks, steps.is_past, steps, layout, columns.same_direction, out)
    write_order_statistics(
        endpoint, opposite_source, opposite_sorted_blocks, is_past_loop, steps, layout, columns.opposite_direction, out
    )


def _get_endpoint(entry: int, source: StatisticsSource) -> RowEndpoint:
    adjacency = source.adjacency
    row = to_int64(adjacency.row[entry])
    vertex = to_int64(adjacency.lists.vertex[entry])
    step = to_int64(adjacency.step[entry])
    time = to_int64(adjacency.lists.time[entry])
    is_new_pair = adjacency.flags[entry] & REPEAT_FLAG == 0
    return RowEndpoint(row, vertex, step, time, source.sums.values[:, entry], is_new_pair)
