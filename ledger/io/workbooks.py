"""Excel and OpenDocument workbooks: detection of the worksheet and the header row."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.table import HEADER_SEARCH_LINES, WHITESPACE_CHARACTERS, HeaderScorer, get_index_names

EXCEL_SIGNIFICANT_DIGITS = 15
SheetRows = list[list[Any]]


@dataclass(frozen=True, eq=False)
class Worksheet:
    """The rows below a worksheet's header, as strings. The index of `frame` is the row number, from 1."""

    name: str
    header: tuple[str, ...]
    frame: pd.DataFrame


class _HeaderCandidate(NamedTuple):
    score: int
    row_number: int
    sheet_name: str
    header: tuple[str, ...]


def read_worksheet(path: Path, score_header: HeaderScorer, has_header: bool) -> Worksheet:
    """Return the worksheet whose header row maximizes `score_header`, or without `has_header` the only one.

    Raises:
        AmlbaseError: If the workbook is unreadable or empty, or several worksheets qualify.
    """
    sheets = _read_sheets(path)
    if has_header:
        best = _find_header(path, sheets, score_header)
        return _build_worksheet(best.sheet_name, best.header, sheets[best.sheet_name], best.row_number)
    names = [name for name, rows in sheets.items() if rows]
    if len(names) != 1:
        raise AmlbaseError(f"{path}: dataset.header=false needs exactly one sheet with rows, and there are {names}")
    rows = sheets[names[0]]
    return _build_worksheet(names[0], get_index_names(len(rows[0])), rows, skipped_row_count=0)


def _read_sheets(path: Path) -> dict[str, SheetRows]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        workbook = CalamineWorkbook.from_path(path)
        return {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in workbook.sheet_names
        }
    except (CalamineError, OSError) as error:
        raise AmlbaseError(f"{path}: cannot be read: {error}") from error


def _find_header(path: Path, sheets: dict[str, SheetRows], score_header: HeaderScorer) -> _HeaderCandidate:
    candidates = []
    for sheet_name, rows in sheets.items():
        for row_number, row in enumerate(rows[:HEADER_SEARCH_LINES], 1):
            header = tuple(_format_cell(cell) or "" for cell in row)
            candidates.append(_HeaderCandidate(score_header(header), row_number, sheet_name, header))
    if not candidates:
        raise AmlbaseError(f"{path}: the file is empty")
    best = max(candidates, key=lambda candidate: (candidate.score, -candidate.row_number, candidate.sheet_name))
    tied_sheets = sorted({candidate.sheet_name for candidate in candidates if candidate.score == best.score})
    if best.score and len(tied_sheets) > 1:
        raise AmlbaseError(
            f"{path}: the sheets {tied_sheets} all have a matching header. Save the rows as one sheet or as CSV"
        )
    return best


def _build_worksheet(name: str, header: tuple[str, ...], rows: SheetRows, skipped_row_count: int) -> Worksheet:
    frame = pd.DataFrame(
        [[_format_cell(cell) for cell in row] for row in rows[skipped_row_count:]],
        index=range(skipped_row_count + 1, len(rows) + 1),
        columns=range(len(header)),
        dtype="str",
    )
    return Worksheet(name, header, frame)


def _format_cell(cell: Any) -> str | None:
    if isinstance(cell, float) and abs(cell) >= 10**EXCEL_SIGNIFICANT_DIGITS:
        # Excel has rounded this number, and scientific notation makes it invalid as an account id.
        return f"{cell:.{EXCEL_SIGNIFICANT_DIGITS - 1}e}"
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).strip(WHITESPACE_CHARACTERS) or None
