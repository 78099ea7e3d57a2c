"""A small demo dataset as CSV rows, edits of those rows that must not change the ledger, and ledger comparison.

CSV rows are lists of strings, and the first is the header.
"""

import csv
import gzip
import io
import json
import zipfile
from dataclasses import asdict
from datetime import datetime

import numpy as np
import pandas as pd

from amlbase.ledger import ReadSchema
from amlbase.ledger.synth import generate_demo_ledger, write_demo_dataset

# The column indices of an AMLworld file.
(
    TIME_COLUMN,
    FROM_BANK_COLUMN,
    PAYER_COLUMN,
    TO_BANK_COLUMN,
    PAYEE_COLUMN,
    AMOUNT_RECEIVED_COLUMN,
    RECEIVING_CURRENCY_COLUMN,
    AMOUNT_PAID_COLUMN,
    PAYMENT_CURRENCY_COLUMN,
    FORMAT_COLUMN,
    LABEL_COLUMN,
) = ALL_COLUMNS = range(11)


def write_demo_files(directory, rows=2_000, seed=0, name="X"):
    """Write a demo dataset of `rows` rows, and return the paths of its transactions file and its patterns file."""
    transactions_path = directory / f"{name}_Trans.csv"
    patterns_path = directory / f"{name}_Patterns.txt"
    write_demo_dataset(generate_demo_ledger(rows, seed), transactions_path, patterns_path)
    return transactions_path, patterns_path


def read_csv_rows(path):
    """Return the CSV rows of `path`."""
    return list(csv.reader(path.read_text().splitlines()))


def read_csv_frame(path):
    """Return an AMLworld file as a DataFrame, with account ids as strings and amounts parsed exactly."""
    return pd.read_csv(path, dtype={"Account": str, "Account.1": str}, float_precision="round_trip")


def save_csv_rows(rows, path, delimiter=",", newline="\n", quoted=False, bom=False):
    """Write CSV `rows` to `path`, compressed if it ends in .gz or .zip. Return `path`."""
    buffer = io.StringIO()
    quoting = csv.QUOTE_ALL if quoted else csv.QUOTE_MINIMAL
    csv.writer(buffer, delimiter=delimiter, lineterminator=newline, quoting=quoting).writerows(rows)
    content = buffer.getvalue().encode("utf-8-sig" if bom else "utf-8")
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("rows.csv", content)
    else:
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def round_trip_schema(ledger):
    """Return the schema of `ledger` after conversion to JSON and back, as a saved model has it."""
    return ReadSchema(**json.loads(json.dumps(asdict(ledger.schema))))


def get_account_names(transactions):
    """Return the list of each row's payer name, and that of each row's payee name."""
    return [transactions.accounts.take(ids).to_pylist() for ids in (transactions.src, transactions.dst)]


def assert_same_ledger(actual, expected):
    """Assert equal transactions, account names, labels and typologies."""
    assert actual.transactions.digest == expected.transactions.digest
    assert actual.transactions.accounts.equals(expected.transactions.accounts)
    np.testing.assert_array_equal(actual.labels, expected.labels)
    np.testing.assert_array_equal(actual.typologies, expected.typologies)


def make_cell_edit(convert_cell, *column_indices):
    """Return a function of CSV rows that applies `convert_cell` to the data cells of those columns."""

    def convert_row(row):
        return [convert_cell(cell) if index in column_indices else cell for index, cell in enumerate(row)]

    return lambda rows: [rows[0], *map(convert_row, rows[1:])]


def make_time_format_edit(time_format):
    """Return a function of CSV rows that rewrites AMLworld's timestamps in the strftime pattern `time_format`."""
    return make_cell_edit(lambda cell: datetime.strptime(cell, "%Y/%m/%d %H:%M").strftime(time_format), TIME_COLUMN)


def _make_header_edit(convert_name):
    return lambda rows: [[convert_name(name) for name in rows[0]], *rows[1:]]


def _rename_payee_column(rows):
    header = list(rows[0])
    header[PAYEE_COLUMN] = "Account.1"
    return [header, *rows[1:]]


# Functions of CSV rows, in an order in which each can be applied after any of the earlier ones.
CSV_EDITS = {
    "iso dates": make_time_format_edit("%Y-%m-%d %H:%M:%S"),
    "bank zeros dropped": make_cell_edit(lambda cell: cell.lstrip("0"), FROM_BANK_COLUMN, TO_BANK_COLUMN),
    "lowercase cells": make_cell_edit(
        str.lower, PAYER_COLUMN, PAYEE_COLUMN, RECEIVING_CURRENCY_COLUMN, PAYMENT_CURRENCY_COLUMN, FORMAT_COLUMN
    ),
    "irregular category names": make_cell_edit(
        lambda cell: cell.replace(" ", " \xa0") + ".", RECEIVING_CURRENCY_COLUMN, FORMAT_COLUMN
    ),
    "padded cells": make_cell_edit(" {} ".format, *ALL_COLUMNS),
    "Account.1": _rename_payee_column,
    "uppercase header": _make_header_edit(str.upper),
    "snake-case header": _make_header_edit(lambda name: f" {name.replace(' ', '_')}"),
    "payee first": lambda rows: [[*row[TO_BANK_COLUMN:], *row[:TO_BANK_COLUMN]] for row in rows],
    "index column": lambda rows: [["", *rows[0]], *([str(index), *row] for index, row in enumerate(rows[1:]))],
    "extra column": lambda rows: [[*rows[0], "Memo"], *([*row, 'a "note",\nor; so'] for row in rows[1:])],
    "empty rows": lambda rows: [*rows[:3], [], [""] * len(rows[0]), *rows[3:], [], [" "]],
    "title": lambda rows: [["Transactions, September"], [], *rows],
}
