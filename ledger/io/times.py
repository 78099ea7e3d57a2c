"""Conversion of a time column to seconds since the epoch: typed values, step counts, or strings."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.ledger.io.time_strings import (
    FORMAT_SAMPLE_SIZE,
    NUMBER_PATTERN,
    TIME_FORMAT_ADVICE,
    TIME_OF_DAY_PATTERN,
    has_majority_match,
    infer_numeric_format,
    parse_time_strings,
)
from amlbase.ledger.io.values import EMPTY_CELL_CAUSE, InputColumn
from amlbase.ledger.transactions import COMMON_YEAR, DAY, HOUR, MINUTE

SECONDS_PER_STEP = {
    "nanoseconds": 1e-9,
    "microseconds": 1e-6,
    "milliseconds": 1e-3,
    "seconds": 1,
    "minutes": MINUTE,
    "hours": HOUR,
    "days": DAY,
}
ARROW_UNITS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
MAX_STEP_COUNT_SECONDS = 1e11
MAX_GAP_YEARS = 20
MAX_SPAN_YEARS = 68  # the kernels count seconds in 31 bits


def read_times(
    column: InputColumn,
    time_format: str | None = None,
    *,
    date_column: InputColumn | None = None,
    default_unit: str | None = None,
    training_time_format: str | None = None,
) -> tuple[np.ndarray, str]:
    """Return int64 seconds per row, and the format that was parsed. Times without a zone are UTC.

    Args:
        column: The timestamps, or the times of day.
        time_format: A strptime pattern or a key of SECONDS_PER_STEP. By default it is inferred.
        date_column: The dates, which are used only if `column` has no more than the time of day.
        default_unit: The unit of step counts if `time_format` is None.
        training_time_format: The format of the training file, which applies if this file is ambiguous.

    Raises:
        AmlbaseError: If a time is invalid, ambiguous, or decades from the others.
    """
    if time_format is not None and time_format not in SECONDS_PER_STEP and "%" not in time_format:
        raise column.make_cell_error(
            0, f"dataset.time_format={time_format} is neither a pattern nor one of {', '.join(SECONDS_PER_STEP)}"
        )
    if default_unit is not None:
        date_column = None
    if date_column is not None and _is_time_of_day(column, time_format):
        column = _join_date_and_clock(date_column, column, time_format)
        date_column = None
    seconds, parsed_format = _parse_seconds(column, time_format, default_unit, training_time_format)
    if date_column is not None and seconds.max() < DAY:  # databases store a time of day on a date in 1900 or 1970
        date_seconds, parsed_format = _parse_seconds(date_column, None, None, training_time_format)
        seconds = date_seconds - date_seconds % DAY + seconds % DAY
        column = date_column
    _validate_time_span(column, seconds, parsed_format)
    return seconds, parsed_format


def _parse_seconds(
    column: InputColumn, time_format: str | None, default_unit: str | None, training_time_format: str | None
) -> tuple[np.ndarray, str]:
    dtype = column.values.type
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype) or pa.types.is_duration(dtype):
        return _convert_typed_times(column), "typed"
    codes, distinct_strings = column.get_nonempty_strings()
    strings = distinct_strings.to_pandas()
    sample = strings[strings != ""].iloc[:: max(1, len(strings) // FORMAT_SAMPLE_SIZE)]
    if time_format is None and has_majority_match(sample, NUMBER_PATTERN):
        time_format = infer_numeric_format(column, sample, default_unit, training_time_format)
    if time_format in SECONDS_PER_STEP:
        return _convert_step_counts(column, SECONDS_PER_STEP[time_format]), time_format
    distinct_seconds, parsed_format = parse_time_strings(column, strings, sample, time_format, training_time_format)
    return np.nan_to_num(distinct_seconds).astype(np.int64)[codes], parsed_format


def _is_time_of_day(column: InputColumn, time_format: str | None) -> bool:
    """Return whether most of the first rows are clock times, such as 00:17:19 or, with a pattern, 1719."""
    first_rows = InputColumn(column.values.slice(0, FORMAT_SAMPLE_SIZE), column.make_cell_error)
    sample = first_rows.distinct_strings.to_pandas()
    if pa.types.is_duration(column.values.type):
        return False
    is_clock_digits = time_format not in SECONDS_PER_STEP and has_majority_match(sample, r"\d{1,6}")
    if is_clock_digits and time_format is None:
        raise column.make_cell_error(
            0,
            "the unit of this time of day is ambiguous. Set dataset.time_format=hours, minutes or seconds, "
            "or a pattern such as '%Y-%m-%d %H%M%S'",
        )
    return is_clock_digits or has_majority_match(sample, TIME_OF_DAY_PATTERN)


def _join_date_and_clock(date_column: InputColumn, clock_column: InputColumn, time_format: str | None) -> InputColumn:
    """Validate the clock times, and return a column of "DATE CLOCK" whose errors name `date_column`."""
    date_codes, dates = date_column.get_nonempty_strings()
    clock_codes, clocks = clock_column.get_nonempty_strings()
    is_out_of_range = pc.match_substring_regex(clocks, r"^(2[4-9]|[3-9]\d):|:[6-9]\d")
    clock_column.validate_values(is_out_of_range, "{} is not a time of day")
    if time_format is not None:  # stored as a number, 00:17:19 has become 1719
        digit_count = 2 * sum(directive in time_format for directive in ("%H", "%M", "%S"))
        clocks = pc.utf8_lpad(clocks, digit_count, "0")
    dates = pc.replace_substring_regex(dates, r"[ T]00:00.*", "")
    timestamps = pc.binary_join_element_wise(dates.take(date_codes), clocks.take(clock_codes), " ")
    return InputColumn(pa.chunked_array([timestamps]), date_column.make_cell_error)


def _convert_typed_times(column: InputColumn) -> np.ndarray:
    values = column.values.cast(pa.timestamp("ms")) if pa.types.is_date(column.values.type) else column.values
    if values.null_count:
        raise column.make_cell_error(pc.index(values.is_null(), True).as_py(), EMPTY_CELL_CAUSE)
    return values.cast(pa.int64()).to_numpy() // ARROW_UNITS_PER_SECOND[values.type.unit]


def _convert_step_counts(column: InputColumn, step_seconds: float) -> np.ndarray:
    counts = column.parse_numbers(advice=f". {TIME_FORMAT_ADVICE}")
    # A fraction of a day or hour was rounded when it was written, so it is rounded to the nearest second.
    seconds = np.rint(counts * step_seconds) if step_seconds > 1 else counts // round(1 / step_seconds)
    if seconds.max() > MAX_STEP_COUNT_SECONDS:
        row = int(seconds.argmax())
        raise column.make_cell_error(
            row, f"{counts[row]:.0f} steps are thousands of years. Set dataset.time_format to a shorter unit"
        )
    return seconds.astype(np.int64)


def _validate_time_span(column: InputColumn, seconds: np.ndarray, parsed_format: str) -> None:
    """Raise AmlbaseError at an outlier timestamp, or if the times span MAX_SPAN_YEARS.

    Databases replace a missing date with one in 1900, 1970 or 9999, which would distort every window and split.
    """
    span_seconds = np.ptp(seconds)
    if span_seconds <= MAX_GAP_YEARS * COMMON_YEAR:
        return
    sorted_seconds = np.sort(seconds)
    median = sorted_seconds[len(sorted_seconds) // 2]
    outlier_row = int(np.abs(seconds - median).argmax())
    outlier = str(column.values[outlier_row])
    if np.diff(sorted_seconds).max() > MAX_GAP_YEARS * COMMON_YEAR:
        raise column.make_cell_error(
            outlier_row, f"{outlier!r} is decades from the other rows, and may be a placeholder. Correct or remove it"
        )
    span_years = span_seconds // COMMON_YEAR
    if span_years >= MAX_SPAN_YEARS:
        advice = ". Set dataset.time_format to a shorter unit" if parsed_format in SECONDS_PER_STEP else ""
        raise column.make_cell_error(
            outlier_row, f"with {outlier!r} the times span {span_years:,} years; the limit is {MAX_SPAN_YEARS}{advice}"
        )
