"""Aggregates of a first-stage model's scores over strictly earlier rows: sums per account, fans, chains and cycles.

Only the high-score edges are indexed. They are few, so the columns are computed on every read and never stored. In the
column names, "suspicion" is a sum of scores and "suspect" a high-score edge.
"""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.edges import Edges
from amlbase.features.history.flagged_lists import NO_HISTORY
from amlbase.features.history.scored_lists import (
    FIXED_POINT_SCALE,
    NO_SCORED_ENTRY,
    ScoredLists,
    build_scored_lists,
    find_last_entry,
    find_recent_entries,
    get_entry_score,
    sum_scores,
)

# Windows, in time scales. Column names give the days at a time scale of one day.
BURST_SCORE_WINDOW = 1 / 16
SHAPE_WINDOW = 5
LONG_SCORE_WINDOW = 32
MAX_SCORED_CHAIN_LENGTH = 12

# Each of a row's four lists has the LIST_SUMS among the SUM_COLUMNS, and the LIST_STATISTICS after those.
LIST_NAMES = ("payer_out", "payee_out", "payer_in", "payee_in")
PAYER_OUT_LIST, PAYEE_OUT_LIST, PAYER_IN_LIST, PAYEE_IN_LIST = range(len(LIST_NAMES))
LIST_COUNT = len(LIST_NAMES)

LIST_SUMS = ("suspicion_1d", f"suspicion_{SHAPE_WINDOW}d")
SUMS_PER_LIST = len(LIST_SUMS)
SHORT_SUM_COLUMN, SHAPE_SUM_COLUMN = range(SUMS_PER_LIST)

FAN_STATISTICS = ("suspects_age", "suspects_idle", "partners_paid", "partners_received")
LIST_STATISTICS = (f"suspicion_{LONG_SCORE_WINDOW}d", "suspicion_burst", "top_score", *FAN_STATISTICS)
STATISTICS_PER_LIST = len(LIST_STATISTICS)
LONG_SUM_COLUMN = LIST_STATISTICS.index(f"suspicion_{LONG_SCORE_WINDOW}d")
BURST_SUM_COLUMN = LIST_STATISTICS.index("suspicion_burst")
TOP_SCORE_COLUMN = LIST_STATISTICS.index("top_score")
OLDEST_AGE_COLUMN = LIST_STATISTICS.index("suspects_age")
NEWEST_AGE_COLUMN = LIST_STATISTICS.index("suspects_idle")
NEIGHBORS_PAID_COLUMN = LIST_STATISTICS.index("partners_paid")
NEIGHBORS_RECEIVED_COLUMN = LIST_STATISTICS.index("partners_received")

SUM_COLUMNS = ("first_stage_score", *(f"{list_name}_{name}" for list_name in LIST_NAMES for name in LIST_SUMS))
SCORE_AGGREGATE_COLUMNS = (
    *SUM_COLUMNS,
    *(f"{list_name}_{name}" for list_name in LIST_NAMES for name in LIST_STATISTICS),
    "suspect_chain",
    "suspect_chain_age",
    "suspect_chain_value_ratio",
    "suspect_chain_head_paid",
    "suspect_ring",
    "suspect_gatherers",
    "pair_suspicion",
    "both_ends_top_score",
)
ROW_SCORE_COLUMN = SCORE_AGGREGATE_COLUMNS.index("first_stage_score")
FIRST_LIST_SUM_COLUMN = SCORE_AGGREGATE_COLUMNS.index(f"{LIST_NAMES[0]}_{LIST_SUMS[0]}")
FIRST_LIST_STATISTIC_COLUMN = SCORE_AGGREGATE_COLUMNS.index(f"{LIST_NAMES[0]}_{LIST_STATISTICS[0]}")
CHAIN_LENGTH_COLUMN = SCORE_AGGREGATE_COLUMNS.index("suspect_chain")
CHAIN_AGE_COLUMN = SCORE_AGGREGATE_COLUMNS.index("suspect_chain_age")
CHAIN_AMOUNT_RATIO_COLUMN = SCORE_AGGREGATE_COLUMNS.index("suspect_chain_value_ratio")
CHAIN_HEAD_PAID_COLUMN = SCORE_AGGREGATE_COLUMNS.index("suspect_chain_head_paid")
CYCLE_LENGTH_COLUMN = SCORE_AGGREGATE_COLUMNS.index("suspect_ring")
GATHERER_COUNT_COLUMN = SCORE_AGGREGATE_COLUMNS.index("suspect_gatherers")
PAIR_SCORE_SUM_COLUMN = SCORE_AGGREGATE_COLUMNS.index("pair_suspicion")
JOINT_TOP_SCORE_COLUMN = SCORE_AGGREGATE_COLUMNS.index("both_ends_top_score")

# The fans, chains and cycles, which distinguish the typologies.
SHAPE_COLUMNS = tuple(
    name
    for name in SCORE_AGGREGATE_COLUMNS
    if name.startswith("suspect_") or name.endswith((LIST_SUMS[SHAPE_SUM_COLUMN], *FAN_STATISTICS))
)


class ScoreIndex(NamedTuple):
    """All edges with their scores, the lists of the high-score edges, and the time scale in seconds."""

    edges: Edges
    scores: Array
    outgoing: ScoredLists
    incoming: ScoredLists
    time_scale: int


def build_score_index(backend: Backend, edges: Edges, scores: Array, time_scale: int) -> ScoreIndex:
    """Index `edges`, which lie on the backend's device, by `scores`, one probability each. `time_scale` is seconds."""
    scores = backend.to_device(scores)
    outgoing, incoming = build_scored_lists(backend, edges, scores)
    return ScoreIndex(edges=edges, scores=scores, outgoing=outgoing, incoming=incoming, time_scale=time_scale)


def compute_score_aggregates(backend: Backend, index: ScoreIndex, rows: Array) -> Array:
    """Return the SCORE_AGGREGATE_COLUMNS of the row indices `rows`, as float32 on the backend's device."""
    output = backend.xp.zeros((len(rows), len(SCORE_AGGREGATE_COLUMNS)), np.float32)
    backend.launch_kernel(_write_score_aggregates, len(rows), index, backend.to_device(rows).astype(np.int32), output)
    return output


def _write_score_aggregates(task: int, index: ScoreIndex, rows: Array, output: Array) -> None:
    """Fill row `task` of `output`, which must hold zeros."""
    row = rows[task]
    output_row = output[task]
    payer = to_int64(index.edges.src[row])
    payee = to_int64(index.edges.dst[row])
    time = to_int64(index.edges.time[row])
    output_row[ROW_SCORE_COLUMN] = index.scores[row]
    for list_number in range(LIST_COUNT):
        account = payee if list_number == PAYEE_OUT_LIST or list_number == PAYEE_IN_LIST else payer
        is_incoming = list_number == PAYER_IN_LIST or list_number == PAYEE_IN_LIST
        sums = output_row[FIRST_LIST_SUM_COLUMN + list_number * SUMS_PER_LIST :]
        statistics = output_row[FIRST_LIST_STATISTIC_COLUMN + list_number * STATISTICS_PER_LIST :]
        _write_list_columns(index, is_incoming, account, time, sums, statistics)
    _write_chain_columns(index, payer, payee, time, index.edges.amount[row], output_row)
    output_row[PAIR_SCORE_SUM_COLUMN] = _sum_pair_scores(index, payer, payee, time) / FIXED_POINT_SCALE
    payer_top_score = max(_get_top_score(output_row, PAYER_OUT_LIST), _get_top_score(output_row, PAYER_IN_LIST))
    payee_top_score = max(_get_top_score(output_row, PAYEE_OUT_LIST), _get_top_score(output_row, PAYEE_IN_LIST))
    output_row[JOINT_TOP_SCORE_COLUMN] = min(payer_top_score, payee_top_score)


def _get_top_score(output_row: Array, list_number: int) -> float:
    return output_row[FIRST_LIST_STATISTIC_COLUMN + list_number * STATISTICS_PER_LIST + TOP_SCORE_COLUMN]


def _sum_pair_scores(index: ScoreIndex, payer: int, payee: int, time: int) -> int:
    """Return the fixed-point sum over the payer's recent outgoing entries that end at the payee."""
    begin, end = find_recent_entries(index.outgoing, payer, time - LONG_SCORE_WINDOW * index.time_scale, time)
    score_sum = to_int64(0)
    for entry in range(begin, end):
        score_sum += get_entry_score(index.outgoing, entry) if index.outgoing.neighbor[entry] == payee else 0
    return score_sum


def _write_list_columns(
    index: ScoreIndex, is_incoming: bool, account: int, time: int, sums: Array, statistics: Array
) -> None:
    """Write the LIST_SUMS and the LIST_STATISTICS of one of the account's two lists."""
    scored = index.incoming if is_incoming else index.outgoing
    statistics[OLDEST_AGE_COLUMN] = NO_HISTORY
    statistics[NEWEST_AGE_COLUMN] = NO_HISTORY
    statistics[NEIGHBORS_PAID_COLUMN] = NO_HISTORY
    statistics[NEIGHBORS_RECEIVED_COLUMN] = NO_HISTORY
    if scored.lists.start[account] == scored.lists.stop[account]:
        return
    burst_since = time - to_int64(BURST_SCORE_WINDOW * index.time_scale)
    shape_since = time - SHAPE_WINDOW * index.time_scale
    long_since = time - LONG_SCORE_WINDOW * index.time_scale
    sums[SHORT_SUM_COLUMN] = sum_scores(scored, account, time - index.time_scale, time) / FIXED_POINT_SCALE
    sums[SHAPE_SUM_COLUMN] = sum_scores(scored, account, shape_since, time) / FIXED_POINT_SCALE
    statistics[LONG_SUM_COLUMN] = sum_scores(scored, account, long_since, time) / FIXED_POINT_SCALE
    statistics[BURST_SUM_COLUMN] = sum_scores(scored, account, burst_since, time) / FIXED_POINT_SCALE

    weight_sum = to_int64(0)
    weighted_paid = to_int64(0)
    weighted_received = to_int64(0)
    begin, end = find_recent_entries(scored, account, long_since, time)
    for entry in range(begin, end):
        score = get_entry_score(scored, entry)
        statistics[TOP_SCORE_COLUMN] = max(statistics[TOP_SCORE_COLUMN], score / FIXED_POINT_SCALE)
        if scored.lists.time[entry] >= shape_since:
            age = time - scored.lists.time[entry]
            statistics[OLDEST_AGE_COLUMN] = max(statistics[OLDEST_AGE_COLUMN], age)
            statistics[NEWEST_AGE_COLUMN] = age
            # The entry's own edge is in the neighbor's lists too, but adds no information about the neighbor.
            neighbor = to_int64(scored.neighbor[entry])
            is_self_loop = neighbor == account
            paid = sum_scores(index.outgoing, neighbor, shape_since, time)
            received = sum_scores(index.incoming, neighbor, shape_since, time)
            weighted_paid += score * (paid - (score if is_self_loop or is_incoming else 0))
            weighted_received += score * (received - (score if is_self_loop or not is_incoming else 0))
            weight_sum += score
    if weight_sum:
        statistics[NEIGHBORS_PAID_COLUMN] = weighted_paid / weight_sum / FIXED_POINT_SCALE
        statistics[NEIGHBORS_RECEIVED_COLUMN] = weighted_received / weight_sum / FIXED_POINT_SCALE


def _write_chain_columns(
    index: ScoreIndex, payer: int, payee: int, time: int, amount: float, output_row: Array
) -> None:
    """Follow edges backward from the payer, from each account to the one that last paid it before that."""
    incoming = index.incoming
    since = time - SHAPE_WINDOW * index.time_scale
    output_row[CHAIN_AGE_COLUMN] = NO_HISTORY
    output_row[CHAIN_AMOUNT_RATIO_COLUMN] = NO_HISTORY
    output_row[CHAIN_HEAD_PAID_COLUMN] = NO_HISTORY
    entry = find_last_entry(incoming, payer, since, time)
    if entry == NO_SCORED_ENTRY:
        return
    source = to_int64(incoming.neighbor[entry])
    output_row[GATHERER_COUNT_COLUMN] = _count_gatherers(incoming, source, payer, payee, since, time)
    for length in range(1, MAX_SCORED_CHAIN_LENGTH + 1):
        head = to_int64(incoming.neighbor[entry])
        head_time = to_int64(incoming.lists.time[entry])
        output_row[CHAIN_LENGTH_COLUMN] = length
        output_row[CHAIN_AGE_COLUMN] = time - head_time
        output_row[CHAIN_AMOUNT_RATIO_COLUMN] = (1 + amount) / (1 + incoming.lists.amount[entry])
        output_row[CHAIN_HEAD_PAID_COLUMN] = sum_scores(index.outgoing, head, since, time) / FIXED_POINT_SCALE
        if head == payee and output_row[CYCLE_LENGTH_COLUMN] == 0:
            output_row[CYCLE_LENGTH_COLUMN] = length + 1
        entry = find_last_entry(incoming, head, since, head_time)
        if entry == NO_SCORED_ENTRY:
            break


def _count_gatherers(incoming: ScoredLists, source: int, payer: int, payee: int, since: int, until: int) -> int:
    """Count the payee's recent entries from other payers that `source` paid last, as in a scatter-gather."""
    count = 0
    begin, end = find_recent_entries(incoming, payee, since, until)
    for entry in range(begin, end):
        other_payer = to_int64(incoming.neighbor[entry])
        if other_payer != payer:
            last_entry = find_last_entry(incoming, other_payer, since, until)
            if last_entry != NO_SCORED_ENTRY and incoming.neighbor[last_entry] == source:
                count += 1
    return count
