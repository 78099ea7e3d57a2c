"""The settings of `read_ledger` for the conventions of public card, bank and Ethereum tables, in each container."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import DAY, UNLABELED, read_ledger
from support.ledgers import assert_same_ledger, get_account_names, round_trip_schema
from support.tables import ArrowStreamFrame, generate_table

TABLE = generate_table(60).set_axis(["time", "from_account", "to_account", "amount", "label"], axis=1)
TABLE = TABLE.assign(time=TABLE.time.dt.floor("min"), label=(TABLE.index % 7 == 3).astype(int))
EXPECTED_LEDGER = read_ledger(TABLE)
COLUMN_INDICES = {field: index for index, field in enumerate(TABLE.columns)}
IS_MODIFIED_ROW = TABLE.index % 10 == 0
DATE_COLUMNS = {"date": ["Year", "Month", "Day"]}
DATE_PARTS_TABLE = TABLE.assign(
    Year=TABLE.time.dt.year, Month=TABLE.time.dt.month, Day=TABLE.time.dt.day, time=TABLE.time.dt.strftime("%H:%M")
)
REFUND_TABLE = TABLE[:2].assign(
    from_account=1,
    to_account=1,
    amount=[5, -5],
    amount_received=[6, -6],
    payment_currency="eur",
    receiving_currency="usd",
)


@pytest.fixture(params=["csv", "parquet", "xlsx", "pandas", "stream"])
def to_source(request, tmp_path):
    """A function that converts a DataFrame to a source of `read_ledger`, once for each container."""
    container = request.param
    path = tmp_path / f"table.{container}"

    def convert_table(table, header=True):
        if container == "pandas":
            return table
        if container == "stream":
            return ArrowStreamFrame(table)
        if container == "parquet":
            table.to_parquet(path, index=False)
        elif container == "csv":
            table.to_csv(path, index=False, header=header)
        else:
            table.to_excel(path, index=False, header=header)
        return path

    return convert_table


def read_later_file(source, training_ledger):
    return read_ledger(source, labels=False, training_schema=round_trip_schema(training_ledger)).transactions


def assert_reads_as(source, expected, **settings):
    """Assert that `source` gives the ledger `expected`, first with `settings` and then with the saved schema."""
    actual = read_ledger(source, **settings)
    assert_same_ledger(actual, expected)
    assert read_later_file(source, actual).digest == expected.transactions.digest


@pytest.mark.parametrize("time_format", ["%y.%m.%d", "%y.%m.%d %H:%M", "%y-%b-%d"])
def test_two_digit_year_first_dates_need_time_format(time_format):
    table = TABLE.assign(time=TABLE.time.dt.strftime(time_format))[TABLE.time.dt.day < 29]
    with pytest.raises(AmlbaseError, match=f"time_format to .* or '{time_format}'"):
        read_ledger(table)
    actual_days = read_ledger(table, time_format=time_format).transactions.time // DAY
    np.testing.assert_array_equal(actual_days, EXPECTED_LEDGER.transactions.time[table.index] // DAY)


def test_day_first_dates_with_month_names_need_no_setting():
    assert_reads_as(TABLE.assign(time=TABLE.time.dt.strftime("%d-%b-%y %H:%M")), EXPECTED_LEDGER)


@pytest.mark.parametrize("template", ["0x{:040x}", "\\x{:040x}", "{:08x}-abcd-4000-8000-00000000000f"])
def test_hexadecimal_addresses_ignore_case(template):
    payers = (TABLE.from_account * 0xABCD).map(template.format)
    payees = (TABLE.to_account * 0xABCD).map(template.format)
    lowercase_ledger = read_ledger(TABLE.assign(from_account=payers, to_account=payees))
    assert_reads_as(TABLE.assign(from_account=payers, to_account=payees.str.upper()), lowercase_ledger)
    uppercase_ledger = read_ledger(TABLE.assign(from_account=payers.str.upper(), to_account=payees.str.upper()))
    assert get_account_names(uppercase_ledger.transactions) == get_account_names(lowercase_ledger.transactions)


def test_consistent_checksum_case_keeps_account_ids():
    transactions = read_ledger(TABLE[:1].assign(from_account="0xB1", to_account="0xa1")).transactions
    assert (transactions.src[0], transactions.dst[0]) == (0, 1)


def test_negative_amounts_follow_policy(to_source):
    amounts = TABLE.amount.mask(IS_MODIFIED_ROW, -TABLE.amount)
    source = to_source(TABLE.assign(amount=amounts.map("${:.2f}".format)))
    with pytest.raises(AmlbaseError, match=r"negative_amounts=reverse .*negative_amounts=absolute"):
        read_ledger(source)
    assert_reads_as(source, EXPECTED_LEDGER, negative_amounts="absolute")
    reversed_table = TABLE.assign(
        from_account=TABLE.from_account.mask(IS_MODIFIED_ROW, TABLE.to_account),
        to_account=TABLE.to_account.mask(IS_MODIFIED_ROW, TABLE.from_account),
    )
    assert_reads_as(source, read_ledger(reversed_table), negative_amounts="reverse")


def test_refund_swaps_all_paired_fields():
    transactions = read_ledger(REFUND_TABLE, negative_amounts="reverse", bipartite=True).transactions
    assert get_account_names(transactions) == [["_1", "_1 (payee)"], ["_1 (payee)", "_1"]]
    assert transactions.amount_paid.tolist() == [5, 6]
    assert transactions.amount_received.tolist() == [6, 5]
    assert transactions.payment_currency.tolist() == [0, 1]
    assert transactions.receiving_currency.tolist() == [1, 0]


def test_refund_with_mixed_signs_raises():
    with pytest.raises(AmlbaseError, match=r"row 1, .*differ in sign"):
        read_ledger(REFUND_TABLE.assign(amount_received=6), negative_amounts="reverse")


def test_missing_payees_get_one_account_each(to_source):
    payees = TABLE.to_account.astype(str).mask(IS_MODIFIED_ROW)
    source = to_source(TABLE.assign(to_account=payees, from_bank="A", to_bank=np.where(IS_MODIFIED_ROW, None, "A")))
    with pytest.raises(AmlbaseError, match=r"empty.*dataset\.missing_accounts=unique"):
        read_ledger(source)
    ledger = read_ledger(source, missing_accounts="unique")
    transactions = ledger.transactions
    degrees = np.bincount(np.concatenate([transactions.src, transactions.dst]), minlength=len(transactions.accounts))
    assert (degrees[transactions.dst[IS_MODIFIED_ROW]] == 1).all()
    assert degrees.all()
    unmodified_payees = transactions.accounts.take(transactions.dst[~IS_MODIFIED_ROW])
    assert unmodified_payees.to_pylist() == ("A_" + payees.dropna()).tolist()
    assert read_later_file(source, ledger).digest == transactions.digest


@pytest.mark.parametrize("placeholder", ["NULL", "N/A", "n.a.", "-", "--", "?", "\\N", "<NA>", "(blank)", "Unknown"])
def test_placeholder_is_not_an_account(placeholder):
    table = TABLE[:3].assign(from_account=["0", placeholder, "nancy"], to_account=["-7", placeholder, placeholder])
    with pytest.raises(AmlbaseError, match=r"row 1, .*placeholder.*missing_accounts=unique"):
        read_ledger(table)
    transactions = read_ledger(table, missing_accounts="unique").transactions
    assert len({*transactions.src, *transactions.dst}) == len(transactions.accounts) == 6
    assert {"_0", "_-7", "_nancy"} < set(transactions.accounts.to_pylist())


@pytest.mark.parametrize("bipartite", [False, True])
def test_missing_accounts_stay_unique_across_files(bipartite):
    table = TABLE.iloc[[0, 0, 1, 2]].assign(to_account=None)
    training_ledger = read_ledger(table, missing_accounts="unique", bipartite=bipartite)
    history = training_ledger.transactions
    later = read_later_file(table[2:], training_ledger)
    assert history.find_matching_rows(later) == [[2], [3]]
    combined = history.append_rows(later).append_rows(later)
    assert len(set(combined.dst)) == len(combined) == 8
    assert len(set(combined.accounts.to_pylist())) == len(combined.accounts)


def test_wei_amounts_are_scaled_like_training_file(to_source):
    table = TABLE.assign(amount=[str(round(amount * 100) * 10**16) for amount in TABLE.amount])
    training_ledger = read_ledger(to_source(table))
    np.testing.assert_allclose(training_ledger.transactions.amount_paid, TABLE.amount, rtol=1e-12)
    later = read_later_file(to_source(table[:1].assign(amount="5000")), training_ledger)
    np.testing.assert_allclose(later.amount_paid, [5e-15])


def test_oversized_amount_requires_amount_scale():
    table = TABLE[:5].assign(amount=[1, 2e18, 3e20, 2, 3])
    with pytest.raises(AmlbaseError, match=r"row 1, .*dataset\.amount_scale"):
        read_ledger(table)
    assert read_ledger(table, amount_scale=1e-3).transactions.amount_paid[1] == 2e15


def test_wei_is_not_inferred_for_later_file():
    with pytest.raises(AmlbaseError, match="exceeds the limit"):
        read_later_file(TABLE.assign(amount=5e18), EXPECTED_LEDGER)


def test_date_in_three_columns_is_joined(to_source):
    assert_reads_as(to_source(DATE_PARTS_TABLE), EXPECTED_LEDGER, columns=DATE_COLUMNS)


def test_date_parts_accept_month_names_in_any_order():
    table = DATE_PARTS_TABLE.assign(Year=22, Month=TABLE.time.dt.strftime("%b"))
    assert_reads_as(table, EXPECTED_LEDGER, columns={"date": ["Day", "Month", "Year"]})


def test_date_parts_may_include_clock():
    table = DATE_PARTS_TABLE.drop(columns="time").assign(h=TABLE.time.dt.hour, m=TABLE.time.dt.minute)
    assert_reads_as(table, EXPECTED_LEDGER, columns={"date": ["Year", "Month", "Day", "h", "m"]})


def test_date_parts_without_clock_give_midnight():
    expected = read_ledger(TABLE.assign(time=TABLE.time.dt.floor("D")))
    assert_reads_as(DATE_PARTS_TABLE.drop(columns="time"), expected, columns=DATE_COLUMNS)


def test_later_file_requires_training_clock_column():
    training_ledger = read_ledger(DATE_PARTS_TABLE, columns=DATE_COLUMNS)
    with pytest.raises(AmlbaseError, match="trained on the column 'time'"):
        read_later_file(DATE_PARTS_TABLE.drop(columns="time"), training_ledger)


def test_columns_without_header_are_named_by_index(to_source):
    assert_reads_as(to_source(TABLE, header=False), EXPECTED_LEDGER, header=False, columns=COLUMN_INDICES)


@pytest.mark.parametrize("delimiter", [";", "\t", " "])
def test_delimiter_is_detected_without_header(delimiter, tmp_path):
    TABLE.to_csv(tmp_path / "t.txt", sep=delimiter, index=False, header=False)
    assert_reads_as(tmp_path / "t.txt", EXPECTED_LEDGER, header=False, columns=COLUMN_INDICES)


def test_data_row_is_not_used_as_header(tmp_path):
    path = tmp_path / "t.csv"
    TABLE.to_csv(path, index=False, header=False)
    first_row = path.read_text().splitlines()[0].split(",")
    for columns in ({}, COLUMN_INDICES, dict(zip(TABLE.columns, first_row, strict=True))):
        with pytest.raises(AmlbaseError, match=r"dataset\.header=false"):
            read_ledger(path, columns=columns)


def test_header_of_column_indices_is_accepted(tmp_path):
    TABLE.set_axis(range(5), axis=1).to_csv(tmp_path / "t.csv", index=False)
    assert_reads_as(tmp_path / "t.csv", EXPECTED_LEDGER, columns=COLUMN_INDICES)


def test_later_headerless_file_may_lack_trailing_label():
    training_ledger = read_ledger(TABLE, header=False, columns=COLUMN_INDICES)
    assert read_later_file(TABLE.drop(columns="label"), training_ledger).digest == EXPECTED_LEDGER.transactions.digest


def test_later_headerless_file_requires_inner_label():
    table = TABLE[["time", "from_account", "to_account", "label", "amount"]].assign(balance=7)
    training_ledger = read_ledger(table, header=False, columns=COLUMN_INDICES | {"label": 3, "amount": 4})
    with pytest.raises(AmlbaseError, match="5 columns and the training file had 6"):
        read_later_file(table.drop(columns="label"), training_ledger)


def test_edge_list_requires_null_amount_setting(to_source):
    source = to_source(TABLE.drop(columns="amount"))
    with pytest.raises(AmlbaseError, match=r"dataset\.columns\.amount=null"):
        read_ledger(source)
    assert_reads_as(source, read_ledger(TABLE.assign(amount=1)), columns={"amount": None})


def test_null_amount_setting_keeps_recognized_column(to_source):
    # Configurations saved by release 0.2.0 have null for "not set".
    assert_reads_as(to_source(TABLE), EXPECTED_LEDGER, columns={"amount": None})


def test_class_names_require_negative_label(to_source):
    class_names = np.where(TABLE.label, np.where(TABLE.index % 2, "cycle", "fan"), "None")
    source = to_source(TABLE.assign(label=class_names))
    with pytest.raises(AmlbaseError, match=r"dataset\.negative_label=None$") as error:
        read_ledger(source)
    assert "unlabelled" not in str(error.value)
    assert_reads_as(source, EXPECTED_LEDGER, negative_label="None")


def test_empty_label_is_never_positive():
    table = TABLE[:3].assign(label=["None", "cycle", None])
    with pytest.raises(AmlbaseError, match=r"row 2, .*empty.*dataset\.unlabelled"):
        read_ledger(table, negative_label="None")
    assert read_ledger(table, negative_label="None", unlabelled="").labels.tolist() == [0, 1, UNLABELED]
    assert read_ledger(table[1:], negative_label="None").labels.tolist() == [1, 0]  # pandas reads "None" as null


def test_arrow_stream_keeps_large_ids_exact_beside_nulls():
    payers = pd.Categorical(["a", "b", "a"], ["a", "b", "unused"])
    payees = pd.array([2**62 + 1, 2**62 + 2, None], "Int64")
    table = TABLE[:3].assign(from_account=payers, to_account=payees)
    actual = read_ledger(ArrowStreamFrame(table), missing_accounts="unique")
    assert_same_ledger(actual, read_ledger(table, missing_accounts="unique"))
    assert f"_{2**62 + 1}" in actual.transactions.accounts.to_pylist()


def test_arrow_stream_of_one_array_raises():
    with pytest.raises(AmlbaseError, match="cannot be read as a table"):
        read_ledger(pa.chunked_array([[1]]))


@pytest.mark.parametrize(
    ("table", "settings", "expected_message"),
    [
        (TABLE, {"negative_amounts": "drop"}, "not one of error, reverse, absolute"),
        (TABLE, {"missing_accounts": True}, "not one of error, unique"),
        (TABLE, {"header": "no"}, "neither true nor false"),
        (TABLE, {"amount_scale": 0}, "positive number"),
        (TABLE, {"negative_label": "clean"}, "No row has .*most frequent label is '0'"),
        (TABLE, {"negative_label": 0, "unlabelled": 0}, "match the same rows"),
        (TABLE.assign(amount=-np.inf), {"negative_amounts": "absolute"}, "not finite"),
        (DATE_PARTS_TABLE, {"columns": {"time": ["Year", "Month", "Day"]}}, "Only dataset.columns.date takes a list"),
        (DATE_PARTS_TABLE.assign(Day=31), {"columns": DATE_COLUMNS}, "row 0, column 'Day': 2022-09 has no day 31"),
        (DATE_PARTS_TABLE.assign(Month=13), {"columns": DATE_COLUMNS}, "'13' is not a valid month"),
    ],
)
def test_invalid_setting_or_value_raises(table, settings, expected_message):
    with pytest.raises(AmlbaseError, match=expected_message):
        read_ledger(table, **settings)


def test_selected_rows_keep_the_time_format_and_line_numbers_of_the_file(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("time,from,to,amount\n25/01/2022,a,b,x\n01/02/2022,b,c,2\n02/02/2022,c,d,y\n")
    columns = {"from_account": "from", "to_account": "to"}
    rows = read_ledger(path, columns=columns, select_rows=lambda times: times == times[1]).transactions
    assert rows.time.astype("datetime64[s]").astype(str).tolist() == ["2022-02-01T00:00:00"]
    assert (rows.accounts.to_pylist(), rows.amount_paid.tolist()) == (["_B", "_C"], [2])
    with pytest.raises(AmlbaseError, match="line 4"):
        read_ledger(path, columns=columns, select_rows=lambda times: times > times[0])
