"""One call's work as a single compiled function per view: evict, insert and score.

Compiled code neither allocates nor sorts. When either is needed, the function returns a status and its progress, and
`StreamingGraph` calls it again from there. These functions must be compiled with `SUBSTITUTES`.
"""

from typing import NamedTuple

from amlbase.core.backend import Array, to_int64
from amlbase.features.gfp.constants import SOURCE, TARGET
from amlbase.features.gfp.cycle_search import WORK_LIMIT_EXCEEDED
from amlbase.features.gfp.queue import COPY_FLAG, evict_expired_edges, push_edge
from amlbase.features.gfp.spans import find_pair_span, get_entry
from amlbase.features.gfp.stream.edge_buffer import (
    EDGE_DST,
    EDGE_ID,
    EDGE_MULTIPLICITY,
    EDGE_ROW,
    EDGE_SRC,
    EdgeBuffer,
    extend_index,
    record_evictions,
)
from amlbase.features.gfp.stream.index import StreamIndex
from amlbase.features.gfp.stream.scoring import CycleScratch, ScoringPlan, get_step_bounds, score_batch, score_row

INSERTION_DONE, NEEDS_CAPACITY, NEEDS_REORDERING, CYCLE_LIMIT_EXCEEDED = range(4)


class NewEdges(NamedTuple):
    """The edges of one call, with their accounts converted to vertices."""

    ids: Array
    vertices: Array  # (2, row_count), indexed by endpoint
    time: Array
    values: Array  # (value_count, row_count)
    order: Array  # the rows to insert, in insertion order


def insert_published_batches(
    buffer: EdgeBuffer,
    index: StreamIndex,
    plan: ScoringPlan,
    scratch: CycleScratch,
    new_edges: NewEdges,
    start: int,
    batch_size: int,
    out: Array,
) -> tuple[int, int]:
    """Insert the rows `new_edges.order[start:]` in batches, and write their features to `out` unless it is empty.

    Returns:
        A status, and the index in `order` from which to continue. With CYCLE_LIMIT_EXCEEDED, the second value is the
        row whose search exceeded the limit.
    """
    queue = buffer.queue
    state = queue.state[0]
    for batch_start in range(start, len(new_edges.order), batch_size):
        batch_rows = new_edges.order[batch_start : min(batch_start + batch_size, len(new_edges.order))]
        if state.back + len(batch_rows) > len(buffer.edges):
            return NEEDS_CAPACITY, batch_start
        old_front = state.front
        is_ready = evict_expired_edges(queue)
        record_evictions(buffer, index, old_front, state.front)
        if not is_ready:
            return NEEDS_REORDERING, batch_start

        state.step_start = state.back
        has_duplicates = False
        for row in batch_rows:
            multiplicity, last_position, original_position = _find_duplicates(buffer, index, new_edges, to_int64(row))
            is_duplicate_in_batch = last_position >= state.step_start
            has_duplicates |= is_duplicate_in_batch
            # Snap ML's `transform` inserts a batch's repeated edge once; `fit` and `partial_fit` insert every row.
            if is_duplicate_in_batch and len(out):
                continue
            position = push_edge(queue, new_edges.time[row], original_position >= 0)
            _store_edge(buffer, new_edges, to_int64(row), position, multiplicity)
            if original_position >= 0:  # Snap ML stores the values once per edge id
                for column in range(len(new_edges.values)):
                    buffer.values[position, column] = buffer.values[original_position, column]
            extend_index(buffer, index, state.back)
        if len(out) == 0:
            continue

        score_batch(buffer, index, plan, scratch, out)
        if scratch.status[0, WORK_LIMIT_EXCEEDED]:
            return CYCLE_LIMIT_EXCEEDED, buffer.edges[scratch.status[0, WORK_LIMIT_EXCEEDED] - 1, EDGE_ROW]
        if has_duplicates:  # each row gets the features of the duplicate that was inserted
            for row in batch_rows:
                _, last_position, _ = _find_duplicates(buffer, index, new_edges, to_int64(row))
                scored_row = buffer.edges[last_position, EDGE_ROW]
                for column in range(plan.input_column_count, out.shape[1]):
                    out[row, column] = out[scored_row, column]
    return INSERTION_DONE, len(new_edges.order)


def insert_past_rows(
    buffer: EdgeBuffer,
    index: StreamIndex,
    plan: ScoringPlan,
    scratch: CycleScratch,
    new_edges: NewEdges,
    start: int,
    batch_size: int,
    out: Array,
) -> tuple[int, int]:
    """Do what `insert_published_batches` does for the past view. `order` is by time, and `batch_size` is ignored."""
    queue = buffer.queue
    state = queue.state[0]
    for order_index in range(start, len(new_edges.order)):
        row = to_int64(new_edges.order[order_index])
        time = new_edges.time[row]
        position = state.back
        if position == len(buffer.edges):
            return NEEDS_CAPACITY, order_index
        if time > state.newest_time:
            if not _is_sorted(buffer.values, state.indexed_end, position):
                return NEEDS_REORDERING, order_index
            extend_index(buffer, index, position)
            state.newest_time = time
        _evict_past_edges(buffer, index)
        _store_edge(buffer, new_edges, row, position, to_int64(1))
        if len(out):
            score_row(buffer, index, plan, scratch, position, time, out)
        state.late_row_count += time < state.newest_time
        if time >= state.newest_time - queue.policy.window:  # a late row is queued with the newest timestamp
            push_edge(queue, state.newest_time, False)
    return INSERTION_DONE, len(new_edges.order)


def _store_edge(buffer: EdgeBuffer, new_edges: NewEdges, row: int, position: int, multiplicity: int) -> None:
    edge = buffer.edges[position]
    edge[EDGE_SRC] = new_edges.vertices[SOURCE, row]
    edge[EDGE_DST] = new_edges.vertices[TARGET, row]
    edge[EDGE_ID] = new_edges.ids[row]
    edge[EDGE_ROW] = row
    edge[EDGE_MULTIPLICITY] = multiplicity
    for column in range(len(new_edges.values)):
        buffer.values[position, column] = new_edges.values[column, row]
    state = buffer.queue.state[0]
    state.max_edge_id = max(state.max_edge_id, new_edges.ids[row])


def _evict_past_edges(buffer: EdgeBuffer, index: StreamIndex) -> None:
    """Advance the window bounds of the past view, as `build_past_schedule` does."""
    time = buffer.queue.time
    state = buffer.queue.state[0]
    policy = buffer.queue.policy
    old_front = state.front
    end = state.indexed_end
    min_time = state.newest_time - policy.window
    if end - old_front > policy.max_edge_count:
        min_time = max(min_time, time[end - policy.max_edge_count - 1] + 1)
    state.front = _skip_older_edges(time, old_front, end, min_time)
    min_time = state.newest_time - buffer.statistics_window
    statistics_start = _skip_older_edges(time, max(state.statistics_start, state.front), end, min_time)
    min_time = state.newest_time - policy.moments_window
    state.moments_start = _skip_older_edges(time, max(state.moments_start, statistics_start), end, min_time)
    record_evictions(buffer, index, old_front, statistics_start)


def _skip_older_edges(time: Array, position: int, end: int, min_time: int) -> int:
    while position < end and time[position] < min_time:
        position += 1
    return position


def _is_sorted(values: Array, start: int, end: int) -> bool:
    """Return whether the rows [start, end) of `values` are in lexicographic order."""
    for position in range(start + 1, end):
        column = 0
        while column + 1 < values.shape[1] and values[position, column] == values[position - 1, column]:
            column += 1
        if values[position, column] < values[position - 1, column]:
            return False
    return True


def _find_duplicates(buffer: EdgeBuffer, index: StreamIndex, new_edges: NewEdges, row: int) -> tuple[int, int, int]:
    """Find the edges in the graph that have the id, the endpoints and the timestamp of `row`.

    Returns:
        Their number plus one, the position of the last, and the position of the queued original, which can be evicted
        before its copies become permanent. A position is -1 if there is no such edge.
    """
    state_array = buffer.queue.state
    state = state_array[0]
    multiplicity = to_int64(1)
    last_position = to_int64(-1)
    original_position = to_int64(-1)
    if new_edges.ids[row] <= state.max_edge_id:
        pairs = index.pairs
        time = new_edges.time[row]
        src = to_int64(new_edges.vertices[SOURCE, row])
        dst = to_int64(new_edges.vertices[TARGET, row])
        steps = get_step_bounds(state_array, state_array["front"], state_array["back"], False)
        span = find_pair_span(pairs, src, dst, steps, to_int64(0), time, time)
        for cursor in range(span.start, span.end):
            entry = get_entry(span, cursor)
            if pairs.time[entry] == time and buffer.edges[pairs.position[entry], EDGE_ID] == new_edges.ids[row]:
                multiplicity += 1
                last_position = to_int64(pairs.position[entry])
                if last_position >= state.front and not buffer.queue.flags[last_position] & COPY_FLAG:
                    original_position = last_position
    return multiplicity, last_position, original_position
