"""Chunks: ranges of steps with all edges in their windows, renumbered from position 0 and copied to the device."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.features.edges import Edges
from amlbase.features.gfp.constants import MIN_TIMESTAMP
from amlbase.features.gfp.window_schedule import WindowSchedule
from amlbase.features.temporal_index import gather_values

MAX_WINDOW_TO_CHUNK_RATIO = 4  # a higher ratio takes less memory, but indexes each edge more often


class StepBounds(NamedTuple):
    """The per-step arrays of a `WindowSchedule` in a chunk's positions, of which permanent edges take the first."""

    window_start: Array  # has one more element, the chunk's end, for edges that no step of the chunk sees
    window_end: Array
    step_start: Array
    moments_start: Array
    stale_counts: Array  # counts only the edges that become stale during the chunk
    permanent_edge_count: int
    max_permanent_time: int
    is_past: bool
    is_time_ordered: bool  # whether timestamps are non-decreasing in position, apart from the permanent edges


class Chunk(NamedTuple):
    """The edges that a range of steps sees, indexed by position."""

    edges: Edges
    rows: Array  # the output row of each edge
    step: Array  # the step that inserts each edge; -1 if that precedes the chunk
    steps: StepBounds

    def select_edges(self, positions: Array, backend: Backend) -> "Chunk":
        """Return a chunk with the same steps and only the edges at the ascending `positions`, for cycle searches."""
        bounds = {
            name: backend.xp.searchsorted(positions, getattr(self.steps, name)).astype(np.int32)
            for name in ("window_start", "window_end", "step_start")
        }
        permanent_edge_count = int((positions < self.steps.permanent_edge_count).sum())
        steps = self.steps._replace(permanent_edge_count=permanent_edge_count, **bounds)
        return Chunk(self.edges.take(positions, backend), self.rows[positions], self.step[positions], steps)


def is_scored(steps: StepBounds, step: int, position: int) -> bool:
    """Return whether `step`, which inserts the edge at `position`, scores it. Repeated and permanent edges are not."""
    return step >= 0 and position >= steps.step_start[step] and position >= steps.permanent_edge_count


def iterate_step_ranges(backend: Backend, schedule: WindowSchedule, min_row_count: int) -> Iterator[tuple[int, int]]:
    """Yield (first step, end step) for each chunk. All but the last span at least `min_row_count` positions.

    A chunk also grows with the window that precedes it, which keeps the total work linear.
    """
    first_step = 0
    while first_step < len(schedule.step_end):
        step_start = int(schedule.step_start[first_step])
        window_length = step_start - int(schedule.window_start[first_step])
        min_end = step_start + max(min_row_count, window_length // MAX_WINDOW_TO_CHUNK_RATIO, 1)
        end_step = int(backend.xp.searchsorted(schedule.step_start, min_end))
        yield first_step, end_step
        first_step = end_step


def extract_chunk(
    schedule: WindowSchedule, edges: Edges, first_step: int, end_step: int, storage_backend: Backend, backend: Backend
) -> tuple[Chunk, Array]:
    """Return the chunk of the steps [first_step, end_step) on `backend`, and the rows that become stale during it.

    `storage_backend` holds `schedule`, `edges` and the returned stale rows.
    """
    xp = backend.xp
    step_range = slice(first_step, end_step)
    permanent_edge_count = len(schedule.permanent_rows)
    start = int(schedule.window_start[first_step])
    end = int(schedule.step_end[end_step - 1])
    rows = storage_backend.xp.concatenate([schedule.permanent_rows, schedule.rows[start:end]])
    chunk_edges = Edges(*(backend.to_device(gather_values(storage_backend, column, rows)) for column in edges))
    stale_start = int(schedule.stale_counts[first_step - 1]) if first_step else 0
    stale_end = int(schedule.stale_counts[end_step - 1])

    def to_chunk_positions(positions: Array) -> Array:
        return backend.to_device((positions - start + permanent_edge_count).astype(np.int32))

    step_start = to_chunk_positions(schedule.step_start[step_range])
    step_ends = to_chunk_positions(schedule.step_end[first_step : end_step - 1])
    is_new_step = xp.zeros(len(rows), np.int32)
    is_new_step[xp.concatenate([step_start[:1], step_ends])] = 1
    if first_step == 0 and schedule.is_first_step_duplicated:
        step_start[0] = 0  # the permanent copies belong to the first batch, whose rows are therefore counted twice
    chunk_end = schedule.step_end[end_step - 1 : end_step]
    permanent_time = chunk_edges.time[:permanent_edge_count]
    queued_time = chunk_edges.time[permanent_edge_count:]
    steps = StepBounds(
        window_start=to_chunk_positions(storage_backend.xp.concatenate([schedule.window_start[step_range], chunk_end])),
        window_end=to_chunk_positions(schedule.window_end[step_range]),
        step_start=step_start,
        moments_start=to_chunk_positions(schedule.moments_start[step_range]),
        stale_counts=backend.to_device((schedule.stale_counts[step_range] - stale_start).astype(np.int32)),
        permanent_edge_count=permanent_edge_count,
        max_permanent_time=int(permanent_time.max()) if permanent_edge_count else MIN_TIMESTAMP,
        is_past=schedule.is_past,
        is_time_ordered=schedule.is_past or bool((queued_time[1:] >= queued_time[:-1]).all()),
    )
    chunk = Chunk(chunk_edges, backend.to_device(rows), xp.cumsum(is_new_step, dtype=np.int32) - 1, steps)
    return chunk, schedule.stale_rows[stale_start:stale_end]
