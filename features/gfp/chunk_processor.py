"""Computes the features of a window schedule chunk by chunk: index the chunk, then run each family's kernels."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, to_host
from amlbase.features.gfp.chunks import Chunk, extract_chunk, iterate_step_ranges
from amlbase.features.gfp.constants import INCOMING, OUTGOING
from amlbase.features.gfp.cycles import CYCLE_FAMILIES, write_cycles
from amlbase.features.gfp.graph import GraphIndex, build_graph_index
from amlbase.features.gfp.one_hop import ChunkState, EdgesWithValues, OneHopWriter
from amlbase.features.gfp.pruning import find_cyclic_positions
from amlbase.features.gfp.scatter_gather import write_scatter_gathers
from amlbase.features.gfp.window_schedule import WindowSchedule
from amlbase.features.gfp_settings import GfpSettings

CPU_CHUNK_ROWS = 1_500_000
CHUNK_BYTES_PER_ROW = 1_200  # the index of a chunk with twice as many edges as scored rows, and its output block


class ChunkInput(NamedTuple):
    """A chunk, with what its vertex statistics need besides."""

    chunk: Chunk
    extra_values: Array  # the value columns after the first, indexed by position
    stale_edges: EdgesWithValues
    one_hop_writer: OneHopWriter


@dataclass(frozen=True, kw_only=True)
class ChunkProcessor:
    """The edges and their schedule, from which `backend` computes the features."""

    backend: Backend
    storage_backend: Backend  # holds `schedule` and `inputs`
    settings: GfpSettings
    schedule: WindowSchedule
    inputs: EdgesWithValues
    time_origin: int
    vertex_rank: Array  # see `CycleSearch.vertex_rank`
    vertex_count: int
    chunk_row_count: int | None = None  # by default it follows from the device

    def fill_matrix(self, out: Array, state: ChunkState | None = None) -> None:
        """Write the features to the last columns of `out`, which must be zero, on the host or on the device.

        `state` describes the edges that precede the schedule, if there are any, and is updated in place.
        """
        if self.backend.name == "cuda" and isinstance(out, np.ndarray):
            first_column = out.shape[1] - len(self.settings.columns)
            for rows, block in self.iterate_blocks(out.shape[1], out.dtype, state):
                out[to_host(rows), first_column:] = to_host(block)[:, first_column:]
                del block  # before the next one is allocated
        else:
            for chunk_input in self._iterate_chunks(state):
                self._write_chunk(chunk_input, out)

    def iterate_blocks(
        self, column_count: int, dtype: Any, state: ChunkState | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each chunk's ascending rows and their features on the device. See `fill_matrix` for `state`."""
        for chunk_input in self._iterate_chunks(state):
            rows, chunk = _renumber_rows(self.backend, chunk_input.chunk)
            block = self.backend.xp.zeros((len(rows), column_count), dtype)
            self._write_chunk(chunk_input._replace(chunk=chunk), block)
            yield rows, block
            del block, chunk  # before the next ones are allocated

    def _iterate_chunks(self, initial_state: ChunkState | None) -> Iterator[ChunkInput]:
        """Yield the chunks in order. Each must be written before the next is requested."""
        backend = self.backend
        schedule = self.schedule
        edges, extra_values = self.inputs
        if self.settings.statistics_column < 0:
            edges = edges._replace(amount=edges.amount[:0])
        step_count = len(schedule.window_start)
        step_ranges = list(iterate_step_ranges(self.storage_backend, schedule, self._choose_chunk_row_count()))
        has_stale_moments = len(step_ranges) > 1 and not schedule.is_past
        state = initial_state or ChunkState.from_empty_graph(
            backend, self.settings, self.vertex_count, has_stale_moments
        )
        one_hop_writer = OneHopWriter(backend, self.settings, self.time_origin, state)
        for first_step, end_step in step_ranges:
            chunk, stale_rows = extract_chunk(schedule, edges, first_step, end_step, self.storage_backend, backend)
            if self.settings.statistics_column < 0:
                stale_rows = stale_rows[:0]
            stale_values = backend.to_device(extra_values.take(stale_rows, axis=1))
            stale_edges = EdgesWithValues(edges.take(stale_rows, backend), stale_values)
            # Without extra columns, the chunk's rows need not be copied to the storage backend.
            value_rows = self.storage_backend.to_device(chunk.rows) if len(extra_values) else stale_rows[:0]
            chunk_values = backend.to_device(extra_values.take(value_rows, axis=1))
            yield ChunkInput(chunk, chunk_values, stale_edges, one_hop_writer)
            if schedule.is_past and (end_step < step_count or initial_state is not None):
                next_window_start = int(schedule.window_start[min(end_step, step_count - 1)])
                self._count_evicted_edges(state, chunk, next_window_start - int(schedule.window_start[first_step]))

    def _choose_chunk_row_count(self) -> int:
        if self.chunk_row_count:
            return self.chunk_row_count
        if self.backend.name == "cpu":
            return max(CPU_CHUNK_ROWS, 3 * self.vertex_count // 4)  # each chunk also takes time per vertex
        return self.backend.get_free_bytes() // CHUNK_BYTES_PER_ROW

    def _count_evicted_edges(self, state: ChunkState, chunk: Chunk, evicted_count: int) -> None:
        """Add the first `evicted_count` edges of `chunk` to `state.evicted_counts`."""
        if evicted_count == 0:
            return
        for direction, vertices in ((OUTGOING, chunk.edges.src), (INCOMING, chunk.edges.dst)):
            counts = self.backend.xp.bincount(vertices[:evicted_count], minlength=self.vertex_count)
            state.evicted_counts[direction] += counts.astype(np.int32)

    def _write_chunk(self, chunk_input: ChunkInput, out: Array) -> None:
        chunk = chunk_input.chunk
        graph = build_graph_index(self.backend, chunk, self.vertex_count)
        self.backend.run_concurrently(
            partial(self._write_cycles, chunk, graph, out),
            partial(self._write_other_features, chunk_input, graph, out),
            row_count=len(chunk.rows),
        )

    def _write_cycles(self, chunk: Chunk, graph: GraphIndex, out: Array) -> None:
        if self.settings.families.keys() & CYCLE_FAMILIES:
            triggers = find_cyclic_positions(self.backend, chunk, graph, self.vertex_count)
            if len(triggers):
                write_cycles(self.backend, chunk, graph, triggers, self.vertex_rank, self.settings, out)

    def _write_other_features(self, chunk_input: ChunkInput, graph: GraphIndex, out: Array) -> None:
        chunk, extra_values, stale_edges, one_hop_writer = chunk_input
        settings = self.settings
        if settings.statistics_column >= 0 or settings.families.keys() & {"fan", "degree"}:
            one_hop_writer.write_features(
                graph, self._build_statistics_graph(chunk, graph), extra_values, stale_edges, out
            )
        if "scatter-gather" in settings.families:
            write_scatter_gathers(self.backend, chunk, graph, settings, out)

    def _build_statistics_graph(self, chunk: Chunk, graph: GraphIndex) -> GraphIndex:
        """Return an index whose window is `time_window`. In the past view that of `graph` may be longer.

        An index holds the neighbor counts of one window only.
        """
        xp = self.backend.xp
        settings = self.settings
        steps = chunk.steps
        if not steps.is_past or settings.max_past_window == settings.time_window or settings.statistics_column < 0:
            return graph
        time = chunk.edges.time.astype(np.int64)
        window_start = steps.window_start.copy()
        window_start[:-1] = xp.maximum(
            window_start[:-1], xp.searchsorted(time, time.take(steps.step_start) - settings.time_window)
        )
        statistics_chunk = chunk._replace(steps=steps._replace(window_start=window_start))
        return build_graph_index(self.backend, statistics_chunk, self.vertex_count)


def compute_tie_breaker(storage_backend: Backend, inputs: EdgesWithValues) -> Array:
    """Return a sort key for rows with equal timestamps: their first value column, then the second, and so on."""
    if len(inputs.extra_values) == 0:
        return inputs.edges.amount
    xp = storage_backend.xp
    return xp.lexsort(xp.concatenate([inputs.extra_values[::-1], inputs.edges.amount[None]])).argsort()


def _renumber_rows(backend: Backend, chunk: Chunk) -> tuple[Array, Chunk]:
    """Return the ascending rows that `chunk` scores, and the chunk with its `rows` as indices into them."""
    xp = backend.xp
    steps = chunk.steps
    position = xp.arange(len(chunk.rows), dtype=np.int32)
    is_scored = (
        (chunk.step >= 0) & (position >= steps.step_start[chunk.step]) & (position >= steps.permanent_edge_count)
    )
    scored_rows = xp.sort(chunk.rows[is_scored])
    block_row = xp.zeros(int(chunk.rows.max()) + 1, np.int32)
    block_row[scored_rows] = position[: len(scored_rows)]
    return scored_rows, chunk._replace(rows=block_row.take(chunk.rows))
