"""The edge columns that kernels take, and the conversion of timestamps to relative integer times."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend
from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp_settings import MAX_SECONDS

SECONDS_PER_YEAR = 31_557_600
MAX_EPOCH_SECONDS = 1e11  # about the year 5000; larger timestamps are in a finer unit than declared
CENTS_PER_UNIT = 100
MAX_CENTS = 1e13


class Edges(NamedTuple):
    """Four arrays with one value per row. `time` counts from the earliest row, and is int32 if its span fits.

    `amount` may be empty if nothing reads it.
    """

    src: Array
    dst: Array
    time: Array
    amount: Array

    def take(self, rows: Array, backend: Backend) -> "Edges":
        """Return the edges with the indices `rows`, on the backend's device."""
        return Edges(*(backend.to_device(column.take(rows) if len(column) else column) for column in self))


class TimeUnit(NamedTuple):
    """A unit of timestamps: its plural name, its count per second, and the exclusive bound on a span of times."""

    name: str
    per_second: int
    max_span: int


TIME_UNITS = {
    "s": TimeUnit(name="seconds", per_second=1, max_span=MAX_SECONDS),
    "ms": TimeUnit(name="milliseconds", per_second=1_000, max_span=2**40 - 1),
}


def to_cents(backend: Backend, amounts: Array) -> Array:
    """Return `amounts` as capped int64 cents. No other row can change the rounding of a sum of those."""
    return backend.xp.rint(backend.xp.minimum(amounts * CENTS_PER_UNIT, MAX_CENTS)).astype(np.int64)


def convert_time_column(time: np.ndarray, backend: Backend | None = None, unit: str = "s") -> tuple[Array, int]:
    """Return integer times counted from the earliest one, and that origin, both in `unit`.

    Args:
        time: Numbers in `unit`, which are truncated, or datetime64 values.
        backend: The backend on whose device the result lies. The default is the host.
        unit: A key of TIME_UNITS.

    Raises:
        AmlbaseError: If a value is not a finite time, or the times span more than the unit allows.
    """
    time_unit = TIME_UNITS[unit]
    invalid_time_message = f"time must hold finite {time_unit.name} or datetime64 values"
    if len(time) == 0:
        return (backend.xp if backend else np).zeros(0, np.int32), 0
    if time.dtype.kind == "M" and not np.isnat(time).any():
        time = time.astype(f"datetime64[{unit}]", copy=False).view(np.int64)
    if time.dtype.kind not in "iuf":
        raise AmlbaseError(invalid_time_message)
    if backend:
        time = backend.to_device(time)
    bounds = [float(time.min()), float(time.max())]
    if not np.isfinite(bounds).all():
        raise AmlbaseError(invalid_time_message)
    origin, last = map(int, bounds)
    if last - origin >= time_unit.max_span or abs(origin) > MAX_EPOCH_SECONDS * time_unit.per_second:
        max_years = time_unit.max_span // time_unit.per_second // SECONDS_PER_YEAR
        raise AmlbaseError(
            f"Times run from {origin} to {last}. They must be {time_unit.name}, and span at most {max_years} years"
        )
    return to_relative_times(time.astype(np.int64, copy=False), origin, last), origin


def to_relative_times(time: Array, origin: int, last: int) -> Array:
    """Return the int64 `time` minus `origin`, as int32 if the latest time, `last`, allows it."""
    if last - origin >= MAX_SECONDS:
        return time - origin
    relative_time = time.astype(np.int32)  # the cast may wrap around, so the origin is wrapped the same way
    relative_time -= (origin + 2**31) % 2**32 - 2**31
    return relative_time
