"""Reading `predict`'s `history=`: the earlier rows that the models read but do not score."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import UNLABELED, Ledger, Transactions
from amlbase.ledger.io.table import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from amlbase.ledger.transactions import ROW_FIELDS
from amlbase.train.config.paths import expand_paths
from amlbase.train.export.ledger_sketch import strip_leading_zeros

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".zip", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
LABEL_COLUMN = "\0label"  # the extra column in which labels follow their rows; no file has this name
ZERO_PADDED_ACCOUNT_PATTERN = r"^[^_]*_0\d+( |$)"  # a "BANK_NUMBER" name whose number has a leading zero


def is_cold_start(history: Any) -> bool:
    """Return whether `history` is "none", which requests scores without earlier rows."""
    return isinstance(history, str) and history.lower() == "none"


def read_history(
    history: Any, read_source: Callable[[Any], Transactions], input_rows: Transactions
) -> Transactions | None:
    """Return the union of the history's tables without `input_rows`, or None if that is empty.

    Args:
        history: None, "none", a DataFrame, a path, a wildcard, a directory, or a list of the last four.
        read_source: Reads one DataFrame or file.
        input_rows: The rows to score.

    Raises:
        AmlbaseError: If a directory holds no table, or the tables disagree on the leading zeros of an account id.
    """
    if history is None or is_cold_start(history):
        return None
    tables = sorted(map(read_source, _list_sources(history)), key=lambda table: table.time.min())
    if not tables:
        return None
    _validate_leading_zeros([*tables, input_rows])
    history_rows = _merge_tables(tables)
    is_repeated = _find_repeated_rows(history_rows, input_rows)
    if is_repeated.any():
        log.info(f"{is_repeated.sum():,} rows of the history are also in the input, and count once")
    return None if is_repeated.all() else history_rows.take(np.flatnonzero(~is_repeated))


def attach_labels(ledger: Ledger) -> Transactions:
    """Return the rows of a history table with their labels, which `detach_labels` recovers after merging."""
    if ledger.labels is None:
        raise AmlbaseError(
            "The models read matured labels (label_delay), and a table of history= has no label column. Add it, with "
            "the value of dataset.unlabelled for the rows that have no label yet"
        )
    return replace(ledger.transactions, extra=ledger.transactions.extra | {LABEL_COLUMN: pa.array(ledger.labels)})


def detach_labels(history_rows: Transactions | None, input_row_count: int) -> tuple[Transactions | None, np.ndarray]:
    """Return `history_rows` without their labels, and the labels of those rows followed by UNLABELED for the input."""
    input_labels = np.full(input_row_count, UNLABELED, np.int8)
    if history_rows is None:
        return None, input_labels
    extra = dict(history_rows.extra)
    labels = np.concatenate([extra.pop(LABEL_COLUMN).to_numpy(), input_labels])
    return replace(history_rows, extra=extra), labels


def _list_sources(history: Any) -> list[Any]:
    """Return the DataFrames and file paths that `history` names."""
    if isinstance(history, list | tuple):
        return [source for item in history for source in _list_sources(item)]
    if not isinstance(history, str | Path):
        return [history]
    file_paths = []
    for path in expand_paths("history", history):
        file_paths += _list_table_files(path) if path.is_dir() else [path]
    return file_paths


def _list_table_files(directory: Path) -> list[Path]:
    """Return the tables below `directory`, ignoring hidden names and metadata such as Spark's _temporary."""
    paths = [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and path.suffix.lower() in TABLE_SUFFIXES
        and not any(part.startswith((".", "_")) for part in path.relative_to(directory).parts)
    ]
    if not paths:
        raise AmlbaseError(f"history={directory} holds no file that ends in one of {', '.join(TABLE_SUFFIXES)}")
    return paths


def _validate_leading_zeros(tables: Sequence[Transactions]) -> None:
    """Raise AmlbaseError if a table without any zero-padded id has the stripped form of another table's id."""
    padded_ids_by_table = [
        table.accounts.filter(pc.match_substring_regex(table.accounts, ZERO_PADDED_ACCOUNT_PATTERN)) for table in tables
    ]
    padded_ids = pc.unique(pa.chunked_array(padded_ids_by_table))
    if not len(padded_ids):
        return
    # A table that has both forms of an id shows that they are different accounts.
    distinct_ids = [
        table_padded_ids.filter(pc.is_in(strip_leading_zeros(table_padded_ids), table.accounts))
        for table, table_padded_ids in zip(tables, padded_ids_by_table, strict=True)
    ]
    padded_ids = padded_ids.filter(pc.invert(pc.is_in(padded_ids, pa.concat_arrays(distinct_ids))))
    stripped_ids = strip_leading_zeros(padded_ids)
    for table, table_padded_ids in zip(tables, padded_ids_by_table, strict=True):
        if len(table_padded_ids):
            continue
        index = pc.index(pc.is_in(stripped_ids, table.accounts), True).as_py()
        if index >= 0:
            raise AmlbaseError(
                f"The input and history= disagree on leading zeros: account {_strip_bank(padded_ids[index])!r} is "
                f"also written {_strip_bank(stripped_ids[index])!r}. Read the account columns as text, as in "
                "pandas.read_csv(path, dtype=str)"
            )


def _strip_bank(account_name: pa.Scalar) -> str:
    _, _, number = account_name.as_py().partition("_")
    return number


def _merge_tables(tables: Sequence[Transactions]) -> Transactions:
    """Return the union of `tables`. Merging by halves copies each row a logarithmic number of times."""
    if len(tables) == 1:
        return tables[0]
    middle_index = len(tables) // 2
    earlier_rows = _merge_tables(tables[:middle_index])
    later_rows = _merge_tables(tables[middle_index:])
    is_repeated = _find_repeated_rows(earlier_rows, later_rows)
    return earlier_rows.take(np.flatnonzero(~is_repeated)).append_rows(later_rows)


def _find_repeated_rows(earlier_rows: Transactions, later_rows: Transactions) -> np.ndarray:
    """Return a mask of the `earlier_rows` that are also in `later_rows`. Equal rows are matched one to one."""
    import pandas as pd

    def enumerate_duplicates(rows: Transactions) -> pd.DataFrame:
        frame = pd.DataFrame({name: getattr(rows, name) for name in ROW_FIELDS})
        return frame.assign(duplicate_index=frame.groupby(list(ROW_FIELDS), sort=False).cumcount())

    is_overlapping = (earlier_rows.time >= later_rows.time.min()) & (earlier_rows.time <= later_rows.time.max())
    overlap_indices = np.flatnonzero(is_overlapping)
    is_repeated = np.zeros(len(earlier_rows), bool)
    if len(overlap_indices):
        earlier_frame = enumerate_duplicates(earlier_rows.take(overlap_indices))
        later_frame = enumerate_duplicates(
            earlier_rows.recode_rows(later_rows.take(later_rows.time <= earlier_rows.time.max()))
        )
        matches = earlier_frame.assign(row_index=overlap_indices).merge(later_frame)
        is_repeated[matches["row_index"]] = True
    return is_repeated
