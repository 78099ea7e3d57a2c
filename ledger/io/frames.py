"""Opening a table from any source, and the tables in memory: DataFrames, Arrow streams and worksheets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import pandas as pd
import pyarrow as pa

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.file_table import FileTable
from amlbase.ledger.io.table import WORKBOOK_SUFFIXES, HeaderScorer, SourceTable, get_index_names
from amlbase.ledger.io.workbooks import read_worksheet

DATAFRAME_NAME = "DataFrame"  # the name in messages of a table that has no path


@runtime_checkable
class ArrowStream(Protocol):
    """The Arrow PyCapsule stream interface, which the tables of polars, pyarrow and DuckDB implement."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


TableSource: TypeAlias = str | Path | pd.DataFrame | ArrowStream


@dataclass(frozen=True, eq=False)
class FrameTable:
    """The table in a pandas DataFrame."""

    name: str
    header: tuple[str, ...]
    frame: pd.DataFrame

    @property
    def header_location(self) -> str:
        return self.name

    def read_arrays(self, column_types: dict[int, pa.DataType]) -> dict[int, pa.ChunkedArray]:
        """Return the columns by index. They are already typed, so only the keys of `column_types` are used."""
        return {index: _to_arrow(self.frame.iloc[:, index]) for index in column_types}

    def make_cell_error(self, row: int, column_index: int, cause: str) -> AmlbaseError:
        """Return an error that names the row by its label in the DataFrame's index."""
        row_label = self.frame.index[self.frame.notna().any(axis=1)][row]
        return AmlbaseError(f"{self.name}, row {row_label}, column {self.header[column_index].strip()!r}: {cause}")


def open_table(source: TableSource, score_header: HeaderScorer, has_header: bool = True) -> SourceTable:
    """Open a DataFrame, an Arrow stream, or a CSV (optionally gzip or zip), Parquet or Excel file.

    The header of a file is the row that maximizes `score_header`. Without `has_header`, the columns are named by their
    index. Raise AmlbaseError if `source` is unreadable or has another type.
    """
    if isinstance(source, str | Path):
        path = Path(source)
        if path.suffix.lower() in WORKBOOK_SUFFIXES and path.is_file():
            sheet = read_worksheet(path, score_header, has_header)
            return FrameTable(f"{path}, sheet {sheet.name!r}", sheet.header, sheet.frame)
        return FileTable.from_path(path, score_header, has_header)
    if isinstance(source, pd.DataFrame):
        index_levels = [name for name in source.index.names if name and name not in source]
        frame = source.reset_index(index_levels) if index_levels else source
    else:
        frame = _read_stream(source)
    header = tuple(map(str, frame.columns)) if has_header else get_index_names(len(frame.columns))
    return FrameTable(DATAFRAME_NAME, header, frame)


def _read_stream(source: object) -> pd.DataFrame:
    """Return a DataFrame of Arrow-backed columns, in which integer ids stay exact beside nulls."""
    type_name = f"{type(source).__module__}.{type(source).__name__}".removeprefix("builtins.")
    if not isinstance(source, ArrowStream):
        raise AmlbaseError(
            f"A table is a path, a pandas or polars DataFrame or an Arrow stream, not {type_name}. "
            "Collect a lazy frame first"
        )
    try:
        table = pa.RecordBatchReader.from_stream(source).read_all()
    except pa.ArrowException as error:
        raise AmlbaseError(f"The {type_name} cannot be read as a table: {error}") from error
    columns = [_decode_column(column) for column in table.columns]
    return pa.table(columns, names=table.column_names).to_pandas(types_mapper=pd.ArrowDtype)


def _decode_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `column` without string views, which most Arrow kernels lack, and without unused categories."""
    if pa.types.is_dictionary(column.type):
        value_type = column.type.value_type
        value_type = pa.large_string() if pa.types.is_string_view(value_type) else value_type
        chunks = [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array(chunks, value_type)
    return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column


def _to_arrow(series: pd.Series) -> pa.ChunkedArray:
    """Return the values that `series` would have after being saved to a file and parsed again."""
    if isinstance(series.dtype, pd.CategoricalDtype) and series.cat.categories.dtype == "str":
        series = series.cat.remove_unused_categories()
    elif series.dtype.kind in "Oc" or isinstance(series.dtype, pd.SparseDtype):
        series = series.astype("str")
    elif series.dtype.kind == "f":  # Arrow would alias its memory, and later edits would change the ledger
        series = series.copy()
    values = pa.table({"values": series})["values"]
    if values.type in (pa.float16(), pa.float32()):
        # A direct cast would turn the float32 of 108.84 into 108.83999633789062.
        return values.cast(pa.string()).cast(pa.float64())
    return values
