"""CSV and Parquet files: header and delimiter detection, parsing, and the line number of a row."""

import csv
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.table import (
    DELIMITERS,
    HEADER_SEARCH_LINES,
    PARQUET_SUFFIXES,
    WHITESPACE_CHARACTERS,
    HeaderScorer,
    get_index_names,
    open_decompressed,
    open_text,
    translate_read_errors,
)

MIN_COLUMN_COUNT = 3  # a time and two accounts
CSV_BLOCK_BYTES = 4 << 20
QUOTE_SEARCH_BYTES = 1 << 16
COMPRESSED_SUFFIXES = (".gz", ".zip")


@dataclass(frozen=True)
class FileTable:
    """The table in a CSV (optionally gzip or zip) or Parquet file."""

    path: Path
    header: tuple[str, ...]
    delimiter: str | None = None  # None for Parquet
    header_line: int = 0  # from 1; 0 if no line is the header

    @classmethod
    def from_path(cls, path: Path, score_header: HeaderScorer, has_header: bool = True) -> "FileTable":
        """Detect the header line and the delimiter that maximize `score_header`. No data row is parsed yet."""
        if not path.is_file():
            raise AmlbaseError(f"{path}: no such file")
        if path.suffix.lower() in PARQUET_SUFFIXES:
            with translate_read_errors(path):
                names = tuple(pyarrow.parquet.read_schema(path).names)
            return cls(path, names if has_header else get_index_names(len(names)))
        with open_text(path) as lines:
            numbered_lines = enumerate(itertools.islice(lines, HEADER_SEARCH_LINES), 1)
            lines_by_number = {line_number: line for line_number, line in numbered_lines if line.strip()}
            if not lines_by_number:
                raise AmlbaseError(f"{path}: the file is empty")
            if not has_header:
                delimiter, column_count = _detect_delimiter(list(lines_by_number.values()))
                return cls(path, get_index_names(column_count), delimiter)
            candidates = [
                cls(path, _split_header_line(line, delimiter), delimiter, line_number)
                for line_number, line in lines_by_number.items()
                for delimiter in DELIMITERS
            ]
        return max(candidates, key=lambda table: (score_header(table.header), len(table.header), -table.header_line))

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def header_location(self) -> str:
        return f"{self.path}, line {self.header_line}" if self.header_line else self.name

    def read_arrays(self, column_types: dict[int, pa.DataType]) -> dict[int, pa.ChunkedArray]:
        """Return the columns by index. If any number of a CSV file fails to parse, all are returned as strings."""
        with translate_read_errors(self.path):
            if self.delimiter is None:
                names = pyarrow.parquet.read_schema(self.path).names
                table = pyarrow.parquet.read_table(self.path, columns=[names[index] for index in column_types])
            else:
                try:
                    table = self._parse_csv(column_types)
                except pa.ArrowInvalid:
                    string_types = {
                        index: pa.string() for index, dtype in column_types.items() if dtype == pa.float64()
                    }
                    table = self._parse_csv(column_types | string_types)
        return dict(zip(column_types, table.columns, strict=True))

    def make_cell_error(self, row: int, column_index: int, cause: str) -> AmlbaseError:
        """Return an error with the cell's line number, or its row number from 1 in a Parquet file."""
        if self.delimiter is None:
            location = f"row {row + 1}"
        else:
            line_number, _ = next(itertools.islice(self._iterate_records(), row, None))
            location = f"line {line_number}"
        return AmlbaseError(f"{self.path}, {location}, column {self.header[column_index].strip()!r}: {cause}")

    def _parse_csv(self, column_types: dict[int, pa.DataType]) -> pa.Table:
        invalid_rows = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f'{WHITESPACE_CHARACTERS}"{self.delimiter}'):
                return "skip"
            invalid_rows.append(row)
            return "error"

        names = get_index_names(len(self.header))
        read_options = pyarrow.csv.ReadOptions(
            skip_rows=self.header_line, column_names=list(names), block_size=CSV_BLOCK_BYTES
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter, newlines_in_values=self._may_have_quotes(), invalid_row_handler=handle_invalid_row
        )
        convert_options = pyarrow.csv.ConvertOptions(
            column_types={names[index]: dtype for index, dtype in column_types.items()},
            include_columns=[names[index] for index in column_types],
            null_values=[""],
        )
        try:
            with open_decompressed(self.path) as stream:
                return pyarrow.csv.read_csv(stream, read_options, parse_options, convert_options)
        except pa.ArrowInvalid:
            if invalid_rows:
                self._validate_field_counts()
            raise

    def _may_have_quotes(self) -> bool:
        """If a value may hold a line break, one thread of Arrow's parser tokenizes the whole file before the others."""
        if self.path.suffix.lower() in COMPRESSED_SUFFIXES:
            return True
        with self.path.open("rb") as file:
            return any(b'"' in block for block in iter(partial(file.read, QUOTE_SEARCH_BYTES), b""))

    def _validate_field_counts(self) -> None:
        """Raise AmlbaseError at the first line whose field count is not the header's."""
        records = self._iterate_records()
        for line_number, fields in records:
            if len(fields) == len(self.header):
                continue
            reference = "the header" if self.header_line else "the first row"
            message = f"{self.path}, line {line_number}: {len(fields)} fields where {reference} has {len(self.header)}"
            if len(fields) < len(self.header) and next(records, None) is None:
                message += f". The last line is truncated at column {self.header[len(fields) - 1]!r}"
            raise AmlbaseError(message)

    def _iterate_records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the fields of each non-empty row."""
        with open_text(self.path) as lines:
            reader = csv.reader(itertools.islice(lines, self.header_line, None), delimiter=self.delimiter or ",")
            for fields in reader:
                if any(field.strip(WHITESPACE_CHARACTERS) for field in fields):
                    yield self.header_line + reader.line_num, fields


def _split_header_line(line: str, delimiter: str) -> tuple[str, ...]:
    return tuple(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))


def _detect_delimiter(lines: list[str]) -> tuple[str, int]:
    """Return the delimiter of a file without a header, and the number of fields in its first line."""
    field_counts = {
        delimiter: [len(fields) for fields in csv.reader(lines, delimiter=delimiter)] for delimiter in DELIMITERS + " "
    }

    def rank_delimiter(delimiter: str) -> tuple[bool, bool, bool, int]:
        counts = field_counts[delimiter]
        # Edge lists are often separated by spaces, but so are the date and the time within one field.
        return counts[0] >= MIN_COLUMN_COUNT, delimiter != " ", len(set(counts[:-1])) <= 1, counts[0]

    best_delimiter = max(field_counts, key=rank_delimiter)
    return best_delimiter, field_counts[best_delimiter][0]
