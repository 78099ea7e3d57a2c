"""The stream's edges by position, and the compiled functions that keep the index consistent with them."""

from typing import NamedTuple

from amlbase.core.backend import Array
from amlbase.features.gfp.constants import INCOMING, MIN_TIMESTAMP, OUTGOING, SOURCE, TARGET
from amlbase.features.gfp.moments import add_observation, load_moments, store_moments
from amlbase.features.gfp.queue import EdgeQueue
from amlbase.features.gfp.stream.index import (
    LIST_BLOCK_ORIGIN,
    LIST_HEADER_SIZE,
    LIST_SIZE_HINT,
    StreamIndex,
    add_edge,
    remove_from_fans,
)

# The columns of `EdgeBuffer.edges`, which saved streams contain. An endpoint or a direction indexes the first two.
EDGE_SRC = SOURCE
EDGE_DST = TARGET
EDGE_ID = 2
EDGE_ROW = 3  # in the call that inserted the edge
EDGE_MULTIPLICITY = 4  # how many times the graph holds the edge; Snap ML counts a pattern once for each copy
EDGE_RECORD_SIZE = 5


class EdgeBuffer(NamedTuple):
    """The permanent edges, then the evicted edges that have not been discarded yet, then the queue."""

    queue: EdgeQueue
    edges: Array  # (capacity, EDGE_RECORD_SIZE)
    values: Array  # (capacity, value_count)
    stale_moments: Array  # see `ChunkState`
    statistics_window: int  # `GfpSettings.time_window`


def rebuild_index(buffer: EdgeBuffer, index: StreamIndex) -> None:
    """Fill the empty `index`. The queue must directly follow the permanent edges."""
    state = buffer.queue.state[0]
    end = state.indexed_end
    state.indexed_end = 0
    state.last_out_of_order = 0
    state.max_permanent_time = MIN_TIMESTAMP
    for position in range(end):
        for direction in range(2):
            header = index.headers[buffer.edges[position, direction], direction]
            header[LIST_SIZE_HINT] += 1
            header[LIST_BLOCK_ORIGIN] += position < state.permanent_edge_count
    extend_index(buffer, index, end)


def extend_index(buffer: EdgeBuffer, index: StreamIndex, end: int) -> None:
    """Add the edges at the positions [indexed_end, end) to `index`."""
    time = buffer.queue.time
    state = buffer.queue.state[0]
    for position in range(state.indexed_end, end):
        if position < state.permanent_edge_count:
            state.max_permanent_time = max(state.max_permanent_time, time[position])
        elif position > state.permanent_edge_count and time[position] < time[position - 1]:
            state.last_out_of_order = position
        edge = buffer.edges[position]
        add_edge(
            index,
            edge[EDGE_SRC],
            edge[EDGE_DST],
            position,
            time[position],
            buffer.values[position],
            edge[EDGE_ROW],
            state.permanent_edge_count,
            state.statistics_start,
        )
    state.indexed_end = end


def record_evictions(buffer: EdgeBuffer, index: StreamIndex, old_front: int, statistics_start: int) -> None:
    """Update `index` for the edges evicted from `old_front` on, and advance the state's `statistics_start`."""
    state = buffer.queue.state[0]
    edges = buffer.edges
    for position in range(state.statistics_start, statistics_start):
        remove_from_fans(
            index, edges[position, EDGE_SRC], edges[position, EDGE_DST], position, state.permanent_edge_count
        )
    state.statistics_start = statistics_start
    for position in range(old_front, state.front):
        index.evicted_counts[OUTGOING, edges[position, EDGE_SRC]] += 1
        index.evicted_counts[INCOMING, edges[position, EDGE_DST]] += 1


def clear_list_headers(edges: Array, indexed_end: int, headers: Array) -> None:
    """Zero only the headers in use, so that the cost depends on the window and not on the number of accounts."""
    for position in range(indexed_end):
        for direction in range(2):
            for field in range(LIST_HEADER_SIZE):
                headers[edges[position, direction], direction, field] = 0


def add_stale_edges(edges: Array, time: Array, values: Array, positions: Array, stale_moments: Array) -> None:
    """Add the edges at `positions` to the `stale_moments` of both their endpoints."""
    for position in positions:
        for direction in range(2):
            vertex = edges[position, direction]
            for column in range(values.shape[1]):
                table = stale_moments[direction, column]
                moments = add_observation(load_moments(table, vertex), float(time[position]), values[position, column])
                store_moments(table, vertex, moments)
