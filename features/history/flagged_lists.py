"""The temporal index of the `history` and `habits` families: rows by pair and by account, with flags per entry."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, get_backend
from amlbase.features.edges import Edges, convert_time_column
from amlbase.features.encoding import Encoding
from amlbase.features.family import FeatureContext
from amlbase.features.temporal_index import (
    AdjacencyLists,
    build_lists,
    gather_values,
    get_first_rows,
    mark_run_starts,
    sort_incidences,
    sort_pairs,
    sort_rows,
)
from amlbase.ledger import Transactions

PEAK_HISTORY_BYTES_PER_ROW = 400  # of either family, if every row is the first of its pair
NO_HISTORY = -1  # the value of a statistic of earlier rows if there are none

# The direction of an entry, seen from the list's account. All entries of a pair's list count as outgoing.
OUTGOING_DIRECTION = 0
INCOMING_DIRECTION = 1
# The flags of an entry in an account's list.
DIRECTION_FLAG = 1  # this bit holds the direction
NEW_PAIR_FLAG = 2  # the first row from this payer to this payee
SELF_LOOP_FLAG = 4


class FlaggedLists(NamedTuple):
    """Adjacency lists in time order, and a uint8 of flags per entry.

    Entries of one time are ordered by flags and amount. A sum reads nothing else, so no rounding depends on the order
    of the file.
    """

    lists: AdjacencyLists
    flags: Array


def choose_history_backend(context: FeatureContext, row_count: int) -> Backend:
    """Return the context's backend, or the CPU's if the index of all rows would not fit in the GPU's memory."""
    if PEAK_HISTORY_BYTES_PER_ROW * row_count < context.backend.get_free_bytes():
        return context.backend
    return get_backend("cpu", context.threads)


def to_device_edges(backend: Backend, rows: Transactions, encoding: Encoding) -> Edges:
    """Return `rows` on the backend's device, with amounts in one currency and seconds since the earliest row."""
    return Edges(
        src=backend.to_device(rows.src),
        dst=backend.to_device(rows.dst),
        time=convert_time_column(rows.time, backend)[0],
        amount=encoding.convert_amounts(rows, backend),
    )


def compute_fractions(backend: Backend, counts: Array, totals: Array) -> Array:
    """Return `counts / totals` as float32, and NO_HISTORY where the total is 0."""
    xp = backend.xp
    return xp.where(totals > 0, counts / xp.maximum(totals, 1), NO_HISTORY).astype(np.float32)


def build_pair_lists(backend: Backend, edges: Edges, time_order: Array) -> FlaggedLists:
    """Return one list per pair, in order of payer, then payee. `time_order` holds all row indices in time order."""
    pair_numbers, position = sort_pairs(backend, edges.src, edges.dst, sort_rows(backend, edges.dst, time_order)[1])
    lists = build_lists(backend, pair_numbers, position, edges.time, edges.amount)
    return _order_ties(backend, lists, backend.xp.zeros(len(position), np.uint8))


def build_account_lists(backend: Backend, edges: Edges, time_order: Array, pairs: AdjacencyLists) -> FlaggedLists:
    """Return one list per account, of the rows that it pays or receives. Every row therefore has two entries."""
    row_flags = (edges.src == edges.dst).astype(np.uint8) * np.uint8(SELF_LOOP_FLAG)
    row_flags[get_first_rows(pairs)] |= np.uint8(NEW_PAIR_FLAG)
    accounts, incidences = sort_incidences(backend, edges.src, edges.dst, time_order)
    lists = build_lists(backend, accounts, incidences >> 1, edges.time, edges.amount)
    flags = gather_values(backend, row_flags, lists.position) | (incidences & 1).astype(np.uint8)
    return _order_ties(backend, lists, flags)


def _order_ties(backend: Backend, lists: AdjacencyLists, flags: Array) -> FlaggedLists:
    """Sort each list's entries of one time in place, by flags and then by amount."""
    xp = backend.xp
    is_run_start = mark_run_starts(backend, lists.vertex, lists.time)
    is_tied = ~is_run_start
    is_tied[:-1] |= ~is_run_start[1:]
    tied_entries = xp.flatnonzero(is_tied)
    order = lists.amount.take(tied_entries).argsort()
    for keys in (flags.take(tied_entries), xp.cumsum(is_run_start.take(tied_entries), dtype=np.int32)):
        order = order.take(backend.sort_keys(keys.take(order))[1])
    source_entries = tied_entries.take(order)
    for values in (lists.position, lists.amount, flags):
        values[tied_entries] = values.take(source_entries)
    return FlaggedLists(lists, flags)
