"""The rows of a target's case, in the order in which a token budget includes them.

A case expands from both endpoints of the target. Its rows have these priorities:

0. the target;
1. the rows that its two accounts paid and received, nearest in time first;
2. the rows of their counterparties that connect two accounts of the case, as in a cycle or a fan;
3. the counterparties' other rows.

Within a priority, rows are taken from the accounts in round-robin order, so that a hub cannot fill the case. Ties are
broken by a seeded hash of the rows' content, so neither the order of the file nor, in the past view, any later row has
an effect.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from amlbase.core.backend import get_backend
from amlbase.features.edges import convert_time_column
from amlbase.features.temporal_index import build_lists, find_windows, sort_rows
from amlbase.ledger import Transactions
from amlbase.ledger.transactions import CATEGORY_FIELDS

# The rows that are taken per account and direction, on each side of the target's time.
MIN_FIRST_HOP_ROW_COUNT = 4
SECOND_HOP_ROW_COUNT = 8
FIRST_HOP_DIVISOR = 8  # the first hop takes more if `max_rows` divided by this is larger
TARGET_BATCH_SIZE = 4_096
TARGET_PRIORITY, FIRST_HOP_PRIORITY, CONNECTING_PRIORITY, SECOND_HOP_PRIORITY, PRIORITY_COUNT = range(5)


class _Candidates(NamedTuple):
    """One entry per row that a case reaches through one of its accounts."""

    case: np.ndarray  # the index of the target in its batch
    row: np.ndarray
    account: np.ndarray  # the endpoint through which the row is reached
    neighbor: np.ndarray  # its other endpoint
    rank: np.ndarray  # the number of the account's rows in that direction that are nearer in time
    tie_breaker: np.ndarray


def extract_case_rows(
    transactions: Transactions, targets: np.ndarray, view: str = "past", max_rows: int = 25, seed: int = 0
) -> list[np.ndarray]:
    """Return per target row up to `max_rows` row indices, the target first. Every prefix of them is a case too.

    With `view="past"`, all other rows are strictly earlier than the target.
    """
    targets = np.asarray(targets, np.int64)
    sampler = _NeighborSampler(transactions, is_past=view == "past", seed=seed)
    batches = (targets[start : start + TARGET_BATCH_SIZE] for start in range(0, len(targets), TARGET_BATCH_SIZE))
    return [case_rows for batch in batches for case_rows in _extract_batch(sampler, batch, max_rows)]


class _NeighborSampler:
    """Finds the rows of accounts that are nearest to a time."""

    def __init__(self, rows: Transactions, is_past: bool, seed: int) -> None:
        self.rows = rows
        self.time = convert_time_column(rows.time)[0]
        self._is_past = is_past
        self._seed = seed

    def find_nearest_rows(self, keys: np.ndarray, case_times: np.ndarray, row_count: int) -> _Candidates:
        """Return for each packed (case, account) key its `row_count` nearest outgoing and incoming rows.

        The past view takes them before the case's time, and the published view on both sides of it.
        """
        cases, accounts = _unpack_keys(keys)
        directions = [
            self._search_direction(endpoint_ids, neighbor_ids, cases, accounts, case_times[cases], row_count)
            for endpoint_ids, neighbor_ids in ((self.rows.src, self.rows.dst), (self.rows.dst, self.rows.src))
        ]
        return _concatenate_candidates(*directions)

    def _search_direction(
        self,
        endpoint_ids: np.ndarray,
        neighbor_ids: np.ndarray,
        cases: np.ndarray,
        accounts: np.ndarray,
        times: np.ndarray,
        row_count: int,
    ) -> _Candidates:
        backend = get_backend("cpu")
        is_queried = np.zeros(len(self.rows.accounts), bool)
        is_queried[accounts] = True
        indexed_rows = np.flatnonzero(is_queried[endpoint_ids])
        indexed_times = self.time[indexed_rows]
        tie_breakers = _hash_rows(self.rows.take(indexed_rows), self._seed)
        time_order = sort_rows(backend, indexed_times, np.argsort(tie_breakers).astype(np.int32))[1]
        vertex, position = sort_rows(backend, endpoint_ids[indexed_rows], time_order)
        lists = build_lists(backend, vertex, position, indexed_times, vertex_count=len(is_queried))

        # The pivot is an account's first entry that is not earlier than the case's time.
        pivots = find_windows(backend, lists, accounts, times, window=0)[1].astype(np.int64)
        begin = np.maximum(lists.start[accounts], pivots - row_count)
        end = pivots if self._is_past else np.minimum(lists.stop[accounts], pivots + row_count)
        queries = np.repeat(np.arange(len(accounts)), end - begin)
        entries = np.arange(len(queries)) + (end - np.cumsum(end - begin))[queries]
        rows = indexed_rows[position[entries]]
        return _Candidates(
            case=cases[queries],
            row=rows,
            account=endpoint_ids[rows],
            neighbor=neighbor_ids[rows],
            rank=np.maximum(pivots[queries] - 1 - entries, entries - pivots[queries]),
            tie_breaker=tie_breakers[position[entries]],
        )


def _extract_batch(sampler: _NeighborSampler, targets: np.ndarray, max_rows: int) -> list[np.ndarray]:
    rows = sampler.rows
    cases = np.arange(len(targets))
    case_times = sampler.time[targets]
    endpoint_keys = np.union1d(_pack_keys(cases, rows.src[targets]), _pack_keys(cases, rows.dst[targets]))
    first_hop_row_count = max(MIN_FIRST_HOP_ROW_COUNT, max_rows // FIRST_HOP_DIVISOR)
    first_hop = sampler.find_nearest_rows(endpoint_keys, case_times, first_hop_row_count)
    counterparty_keys = np.setdiff1d(_pack_keys(first_hop.case, first_hop.neighbor), endpoint_keys)
    second_hop = sampler.find_nearest_rows(counterparty_keys, case_times, SECOND_HOP_ROW_COUNT)
    is_connecting = _mark_connecting_rows(second_hop, np.concatenate([endpoint_keys, counterparty_keys]))

    zeros = np.zeros(len(targets), np.int32)
    target_rows = _Candidates(case=cases, row=targets, account=zeros, neighbor=zeros, rank=zeros, tie_breaker=zeros)
    candidates = _concatenate_candidates(target_rows, first_hop, second_hop)
    priorities = np.concatenate(
        [
            np.full(len(targets), TARGET_PRIORITY),
            np.full(len(first_hop.row), FIRST_HOP_PRIORITY),
            np.where(is_connecting, CONNECTING_PRIORITY, SECOND_HOP_PRIORITY),
        ]
    )
    # Sort by case, priority, rank, time difference and tie breaker, and keep each row's first occurrence in a case.
    time_differences = np.abs(sampler.time[candidates.row] - case_times[candidates.case])
    order = np.argsort(_pack_keys(time_differences, candidates.tie_breaker))
    primary_keys = _pack_keys(candidates.case * PRIORITY_COUNT + priorities, candidates.rank)
    order = order[np.argsort(primary_keys[order], kind="stable")]
    order = order[~pd.Series(_pack_keys(candidates.case, candidates.row)[order]).duplicated().to_numpy()]
    case_starts = np.searchsorted(candidates.case[order], cases[1:])
    return [case_rows[:max_rows] for case_rows in np.split(candidates.row[order], case_starts)]


def _mark_connecting_rows(second_hop: _Candidates, case_account_keys: np.ndarray) -> np.ndarray:
    """Return whether each row leads to an account of its case, or to one that another counterparty also reaches."""
    neighbor_keys = _pack_keys(second_hop.case, second_hop.neighbor)
    neighbor_ids = pd.factorize(neighbor_keys)[0]
    any_account = np.zeros(len(neighbor_ids), second_hop.account.dtype)  # per neighbor, one that reaches it
    any_account[neighbor_ids] = second_hop.account
    is_shared = np.bincount(neighbor_ids, any_account[neighbor_ids] != second_hop.account)[neighbor_ids] > 0
    is_in_case = pd.Series(neighbor_keys).isin(case_account_keys).to_numpy()
    return (is_shared | is_in_case) & (second_hop.account != second_hop.neighbor)


def _hash_rows(rows: Transactions, seed: int) -> np.ndarray:
    """Return a 31-bit hash per row. It covers names and not codes, because codes depend on the rest of the file."""
    is_used = np.zeros(len(rows.accounts), bool)
    is_used[rows.src] = True
    is_used[rows.dst] = True
    account_hashes = np.zeros(len(is_used), np.uint64)
    used_names = rows.accounts.filter(is_used).to_numpy(zero_copy_only=False)
    account_hashes[is_used] = pd.util.hash_array(used_names, categorize=False)
    fields = [account_hashes[rows.src], account_hashes[rows.dst], rows.time, rows.amount_paid, rows.amount_received]
    fields += [
        pd.util.hash_array(np.array(rows.get_category_names(name), object))[getattr(rows, name)]
        for name in CATEGORY_FIELDS
    ]
    hashes = np.full(len(rows), seed, np.uint64)
    for values in fields:
        hashes = pd.util.hash_array(hashes ^ values.view(np.uint64))
    return (hashes >> 33).astype(np.int32)


def _concatenate_candidates(*groups: _Candidates) -> _Candidates:
    return _Candidates(*map(np.concatenate, zip(*groups, strict=True)))


def _pack_keys(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    """Return int64 keys that sort by `high`, then by `low`. Both are non-negative and have at most 31 bits."""
    return high.astype(np.int64) << 32 | low.astype(np.int64, copy=False)


def _unpack_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> 32, keys & 0xFFFFFFFF
