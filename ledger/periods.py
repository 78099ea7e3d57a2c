"""Formatting of time intervals and durations for messages. All times are in seconds since the epoch."""

from typing import Literal

import numpy as np

from amlbase.ledger.transactions import COMMON_YEAR, DAY, HOUR, MINUTE

DURATION_UNITS = {"day": DAY, "hour": HOUR, "minute": MINUTE, "second": 1}  # in decreasing order


def has_calendar_dates(earliest_time: int) -> bool:
    """Return whether a ledger's times are dates. Step counts start in 1970, and have no date to show."""
    return earliest_time > COMMON_YEAR


def format_period(first_time: int, last_time: int, earliest_time: int) -> str:
    """Return "from ... to ...", in dates or in days. `earliest_time` is the minimum over all rows."""
    if not has_calendar_dates(earliest_time):
        return f"from day {first_time / DAY:,.1f} to day {last_time / DAY:,.1f}"
    unit: Literal["D", "m"] = "D" if last_time - first_time >= 7 * DAY else "m"
    return format_date_range(first_time, last_time, unit)


def format_date_range(first_time: int, last_time: int, unit: Literal["D", "m", "s"]) -> str:
    """Return "from ... to ..." in ISO 8601, truncated to the NumPy datetime `unit`."""
    first_date, last_date = np.datetime_as_string(np.array([first_time, last_time], "datetime64[s]"), unit=unit)
    return f"from {first_date} to {last_date}"


def format_time_span(seconds: int) -> str:
    """Return a positive duration in the largest unit that it reaches, such as "1 hour" or "2.5 days"."""
    unit = next(unit for unit, unit_seconds in DURATION_UNITS.items() if seconds >= unit_seconds)
    count = f"{seconds / DURATION_UNITS[unit]:,.1f}".removesuffix(".0")
    return f"{count} {unit}" if count == "1" else f"{count} {unit}s"
