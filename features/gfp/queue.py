"""Snap ML's edge queue, which determines the window of each batch in the published view. It reads only timestamps.

Before a batch is inserted, expired edges are evicted from the front, up to the first edge that has not expired. The
cursor `moments_start` advances in the same way for the moments. A long queue that consists mostly of late edges is
sorted by time. The cursor stays on its edge, so the edges that are sorted before it become *stale*: they are evicted
from the graph normally, but are never subtracted from the moments.
"""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array
from amlbase.features.gfp.constants import NO_LIMIT
from amlbase.features.gfp.queue_state import create_queue_state
from amlbase.features.gfp_settings import MAX_GFP_WINDOW, GfpSettings

QUEUE_SORT_THRESHOLD = 10_000  # in edges; a tenth of max_no_edges applies if that is less
LATE_FLAG = 1  # the edge is older than one that was inserted before it
# The edge repeats one that is still queued. It is never evicted, and does not count toward the queue's length.
COPY_FLAG = 2


class EvictionPolicy(NamedTuple):
    """The limits at which edges leave the graph and the moments, and at which the queue is sorted."""

    window: int
    moments_window: int
    max_edge_count: int
    sort_threshold: int  # only a longer queue is sorted

    @classmethod
    def from_settings(cls, settings: GfpSettings) -> "EvictionPolicy":
        """Return the policy of the published view."""
        max_edge_count = settings.max_edges if settings.max_edges > 0 else NO_LIMIT
        return cls(
            window=settings.queue_window,
            moments_window=settings.statistics_window if settings.statistic_columns else 4 * MAX_GFP_WINDOW,
            max_edge_count=max_edge_count,
            sort_threshold=min(QUEUE_SORT_THRESHOLD, max_edge_count // 10),
        )


class EdgeQueue(NamedTuple):
    """The timestamps and flags of the queued edges, indexed by position."""

    time: Array  # int64, never negative
    flags: Array  # uint8
    state: Array  # see `queue_state`
    policy: EvictionPolicy


def create_edge_queue(capacity: int, policy: EvictionPolicy) -> EdgeQueue:
    """Return an empty queue with `capacity` positions."""
    return EdgeQueue(np.empty(capacity, np.int64), np.empty(capacity, np.uint8), create_queue_state(), policy)


def evict_expired_edges(queue: EdgeQueue) -> bool:
    """Perform the evictions that precede a batch, and return whether the batch can be inserted.

    If it cannot, the caller must remove the queue's copies or, if there are none, call `sort_queue`. It must then call
    this function again.
    """
    time = queue.time
    state = queue.state[0]
    policy = queue.policy
    if state.sort_end:
        return False
    if state.is_eviction_done:
        state.is_eviction_done = 0
        return True

    front = state.front
    back = state.back
    late_count = state.late_count
    evictable_end = state.first_copy if state.copy_count else back
    min_time = state.newest_time - policy.window
    min_front = back - state.copy_count - policy.max_edge_count
    while front < evictable_end and (time[front] < min_time or front < min_front):
        late_count -= queue.flags[front] & LATE_FLAG
        front += 1
    moments_start = max(state.moments_start, front)
    state.front = front
    state.moments_start = moments_start
    state.late_count = late_count

    length = back - state.copy_count - front
    min_moments_time = state.newest_time - policy.moments_window
    if length > policy.sort_threshold and 2 * late_count > length:
        if state.copy_count:
            return False
        state.sort_end = back
        state.late_count = 0
        # Unless it removes an edge from the moments, the sort does not affect this batch. It is then deferred to the
        # next batch, and skips the edges, usually the majority, that are evicted before that one.
        while moments_start < back and time[moments_start] >= min_moments_time:
            moments_start += 1
        state.is_eviction_done = moments_start < back
        return moments_start == back
    while moments_start < evictable_end and time[moments_start] < min_moments_time:
        moments_start += 1
    state.moments_start = moments_start
    return moments_start < evictable_end or not state.copy_count


def push_edge(queue: EdgeQueue, time: int, is_copy: bool) -> int:
    """Append an edge with this timestamp, and return its position."""
    state = queue.state[0]
    position = state.back
    is_late = time < state.newest_time and not is_copy
    queue.time[position] = time
    queue.flags[position] = COPY_FLAG if is_copy else LATE_FLAG if is_late else 0
    if is_copy and not state.copy_count:
        state.first_copy = position
    state.back = position + 1
    state.newest_time = max(state.newest_time, time)
    state.late_count += is_late
    state.copy_count += is_copy
    return position


def sort_queue(queue: EdgeQueue, edge_ids: np.ndarray, new_front: int) -> tuple[np.ndarray, np.ndarray]:
    """Perform the pending sort by time and edge id, and move the queue to the positions from `new_front` on.

    Returns:
        The previous positions of the queued edges in their new order, and those of the edges that became stale.
    """
    time = queue.time
    state = queue.state[0]
    front = int(state.front)
    moments_start = int(state.moments_start)
    sort_end = int(state.sort_end)
    newest_time = int(state.newest_time)
    was_deferred = not state.is_eviction_done

    # Of the edges in the moments, find those that sort before the edge at the cursor.
    times = time[moments_start:sort_end]
    is_stale = times < times[:1]
    ties = np.flatnonzero(times == times[:1])
    is_stale[ties] = edge_ids[moments_start + ties] < edge_ids[moments_start : moments_start + 1]
    is_expired = times < (0 if was_deferred else newest_time - queue.policy.moments_window)
    precedes_cursor = np.ones(sort_end - front, bool)
    precedes_cursor[moments_start - front :] = is_stale | is_expired
    stale_positions = moments_start + np.flatnonzero(is_stale & ~is_expired)

    min_time = newest_time - queue.policy.window if was_deferred else 0
    retained = front + np.flatnonzero(time[front:sort_end] >= min_time)
    preceding_count = np.count_nonzero(precedes_cursor[retained - front])
    order = np.concatenate(
        [retained[np.lexsort((edge_ids[retained], time[retained]))], np.arange(sort_end, int(state.back))]
    )
    queue.flags[front:sort_end] = 0
    for column in (time, queue.flags):
        column[new_front : new_front + len(order)] = column[order]
    state.front = new_front
    state.moments_start = new_front + preceding_count
    state.back = new_front + len(order)
    state.sort_end = 0
    return order, stale_positions
