"""The interface of an unparsed table, and access to optionally compressed files."""

import csv
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa
import pyarrow.parquet

from amlbase.core.errors import AmlbaseError

DELIMITERS = ",;\t|"
PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
HEADER_SEARCH_LINES = 50
ROW_ESTIMATE_SAMPLE_BYTES = 4 << 20
WHITESPACE_CHARACTERS = " \t\xa0"
DICTIONARY_STRING = pa.dictionary(pa.int32(), pa.string())

HeaderScorer = Callable[[Sequence[str]], int]  # returns the number of recognized names in a candidate header


class SourceTable(Protocol):
    """A file, worksheet or DataFrame whose header is located, and whose columns are read on request."""

    @property
    def name(self) -> str:
        """The path or the type of the source, for messages."""

    @property
    def header(self) -> tuple[str, ...]:
        """The column names as written."""

    @property
    def header_location(self) -> str:
        """The source and, in a text file, the line of the header, for messages."""

    def read_arrays(self, column_types: dict[int, pa.DataType]) -> dict[int, pa.ChunkedArray]:
        """Return the columns by index. Text is parsed as `column_types`, and typed data keeps its type."""

    def make_cell_error(self, row: int, column_index: int, cause: str) -> AmlbaseError:
        """Return an error with the location of one cell. `row` is an index into the non-empty rows."""


def normalize_column_name(name: str) -> str:
    """Return `name` in lowercase, without whitespace and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def get_index_names(column_count: int) -> tuple[str, ...]:
    """Return the column names of a table without a header: "0", "1" and so on."""
    return tuple(map(str, range(column_count)))


def estimate_row_count(path: Path) -> int:
    """Return the row count of a Parquet file, or extrapolate that of a text file from its first lines."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return 0  # a worksheet has at most a million rows, far below any limit
    with translate_read_errors(path), path.open("rb") as file:
        if path.suffix.lower() in PARQUET_SUFFIXES:
            return pyarrow.parquet.read_metadata(file).num_rows
        with open_decompressed(path, file) as stream:
            line_count = stream.read(ROW_ESTIMATE_SAMPLE_BYTES).count(b"\n")
            return line_count * path.stat().st_size // max(file.tell(), 1)


@contextmanager
def open_text(path: Path) -> Iterator[Iterator[str]]:
    """Yield the lines of an uncompressed, gzip or zip file. Raise AmlbaseError if it is unreadable or not UTF-8."""
    with (
        translate_read_errors(path),
        io.TextIOWrapper(open_decompressed(path), encoding="utf-8-sig", newline="") as lines,
    ):
        first_line = lines.readline()
        if first_line.startswith("version https://git-lfs"):
            raise AmlbaseError(f"{path}, line 1: this is a Git LFS pointer, not the data. Run `git lfs pull`")
        yield itertools.chain([first_line], lines)


def open_decompressed(path: Path, file: IO[bytes] | None = None) -> IO[bytes]:
    """Return the bytes of an uncompressed, gzip or single-member zip file. `file` is an open handle of it, if any."""
    suffix = path.suffix.lower()
    if suffix != ".zip":
        return pa.input_stream(file or path, compression="gzip" if suffix == ".gz" else None)
    with zipfile.ZipFile(file or path) as archive:
        members = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
        if len(members) != 1:
            raise AmlbaseError(f"{path}: the archive contains {len(members)} files, not 1. Extract the one to read")
        return archive.open(members[0])


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise AmlbaseError with `path` for an I/O, decompression, decoding or parser error in the block."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise AmlbaseError(f"{path}: the file is not UTF-8 text. Save it as CSV UTF-8") from error
    except (OSError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error, pa.ArrowInvalid) as error:
        raise AmlbaseError(f"{path}: cannot be read: {error}") from error
