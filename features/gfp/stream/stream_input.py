"""Validation of one call's edges: an array or a DataFrame with the columns id, source, target, time and any others."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from amlbase.core.backend import Array, compile_host_function
from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp.constants import SOURCE, TARGET
from amlbase.features.gfp.inputs import validate_row_count
from amlbase.features.gfp.stream.keys import NO_KEYS, compute_keys
from amlbase.features.gfp_settings import DST_COLUMN, ID_COLUMN, MAX_GFP_WINDOW, SRC_COLUMN, TIME_COLUMN
from amlbase.ledger import MAX_AMOUNT

MAX_KEY_MAGNITUDE = 2.0**63
MAX_TIME_MAGNITUDE = 2.0**53  # beyond it, float64 cannot represent every integer
# Per key column. These are also array names in a saved state.
LEGACY_KEY_NAMES = ("legacy_ids", "legacy_accounts", "legacy_accounts")


class StreamInput(NamedTuple):
    """The validated edges of one call."""

    table: np.ndarray  # the input as float64; a DataFrame's unused and text columns are 0
    ids: np.ndarray
    accounts: np.ndarray  # (row_count, 2) keys
    time: np.ndarray  # relative to the stream's time origin
    values: np.ndarray  # (value_count, row_count)


def to_table(features: Any) -> np.ndarray | pd.DataFrame:
    """Return `features` as a numeric array, or as a DataFrame if it is one or holds text. Validate its shape."""
    table = features if isinstance(features, pd.DataFrame) else np.asarray(features)
    if table.ndim != 2 or table.shape[1] <= TIME_COLUMN:
        raise AmlbaseError(
            f"Edges need the columns id, payer, payee and time, but the input has the shape {table.shape}"
        )
    validate_row_count(len(table))
    if isinstance(table, pd.DataFrame) or table.dtype.kind in "biuf":
        return table
    return pd.DataFrame(np.asarray(features, object)).infer_objects()


def parse_table(
    table: np.ndarray | pd.DataFrame,
    value_columns: np.ndarray,
    time_origin: int | None,
    legacy_keys: Mapping[str, np.ndarray],
) -> tuple[StreamInput, int]:
    """Return the validated edges and the time origin. Raise AmlbaseError for a missing or out-of-range value.

    Args:
        table: A non-empty result of `to_table`.
        value_columns: The ascending indices of the columns that become `StreamInput.values`.
        time_origin: The stream's origin. None chooses one, half the maximum time span before the first row.
        legacy_keys: Results of `get_legacy_keys`, under the names in LEGACY_KEY_NAMES. It may be empty.
    """
    row_count, column_count = table.shape
    if value_columns[-1] >= column_count:
        raise AmlbaseError(
            f"vertex_stats_cols names column {value_columns[-1]}, but the input's last column is {column_count - 1}"
        )
    if isinstance(table, np.ndarray):
        numbers = np.ascontiguousarray(table, np.float64)
    else:
        numbers = _convert_frame(table, [TIME_COLUMN, *value_columns.tolist()])
    if time_origin is None:
        first_time = numbers[0, TIME_COLUMN]
        time_origin = int(first_time) - MAX_GFP_WINDOW if abs(first_time) < MAX_TIME_MAGNITUDE else 0
    ids = np.empty(row_count, np.int64)
    accounts = np.empty((row_count, 2), np.int64)
    time = np.empty(row_count, np.int64)
    values = np.empty((len(value_columns), row_count))
    row, column = compile_host_function(_split_columns)(
        numbers, value_columns, time_origin, ids, accounts, time, values
    )
    if row >= 0:
        reason = f"Values must be finite and at most {MAX_AMOUNT:g} in magnitude"
        if column == TIME_COLUMN:
            reason = f"Times must lie within {MAX_GFP_WINDOW:,} units of the stream's first timestamp"
        raise AmlbaseError(f"Column {column} of row {row} is {numbers[row, column]}. {reason}")
    if isinstance(table, pd.DataFrame) or legacy_keys:
        for index, keys in enumerate([ids, *accounts.T]):
            names = table.iloc[:, index] if isinstance(table, pd.DataFrame) else pd.Series(keys)
            keys[:] = compute_keys(names, index, legacy_keys.get(LEGACY_KEY_NAMES[index], NO_KEYS))
    elif table.dtype.kind in "iu":  # float64 merges account numbers above 2 ** 53
        ids[:] = table[:, ID_COLUMN]
        accounts[:] = table[:, SRC_COLUMN : DST_COLUMN + 1]
    return StreamInput(numbers, ids, accounts, time, values), time_origin


def _split_columns(
    table: Array, value_columns: Array, time_origin: int, ids: Array, accounts: Array, time: Array, values: Array
) -> tuple[int, int]:
    """Fill the last four arrays, and return the row and column of the first value out of range, or (-1, -1).

    Keys and timestamps are truncated to integers, as in Snap ML.
    """
    for row in range(len(table)):
        for column in range(TIME_COLUMN + 1):
            if not abs(table[row, column]) < (MAX_TIME_MAGNITUDE if column == TIME_COLUMN else MAX_KEY_MAGNITUDE):
                return row, column
        ids[row] = int(table[row, ID_COLUMN])
        accounts[row, SOURCE] = int(table[row, SRC_COLUMN])
        accounts[row, TARGET] = int(table[row, DST_COLUMN])
        time[row] = int(table[row, TIME_COLUMN]) - time_origin
        if not 0 < time[row] < 2 * MAX_GFP_WINDOW - 1:
            return row, TIME_COLUMN
        for index in range(len(value_columns)):
            column = value_columns[index]
            values[index, row] = float(int(table[row, column])) if column <= TIME_COLUMN else table[row, column]
            if not abs(values[index, row]) <= MAX_AMOUNT:
                return row, column
    return -1, -1


def _convert_frame(frame: pd.DataFrame, column_indices: list[int]) -> np.ndarray:
    """Return a float64 array of the frame's shape that holds these columns, and zeros in the others."""
    table = np.zeros(frame.shape)
    for index in column_indices:
        column = frame.iloc[:, index]
        if index == TIME_COLUMN and pd.api.types.is_datetime64_any_dtype(column):
            timestamps = column.to_numpy("datetime64[s]")
            table[:, index] = np.where(np.isnat(timestamps), np.nan, timestamps.view(np.int64))
            continue
        try:
            table[:, index] = column.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError):
            expected = "numbers or datetimes" if index == TIME_COLUMN else "numbers"
            raise AmlbaseError(f"Column {index} ({column.name}) must hold {expected}, not {column.dtype}") from None
    return table
