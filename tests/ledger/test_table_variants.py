"""The times, amounts, labels and column names of other systems' tables, in training files and in later files."""

import numpy as np
import pandas as pd
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import UNLABELED, read_ledger
from support.ledgers import assert_same_ledger, get_account_names, round_trip_schema
from support.tables import LABEL_NAMES, TABLE_START_TIME, TABLE_VARIANTS, generate_table, save_table

TABLE = generate_table()


@pytest.fixture(scope="module", params=TABLE_VARIANTS)
def variant(request):
    return TABLE_VARIANTS[request.param]


@pytest.fixture(scope="module")
def variant_table(variant):
    return variant.convert(TABLE)


@pytest.fixture(scope="module")
def variant_ledger(variant, variant_table, tmp_path_factory):
    """The ledger of `variant_table`, read from a CSV file."""
    return read_ledger(save_table(variant_table, tmp_path_factory.mktemp("variant") / "t.csv"), **variant.settings)


def test_variant_file_gives_original_values(variant, variant_ledger):
    transactions = variant_ledger.transactions
    expected_times = TABLE["Timestamp"].dt.floor(variant.resolution) - variant.time_origin
    np.testing.assert_array_equal(transactions.time, expected_times.dt.total_seconds())
    np.testing.assert_array_equal(transactions.amount_paid, TABLE["Amount"])
    np.testing.assert_array_equal(variant_ledger.labels, TABLE["Is Laundering"])
    for names, column in zip(get_account_names(transactions), ("From Account", "To Account"), strict=True):
        assert [name.partition("_")[2] for name in names] == TABLE[column].astype(str).tolist()
    assert not variant_ledger.is_amlworld


def test_variant_frame_gives_same_ledger_as_file(variant, variant_table, variant_ledger):
    assert_same_ledger(read_ledger(variant_table, **variant.settings), variant_ledger)


def test_unlabeled_day_is_parsed_like_training_file(variant_table, variant_ledger, tmp_path):
    rows = np.flatnonzero(TABLE["Timestamp"].dt.floor("D") == "2022-10-03")  # alone, it could be 10 March
    path = save_table(variant_table.iloc[rows].drop(columns=LABEL_NAMES, errors="ignore"), tmp_path / "day.csv")
    actual = read_ledger(path, labels=False, training_schema=round_trip_schema(variant_ledger))
    np.testing.assert_array_equal(actual.transactions.time, variant_ledger.transactions.time[rows])
    np.testing.assert_array_equal(actual.transactions.amount_paid, variant_ledger.transactions.amount_paid[rows])
    assert actual.schema.fields.keys() == variant_ledger.schema.fields.keys() - {"label"}


def test_training_file_determines_decimal_separator(tmp_path):
    comma_table = TABLE.assign(Amount=TABLE["Amount"].map("{:.2f}".format).str.replace(".", ","))
    training_schema = round_trip_schema(read_ledger(save_table(comma_table, tmp_path / "t.csv")))
    for amount, expected in (("1.234", 1234), ("1,234", 1.234)):
        path = save_table(TABLE[:1].assign(Amount=amount), tmp_path / "day.csv")
        assert read_ledger(path, training_schema=training_schema).transactions.amount_paid.tolist() == [expected]


@pytest.mark.parametrize("column", ["Payment Format", "Amount Received", "Receiving Currency"])
def test_later_file_requires_training_fields(column, demo_frame, reference_ledger):
    with pytest.raises(AmlbaseError, match=f"trained on the column '{column}'"):
        read_ledger(demo_frame.drop(columns=column), labels=False, training_schema=round_trip_schema(reference_ledger))


def test_later_file_gives_only_training_fields(demo_frame, reference_ledger):
    training_ledger = read_ledger(
        demo_frame.drop(columns=["Payment Format", "From Bank", "To Bank", "Amount Received"])
    )
    dropped_fields = reference_ledger.schema.fields.keys() - training_ledger.schema.fields.keys()
    assert dropped_fields == {"payment_format", "from_bank", "to_bank", "amount_received"}
    assert_same_ledger(read_ledger(demo_frame, training_schema=round_trip_schema(training_ledger)), training_ledger)


@pytest.mark.parametrize("label_columns", [{"verdict": ""}, {"verdict": "maybe"}, {}, {"Is Laundering": 7, "label": 8}])
def test_label_columns_are_ignored_without_labels(label_columns):
    training_ledger = read_ledger(TABLE.rename(columns={"Is Laundering": "verdict"}), columns={"label": "verdict"})
    later_table = TABLE.drop(columns="Is Laundering").assign(**label_columns)
    actual = read_ledger(later_table, labels=False, training_schema=round_trip_schema(training_ledger))
    assert actual.labels is None
    assert actual.transactions.digest == training_ledger.transactions.digest


@pytest.mark.parametrize(("value", "setting"), [(2, 2), (2.0, "2"), (-1, -1), (None, ""), ("Unknown", "unknown")])
def test_unlabeled_rows_require_unlabelled_setting(value, setting, tmp_path):
    is_labeled = np.arange(len(TABLE)) % 3 > 0
    table = TABLE.assign(**{"Is Laundering": TABLE["Is Laundering"].astype(object).where(is_labeled, value)})
    expected = np.where(is_labeled, TABLE["Is Laundering"], UNLABELED)
    for source in (table, save_table(table, tmp_path / "t.csv")):
        np.testing.assert_array_equal(read_ledger(source, unlabelled=setting).labels, expected)
        with pytest.raises(AmlbaseError, match=r"(row 0|line 2), column 'Is Laundering': .*dataset\.unlabelled"):
            read_ledger(source)


def test_bipartite_separates_payers_from_payees():
    transactions = read_ledger(TABLE, bipartite=True).transactions
    assert set(transactions.src).isdisjoint(transactions.dst)
    assert len(transactions.accounts) == TABLE["From Account"].nunique() + TABLE["To Account"].nunique()


def test_later_file_inherits_bipartite():
    training_ledger = read_ledger(TABLE, bipartite=True)
    training = training_ledger.transactions
    later = read_ledger(TABLE[-50:], training_schema=round_trip_schema(training_ledger)).transactions
    np.testing.assert_array_equal(training.recode_rows(later).dst, training.dst[-50:])


def test_float32_amounts_keep_their_decimal_value():
    assert_same_ledger(read_ledger(TABLE.astype({"Amount": "float32"})), read_ledger(TABLE))


def test_epoch_seconds_with_year_prefix_stay_seconds():
    seconds = 2_022_090_100 + np.arange(len(TABLE)) * 977
    np.testing.assert_array_equal(read_ledger(TABLE.assign(Timestamp=seconds)).transactions.time, seconds)


def test_workbook_table_is_found_after_cover_sheet(tmp_path):
    table = TABLE[:200].copy()
    table.loc[0, "Timestamp"] = TABLE_START_TIME  # Excel returns midnight as a date
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        pd.DataFrame({"About": ["September"]}).to_excel(workbook, sheet_name="Cover")
        table.to_excel(workbook, sheet_name="Rows", index=False, startrow=2, startcol=1)
    assert_same_ledger(read_ledger(tmp_path / "t.xlsx"), read_ledger(table))


def test_workbook_with_rounded_id_raises(tmp_path):
    table = TABLE[:20].copy()
    table.loc[7, "To Account"] = 1234567890123456789
    with pytest.raises(AmlbaseError, match="sheet 'Sheet1', row 9, column 'To Account': a spreadsheet"):
        read_ledger(save_table(table, tmp_path / "t.xlsx"))


def test_workbook_with_two_matching_sheets_raises(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as workbook:
        TABLE[:5].to_excel(workbook, sheet_name="A")
        TABLE[:5].to_excel(workbook, sheet_name="B")
    with pytest.raises(AmlbaseError, match=r"the sheets \['A', 'B'\]"):
        read_ledger(tmp_path / "t.xlsx")
