"""The account columns of the `history` family: the recent activity of a row's payer and payee.

A self-loop counts toward its account's age, and toward no other column here.
"""

import math
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, find_lower_bound, to_int64
from amlbase.features.history.flagged_lists import (
    DIRECTION_FLAG,
    INCOMING_DIRECTION,
    NO_HISTORY,
    OUTGOING_DIRECTION,
    SELF_LOOP_FLAG,
    FlaggedLists,
)
from amlbase.features.history.totals import (
    DECAY_LEVEL_COUNT,
    DECAYED_COUNT,
    DECAYED_NEW_NEIGHBOR_COUNT,
    DECAYED_SUM,
    FIELDS_PER_DECAY_LEVEL,
    HISTORY_ENTRIES_PER_TASK,
    LAST_AMOUNT,
    LAST_TIME,
    LOG_SQUARE_SUM,
    LOG_SUM,
    NEIGHBOR_COUNT,
    PAYMENT_COUNT,
    RunningTotals,
    advance_state,
    compute_decay_factor,
    get_task_range,
    prefetch_output,
    to_next_decay_level,
)
from amlbase.features.temporal_index import AdjacencyLists, find_first_tie, sort_rows

# In time scales, about the duration of a laundering pattern. Column names give the hours at a time scale of one day.
MAX_TIME_CONSTANT = 4
# Without caps, these values would grow over the dataset's period and reveal the date.
MAX_PARTNER_COUNT = 32
MAX_HISTORY_AGE = 2  # in time scales
MAX_IDLE_TIME = 4  # in time scales
LOG_VARIANCE_OFFSET = 0.25  # keeps the z-score finite for an account whose amounts are all equal

DIRECTION_STATISTICS = (
    "count_96h",
    "value_96h",
    "count_24h",
    "value_24h",
    "count_6h",
    "value_6h",
    "new_partners_96h",
    "partners",
    "idle",
    "format_share",
)
COLUMNS_PER_DIRECTION = len(DIRECTION_STATISTICS)
DECAYED_COUNT_COLUMN = DIRECTION_STATISTICS.index("count_96h")
DECAYED_SUM_COLUMN = DIRECTION_STATISTICS.index("value_96h")
COLUMNS_PER_DECAY_LEVEL = DIRECTION_STATISTICS.index("count_24h") - DECAYED_COUNT_COLUMN
NEW_PARTNERS_COLUMN = DIRECTION_STATISTICS.index("new_partners_96h")
PARTNERS_COLUMN = DIRECTION_STATISTICS.index("partners")
ACCOUNT_IDLE_COLUMN = DIRECTION_STATISTICS.index("idle")
FORMAT_FRACTION_COLUMN = DIRECTION_STATISTICS.index("format_share")

ACCOUNT_STATISTICS = (
    *(f"{direction}_{name}" for direction in ("out", "in") for name in DIRECTION_STATISTICS),
    "age",
    "value_vs_habit",
    "value_vs_received",
    "value_vs_last_received",
)
COLUMNS_PER_ACCOUNT = len(ACCOUNT_STATISTICS)
ACCOUNT_AGE_COLUMN = ACCOUNT_STATISTICS.index("age")
Z_SCORE_COLUMN = ACCOUNT_STATISTICS.index("value_vs_habit")
VS_RECEIVED_COLUMN = ACCOUNT_STATISTICS.index("value_vs_received")
VS_LAST_RECEIVED_COLUMN = ACCOUNT_STATISTICS.index("value_vs_last_received")

ACCOUNT_COLUMNS = tuple(f"{endpoint}_{name}" for endpoint in ("payer", "payee") for name in ACCOUNT_STATISTICS)


class _FormatOrder(NamedTuple):
    """The entries of the accounts' lists, sorted stably by payment format."""

    formats: Array
    entries: Array
    prefix_counts: Array  # (2 directions, entry_count + 1): the entries before each rank, without self-loops


def count_same_format_rows(backend: Backend, accounts: FlaggedLists, formats: Array) -> Array:
    """Return per entry and direction the account's strictly earlier rows in the format of the entry's row.

    `formats` has one code per row. The result is int32, of shape (entry_count, 2).
    """
    xp = backend.xp
    entry_count = len(accounts.flags)
    sorted_formats, entries = sort_rows(backend, formats.take(accounts.lists.position))
    format_order = _FormatOrder(sorted_formats, entries, prefix_counts=xp.zeros((2, entry_count + 1), np.int32))
    directions = accounts.flags.take(entries) & np.uint8(DIRECTION_FLAG | SELF_LOOP_FLAG)
    for direction in (OUTGOING_DIRECTION, INCOMING_DIRECTION):
        xp.cumsum(directions == direction, dtype=np.int32, out=format_order.prefix_counts[direction, 1:])
    counts = xp.empty((entry_count, 2), np.int32)
    backend.launch_kernel(_count_same_format, entry_count, accounts.lists, format_order, counts)
    return counts


def write_account_columns(
    backend: Backend,
    totals: RunningTotals,
    same_format_counts: Array,
    time_scale: int,
    first_row: int,
    column: int,
    output: Array,
) -> None:
    """Write the ACCOUNT_COLUMNS into `output` from `column` on. Row 0 of `output` is row `first_row`."""
    arguments = (totals, same_format_counts, time_scale, first_row, column, output)
    backend.launch_kernel(_write_account_rows, len(totals.task_states), *arguments, task_cost=HISTORY_ENTRIES_PER_TASK)


def _count_same_format(rank: int, lists: AdjacencyLists, format_order: _FormatOrder, counts: Array) -> None:
    entry = to_int64(format_order.entries[rank])
    start = to_int64(lists.start[lists.vertex[entry]])
    first_tie = find_first_tie(lists, entry)
    end = to_int64(rank)
    begin = max(end - (entry - start), 0)  # the account has no more earlier entries than this, in any format
    if format_order.formats[begin] != format_order.formats[end]:
        begin = find_lower_bound(format_order.formats, begin, end, to_int64(format_order.formats[end]))
    begin = find_lower_bound(format_order.entries, begin, end, start)
    if first_tie < entry:
        end = find_lower_bound(format_order.entries, begin, end, first_tie)
    prefix_counts = format_order.prefix_counts
    for direction in range(2):
        counts[entry, direction] = prefix_counts[direction, end] - prefix_counts[direction, begin]


def _write_account_rows(
    task: int,
    totals: RunningTotals,
    same_format_counts: Array,
    time_scale: int,
    first_row: int,
    column: int,
    output: Array,
) -> None:
    state = totals.task_states[task]
    cursor = to_int64(-1)
    begin, end = get_task_range(task, totals)
    for entry in range(begin, end):
        prefetch_output(totals, entry, first_row, column, to_int64(COLUMNS_PER_ACCOUNT), output)
        row = totals.lists.position[entry] - first_row
        if 0 <= row < len(output):
            cursor = advance_state(totals, entry, cursor, state)
            output_row = output[row, column + (totals.flags[entry] & DIRECTION_FLAG) * COLUMNS_PER_ACCOUNT :]
            _write_account_statistics(totals, entry, state, same_format_counts[entry], time_scale, output_row)


def _write_account_statistics(
    totals: RunningTotals, entry: int, state: Array, same_format_counts: Array, time_scale: int, output_row: Array
) -> None:
    lists = totals.lists
    time = float(lists.time[entry])
    amount = lists.amount[entry]
    for direction in range(2):
        total = state[direction]
        factor = compute_decay_factor(total, time, totals.time_constant)
        columns = output_row[direction * COLUMNS_PER_DIRECTION :]
        _write_direction_statistics(total, time, factor, same_format_counts[direction], time_scale, columns)
        if direction == INCOMING_DIRECTION:
            output_row[VS_RECEIVED_COLUMN] = (1 + amount) / (1 + total[DECAYED_SUM] * factor)

    age = time - lists.time[lists.start[lists.vertex[entry]]]
    output_row[ACCOUNT_AGE_COLUMN] = min(age, MAX_HISTORY_AGE * time_scale) if age else NO_HISTORY
    output_row[Z_SCORE_COLUMN] = _compute_z_score(state[totals.flags[entry] & DIRECTION_FLAG], amount)
    incoming = state[INCOMING_DIRECTION]
    has_received = incoming[PAYMENT_COUNT] > 0
    output_row[VS_LAST_RECEIVED_COLUMN] = (1 + amount) / (1 + incoming[LAST_AMOUNT]) if has_received else NO_HISTORY


def _write_direction_statistics(
    total: Array, time: float, factor: float, same_format_count: int, time_scale: int, columns: Array
) -> None:
    """Write the DIRECTION_STATISTICS. `factor` is the decay of `total` until `time`, at level 0."""
    columns[NEW_PARTNERS_COLUMN] = total[DECAYED_NEW_NEIGHBOR_COUNT] * factor
    for level in range(DECAY_LEVEL_COUNT):
        column_offset = COLUMNS_PER_DECAY_LEVEL * level
        field_offset = FIELDS_PER_DECAY_LEVEL * level
        columns[column_offset + DECAYED_COUNT_COLUMN] = total[field_offset + DECAYED_COUNT] * factor
        columns[column_offset + DECAYED_SUM_COLUMN] = total[field_offset + DECAYED_SUM] * factor
        factor = to_next_decay_level(factor)
    row_count = total[PAYMENT_COUNT]
    columns[PARTNERS_COLUMN] = min(total[NEIGHBOR_COUNT], MAX_PARTNER_COUNT)
    columns[ACCOUNT_IDLE_COLUMN] = min(time - total[LAST_TIME], MAX_IDLE_TIME * time_scale) if row_count else NO_HISTORY
    columns[FORMAT_FRACTION_COLUMN] = same_format_count / row_count if row_count else NO_HISTORY


def _compute_z_score(total: Array, amount: float) -> float:
    """Return the z-score of log(1 + amount) among the rows of `total`, or 0 if there are none."""
    row_count = total[PAYMENT_COUNT]
    if row_count == 0:
        return 0.0
    mean = total[LOG_SUM] / row_count
    std = math.sqrt(total[LOG_SQUARE_SUM] / row_count - mean * mean + LOG_VARIANCE_OFFSET)
    return (math.log(1 + amount) - mean) / std
