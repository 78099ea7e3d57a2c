"""The cursors and counters of an edge queue, as one record that Python and compiled code both update in place.

A state is passed around as an array of shape (1,). `state_array[0]` is a view of its record, with the fields below as
attributes.
"""

from typing import Any

import numpy as np

QueueState = Any  # a record of QUEUE_STATE_DTYPE

QUEUE_STATE_FIELDS = (
    # Snap ML's queue, which the published schedule and the stream both use.
    "front",  # the queued edges lie at the positions [front, back)
    "back",
    "moments_start",  # the moments cover the positions [moments_start, back)
    "newest_time",  # the maximum timestamp inserted so far
    "late_count",  # queued edges with LATE_FLAG
    "copy_count",  # queued edges with COPY_FLAG
    "first_copy",  # the position of the first of them
    "sort_end",  # if nonzero, a sort of [front, sort_end) is pending
    "is_eviction_done",  # the next batch has had its evictions, and waits only for that sort
    # The stream alone uses the following fields.
    "permanent_edge_count",  # permanent edges lie at [0, permanent_edge_count)
    "max_permanent_time",
    "statistics_start",  # the first position in the window of the vertex statistics
    "indexed_end",  # the end of the indexed positions; in the past view, rows of newest_time are not yet indexed
    "last_out_of_order",  # the last position whose timestamp is less than that of its predecessor
    "max_edge_id",
    "late_row_count",  # rows of the past view that were older than a row of an earlier call
    "step_start",  # the first position of the step that is being scored
    "window_end",  # the end of that step's window, in the past view
)
QUEUE_STATE_DTYPE = np.dtype((np.record, np.dtype([(name, np.int64) for name in QUEUE_STATE_FIELDS], align=True)))


def create_queue_state() -> np.ndarray:
    """Return the state array of an empty queue."""
    state_array = np.zeros(1, QUEUE_STATE_DTYPE)
    state_array["max_edge_id"] = np.iinfo(np.int64).min
    return state_array


def shift_positions(state: QueueState, offset: int) -> None:
    """Update `state` for queued edges that have moved by `offset` positions."""
    for name in ("front", "back", "moments_start", "first_copy", "statistics_start", "indexed_end"):
        state[name] += offset
    if state.sort_end:
        state.sort_end += offset
