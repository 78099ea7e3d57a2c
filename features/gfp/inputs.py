"""Validation of the user's arrays, and their conversion to the compact columns that the kernels take."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from amlbase.core.backend import Array, Backend, get_backend, to_host
from amlbase.core.errors import AmlbaseError
from amlbase.features.edges import Edges, convert_time_column
from amlbase.features.gfp.errors import CycleLimitError
from amlbase.features.gfp_settings import GfpSettings
from amlbase.ledger import MAX_AMOUNT, MAX_ROWS

INTEGER_NAME_PATTERN = re.compile(r"(0|-?[1-9][0-9]{0,19})(?:\.0+)?")


@contextmanager
def open_validated_edges(
    src: ArrayLike,
    dst: ArrayLike,
    time: ArrayLike,
    amount: ArrayLike,
    names: ArrayLike | None = None,
    backend: Backend | None = None,
    unit: str = "s",
) -> Iterator[tuple[Edges, int]]:
    """Yield the validated edges and the origin of their timestamps. Raise AmlbaseError for invalid columns.

    A CycleLimitError in the block is raised again with the user's accounts in place of vertex ids.

    Args:
        src: The source account of each edge, as an integer or a string.
        dst: The target account.
        time: Numbers or datetime64 values.
        amount: Numbers from 0 to MAX_AMOUNT.
        names: The account names, if `src` and `dst` are indices into them.
        backend: The backend that validates and stores the columns. The default is the CPU.
        unit: A key of `TIME_UNITS`.
    """
    backend = backend or get_backend("cpu")
    src, dst, time, amount = (np.asarray(column) for column in (src, dst, time, amount))
    shapes = [np.shape(column) for column in (src, dst, time, amount)]
    if np.ndim(src) != 1 or len(set(shapes)) > 1:
        raise AmlbaseError(f"src, dst, time and amount must be one-dimensional and equally long, not {shapes}")
    row_count = np.size(src)
    validate_row_count(row_count)
    (src_ids, dst_ids, accounts), (relative_time, time_origin), amounts = backend.run_concurrently(
        partial(_encode_accounts, backend, src, dst),
        partial(convert_time_column, time, backend, unit),
        partial(_validate_numbers, backend, amount, "amount", 0),
        row_count=row_count,
    )
    try:
        yield Edges(src_ids, dst_ids, relative_time, amounts), time_origin
    except CycleLimitError as error:
        endpoints = np.array(error.edge)
        if accounts is not None:
            endpoints = np.asarray(accounts)[endpoints]
        if names is not None:
            endpoints = np.asarray(names)[endpoints]
        raise CycleLimitError(tuple(endpoints), error.limit, error.remedy) from None


def validate_row_count(row_count: int) -> None:
    """Raise AmlbaseError if `row_count` exceeds MAX_ROWS."""
    if row_count > MAX_ROWS:
        raise AmlbaseError(f"The input has {row_count:,} rows, which exceeds the limit of {MAX_ROWS:,}")


def validate_statistic_columns(settings: GfpSettings, columns: Mapping[int, ArrayLike], row_count: int) -> np.ndarray:
    """Return `settings.value_columns` as float64 of shape (value_count, row_count), from the input `columns` by index.

    Raise AmlbaseError if one is missing, has another shape, or has a value outside [-MAX_AMOUNT, MAX_AMOUNT].
    """
    values = np.empty((len(settings.value_columns), row_count))
    for value_index, column_index in enumerate(settings.value_columns):
        if column_index not in columns:
            raise AmlbaseError(
                f"vertex_stats_cols names column {column_index}, but the input has only the columns {sorted(columns)}"
            )
        column = np.asarray(columns[column_index])
        if column.shape != (row_count,):
            raise AmlbaseError(f"Column {column_index} must have the shape ({row_count},), not {column.shape}")
        name = f"value of column {column_index}"
        values[value_index] = _validate_numbers(get_backend("cpu"), column, name, -MAX_AMOUNT)
    return values


def to_integer_name(name: Any) -> Any:
    """Return the int that 100, 100.0, "100" or "100.0" denotes. Any other name, such as "0100", is unchanged."""
    match = INTEGER_NAME_PATTERN.fullmatch(str(name))
    return int(match[1]) if match else name


def _encode_accounts(backend: Backend, src: np.ndarray, dst: np.ndarray) -> tuple[Array, Array, np.ndarray | None]:
    """Return int32 vertex ids for both columns, and the account of each id, or None if the accounts are the ids."""
    row_count = len(src)
    if src.dtype.kind in "iu" and dst.dtype.kind in "iu" and row_count > 0:
        src_ids = backend.to_device(src)
        dst_ids = backend.to_device(dst)
        if all(int(ids.min()) >= 0 and int(ids.max()) < 2 * row_count for ids in (src_ids, dst_ids)):
            xp = backend.xp
            return xp.ascontiguousarray(src_ids, np.int32), xp.ascontiguousarray(dst_ids, np.int32), None
    import pandas as pd

    ids, accounts = pd.factorize(np.concatenate([src, dst], dtype=None if src.dtype == dst.dtype else object))
    if (ids < 0).any():
        raise AmlbaseError(f"An account is missing in row {int((ids < 0).argmax()) % row_count}")
    if pd.api.types.infer_dtype(accounts) in ("mixed", "mixed-integer"):
        merged_ids, accounts = pd.factorize(np.fromiter(map(to_integer_name, accounts), object))
        ids = merged_ids[ids]
    src_ids = backend.to_device(ids[:row_count].astype(np.int32))
    dst_ids = backend.to_device(ids[row_count:].astype(np.int32))
    return src_ids, dst_ids, accounts


def _validate_numbers(backend: Backend, column: np.ndarray, name: str, min_value: float) -> Array:
    """Return `column` as contiguous float64 on the device, or raise AmlbaseError."""
    if column.dtype.kind not in "iuf":
        raise AmlbaseError(f"The {name} must be numeric, not {column.dtype}")
    values = backend.to_device(column)
    if len(values) and not (float(values.min()) >= min_value and float(values.max()) <= MAX_AMOUNT):
        row = int(np.argmin(to_host((values >= min_value) & (values <= MAX_AMOUNT))))
        raise AmlbaseError(
            f"The {name} in row {row} is {column[row]}. It must be between {min_value:g} and {MAX_AMOUNT:g}"
        )
    return backend.xp.ascontiguousarray(values, np.float64)
