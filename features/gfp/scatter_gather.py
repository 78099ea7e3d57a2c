"""Scatter-gather patterns: one vertex reaches another through two or more intermediates within [t - window, t].

The trigger is the first hop, from `start_vertex` to `intermediate`, and the pattern ends at `end_vertex`. The search
runs once along the edges and once against them. The past view marks a row as truncated if one direction could read
more than `EDGE_READS_PER_WIDTH * search_width` edges.
"""

from typing import NamedTuple

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.gfp.chunks import Chunk, StepBounds, is_scored
from amlbase.features.gfp.constants import MAX_TIMESTAMP, MIN_TIMESTAMP, NO_LIMIT
from amlbase.features.gfp.graph import DirectedAdjacency, GraphIndex, PairLists
from amlbase.features.gfp.pattern_counts import (
    PatternCounts,
    add_counts_to_output,
    create_pattern_counts,
    find_bin,
    increment_count,
    mark_truncated,
)
from amlbase.features.gfp.spans import (
    EntrySpan,
    count_entries,
    find_next_neighbor,
    find_vertex_span,
    get_entry,
    has_edge,
)
from amlbase.features.gfp_settings import GfpSettings

EDGE_READS_PER_WIDTH = 16


class SearchDirection(NamedTuple):
    """The graph, oriented for one of the two searches."""

    forward: DirectedAdjacency  # leads from the start vertex toward the end vertex
    backward: DirectedAdjacency
    is_along_edges: bool  # whether `forward` is the outgoing adjacency
    pairs: PairLists
    steps: StepBounds


class TimeBounds(NamedTuple):
    """An inclusive range of timestamps."""

    min_time: int
    max_time: int


class ScatterGatherTrigger(NamedTuple):
    """The edge for which patterns are searched."""

    step: int
    position: int
    start_vertex: int
    intermediate: int
    window: TimeBounds


def write_scatter_gathers(backend: Backend, chunk: Chunk, graph: GraphIndex, settings: GfpSettings, out: Array) -> None:
    """Add the scatter-gather counts of the rows that `chunk` scores to `out`."""
    edge_count = len(chunk.rows)
    family = settings.families["scatter-gather"]
    patterns = create_pattern_counts(backend, family, edge_count, settings.search_width)
    for direction in (
        SearchDirection(graph.outgoing, graph.incoming, is_along_edges=True, pairs=graph.pairs, steps=graph.steps),
        SearchDirection(graph.incoming, graph.outgoing, is_along_edges=False, pairs=graph.pairs, steps=graph.steps),
    ):
        backend.launch_kernel(find_scatter_gathers, edge_count, direction, patterns)
    backend.launch_kernel(add_counts_to_output, edge_count, patterns.counts, chunk.rows, family.column, out)


def find_scatter_gathers(entry: int, direction: SearchDirection, patterns: PatternCounts) -> None:
    """Kernel: count the patterns whose first hop is the edge at `entry` of `direction.backward`."""
    steps = direction.steps
    forward = direction.forward
    backward = direction.backward
    step = to_int64(backward.step[entry])
    position = to_int64(backward.lists.position[entry])
    intermediate = to_int64(backward.lists.vertex[entry])
    start_vertex = to_int64(backward.neighbor[entry])
    if not is_scored(steps, step, position) or (steps.is_past and start_vertex == intermediate):
        return
    now = to_int64(backward.lists.time[entry])
    min_time = now - patterns.window
    intermediate_span = find_vertex_span(forward, intermediate, steps, step, min_time, to_int64(MAX_TIMESTAMP))
    if count_entries(intermediate_span) == 0:
        return
    start_span = find_vertex_span(forward, start_vertex, steps, step, min_time, now)

    # Every end vertex is a neighbor of `intermediate` (the direct search), and also of another intermediate (the
    # indirect search). Use the search that reads fewer edges.
    budget = EDGE_READS_PER_WIDTH * patterns.search_width if steps.is_past else to_int64(NO_LIMIT)
    indirect_read_count = 0
    cursor = find_next_neighbor(forward, start_span, start_span.end)
    while cursor >= start_span.start and indirect_read_count <= min(count_entries(intermediate_span), budget):
        via = to_int64(forward.neighbor[get_entry(start_span, cursor)])
        if via != start_vertex and via != intermediate:
            indirect_read_count += 1 + count_entries(find_vertex_span(forward, via, steps, step, min_time, now))
        cursor = find_next_neighbor(forward, start_span, cursor)
    is_direct = indirect_read_count > count_entries(intermediate_span)
    read_count = min(indirect_read_count, count_entries(intermediate_span))
    if read_count == 0:
        return

    # A dry run sums the reads, because how early the real search stops depends on the order of the lists.
    is_dry_run = read_count * (1 + count_entries(start_span)) > budget
    trigger = ScatterGatherTrigger(step, position, start_vertex, intermediate, TimeBounds(min_time, now))
    cursor = start_span.end
    while read_count <= budget:
        via = intermediate
        via_span = intermediate_span
        if not is_direct:
            cursor = find_next_neighbor(forward, start_span, cursor)
            has_via = cursor >= start_span.start
            via = to_int64(forward.neighbor[get_entry(start_span, cursor)]) if has_via else start_vertex
            via_span = find_vertex_span(forward, via, steps, step, min_time, now)
        is_expanded = is_direct or (via != start_vertex and via != intermediate)
        via_cursor = find_next_neighbor(forward, via_span, via_span.end if is_expanded else via_span.start)
        while via_cursor >= via_span.start:
            end_vertex = to_int64(forward.neighbor[get_entry(via_span, via_cursor)])
            if end_vertex != start_vertex and end_vertex != intermediate:
                end_span = find_vertex_span(backward, end_vertex, steps, step, min_time, now)
                if is_dry_run:
                    read_count += min(count_entries(end_span), count_entries(start_span))
                else:
                    _count_pattern(direction, trigger, via, end_vertex, start_span, end_span, patterns)
            via_cursor = find_next_neighbor(forward, via_span, via_cursor)
        if is_direct or cursor < start_span.start:
            if not is_dry_run:
                return
            is_dry_run = False
            cursor = start_span.end
    mark_truncated(patterns, position, to_int64(0))


def _count_pattern(
    direction: SearchDirection,
    trigger: ScatterGatherTrigger,
    via: int,
    end_vertex: int,
    start_span: EntrySpan,
    end_span: EntrySpan,
    patterns: PatternCounts,
) -> None:
    """Count the pattern that ends at `end_vertex`, if there is one. The search reached that vertex through `via`."""
    steps = direction.steps
    step, position, start_vertex, intermediate, window = trigger
    is_from_end = count_entries(end_span) < count_entries(start_span)
    span = end_span if is_from_end else start_span
    adds_intermediate = start_vertex != intermediate  # a self-loop does not
    max_count = to_int64(patterns.bins[len(patterns.bins) - 1]) - adds_intermediate
    other_count, first_other = _count_common_neighbors(
        direction, trigger, is_from_end, span, intermediate, end_vertex, window, window, max_count
    )
    bin_index = find_bin(patterns.bins, other_count + adds_intermediate)
    # The indirect search reaches `end_vertex` once per intermediate, and only the first may count the pattern.
    if bin_index < 0 or (via != intermediate and via != first_other):
        return
    open_window = TimeBounds(window.min_time, to_int64(MAX_TIMESTAMP))
    if not _has_hop(direction, step, intermediate, end_vertex, open_window):
        return
    if steps.is_past:
        increment_count(patterns, position, bin_index, to_int64(1))
        return

    # In Snap ML, an edge on either hop that is later than the trigger cancels the pattern.
    future = TimeBounds(window.max_time + 1, to_int64(MAX_TIMESTAMP))
    any_time = TimeBounds(to_int64(MIN_TIMESTAMP), to_int64(MAX_TIMESTAMP))
    for hop in range(2):
        is_second_hop = hop == 1
        adjacency = direction.backward if is_second_hop else direction.forward
        vertex = end_vertex if is_second_hop else start_vertex
        span = find_vertex_span(adjacency, vertex, steps, step, future.min_time, future.max_time)
        first_bounds = open_window if is_second_hop else future
        second_bounds = future if is_second_hop else any_time
        future_count, _ = _count_common_neighbors(
            direction, trigger, is_second_hop, span, start_vertex, end_vertex, first_bounds, second_bounds, to_int64(1)
        )
        if future_count:
            return

    # Every edge of the pattern that belongs to the trigger's batch is counted.
    for hop in range(2):
        is_second_hop = hop == 1
        adjacency = direction.backward if is_second_hop else direction.forward
        span = end_span if is_second_hop else start_span
        for cursor in range(span.end - 1, span.start - 1, -1):
            entry = get_entry(span, cursor)
            if adjacency.lists.position[entry] < steps.step_start[step]:
                break
            neighbor = to_int64(adjacency.neighbor[entry])
            if neighbor != start_vertex and window.min_time <= adjacency.lists.time[entry] <= window.max_time:
                other_hop_start = start_vertex if is_second_hop else neighbor
                other_hop_end = neighbor if is_second_hop else end_vertex
                if _has_hop(direction, step, other_hop_start, other_hop_end, window):
                    increment_count(patterns, to_int64(adjacency.lists.position[entry]), bin_index, to_int64(1))


def _count_common_neighbors(
    direction: SearchDirection,
    trigger: ScatterGatherTrigger,
    is_from_end: bool,
    span: EntrySpan,
    excluded_vertex: int,
    end_vertex: int,
    first_bounds: TimeBounds,
    second_bounds: TimeBounds,
    max_count: int,
) -> tuple[int, int]:
    """Count the neighbors in `span` that have a first and a second hop within their bounds, up to `max_count`.

    `span` belongs to `end_vertex` if `is_from_end`, and otherwise to the start vertex. Return the count and the first
    such neighbor, or -1.
    """
    adjacency = direction.backward if is_from_end else direction.forward
    count = to_int64(0)
    first_neighbor = to_int64(-1)
    cursor = span.end
    while count < max_count:
        cursor = find_next_neighbor(adjacency, span, cursor)
        if cursor < span.start:
            break
        neighbor = to_int64(adjacency.neighbor[get_entry(span, cursor)])
        is_common = neighbor != trigger.start_vertex and neighbor != excluded_vertex
        for attempt in range(2):  # the hop that is not in `span` is more likely to be missing, so it is tested first
            is_second_hop = (attempt == 0) != is_from_end
            hop_start = neighbor if is_second_hop else trigger.start_vertex
            hop_end = end_vertex if is_second_hop else neighbor
            bounds = second_bounds if is_second_hop else first_bounds
            is_common = is_common and _has_hop(direction, trigger.step, hop_start, hop_end, bounds)
        if is_common:
            first_neighbor = first_neighbor if count else neighbor
            count += 1
    return count, first_neighbor


def _has_hop(direction: SearchDirection, step: int, hop_start: int, hop_end: int, bounds: TimeBounds) -> bool:
    src = hop_start if direction.is_along_edges else hop_end
    dst = hop_end if direction.is_along_edges else hop_start
    return has_edge(direction.pairs, src, dst, direction.steps, step, bounds.min_time, bounds.max_time)
