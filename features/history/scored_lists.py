"""Adjacency lists of the edges that a model scored highly, with range queries over their scores."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.edges import Edges
from amlbase.features.temporal_index import (
    AdjacencyLists,
    compute_prefix_sums,
    find_time_range,
    group_edges,
    sort_rows,
)

MIN_INDEXED_SCORE = 0.02  # lower scores are ignored; otherwise any account with many rows would have a large sum
FIXED_POINT_SCALE = 1 << 16  # scores are summed as integers, so no sum's rounding depends on other rows
MAX_RECENT_ENTRY_COUNT = 16  # the entries of a list that are read one by one
NO_SCORED_ENTRY = -1


class ScoredLists(NamedTuple):
    """The edges that score at least MIN_INDEXED_SCORE, grouped by one endpoint, in order of time, then score.

    Attributes:
        neighbor: Per entry, the other endpoint.
        score_prefix_sums: The sum of the fixed-point scores before each entry.
    """

    lists: AdjacencyLists
    neighbor: Array
    score_prefix_sums: Array


def build_scored_lists(backend: Backend, edges: Edges, scores: Array) -> tuple[ScoredLists, ScoredLists]:
    """Return the outgoing and the incoming lists of every account. `scores` has one probability per edge."""
    account_count = int(max(edges.src.max(), edges.dst.max())) + 1
    fixed_point_scores = (scores * FIXED_POINT_SCALE).astype(np.int32)
    rows = backend.xp.flatnonzero(scores >= MIN_INDEXED_SCORE).astype(np.int32)
    for keys in (fixed_point_scores, edges.time):
        rows = sort_rows(backend, keys, rows)[1]

    def group_by_endpoint(accounts: Array, neighbors: Array) -> ScoredLists:
        lists = group_edges(backend, accounts, edges, account_count, rows)
        return ScoredLists(
            lists=lists,
            neighbor=neighbors.take(lists.position),
            score_prefix_sums=compute_prefix_sums(backend, fixed_point_scores.take(lists.position)),
        )

    return group_by_endpoint(edges.src, edges.dst), group_by_endpoint(edges.dst, edges.src)


def get_entry_score(scored: ScoredLists, entry: int) -> int:
    """Kernel helper: return the entry's fixed-point score."""
    return scored.score_prefix_sums[entry + 1] - scored.score_prefix_sums[entry]


def sum_scores(scored: ScoredLists, account: int, since: int, until: int) -> int:
    """Kernel helper: return the sum of the account's fixed-point scores with `since <= time < until`."""
    begin, end = find_time_range(scored.lists, account, since, until)
    return scored.score_prefix_sums[end] - scored.score_prefix_sums[begin]


def find_recent_entries(scored: ScoredLists, account: int, since: int, until: int) -> tuple[int, int]:
    """Kernel helper: return the range of the account's last MAX_RECENT_ENTRY_COUNT entries in `[since, until)`."""
    return _find_last_entries(scored, account, since, until, to_int64(MAX_RECENT_ENTRY_COUNT))


def find_last_entry(scored: ScoredLists, account: int, since: int, until: int) -> int:
    """Kernel helper: return the account's last entry in `[since, until)`, or NO_SCORED_ENTRY if none is unique."""
    begin, end = _find_last_entries(scored, account, since, until, to_int64(1))
    return begin if begin < end else to_int64(NO_SCORED_ENTRY)


def _find_last_entries(scored: ScoredLists, account: int, since: int, until: int, max_count: int) -> tuple[int, int]:
    """Entries that equal an excluded one in time and score are excluded too, or the file's order would decide."""
    window_begin, end = find_time_range(scored.lists, account, since, until)
    begin = max(window_begin, end - max_count)
    time = scored.lists.time
    while window_begin < begin < end:
        if time[begin - 1] < time[begin] or get_entry_score(scored, begin - 1) < get_entry_score(scored, begin):
            break
        begin += 1
    return begin, end
