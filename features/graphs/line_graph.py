"""GCPAL's line graph: one node per row, adjacent to the nearby rows in the lists of its two accounts."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, prefetch, to_int64
from amlbase.features.graphs.transaction_index import TransactionIndex
from amlbase.features.temporal_index import AdjacencyLists, find_first_tie

# Statistics of a row's edges in the line graph. A gap is the distance between two entries of an account's list.
LINE_GRAPH_COLUMNS = ("link_gap_mean", "link_source_pays", "link_row_pays", "link_degree", "link_gap_min")
MEAN_LOG_GAP_COLUMN = LINE_GRAPH_COLUMNS.index("link_gap_mean")
NEIGHBOR_PAYS_COLUMN = LINE_GRAPH_COLUMNS.index("link_source_pays")  # the shared account is the neighbor's payer
ROW_PAYS_COLUMN = LINE_GRAPH_COLUMNS.index("link_row_pays")  # the shared account is the row's payer
LOG_DEGREE_COLUMN = LINE_GRAPH_COLUMNS.index("link_degree")
MIN_LOG_GAP_COLUMN = LINE_GRAPH_COLUMNS.index("link_gap_min")
# The fields of an incidence's neighborhood, a range of its account's list. Gaps count from the anchor.
NEIGHBORHOOD_BEGIN, NEIGHBORHOOD_ANCHOR, NEIGHBORHOOD_END = range(3)
NEIGHBORHOOD_PREFETCH_DISTANCE = 16  # in tasks


class LineGraph(NamedTuple):
    """A graph in CSR form: the neighbors of row `i` are `source[start[i]:start[i + 1]]`.

    `features` holds the LINE_GRAPH_COLUMNS, as a float32 (row_count, 5) array.
    """

    start: Array
    source: Array
    features: Array


def build_line_graph(index: TransactionIndex, reach: int) -> LineGraph:
    """Connect each row to the rows at most `reach` entries away in the list of its payer or its payee.

    An index in time order connects a row to strictly earlier rows only. One in row order, as published, connects it in
    both directions.
    """
    backend = index.backend
    xp = backend.xp
    row_count = len(index.time)
    neighborhoods = xp.empty((2 * row_count, 3), np.int32)  # indexed by incidence
    backend.launch_kernel(_write_neighborhood, 2 * row_count, index.incidences, index.by_time, reach, neighborhoods)
    incidences = index.incidences.position.reshape(-1, 1)  # `prefetch` takes a matrix
    max_degree = 4 * reach
    log1p_table = backend.to_device(np.log1p(np.arange(max_degree + 1)).astype(np.float32))
    start = xp.zeros(row_count + 1, np.int64)
    features = xp.empty((row_count, len(LINE_GRAPH_COLUMNS)), np.float32)
    backend.launch_kernel(
        _write_edge_statistics, row_count, incidences, neighborhoods, log1p_table, start[1:], features
    )
    start = start.cumsum()
    source = xp.empty(int(start[-1]), np.int32)
    backend.launch_kernel(_write_neighbors, row_count, incidences, neighborhoods, start, source)
    return LineGraph(start=start, source=source, features=features)


def _write_neighborhood(entry: int, lists: AdjacencyLists, is_past: bool, reach: int, neighborhoods: Array) -> None:
    prefetch(neighborhoods, lists.position[min(entry + NEIGHBORHOOD_PREFETCH_DISTANCE, len(lists.position) - 1)], 0)
    incidence = lists.position[entry]
    account = lists.vertex[entry]
    anchor = find_first_tie(lists, entry) if is_past else to_int64(entry)
    end = anchor if is_past else min(anchor + reach + 1, to_int64(lists.stop[account]))
    neighborhoods[incidence, NEIGHBORHOOD_BEGIN] = max(anchor - reach, to_int64(lists.start[account]))
    neighborhoods[incidence, NEIGHBORHOOD_ANCHOR] = anchor
    neighborhoods[incidence, NEIGHBORHOOD_END] = end


def _prefetch_neighborhoods(row: int, incidences: Array, neighborhoods: Array) -> None:
    later_row = row + NEIGHBORHOOD_PREFETCH_DISTANCE
    for incidence in range(2 * later_row, min(2 * (later_row + 1), len(neighborhoods))):
        prefetch(incidences, neighborhoods[incidence, NEIGHBORHOOD_BEGIN], 0)


def _write_edge_statistics(
    row: int, incidences: Array, neighborhoods: Array, log1p_table: Array, degrees: Array, features: Array
) -> None:
    _prefetch_neighborhoods(row, incidences, neighborhoods)
    degree = 0
    neighbor_pays_count = 0
    row_pays_count = 0
    log_gap_sum = 0.0
    min_gap = len(log1p_table)
    for endpoint in range(2):
        incidence = 2 * row + endpoint
        for entry in range(neighborhoods[incidence, NEIGHBORHOOD_BEGIN], neighborhoods[incidence, NEIGHBORHOOD_END]):
            if incidences[entry, 0] >> 1 != row:
                gap = abs(entry - neighborhoods[incidence, NEIGHBORHOOD_ANCHOR])
                degree += 1
                neighbor_pays_count += 1 - (incidences[entry, 0] & 1)
                row_pays_count += 1 - endpoint
                log_gap_sum += log1p_table[gap]
                min_gap = min(min_gap, gap)
    degrees[row] = degree
    inverse_degree = 1 / max(degree, 1)
    features[row, MEAN_LOG_GAP_COLUMN] = log_gap_sum * inverse_degree
    features[row, NEIGHBOR_PAYS_COLUMN] = neighbor_pays_count * inverse_degree
    features[row, ROW_PAYS_COLUMN] = row_pays_count * inverse_degree
    features[row, LOG_DEGREE_COLUMN] = log1p_table[degree]
    features[row, MIN_LOG_GAP_COLUMN] = log1p_table[min_gap if degree else 0]


def _write_neighbors(row: int, incidences: Array, neighborhoods: Array, start: Array, source: Array) -> None:
    _prefetch_neighborhoods(row, incidences, neighborhoods)
    edge = start[row]
    for incidence in range(2 * row, 2 * row + 2):
        for entry in range(neighborhoods[incidence, NEIGHBORHOOD_BEGIN], neighborhoods[incidence, NEIGHBORHOOD_END]):
            neighbor = incidences[entry, 0] >> 1
            if neighbor != row:
                source[edge] = neighbor
                edge += 1
