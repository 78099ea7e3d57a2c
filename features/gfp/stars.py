"""Star patterns (fan and degree): the edges that leave or enter one vertex in (t - window, t], without self-loops."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, to_int64
from amlbase.features.gfp.chunks import StepBounds, is_scored
from amlbase.features.gfp.constants import MAX_TIMESTAMP, MIN_TIMESTAMP, OUTGOING
from amlbase.features.gfp.graph import DirectedAdjacency, PairLists
from amlbase.features.gfp.pattern_counts import find_bin
from amlbase.features.gfp.spans import (
    EntrySpan,
    count_entries,
    find_next_neighbor,
    find_vertex_span,
    get_entry,
    has_edge,
)

SAMPLED_ENTRY_COUNT = 8  # see `_count_sampled_neighbors`
MAX_SCANNED_SPAN = 8  # scanning up to this many entries is faster than a pair lookup


class StarFamily(NamedTuple):
    """One of fan-in, fan-out, degree-in and degree-out."""

    window: int
    bins: Array
    column: int  # the first output column; -1 if the family is disabled
    trigger_bins: Array  # per entry, the bin of the pattern that it triggers, or -1


def get_star_column(family_column: int, bin_count: int, direction: int) -> int:
    """Return `StarFamily.column` for one direction of a family. The outgoing bins follow the incoming ones."""
    return family_column + bin_count if family_column >= 0 and direction == OUTGOING else family_column


def find_star_bins(
    entry: int,
    adjacency: DirectedAdjacency,
    is_outgoing: bool,
    pairs: PairLists,
    steps: StepBounds,
    fan: StarFamily,
    degree: StarFamily,
) -> None:
    """Kernel: set `trigger_bins[entry]` of both families. Counting stops at the last bin, so hubs cost no more."""
    step = to_int64(adjacency.step[entry])
    if not is_scored(steps, step, to_int64(adjacency.lists.position[entry])):
        return
    vertex = to_int64(adjacency.lists.vertex[entry])
    now = to_int64(adjacency.lists.time[entry])
    span = find_vertex_span(adjacency, vertex, steps, step, now - max(fan.window, degree.window) + 1, now)
    if count_entries(span) + steps.is_past < 2:  # the most common case: too few edges for any pattern
        fan.trigger_bins[entry] = -1
        degree.trigger_bins[entry] = -1
        return
    last_fan_bin = len(fan.bins) - 1
    last_degree_bin = len(degree.bins) - 1
    if not steps.is_time_ordered and count_entries(span) > SAMPLED_ENTRY_COUNT:
        min_time = now - min(fan.window, degree.window) + 1
        sample_end = min(max(to_int64(entry) + 1, span.active_start + SAMPLED_ENTRY_COUNT), span.end)
        sample_start = max(sample_end - SAMPLED_ENTRY_COUNT, span.active_start)
        neighbor_count = _count_sampled_neighbors(adjacency, sample_start, sample_end, vertex, min_time, now)
        if neighbor_count >= max(fan.bins[last_fan_bin], degree.bins[last_degree_bin]):
            fan.trigger_bins[entry] = last_fan_bin
            degree.trigger_bins[entry] = last_degree_bin
            return
    # In the past view the trigger lies outside its own span, so its neighbor is counted in advance.
    counted_neighbor = to_int64(adjacency.neighbor[entry]) if steps.is_past else vertex

    degree_size = int(counted_neighbor != vertex)
    min_time = now - degree.window + 1
    cursor = span.end - 1
    while degree_size < degree.bins[last_degree_bin] and cursor >= span.start:
        candidate = get_entry(span, cursor)
        if adjacency.neighbor[candidate] != vertex:
            degree_size += min_time <= adjacency.lists.time[candidate] <= now
        elif cursor >= span.active_start:
            cursor = max(to_int64(adjacency.last_non_loop_entry[candidate]) + 1, span.active_start)
        cursor -= 1
    degree.trigger_bins[entry] = find_bin(degree.bins, degree_size)

    max_fan_size = to_int64(fan.bins[last_fan_bin])
    if degree_size < degree.bins[last_degree_bin] and fan.window <= degree.window:  # the degree bounds the fan
        max_fan_size = min(max_fan_size, degree_size) if degree_size > 1 else 0
    fan_size = int(counted_neighbor != vertex)
    min_time = now - fan.window + 1
    cursor = span.end
    while fan_size < max_fan_size:
        cursor = find_next_neighbor(adjacency, span, cursor)
        if cursor < span.start:
            break
        candidate = get_entry(span, cursor)
        neighbor = to_int64(adjacency.neighbor[candidate])
        if neighbor != vertex and neighbor != counted_neighbor:
            if min_time <= adjacency.lists.time[candidate] <= now:
                fan_size += 1
            elif count_entries(span) <= MAX_SCANNED_SPAN:
                fan_size += _has_neighbor(adjacency, span, neighbor, min_time, now)
            else:
                src = vertex if is_outgoing else neighbor
                dst = neighbor if is_outgoing else vertex
                fan_size += has_edge(pairs, src, dst, steps, step, min_time, now)
    fan.trigger_bins[entry] = find_bin(fan.bins, fan_size)


def _has_neighbor(adjacency: DirectedAdjacency, span: EntrySpan, neighbor: int, min_time: int, max_time: int) -> bool:
    has_match = False
    for cursor in range(span.start, span.end):
        entry = get_entry(span, cursor)
        time = adjacency.lists.time[entry]
        has_match |= (adjacency.neighbor[entry] == neighbor) & (min_time <= time) & (time <= max_time)
    return has_match


def _count_sampled_neighbors(
    adjacency: DirectedAdjacency, start: int, end: int, vertex: int, min_time: int, max_time: int
) -> int:
    """Return a lower bound on the fan from the entries [start, end), which should be those just before the trigger.

    If the schedule is not time-ordered, a hub's last entries are often later than the trigger, and do not count.
    """
    count = 0
    for entry in range(start, end):
        is_last_of_pair = adjacency.next_pair_entry[entry] >= end
        is_non_loop = adjacency.neighbor[entry] != vertex
        count += is_last_of_pair & is_non_loop & (min_time <= adjacency.lists.time[entry] <= max_time)
    return count


def add_star_counts(
    entry: int, adjacency: DirectedAdjacency, steps: StepBounds, fan: StarFamily, degree: StarFamily, output_row: Array
) -> None:
    """Add the patterns that contain the edge at `entry` to `output_row`. `find_star_bins` must have run.

    The past view counts the pattern that the edge triggers, and the published view those of its whole batch.
    """
    lists = adjacency.lists
    step = adjacency.step[entry]
    vertex = lists.vertex[entry]
    time = to_int64(lists.time[entry])
    if max(fan.column, degree.column) < 0 or adjacency.neighbor[entry] == vertex:
        return
    trigger_start = to_int64(entry)
    trigger_end = trigger_start + 1
    copy_count = to_int64(1)
    if not steps.is_past:
        # The bounds on time matter because a stream's batch can be much longer than a window.
        min_time = time if steps.is_time_ordered else to_int64(MIN_TIMESTAMP)
        end_time = time + max(fan.window, degree.window) if steps.is_time_ordered else to_int64(MAX_TIMESTAMP)
        step_start = max(steps.step_start[step], steps.permanent_edge_count)
        while trigger_start > lists.start[vertex] and (
            (lists.position[trigger_start - 1] >= step_start) & (lists.time[trigger_start - 1] >= min_time)
        ):
            trigger_start -= 1
        while trigger_end < lists.stop[vertex] and (
            (lists.position[trigger_end] < steps.window_end[step]) & (lists.time[trigger_end] < end_time)
        ):
            trigger_end += 1
        copy_count += steps.step_start[step] == 0 and lists.position[entry] < 2 * steps.permanent_edge_count
    for trigger in range(trigger_start, trigger_end):
        delay = lists.time[trigger] - time
        _add_trigger(fan, trigger, delay, copy_count, output_row)
        _add_trigger(degree, trigger, delay, copy_count, output_row)


def _add_trigger(family: StarFamily, trigger: int, delay: int, copy_count: int, output_row: Array) -> None:
    """Count the trigger's pattern, if it has one that contains an edge `delay` earlier, without a branch on either."""
    if family.column >= 0:
        bin_index = family.trigger_bins[trigger]
        contains_edge = (bin_index >= 0) & (delay >= 0) & (delay < family.window)
        output_row[family.column + max(bin_index, 0)] += np.float32(copy_count * contains_edge)
