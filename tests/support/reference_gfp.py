"""The default GFP features by brute force, directly from their definitions. It shares no code with the kernels."""

import itertools
from collections import Counter, namedtuple
from fractions import Fraction
from functools import partial

import numpy as np

Edge = namedtuple("Edge", "row src dst time amount")
# What a batch sees: the edges of the patterns and degrees, those of the moments, and each vertex's rank.
Window = namedtuple("Window", "edges moment_edges vertex_rank")
DAY = 86_400
MAX_CYCLE_LENGTH = 10
# The first column of each family.
FAN_IN, FAN_OUT, DEGREE_IN, DEGREE_OUT, SCATTER_GATHER, TEMPORAL_CYCLE, CYCLE = range(0, 14, 2)
FIRST_STATISTIC = 21
COLUMN_COUNT = 73


def compute_reference_features(src, dst, time, amount, view, batch_size=128, only_rows=None):
    """Return the features for the default windows and bins as float64.

    With the set `only_rows`, only the batches that contain those rows are computed. A batch of the past view is a row.
    """
    columns = [column.tolist() for column in (src, dst, time, amount)]
    edges = [Edge(row, *fields) for row, fields in enumerate(zip(*columns, strict=True))]
    features = np.zeros((len(edges), COLUMN_COUNT))
    batches = _iterate_past_batches(edges) if view == "past" else _iterate_published_batches(edges, batch_size)
    for batch, get_window in batches:
        batch_rows = {edge.row for edge in batch}
        if only_rows is not None and not batch_rows & only_rows:
            continue
        window = get_window()
        for trigger in batch:
            for column, pattern_edges in _find_patterns(trigger, window):
                for edge in pattern_edges:
                    features[edge.row, column] += edge.row in batch_rows
            features[trigger.row, FIRST_STATISTIC:] = _compute_statistics(trigger, window, view)
    return features


def _iterate_past_batches(edges):
    """Yield each row as a batch, with a function that returns its window. Most windows are never needed."""

    def get_window(trigger):
        visible = [trigger] + [edge for edge in edges if trigger.time - DAY <= edge.time < trigger.time]
        return Window(visible, visible, Counter())

    for edge in edges:
        yield [edge], partial(get_window, edge)


def _iterate_published_batches(edges, batch_size):
    """Simulate Snap ML's queue. Yield each batch with a function that returns the current window."""
    queue = []
    late_edges = set()
    permanent_edges = []
    stale_edges = []
    subtracted_edges = set()  # still queued, but no longer in the moments
    vertex_rank = {}
    newest_time = -np.inf
    cursor_edge = None  # the front of the queue before a sort; edges sorted before it become stale

    def get_window():
        moment_edges = [edge for edge in queue if edge not in subtracted_edges] + permanent_edges + stale_edges
        return Window(queue + permanent_edges, moment_edges, vertex_rank)

    batches = [edges[start : start + batch_size] for start in range(0, len(edges), batch_size)]
    for call_index, batch in enumerate([batches[0], *batches]):  # `fit_transform` is `fit`, then `transform`
        is_fit = call_index == 0
        evicted = list(itertools.takewhile(lambda edge, min_time=newest_time - DAY: edge.time < min_time, queue))
        del queue[: len(evicted)]
        late_edges -= set(evicted)
        if cursor_edge is not None:
            before_cursor = itertools.takewhile(cursor_edge.__ne__, evicted)
            stale_edges += [edge for edge in before_cursor if edge not in subtracted_edges]
            cursor_edge = None if cursor_edge in evicted else cursor_edge
        if len(queue) > 10_000 and len(late_edges) > len(queue) / 2:
            cursor_edge = cursor_edge or queue[0]
            queue.sort(key=lambda edge: edge.time)
            late_edges = set()
            subtracted_edges |= {edge for edge in queue if edge.time < newest_time - 20 * DAY}
        for edge in batch if is_fit else sorted(batch, key=lambda edge: edge.time):
            if call_index == 1 and edge not in evicted:
                permanent_edges.append(edge)
                continue
            queue.append(edge)
            if edge.time < newest_time:
                late_edges.add(edge)
            newest_time = max(newest_time, edge.time)
            for vertex in (edge.src, edge.dst):
                vertex_rank.setdefault(vertex, len(vertex_rank))
        if not is_fit:
            yield batch, get_window


def _find_patterns(trigger, window):
    """Yield (column, edges) for each pattern of `trigger`."""
    yield from _find_stars(trigger, window.edges)
    yield from _find_scatter_gathers(trigger, window.edges)
    yield from _find_scatter_gathers(_reverse_edge(trigger), [_reverse_edge(edge) for edge in window.edges])
    if trigger.src != trigger.dst:
        yield from _find_cycles(trigger, window)


def _reverse_edge(edge):
    return edge._replace(src=edge.dst, dst=edge.src)


def _find_stars(trigger, edges):
    recent = [edge for edge in edges if trigger.time - DAY < edge.time <= trigger.time and edge.src != edge.dst]
    for center, leaf, fan_column, degree_column in (
        ("dst", "src", FAN_IN, DEGREE_IN),
        ("src", "dst", FAN_OUT, DEGREE_OUT),
    ):
        star = [edge for edge in recent if getattr(edge, center) == getattr(trigger, center)]
        fan = len({getattr(edge, leaf) for edge in star})
        for column, size in ((fan_column, fan), (degree_column, len(star))):
            if size > 1:
                yield column + (size > 2), star


def _find_scatter_gathers(trigger, edges):
    """Yield the patterns that have `trigger` as a first hop."""
    min_time = trigger.time - DAY // 4
    first_hops = [edge for edge in edges if edge.src == trigger.src != edge.dst]
    sinks = {edge.dst for edge in edges if edge.src == trigger.dst and edge.time >= min_time}
    for sink in sinks - {trigger.src, trigger.dst}:
        second_hops = [edge for edge in edges if edge.dst == sink]
        intermediates = {edge.dst for edge in first_hops if edge.time >= min_time} & {edge.src for edge in second_hops}
        paths = [
            ([edge for edge in first_hops if edge.dst == vertex], [edge for edge in second_hops if edge.src == vertex])
            for vertex in intermediates
        ]
        if all(edge.time <= trigger.time for first, second in paths for edge in first + second):
            paths = [[[edge for edge in hop if edge.time >= min_time] for hop in path] for path in paths]
            complete_paths = [first + second for first, second in paths if first and second]
            if len(complete_paths) > 1:
                yield SCATTER_GATHER + (len(complete_paths) > 2), list(itertools.chain(*complete_paths))


def _find_cycles(trigger, window):
    edges, _, rank = window
    earlier = [edge for edge in edges if trigger.time - DAY <= edge.time < trigger.time]
    for hops in _find_paths(earlier, [trigger.dst], trigger.src, max_hop_count=len(edges), previous_time=-np.inf):
        usable = [edge for index, hop in enumerate(hops) for edge in hop if _can_finish_path(edge, hops[index + 1 :])]
        yield TEMPORAL_CYCLE + (len(hops) > 1), [trigger, *usable]
    tied = [edge for edge in edges if edge.time == trigger.time and rank[edge.dst] < rank[trigger.dst]]
    for hops in _find_paths(earlier + tied, [trigger.dst], trigger.src, MAX_CYCLE_LENGTH - 1, previous_time=None):
        yield CYCLE + len(hops) - 1, [trigger, *itertools.chain(*hops)]


def _find_paths(edges, path, target, max_hop_count, previous_time):
    """Yield each simple continuation of `path` to `target` as a list of hops, each a list of parallel edges.

    Unless `previous_time` is None, timestamps must strictly increase from it.
    """
    if path[-1] == target:
        yield []
    elif max_hop_count:
        outgoing = [
            edge for edge in edges if edge.src == path[-1] and (previous_time is None or edge.time > previous_time)
        ]
        for vertex in {edge.dst for edge in outgoing} - set(path):
            hop = [edge for edge in outgoing if edge.dst == vertex]
            arrival_time = None if previous_time is None else min(edge.time for edge in hop)
            for later_hops in _find_paths(edges, [*path, vertex], target, max_hop_count - 1, arrival_time):
                yield [hop, *later_hops]


def _can_finish_path(first_edge, later_hops):
    """Return whether `later_hops` have edges whose timestamps strictly increase from that of `first_edge`."""
    time = first_edge.time
    for hop in later_hops:
        time = min((edge.time for edge in hop if edge.time > time), default=np.inf)
    return time < np.inf


def _compute_statistics(trigger, window, view):
    min_relative_variance = 0 if view == "past" else Fraction(1, 100_000)
    statistics = []
    for vertex in (trigger.src, trigger.dst):
        for endpoint, opposite in (("src", "dst"), ("dst", "src")):
            neighbors = [getattr(edge, opposite) for edge in window.edges if getattr(edge, endpoint) == vertex]
            fan = len(set(neighbors))
            statistics += [fan, len(neighbors), len(neighbors) / max(fan, 1)]
            edges = [edge for edge in window.moment_edges if getattr(edge, endpoint) == vertex]
            times = [trigger.time - edge.time if view == "past" else edge.time for edge in edges]
            statistics += _compute_moments(times, min_relative_variance)
            statistics += _compute_moments([edge.amount for edge in edges], min_relative_variance)
    return statistics


def _compute_moments(values, min_relative_variance):
    """Return mean, sum, variance, skew and kurtosis, in exact arithmetic."""
    fractions = [Fraction(value) for value in values]
    count = max(len(fractions), 1)
    total = sum(fractions)
    mean = total / count
    second, third, fourth = (sum((value - mean) ** power for value in fractions) / count for power in (2, 3, 4))
    if second == 0 or second < min_relative_variance * mean**2:
        return [mean, total, 0, 0, 0]
    return [mean, total, second, float(third) / float(second) ** 1.5, fourth / second**2]
