"""The recent payments of the other accounts that belong to the owner of a row's payer or payee."""

from itertools import pairwise

import numpy as np

from amlbase.core.backend import Array, Backend, find_lower_bound, to_host, to_int64
from amlbase.features.edges import CENTS_PER_UNIT, Edges, to_cents
from amlbase.features.temporal_index import (
    AdjacencyLists,
    build_lists,
    compute_prefix_sums,
    find_first_tie,
    number_runs,
    sort_incidences,
    sort_rows,
)

OWNER_MEASURES = ("payments_out", "payments_in", "amount_out", "amount_in")
OWNER_MEASURE_COUNT = len(OWNER_MEASURES)
OWNER_STATISTICS = tuple(f"{measure}{suffix}" for suffix in ("", "_long") for measure in OWNER_MEASURES)


def compute_owner_activity(
    backend: Backend, edges: Edges, owner_ids: Array, windows: tuple[int, int], block_size: int
) -> Array:
    """Return the OWNER_STATISTICS as a float32 (row_count, 2 endpoints, 8) array.

    Each is the total of the account's owner in `[time - window, time)`, minus the account's own total.

    Args:
        edges: All rows, with amounts in one currency.
        owner_ids: Per account, a positive id, or 0 if it has no owner. Such an account gets zeros.
        windows: The short and the long window, in seconds.
        block_size: About how many entries are processed at a time, so that they stay in the processor's cache.
    """
    xp = backend.xp
    time_order = sort_rows(backend, edges.time)[1]
    owners, incidences = sort_incidences(backend, owner_ids[edges.src], owner_ids[edges.dst], time_order)
    divisors = xp.asarray([CENTS_PER_UNIT if name.startswith("amount") else 1 for name in OWNER_STATISTICS])
    output = xp.zeros((len(incidences), len(OWNER_STATISTICS)), np.float32)
    # A block holds complete owners, and the first one starts after owner 0.
    block_starts = xp.searchsorted(owners, xp.maximum(owners[::block_size], 1))
    for begin, end in pairwise(sorted({*to_host(block_starts).tolist(), len(owners)})):
        sums = _sum_other_accounts(backend, edges, owners[begin:end], incidences[begin:end], windows)
        output[incidences[begin:end]] = (sums / divisors).astype(np.float32)
    return output.reshape(len(edges.src), 2, len(OWNER_STATISTICS))


def _sum_other_accounts(
    backend: Backend, edges: Edges, owners: Array, incidences: Array, windows: tuple[int, int]
) -> Array:
    """Return the int64 OWNER_STATISTICS, with amounts in cents, of `incidences` in order of owner, then time."""
    xp = backend.xp
    rows = incidences >> 1
    is_incoming = (incidences & 1).astype(np.int64)
    is_outgoing = 1 - is_incoming
    accounts = xp.where(is_incoming, edges.dst.take(rows), edges.src.take(rows))
    time = edges.time.take(rows)
    cents = to_cents(backend, edges.amount.take(rows))
    measures = (is_outgoing, is_incoming, cents * is_outgoing, cents * is_incoming)  # as in OWNER_MEASURES
    sums = xp.zeros((len(rows), len(OWNER_STATISTICS)), np.int64)
    for group_ids, sign in ((owners, 1), (accounts, -1)):
        sorted_ids, position = sort_rows(backend, group_ids)
        lists = build_lists(backend, number_runs(backend, sorted_ids), position, time)
        prefix_sums = xp.stack([compute_prefix_sums(backend, measure.take(position)) for measure in measures])
        backend.launch_kernel(_add_window_sums, len(rows), lists, prefix_sums, windows, sign, sums)
    return sums


def _add_window_sums(
    entry: int, lists: AdjacencyLists, prefix_sums: Array, windows: tuple[int, int], sign: int, sums: Array
) -> None:
    start = to_int64(lists.start[lists.vertex[entry]])
    end = find_first_tie(lists, entry)
    entry_sums = sums[lists.position[entry]]
    for window_index in range(len(windows)):
        begin = find_lower_bound(lists.time, start, end, to_int64(lists.time[entry]) - windows[window_index])
        for measure in range(OWNER_MEASURE_COUNT):
            window_sum = prefix_sums[measure, end] - prefix_sums[measure, begin]
            entry_sums[window_index * OWNER_MEASURE_COUNT + measure] += sign * window_sum
