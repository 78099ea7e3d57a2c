"""The `habits` family: expanding-window statistics of the pair, the payer and the payee, and the row's ratios to them.

No statistic is capped or windowed. Counts are given as rates or fractions, which do not grow over the dataset's period.
"""

import math

import numpy as np

from amlbase.core.backend import Array, Backend, to_int64
from amlbase.features.edges import Edges
from amlbase.features.family import FeatureContext, FeatureFamily, RowBlocks
from amlbase.features.history.flagged_lists import (
    DIRECTION_FLAG,
    NO_HISTORY,
    build_account_lists,
    build_pair_lists,
    choose_history_backend,
    to_device_edges,
)
from amlbase.features.history.totals import (
    AMOUNT_SUM,
    DECAY_LEVEL_COUNT,
    DECAYED_COUNT,
    DISTINCT_TIME_COUNT,
    FIELDS_PER_DECAY_LEVEL,
    FIRST_TIME,
    HISTORY_ENTRIES_PER_TASK,
    LARGEST_AMOUNT,
    LAST_AMOUNT,
    LOG_SQUARE_SUM,
    LOG_SUM,
    NEIGHBOR_COUNT,
    PAYMENT_COUNT,
    SMALLEST_AMOUNT,
    RunningTotals,
    advance_state,
    build_running_totals,
    compute_decay_factor,
    get_task_range,
    prefetch_output,
    split_output_blocks,
    to_next_decay_level,
)
from amlbase.features.temporal_index import sort_rows
from amlbase.ledger import Transactions

BURST_TIME_CONSTANT = 1 / 16  # of `burst_long`, in time scales

PROFILE_STATISTICS = ("mean", "spread", "smallest", "largest", "wait", "rows_per_time")
COMPARISON_STATISTICS = (
    "typical",
    "value_vs_mean",
    "value_vs_typical",
    "value_vs_smallest",
    "value_vs_largest",
    "value_vs_last",
    "burst_long",
    "burst_medium",
    "burst_short",
)
# An account has all of these in the row's direction. A pair has all but the last two, and the opposite direction has
# only the profile. The column constants below therefore index all three.
HABIT_STATISTICS = (*PROFILE_STATISTICS, *COMPARISON_STATISTICS, "new_partner_share", "pair_share")
MEAN_AMOUNT_COLUMN = HABIT_STATISTICS.index("mean")
LOG_STD_COLUMN = HABIT_STATISTICS.index("spread")
SMALLEST_AMOUNT_COLUMN = HABIT_STATISTICS.index("smallest")
LARGEST_AMOUNT_COLUMN = HABIT_STATISTICS.index("largest")
MEAN_INTERVAL_COLUMN = HABIT_STATISTICS.index("wait")
ROWS_PER_TIME_COLUMN = HABIT_STATISTICS.index("rows_per_time")
GEOMETRIC_MEAN_COLUMN = HABIT_STATISTICS.index("typical")
VS_MEAN_COLUMN = HABIT_STATISTICS.index("value_vs_mean")
VS_GEOMETRIC_MEAN_COLUMN = HABIT_STATISTICS.index("value_vs_typical")
VS_SMALLEST_COLUMN = HABIT_STATISTICS.index("value_vs_smallest")
VS_LARGEST_COLUMN = HABIT_STATISTICS.index("value_vs_largest")
VS_LAST_COLUMN = HABIT_STATISTICS.index("value_vs_last")
FIRST_BURST_COLUMN = HABIT_STATISTICS.index("burst_long")
NEW_PARTNER_FRACTION_COLUMN = HABIT_STATISTICS.index("new_partner_share")
PAIR_FRACTION_COLUMN = HABIT_STATISTICS.index("pair_share")

HABIT_COLUMNS = (
    *(f"pair_{name}" for name in (*PROFILE_STATISTICS, *COMPARISON_STATISTICS)),
    *(f"payer_out_{name}" for name in HABIT_STATISTICS),
    *(f"payer_in_{name}" for name in PROFILE_STATISTICS),
    *(f"payee_in_{name}" for name in HABIT_STATISTICS),
    *(f"payee_out_{name}" for name in PROFILE_STATISTICS),
)
PROFILE_WIDTH = len(PROFILE_STATISTICS)
PAIR_HABITS_WIDTH = PROFILE_WIDTH + len(COMPARISON_STATISTICS)
ROW_DIRECTION_WIDTH = len(HABIT_STATISTICS)
ACCOUNT_HABITS_WIDTH = ROW_DIRECTION_WIDTH + PROFILE_WIDTH


def create_habits_family(context: FeatureContext) -> FeatureFamily:
    """Return the family of the HABIT_COLUMNS. They use no label, and only the row and strictly earlier rows."""

    def compute_blocks(rows: Transactions) -> RowBlocks:
        backend = choose_history_backend(context, len(rows))
        return _compute_habit_blocks(backend, to_device_edges(backend, rows, context.encoding), context.time_scale)

    settings = {"time_scale": context.time_scale, "rates": context.encoding.rates}
    return FeatureFamily(name="habits", columns=HABIT_COLUMNS, compute=compute_blocks, settings=settings)


def _compute_habit_blocks(backend: Backend, edges: Edges, time_scale: int) -> RowBlocks:
    if len(edges.src) == 0:
        return
    xp = backend.xp
    time_constant = BURST_TIME_CONSTANT * time_scale
    time_order = sort_rows(backend, edges.time)[1]
    pair_totals = build_running_totals(backend, build_pair_lists(backend, edges, time_order), time_constant)
    account_lists = build_account_lists(backend, edges, time_order, pair_totals.lists)
    account_totals = build_running_totals(backend, account_lists, time_constant)
    for start, stop in split_output_blocks(len(time_order)):
        output = xp.empty((stop - start, len(HABIT_COLUMNS)), np.float32)
        pair_row_counts = xp.empty(stop - start, np.int32)
        for totals in (pair_totals, account_totals):  # the pairs come first, because they fill `pair_row_counts`
            arguments = (totals, totals is pair_totals, start, pair_row_counts, output)
            task_count = len(totals.task_states)
            backend.launch_kernel(_write_habit_rows, task_count, *arguments, task_cost=HISTORY_ENTRIES_PER_TASK)
        yield xp.arange(start, stop), output
        del output  # otherwise it stays allocated together with the next block


def _write_habit_rows(
    task: int, totals: RunningTotals, is_pair_index: bool, first_row: int, pair_row_counts: Array, output: Array
) -> None:
    """Write the columns of the pairs or of the accounts. Row 0 of `output` is row `first_row`."""
    state = totals.task_states[task]
    cursor = to_int64(-1)
    column = to_int64(0 if is_pair_index else PAIR_HABITS_WIDTH)
    width = to_int64(PAIR_HABITS_WIDTH if is_pair_index else ACCOUNT_HABITS_WIDTH)
    begin, end = get_task_range(task, totals)
    for entry in range(begin, end):
        prefetch_output(totals, entry, first_row, column, width, output)
        row = totals.lists.position[entry] - first_row
        if not 0 <= row < len(output):
            continue
        cursor = advance_state(totals, entry, cursor, state)
        direction = totals.flags[entry] & DIRECTION_FLAG
        total = state[direction]
        time = float(totals.lists.time[entry])
        columns = output[row, column + direction * width :]
        _write_profile(total, time, columns)
        _write_comparisons(total, time, totals.lists.amount[entry], totals.time_constant, columns)
        if is_pair_index:
            pair_row_counts[row] = total[PAYMENT_COUNT]
        else:
            _write_fractions(total, pair_row_counts[row], columns)
            _write_profile(state[1 - direction], time, columns[ROW_DIRECTION_WIDTH:])


def _write_profile(total: Array, time: float, columns: Array) -> None:
    row_count = total[PAYMENT_COUNT]
    if row_count == 0:
        for column in range(PROFILE_WIDTH):
            columns[column] = NO_HISTORY
        return
    # For equal amounts the difference below would be rounding noise, and trees would split on it.
    variance = 0.0
    if total[SMALLEST_AMOUNT] < total[LARGEST_AMOUNT]:
        variance = total[LOG_SQUARE_SUM] / row_count - (total[LOG_SUM] / row_count) ** 2
    columns[MEAN_AMOUNT_COLUMN] = total[AMOUNT_SUM] / row_count
    columns[LOG_STD_COLUMN] = math.sqrt(max(variance, 0.0))
    columns[SMALLEST_AMOUNT_COLUMN] = total[SMALLEST_AMOUNT]
    columns[LARGEST_AMOUNT_COLUMN] = total[LARGEST_AMOUNT]
    columns[MEAN_INTERVAL_COLUMN] = (time - total[FIRST_TIME]) / row_count
    columns[ROWS_PER_TIME_COLUMN] = row_count / total[DISTINCT_TIME_COUNT]


def _write_comparisons(total: Array, time: float, amount: float, time_constant: float, columns: Array) -> None:
    row_count = total[PAYMENT_COUNT]
    if row_count == 0:
        for column in range(PROFILE_WIDTH, PAIR_HABITS_WIDTH):
            columns[column] = NO_HISTORY
        return
    geometric_mean = math.exp(total[LOG_SUM] / row_count)  # of 1 + amount
    columns[GEOMETRIC_MEAN_COLUMN] = geometric_mean - 1
    columns[VS_MEAN_COLUMN] = (1 + amount) / (1 + total[AMOUNT_SUM] / row_count)
    columns[VS_GEOMETRIC_MEAN_COLUMN] = (1 + amount) / geometric_mean
    columns[VS_SMALLEST_COLUMN] = (1 + amount) / (1 + total[SMALLEST_AMOUNT])
    columns[VS_LARGEST_COLUMN] = (1 + amount) / (1 + total[LARGEST_AMOUNT])
    columns[VS_LAST_COLUMN] = (1 + amount) / (1 + total[LAST_AMOUNT])
    factor = compute_decay_factor(total, time, time_constant)
    for level in range(DECAY_LEVEL_COUNT):
        columns[FIRST_BURST_COLUMN + level] = total[FIELDS_PER_DECAY_LEVEL * level + DECAYED_COUNT] * factor
        factor = to_next_decay_level(factor)


def _write_fractions(total: Array, pair_row_count: int, columns: Array) -> None:
    row_count = total[PAYMENT_COUNT]
    columns[NEW_PARTNER_FRACTION_COLUMN] = total[NEIGHBOR_COUNT] / row_count if row_count else NO_HISTORY
    # An account's totals exclude self-loops, so the rows of a self-loop's pair can outnumber them.
    columns[PAIR_FRACTION_COLUMN] = min(pair_row_count / row_count, 1.0) if row_count else NO_HISTORY
