"""Type inference and parsing for the user's feature columns: `dataset.extra` and `dataset.account_extra`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.categories import normalize_categories
from amlbase.ledger.io.table import normalize_column_name
from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.schema import ReadSchema
from amlbase.ledger.transactions import MAX_AMOUNT, Transactions

NUMERIC_CODE_PATTERN = r"^0\d|^[A-Z]{3}\d"  # codes that would parse as numbers, such as 0042 and ATM7
MIN_ROW_COUNT_FOR_ID_CHECK = 21


def read_feature_column(
    column: InputColumn, name: str, key_prefix: str, schema: ReadSchema, force_categorical: bool = False
) -> pa.Array:
    """Return float64 values for a column of numbers, and otherwise a dictionary array. Missing values are null.

    A column that `schema.is_categorical` lists as `key_prefix + name` keeps that type, so that a small later file
    cannot change it.
    """
    key = key_prefix + name
    is_declared = force_categorical or normalize_column_name(name) in map(normalize_column_name, schema.categorical)
    is_categorical = schema.is_categorical.get(key, is_declared or not _has_mostly_numbers(column))
    if is_categorical:
        return _parse_categories(column)
    if column.is_numeric:
        values = column.values.cast(pa.float64(), safe=False).to_numpy()
    else:
        advice = "" if key in schema.is_categorical else f". If these are codes, set 'dataset.categorical=[{name}]'"
        values = column.parse_number_strings(schema.decimal_mark or ".", column.is_null_string, advice)
    is_too_large = np.abs(values) > MAX_AMOUNT
    if is_too_large.any():
        row = int(is_too_large.argmax())
        raise column.make_cell_error(
            row, f"{values[row]:g} exceeds the limit of {MAX_AMOUNT:g}. Convert this column to a larger unit"
        )
    return pa.array(values, from_pandas=True)


def validate_no_row_numbers(transactions: Transactions) -> None:
    """Raise AmlbaseError if an extra column is a row counter. A row's index can leak its label, as in AMLworld."""
    if len(transactions) < MIN_ROW_COUNT_FOR_ID_CHECK:
        return
    for name, values in transactions.extra.items():
        if pa.types.is_floating(values.type):
            steps = np.diff(np.sort(values.to_numpy(zero_copy_only=False)))
            if (steps > 0).all() and np.median(steps) == 1:
                raise AmlbaseError(f"dataset.extra: {name!r} numbers the rows, and an id must not be a feature")


def validate_categorical_names(transactions: Transactions, names: list[str]) -> None:
    """Raise AmlbaseError if one of `names`, the value of `dataset.categorical`, is no extra or account column."""
    feature_names = {normalize_column_name(name) for name in [*transactions.extra, *transactions.account_table]}
    for name in names:
        if normalize_column_name(name) not in feature_names:
            raise AmlbaseError(f"dataset.categorical: {name!r} is not one of the extra or account columns")


def _parse_categories(column: InputColumn) -> pa.DictionaryArray:
    strings = normalize_categories(pc.utf8_normalize(column.distinct_strings, "NFKC"))
    strings = pc.replace_substring_regex(strings, r"^(-?\d+)\.0$", r"\1")
    strings = pc.if_else(column.is_null_string, None, strings)
    names = pc.unique(strings).drop_null().sort()
    return pa.DictionaryArray.from_arrays(pc.index_in(strings, names).take(column.codes), names)


def _has_mostly_numbers(column: InputColumn) -> bool:
    """Return whether most non-null cells are numbers. A single word is then an error, not a reason for categories."""
    if column.is_numeric:
        return True
    codes, strings = column.dictionary_encoded
    is_number = ~np.isnan(np.fmin(*column.candidate_numbers.values()))
    is_code = np.asarray(pc.match_substring_regex(strings, NUMERIC_CODE_PATTERN))
    return (is_number & ~is_code)[codes].sum() >= 0.5 * (~column.is_null_string)[codes].sum()
