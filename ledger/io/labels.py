"""Conversion of the label column to 0, 1 and UNLABELED."""

import shlex

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.values import BOOLEAN_LABELS, InputColumn, normalize_label
from amlbase.ledger.schema import ReadSchema
from amlbase.ledger.transactions import UNLABELED

UNLABELED_ADVICE = ". If such rows have no label, set dataset.unlabelled to that value, or to '' for an empty cell"


def read_labels(column: InputColumn, schema: ReadSchema) -> np.ndarray:
    """Return one int8 per row. The labels are Boolean values, or class names if `schema.negative_label` is set."""
    if schema.negative_label is None:
        return column.parse_labels(schema.unlabelled, _build_advice(column))
    return _parse_class_names(column, schema.negative_label, schema.unlabelled)


def _parse_class_names(column: InputColumn, negative_label: str, unlabeled_value: str | None) -> np.ndarray:
    names = column.distinct_strings.to_pylist()
    is_negative = _match_label(names, negative_label)
    is_unlabeled = np.zeros(len(names), bool) if unlabeled_value is None else _match_label(names, unlabeled_value)
    if not is_negative[column.codes].any():
        raise AmlbaseError(
            f"No row has dataset.negative_label={negative_label!r}. "
            f"The most frequent label is {_find_most_frequent_label(column)!r}"
        )
    if (is_negative & is_unlabeled).any():
        raise AmlbaseError(
            f"dataset.negative_label={negative_label!r} and dataset.unlabelled={unlabeled_value!r} match the same "
            "rows. Remove dataset.unlabelled if those rows are negative"
        )
    is_missing = np.array([not normalize_label(name) for name in names])
    column.validate_values(is_missing & ~is_negative & ~is_unlabeled, "{} is not a class name", UNLABELED_ADVICE)
    return np.select([is_negative, is_unlabeled], [0, UNLABELED], 1).astype(np.int8)[column.codes]


def _match_label(names: list[str], label: str) -> np.ndarray:
    """Return a mask of `names`. "None" matches an empty cell, as pandas reads it, only if no cell contains "None"."""
    is_equal = np.array([name.lower() == label.strip().lower() for name in names])
    if is_equal.any() and not normalize_label(label):
        return is_equal
    return np.array([normalize_label(name) == normalize_label(label) for name in names])


def _build_advice(column: InputColumn) -> str:
    """Return the suffix of the error about a label that is no Boolean value."""
    is_boolean = [normalize_label(label) in BOOLEAN_LABELS for label in column.distinct_strings.to_pylist()]
    if all(is_boolean):
        return ""
    class_name_advice = (
        ". If the labels are class names, name the negative one, and all others are positive. For the most frequent: "
        f"dataset.negative_label={shlex.quote(_find_most_frequent_label(column))}"
    )
    return UNLABELED_ADVICE + class_name_advice if any(is_boolean) else class_name_advice


def _find_most_frequent_label(column: InputColumn) -> str:
    return column.distinct_strings[int(np.bincount(column.codes).argmax())].as_py()
