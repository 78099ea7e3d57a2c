"""An AMLworld file gives the same ledger in any container, CSV dialect, column order and value format."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlbase.ledger import read_ledger
from amlbase.ledger.io import file_table
from amlbase.ledger.io.table import estimate_row_count
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.ledger.transactions import CATEGORY_FIELDS
from support.ledgers import (
    AMOUNT_PAID_COLUMN,
    AMOUNT_RECEIVED_COLUMN,
    CSV_EDITS,
    FROM_BANK_COLUMN,
    PAYEE_COLUMN,
    TIME_COLUMN,
    assert_same_ledger,
    get_account_names,
    make_cell_edit,
    make_time_format_edit,
    read_csv_rows,
    save_csv_rows,
    write_demo_files,
)


def parse_timestamps(frame):
    return frame.assign(Timestamp=pd.to_datetime(frame["Timestamp"]))


def add_time_zone(frame):
    return frame.assign(Timestamp=frame["Timestamp"].dt.tz_localize("UTC").dt.tz_convert("Etc/GMT-2"))


def add_extension_dtypes(frame):
    dtypes = {"Is Laundering": bool, "Payment Format": "category", "From Bank": "category", "To Bank": "Int64"}
    payers_with_unused_category = frame["Account"].astype("category").cat.add_categories("0000")
    return frame.astype(dtypes).assign(Account=payers_with_unused_category)


PANDAS_WRITERS = {
    "t.csv": lambda frame, path: parse_timestamps(frame).to_csv(path),
    "text.parquet": lambda frame, path: frame.to_parquet(path),
    "typed.parquet": lambda frame, path: (
        parse_timestamps(frame).astype({"Is Laundering": bool, "Payment Format": "category"}).to_parquet(path)
    ),
    "zoned.parquet": lambda frame, path: add_time_zone(parse_timestamps(frame)).to_parquet(path),
}
FRAME_CONVERSIONS = {
    "extension dtypes": add_extension_dtypes,
    "object dtype": lambda frame: frame.astype(object),
    "Arrow dtypes": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "zoned index": lambda frame: add_time_zone(frame).set_index("Timestamp"),
    "duplicate names": lambda frame: frame.rename(columns={"Account.1": "Account"}),
}


def test_written_demo_dataset_round_trips(reference_ledger):
    generated_ledger = generate_demo_ledger(2_000)
    actual = reference_ledger.transactions
    expected = generated_ledger.transactions
    assert get_account_names(actual) == get_account_names(expected)
    for field in ("time", "amount_paid", "amount_received"):
        np.testing.assert_array_equal(getattr(actual, field), getattr(expected, field))
    for field in CATEGORY_FIELDS:
        actual_names = np.array(actual.get_category_names(field))[getattr(actual, field)]
        expected_names = np.array(expected.get_category_names(field))[getattr(expected, field)]
        np.testing.assert_array_equal(actual_names, expected_names)
    np.testing.assert_array_equal(reference_ledger.labels, generated_ledger.labels)
    np.testing.assert_array_equal(reference_ledger.typologies, generated_ledger.typologies)


@pytest.mark.parametrize("edit", CSV_EDITS)
def test_edited_file_gives_same_ledger(edit, csv_rows, patterns_path, reference_ledger, tmp_path):
    path = save_csv_rows(CSV_EDITS[edit](csv_rows), tmp_path / "t.csv")
    assert_same_ledger(read_ledger(path, patterns_path), reference_ledger)


@pytest.mark.parametrize("file_name", ["t.csv", "t.csv.gz"])
def test_quoted_line_breaks_may_span_blocks(file_name, csv_rows, reference_ledger, tmp_path, monkeypatch):
    monkeypatch.setattr(file_table, "CSV_BLOCK_BYTES", 4_096)
    header, *rows = csv_rows
    memos = ["none"] * 1_500 + ["a\n" * 200] * 500  # the first quote is far from the start of the file
    rows = [[*header, "Memo"], *([*row, memo] for row, memo in zip(rows, memos, strict=True))]
    actual = read_ledger(save_csv_rows(rows, tmp_path / file_name))
    assert actual.transactions.digest == reference_ledger.transactions.digest


@given(
    seed=st.integers(0, 99),
    edits=st.sets(st.sampled_from(list(CSV_EDITS))),
    suffix=st.sampled_from([".csv", ".csv.gz", ".zip", ".TXT"]),
    delimiter=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoted=st.booleans(),
    bom=st.booleans(),
)
def test_combined_edits_give_same_ledger_in_any_dialect(tmp_path_factory, seed, edits, suffix, **dialect):
    directory = tmp_path_factory.mktemp("combined_edits")
    original_path, patterns_path = write_demo_files(directory, seed=seed)
    rows = read_csv_rows(original_path)
    for name, apply_edit in CSV_EDITS.items():
        if name in edits:
            rows = apply_edit(rows)
    edited_path = save_csv_rows(rows, directory / f"t{suffix}", **dialect)
    assert_same_ledger(read_ledger(edited_path, patterns_path), read_ledger(original_path, patterns_path))


def test_amlworld_is_detected_after_all_edits(csv_rows, tmp_path):
    for apply_edit in CSV_EDITS.values():
        csv_rows = apply_edit(csv_rows)
    assert read_ledger(save_csv_rows(csv_rows, tmp_path / "t.csv", delimiter=";"), labels=False).is_amlworld


@pytest.mark.parametrize(
    "time_format",
    ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M", "%d %b %Y %H:%M", "%s"],
)
def test_time_format_is_inferred(time_format, csv_rows, reference_ledger, tmp_path):
    csv_rows[1][TIME_COLUMN] = "2022/09/13 00:00"  # 13 cannot be a month
    expected = np.append(np.datetime64("2022-09-13", "s").astype(int), reference_ledger.transactions.time[1:])
    if time_format == "%s":  # strftime would use the local time zone
        for row, seconds in zip(csv_rows[1:], expected, strict=True):
            row[TIME_COLUMN] = str(seconds)
    else:
        csv_rows = make_time_format_edit(time_format)(csv_rows)
    actual = read_ledger(save_csv_rows(csv_rows, tmp_path / "t.csv")).transactions.time
    np.testing.assert_array_equal(actual, expected)


def test_decimal_comma_is_inferred(csv_rows, patterns_path, reference_ledger, tmp_path):
    apply_edit = make_cell_edit(lambda cell: cell.replace(".", ","), AMOUNT_RECEIVED_COLUMN, AMOUNT_PAID_COLUMN)
    path = save_csv_rows(apply_edit(csv_rows), tmp_path / "t.csv", delimiter=";")
    assert_same_ledger(read_ledger(path, patterns_path), reference_ledger)


@pytest.mark.parametrize("file_name", PANDAS_WRITERS)
def test_file_saved_by_pandas_gives_same_ledger(file_name, demo_frame, patterns_path, reference_ledger, tmp_path):
    PANDAS_WRITERS[file_name](demo_frame, tmp_path / file_name)
    assert_same_ledger(read_ledger(tmp_path / file_name, patterns_path), reference_ledger)


@pytest.mark.parametrize("conversion", FRAME_CONVERSIONS)
def test_typed_frame_gives_same_ledger(conversion, demo_frame, patterns_path, reference_ledger):
    actual = read_ledger(FRAME_CONVERSIONS[conversion](parse_timestamps(demo_frame)), patterns_path)
    assert_same_ledger(actual, reference_ledger)
    assert actual.is_amlworld


def test_columns_setting_maps_custom_names(demo_frame, reference_ledger, tmp_path):
    names = {"Timestamp": "booked", "Account": "debtor", "Account.1": "creditor", "Amount Paid": "sum"}
    demo_frame[list(names)].rename(columns=names).to_csv(tmp_path / "t.csv", index=False)
    columns = {"time": "booked", "from_account": "debtor", "to_account": "creditor", "amount": "sum"}
    actual = read_ledger(tmp_path / "t.csv", columns=columns)
    assert actual.labels is None
    np.testing.assert_array_equal(actual.transactions.dst, reference_ledger.transactions.dst)
    np.testing.assert_array_equal(actual.transactions.amount_received, reference_ledger.transactions.amount_paid)


def test_account_is_string_id_at_bank(csv_rows, tmp_path):
    header, first_row, second_row, *_ = csv_rows
    endpoint_columns = slice(FROM_BANK_COLUMN, PAYEE_COLUMN + 1)
    first_row[endpoint_columns] = ["010", "8146222E1", "0010", "8146222E1"]
    second_row[endpoint_columns] = ["10", "81462220", "011", "8146222E1"]
    ledger = read_ledger(save_csv_rows([header, first_row, second_row], tmp_path / "t.csv"))
    payers, payees = get_account_names(ledger.transactions)
    assert payers == ["10_8146222E1", "10_81462220"]
    assert payees == ["10_8146222E1", "11_8146222E1"]


def test_real_subgraph_has_published_counts(real_files):
    ledger = read_ledger(*real_files)
    assert len(ledger) == 36_595
    assert ledger.labels.sum() == 5_177
    assert len(ledger.transactions.accounts) == 6_357
    assert (ledger.typologies >= 0).sum() == 3_209
    assert ledger.unmatched_pattern_row_count == 0


def test_first_rows_of_real_file_are_read(shared):
    assert len(read_ledger(shared / "amlworld/HI-Small_head_15000.csv")) == 15_000


@pytest.mark.parametrize("file_name", ["t.csv", "t.csv.gz", "t.zip", "t.parquet"])
def test_row_count_estimate_is_within_10_percent(file_name, demo_frame, csv_rows, tmp_path):
    path = tmp_path / file_name
    if path.suffix == ".parquet":
        pd.concat([demo_frame] * 50).to_parquet(path)
    else:
        save_csv_rows(csv_rows + csv_rows[1:] * 49, path)
    assert estimate_row_count(path) == pytest.approx(100_000, rel=0.1)
