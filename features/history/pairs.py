"""The pair columns of the `history` family: the earlier rows between a row's two accounts, in either direction."""

from amlbase.core.backend import Array, Backend, find_lower_bound, prefetch, to_int64
from amlbase.features.history.accounts import MAX_HISTORY_AGE, MAX_IDLE_TIME
from amlbase.features.history.flagged_lists import NO_HISTORY
from amlbase.features.history.totals import OUTPUT_PREFETCH_DISTANCE
from amlbase.features.temporal_index import NO_REVERSE_PAIR, AdjacencyLists, find_first_tie

MAX_PAIR_ROW_COUNT = 8  # without a cap, the count would grow over the dataset's period and reveal the date

PAIR_STATISTICS = ("count", "age", "idle")
PAIR_COUNT_COLUMN = PAIR_STATISTICS.index("count")
PAIR_AGE_COLUMN = PAIR_STATISTICS.index("age")
PAIR_IDLE_COLUMN = PAIR_STATISTICS.index("idle")
PAIR_COLUMNS = tuple(f"{pair}_{name}" for pair in ("pair", "reverse_pair") for name in PAIR_STATISTICS)
FIRST_REVERSE_PAIR_COLUMN = PAIR_COLUMNS.index(f"reverse_pair_{PAIR_STATISTICS[0]}")


def write_pair_columns(
    backend: Backend,
    pairs: AdjacencyLists,
    reverse_pairs: Array,
    time_scale: int,
    first_row: int,
    column: int,
    output: Array,
) -> None:
    """Write the PAIR_COLUMNS into `output` from `column` on. Row 0 of `output` is row `first_row`."""
    arguments = (pairs, reverse_pairs, time_scale, first_row, column, output)
    backend.launch_kernel(_write_pair_row, len(pairs.position), *arguments)


def _write_pair_row(
    entry: int, pairs: AdjacencyLists, reverse_pairs: Array, time_scale: int, first_row: int, column: int, output: Array
) -> None:
    later_row = pairs.position[min(entry + OUTPUT_PREFETCH_DISTANCE, len(pairs.position) - 1)] - first_row
    if 0 <= later_row < len(output):
        prefetch(output, later_row, column)
    row = pairs.position[entry] - first_row
    if not 0 <= row < len(output):
        return
    time = to_int64(pairs.time[entry])
    pair = pairs.vertex[entry]
    begin = to_int64(pairs.start[pair])
    _write_pair_statistics(pairs, begin, find_first_tie(pairs, entry), time, time_scale, output[row, column:])

    reverse_pair = reverse_pairs[pair]
    end = begin  # an empty range
    if reverse_pair != NO_REVERSE_PAIR:
        begin = to_int64(pairs.start[reverse_pair])
        end = find_lower_bound(pairs.time, begin, to_int64(pairs.stop[reverse_pair]), time)
    _write_pair_statistics(pairs, begin, end, time, time_scale, output[row, column + FIRST_REVERSE_PAIR_COLUMN :])


def _write_pair_statistics(
    pairs: AdjacencyLists, begin: int, end: int, time: int, time_scale: int, columns: Array
) -> None:
    """Write the PAIR_STATISTICS of the entries `[begin, end)` at `time`."""
    has_rows = end > begin
    columns[PAIR_COUNT_COLUMN] = min(end - begin, MAX_PAIR_ROW_COUNT)
    columns[PAIR_AGE_COLUMN] = min(time - pairs.time[begin], MAX_HISTORY_AGE * time_scale) if has_rows else NO_HISTORY
    columns[PAIR_IDLE_COLUMN] = min(time - pairs.time[end - 1], MAX_IDLE_TIME * time_scale) if has_rows else NO_HISTORY
