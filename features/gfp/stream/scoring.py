"""The features of a stream's rows, computed from its index by the searches and statistics of the batch path.

These functions must be compiled with `SUBSTITUTES`.
"""

from typing import Any, NamedTuple

import numpy as np

from amlbase.core.backend import Array, find_lower_bound, to_int64
from amlbase.features.gfp.chunks import StepBounds
from amlbase.features.gfp.constants import INCOMING, MAX_TIMESTAMP, MIN_TIMESTAMP, NO_LIMIT, OUTGOING, SOURCE, TARGET
from amlbase.features.gfp.cycle_search import TOTAL_WORK, WORK_LIMIT_EXCEEDED, CycleSearch, CycleTrigger, count_cycles
from amlbase.features.gfp.cycles import is_on_cycle
from amlbase.features.gfp.graph import GraphIndex
from amlbase.features.gfp.one_hop import DISABLED_FAMILY, get_block_columns
from amlbase.features.gfp.order_statistics import write_order_statistics
from amlbase.features.gfp.pattern_counts import find_bin, mark_truncated
from amlbase.features.gfp.scatter_gather import SearchDirection, find_scatter_gathers
from amlbase.features.gfp.spans import count_entries, find_pair_span
from amlbase.features.gfp.stars import StarFamily, add_star_counts, find_star_bins, get_star_column
from amlbase.features.gfp.statistics import RowEndpoint, StatisticsLayout, StatisticsSource, write_statistics
from amlbase.features.gfp.stream.edge_buffer import EDGE_DST, EDGE_MULTIPLICITY, EDGE_ROW, EDGE_SRC, EdgeBuffer
from amlbase.features.gfp.stream.index import (
    ENTRY_FAN_BIN,
    ENTRY_POSITION,
    LIST_END,
    LIST_START,
    SCRATCH_ENTRY,
    StreamIndex,
    get_adjacency,
    get_block_sums,
    write_entry,
)
from amlbase.features.gfp.stream.substitutes import OutputCounts
from amlbase.features.gfp_settings import MAX_PATTERN_BINS, PATTERN_FAMILIES, GfpSettings

# The rows and the columns of `ScoringPlan.families`.
FAN_FAMILY, DEGREE_FAMILY, SCATTER_GATHER_FAMILY, TEMPORAL_CYCLE_FAMILY, CYCLE_FAMILY = range(len(PATTERN_FAMILIES))
FAMILY_COLUMN, FAMILY_WINDOW, FAMILY_BIN_COUNT = range(3)


class ScoringPlan(NamedTuple):
    """The settings in a form that compiled code can read, for an output that starts with the input's columns."""

    families: Array  # FAMILY_COLUMN is -1 if the family is disabled
    bins: Array  # (family_count, MAX_PATTERN_BINS)
    block_columns: Array  # the `BlockColumns` of each endpoint
    layout: StatisticsLayout
    input_column_count: int
    cycle_length: int
    work_limit: int
    search_width: int

    @classmethod
    def from_settings(cls, settings: GfpSettings, input_column_count: int, time_origin: int) -> "ScoringPlan":
        """Return the plan for edges with `input_column_count` columns and timestamps relative to `time_origin`."""
        settings = settings.shift_columns(input_column_count)
        families = [settings.families.get(name, DISABLED_FAMILY) for name in PATTERN_FAMILIES]
        bins = np.zeros((len(families), MAX_PATTERN_BINS), np.int32)
        for family_bins, family in zip(bins, families, strict=True):
            family_bins[: len(family.bins)] = family.bins
        return cls(
            families=np.array([(family.column, family.window, len(family.bins)) for family in families]),
            bins=bins,
            block_columns=np.array([get_block_columns(settings, endpoint) for endpoint in (SOURCE, TARGET)]),
            layout=StatisticsLayout(settings.statistic_offsets, time_origin),
            input_column_count=input_column_count,
            cycle_length=settings.cycle_length,
            work_limit=settings.cycle_work_limit,
            search_width=settings.search_width,
        )


class CycleScratch(NamedTuple):
    """The memory of the cycle searches, which is reused from row to row."""

    stack: Array  # see `count_cycles`
    status: Array  # this and the next are as in `CycleSearch`
    vertex_rank: Array
    visited: Array  # this and the next two are for `is_on_cycle`
    frontier: Array
    last_search_id: Array  # (1,)


def get_step_bounds(state_array: Array, window_start: Array, window_end: Array, is_past: bool) -> StepBounds:
    """Return the bounds of the current step, as step 0. The window is given as two fields of `state_array`."""
    state = state_array[0]
    return StepBounds(
        window_start=window_start,
        window_end=window_end,
        step_start=state_array["step_start"],
        moments_start=state_array["moments_start"],
        stale_counts=window_start,  # any array will do, because the stream's `get_stale_moments` ignores the count
        permanent_edge_count=state.permanent_edge_count,
        max_permanent_time=state.max_permanent_time,
        is_past=is_past,
        is_time_ordered=state.last_out_of_order <= state.front,
    )


def score_batch(buffer: EdgeBuffer, index: StreamIndex, plan: ScoringPlan, scratch: CycleScratch, out: Array) -> None:
    """Write the published view's features of the indexed edges at [step_start, back) to `out`.

    Stop early if a cycle search sets WORK_LIMIT_EXCEEDED in `scratch.status`.
    """
    state_array = buffer.queue.state
    state = state_array[0]
    edges = buffer.edges
    steps = get_step_bounds(state_array, state_array["front"], state_array["back"], False)
    scratch.status[0, WORK_LIMIT_EXCEEDED] = 0
    scratch.status[0, TOTAL_WORK] = 0
    for position in range(state.step_start, state.back):
        for endpoint in range(2):
            entry = _find_entry(index, endpoint, edges[position, endpoint], position)
            _find_stars(index, plan, steps, endpoint, entry)
    for position in range(state.step_start, state.back):
        edge = edges[position]
        time = buffer.queue.time[position]
        for endpoint in range(2):
            entry = _find_entry(index, endpoint, edge[endpoint], position)
            row = RowEndpoint(edge[EDGE_ROW], edge[endpoint], to_int64(0), time, buffer.values[position], False)
            _write_stars(index, plan, steps, endpoint, entry, edge[EDGE_MULTIPLICITY], out)
            _write_vertex_statistics(index, buffer.stale_moments, plan, steps, endpoint, row, False, out)
            _write_scatter_gathers(index, plan, steps, endpoint, entry, edges, out)
        _write_cycles(index, plan, scratch, steps, position, time, edges, out)
        if scratch.status[0, WORK_LIMIT_EXCEEDED]:
            return


def score_row(
    buffer: EdgeBuffer,
    index: StreamIndex,
    plan: ScoringPlan,
    scratch: CycleScratch,
    position: int,
    time: int,
    out: Array,
) -> None:
    """Write the past view's features of the edge at `position`, which is stored but not indexed, to `out`."""
    state_array = buffer.queue.state
    state = state_array[0]
    edge = buffer.edges[position]
    state.step_start = state.indexed_end
    state.window_end = state.indexed_end
    if time < state.newest_time:
        state.window_end = find_lower_bound(buffer.queue.time, state.front, state.indexed_end, time)
    steps = get_step_bounds(state_array, state_array["front"], state_array["window_end"], True)
    statistics_steps = get_step_bounds(state_array, state_array["statistics_start"], state_array["window_end"], True)
    src = edge[EDGE_SRC]
    dst = edge[EDGE_DST]
    step = to_int64(0)
    entry = to_int64(SCRATCH_ENTRY)
    pair_span = find_pair_span(
        index.pairs, src, dst, statistics_steps, step, to_int64(MIN_TIMESTAMP), to_int64(MAX_TIMESTAMP)
    )
    is_new_pair = count_entries(pair_span) == 0
    for endpoint in range(2):
        write_entry(index, endpoint, entry, edge[endpoint], edge[1 - endpoint], position, time, edge[EDGE_ROW])
        row = RowEndpoint(edge[EDGE_ROW], edge[endpoint], step, time, buffer.values[position], is_new_pair)
        _find_stars(index, plan, steps, endpoint, entry)
        _write_stars(index, plan, steps, endpoint, entry, to_int64(1), out)
        _write_vertex_statistics(index, buffer.stale_moments, plan, statistics_steps, endpoint, row, src == dst, out)
        _write_scatter_gathers(index, plan, steps, endpoint, entry, buffer.edges, out)
    _write_cycles(index, plan, scratch, steps, position, time, buffer.edges, out)


def _find_entry(index: StreamIndex, direction: int, vertex: int, position: int) -> int:
    """Return the entry of an edge of the newest batch, which lies near the end of its list."""
    header = index.headers[vertex, direction]
    positions = index.entries[direction, :, ENTRY_POSITION]
    end = to_int64(header[LIST_END])
    start = max(to_int64(header[LIST_START]), end - 1 - positions[end - 1] + position)
    return find_lower_bound(positions, start, end, position)


def _find_stars(index: StreamIndex, plan: ScoringPlan, steps: StepBounds, direction: int, entry: int) -> None:
    if max(plan.families[FAN_FAMILY, FAMILY_COLUMN], plan.families[DEGREE_FAMILY, FAMILY_COLUMN]) >= 0:
        fan = _get_star_family(index, plan, to_int64(FAN_FAMILY), direction)
        degree = _get_star_family(index, plan, to_int64(DEGREE_FAMILY), direction)
        find_star_bins(entry, get_adjacency(index, direction), direction == OUTGOING, index.pairs, steps, fan, degree)


def _write_stars(
    index: StreamIndex, plan: ScoringPlan, steps: StepBounds, direction: int, entry: int, multiplicity: int, out: Array
) -> None:
    """Write the fan and degree counts. `_find_stars` must have run for the whole batch."""
    adjacency = get_adjacency(index, direction)
    output_row = out[adjacency.row[entry]]
    fan = _get_star_family(index, plan, to_int64(FAN_FAMILY), direction)
    degree = _get_star_family(index, plan, to_int64(DEGREE_FAMILY), direction)
    add_star_counts(entry, adjacency, steps, fan, degree, output_row)
    if multiplicity > 1:
        for family in (fan, degree):
            for bin_index in range(len(family.bins) if family.column >= 0 else 0):
                output_row[family.column + bin_index] *= multiplicity


def _write_vertex_statistics(
    index: StreamIndex,
    stale_moments: Array,
    plan: ScoringPlan,
    steps: StepBounds,
    endpoint: int,
    row: RowEndpoint,
    is_loop: bool,
    out: Array,
) -> None:
    """Write both statistics blocks of one endpoint: the row's own direction, then the opposite one."""
    if plan.block_columns[endpoint, 0] < 0:
        return
    for block in range(2):
        direction = endpoint ^ block
        column = plan.block_columns[endpoint, block]
        source = StatisticsSource(
            get_adjacency(index, direction), get_block_sums(index, direction), stale_moments[direction]
        )
        includes_row = steps.is_past and (block == 0 or is_loop)
        write_statistics(row, source, includes_row, steps, plan.layout, column, out)
        if index.sorted_blocks.shape[1]:
            sorted_blocks = index.sorted_blocks[direction]
            write_order_statistics(row, source, sorted_blocks, includes_row, steps, plan.layout, column, out)


def _write_scatter_gathers(
    index: StreamIndex, plan: ScoringPlan, steps: StepBounds, endpoint: int, entry: int, edges: Array, out: Array
) -> None:
    """Count the patterns in which this endpoint of the row is an intermediate."""
    if plan.families[SCATTER_GATHER_FAMILY, FAMILY_COLUMN] >= 0:
        forward = get_adjacency(index, 1 - endpoint)
        backward = get_adjacency(index, endpoint)
        direction = SearchDirection(forward, backward, endpoint == TARGET, index.pairs, steps)
        patterns = _get_output_counts(plan, to_int64(SCATTER_GATHER_FAMILY), edges, to_int64(-1), out)
        find_scatter_gathers(entry, direction, patterns)


def _write_cycles(
    index: StreamIndex,
    plan: ScoringPlan,
    scratch: CycleScratch,
    steps: StepBounds,
    position: int,
    time: int,
    edges: Array,
    out: Array,
) -> None:
    trigger = CycleTrigger(position, edges[position, EDGE_SRC], edges[position, EDGE_DST], time, to_int64(0))
    if trigger.src == trigger.dst:
        return
    outgoing = get_adjacency(index, to_int64(OUTGOING))
    incoming = get_adjacency(index, to_int64(INCOMING))
    graph = GraphIndex(outgoing, incoming, index.pairs, steps)
    for family_index in range(TEMPORAL_CYCLE_FAMILY, CYCLE_FAMILY + 1):
        if plan.families[family_index, FAMILY_COLUMN] < 0:
            continue
        is_temporal = family_index == TEMPORAL_CYCLE_FAMILY
        patterns = _get_output_counts(plan, family_index, edges, position, out)
        search = CycleSearch(
            is_temporal=is_temporal,
            max_length=NO_LIMIT if is_temporal else plan.cycle_length,
            vertex_rank=scratch.vertex_rank,
            work_limit=plan.work_limit,
            status=scratch.status,
            max_depth=NO_LIMIT,
        )
        uncounted_length = count_cycles(trigger, graph, search, patterns, scratch.stack)
        if uncounted_length:
            scratch.last_search_id[0] += 1
            search_id = scratch.last_search_id[0]
            if is_on_cycle(trigger, patterns.window, graph, scratch.visited, scratch.frontier, search_id):
                mark_truncated(patterns, position, find_bin(patterns.bins, uncounted_length))


def _get_star_family(index: StreamIndex, plan: ScoringPlan, family_index: int, direction: int) -> StarFamily:
    family = plan.families[family_index]
    return StarFamily(
        window=family[FAMILY_WINDOW],
        bins=plan.bins[family_index, : family[FAMILY_BIN_COUNT]],
        column=get_star_column(family[FAMILY_COLUMN], family[FAMILY_BIN_COUNT], direction),
        trigger_bins=index.entries[direction, :, ENTRY_FAN_BIN + family_index],
    )


def _get_output_counts(plan: ScoringPlan, family_index: int, edges: Array, trigger_position: int, out: Array) -> Any:
    family = plan.families[family_index]
    return OutputCounts(
        window=family[FAMILY_WINDOW],
        bins=plan.bins[family_index, : family[FAMILY_BIN_COUNT]],
        search_width=plan.search_width,
        edges=edges,
        trigger_position=trigger_position,
        first_column=family[FAMILY_COLUMN],
        out=out,
    )
