"""Format inference for time strings. pandas parses each candidate format, and this module detects ambiguity.

In these functions, `strings` are the distinct strings of `column`, and `sample` is a subset of the non-empty ones.
"""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.transactions import COMMON_YEAR

EPOCH_UNITS = {10: "seconds", 13: "milliseconds", 16: "microseconds", 19: "nanoseconds"}  # by digit count
# Dates without separators, by digit count. Only the year-first formats are inferred; the others must be set.
YEAR_FIRST_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%f"}
AMBIGUOUS_DIGIT_FORMATS = {
    6: ("%y%m%d", "%Y%m"),
    8: ("%d%m%Y", "%m%d%Y", "%y%m%d%H"),
    10: ("%y%m%d%H%M", "%d%m%Y%H", "%m%d%Y%H", "%d%m%y%H%M", "%m%d%y%H%M"),
    12: ("%y%m%d%H%M%S", "%d%m%Y%H%M", "%m%d%Y%H%M"),
    14: ("%d%m%Y%H%M%S", "%m%d%Y%H%M%S"),
}
MAX_PLAUSIBLE_SECONDS = 130 * COMMON_YEAR  # the year 2100
# A "/" in these formats also matches hyphens, commas and spaces.
DATE_FORMATS = (
    *("%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%y/%m/%d"),
    *("%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%y.%m.%d"),
    *("%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%d/%b/%y", "%y/%b/%d"),
)
CLOCK_FORMATS = ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p")
ISO_FORMAT = "ISO8601"
CLOCK_PATTERN = r"(?P<clock>\d{1,2}:\d{2}(?::\d{2})?)(?:[.,]\d+)? ?(?P<meridiem>[AaPp][Mm])?"
TIME_OF_DAY_PATTERN = rf"{CLOCK_PATTERN}(Z|[+-]\d\d:?\d\d)?"
TIMEDELTA_PATTERN = r"-?\d+ days?,?( \+?\d{1,2}:\d{2}:\d{2}(\.\d+)?)?"
NUMBER_PATTERN = r"-?\d+([.,]\d*)?([eE]\+?\d+)?"
TIME_FORMAT_ADVICE = "Set the format, as in dataset.time_format='%d/%m/%Y %H:%M'"
FORMAT_SAMPLE_SIZE = 1_000


def has_majority_match(sample: pd.Series, pattern: str) -> bool:
    """Return whether `pattern` fully matches more than half of `sample`.

    With a majority vote, one invalid cell is reported instead of changing how the others are parsed.
    """
    return bool(sample.str.fullmatch(pattern).mean() > 0.5)


def infer_numeric_format(
    column: InputColumn, sample: pd.Series, default_unit: str | None, training_time_format: str | None
) -> str:
    """Return the strptime pattern or the unit of times that are numbers. Raise AmlbaseError if it is ambiguous."""
    digits = sample.str.replace(r"[.,]\d*$", "", regex=True)
    digit_count = int(digits.str.len().median())

    def compute_match_rate(time_format: str) -> float:
        seconds = _parse_with_format(digits.where(digits.str.len() == digit_count), time_format)
        return float(np.mean((seconds >= 0) & (seconds < MAX_PLAUSIBLE_SECONDS)))

    if training_time_format is not None and training_time_format == EPOCH_UNITS.get(digit_count):
        return training_time_format
    if digit_count in YEAR_FIRST_FORMATS and compute_match_rate(YEAR_FIRST_FORMATS[digit_count]) > 0.5:
        return YEAR_FIRST_FORMATS[digit_count]
    example = sample.iloc[0]
    candidate_formats = () if default_unit else AMBIGUOUS_DIGIT_FORMATS.get(digit_count, ())
    matching_formats = [time_format for time_format in candidate_formats if compute_match_rate(time_format) > 0.9]
    if matching_formats:
        choices = " or ".join(f"dataset.time_format={choice}" for choice in [*map(repr, matching_formats), "seconds"])
        raise column.make_cell_error(0, f"{example!r} may be a date or a step count. Set {choices}")
    unit = EPOCH_UNITS.get(digit_count, default_unit)
    if not unit:
        raise column.make_cell_error(
            0,
            f"{example!r} is a step count. Set the unit of one step, as in dataset.time_format=days "
            "(or hours, minutes, seconds, milliseconds)",
        )
    return unit


def parse_time_strings(
    column: InputColumn,
    strings: pd.Series,
    sample: pd.Series,
    time_format: str | None,
    training_time_format: str | None,
) -> tuple[np.ndarray, str]:
    """Return float seconds for each of `strings`, and the format, which is inferred if `time_format` is None.

    Only a string that no row uses may be NaN. Raise AmlbaseError at a row that is invalid or ambiguous.
    """
    if time_format is not None:
        seconds = _parse_with_format(_restore_digits(strings, sample, time_format), time_format)
        column.validate_values(np.isnan(seconds), f"{{}} does not match dataset.time_format={time_format!r}")
        return seconds, time_format
    if has_majority_match(sample, TIMEDELTA_PATTERN):
        is_duration = strings.str.fullmatch(rf"{TIMEDELTA_PATTERN}|\d+:\d\d:\d\d")
        durations = pd.to_timedelta(strings.where(is_duration), errors="coerce")
        column.validate_values(durations.isna(), "{} is not a duration in the format of the other rows")
        return np.floor(durations.dt.total_seconds().to_numpy()), "duration"
    if has_majority_match(sample, TIME_OF_DAY_PATTERN):
        raise column.make_cell_error(
            0, f"{sample.iloc[0]!r} has no date. Name the date column with dataset.columns.date=NAME"
        )
    starts_with_year = strings.str.match(r"\d{4}\D\d|\d{8}[ T]")
    iso_seconds = _parse_with_format(strings.where(starts_with_year).str.removesuffix(" UTC"), ISO_FORMAT)
    if not np.isnan(iso_seconds[strings != ""]).any():
        return iso_seconds, ISO_FORMAT
    candidates = _parse_regional_formats(strings) | {ISO_FORMAT: iso_seconds}
    best_format = _select_date_format(column, strings, candidates, training_time_format)
    return candidates[best_format], best_format


def _restore_digits(strings: pd.Series, sample: pd.Series, time_format: str) -> pd.Series:
    """Undo the storage of a date as a number: a spreadsheet drops the zero of 01092022, and pandas adds ".0"."""
    if not sample.str.fullmatch(r"\d+(\.0+)?").all() or time_format[1::2].strip("YymdHMSf"):
        return strings
    width = len(pd.Timestamp(0).strftime(time_format.removesuffix("%f")))
    strings = strings.str.replace(r"\.0+$", "", regex=True)
    if time_format.startswith("%Y"):  # a year has no leading zero, so a shorter string is invalid
        return strings.where(strings.str.len() >= width)
    return strings.str.zfill(width)


def _parse_regional_formats(strings: pd.Series) -> dict[str, np.ndarray]:
    """Return the seconds of `strings`, or NaN, for each of DATE_FORMATS that matches at least one date."""
    groups = pc.extract_regex(pa.array(strings), rf"(?s)^(?P<date>.*?)(?:[ ,T]+{CLOCK_PATTERN})?$")
    date, clock, meridiem = (pc.struct_field(groups, name).to_pandas() for name in ("date", "clock", "meridiem"))
    # There are few distinct dates and clock times, even where there are many distinct pairs.
    date_codes, dates = date.factorize()
    clock_codes, clocks = (clock.replace("", "0:00") + meridiem).factorize()
    dates = dates.to_series().str.replace(r"[-, ]+", "/", regex=True)
    clocks = "1970 " + clocks.to_series()
    clock_candidates = [_parse_with_format(clocks, f"%Y {clock_format}") for clock_format in CLOCK_FORMATS]
    seconds_of_day = np.fmin.reduce(clock_candidates)[clock_codes]
    candidates = {}
    for date_format in DATE_FORMATS:
        date_seconds = _parse_with_format(dates, date_format)
        if not np.isnan(date_seconds).all():
            candidates[date_format] = date_seconds[date_codes] + seconds_of_day
    return candidates


def _select_date_format(
    column: InputColumn, strings: pd.Series, candidates: dict[str, np.ndarray], training_time_format: str | None
) -> str:
    """Return the key of `candidates` that parses every row. Raise AmlbaseError if none does, or two disagree."""

    def rank_format(date_format: str) -> tuple[int, bool]:
        return np.isnan(candidates[date_format]).sum(), date_format != training_time_format

    best_format, *other_formats = sorted(candidates, key=rank_format)
    seconds = candidates[best_format]
    cause = f"{{}} is not a date and time in the format of the other rows. {TIME_FORMAT_ADVICE}"
    column.validate_values(np.isnan(seconds), cause)
    if best_format == training_time_format:
        return best_format
    is_nonempty = strings != ""
    for other_format in other_formats:
        other_seconds = candidates[other_format]
        # 05-JAN-24 is Oracle's default, so the rare year-first order is a candidate only if it gives a shorter span.
        if other_format == "%y/%b/%d" and not np.ptp(other_seconds[is_nonempty]) < np.ptp(seconds[is_nonempty]):
            continue
        if np.array_equal(np.isnan(other_seconds), np.isnan(seconds)):
            example = strings[is_nonempty].iloc[0]
            choices = " or ".join(repr(_build_pattern(example, name)) for name in (best_format, other_format))
            cause = f"the order of day and month is ambiguous in {{}}. Set dataset.time_format to {choices}"
            column.validate_values(other_seconds != seconds, cause)
    return best_format


def _build_pattern(example: str, date_format: str) -> str:
    """Return the strptime pattern of `example`: `date_format` with the example's separator, and its clock format."""
    separator = next(character for character in example if not character.isalnum())
    is_twelve_hour = example.upper().endswith("M")
    clock_directives = ["%I" if is_twelve_hour else "%H", "%M", "%S"]
    clock_format = ":".join(clock_directives[: example.count(":") + 1]) if ":" in example else ""
    return f"{date_format.replace('/', separator)} {clock_format} {'%p' if is_twelve_hour else ''}".strip()


def _parse_with_format(strings: pd.Series, time_format: str) -> np.ndarray:
    """Return seconds as floats, with NaN where a string does not match `time_format`."""
    try:
        timestamps = pd.to_datetime(strings, format=time_format, errors="coerce", utc=True)
    except ValueError:  # `time_format` itself is malformed
        return np.full(len(strings), np.nan)
    return np.floor((timestamps - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy())
