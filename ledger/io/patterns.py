"""AMLworld's patterns file. Each BEGIN/END block lists the rows of one pattern instance of one typology."""

import csv
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.assemble import assemble_transactions
from amlbase.ledger.io.header import AMLWORLD_HEADER
from amlbase.ledger.io.table import DELIMITERS, WHITESPACE_CHARACTERS, normalize_column_name, open_text
from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.schema import ReadSchema
from amlbase.ledger.transactions import NO_PATTERN, TYPOLOGIES, Ledger, Transactions

log = logging.getLogger(__name__)

BLOCK_MARKER = re.compile(r"(?P<keyword>BEGIN|END)\s+LAUNDERING\s+ATTEMPT\W*(?P<typology>[^:]*)", re.IGNORECASE)
TYPOLOGY_BY_NAME = {normalize_column_name(name): index for index, name in enumerate(TYPOLOGIES)}


@dataclass(frozen=True)
class _PatternRow:
    line_number: int
    fields: list[str]  # in the order of AMLWORLD_HEADER
    typology: int
    pattern_id: int


def attach_patterns(ledger: Ledger, path: Path) -> Ledger:
    """Return `ledger` with the typologies and pattern ids of the patterns file `path`.

    Each pattern row matches one transaction that equals it in every field but the label, an illicit one if possible.
    Raise AmlbaseError if the file is invalid or no row matches.
    """
    pattern_rows = _read_pattern_rows(path)
    matches = ledger.transactions.find_matching_rows(_assemble_pattern_rows(pattern_rows, path, ledger.schema))
    is_illicit = np.ones(len(ledger), bool) if ledger.labels is None else ledger.labels == 1
    typologies = ledger.typologies.copy()
    pattern_ids = np.full(len(ledger), NO_PATTERN, np.int32)
    matched_rows: set[int] = set()
    for pattern_row, equal_rows in zip(pattern_rows, matches, strict=True):
        candidate_rows = [row for row in equal_rows if row not in matched_rows]
        if not candidate_rows:
            continue
        row = max(candidate_rows, key=is_illicit.__getitem__)
        matched_rows.add(row)
        if is_illicit[row]:
            typologies[row] = pattern_row.typology
            pattern_ids[row] = pattern_row.pattern_id
    if not matched_rows:
        raise AmlbaseError(
            f"{path}: none of its {len(pattern_rows):,} rows is among the transactions. "
            "It belongs to another dataset, or to another subset of this one"
        )
    unmatched_count = len(pattern_rows) - len(matched_rows)
    log.log(
        logging.WARNING if unmatched_count else logging.INFO,
        f"Matched {len(matched_rows):,} of {len(pattern_rows):,} pattern rows; {unmatched_count:,} unmatched",
    )
    return replace(
        ledger,
        typologies=typologies,
        optional_pattern_ids=pattern_ids,
        pattern_row_count=len(pattern_rows),
        unmatched_pattern_row_count=unmatched_count,
    )


def _read_pattern_rows(path: Path) -> list[_PatternRow]:
    if not path.is_file():
        raise AmlbaseError(f"{path}: no such file")
    rows: list[_PatternRow] = []
    typology = None  # outside a block
    pattern_id = -1
    with open_text(path) as lines:
        for line_number, line in enumerate(lines, 1):
            location = f"{path}, line {line_number}"
            line = line.strip(f"{WHITESPACE_CHARACTERS}{DELIMITERS}\r\n")
            marker = BLOCK_MARKER.match(line.lstrip('"'))
            if marker and marker["keyword"].upper() == "BEGIN":
                typology = _parse_typology(marker["typology"], location)
                pattern_id += 1
            elif marker:
                typology = None
            elif line.strip(f'{DELIMITERS}"'):
                fields = _split_row(line)
                if typology is None:
                    is_title = not rows and fields is None
                    if not is_title:
                        raise AmlbaseError(f"{location}: a row outside any BEGIN LAUNDERING ATTEMPT block")
                elif fields is None:
                    raise AmlbaseError(f"{location}: a row needs {len(AMLWORLD_HEADER)} fields")
                else:
                    rows.append(_PatternRow(line_number, fields, typology, pattern_id))
    if not rows:
        raise AmlbaseError(f"{path}: no BEGIN LAUNDERING ATTEMPT block with rows, so this is not a patterns file")
    if typology is not None:
        raise AmlbaseError(f"{location}: the file is truncated inside a block")
    return rows


def _split_row(line: str) -> list[str] | None:
    """Return the fields of `line` with the first delimiter that gives AMLworld's field count, or None."""
    candidates = (next(csv.reader([line], delimiter=delimiter)) for delimiter in DELIMITERS)
    return next((fields for fields in candidates if len(fields) == len(AMLWORLD_HEADER)), None)


def _parse_typology(name: str, location: str) -> int:
    typology = TYPOLOGY_BY_NAME.get(normalize_column_name(name))
    if typology is None:
        raise AmlbaseError(f"{location}: {name.strip()!r} is not one of the typologies {', '.join(TYPOLOGIES)}")
    return typology


def _assemble_pattern_rows(rows: list[_PatternRow], path: Path, ledger_schema: ReadSchema) -> Transactions:
    def create_column(index: int, name: str) -> InputColumn:
        return InputColumn(
            pa.chunked_array([[row.fields[index] for row in rows]]),
            lambda row, cause: AmlbaseError(f"{path}, line {rows[row].line_number}, column {name!r}: {cause}"),
        )

    columns = {field: create_column(index, name) for index, (field, name) in enumerate(AMLWORLD_HEADER.items())}
    # The transactions file may have been saved again in other time and number formats than the patterns file.
    schema = replace(ledger_schema, time_format=None, time_spelling=None, decimal_mark=None)
    return assemble_transactions(columns, schema)
