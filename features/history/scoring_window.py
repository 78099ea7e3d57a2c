"""The `scoring_window` family: the other rows from a row's own timestamp until `scoring_delay` later.

Counts and integer sums do not depend on the order of those rows, so the order of the file has no effect.
"""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.features.edges import CENTS_PER_UNIT, Edges, to_cents
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.history.flagged_lists import NO_HISTORY, choose_history_backend, to_device_edges
from amlbase.features.history.totals import split_output_blocks
from amlbase.features.temporal_index import (
    NO_REVERSE_PAIR,
    AdjacencyLists,
    build_lists,
    compute_prefix_sums,
    find_reverse_pairs,
    find_windows,
    get_row_vertices,
    sort_pairs,
    sort_rows,
)
from amlbase.ledger import Transactions

SCORING_WINDOW = "scoring_window"
WINDOW_GROUPS = (
    *(f"{endpoint}_{rows}" for rows in ("out", "in", "self_loops") for endpoint in ("payer", "payee")),
    "pair",
    "reverse_pair",
)
WINDOW_STATISTICS = ("count", "value", "value_vs_mean")
SCORING_WINDOW_COLUMNS = tuple(f"window_{group}_{name}" for group in WINDOW_GROUPS for name in WINDOW_STATISTICS)


class _SummedLists(NamedTuple):
    """Lists of some rows. `row_vertices` has the vertex of each row in them, and -1 for the other rows."""

    lists: AdjacencyLists
    cent_prefix_sums: Array
    row_vertices: Array


def create_scoring_window_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the SCORING_WINDOW_COLUMNS. It has no columns without a `scoring_delay`."""
    delay = context.scoring_delay

    def compute_blocks(rows: Transactions) -> RowBlocks:
        assert delay is not None
        backend = choose_history_backend(context, len(rows))
        return _compute_window_blocks(backend, to_device_edges(backend, rows, context.encoding), delay)

    columns = () if delay is None else SCORING_WINDOW_COLUMNS
    settings = {"delay": delay, "rates": context.encoding.rates}
    return FeatureFamily(name=SCORING_WINDOW, columns=columns, compute=compute_blocks, settings=settings)


def _compute_window_blocks(backend: Backend, edges: Edges, delay: int) -> RowBlocks:
    if len(edges.src) == 0:
        return
    xp = backend.xp
    cents = to_cents(backend, edges.amount)
    queries = _build_group_queries(backend, edges, cents)
    for start, stop in split_output_blocks(len(cents)):
        rows = slice(start, stop)
        window_stops = edges.time[rows].astype(np.int64) + delay + 1
        output = xp.empty((stop - start, len(WINDOW_GROUPS), len(WINDOW_STATISTICS)), np.float32)
        for index, (summed, vertices) in enumerate(queries):
            begin, end = find_windows(backend, summed.lists, vertices[rows], window_stops, delay + 1)
            is_in_window = summed.row_vertices[rows] == vertices[rows]
            counts = end - begin - is_in_window
            cent_sums = summed.cent_prefix_sums.take(end) - summed.cent_prefix_sums.take(begin)
            values = (cent_sums - cents[rows] * is_in_window) / CENTS_PER_UNIT
            ratios = xp.where(counts > 0, (1 + edges.amount[rows]) / (1 + values / xp.maximum(counts, 1)), NO_HISTORY)
            for statistic_index, column in enumerate((counts, values, ratios)):
                output[:, index, statistic_index] = column
        yield xp.arange(start, stop), output.reshape(stop - start, -1)
        del output  # otherwise it stays allocated together with the next block


def _build_group_queries(backend: Backend, edges: Edges, cents: Array) -> list[tuple[_SummedLists, Array]]:
    """Return, for each of WINDOW_GROUPS, its lists and the vertex that each row reads."""
    xp = backend.xp
    account_count = int(max(edges.src.max(), edges.dst.max())) + 1
    time_order = sort_rows(backend, edges.time)[1]
    is_self_loop = edges.src == edges.dst

    def sum_lists(lists: AdjacencyLists, row_vertices: Array) -> _SummedLists:
        return _SummedLists(lists, compute_prefix_sums(backend, cents.take(lists.position)), row_vertices)

    def group_rows(accounts: Array, is_selected: Array) -> _SummedLists:
        vertex, position = sort_rows(backend, accounts, time_order[is_selected.take(time_order)])
        lists = build_lists(backend, vertex, position, edges.time, vertex_count=account_count)
        return sum_lists(lists, xp.where(is_selected, accounts, -1))

    account_lists = (
        group_rows(edges.src, ~is_self_loop),
        group_rows(edges.dst, ~is_self_loop),
        group_rows(edges.src, is_self_loop),
    )
    pair_numbers, position = sort_pairs(backend, edges.src, edges.dst, sort_rows(backend, edges.dst, time_order)[1])
    pairs = build_lists(backend, pair_numbers, position, edges.time)
    row_pairs = get_row_vertices(backend, pairs)
    reverse_pairs = find_reverse_pairs(backend, edges.src, edges.dst, pairs).take(row_pairs)
    empty_pair = len(pairs.stop)
    start = xp.concatenate([pairs.start, pairs.start[-1:]])
    pair_lists = sum_lists(pairs._replace(start=start, stop=start[1:]), row_pairs)
    return [
        *((lists, accounts) for lists in account_lists for accounts in (edges.src, edges.dst)),
        (pair_lists, row_pairs),
        (pair_lists, xp.where(reverse_pairs == NO_REVERSE_PAIR, empty_pair, reverse_pairs).astype(np.int32)),
    ]
