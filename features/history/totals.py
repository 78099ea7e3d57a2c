"""Running totals along flagged lists: what an account or pair had paid and received strictly before any entry.

A task processes a fixed range of entries, whichever lists they belong to, so that no thread processes a hub alone. To
start inside a long list, it loads the totals at the last multiple of CHECKPOINT_INTERVAL entries and adds the rest.
Checkpoints count from each list's start, so no rounding depends on other lists, later rows or the task ranges.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from amlbase.core.backend import Array, Backend, prefetch, to_int64
from amlbase.features.history.flagged_lists import DIRECTION_FLAG, NEW_PAIR_FLAG, SELF_LOOP_FLAG, FlaggedLists
from amlbase.features.temporal_index import AdjacencyLists, find_first_tie

CHECKPOINT_INTERVAL = 1_024  # in entries
HISTORY_ENTRIES_PER_TASK = 512
OUTPUT_PREFETCH_DISTANCE = 6  # in entries
MIN_OUTPUT_BLOCK_ROW_COUNT = 2_000_000
MAX_OUTPUT_BLOCK_COUNT = 8  # each block adds up the earlier entries of its accounts again

# The float64 fields of one direction's totals. The decayed ones come first, and are as of LAST_TIME: a count and a sum
# for each decay level, whose time constant is a quarter of the previous level's, then the new neighbors at level 0.
DECAY_LEVEL_COUNT = 3
FIELDS_PER_DECAY_LEVEL = 2
DECAYED_COUNT, DECAYED_SUM = range(FIELDS_PER_DECAY_LEVEL)
DECAYED_NEW_NEIGHBOR_COUNT = FIELDS_PER_DECAY_LEVEL * DECAY_LEVEL_COUNT
(
    PAYMENT_COUNT,  # this field and those up to LOG_SQUARE_SUM are additive
    NEIGHBOR_COUNT,
    DISTINCT_TIME_COUNT,
    AMOUNT_SUM,
    LOG_SUM,  # of log(1 + amount)
    LOG_SQUARE_SUM,
    SMALLEST_AMOUNT,
    LARGEST_AMOUNT,
    FIRST_TIME,
    LAST_TIME,
    LAST_AMOUNT,  # the sum over the rows at LAST_TIME
    TOTALS_FIELD_COUNT,
) = range(DECAYED_NEW_NEIGHBOR_COUNT + 1, DECAYED_NEW_NEIGHBOR_COUNT + 13)


class RunningTotals(NamedTuple):
    """Flagged lists with their checkpoints. Totals have the shape (2 directions, TOTALS_FIELD_COUNT).

    Attributes:
        time_constant: That of decay level 0, in seconds.
        checkpoints: Totals per slot. Those before entry `end` are in slot `(end - 1) // CHECKPOINT_INTERVAL`.
        task_states: Scratch totals per task.
    """

    lists: AdjacencyLists
    flags: Array
    time_constant: float
    checkpoints: Array
    task_states: Array


def build_running_totals(backend: Backend, flagged_lists: FlaggedLists, time_constant: float) -> RunningTotals:
    """Compute the checkpoints of non-empty `flagged_lists`. `time_constant` is the longest decay's, in seconds."""
    lists, flags = flagged_lists
    entry_count = len(lists.position)
    slot_count = entry_count // CHECKPOINT_INTERVAL + 1
    task_count = -(-entry_count // HISTORY_ENTRIES_PER_TASK)
    totals = RunningTotals(
        lists=lists,
        flags=flags,
        time_constant=float(time_constant),
        checkpoints=backend.xp.zeros((slot_count, 2, TOTALS_FIELD_COUNT)),
        task_states=backend.xp.empty((task_count, 2, TOTALS_FIELD_COUNT)),
    )
    backend.launch_kernel(_sum_segment, slot_count, totals, task_cost=CHECKPOINT_INTERVAL // 8)
    max_segment_count = int((lists.stop - lists.start[:-1]).max()) // CHECKPOINT_INTERVAL
    for level in range(max(max_segment_count - 1, 0).bit_length()):  # Sklansky's prefix scan, in place
        backend.launch_kernel(_scan_checkpoint, slot_count, totals, level)
    return totals


def split_output_blocks(row_count: int) -> Iterator[tuple[int, int]]:
    """Return the `(start, stop)` row ranges in which a family's columns are computed."""
    block_count = min(-(-row_count // MIN_OUTPUT_BLOCK_ROW_COUNT), MAX_OUTPUT_BLOCK_COUNT)
    return pairwise(row_count * block // max(block_count, 1) for block in range(block_count + 1))


def get_task_range(task: int, totals: RunningTotals) -> tuple[int, int]:
    """Kernel helper: return the range `[begin, end)` of the task's entries."""
    begin = to_int64(task) * HISTORY_ENTRIES_PER_TASK
    return begin, min(begin + HISTORY_ENTRIES_PER_TASK, len(totals.flags))


def advance_state(totals: RunningTotals, entry: int, cursor: int, state: Array) -> int:
    """Kernel helper: set `state` to the totals strictly before the entry's time, and return the new cursor.

    On entry `state` holds the totals before the entry `cursor`. A task's first call passes -1.
    """
    start = to_int64(totals.lists.start[totals.lists.vertex[entry]])
    end = find_first_tie(totals.lists, entry)
    checkpoint = end - (end - start) % CHECKPOINT_INTERVAL
    if cursor < checkpoint:
        cursor = checkpoint
        slot = (checkpoint - 1) // CHECKPOINT_INTERVAL
        for direction in range(2):
            for field in range(TOTALS_FIELD_COUNT):
                state[direction, field] = totals.checkpoints[slot, direction, field] if checkpoint > start else 0
    for earlier_entry in range(cursor, end):
        _add_entry(totals, earlier_entry, state)
    return end


def prefetch_output(totals: RunningTotals, entry: int, first_row: int, column: int, width: int, output: Array) -> None:
    """Kernel helper: prefetch the output of a later entry. The payer's `width` columns start at `column`.

    The payee's columns follow them. Row 0 of `output` is row `first_row`.
    """
    later_entry = min(entry + OUTPUT_PREFETCH_DISTANCE, len(totals.flags) - 1)
    row = totals.lists.position[later_entry] - first_row
    if 0 <= row < len(output):
        for offset in (0, width // 2, width - 1):
            prefetch(output, row, column + (totals.flags[later_entry] & DIRECTION_FLAG) * width + offset)


def compute_decay_factor(total: Array, time: float, time_constant: float) -> float:
    """Kernel helper: return the factor by which the level-0 fields of `total` decay from its LAST_TIME to `time`."""
    if total[PAYMENT_COUNT] and total[LAST_TIME] < time:
        return math.exp((total[LAST_TIME] - time) / time_constant)
    return 1.0


def to_next_decay_level(factor: float) -> float:
    """Kernel helper: return the decay factor for a quarter of the time constant, which is the fourth power."""
    return (factor * factor) * (factor * factor)


def _sum_segment(slot: int, totals: RunningTotals) -> None:
    """Add up the segment whose last entry lies in this slot, if there is one."""
    start, segment = _find_segment(totals.lists, to_int64(slot))
    if segment >= 0:
        for entry in range(start + segment * CHECKPOINT_INTERVAL, start + (segment + 1) * CHECKPOINT_INTERVAL):
            _add_entry(totals, entry, totals.checkpoints[slot])


def _scan_checkpoint(slot: int, totals: RunningTotals, level: int) -> None:
    segment = _find_segment(totals.lists, to_int64(slot))[1]
    if segment >= 0 and (segment >> level) & 1:
        earlier_slot = slot - (segment & ((1 << level) - 1)) - 1
        for direction in range(2):
            total = totals.checkpoints[slot, direction]
            _add_earlier_total(total, totals.checkpoints[earlier_slot, direction], totals.time_constant)


def _find_segment(lists: AdjacencyLists, slot: int) -> tuple[int, int]:
    """Return a list's start, and the number of its segment that ends in the slot, or -1 if none does.

    A segment is CHECKPOINT_INTERVAL consecutive entries of one list. One that ends in a slot covers its start.
    """
    vertex = lists.vertex[min(slot * CHECKPOINT_INTERVAL, len(lists.vertex) - 1)]
    start = to_int64(lists.start[vertex])
    segment = (slot * CHECKPOINT_INTERVAL - start) // CHECKPOINT_INTERVAL
    is_complete = start + (segment + 1) * CHECKPOINT_INTERVAL <= lists.stop[vertex]
    return start, segment if is_complete else to_int64(-1)


def _add_entry(totals: RunningTotals, entry: int, state: Array) -> None:
    flags = totals.flags[entry]
    if flags & SELF_LOOP_FLAG:
        return
    total = state[flags & DIRECTION_FLAG]
    time = float(totals.lists.time[entry])
    amount = totals.lists.amount[entry]
    log_amount = math.log(1 + amount)
    new_neighbor_count = 1.0 if flags & NEW_PAIR_FLAG else 0.0
    factor = compute_decay_factor(total, time, totals.time_constant)
    total[DECAYED_NEW_NEIGHBOR_COUNT] = total[DECAYED_NEW_NEIGHBOR_COUNT] * factor + new_neighbor_count
    for level in range(DECAY_LEVEL_COUNT):
        offset = FIELDS_PER_DECAY_LEVEL * level
        total[offset + DECAYED_COUNT] = total[offset + DECAYED_COUNT] * factor + 1
        total[offset + DECAYED_SUM] = total[offset + DECAYED_SUM] * factor + amount
        factor = to_next_decay_level(factor)
    if total[PAYMENT_COUNT] == 0:
        total[SMALLEST_AMOUNT] = amount
        total[FIRST_TIME] = time
    is_tied = total[PAYMENT_COUNT] > 0 and total[LAST_TIME] == time
    total[PAYMENT_COUNT] += 1
    total[NEIGHBOR_COUNT] += new_neighbor_count
    total[DISTINCT_TIME_COUNT] += 0.0 if is_tied else 1.0
    total[AMOUNT_SUM] += amount
    total[LOG_SUM] += log_amount
    total[LOG_SQUARE_SUM] += log_amount * log_amount
    total[SMALLEST_AMOUNT] = min(total[SMALLEST_AMOUNT], amount)
    total[LARGEST_AMOUNT] = max(total[LARGEST_AMOUNT], amount)
    total[LAST_TIME] = time
    total[LAST_AMOUNT] = amount + (total[LAST_AMOUNT] if is_tied else 0.0)


def _add_earlier_total(total: Array, earlier: Array, time_constant: float) -> None:
    """Merge into `total` the totals `earlier` of the entries that directly precede its own."""
    if earlier[PAYMENT_COUNT] == 0:
        return
    if total[PAYMENT_COUNT] == 0:
        for field in range(TOTALS_FIELD_COUNT):
            total[field] = earlier[field]
        return
    factor = compute_decay_factor(earlier, total[LAST_TIME], time_constant)
    total[DECAYED_NEW_NEIGHBOR_COUNT] += earlier[DECAYED_NEW_NEIGHBOR_COUNT] * factor
    for level in range(DECAY_LEVEL_COUNT):
        offset = FIELDS_PER_DECAY_LEVEL * level
        total[offset + DECAYED_COUNT] += earlier[offset + DECAYED_COUNT] * factor
        total[offset + DECAYED_SUM] += earlier[offset + DECAYED_SUM] * factor
        factor = to_next_decay_level(factor)
    for field in range(PAYMENT_COUNT, LOG_SQUARE_SUM + 1):
        total[field] += earlier[field]
    total[SMALLEST_AMOUNT] = min(total[SMALLEST_AMOUNT], earlier[SMALLEST_AMOUNT])
    total[LARGEST_AMOUNT] = max(total[LARGEST_AMOUNT], earlier[LARGEST_AMOUNT])
    if earlier[LAST_TIME] == total[FIRST_TIME]:
        total[DISTINCT_TIME_COUNT] -= 1
    if earlier[LAST_TIME] == total[LAST_TIME]:
        total[LAST_AMOUNT] += earlier[LAST_AMOUNT]
    total[FIRST_TIME] = earlier[FIRST_TIME]
