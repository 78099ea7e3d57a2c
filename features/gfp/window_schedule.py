"""The window schedule: an order of the rows in which the window of every step is a contiguous range of positions.

Both bounds of the window are non-decreasing from step to step. This module builds the schedule of the past view, and
`queue_replay` builds that of the published view.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.features.gfp_settings import GfpSettings

PER_STEP_FIELDS = ("window_start", "window_end", "step_start", "step_end", "moments_start", "stale_counts")


@dataclass(frozen=True)
class WindowSchedule:
    """A row order with the bounds of each step. The PER_STEP_FIELDS have one element per step."""

    rows: Array  # the row at each position
    window_start: Array  # a step sees the positions [window_start, window_end)
    window_end: Array
    step_start: Array  # it scores the positions [step_start, step_end)
    step_end: Array
    moments_start: Array  # its moments start here, at or after window_start
    stale_counts: Array  # its moments also cover this many of the first `stale_rows`
    # These two reproduce defects of Snap ML, and are empty in the past view.
    permanent_rows: Array  # in the graph at every step
    stale_rows: Array
    is_past: bool
    is_first_step_duplicated: bool = False  # `permanent_rows` are copies of its rows, as after `fit_transform`

    def skip_steps(self, step_count: int) -> "WindowSchedule":
        """Return the schedule without its first `step_count` steps. Positions are unchanged."""
        return replace(self, **{name: getattr(self, name)[step_count:] for name in PER_STEP_FIELDS})


def build_past_schedule(backend: Backend, time: Array, tie_breaker: Array, settings: GfpSettings) -> WindowSchedule:
    """Return the schedule in which each distinct timestamp is a step that sees strictly earlier rows.

    Rows with equal timestamps are ordered by `tie_breaker`, so that rounding does not depend on the input order.
    """
    xp = backend.xp
    time, rows = _sort_by_time(backend, time)
    is_step_bound = xp.ones(len(time) + 1, bool)
    is_step_bound[1:-1] = time[1:] != time[:-1]
    step_bounds = xp.flatnonzero(is_step_bound)
    step_start = step_bounds[:-1]

    block_starts = xp.arange(0, len(time), backend.cache_block_row_count)
    block_bounds = sorted({*step_bounds[xp.searchsorted(step_bounds, block_starts)].tolist(), len(time)})
    jobs = [
        partial(_sort_ties, backend, rows[start:end], time[start:end], tie_breaker)
        for start, end in pairwise(block_bounds)
    ]
    backend.run_concurrently(*jobs, row_count=len(time))

    step_time = time.take(step_start).astype(np.int64)
    window_start = step_start.take(xp.searchsorted(step_time, step_time - settings.max_past_window))
    if settings.max_edges > 0:  # rows with equal timestamps are evicted together, since their order must not matter
        window_start = xp.maximum(
            window_start, step_start.take(xp.searchsorted(step_start, step_start - settings.max_edges))
        )
    moments_start = window_start
    moments_window = min(settings.time_window, settings.statistics_window)
    if moments_window < settings.max_past_window:
        moments_start = xp.maximum(
            window_start, step_start.take(xp.searchsorted(step_time, step_time - moments_window))
        )
    return WindowSchedule(
        rows=rows,
        window_start=window_start,
        window_end=step_start,
        step_start=step_start,
        step_end=step_bounds[1:],
        moments_start=moments_start,
        stale_counts=xp.zeros_like(window_start),
        permanent_rows=rows[:0],
        stale_rows=rows[:0],
        is_past=True,
    )


def _sort_ties(backend: Backend, rows: Array, time: Array, tie_breaker: Array) -> None:
    """Sort each run of `rows` with equal `time` by `tie_breaker`, in place."""
    value_order = tie_breaker.take(rows).argsort()
    time_order = _sort_by_time(backend, time.take(value_order))[1]
    rows[:] = rows.take(value_order.take(time_order))


def _sort_by_time(backend: Backend, time: Array) -> tuple[Array, Array]:
    """Return the sorted timestamps and their stable order."""
    if time.dtype == np.int32:
        return backend.sort_keys(time)
    order = time.argsort(kind="stable").astype(np.int32)
    return time.take(order), order
