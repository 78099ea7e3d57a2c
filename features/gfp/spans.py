"""Kernel helpers that find and traverse the entries of one vertex or one pair in the window of a step.

`min_time` and `max_time` are inclusive bounds.
"""

from typing import NamedTuple

from amlbase.core.backend import Array, find_lower_bound, find_lower_bounds, to_int64
from amlbase.features.gfp.chunks import StepBounds
from amlbase.features.gfp.graph import DirectedAdjacency, PairLists


class EntrySpan(NamedTuple):
    """The entries [active_start, end) of a list, preceded by the permanent entries that end at `permanent_end`.

    A *cursor* in [start, end) addresses both ranges as if they were adjacent, and `get_entry` converts it to an entry.
    """

    start: int  # active_start minus the number of permanent entries
    active_start: int
    end: int
    permanent_end: int


def find_vertex_span(
    adjacency: DirectedAdjacency, vertex: int, steps: StepBounds, step: int, min_time: int, max_time: int
) -> EntrySpan:
    """Return the entries of `vertex` in the window of `step`. Some may lie outside the time bounds."""
    lists = adjacency.lists
    start = to_int64(lists.start[vertex])
    end = to_int64(lists.stop[vertex])
    return _find_span(lists.position, lists.time, start, end, steps, step, min_time, max_time)


def find_pair_span(
    pairs: PairLists, src: int, dst: int, steps: StepBounds, step: int, min_time: int, max_time: int
) -> EntrySpan:
    """Return the entries from `src` to `dst` in the window of `step`. Some may lie outside the time bounds."""
    start, end = find_pair_entries(pairs, src, dst)
    if start == end:
        return EntrySpan(start, start, start, start)
    return _find_span(pairs.position, pairs.time, start, end, steps, step, min_time, max_time)


def find_pair_entries(pairs: PairLists, src: int, dst: int) -> tuple[int, int]:
    """Return the range of all entries from `src` to `dst`. `stream.substitutes` replaces this function."""
    source_end = to_int64(pairs.start[src + 1])
    start = find_lower_bound(pairs.dst, to_int64(pairs.start[src]), source_end, dst)
    if start == source_end or pairs.dst[start] != dst:
        return start, start
    return start, find_lower_bound(pairs.dst, start, source_end, dst + 1)


def _find_span(
    position: Array,
    time: Array,
    list_start: int,
    list_end: int,
    steps: StepBounds,
    step: int,
    min_time: int,
    max_time: int,
) -> EntrySpan:
    """Restrict a list to the window of `step`, and its active entries to the time bounds if they are time-ordered."""
    window_start = to_int64(steps.window_start[step])
    active_start, end = find_lower_bounds(
        position, list_start, list_end, window_start, to_int64(steps.window_end[step])
    )
    end = max(end, active_start)
    permanent_end = list_start
    may_have_permanent_edges = (min_time <= steps.max_permanent_time) & (list_start < active_start)  # & avoids a branch
    if may_have_permanent_edges and position[list_start] < steps.permanent_edge_count:
        permanent_end = find_lower_bound(position, list_start, active_start, steps.permanent_edge_count)
    if steps.is_time_ordered and active_start < end:
        if time[active_start] < min_time:
            active_start = find_lower_bound(time, active_start, end, min_time)
        if time[end - 1] > max_time:
            end = find_lower_bound(time, active_start, end, max_time + 1)
    return EntrySpan(active_start - (permanent_end - list_start), active_start, end, permanent_end)


def count_entries(span: EntrySpan) -> int:
    """Return the number of permanent and active entries in `span`."""
    return span.end - span.start


def get_entry(span: EntrySpan, cursor: int) -> int:
    """Return the entry that `cursor`, in [span.start, span.end), addresses."""
    return cursor if cursor >= span.active_start else cursor - span.active_start + span.permanent_end


def find_next_neighbor(adjacency: DirectedAdjacency, span: EntrySpan, cursor: int) -> int:
    """Return the greatest cursor below `cursor` whose entry is its pair's last in `span`, or one below `span.start`.

    Repeated calls that start from `span.end` visit each distinct neighbor once.
    """
    start, active_start, end, permanent_end = span
    cursor -= 1
    while cursor >= active_start:
        if adjacency.next_pair_entry[cursor] >= end:
            return cursor
        cursor = max(to_int64(adjacency.skip_entry[cursor]), active_start - 1)
    while cursor >= start:
        next_entry = adjacency.next_pair_entry[cursor - active_start + permanent_end]
        while permanent_end <= next_entry < active_start:
            next_entry = adjacency.next_pair_entry[next_entry]
        if next_entry >= end:
            break
        cursor -= 1
    return cursor


def count_neighbors(adjacency: DirectedAdjacency, span: EntrySpan, max_count: int) -> int:
    """Return the number of distinct neighbors in `span`, or `max_count + 1` if there are more."""
    count = to_int64(0)
    cursor = find_next_neighbor(adjacency, span, span.end)
    while cursor >= span.start and count <= max_count:
        count += 1
        cursor = find_next_neighbor(adjacency, span, cursor)
    return count


def has_edge(pairs: PairLists, src: int, dst: int, steps: StepBounds, step: int, min_time: int, max_time: int) -> bool:
    """Return whether the window of `step` has an edge from `src` to `dst` within the time bounds."""
    span = find_pair_span(pairs, src, dst, steps, step, min_time, max_time)
    cursor = span.end - 1
    while cursor >= span.start and not min_time <= pairs.time[get_entry(span, cursor)] <= max_time:
        cursor -= 1
    return cursor >= span.start
