"""Power sums of a set of edges, from which mean, sum, variance, skew and kurtosis follow.

Sets are only ever merged, never subtracted. The sums are taken about a pivot that is an element of the set, which
bounds their cancellation error by the size of the set.
"""

import math
from typing import NamedTuple

from amlbase.core.backend import Array, to_int64


class PowerSums(NamedTuple):
    """The sums of (x - pivot) ** k for k from 1 to 4."""

    pivot: float
    first: float
    second: float
    third: float
    fourth: float


class Moments(NamedTuple):
    """The power sums of the timestamps and of one value column."""

    edge_count: float
    time: PowerSums
    value: PowerSums


class MomentStatistics(NamedTuple):
    """Population statistics. The kurtosis is not the excess kurtosis."""

    mean: float
    total: float
    variance: float
    skew: float
    kurtosis: float


EMPTY_MOMENTS = Moments(0.0, PowerSums(0.0, 0.0, 0.0, 0.0, 0.0), PowerSums(0.0, 0.0, 0.0, 0.0, 0.0))
# `Moments` as a float64 row, which saved streams contain. Each `PowerSums` starts at the column of its pivot.
MOMENTS_ROW_SIZE = 11
EDGE_COUNT_COLUMN = 0
TIME_PIVOT_COLUMN = 1
VALUE_PIVOT_COLUMN = 6


def create_moments(time_pivot: float, value_pivot: float) -> Moments:
    """Return the moments of an empty set with these pivots."""
    return Moments(0.0, PowerSums(time_pivot, 0.0, 0.0, 0.0, 0.0), PowerSums(value_pivot, 0.0, 0.0, 0.0, 0.0))


def add_observation(moments: Moments, time: float, value: float) -> Moments:
    """Return `moments` with one more edge, which provides the pivots if it is the first."""
    return add_about_pivots(moments if moments.edge_count else create_moments(time, value), time, value)


def add_about_pivots(moments: Moments, time: float, value: float) -> Moments:
    """Return `moments`, whose pivots must be set, with one more edge."""
    return Moments(moments.edge_count + 1, _add_value(moments.time, time), _add_value(moments.value, value))


def merge_moments(left: Moments, right: Moments) -> Moments:
    """Return the moments of the union of two disjoint sets, about the pivots of `left` unless it is empty."""
    if left.edge_count == 0:
        return right
    return Moments(
        left.edge_count + right.edge_count,
        _merge_sums(left.time, right.time, right.edge_count),
        _merge_sums(left.value, right.value, right.edge_count),
    )


def compute_moment_statistics(
    count: float, sums: PowerSums, offset: float, sign: float, min_relative_variance: float
) -> MomentStatistics:
    """Return the statistics of `offset + sign * x` for `count` values x, or zeros if there are none.

    Variance, skew and kurtosis are 0 if the variance is below `min_relative_variance * mean ** 2`.
    """
    if count == 0:
        return MomentStatistics(0.0, 0.0, 0.0, 0.0, 0.0)
    pivot = offset + sign * sums.pivot
    inverse_count = 1 / count
    shift = sums.first * inverse_count
    second = sums.second * inverse_count
    third = sums.third * inverse_count
    mean = pivot + sign * shift
    total = count * pivot + sign * sums.first
    variance = second - shift * shift
    if variance < max(min_relative_variance * mean * mean, 1e-150):
        return MomentStatistics(mean, total, 0.0, 0.0, 0.0)
    central_third = third - shift * (3 * second - 2 * shift * shift)
    central_fourth = sums.fourth * inverse_count - shift * (4 * third - shift * (6 * second - 3 * shift * shift))
    scale = 1 / (variance * variance)
    skew = sign * central_third * math.sqrt(variance) * scale
    return MomentStatistics(mean, total, variance, skew, central_fourth * scale)


def store_moments(table: Array, row: int, moments: Moments) -> None:
    """Write `moments` to a row of `table`, which has MOMENTS_ROW_SIZE columns."""
    table[row, EDGE_COUNT_COLUMN] = moments.edge_count
    _store_sums(table, row, to_int64(TIME_PIVOT_COLUMN), moments.time)
    _store_sums(table, row, to_int64(VALUE_PIVOT_COLUMN), moments.value)


def load_moments(table: Array, row: int) -> Moments:
    """Return the moments that `store_moments` wrote to this row of `table`."""
    fields = table[row]
    time = _load_sums(fields, to_int64(TIME_PIVOT_COLUMN))
    value = _load_sums(fields, to_int64(VALUE_PIVOT_COLUMN))
    return Moments(fields[EDGE_COUNT_COLUMN], time, value)


def _store_sums(table: Array, row: int, column: int, sums: PowerSums) -> None:
    table[row, column] = sums.pivot
    table[row, column + 1] = sums.first
    table[row, column + 2] = sums.second
    table[row, column + 3] = sums.third
    table[row, column + 4] = sums.fourth


def _load_sums(fields: Array, column: int) -> PowerSums:
    return PowerSums(fields[column], fields[column + 1], fields[column + 2], fields[column + 3], fields[column + 4])


def _add_value(sums: PowerSums, value: float) -> PowerSums:
    delta = value - sums.pivot
    square = delta * delta
    return PowerSums(
        sums.pivot, sums.first + delta, sums.second + square, sums.third + square * delta, sums.fourth + square * square
    )


def _merge_sums(left: PowerSums, right: PowerSums, right_count: float) -> PowerSums:
    """Move `right` to the pivot of `left` by binomial expansion, and add the two."""
    pivot, first, second, third, fourth = right
    delta = pivot - left.pivot
    return PowerSums(
        left.pivot,
        left.first + first + delta * right_count,
        left.second + second + delta * (2 * first + delta * right_count),
        left.third + third + delta * (3 * second + delta * (3 * first + delta * right_count)),
        left.fourth + fourth + delta * (4 * third + delta * (6 * second + delta * (4 * first + delta * right_count))),
    )
