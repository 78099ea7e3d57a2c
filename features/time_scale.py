"""The time scale: the number of seconds that replaces the papers' one day in every window, decay, cap and fold."""

import re

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.edges import convert_time_column
from amlbase.features.gfp_settings import MAX_SECONDS
from amlbase.ledger import DAY, HOUR, Transactions

SECONDS_PER_UNIT = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60, "s": 1}
DURATION_TERM_PATTERN = r"(\d+(?:\.\d+)?) *([wdhms]|$)"
INTERVALS_PER_TIME_SCALE = 4  # so that a window holds a few rows of a typical account
# Of the training period. A longer window would keep filling throughout that period, and so reveal the date.
MAX_PERIOD_FRACTION = 0.5


def estimate_time_scale(training: Transactions) -> int:
    """Return four times the median, over accounts, of the mean interval between an account's times, in seconds.

    Every account counts once, so hubs and bursts do not determine it. The result is a multiple of the timestamps'
    resolution, and multiplying all times by an integer multiplies it by that integer.
    """
    time = convert_time_column(training.time)[0].astype(np.int64)
    resolution = int(np.gcd.reduce(time))
    if resolution == 0:  # all rows have the same time
        return DAY
    time //= resolution
    tick_count = MAX_PERIOD_FRACTION * int(time.max())
    mean_intervals = _compute_mean_intervals(training, time)
    if len(mean_intervals):
        tick_count = min(tick_count, INTERVALS_PER_TIME_SCALE * float(np.median(mean_intervals)))
    return resolution * max(round(tick_count), 1)


def _compute_mean_intervals(rows: Transactions, time: np.ndarray) -> np.ndarray:
    """Return the mean interval between distinct times of each account that has more than one."""
    keys = np.concatenate([accounts.astype(np.int64) << 32 | time for accounts in (rows.src, rows.dst)])
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) != 0]
    first_indices = np.flatnonzero(np.diff(keys >> 32, prepend=-1))
    last_indices = np.append(first_indices[1:], len(keys)) - 1
    has_interval = last_indices > first_indices
    first_indices = first_indices[has_interval]
    last_indices = last_indices[has_interval]
    return (keys[last_indices] - keys[first_indices]) / (last_indices - first_indices)


def parse_duration(text: str | float, key: str = "time_scale", min_seconds: int = 1) -> int:
    """Return the seconds in `30d`, `1.5h`, `1d12h` or `90`. The units are w, d, h, m and s; the default is s.

    Raises:
        AmlbaseError: If `text`, the value of `key`, is not a duration from `min_seconds` to MAX_SECONDS.
    """
    stripped_text = str(text).strip().lower()
    is_duration = re.fullmatch(f"(?:{DURATION_TERM_PATTERN} *)+", stripped_text)
    terms = re.findall(DURATION_TERM_PATTERN, stripped_text) if is_duration else []
    seconds = sum(float(number) * SECONDS_PER_UNIT[unit or "s"] for number, unit in terms)
    if not terms or "M" in str(text) or not min_seconds <= seconds <= MAX_SECONDS:  # M could mean months
        raise AmlbaseError(
            f"{key}={text} is not a duration from {min_seconds}s to 68 years, such as 90s, 45m, 12h or 30d"
        )
    return round(seconds)


def parse_delay(text: str | float | None, key: str) -> int | None:
    """Return the seconds of the delay `key`, which may be 0, or None if it is unset."""
    return None if text is None else parse_duration(text, key, min_seconds=0)


def format_duration(seconds: int) -> str:
    """Return text such as `30d` or `1d12h5m`, which `parse_duration` converts back to `seconds`."""
    terms = []
    for unit in "dhms":
        count, seconds = divmod(seconds, SECONDS_PER_UNIT[unit])
        if count:
            terms.append(f"{count}{unit}")
    return "".join(terms) or "0s"


def rescale_duration_suffix(column: str, time_scale: int) -> str:
    """Replace a final `_6h` or `_5d`, which holds at a time scale of one day, by its duration at `time_scale`.

    The duration is rounded to two decimals of its largest unit: `count_6h` may become `count_6.7d`.
    """
    match = re.fullmatch(r"(?P<prefix>.*_)(?P<duration>\d+[dh])", column)
    if match is None or time_scale == DAY:
        return column
    seconds = parse_duration(match["duration"]) * time_scale / DAY
    unit = next((unit for unit in "dhm" if seconds >= SECONDS_PER_UNIT[unit]), "s")
    return f"{match['prefix']}{round(seconds / SECONDS_PER_UNIT[unit], 2):g}{unit}"
