"""The `history` family. It uses no label, and only the row itself and strictly earlier rows."""

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.features.edges import Edges
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.history.accounts import (
    ACCOUNT_COLUMNS,
    MAX_TIME_CONSTANT,
    count_same_format_rows,
    write_account_columns,
)
from amlbase.features.history.flagged_lists import (
    build_account_lists,
    build_pair_lists,
    choose_history_backend,
    to_device_edges,
)
from amlbase.features.history.pairs import PAIR_COLUMNS, write_pair_columns
from amlbase.features.history.schemes import SCHEME_COLUMNS, compute_scheme_columns
from amlbase.features.history.totals import RunningTotals, build_running_totals, split_output_blocks
from amlbase.features.temporal_index import AdjacencyLists, find_reverse_pairs, sort_rows
from amlbase.ledger import Transactions

HISTORY_COLUMNS = ("value", *PAIR_COLUMNS, *ACCOUNT_COLUMNS, *SCHEME_COLUMNS)
CONVERTED_AMOUNT_COLUMN = HISTORY_COLUMNS.index("value")
FIRST_PAIR_COLUMN = HISTORY_COLUMNS.index(PAIR_COLUMNS[0])
FIRST_ACCOUNT_COLUMN = HISTORY_COLUMNS.index(ACCOUNT_COLUMNS[0])
FIRST_SCHEME_COLUMN = HISTORY_COLUMNS.index(SCHEME_COLUMNS[0])


def create_history_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the HISTORY_COLUMNS: the pair's past, the accounts' recent activity and scheme patterns."""
    time_scale = context.time_scale
    search_width = context.gfp.search_width

    def compute_blocks(rows: Transactions) -> RowBlocks:
        backend = choose_history_backend(context, len(rows))
        edges = to_device_edges(backend, rows, context.encoding)
        return _compute_history_blocks(backend, edges, backend.to_device(rows.payment_format), time_scale, search_width)

    return FeatureFamily(
        name="history",
        columns=HISTORY_COLUMNS,
        compute=compute_blocks,
        settings={"time_scale": time_scale, "rates": context.encoding.rates, "search_width": search_width},
        markable=[index for index, name in enumerate(HISTORY_COLUMNS) if "scatter_gather" in name or "cycle" in name],
    )


def _compute_history_blocks(
    backend: Backend, edges: Edges, formats: Array, time_scale: int, search_width: int
) -> RowBlocks:
    row_count = len(formats)
    if row_count == 0:
        return
    xp = backend.xp
    time_order = sort_rows(backend, edges.time)[1]
    pairs = build_pair_lists(backend, edges, time_order).lists

    def index_accounts() -> tuple[RunningTotals, Array]:
        accounts = build_account_lists(backend, edges, time_order, pairs)
        totals = build_running_totals(backend, accounts, MAX_TIME_CONSTANT * time_scale)
        return totals, count_same_format_rows(backend, accounts, formats)

    def index_pairs() -> tuple[Array, Array, Array]:
        rows = _find_new_pair_rows(backend, edges, time_order, pairs)
        values = compute_scheme_columns(
            backend, edges.take(rows, backend), formats.take(rows), time_scale, search_width
        )
        return rows, values, find_reverse_pairs(backend, edges.src, edges.dst, pairs)

    account_results, pair_results = backend.run_concurrently(index_accounts, index_pairs, row_count=row_count)
    totals, same_format_counts = account_results
    new_pair_rows, scheme_values, reverse_pairs = pair_results
    for start, stop in split_output_blocks(row_count):
        output = xp.zeros((stop - start, len(HISTORY_COLUMNS)), np.float32)
        write_account_columns(backend, totals, same_format_counts, time_scale, start, FIRST_ACCOUNT_COLUMN, output)
        write_pair_columns(backend, pairs, reverse_pairs, time_scale, start, FIRST_PAIR_COLUMN, output)
        output[:, CONVERTED_AMOUNT_COLUMN] = edges.amount[start:stop]
        indices = xp.flatnonzero((new_pair_rows >= start) & (new_pair_rows < stop))
        output[new_pair_rows.take(indices) - start, FIRST_SCHEME_COLUMN:] = scheme_values[indices]
        yield xp.arange(start, stop), output
        del output  # otherwise it stays allocated together with the next block


def _find_new_pair_rows(backend: Backend, edges: Edges, time_order: Array, pairs: AdjacencyLists) -> Array:
    """Return, in time order, the rows other than self-loops whose pair has no strictly earlier row."""
    is_first = backend.xp.empty(len(time_order), np.bool_)
    is_first[pairs.position] = pairs.time == pairs.time.take(pairs.start[:-1]).take(pairs.vertex)
    return time_order[(is_first & (edges.src != edges.dst)).take(time_order)]
