"""Invalid input raises an error with the file, line, column, cause and remedy."""

import gzip

import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import read_ledger
from support.ledgers import (
    AMOUNT_PAID_COLUMN,
    AMOUNT_RECEIVED_COLUMN,
    CSV_EDITS,
    LABEL_COLUMN,
    PAYEE_COLUMN,
    PAYER_COLUMN,
    TIME_COLUMN,
    make_time_format_edit,
    save_csv_rows,
)
from support.tables import TABLE_VARIANTS, generate_table, save_table

TABLE = generate_table()


def convert_table(variant_name):
    return TABLE_VARIANTS[variant_name].convert(TABLE)


@pytest.mark.parametrize(
    ("column_index", "value", "expected_cause"),
    [
        (PAYER_COLUMN, "8.15E+07", "spreadsheet"),
        (PAYEE_COLUMN, "8,15E+07", "spreadsheet"),
        (PAYEE_COLUMN, "", "empty"),
        (AMOUNT_PAID_COLUMN, "", "empty"),
        (AMOUNT_PAID_COLUMN, "-5", "negative"),
        (AMOUNT_PAID_COLUMN, "1e30", "exceeds the limit"),
        (AMOUNT_RECEIVED_COLUMN, "inf", "not finite"),
        (AMOUNT_RECEIVED_COLUMN, "NaN", "not finite"),
        (AMOUNT_RECEIVED_COLUMN, "twelve", "not a finite number"),
        (LABEL_COLUMN, "2", "not 0 or 1"),
        (LABEL_COLUMN, "", "empty"),
        (TIME_COLUMN, "yesterday", "not a date"),
        (TIME_COLUMN, "2022/13/45 00:00", "not a date"),
    ],
)
@pytest.mark.parametrize("has_empty_rows", [False, True])
def test_invalid_cell_error_has_location(column_index, value, expected_cause, has_empty_rows, csv_rows, tmp_path):
    csv_rows[700][column_index] = value
    expected_location = rf"t\.csv, line {703 if has_empty_rows else 701}, column '{csv_rows[0][column_index]}'"
    path = save_csv_rows(CSV_EDITS["empty rows"](csv_rows) if has_empty_rows else csv_rows, tmp_path / "t.csv")
    with pytest.raises(AmlbaseError, match=f"{expected_location}: .*{expected_cause}"):
        read_ledger(path)


@pytest.mark.parametrize(
    ("variant_name", "column_name", "value", "expected_message"),
    [
        ("date and time", "Time", "25:00:00", "column 'Time'"),
        ("hour digits", "Timestamp", "2022093125", ".*'%Y%m%d%H'"),
        ("hour digits", "Timestamp", "20220911", ""),
        ("milliseconds", "Timestamp", 1661990400, ".*placeholder"),
        (None, "Timestamp", "1900-01-01 00:00:00", ".*'1900-01-01 00:00:00'.*placeholder"),
        (None, "Timestamp", "1970-01-01", ".*placeholder"),
        (None, "Timestamp", "9999-12-31", ".*placeholder"),
        ("dollar signs", "Amount", "€5.00", r".*is not in \$"),
        ("dollar signs", "Amount", "-$5.00", ".*negative"),
    ],
)
def test_inconsistent_cell_error_has_line(variant_name, column_name, value, expected_message, tmp_path):
    table = (convert_table(variant_name) if variant_name else TABLE).astype({column_name: object})
    table.loc[700, column_name] = value
    with pytest.raises(AmlbaseError, match=f"line 702, {expected_message}"):
        read_ledger(save_table(table, tmp_path / "t.csv"))


@pytest.mark.parametrize(
    ("table", "time_format", "expected_message"),
    [
        (convert_table("steps"), None, r"line 2, .*unit of one step, as in dataset\.time_format=days"),
        (convert_table("minutes"), "days", "the limit is 68. Set dataset.time_format to a shorter"),
        (convert_table("steps"), "weeks", "neither a pattern nor one of"),
        (TABLE.assign(Timestamp=TABLE["Timestamp"].dt.strftime("17%m%d%H%M")), None, "time_format='%y%m%d%H%M' or"),
        (TABLE.assign(Timestamp=TABLE["Timestamp"].dt.strftime("%d%m%Y")), None, "time_format='%d%m%Y' or"),
        (convert_table("day first")[:99], None, "time_format to '%m/%d/%Y %H:%M' or '%d/%m/%Y %H:%M'"),
        (convert_table("date and time").drop(columns="Date"), None, r"dataset\.columns\.date=NAME"),
        (convert_table("date and hour"), None, r"time of day is ambiguous\. Set dataset\.time_format=hours"),
    ],
)
def test_unresolved_time_format_error_has_remedy(table, time_format, expected_message, tmp_path):
    with pytest.raises(AmlbaseError, match=expected_message):
        read_ledger(save_table(table, tmp_path / "t.csv"), time_format=time_format)


def test_ambiguous_day_order_requires_time_format(csv_rows, reference_ledger, tmp_path):
    header, *rows = csv_rows
    ambiguous_rows = [row for row in rows if row[TIME_COLUMN] < "2022/09/12"]
    path = save_csv_rows(make_time_format_edit("%d/%m/%Y %H:%M")([header, *ambiguous_rows]), tmp_path / "t.csv")
    with pytest.raises(AmlbaseError, match="line 2, column 'Timestamp': the order of day and month is ambiguous"):
        read_ledger(path)
    actual = read_ledger(path, time_format="%d/%m/%Y %H:%M")
    assert actual.transactions.time[0] == reference_ledger.transactions.time[0]


@pytest.mark.parametrize(
    ("file_name", "corrupt_content", "expected_message"),
    [
        ("t.csv", lambda content: content[:-30], "line 2001: .*truncated"),
        ("t.csv", lambda content: content[:-2], "line 2001, column 'Is Laundering': the cell is empty"),
        ("t.csv", lambda content: content.replace(b",0\n", b",0,9\n", 1), "line 2: 12 fields"),
        ("t.csv", lambda content: b"version https://git-lfs.github.com/spec/v1\noid sha256:b19d\n", "LFS pointer"),
        ("t.csv", lambda content: b"", "empty"),
        ("t.csv", lambda content: content.partition(b"\n")[0] + b"\n", "no rows"),
        ("t.csv", lambda content: content.partition(b"\n")[2], "no column for time"),
        ("t.csv", lambda content: content.decode().encode("utf-16"), "not UTF-8"),
        ("t.csv", lambda content: content.replace(b"To Bank", b"Branch"), "two 'Account' columns are ambiguous"),
        ("t.csv.gz", lambda content: gzip.compress(content)[:-500], "cannot be read"),
        ("t.zip", lambda content: content, "cannot be read"),
        ("t.parquet", lambda content: content, "cannot be read"),
        ("t.xlsx", lambda content: b"rows", "cannot be read"),
    ],
)
def test_corrupt_file_raises(file_name, corrupt_content, expected_message, transactions_path, tmp_path):
    (tmp_path / file_name).write_bytes(corrupt_content(transactions_path.read_bytes()))
    with pytest.raises(AmlbaseError, match=f"{file_name}.*{expected_message}"):
        read_ledger(tmp_path / file_name)
