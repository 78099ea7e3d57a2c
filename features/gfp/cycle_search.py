"""The cycles of one trigger: the simple paths from its target back to its source.

A depth-first search extends the path at both ends, the *head* and the *tail*, always at the end with fewer edges. At
each depth it looks up the hop from head to tail that would close the cycle. Each path is therefore found once, and a
hub on it is looked up instead of being expanded.

The number of paths is exponential in a dense graph. The past view counts a cycle length only if no depth up to it has
more than `width` path extensions in total. Those totals do not depend on the order of the search. The published view
counts every cycle, or stops the whole run at `cycle_work_limit`.
"""

from typing import NamedTuple

from amlbase.core.backend import Array, atomic_add, to_int64
from amlbase.features.gfp.chunks import StepBounds
from amlbase.features.gfp.constants import NO_LIMIT
from amlbase.features.gfp.graph import GraphIndex, PairLists
from amlbase.features.gfp.pattern_counts import PatternCounts, find_bin, increment_count, mark_truncated
from amlbase.features.gfp.spans import (
    EntrySpan,
    count_entries,
    count_neighbors,
    find_next_neighbor,
    find_pair_entries,
    find_pair_span,
    find_vertex_span,
    get_entry,
)

# The columns of the search stack, which has one frame per depth.
FRAME_SIZE = 12
(
    PATH_HEAD,
    PATH_TAIL,
    HOP_MIN_TIME,  # the inclusive time bounds of any hop between head and tail
    HOP_MAX_TIME,
    EXTENDS_HEAD,  # whether the span belongs to the head or to the tail
    SPAN_CURSOR,
    CYCLE_COUNT,  # this and the next are totals over all paths of the depth, for the past view
    EXTENSION_COUNT,
    SPAN_START,  # the `EntrySpan` of the end that is being extended
    SPAN_ACTIVE_START,
    SPAN_END,
    SPAN_PERMANENT_END,
) = range(FRAME_SIZE)
# The columns of `CycleSearch.status`. WORK_LIMIT_EXCEEDED holds the position of the trigger plus one, or 0.
SEARCH_STATUS_SIZE = 3
STACK_OVERFLOW, WORK_LIMIT_EXCEEDED, TOTAL_WORK = range(SEARCH_STATUS_SIZE)
UNREPORTED_WORK = 10_000  # a search adds its work beyond this to TOTAL_WORK, to which the limit applies too
MIN_SEARCH_WIDTH = 8  # a depth with at most this many extensions is entered without being measured first
# A depth's total is known only after backtracking, so in a sparse graph an unlimited pass would first descend through
# the whole component. A pass therefore stops at this depth plus twice the number of depths already measured.
FIRST_PASS_DEPTH = 8
# A window that is k times shorter than this has fewer searches, so each may be k ** 2 times as wide, up to the maximum.
FULL_WINDOW_LENGTH = 2_048
MAX_WIDTH_FACTOR = 128
NO_HOP_TIME = -1


class CycleSearch(NamedTuple):
    """The parameters of the searches for one cycle family, and their shared status."""

    is_temporal: bool  # whether timestamps must strictly increase along a cycle
    max_length: int
    vertex_rank: Array  # the order of first appearance, by which Snap ML breaks ties; empty in the past view
    work_limit: int
    status: Array  # (1, SEARCH_STATUS_SIZE)
    max_depth: int  # the past view starts no further pass once it has searched this depth


class CycleTrigger(NamedTuple):
    """The edge for which cycles are searched."""

    position: int  # its index in the `PatternCounts`
    src: int
    dst: int
    time: int
    step: int


def count_cycles(
    trigger: CycleTrigger, graph: GraphIndex, search: CycleSearch, patterns: PatternCounts, stack: Array
) -> int:
    """Add the cycles of `trigger` to `patterns`. `stack` is scratch memory of shape (depth, FRAME_SIZE).

    Returns:
        0, or the first uncounted length if the search was truncated before it found a cycle. The caller must then mark
        the bins from that length on as truncated, unless the trigger lies on no cycle.
    """
    window_length = graph.steps.window_end[trigger.step] - graph.steps.window_start[trigger.step]
    length_ratio = max(FULL_WINDOW_LENGTH // max(window_length, 1), 1)
    width = patterns.search_width * min(length_ratio * length_ratio, MAX_WIDTH_FACTOR)
    # Each pass measures one more wide depth, so that the last pass knows its depth limit before it reaches it.
    measured_depth_count = to_int64(0)
    pass_width = to_int64(min(MIN_SEARCH_WIDTH, width))
    while True:
        last_depth, is_complete = _run_search_pass(
            trigger, graph, search, patterns, stack, width, measured_depth_count, pass_width
        )
        if is_complete or stack[last_depth, EXTENSION_COUNT] > width or last_depth >= search.max_depth:
            break
        measured_depth_count = last_depth + 1
        if last_depth > 1 and stack[last_depth, EXTENSION_COUNT] < 2 * stack[last_depth - 2, EXTENSION_COUNT]:
            pass_width = width  # the number of paths has stopped growing exponentially
    if not graph.steps.is_past:
        return 0
    cycle_count = 0
    for depth in range(last_depth + 1):  # a cycle has `depth` extensions, the closing hop and the trigger
        if stack[depth, CYCLE_COUNT]:
            cycle_count += stack[depth, CYCLE_COUNT]
            increment_count(patterns, trigger.position, find_bin(patterns.bins, depth + 2), stack[depth, CYCLE_COUNT])
    uncounted_length = last_depth + 3
    if cycle_count and not is_complete:
        mark_truncated(patterns, trigger.position, find_bin(patterns.bins, uncounted_length))
    return 0 if cycle_count or is_complete else uncounted_length


def _run_search_pass(
    trigger: CycleTrigger,
    graph: GraphIndex,
    search: CycleSearch,
    patterns: PatternCounts,
    stack: Array,
    width: int,
    measured_depth_count: int,
    pass_width: int,
) -> tuple[int, bool]:
    """Return the last depth that was searched completely, and whether no longer path exists.

    From the depth `measured_depth_count` on, the past view extends no path of a depth with more than `pass_width`
    extensions, nor of the depth `FIRST_PASS_DEPTH + 2 * measured_depth_count`.
    """
    steps = graph.steps
    pairs = graph.pairs
    step = trigger.step
    pass_depth = FIRST_PASS_DEPTH + 2 * measured_depth_count
    head = trigger.dst
    tail = trigger.src
    min_time = trigger.time - patterns.window
    max_time = trigger.time - search.is_temporal
    depth = to_int64(0)
    deepest = to_int64(-1)
    depth_limit = to_int64(NO_LIMIT)
    work = to_int64(0)
    reported_work = to_int64(UNREPORTED_WORK)
    while True:
        # Push a frame for the current path, and count its cycle if a hop closes it.
        stack[depth, PATH_HEAD] = head
        stack[depth, PATH_TAIL] = tail
        stack[depth, HOP_MIN_TIME] = min_time
        stack[depth, HOP_MAX_TIME] = max_time
        if depth > deepest:
            deepest = depth
            stack[depth, CYCLE_COUNT] = 0
            stack[depth, EXTENSION_COUNT] = 0
        span = EntrySpan(to_int64(0), to_int64(0), to_int64(0), to_int64(0))
        extends_head = True
        can_close = True
        if not _is_leaf(depth, depth_limit, width, search, stack):
            head_span = find_vertex_span(graph.outgoing, head, steps, step, min_time, max_time)
            tail_span = head_span
            if count_entries(head_span):
                tail_span = find_vertex_span(graph.incoming, tail, steps, step, min_time, max_time)
            extends_head = count_entries(head_span) <= count_entries(tail_span)
            span = head_span if extends_head else tail_span
            can_close = count_entries(span) > 0
        if can_close:
            hop_max_time = _apply_tie_rule(search, trigger.dst, tail, max_time)
            closing_time, _ = _find_hop_times(pairs, steps, step, head, tail, min_time, hop_max_time)
            if closing_time != NO_HOP_TIME:
                stack[depth, CYCLE_COUNT] += 1
                if not steps.is_past:
                    work += _count_cycle_edges(trigger, depth, pairs, steps, search, patterns, stack)
        if steps.is_past:
            stack[depth, EXTENSION_COUNT] += count_neighbors(
                graph.outgoing if extends_head else graph.incoming, span, width
            )
            max_extension_count = pass_width if depth < pass_depth else 0
            if depth >= measured_depth_count and stack[depth, EXTENSION_COUNT] > max_extension_count:
                depth_limit = depth
        elif work > min(reported_work + UNREPORTED_WORK, search.work_limit):
            atomic_add(search.status, 0, TOTAL_WORK, work - reported_work)
            reported_work = work
            if max(work, search.status[0, TOTAL_WORK]) > search.work_limit:
                search.status[0, WORK_LIMIT_EXCEEDED] = trigger.position + 1
                return deepest, True
        stack[depth, EXTENDS_HEAD] = extends_head
        stack[depth, SPAN_CURSOR] = span.end if depth < depth_limit else span.start
        _store_span(stack, depth, span)

        # Find the next extension of the path, and backtrack while there is none.
        while True:
            span = _load_span(stack, depth)
            extends_head = stack[depth, EXTENDS_HEAD] != 0
            adjacency = graph.outgoing if extends_head else graph.incoming
            cursor = find_next_neighbor(adjacency, span, stack[depth, SPAN_CURSOR])
            stack[depth, SPAN_CURSOR] = cursor
            if cursor < span.start:
                depth -= 1
                if depth < 0:
                    return min(depth_limit, deepest), depth_limit == NO_LIMIT
                continue
            work += 1 + (depth >> 4)
            vertex = to_int64(adjacency.neighbor[get_entry(span, cursor)])
            head = stack[depth, PATH_HEAD]
            tail = stack[depth, PATH_TAIL]
            min_time = stack[depth, HOP_MIN_TIME]
            max_time = stack[depth, HOP_MAX_TIME]
            if extends_head:
                hop_src = head
                hop_dst = vertex
                head = vertex
            else:
                hop_src = vertex
                hop_dst = tail
                tail = vertex
            if depth < deepest and _is_leaf(depth + 1, depth_limit, width, search, stack):
                pair_start, pair_end = find_pair_entries(pairs, head, tail)
                if pair_start == pair_end:  # most paths are leaves, and few of them close a cycle
                    continue
            if _is_on_path(vertex, stack, depth):
                continue
            hop_max_time = _apply_tie_rule(search, trigger.dst, hop_dst, max_time)
            earliest, latest = _find_hop_times(pairs, steps, step, hop_src, hop_dst, min_time, hop_max_time)
            if earliest != NO_HOP_TIME:
                break
        if search.is_temporal:
            if extends_head:
                min_time = earliest + 1
            else:
                max_time = latest - 1
        depth += 1
        if depth == len(stack):
            search.status[0, STACK_OVERFLOW] = 1
            return to_int64(-1), True


def _store_span(stack: Array, depth: int, span: EntrySpan) -> None:
    stack[depth, SPAN_START] = span.start
    stack[depth, SPAN_ACTIVE_START] = span.active_start
    stack[depth, SPAN_END] = span.end
    stack[depth, SPAN_PERMANENT_END] = span.permanent_end


def _load_span(stack: Array, depth: int) -> EntrySpan:
    return EntrySpan(
        stack[depth, SPAN_START],
        stack[depth, SPAN_ACTIVE_START],
        stack[depth, SPAN_END],
        stack[depth, SPAN_PERMANENT_END],
    )


def _is_leaf(depth: int, depth_limit: int, width: int, search: CycleSearch, stack: Array) -> bool:
    """Return whether paths of this depth are neither extended nor measured."""
    return depth + 3 > search.max_length or (depth == depth_limit and stack[depth, EXTENSION_COUNT] > width)


def _is_on_path(vertex: int, stack: Array, depth: int) -> bool:
    level = depth
    while level >= 0 and stack[level, PATH_HEAD] != vertex and stack[level, PATH_TAIL] != vertex:
        level -= 1
    return level >= 0


def _count_cycle_edges(
    trigger: CycleTrigger,
    depth: int,
    pairs: PairLists,
    steps: StepBounds,
    search: CycleSearch,
    patterns: PatternCounts,
    stack: Array,
) -> int:
    """Count the cycle on the stack for the trigger and for its other edges in the same batch. Return the work done."""
    bin_index = find_bin(patterns.bins, depth + 2)
    if bin_index < 0:
        return 0
    increment_count(patterns, trigger.position, bin_index, to_int64(1))
    # Proceed outward from the closing hop, because each hop's timestamps bound those of the hops beyond it.
    head_max_time = stack[depth, HOP_MAX_TIME]
    tail_min_time = stack[depth, HOP_MIN_TIME]
    for level in range(depth, -1, -1):
        leaves_head = level == depth or stack[level, EXTENDS_HEAD] != 0
        enters_tail = level == depth or stack[level, EXTENDS_HEAD] == 0
        src = stack[level if leaves_head else level + 1, PATH_HEAD if leaves_head else PATH_TAIL]
        dst = stack[level if enters_tail else level + 1, PATH_TAIL if enters_tail else PATH_HEAD]
        min_time = stack[level, HOP_MIN_TIME] if leaves_head else tail_min_time
        max_time = stack[level, HOP_MAX_TIME] if enters_tail else head_max_time
        max_time = _apply_tie_rule(search, trigger.dst, dst, max_time)
        span = find_pair_span(pairs, src, dst, steps, trigger.step, min_time, max_time)
        for cursor in range(span.end - 1, span.start - 1, -1):
            entry = get_entry(span, cursor)
            if pairs.position[entry] < steps.step_start[trigger.step]:
                break
            if min_time <= pairs.time[entry] <= max_time:
                increment_count(patterns, to_int64(pairs.position[entry]), bin_index, to_int64(1))
        if search.is_temporal:
            earliest, latest = _find_hop_times(pairs, steps, trigger.step, src, dst, min_time, max_time)
            if leaves_head:
                head_max_time = latest - 1
            if enters_tail:
                tail_min_time = earliest + 1
    return depth


def _apply_tie_rule(search: CycleSearch, trigger_dst: int, hop_dst: int, max_time: int) -> int:
    """Return the maximum timestamp of a hop into `hop_dst`.

    In Snap ML, a length-constrained cycle may use an edge with the trigger's timestamp only if the edge's target has a
    lower rank than the trigger's.
    """
    rank = search.vertex_rank
    is_tie_excluded = not search.is_temporal and len(rank) > 0 and rank[hop_dst] >= rank[trigger_dst]
    return max_time - is_tie_excluded


def _find_hop_times(
    pairs: PairLists, steps: StepBounds, step: int, src: int, dst: int, min_time: int, max_time: int
) -> tuple[int, int]:
    """Return the earliest and the latest timestamp of the edges from `src` to `dst` in the bounds, or NO_HOP_TIME."""
    span = find_pair_span(pairs, src, dst, steps, step, min_time, max_time)
    earliest = to_int64(NO_HOP_TIME)
    latest = to_int64(NO_HOP_TIME)
    cursor = span.start
    while cursor < span.end:
        time = to_int64(pairs.time[get_entry(span, cursor)])
        if min_time <= time <= max_time:
            earliest = time if earliest == NO_HOP_TIME else min(earliest, time)
            latest = max(latest, time)
        # Of time-ordered entries, only the first and the last matter.
        cursor = max(cursor + 1, span.end - 1) if steps.is_time_ordered and cursor >= span.active_start else cursor + 1
    return earliest, latest
