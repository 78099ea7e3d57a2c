"""Extra columns and account tables, from the input tables to the features."""

import json
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from amlbase.core.backend import to_host
from amlbase.core.errors import AmlbaseError
from amlbase.features.encoding import Encoding
from amlbase.features.families import table_columns
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.features.gfp_settings import GfpSettings
from amlbase.ledger import DAY, read_ledger
from amlbase.ledger.synth import generate_demo_ledger, write_demo_account_table
from support.ledgers import write_demo_files
from support.tables import generate_table

ROW_COUNT = 500
TRAINING_ROW_COUNT = 300
ACCOUNT_COUNT = 150
TIME_SCALE_DAYS = 2
GENERATOR = np.random.default_rng(1)
TABLE = generate_table(ROW_COUNT).assign(
    Timestamp=lambda table: table["Timestamp"].dt.floor("12h"),
    channel=GENERATOR.choice(["web", "branch", "app", None], ROW_COUNT, p=[0.5, 0.3, 0.1, 0.1]),
    balance=np.where(GENERATOR.random(ROW_COUNT) < 0.1, np.nan, GENERATOR.normal(0, 1e3, ROW_COUNT).round(2)),
    reference=[f"r{row}" for row in range(ROW_COUNT)],
)
TABLE.loc[TRAINING_ROW_COUNT + 50 :: 7, "channel"] = "kiosk"
ACCOUNTS = pd.DataFrame({"ACCOUNT_ID": np.arange(5, ACCOUNT_COUNT)}).assign(
    CUSTOMER_ID=lambda table: "C" + (table["ACCOUNT_ID"] % 30).astype(str).where(table.index % 9 > 0),
    COUNTRY=lambda table: GENERATOR.choice(["de", "fr"], len(table), p=[0.3, 0.7]),
    AGE=lambda table: GENERATOR.integers(18, 60, len(table)),
    BRANCH_ID=3,
    serial=lambda table: table.index * 7,
    isFraud=0,
)
SHUFFLED_ORDER = GENERATOR.permutation(ROW_COUNT)
READ_OPTIONS = {"extra": ["channel", "balance", "reference"], "accounts": ACCOUNTS, "account_extra": ["AGE", "COUNTRY"]}
LEDGER = read_ledger(TABLE, **READ_OPTIONS)
ENCODING = Encoding.from_training_rows(LEDGER.transactions.take(slice(0, TRAINING_ROW_COUNT)))


def compute_features(rows, encoding=ENCODING, device="cpu", family_names=("raw", "extra", "accounts")):
    context = FeatureContext("past", encoding, GfpSettings.from_params(), TIME_SCALE_DAYS * DAY, device)
    frames = []
    for name in family_names:
        family = FAMILY_FACTORIES[name](context)
        values = family.compute(rows)
        blocks = [values] if hasattr(values, "shape") else [block for _, block in values]
        frames.append(pd.DataFrame(np.vstack([to_host(block) for block in blocks]), columns=family.columns))
    return pd.concat(frames, axis=1)


def read_rows(table=TABLE, **overrides):
    return read_ledger(table, **READ_OPTIONS | overrides).transactions


def read_with_training_schema(table, accounts=ACCOUNTS):
    return read_ledger(table, labels=False, training_schema=LEDGER.schema, accounts=accounts).transactions


def compute_reference_extra_columns(row, earlier_rows):
    payer_channels = earlier_rows["channel"][earlier_rows["From Account"] == row["From Account"]]
    is_missing = pd.isna(row["channel"])
    return {
        "extra_channel": -2 if is_missing else {"web": 0, "branch": 1, "app": 2, "kiosk": -1}[row["channel"]],
        "extra_channel_earlier_for_payer": sum(
            payer_channels.isna() if is_missing else payer_channels == row["channel"]
        ),
        "extra_balance": np.nan_to_num(row["balance"], nan=TABLE["balance"][:TRAINING_ROW_COUNT].median()),
        "extra_balance_missing": np.isnan(row["balance"]),
        "extra_reference": -1,
        "extra_reference_earlier_for_payer": 0,
    }


def compute_reference_account_columns(row, earlier_rows, accounts, median_age):
    payer = accounts.loc[row["From Account"]]
    payee = accounts.loc[row["To Account"]]
    columns = {
        "same_COUNTRY": payer["COUNTRY"] == payee["COUNTRY"],
        "same_owner": payer["CUSTOMER_ID"] == payee["CUSTOMER_ID"],
    }
    for prefix, account in (("from", payer), ("to", payee)):
        columns[f"{prefix}_COUNTRY"] = {"fr": 0, "de": 1}.get(account["COUNTRY"], -2)
        columns[f"{prefix}_AGE"] = np.nan_to_num(account["AGE"], nan=median_age)
        columns[f"{prefix}_AGE_missing"] = np.isnan(account["AGE"])
        other_accounts = set(accounts.index[accounts["CUSTOMER_ID"] == account["CUSTOMER_ID"]]) - {account.name}
        for suffix, days in (("", TIME_SCALE_DAYS), ("_long", 7 * TIME_SCALE_DAYS)):
            window_rows = earlier_rows[earlier_rows["Timestamp"] >= row["Timestamp"] - pd.Timedelta(days=days)]
            for direction, column in (("out", "From Account"), ("in", "To Account")):
                amounts = window_rows["Amount"][window_rows[column].isin(other_accounts)]
                columns[f"{prefix}_owner_other_payments_{direction}{suffix}"] = len(amounts)
                columns[f"{prefix}_owner_other_amount_{direction}{suffix}"] = amounts.sum()
    return columns


@pytest.fixture(scope="module")
def all_features():
    return compute_features(LEDGER.transactions)


@pytest.fixture(scope="module")
def sampled_table_features():
    """The families `extra` and `accounts`, for every sixth row."""
    return compute_features(LEDGER.transactions, family_names=("extra", "accounts"))[::6]


@pytest.fixture(scope="module")
def amlworld_accounts(tmp_path_factory):
    """An account table in AMLworld's layout, and the demo rows that were read with it."""
    directory = tmp_path_factory.mktemp("amlworld_accounts")
    transactions_path = write_demo_files(directory)[0]
    accounts_path = directory / "X_accounts.csv"
    write_demo_account_table(generate_demo_ledger(2_000).transactions, accounts_path)
    table = pd.read_csv(accounts_path, dtype=str)
    table.loc[0, "Bank Name"] = "First Bank of Portland"
    table.to_csv(accounts_path, index=False)
    return table, read_ledger(transactions_path, accounts=accounts_path).transactions


def test_features_match_reference(sampled_table_features):
    """The comparison of the column names also shows that no id or label is a feature."""
    accounts = ACCOUNTS.set_index("ACCOUNT_ID").reindex(range(ACCOUNT_COUNT))
    median_age = accounts["AGE"][np.unique(TABLE[["From Account", "To Account"]][:TRAINING_ROW_COUNT])].median()
    expected_rows = []
    for _, row in TABLE[::6].iterrows():
        earlier_rows = TABLE[TABLE["Timestamp"] < row["Timestamp"]]
        expected_rows.append(
            compute_reference_extra_columns(row, earlier_rows)
            | compute_reference_account_columns(row, earlier_rows, accounts, median_age)
        )
    expected = pd.DataFrame(expected_rows, sampled_table_features.index, dtype=np.float32)
    pd.testing.assert_frame_equal(sampled_table_features, expected, check_like=True, rtol=1e-6)


def test_only_unique_category_gives_constant_features(sampled_table_features):
    actual = sampled_table_features.columns[sampled_table_features.nunique() == 1]
    assert set(actual) == {"extra_reference", "extra_reference_earlier_for_payer"}


def test_device_matches_cpu(device, all_features):
    pd.testing.assert_frame_equal(compute_features(LEDGER.transactions, device=device), all_features)


def test_features_ignore_block_size(all_features, monkeypatch):
    monkeypatch.setattr(table_columns, "MAX_TABLE_BLOCK_ROW_COUNT", 37)
    assert compute_features(LEDGER.transactions).equals(all_features)


def test_encoding_ignores_later_rows():
    assert Encoding.from_training_rows(read_rows(TABLE[:333]).take(slice(0, TRAINING_ROW_COUNT))) == ENCODING


def test_features_ignore_later_rows(all_features):
    assert compute_features(read_rows(TABLE[:333])).equals(all_features[:333])


def test_features_ignore_file_order(all_features):
    rows = read_rows(TABLE.iloc[SHUFFLED_ORDER], accounts=ACCOUNTS[::-1])
    np.testing.assert_array_equal(compute_features(rows), all_features.iloc[SHUFFLED_ORDER])


def test_features_ignore_row_order(all_features):
    rows = LEDGER.transactions.take(SHUFFLED_ORDER)
    np.testing.assert_array_equal(compute_features(rows), all_features.iloc[SHUFFLED_ORDER])


def test_appended_file_gives_features_of_single_file(all_features):
    saved_encoding = Encoding(**json.loads(json.dumps(asdict(ENCODING))))
    rows = read_with_training_schema(TABLE[:40]).append_rows(read_with_training_schema(TABLE[40:]))
    assert compute_features(rows, saved_encoding).equals(all_features)


def test_training_category_stays_categorical():
    assert read_with_training_schema(TABLE[-3:].assign(channel=7)).extra["channel"].to_pylist() == ["7"] * 3


def test_missing_training_extra_column_raises():
    with pytest.raises(AmlbaseError, match="trained on the column 'balance'"):
        read_with_training_schema(TABLE.drop(columns="balance"))


def test_missing_training_account_table_raises():
    with pytest.raises(AmlbaseError, match=r"dataset\.accounts=FILE"):
        read_ledger(TABLE, training_schema=LEDGER.schema)


def test_missing_training_account_column_raises():
    with pytest.raises(AmlbaseError, match="one column 'AGE'"):
        read_ledger(TABLE, training_schema=LEDGER.schema, accounts=ACCOUNTS.drop(columns="AGE"))


@pytest.mark.parametrize("negative_format", ["\u2212{}", "({})", "{}-", "-${}"])
def test_accounting_negatives_are_parsed_as_numbers(negative_format):
    def format_balance(balance):
        if np.isnan(balance):
            return "n/a"
        return f"{balance:,.2f}" if balance >= 0 else negative_format.format(f"{-balance:,.2f}")

    table = TABLE.assign(balance=list(map(format_balance, TABLE["balance"])))
    assert read_rows(table).digest == LEDGER.transactions.digest


def test_digest_is_equal_for_files_and_frames(tmp_path):
    TABLE.to_csv(tmp_path / "transactions.csv")
    ACCOUNTS.to_csv(tmp_path / "accounts.csv")
    rows = read_rows(tmp_path / "transactions.csv", accounts=tmp_path / "accounts.csv")
    assert rows.digest == LEDGER.transactions.digest


def test_digest_covers_table_columns():
    variants = [
        LEDGER.transactions,
        read_ledger(TABLE).transactions,
        read_rows(categorical=["AGE"]),
        read_rows(TABLE.assign(balance=TABLE["balance"].fillna(0))),
        read_rows(TABLE.replace({"channel": {"web": "www"}})),
        read_rows(accounts=ACCOUNTS.assign(CUSTOMER_ID="C")),
    ]
    assert len({rows.digest for rows in variants}) == len(variants)


def test_digest_without_table_columns_is_unchanged():
    assert replace(LEDGER.transactions, extra={}, account_table={}).digest == read_ledger(TABLE).transactions.digest


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"extra": ["Is Laundering"]}, "is the label column"),
        ({"extra": ["To Account"]}, "is the to_account column"),
        ({"extra": ["number"]}, "numbers the rows"),
        ({"extra": ["chanel"]}, "dataset.extra needs one column 'chanel'"),
        (
            {"extra": ["mixed"]},
            r"row 9, column 'mixed': 'twelve' is not a finite number.*dataset.categorical=\[mixed\]",
        ),
        ({"extra": ["channel"], "categorical": ["chanel"]}, "dataset.categorical: 'chanel' is not"),
        ({"accounts": ACCOUNTS, "account_extra": ["CUSTOMER_ID"]}, "is an id"),
        ({"accounts": ACCOUNTS.rename(columns={"ACCOUNT_ID": "konto"})}, r"dataset\.account_columns\.account=NAME"),
        ({"accounts": ACCOUNTS.assign(ACCOUNT_ID=ACCOUNTS["ACCOUNT_ID"] + 999)}, "none of its accounts"),
        ({"accounts": ACCOUNTS.replace({"ACCOUNT_ID": {7: 6}})}, "row 2, .*'6' is listed again"),
    ],
)
def test_invalid_column_options_raise(options, message):
    table = TABLE.assign(number=TABLE.index + 7, mixed=TABLE["Amount"].astype(object).mask(TABLE.index == 9, "twelve"))
    with pytest.raises(AmlbaseError, match=message):
        read_ledger(table, **options)


def test_amlworld_account_file_gives_derived_columns(amlworld_accounts):
    table, rows = amlworld_accounts
    table = table.set_index(table["Bank ID"] + "_" + table["Account Number"]).loc[rows.accounts.to_pylist()]
    assert {name: values.to_pylist() for name, values in rows.account_table.items()} == {
        "entity_type": [name.partition(" #")[0].lower() for name in table["Entity Name"]],
        "bank_country": [name.split()[0].lower() if "#" in name else "other" for name in table["Bank Name"]],
        "owner": table["Entity ID"].tolist(),
    }


def test_amlworld_account_features_are_not_constant(amlworld_accounts):
    _, rows = amlworld_accounts
    features = compute_features(rows, Encoding.from_training_rows(rows), family_names=["accounts"])
    assert features.shape == (2_000, 4 + 3 + 16)  # values at both endpoints, equalities, owner activity
    assert (features.nunique() > 1).all()


def test_digits_are_those_of_the_written_amount(device):
    rows = replace(LEDGER.transactions.take(slice(5)), amount_paid=np.array([1234.56, 0.29, 500, 98765432.1, 0.004]))
    features = compute_features(rows, device=device, family_names=["digits"])
    assert features.to_numpy().tolist() == [[56, 3456], [29, 29], [0, 0], [10, 3210], [0, 0]]
