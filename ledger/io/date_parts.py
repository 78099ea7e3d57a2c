"""Conversion of a date in several columns, such as Year, Month and Day, to one timestamp column."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.transactions import HOUR, MINUTE

DATE_PART_RANGES = {  # inclusive
    "year": (1000, 9999),
    "month": (1, 12),
    "day": (1, 31),
    "hour": (0, 23),
    "minute": (0, 59),
    "second": (0, 59),
}
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
MONTH_NUMBERS = {name[:length]: str(number) for number, name in enumerate(MONTH_NAMES, 1) for length in (3, 4, None)}
CENTURY_PIVOT = 69  # as for strptime's %y
DATE_ORDER_ADVICE = f". dataset.columns.date lists its columns in the order {', '.join(DATE_PART_RANGES)}"


def join_date_parts(columns: Sequence[InputColumn]) -> InputColumn:
    """Return a timestamp column. `columns` are the first three or more of DATE_PART_RANGES, in that order."""
    columns_by_part = dict(zip(DATE_PART_RANGES, columns, strict=False))
    year, month, day, *clock_parts = (_parse_date_part(column, part) for part, column in columns_by_part.items())
    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    is_after_month_end = dates.astype("datetime64[M]") != months
    if is_after_month_end.any():
        row = int(is_after_month_end.argmax())
        raise columns_by_part["day"].make_cell_error(row, f"{months[row]} has no day {day[row]}")
    seconds = dates.astype("datetime64[s]").astype(np.int64)
    for values, unit_seconds in zip(clock_parts, (HOUR, MINUTE, 1), strict=False):
        seconds += values * unit_seconds
    timestamps = pa.chunked_array([pa.array(seconds, pa.timestamp("s"))])
    return InputColumn(timestamps, columns_by_part["year"].make_cell_error)


def _parse_date_part(column: InputColumn, part: str) -> np.ndarray:
    codes, distinct_strings = column.get_nonempty_strings()
    strings = distinct_strings.to_pandas().str.lower()
    if part == "month":
        strings = strings.replace(MONTH_NUMBERS)
    is_integer = strings.str.fullmatch(r"[0-9]{1,4}(\.0*)?")
    values = pd.to_numeric(strings.where(is_integer), errors="coerce").to_numpy(float)
    if part == "year" and not (values >= 100).any():
        values = values + np.where(values < CENTURY_PIVOT, 2000, 1900)
    minimum, maximum = DATE_PART_RANGES[part]
    is_in_range = (values >= minimum) & (values <= maximum)
    column.validate_values(~is_in_range, f"{{}} is not a valid {part}", DATE_ORDER_ADVICE)
    return np.nan_to_num(values).astype(np.int64)[codes]
