"""A large call of a stream, computed by the batch path.

The new rows and the active edges form one edge list. The edges in its final window become the active edges.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Backend, get_backend, to_host
from amlbase.features.edges import Edges, to_relative_times
from amlbase.features.gfp.batch import choose_storage_backend
from amlbase.features.gfp.chunk_processor import ChunkProcessor, compute_tie_breaker
from amlbase.features.gfp.constants import INCOMING, OUTGOING
from amlbase.features.gfp.errors import CycleLimitError
from amlbase.features.gfp.moments import TIME_PIVOT_COLUMN
from amlbase.features.gfp.one_hop import ChunkState, EdgesWithValues
from amlbase.features.gfp.queue import EdgeQueue
from amlbase.features.gfp.queue_replay import QueueReplay, compute_insertion_order
from amlbase.features.gfp.queue_state import QueueState, shift_positions
from amlbase.features.gfp.stream.edge_buffer import EDGE_DST, EDGE_ID, EDGE_RECORD_SIZE, EDGE_SRC
from amlbase.features.gfp.stream.snapshot import ActiveEdges
from amlbase.features.gfp.stream.stream_input import StreamInput
from amlbase.features.gfp.stream.streaming_graph import StreamingGraph, pad_array
from amlbase.features.gfp.window_schedule import WindowSchedule, build_past_schedule

MIN_LARGE_BATCH_ROWS = 20_000


class CombinedEdges(NamedTuple):
    """The new rows, then the active edges. Those are reversed, because the past view scores the newest ones again."""

    edges: Edges
    values: np.ndarray  # (value_count, edge_count)
    ids: np.ndarray
    time_shift: int  # the origin of `edges.time`, relative to the stream's


class ScheduleContinuation(NamedTuple):
    """The steps of a large call, and the edges that are active after them. Rows index the `CombinedEdges`."""

    schedule: WindowSchedule
    evicted_counts: np.ndarray  # before the first step
    active_rows: np.ndarray
    active_flags: np.ndarray


def is_large_batch(graph: StreamingGraph, rows: StreamInput) -> bool:
    """Return whether the call is worth indexing the active edges twice more, and has no late or repeated row."""
    row_count = len(rows.ids)
    if row_count < MIN_LARGE_BATCH_ROWS:
        return False
    state = graph.state
    if 2 * row_count < state.permanent_edge_count + state.back - state.front:
        return False
    if graph.is_past:
        return rows.time.min() >= state.newest_time
    if rows.ids[0] > state.max_edge_id and (rows.ids[1:] > rows.ids[:-1]).all():
        return True
    ids = np.sort(np.concatenate([rows.ids, np.unique(graph.copy_active_edges().edges[:, EDGE_ID])]))
    return bool((ids[1:] != ids[:-1]).all())


def transform_large_batch(
    graph: StreamingGraph, rows: StreamInput, batch_size: int, is_fit: bool, backend: Backend
) -> np.ndarray:
    """Insert `rows` into `graph`, and return `rows.table` with the features appended. `is_large_batch` must hold.

    `is_fit` is for the published view: the graph is empty, and the first batch is inserted twice. Raise CycleLimitError
    if that view exceeds `cycle_work_limit`.
    """
    if graph.state.copy_count:
        graph.make_copies_permanent()
    active = graph.copy_active_edges()
    state = active.state[0]
    row_count, input_column_count = rows.table.shape
    storage_backend = choose_storage_backend(backend, row_count + len(active.time))
    unindexed_count = state.back - state.indexed_end  # these are scored again
    out = np.zeros((row_count + unindexed_count, input_column_count + len(graph.settings.columns)))
    # The copy is the first access to the output's pages, which takes about as long as building the schedule.
    (combined, inputs, continuation), _ = backend.run_concurrently(
        partial(_schedule_rows, graph, rows, active, storage_backend, batch_size, is_fit),
        partial(np.copyto, out[:row_count, :input_column_count], rows.table),
        row_count=row_count,
    )

    vertex_capacity = continuation.evicted_counts.shape[1]
    stale_vertex_count = graph.stale_moments.shape[2]
    has_new_stale_edges = len(continuation.schedule.stale_rows) > 0
    stale_moments = pad_array(
        graph.stale_moments, vertex_capacity if has_new_stale_edges else stale_vertex_count, axis=2
    )
    stale_moments[:, :, :stale_vertex_count, TIME_PIVOT_COLUMN] -= combined.time_shift
    chunk_state = ChunkState(backend.to_device(continuation.evicted_counts), backend.to_device(stale_moments))
    processor = ChunkProcessor(
        backend=backend,
        storage_backend=storage_backend,
        settings=graph.settings.shift_columns(input_column_count),
        schedule=continuation.schedule,
        inputs=inputs,
        time_origin=graph.time_origin + combined.time_shift,
        vertex_rank=backend.xp.arange(0 if graph.is_past else vertex_capacity, dtype=np.uint32),
        vertex_count=vertex_capacity,
    )
    try:
        processor.fill_matrix(out, chunk_state)
    except CycleLimitError as error:
        src, dst = error.edge
        is_match = (combined.edges.src == src) & (combined.edges.dst == dst)
        raise CycleLimitError.from_stream_row(int(is_match.argmax()), error.limit) from None

    evicted_counts, stale_moments = map(to_host, chunk_state)
    stale_moments[:, :, : graph.accounts.vertex_count, TIME_PIVOT_COLUMN] += combined.time_shift
    state.newest_time = max(state.newest_time, rows.time.max())
    state.max_edge_id = max(state.max_edge_id, rows.ids.max())
    graph.set_active_edges(_select_active_edges(combined, continuation, active.state))
    graph.set_vertex_arrays(evicted_counts, stale_moments)
    return out[:row_count]


def _schedule_rows(
    graph: StreamingGraph,
    rows: StreamInput,
    active: ActiveEdges,
    storage_backend: Backend,
    batch_size: int,
    is_fit: bool,
) -> tuple[CombinedEdges, EdgesWithValues, ScheduleContinuation]:
    """Return the combined edges, their copy on `storage_backend`, and their schedule. Update `active.state`."""
    combined, insertion_order = _combine_edges(graph, rows, active, batch_size, is_fit)
    inputs = EdgesWithValues(
        edges=Edges(*map(storage_backend.to_device, combined.edges)),
        extra_values=storage_backend.to_device(np.ascontiguousarray(combined.values[1:])),
    )
    if graph.is_past:
        first_time = int(combined.edges.time[: len(rows.ids)].min())
        continuation = _continue_past_view(graph, storage_backend, inputs, active.state[0], first_time)
    else:
        continuation = _continue_published_view(
            graph, storage_backend, inputs, active, combined, insertion_order, batch_size, is_fit
        )
    return combined, inputs, continuation


def _combine_edges(
    graph: StreamingGraph, rows: StreamInput, active: ActiveEdges, batch_size: int, is_fit: bool
) -> tuple[CombinedEdges, np.ndarray]:
    """Return the combined edges, and the insertion order of the new rows."""
    time = _append_reversed(rows.time, active.time)
    time_shift = int(time.min())
    time = to_relative_times(time, time_shift, int(time.max()))
    input_order = np.arange(len(rows.ids), dtype=np.int32)
    insertion_order = input_order
    if not graph.is_past:
        insertion_order = compute_insertion_order(get_backend("cpu"), time[: len(rows.ids)], batch_size)
    # `fit` does not sort the first batch.
    appearance_order = (
        np.concatenate([input_order[:batch_size], insertion_order[batch_size:]]) if is_fit else insertion_order
    )
    src, dst = graph.assign_vertices(rows.accounts, appearance_order)
    values = _append_reversed(rows.values.T, active.values).T
    edges = Edges(
        src=_append_reversed(src, active.edges[:, EDGE_SRC]),
        dst=_append_reversed(dst, active.edges[:, EDGE_DST]),
        time=time,
        amount=np.ascontiguousarray(values[0]),
    )
    ids = _append_reversed(rows.ids, active.edges[:, EDGE_ID])
    return CombinedEdges(edges, values, ids, time_shift), insertion_order


def _append_reversed(new: np.ndarray, active: np.ndarray) -> np.ndarray:
    return np.concatenate([new, active[::-1]], dtype=new.dtype, casting="same_kind") if len(active) else new


def _continue_past_view(
    graph: StreamingGraph, backend: Backend, inputs: EdgesWithValues, state: QueueState, first_time: int
) -> ScheduleContinuation:
    """Schedule the steps from `first_time` on, and set `state` to the positions of the edges active after them."""
    edges = inputs.edges
    schedule = build_past_schedule(backend, edges.time, compute_tie_breaker(backend, inputs), graph.settings)
    step_time = edges.time.take(schedule.rows.take(schedule.step_start))
    schedule = schedule.skip_steps(int((step_time < first_time).sum()))
    evicted_counts = graph.evicted_counts.copy()
    evicted_rows = schedule.rows[: int(schedule.window_start[0])]
    for direction, vertices in ((OUTGOING, edges.src), (INCOMING, edges.dst)):
        np.add.at(evicted_counts[direction], to_host(vertices.take(evicted_rows)), 1)
    active_rows = to_host(schedule.rows[int(schedule.window_start[-1]) :])
    state.front = 0
    state.moments_start = 0
    state.statistics_start = 0
    state.indexed_end = int(schedule.step_start[-1] - schedule.window_start[-1])
    state.back = len(active_rows)
    return ScheduleContinuation(schedule, evicted_counts, active_rows, np.zeros(len(active_rows), np.uint8))


def _continue_published_view(
    graph: StreamingGraph,
    backend: Backend,
    inputs: EdgesWithValues,
    active: ActiveEdges,
    combined: CombinedEdges,
    insertion_order: np.ndarray,
    batch_size: int,
    is_fit: bool,
) -> ScheduleContinuation:
    """Replay the queue, and set `active.state` to the positions of the edges that are active afterward."""
    state = active.state[0]
    edge_count = len(combined.ids)
    capacity = edge_count + batch_size  # the first batch may be queued twice
    queue = EdgeQueue(
        time=pad_array(active.time - combined.time_shift, capacity),
        flags=pad_array(active.flags, capacity),
        state=active.state,
        policy=graph.policy,
    )
    queue_rows = pad_array(np.arange(edge_count - 1, len(insertion_order) - 1, -1, dtype=np.int32), capacity)
    replay = QueueReplay(queue, queue_rows, queue_rows[: state.permanent_edge_count].copy(), combined.ids)
    state.newest_time -= combined.time_shift
    schedule = replay.build_schedule(backend, inputs.edges.time, backend.to_device(insertion_order), batch_size, is_fit)
    state.newest_time += combined.time_shift

    queued = slice(state.front, state.back)
    permanent_count = len(replay.permanent_rows)
    shift_positions(state, permanent_count - state.front)
    state.permanent_edge_count = permanent_count
    state.statistics_start = permanent_count
    state.indexed_end = state.back
    return ScheduleContinuation(
        schedule=schedule,
        evicted_counts=graph.evicted_counts.copy(),
        active_rows=np.concatenate([replay.permanent_rows, queue_rows[queued]]),
        active_flags=np.concatenate([np.zeros(permanent_count, np.uint8), queue.flags[queued]]),
    )


def _select_active_edges(
    combined: CombinedEdges, continuation: ScheduleContinuation, state_array: np.ndarray
) -> ActiveEdges:
    rows = continuation.active_rows
    edges = np.zeros((len(rows), EDGE_RECORD_SIZE), np.int64)
    edges[:, EDGE_SRC] = combined.edges.src[rows]
    edges[:, EDGE_DST] = combined.edges.dst[rows]
    edges[:, EDGE_ID] = combined.ids[rows]
    return ActiveEdges(
        time=combined.edges.time[rows].astype(np.int64) + combined.time_shift,
        flags=continuation.active_flags,
        edges=edges,
        values=combined.values.T[rows],
        state=state_array,
    )
