"""Which columns of an account table are used, and how its ids are matched."""

import logging
from dataclasses import replace

import pandas as pd
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import read_ledger
from support.tables import ArrowStreamFrame, generate_table

TABLE = generate_table(4).assign(**{"From Account": ["0xa1", "0xb2"] * 2, "To Account": ["0xc3", "0xd4"] * 2})
ACCOUNTS = pd.DataFrame(
    {
        "account": ["0xA1", "0xB2", "0xC3", "0xD4"],
        "owner": ["NULL", "N/A", "-", "ann"],
        "age": [20, 30, 40, 50],
        "is_mule": [1, 0, 0, 0],
        "account_status": ["closed", "open", "open", "open"],
    }
)


def test_only_recognized_columns_are_used_by_default(caplog):
    with caplog.at_level(logging.INFO, "amlbase"):
        ledger = read_ledger(TABLE, accounts=ACCOUNTS)
    assert list(ledger.transactions.account_table) == ledger.schema.account_fields == ["owner"]
    assert "using the account columns ['owner'], and ignoring ['age', 'is_mule', 'account_status']" in caplog.text


def test_account_extra_selects_columns():
    ledger = read_ledger(TABLE, accounts=ArrowStreamFrame(ACCOUNTS), account_extra=["age"])
    assert ledger.transactions.account_table["age"].to_pylist() == [20, 30, 40, 50]
    assert ledger.schema.account_fields == ["age", "owner"]
    assert ledger.schema.ignored_account_columns == ["is_mule", "account_status"]


def test_error_without_used_column_names_account_extra():
    with pytest.raises(AmlbaseError, match=r"\['age', 'is_mule', 'account_status'\].*dataset\.account_extra"):
        read_ledger(TABLE, accounts=ACCOUNTS.drop(columns="owner"))


def test_placeholder_is_not_an_owner():
    owners = read_ledger(TABLE, accounts=ACCOUNTS).transactions.account_table["owner"]
    assert owners.to_pylist() == [None, None, None, "ann"]


def test_training_columns_are_read_without_account_extra():
    training_ledger = read_ledger(TABLE, accounts=ACCOUNTS, account_extra=["account_status", "age", "is_mule"])
    actual = read_ledger(TABLE, accounts=ACCOUNTS, training_schema=replace(training_ledger.schema, account_extra=None))
    assert actual.transactions.digest == training_ledger.transactions.digest


def test_later_file_may_have_only_new_accounts():
    training_ledger = read_ledger(TABLE, accounts=ACCOUNTS, account_extra=["age", "account_status"])
    later_table = TABLE.assign(**{"From Account": "new1", "To Account": "new2"})
    later = read_ledger(later_table, accounts=ACCOUNTS, training_schema=training_ledger.schema).transactions
    assert [column.to_pylist() for column in later.account_table.values()] == [[None, None]] * 3
    combined = later.append_rows(training_ledger.transactions)
    assert combined.account_table["owner"].to_pylist() == [*[None] * 5, "ann"]
