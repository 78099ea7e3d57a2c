"""The window schedule of the published view, recorded by replaying Snap ML's queue on the timestamps."""

import numpy as np

from amlbase.core.backend import Array, Backend, compile_host_function, to_host
from amlbase.features.gfp.queue import EdgeQueue, evict_expired_edges, push_edge, sort_queue
from amlbase.features.gfp.window_schedule import WindowSchedule
from amlbase.features.temporal_index import gather_values

# The rows of a table with one column per step. All before STALE_COUNT are positions.
STEP_FIELD_COUNT = 5
WINDOW_START, MOMENTS_START, STEP_START, STEP_END, STALE_COUNT = range(STEP_FIELD_COUNT)


def compute_insertion_order(backend: Backend, time: Array, batch_size: int) -> Array:
    """Return the rows as int32 in the order in which Snap ML inserts them: each batch stably sorted by `time`."""
    xp = backend.xp
    if len(time) <= batch_size:
        return time.argsort(kind="stable").astype(np.int32)
    remainder_start = len(time) - len(time) % batch_size
    if time.dtype != np.int32:
        order = time[:remainder_start].reshape(-1, batch_size).argsort(axis=1, kind="stable")
        order = order + xp.arange(0, remainder_start, batch_size)[:, None]
        remainder_order = remainder_start + time[remainder_start:].argsort(kind="stable")
        return xp.concatenate([order.reshape(-1), remainder_order]).astype(np.int32)
    # As in `Backend.sort_keys`, each int64 packs a timestamp in its high word and a row in its low word.
    words = xp.empty((len(time), 2), np.int32)
    words[:, 0] = xp.arange(len(time), dtype=np.int32)
    words[:, 1] = time
    packed = words.reshape(-1).view(np.int64)
    packed[:remainder_start].reshape(-1, batch_size).sort(axis=1)
    packed[remainder_start:].sort()
    return words[:, 0].copy()


class QueueReplay:
    """Runs batches through the queue on the host, and records the window of each.

    The schedule consists of segments: after each sort of the queue, the edges still queued are appended again in their
    new order. A sort requires half of the queue to be new, so the schedule is at most a few times as long as the input.

    Args:
        queue: The initial queue, with capacity for all rows to be inserted. It is updated in place.
        rows: The row at each position of `queue`, with the same capacity. It is updated in place.
        permanent_rows: The rows of the permanent edges.
        edge_ids: The edge id of each row. By default it is the row index.
    """

    def __init__(
        self, queue: EdgeQueue, rows: np.ndarray, permanent_rows: np.ndarray, edge_ids: np.ndarray | None = None
    ) -> None:
        self.permanent_rows = permanent_rows
        self._queue = queue
        self._state = queue.state[0]
        self._rows = rows
        self._edge_ids = edge_ids
        self._is_first_step_duplicated = False
        self._finished_segments: list[np.ndarray] = []
        self._finished_length = 0
        self._segment_start = int(self._state.front)  # the queue position at which the current segment starts
        self._stale_rows = [rows[:0]]
        self._stale_count = 0
        self._step_tables: list[np.ndarray] = []

    def build_schedule(
        self, backend: Backend, time: Array, insertion_order: Array, batch_size: int, is_fit: bool
    ) -> WindowSchedule:
        """Insert all rows, and return their schedule on the device of `backend`.

        Args:
            backend: The backend that holds `time` and `insertion_order`.
            time: The timestamp of each row.
            insertion_order: The result of `compute_insertion_order`.
            batch_size: The number of rows per step.
            is_fit: Whether the first batch is passed to Snap ML's `fit_transform` instead of `transform`.
        """
        if is_fit:
            self._replay_fit_transform(to_host(time[:batch_size]))
            insertion_order = insertion_order[batch_size:]
        self._replay_transform(
            to_host(insertion_order), to_host(gather_values(backend, time, insertion_order)), batch_size
        )
        rows = np.concatenate([*self._finished_segments, self._rows[self._segment_start : self._state.back]])
        step_table = backend.to_device(np.concatenate(self._step_tables, axis=1))
        return WindowSchedule(
            rows=backend.to_device(rows),
            window_start=step_table[WINDOW_START],
            window_end=step_table[STEP_END],
            step_start=step_table[STEP_START],
            step_end=step_table[STEP_END],
            moments_start=step_table[MOMENTS_START],
            stale_counts=step_table[STALE_COUNT],
            permanent_rows=backend.to_device(self.permanent_rows),
            stale_rows=backend.to_device(np.concatenate(self._stale_rows)),
            is_past=False,
            is_first_step_duplicated=self._is_first_step_duplicated,
        )

    def _replay_fit_transform(self, time: np.ndarray) -> None:
        """Insert the first batch in input order, evict, and insert it again. Rows still queued become permanent."""
        row_count = len(time)
        batch_rows = np.arange(row_count, dtype=np.int32)
        self._replay_transform(batch_rows, time, row_count)
        while not compile_host_function(evict_expired_edges)(self._queue):
            self._sort_queue()

        # The batch is scored only now, so the schedule restarts. Every queued edge belongs to the batch.
        front = int(self._state.front)
        self.permanent_rows = self._rows[front : self._state.back].copy()
        self._is_first_step_duplicated = True
        evicted_rows = np.setdiff1d(batch_rows, self.permanent_rows, assume_unique=True)
        evicted_rows = evicted_rows[time[evicted_rows].argsort(kind="stable")]
        compile_host_function(_push_rows)(
            self._queue, self._rows, evicted_rows, time[evicted_rows], 0, len(evicted_rows)
        )
        self._add_stale_rows(self.permanent_rows)
        self._finished_segments = []
        self._finished_length = 0
        self._segment_start = front
        step_table = np.zeros((STEP_FIELD_COUNT, 1), np.int64)
        step_table[MOMENTS_START] = self._state.moments_start - front
        step_table[STEP_END] = row_count
        step_table[STALE_COUNT] = self._stale_count
        self._step_tables = [step_table]

    def _replay_transform(self, new_rows: np.ndarray, new_time: np.ndarray, batch_size: int) -> None:
        """Insert `new_rows` in the order given, and record one step per batch."""
        step_count = -(-len(new_rows) // batch_size)
        step_table = np.empty((STEP_FIELD_COUNT, step_count), np.int64)
        first_step = 0
        while True:
            end_step = compile_host_function(_replay_batches)(
                self._queue, self._rows, new_rows, new_time, batch_size, first_step, step_table
            )
            step_table[:STALE_COUNT, first_step:end_step] += self._finished_length - self._segment_start
            step_table[STALE_COUNT, first_step:end_step] = self._stale_count
            if end_step == step_count:
                break
            self._sort_queue()
            first_step = end_step
        self._step_tables.append(step_table)

    def _sort_queue(self) -> None:
        """Finish the current segment, and start the next with the sorted queue."""
        rows = self._rows[: self._state.back]
        segment = rows[self._segment_start :].copy()
        self._finished_segments.append(segment)
        self._finished_length += len(segment)
        self._segment_start = 0
        order, stale_positions = sort_queue(self._queue, rows if self._edge_ids is None else self._edge_ids[rows], 0)
        self._add_stale_rows(rows[stale_positions])
        rows[: len(order)] = rows[order]

    def _add_stale_rows(self, rows: np.ndarray) -> None:
        self._stale_rows.append(rows)
        self._stale_count += len(rows)


def _replay_batches(
    queue: EdgeQueue, rows: Array, new_rows: Array, new_time: Array, batch_size: int, first_step: int, step_table: Array
) -> int:
    """Return the step before which the queue must be sorted, or the number of steps if all are inserted."""
    state = queue.state[0]
    for step in range(first_step, step_table.shape[1]):
        if not evict_expired_edges(queue):
            return step
        step_table[WINDOW_START, step] = state.front
        step_table[MOMENTS_START, step] = state.moments_start
        step_table[STEP_START, step] = state.back
        _push_rows(queue, rows, new_rows, new_time, step * batch_size, min((step + 1) * batch_size, len(new_rows)))
        step_table[STEP_END, step] = state.back
    return step_table.shape[1]


def _push_rows(queue: EdgeQueue, rows: Array, new_rows: Array, new_time: Array, start: int, end: int) -> None:
    for index in range(start, end):
        rows[push_edge(queue, new_time[index], False)] = new_rows[index]
