"""A stream's graph: its active edges, their index, and the allocations and sorts that compiled code cannot do."""

import numpy as np

from amlbase.core.backend import compile_host_function
from amlbase.features.gfp.cycle_search import FRAME_SIZE, SEARCH_STATUS_SIZE
from amlbase.features.gfp.errors import CycleLimitError
from amlbase.features.gfp.queue import COPY_FLAG, EdgeQueue, EvictionPolicy, sort_queue
from amlbase.features.gfp.queue_state import QueueState, shift_positions
from amlbase.features.gfp.stream.account_table import AccountTable
from amlbase.features.gfp.stream.edge_buffer import (
    EDGE_ID,
    EdgeBuffer,
    add_stale_edges,
    clear_list_headers,
    rebuild_index,
)
from amlbase.features.gfp.stream.index import FIRST_ARENA_ENTRY, LIST_HEADER_SIZE, StreamIndex, create_stream_index
from amlbase.features.gfp.stream.insertion import (
    CYCLE_LIMIT_EXCEEDED,
    INSERTION_DONE,
    NEEDS_CAPACITY,
    NewEdges,
    insert_past_rows,
    insert_published_batches,
)
from amlbase.features.gfp.stream.scoring import CycleScratch, ScoringPlan
from amlbase.features.gfp.stream.snapshot import ActiveEdges, GraphSnapshot, create_empty_snapshot, validate_snapshot
from amlbase.features.gfp.stream.substitutes import SUBSTITUTES
from amlbase.features.gfp_settings import GfpSettings

MIN_BUFFER_CAPACITY = 1 << 15
NO_OUTPUT = np.empty((0, 0))  # as an output matrix, it turns scoring off


class StreamingGraph:
    """The edges that a stream can still see. The index is rebuilt from them whenever it is needed and outdated.

    Args:
        settings: The GFP settings.
        is_past: Whether the view is the past view.
        input_column_count: The number of output columns that precede the features.
        time_origin: The timestamp that the graph's timestamps are relative to.
        snapshot: The initial contents, which are validated. By default the graph is empty.
    """

    def __init__(
        self,
        settings: GfpSettings,
        is_past: bool,
        input_column_count: int,
        time_origin: int,
        snapshot: GraphSnapshot | None = None,
    ) -> None:
        self.settings = settings
        self.is_past = is_past
        self.input_column_count = input_column_count
        self.time_origin = time_origin
        self.policy = EvictionPolicy.from_settings(settings)
        if is_past:
            self.policy = self.policy._replace(window=settings.max_past_window)
        self._plan = ScoringPlan.from_settings(settings, input_column_count, time_origin)
        if snapshot is None:
            snapshot = create_empty_snapshot(settings.stored_value_count)
        else:
            validate_snapshot(snapshot, settings.stored_value_count)
        self.restore_snapshot(snapshot)

    @property
    def state(self) -> QueueState:
        """A writable view of the queue's cursors and counters, which is valid until the buffer is replaced."""
        return self.buffer.queue.state[0]

    @property
    def newest_time(self) -> int:
        """The maximum timestamp inserted, relative to `time_origin`; 0 before the first row."""
        return self._get_state_field("newest_time")

    @property
    def late_row_count(self) -> int:
        """The number of rows in the past view that were older than a row of an earlier call."""
        return self._get_state_field("late_row_count")

    @late_row_count.setter
    def late_row_count(self, count: int) -> None:
        self.buffer.queue.state["late_row_count"][0] = count

    def insert_edges(self, new_edges: NewEdges, batch_size: int, out: np.ndarray = NO_OUTPUT) -> None:
        """Insert `new_edges` in batches, and write their features to the zeroed `out` unless that is NO_OUTPUT.

        Raises:
            CycleLimitError: If the published view exceeds `cycle_work_limit`. That batch has then been inserted.
        """
        insert = compile_host_function(insert_past_rows if self.is_past else insert_published_batches, *SUBSTITUTES)
        progress = 0
        while True:
            index = self._index if self._is_index_current else self._rebuild_index()
            status, progress = insert(
                self.buffer, index, self._plan, self._scratch, new_edges, progress, batch_size, out
            )
            if status == INSERTION_DONE:
                return
            if status == CYCLE_LIMIT_EXCEEDED:
                raise CycleLimitError.from_stream_row(progress, self.settings.cycle_work_limit)
            if status == NEEDS_CAPACITY:
                extra_capacity = 1 if self.is_past else min(batch_size, len(new_edges.order) - progress)
                self.set_active_edges(self.copy_active_edges(), extra_capacity)
            elif self.is_past:
                self._sort_unindexed_edges()
            elif self.state.copy_count:
                self.make_copies_permanent()
            else:
                self._sort_queue()

    def assign_vertices(self, account_keys: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Call `AccountTable.assign_vertices`, and grow the per-vertex arrays for any new accounts."""
        vertices = self.accounts.assign_vertices(account_keys, order)
        if self.accounts.vertex_count > len(self._headers):
            self._grow_vertex_arrays()
        return vertices

    def take_snapshot(self) -> GraphSnapshot:
        """Return a copy of the graph that shares no memory with it."""
        vertex_count = self.accounts.vertex_count
        return GraphSnapshot(
            account_keys=self.accounts.keys,
            evicted_counts=self.evicted_counts[:, :vertex_count].copy(),
            stale_moments=self.stale_moments[:, :, :vertex_count].copy(),
            active=self.copy_active_edges(),
        )

    def restore_snapshot(self, snapshot: GraphSnapshot) -> None:
        """Replace the graph by a copy of `snapshot`, which must be valid."""
        self._index: StreamIndex | None = None
        self._is_index_current = False
        self._headers = np.zeros((0, 2, LIST_HEADER_SIZE), np.int32)
        self.accounts = AccountTable(snapshot.account_keys)
        self.evicted_counts = snapshot.evicted_counts
        self.stale_moments = snapshot.stale_moments
        self.set_active_edges(snapshot.active)
        self._grow_vertex_arrays()

    def copy_active_edges(self) -> ActiveEdges:
        """Return a copy of the buffer without the evicted edges."""
        buffer = self.buffer
        state_array = buffer.queue.state.copy()
        state = state_array[0]
        permanent = slice(state.permanent_edge_count)
        queued = slice(state.front, state.back)
        shift_positions(state, state.permanent_edge_count - state.front)
        arrays = buffer.queue.time, buffer.queue.flags, buffer.edges, buffer.values
        time, flags, edges, values = (np.concatenate([array[permanent], array[queued]]) for array in arrays)
        return ActiveEdges(time, flags, edges, values, state_array)

    def set_active_edges(self, active: ActiveEdges, extra_capacity: int = 0) -> None:
        """Replace the buffer by a copy of `active` with capacity for as many edges again, plus `extra_capacity`."""
        self._clear_index()
        self._index = None
        capacity = max(2 * len(active.time) + extra_capacity, MIN_BUFFER_CAPACITY)
        queue = EdgeQueue(
            time=pad_array(active.time, capacity),
            flags=pad_array(active.flags, capacity),
            state=active.state.copy(),
            policy=self.policy,
        )
        self.buffer = EdgeBuffer(
            queue=queue,
            edges=pad_array(active.edges, capacity),
            values=pad_array(active.values, capacity),
            stale_moments=self.stale_moments,
            statistics_window=self.settings.time_window,
        )

    def set_vertex_arrays(self, evicted_counts: np.ndarray, stale_moments: np.ndarray) -> None:
        """Replace the two arrays of `ChunkState`, which must have the current vertex capacity."""
        self._clear_index()
        self._index = None
        self.evicted_counts = evicted_counts
        self.stale_moments = stale_moments
        self.buffer = self.buffer._replace(stale_moments=stale_moments)

    def make_copies_permanent(self) -> None:
        """Move all copies from the queue to the permanent edges.

        Copies are first appended like any other edge, which is cheap, and move only when the eviction reaches one.
        """
        active = self.copy_active_edges()
        state = active.state[0]
        is_copy = active.flags & COPY_FLAG != 0
        copies = np.flatnonzero(is_copy)
        permanent_count = int(state.permanent_edge_count)
        queued = permanent_count + np.flatnonzero(~is_copy[permanent_count:])
        order = np.concatenate([np.arange(permanent_count), copies, queued])
        shift_positions(state, len(copies))
        state.permanent_edge_count = permanent_count + len(copies)
        state.back = len(order)
        state.indexed_end = len(order)
        state.copy_count = 0
        active.flags[copies] = 0
        self.set_active_edges(
            ActiveEdges(
                active.time[order], active.flags[order], active.edges[order], active.values[order], active.state
            )
        )
        self._add_stale_edges(permanent_count + np.arange(len(copies)), self.buffer.queue.time)

    def _get_state_field(self, name: str) -> int:
        """Read a field several times faster than `state` does, which matters in calls of a single row."""
        return self.buffer.queue.state[name].item()

    def _sort_queue(self) -> None:
        self._clear_index()
        buffer = self.buffer
        state = self.state
        old_time = buffer.queue.time[: state.back].copy()
        permanent_count = int(state.permanent_edge_count)
        order, stale_positions = sort_queue(buffer.queue, buffer.edges[:, EDGE_ID], permanent_count)
        self._add_stale_edges(stale_positions, old_time)
        for array in (buffer.edges, buffer.values):
            array[permanent_count : permanent_count + len(order)] = array.take(order, axis=0)
        state.statistics_start = state.front
        state.indexed_end = state.back

    def _add_stale_edges(self, positions: np.ndarray, time: np.ndarray) -> None:
        if len(positions) == 0 or not self.settings.statistic_columns:
            return
        if self.stale_moments.shape[2] == 0:
            self.set_vertex_arrays(self.evicted_counts, pad_array(self.stale_moments, len(self._headers), axis=2))
        buffer = self.buffer
        compile_host_function(add_stale_edges)(buffer.edges, time, buffer.values, positions, self.stale_moments)

    def _sort_unindexed_edges(self) -> None:
        """Order the rows of the newest timestamp as `build_past_schedule` does, whichever calls they arrived in."""
        buffer = self.buffer
        unindexed = slice(self._get_state_field("indexed_end"), self._get_state_field("back"))
        order = np.lexsort(buffer.values[unindexed].T[::-1])
        buffer.edges[unindexed] = buffer.edges[unindexed][order]
        buffer.values[unindexed] = buffer.values[unindexed][order]

    def _clear_index(self) -> None:
        """Empty the index, but keep its memory."""
        if self._index is not None and self._is_index_current:
            compile_host_function(clear_list_headers)(self.buffer.edges, self.state.indexed_end, self._headers)
            self._index.pairs.slots.fill(0)
            self._index.arena_ends.fill(FIRST_ARENA_ENTRY)
        self._is_index_current = False

    def _rebuild_index(self) -> StreamIndex:
        if self._index is None:
            self._index = create_stream_index(
                edge_capacity=len(self.buffer.edges),
                headers=self._headers,
                evicted_counts=self.evicted_counts,
                value_count=self.settings.stored_value_count,
                has_order_statistics=self.settings.has_order_statistics,
            )
            self._allocate_scratch()
        compile_host_function(rebuild_index)(self.buffer, self._index)
        self._is_index_current = True
        return self._index

    def _grow_vertex_arrays(self) -> None:
        capacity = self.accounts.capacity
        self._headers = pad_array(self._headers, capacity)
        self.evicted_counts = pad_array(self.evicted_counts, capacity, axis=1)
        if self.stale_moments.shape[2]:
            self.stale_moments = pad_array(self.stale_moments, capacity, axis=2)
        self.buffer = self.buffer._replace(stale_moments=self.stale_moments)
        self._vertex_rank = np.arange(0 if self.is_past else capacity, dtype=np.uint32)
        if self._index is not None:
            self._index = self._index._replace(headers=self._headers, evicted_counts=self.evicted_counts)
            self._allocate_scratch()

    def _allocate_scratch(self) -> None:
        visited, frontier = np.zeros((2, len(self._headers)), np.int32)
        self._scratch = CycleScratch(
            # No simple path is longer than the buffer, and the stack's pages take no memory until a path reaches them.
            stack=np.empty((len(self.buffer.edges) + 1, FRAME_SIZE), np.int64),
            status=np.zeros((1, SEARCH_STATUS_SIZE), np.int64),
            vertex_rank=self._vertex_rank,
            visited=visited,
            frontier=frontier,
            last_search_id=np.zeros(1, np.int64),
        )


def pad_array(array: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    """Return a copy of `array`, zero-padded to `length` along `axis`. Unlike `np.pad`, it touches no new pages."""
    padded = np.zeros((*array.shape[:axis], length, *array.shape[axis + 1 :]), array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
