"""The temporal index: each account's or each pair's rows as one list in time order, on any backend.

An index is built in three steps, of which `group_edges` joins the last two:

1. Order the rows by time with `sort_rows`. Every sort is stable, so an earlier sort by another key breaks ties.
2. Group them by one id (`sort_rows`), by both endpoints (`sort_incidences`) or by pair (`sort_pairs`).
3. Add the list offsets and the per-entry columns with `build_lists`.

Ids and sort keys are non-negative integers of at most 31 bits, such as the times from `convert_time_column`.
"""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, find_lower_bound, to_int64
from amlbase.features.edges import Edges

NO_REVERSE_PAIR = -1
VERTICES_PER_TASK = 256
SHORT_LIST_LENGTH = 8  # most lists are no longer, so the search for the next list's start tries this range first


class AdjacencyLists(NamedTuple):
    """Rows grouped by vertex, in CSR form. Vertex `v` has the entries `[start[v], stop[v])`.

    A vertex is whatever the rows were grouped by: an account, a pair of accounts or an account's owner.

    Attributes:
        start: Per vertex, its first entry, followed by the entry count.
        stop: `start[1:]`, except in a stream's index, whose lists have spare capacity.
        vertex: Per entry, the vertex whose list holds it.
        position: Per entry, the index of its row.
        time: Per entry, the time of its row.
        amount: Per entry, the amount of its row. Empty if the lists were built without amounts.
    """

    start: Array
    stop: Array
    vertex: Array
    position: Array
    time: Array
    amount: Array


def group_edges(
    backend: Backend, vertex_ids: Array, edges: Edges, vertex_count: int, rows: Array | None = None
) -> AdjacencyLists:
    """Group `edges` by `vertex_ids`, such as `edges.src`. Lists hold `rows` in their order, by default all edges."""
    keys = vertex_ids if rows is None else gather_values(backend, vertex_ids, rows)
    vertex, order, start = backend.group_keys(keys, vertex_count)
    position = order if rows is None else gather_values(backend, rows, order)
    time = gather_values(backend, edges.time, position)
    amount = gather_values(backend, edges.amount, position)
    return AdjacencyLists(start=start, stop=start[1:], vertex=vertex, position=position, time=time, amount=amount)


def sort_rows(backend: Backend, keys: Array, rows: Array | None = None) -> tuple[Array, Array]:
    """Sort `rows` (by default all) stably by `keys[row]`. Return the sorted keys and the sorted rows."""
    if rows is None:
        return backend.sort_keys(keys)
    sorted_keys, order = backend.sort_keys(gather_values(backend, keys, rows))
    return sorted_keys, gather_values(backend, rows, order)


def sort_incidences(backend: Backend, src: Array, dst: Array, rows: Array) -> tuple[Array, Array]:
    """List each of `rows` under both its endpoints, and sort stably by vertex. Return the vertices and incidences.

    An incidence is `2 * row` in the list of `src[row]`, and `2 * row + 1` in the list of `dst[row]`.
    """
    endpoint_ids = backend.xp.empty(2 * len(rows), np.int32)
    backend.launch_kernel(_interleave_endpoints, len(rows), rows, src, dst, endpoint_ids)
    vertex, incidences = backend.sort_keys(endpoint_ids)
    backend.launch_kernel(_resolve_incidence, len(incidences), rows, incidences)
    return vertex, incidences


def sort_pairs(backend: Backend, major_ids: Array, minor_ids: Array, rows: Array) -> tuple[Array, Array]:
    """Sort `rows`, which must be sorted by `minor_ids` already, stably by `major_ids`.

    Return each sorted row's pair number, counted from 0 in order of (major id, minor id), and the sorted rows.
    """
    sorted_major_ids, rows = sort_rows(backend, major_ids, rows)
    return number_runs(backend, sorted_major_ids, gather_values(backend, minor_ids, rows)), rows


def build_lists(
    backend: Backend,
    vertex: Array,
    position: Array,
    time: Array,
    amount: Array | None = None,
    vertex_count: int | None = None,
) -> AdjacencyLists:
    """Return the lists of entries with the ascending ids `vertex` and the row indices `position`.

    `time` and `amount` have one value per row. By default `vertex_count` is the last vertex plus one.
    """
    if vertex_count is None:
        vertex_count = int(vertex[-1]) + 1 if len(vertex) else 0
    entry_amount = backend.xp.empty(0, np.float64) if amount is None else gather_values(backend, amount, position)
    return assemble_lists(backend, vertex, position, gather_values(backend, time, position), entry_amount, vertex_count)


def assemble_lists(
    backend: Backend, vertex: Array, position: Array, time: Array, amount: Array, vertex_count: int
) -> AdjacencyLists:
    """Return the lists that have these per-entry columns. `vertex` must ascend."""
    start = backend.xp.empty(vertex_count + 1, np.int32)
    task_count = vertex_count // VERTICES_PER_TASK + 1
    backend.launch_kernel(_write_list_starts, task_count, vertex, start, task_cost=VERTICES_PER_TASK)
    return AdjacencyLists(start=start, stop=start[1:], vertex=vertex, position=position, time=time, amount=amount)


def select_entries(backend: Backend, lists: AdjacencyLists, is_selected: Array) -> AdjacencyLists:
    """Return the lists of the same vertices with only the entries for which `is_selected` is true."""
    entries = backend.xp.flatnonzero(is_selected)
    return assemble_lists(
        backend,
        vertex=lists.vertex.take(entries),
        position=lists.position.take(entries),
        time=lists.time.take(entries),
        amount=lists.amount.take(entries) if len(lists.amount) else lists.amount,
        vertex_count=len(lists.stop),
    )


def find_windows(
    backend: Backend, lists: AdjacencyLists, vertices: Array, times: Array, window: int
) -> tuple[Array, Array]:
    """Return `begin` and `end` such that `[begin[i], end[i])` are the entries of `vertices[i]` in a time window.

    The window is `[times[i] - window, times[i])`.
    """
    begin, end = backend.xp.empty((2, len(vertices)), np.int32)
    backend.launch_kernel(_write_window_bounds, len(vertices), lists, vertices, times, window, begin, end)
    return begin, end


def count_earlier_entries(backend: Backend, lists: AdjacencyLists) -> Array:
    """Return per row the number of strictly earlier entries in its list. Each row must have exactly one entry."""
    counts = backend.xp.empty(len(lists.position), np.int32)
    backend.launch_kernel(_write_earlier_count, len(counts), lists, counts)
    return counts


def get_first_rows(pairs: AdjacencyLists) -> Array:
    """Return the first row of each pair's list."""
    return pairs.position.take(pairs.start[:-1])


def get_row_vertices(backend: Backend, lists: AdjacencyLists) -> Array:
    """Return per row the vertex whose list holds it. Each row must have exactly one entry."""
    row_vertices = backend.xp.empty(len(lists.position), np.int32)
    row_vertices[lists.position] = lists.vertex
    return row_vertices


def find_reverse_pairs(backend: Backend, major_ids: Array, minor_ids: Array, pairs: AdjacencyLists) -> Array:
    """Return per pair the number of the pair with its two ids exchanged, or NO_REVERSE_PAIR.

    The ids have one value per row, and are those with which `sort_pairs` numbered `pairs`.
    """
    xp = backend.xp
    first_rows = get_first_rows(pairs)
    major = major_ids.take(first_rows)
    minor = minor_ids.take(first_rows)
    id_count = int(max(major.max(), minor.max())) + 1
    major_start = compute_prefix_sums(backend, xp.bincount(major, minlength=id_count))
    reverse_pairs = xp.empty(len(first_rows), np.int32)
    backend.launch_kernel(_find_reverse_pair, len(first_rows), major, minor, major_start, reverse_pairs)
    return reverse_pairs


def compute_prefix_sums(backend: Backend, values: Array) -> Array:
    """Return int64 `sums` such that `sums[end] - sums[begin]` is the sum of the truncated `values[begin:end]`."""
    sums = backend.xp.zeros(len(values) + 1, np.int64)
    backend.xp.cumsum(values.astype(np.int64, copy=False), out=sums[1:])
    return sums


def gather_values(backend: Backend, values: Array, indices: Array) -> Array:
    """Return `values[indices]`, computed on all of the backend's threads. Indices are not checked.

    An empty column, such as omitted amounts, stays empty.
    """
    output = backend.xp.empty(len(indices) if len(values) else 0, values.dtype)
    backend.launch_kernel(_gather_value, len(output), values, indices, output)
    return output


def mark_run_starts(backend: Backend, *columns: Array) -> Array:
    """Return a mask that is true at index 0 and wherever any of `columns` differs from its previous value."""
    is_start = backend.xp.zeros(len(columns[0]), np.bool_)
    is_start[:1] = True
    for values in columns:
        is_start[1:] |= values[1:] != values[:-1]
    return is_start


def number_runs(backend: Backend, *columns: Array) -> Array:
    """Return per index the int32 number, from 0, of its run of values that are equal in all `columns`."""
    run_numbers = mark_run_starts(backend, *columns).astype(np.int32).cumsum(dtype=np.int32)
    run_numbers -= 1
    return run_numbers


def find_first_tie(lists: AdjacencyLists, entry: int) -> int:
    """Kernel helper: return the first entry of the same list and time. Those before it are strictly earlier.

    The search is exponential and backward, because most entries have few ties.
    """
    start = to_int64(lists.start[lists.vertex[entry]])
    time = to_int64(lists.time[entry])
    end = to_int64(entry)
    stride = to_int64(1)
    while end - stride >= start and lists.time[end - stride] >= time:
        end -= stride
        stride *= 2
    return find_lower_bound(lists.time, max(end - stride + 1, start), end, time)


def find_time_range(lists: AdjacencyLists, vertex: int, since: int, until: int) -> tuple[int, int]:
    """Kernel helper: return the range `[begin, end)` of the entries of `vertex` with `since <= time < until`."""
    start = to_int64(lists.start[vertex])
    end = find_lower_bound(lists.time, start, to_int64(lists.stop[vertex]), until)
    return find_lower_bound(lists.time, start, end, since), end


def _write_list_starts(task: int, sorted_vertices: Array, start: Array) -> None:
    entry = to_int64(0)
    entry_count = len(sorted_vertices)
    for vertex in range(task * VERTICES_PER_TASK, min((task + 1) * VERTICES_PER_TASK, len(start))):
        short_end = min(entry + SHORT_LIST_LENGTH, entry_count)
        search_end = short_end if short_end and sorted_vertices[short_end - 1] >= vertex else entry_count
        entry = find_lower_bound(sorted_vertices, entry, search_end, vertex)
        start[vertex] = entry


def _write_window_bounds(
    query: int, lists: AdjacencyLists, vertices: Array, times: Array, window: int, begin: Array, end: Array
) -> None:
    time = to_int64(times[query])
    begin[query], end[query] = find_time_range(lists, to_int64(vertices[query]), time - window, time)


def _write_earlier_count(entry: int, lists: AdjacencyLists, counts: Array) -> None:
    counts[lists.position[entry]] = find_first_tie(lists, entry) - lists.start[lists.vertex[entry]]


def _find_reverse_pair(pair: int, major: Array, minor: Array, major_start: Array, reverse_pairs: Array) -> None:
    end = major_start[minor[pair] + 1]
    candidate = find_lower_bound(minor, major_start[minor[pair]], end, to_int64(major[pair]))
    reverse_pairs[pair] = candidate if candidate < end and minor[candidate] == major[pair] else NO_REVERSE_PAIR


def _gather_value(index: int, values: Array, indices: Array, output: Array) -> None:
    output[index] = values[indices[index]]


def _interleave_endpoints(rank: int, rows: Array, src: Array, dst: Array, endpoint_ids: Array) -> None:
    endpoint_ids[2 * rank] = src[rows[rank]]
    endpoint_ids[2 * rank + 1] = dst[rows[rank]]


def _resolve_incidence(entry: int, rows: Array, incidences: Array) -> None:
    """Turn `2 * rank + endpoint`, where `rank` indexes `rows`, into `2 * row + endpoint`."""
    incidences[entry] = 2 * rows[incidences[entry] >> 1] + (incidences[entry] & 1)
