"""The distribution of each input column over the training rows, and how far new rows depart from it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from amlbase.core.backend import get_backend
from amlbase.features.encoding import MISSING_CATEGORY_CODE, UNSEEN_CATEGORY_CODE, Encoding
from amlbase.ledger import Transactions
from amlbase.ledger.transactions import CATEGORY_FIELDS

MAX_PROFILED_ROW_COUNT = 200_000
QUANTILE_COUNT = 21  # from the minimum to the maximum
MAX_FRACTION_SHIFT = 0.2  # the usual days of HI-Small stay below it
SAMPLING_MARGIN = 2  # divided by the root of the row count, the Kolmogorov-Smirnov bound at a level of 0.1%
MAX_NOVEL_FRACTION = 0.01  # of the rows outside the training range, or with a category that training lacks
MIN_OUT_OF_RANGE_ROW_COUNT = 3  # a small input exceeds the extremes of a small training set by chance


@dataclass(frozen=True)
class NumericProfile:
    """Quantiles of a column in ascending order, and the fraction of the training rows at or below each."""

    quantiles: list[float]
    fractions: list[float]

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        quantiles = np.quantile(values, np.linspace(0, 1, QUANTILE_COUNT), method="lower")
        return cls(quantiles.tolist(), _compute_cumulative_fractions(values, quantiles).tolist())

    def describe_drift(self, values: np.ndarray) -> str | None:
        """Return how `values` differ from the training rows, or None if they do not differ markedly."""
        shift = np.abs(_compute_cumulative_fractions(values, np.array(self.quantiles)) - self.fractions).max()
        if shift > _get_max_shift(len(values)):
            training_median = self.quantiles[len(self.quantiles) // 2]
            return f"has shifted: its median is {np.median(values):.6g}, against {training_median:.6g} in training"
        low = self.quantiles[0]
        high = self.quantiles[-1]
        outside_count = np.count_nonzero((values < low) | (values > high))
        if outside_count >= max(MAX_NOVEL_FRACTION * len(values), MIN_OUT_OF_RANGE_ROW_COUNT):
            return (
                f"is outside the training range, {low:.6g} to {high:.6g}, in {outside_count / len(values):.0%} of rows"
            )
        return None


@dataclass(frozen=True)
class InputProfile:
    """The training rows' columns, by name. The field names are JSON keys of an export's manifest.

    Attributes:
        numbers: The amounts and the numeric extra columns.
        categories: The fraction of the rows with each code of the `Encoding`, counted from MISSING_CATEGORY_CODE.
    """

    numbers: dict[str, NumericProfile]
    categories: dict[str, list[float]]

    @classmethod
    def from_training_rows(cls, rows: Transactions, encoding: Encoding) -> Self:
        numbers = {name: NumericProfile.from_values(values) for name, values in _iterate_numbers(rows, encoding)}
        categories = {name: fractions.tolist() for name, _, fractions in _iterate_categories(rows, encoding)}
        return cls(numbers, categories)

    def describe_drift(self, rows: Transactions, encoding: Encoding) -> list[str]:
        """Return a sentence for each column of `rows` that has left its training distribution."""
        descriptions = {
            name: self.numbers[name].describe_drift(values)
            for name, values in _iterate_numbers(rows, encoding)
            if name in self.numbers
        }
        for name, labels, fractions in _iterate_categories(rows, encoding):
            descriptions[name] = _describe_category_drift(labels, fractions, np.array(self.categories[name]), len(rows))
        return [f"The input's {name} {description}." for name, description in descriptions.items() if description]


def _iterate_numbers(rows: Transactions, encoding: Encoding) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each numeric column's non-missing values: an evenly spaced sample of them, with both extremes."""
    columns = {"amount_paid": rows.amount_paid}
    if not np.array_equal(rows.amount_received, rows.amount_paid):
        columns["amount_received"] = rows.amount_received
    for name, coding in encoding.extra.items():
        if not coding.is_categorical:
            columns[name] = rows.extra[name].drop_null().to_numpy()
    for name, values in columns.items():
        if len(values) > MAX_PROFILED_ROW_COUNT:
            values = np.append(values[:: len(values) // MAX_PROFILED_ROW_COUNT], [values.min(), values.max()])
        if len(values):
            yield name, values


def _iterate_categories(rows: Transactions, encoding: Encoding) -> Iterator[tuple[str, list[str], np.ndarray]]:
    """Yield each categorical column's name, a label per code, and the fraction of the rows with each code."""
    backend = get_backend("cpu")
    columns = {
        name: (encoding.categories[name], encoding.encode_category(rows, name, backend)) for name in CATEGORY_FIELDS
    }
    for name, coding in encoding.extra.items():
        if coding.categories is not None:
            columns[name] = (coding.categories, coding.encode_values(rows.extra[name], backend)[0])
    for name, (categories, codes) in columns.items():
        labels = ["missing", "a value that is rare or absent in training", *map(repr, categories)]
        counts = np.bincount(codes.astype(np.int32) - MISSING_CATEGORY_CODE, minlength=len(labels))
        yield name, labels, counts / len(codes)


def _describe_category_drift(
    labels: list[str], fractions: np.ndarray, training_fractions: np.ndarray, row_count: int
) -> str | None:
    index = UNSEEN_CATEGORY_CODE - MISSING_CATEGORY_CODE
    if training_fractions[index] or fractions[index] < MAX_NOVEL_FRACTION:
        shifts = np.abs(fractions - training_fractions)
        index = int(shifts.argmax())
        if shifts[index] <= _get_max_shift(row_count):
            return None
    return f"is {labels[index]} in {fractions[index]:.0%} of rows, against {training_fractions[index]:.0%} in training"


def _compute_cumulative_fractions(values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(values), bounds, "right") / len(values)


def _get_max_shift(row_count: int) -> float:
    return max(MAX_FRACTION_SHIFT, SAMPLING_MARGIN / math.sqrt(row_count))
