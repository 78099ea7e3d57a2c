"""The temporal index from which the networks' graphs are built: rows by account, by direction and by pair."""

from functools import cached_property

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.features.edges import convert_time_column
from amlbase.features.temporal_index import (
    AdjacencyLists,
    assemble_lists,
    build_lists,
    gather_values,
    mark_run_starts,
    sort_incidences,
    sort_pairs,
    sort_rows,
)
from amlbase.ledger import Transactions


class TransactionIndex:
    """The adjacency lists of `rows`, without amounts, on the backend's device.

    Attributes:
        by_time: Whether lists are in time order. Otherwise they are in row order, and every time is zero.
        time: Per row, the seconds since the earliest row.
        incidences: Per account, the rows that it pays or receives. Here `position` is not the row but the incidence:
            `2 * row` in the payer's list, and `2 * row + 1` in the payee's.
    """

    def __init__(self, backend: Backend, rows: Transactions, by_time: bool) -> None:
        self.backend = backend
        self.rows = rows
        self.by_time = by_time
        self.src = backend.to_device(rows.src)
        self.dst = backend.to_device(rows.dst)
        if by_time:
            self.time = backend.to_device(convert_time_column(rows.time)[0])
            row_order = _sort_by_time_and_content(backend, rows, self.time)
        else:
            self.time = backend.xp.zeros(len(rows), np.int32)
            row_order = backend.xp.arange(len(rows), dtype=np.int32)
        accounts, incidences = sort_incidences(backend, self.src, self.dst, row_order)
        self.incidences = build_lists(backend, accounts, incidences >> 1, self.time)._replace(position=incidences)

    @cached_property
    def incoming_counts(self) -> Array:
        """Per entry of `incidences`, the number of payees' entries up to and including it."""
        return (self.incidences.position & 1).cumsum(dtype=np.int32)

    @property
    def outgoing(self) -> AdjacencyLists:
        """Per account, the rows that it pays."""
        return self._directed_lists[0]

    @property
    def incoming(self) -> AdjacencyLists:
        """Per account, the rows that it receives."""
        return self._directed_lists[1]

    @cached_property
    def pairs(self) -> AdjacencyLists:
        """Per ordered pair of accounts, its rows. Pairs are numbered in order of payee, then payer."""
        pair_numbers, position = sort_pairs(self.backend, self.dst, self.src, self.outgoing.position)
        return build_lists(self.backend, pair_numbers, position, self.time)

    @cached_property
    def _directed_lists(self) -> tuple[AdjacencyLists, ...]:
        """Split `incidences` by endpoint, which is faster than two more sorts."""
        backend = self.backend
        lists = self.incidences
        vertex, position, time = (backend.xp.empty((2, len(self.time)), np.int32) for _ in range(3))
        backend.launch_kernel(
            _split_by_endpoint, len(lists.position), lists, self.incoming_counts, vertex, position, time
        )
        return tuple(
            assemble_lists(backend, vertex[endpoint], position[endpoint], time[endpoint], lists.amount, len(lists.stop))
            for endpoint in range(2)
        )


def _split_by_endpoint(
    entry: int, incidences: AdjacencyLists, incoming_counts: Array, vertex: Array, position: Array, time: Array
) -> None:
    endpoint = incidences.position[entry] & 1
    directed_entry = incoming_counts[entry] - 1 if endpoint else entry - incoming_counts[entry]
    vertex[endpoint, directed_entry] = incidences.vertex[entry]
    position[endpoint, directed_entry] = incidences.position[entry] >> 1
    time[endpoint, directed_entry] = incidences.time[entry]


def _sort_by_time_and_content(backend: Backend, rows: Transactions, time: Array) -> Array:
    """Return the row indices in order of time, then content, so that the order of the file has no effect.

    Two fast sorts, by the float32 amount and by time, order nearly all rows. Only the remaining ties are sorted by
    every field.
    """
    xp = backend.xp
    amount_bits = xp.abs(backend.to_device(rows.amount_received)).astype(np.float32).view(np.int32)
    sorted_time, order = sort_rows(backend, time, sort_rows(backend, amount_bits)[1])
    is_run_start = mark_run_starts(backend, sorted_time, gather_values(backend, amount_bits, order))
    is_tied = ~is_run_start
    is_tied[:-1] |= ~is_run_start[1:]
    tied_ranks = xp.flatnonzero(is_tied)
    if len(tied_ranks):
        tied_rows = order.take(tied_ranks)
        fields = (  # least significant first, as `lexsort` takes them
            rows.dst,
            rows.src,
            rows.receiving_currency,
            rows.payment_currency,
            rows.payment_format,
            rows.amount_paid,
            rows.amount_received,
        )
        keys = [backend.to_device(values).take(tied_rows) for values in fields]
        keys.append(is_run_start.take(tied_ranks).cumsum(dtype=np.int32))
        order[tied_ranks] = tied_rows.take(xp.lexsort(xp.stack([key.astype(np.float64) for key in keys])))
    return order
