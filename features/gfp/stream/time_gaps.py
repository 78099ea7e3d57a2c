"""Keeps rows that are dated far ahead from evicting the past view's window.

On arrival such a row cannot be told from the first row after a pause. So the graph is checkpointed before each time
gap, and the next rows are logged. If the stream returns to an earlier time, the checkpoint is restored, and the logged
rows that lie ahead are deferred until the stream reaches them. A stream in time order is computed as if without this.
"""

from collections.abc import Callable, Mapping

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp.stream.saving import decode_snapshot, encode_snapshot
from amlbase.features.gfp.stream.snapshot import CORRUPT_GRAPH_MESSAGE, GraphSnapshot, validate_snapshot
from amlbase.features.gfp.stream.stream_input import StreamInput
from amlbase.features.gfp.stream.streaming_graph import NO_OUTPUT, StreamingGraph

MAX_AHEAD_ROWS = 256  # consecutive rows that can always be rolled back
MAX_LOGGED_ROWS = 2 * MAX_AHEAD_ROWS
MAX_EXPIRED_ROWS = 256  # consecutive rows that are accepted although they are older than the whole window
CHECKPOINT_PREFIX = "checkpoint_"
InsertRows = Callable[[StreamInput], np.ndarray]


class TimeGapLog:
    """The checkpoint, the rows inserted since then, and the deferred rows of one graph in the past view."""

    def __init__(self, graph: StreamingGraph) -> None:
        settings = graph.settings
        windows = [family.window for family in settings.families.values()]
        self._graph = graph
        self._gap_threshold = min(settings.time_window, settings.statistics_window, *windows)
        value_shape = (settings.stored_value_count,)
        fields = [("id", np.int64), ("accounts", np.int64, (2,)), ("time", np.int64), ("values", float, value_shape)]
        self._record_dtype = np.dtype(fields)
        self._checkpoint: GraphSnapshot | None = None
        self._logged = np.empty(0, self._record_dtype)
        self._deferred = np.empty(0, self._record_dtype)
        self._expired_row_count = 0

    def add_rows(self, rows: StreamInput, insert_rows: InsertRows) -> np.ndarray:
        """Insert `rows` into the graph with `insert_rows`, and return its output for them."""
        newest_time = self._graph.newest_time
        row_count = len(rows.time)
        # For a single row, indexing is much faster than a reduction.
        min_time = rows.time[0] if row_count == 1 else rows.time.min()
        max_time = min_time if row_count == 1 else rows.time.max()
        is_far_behind = min_time < newest_time - self._gap_threshold
        if not (is_far_behind or self._checkpoint or len(self._deferred)):
            self._expired_row_count = 0
            if max_time <= newest_time + self._gap_threshold:
                return insert_rows(rows)

        needs_rollback = False
        reference_time = newest_time
        if self._checkpoint and (is_far_behind or min_time < self._logged["time"].min()):
            needs_rollback = True
            reference_time = int(self._checkpoint.active.state[0].newest_time)
        self._count_expired_rows(rows.time, reference_time)
        late_row_count = self._graph.late_row_count + int(np.count_nonzero(rows.time < newest_time))
        replayed = self._deferred[:0]
        if needs_rollback or self._is_checkpoint_outdated(row_count):
            replayed = self._roll_back(max_time)
        replayed = np.concatenate([replayed, self._pop_visible_rows(rows.time)])
        output = self._insert_and_log(_append_records(rows, replayed), insert_rows)
        self._graph.late_row_count = late_row_count
        return output[:row_count]

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the state under its stored array names, for `load_arrays`."""
        checkpoint = encode_snapshot(self._checkpoint) if self._checkpoint else {}
        return {CHECKPOINT_PREFIX + name: array for name, array in checkpoint.items()} | {
            "logged": self._logged,
            "deferred": self._deferred,
            "expired_row_count": np.array(self._expired_row_count),
        }

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Continue from the result of `to_arrays`. Raise AmlbaseError if it does not match the graph."""
        names = [name for name in arrays if name.startswith(CHECKPOINT_PREFIX)]
        checkpoint = {name.removeprefix(CHECKPOINT_PREFIX): arrays[name] for name in names}
        self._checkpoint = decode_snapshot(checkpoint) if checkpoint else None
        if self._checkpoint:
            validate_snapshot(self._checkpoint, self._graph.settings.stored_value_count)
        self._logged = arrays["logged"]
        self._deferred = arrays["deferred"]
        self._expired_row_count = int(arrays["expired_row_count"])
        if not self._logged.dtype == self._deferred.dtype == self._record_dtype:
            raise AmlbaseError(CORRUPT_GRAPH_MESSAGE)

    def _count_expired_rows(self, time: np.ndarray, newest_time: int) -> None:
        """Raise AmlbaseError, before any change, if the stream keeps running behind the window."""
        window = self._graph.settings.max_past_window
        expired_count = int(np.count_nonzero(time < newest_time - window))
        total_count = self._expired_row_count + expired_count if 2 * expired_count > len(time) else 0
        if total_count > MAX_EXPIRED_ROWS:
            raise AmlbaseError(
                f"{total_count:,} rows are older than the graph's newest time, "
                f"{newest_time + self._graph.time_origin}, by more than its window of {window:,}, so they would see "
                "no other row. If that time is wrong, call fit with the last window's correctly dated rows, or load "
                "an earlier state. Otherwise sort the rows by time"
            )
        self._expired_row_count = total_count

    def _is_checkpoint_outdated(self, row_count: int) -> bool:
        """Whether `row_count` more rows overflow the log while it holds a gap that needs its own checkpoint."""
        is_overflowing = row_count < MAX_AHEAD_ROWS and len(self._logged) + row_count > MAX_LOGGED_ROWS
        return is_overflowing and self._find_gap_end(self._logged["time"]) is not None

    def _roll_back(self, max_time: int) -> np.ndarray:
        """Restore the checkpoint. Return the logged rows up to `max_time`, and defer the others."""
        assert self._checkpoint is not None
        logged = self._logged
        self._graph.restore_snapshot(self._checkpoint)
        self._discard_checkpoint()
        is_ahead = logged["time"] > max_time
        self._deferred = np.concatenate([self._deferred, logged[is_ahead]])
        return logged[~is_ahead]

    def _discard_checkpoint(self) -> None:
        self._checkpoint = None
        self._logged = np.empty(0, self._record_dtype)

    def _pop_visible_rows(self, time: np.ndarray) -> np.ndarray:
        """Remove and return the deferred rows that lie in the window of a row at one of these times."""
        deferred = self._deferred
        if len(deferred) == 0:
            return deferred
        window = self._graph.settings.max_past_window
        start_index, end_index = np.sort(time).searchsorted([deferred["time"], deferred["time"] + window], "right")
        is_visible = start_index < end_index
        is_expired = (deferred["time"] < self._graph.newest_time - window) & (not self._checkpoint)
        self._deferred = deferred[~is_visible & ~is_expired]
        return deferred[is_visible]

    def _insert_and_log(self, rows: StreamInput, insert_rows: InsertRows) -> np.ndarray:
        """Keep the checkpoint while the log has capacity. Otherwise take a new one at the gap in `rows`, if any."""
        if self._checkpoint and len(self._logged) + len(rows.time) <= MAX_LOGGED_ROWS:
            self._log_rows(rows)
            return insert_rows(rows)
        self._discard_checkpoint()
        newest_time = self._graph.newest_time
        gap_end = self._find_gap_end(np.append(rows.time[rows.time > newest_time], newest_time))
        if gap_end is None:
            return insert_rows(rows)
        is_ahead = rows.time >= gap_end
        earlier_output = NO_OUTPUT if is_ahead.all() else insert_rows(_select_rows(rows, ~is_ahead))
        self._checkpoint = self._graph.take_snapshot()
        ahead_output = self._insert_and_log(_select_rows(rows, is_ahead), insert_rows)
        if len(earlier_output) == 0:
            return ahead_output
        output = np.empty((len(rows.time), ahead_output.shape[1]))
        output[~is_ahead] = earlier_output
        output[is_ahead] = ahead_output
        return output

    def _find_gap_end(self, time: np.ndarray) -> int | None:
        """Return the earliest of the MAX_AHEAD_ROWS largest times that follows a gap, or None."""
        first_index = max(len(time) - MAX_AHEAD_ROWS - 1, 0)
        largest_times = np.sort(np.partition(time, first_index)[first_index:])
        gap_ends = largest_times[1:][np.diff(largest_times) > self._gap_threshold]
        return int(gap_ends[0]) if len(gap_ends) else None

    def _log_rows(self, rows: StreamInput) -> None:
        """Log `rows` as the graph is about to store them: a late row at the newest time, an expired one not at all."""
        newest_time = self._graph.newest_time
        records = np.empty(len(rows.time), self._record_dtype)
        records["id"] = rows.ids
        records["accounts"] = rows.accounts
        records["time"] = np.maximum(rows.time, newest_time)
        records["values"] = rows.values.T
        self._logged = np.concatenate(
            [self._logged, records[rows.time >= newest_time - self._graph.settings.max_past_window]]
        )


def _select_rows(rows: StreamInput, mask: np.ndarray) -> StreamInput:
    return StreamInput(
        table=rows.table[mask],
        ids=rows.ids[mask],
        accounts=rows.accounts[mask],
        time=rows.time[mask],
        values=rows.values.compress(mask, axis=1),
    )


def _append_records(rows: StreamInput, records: np.ndarray) -> StreamInput:
    if len(records) == 0:
        return rows
    return StreamInput(
        table=np.concatenate([rows.table, np.zeros((len(records), rows.table.shape[1]))]),
        ids=np.concatenate([rows.ids, records["id"]]),
        accounts=np.concatenate([rows.accounts, records["accounts"]]),
        time=np.concatenate([rows.time, records["time"]]),
        values=np.ascontiguousarray(np.concatenate([rows.values, records["values"].T], axis=1)),
    )
