"""How `predict` finds the account table that an export was trained with."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import amlbase
from support.exports import create_result
from support.payments import ACCOUNTS, SINGLE_RUN_SETTINGS, generate_payments

PAYMENTS = generate_payments()
ACCOUNT_TABLE = pd.DataFrame({"account": ACCOUNTS, "age": 20 + np.arange(len(ACCOUNTS)) % 7})
TABLE_PATH = Path("tables/accounts.csv")


def export_with_account_table(table, path):
    """Write `table` to `path`, and export a run that reads it to out/. All paths are passed as absolute paths."""
    path.parent.mkdir(exist_ok=True)
    table.to_csv(path, index=False)
    settings = SINGLE_RUN_SETTINGS | {"features": "raw", "store": Path.cwd(), "out": "out"}
    create_result(PAYMENTS, accounts=path.resolve(), account_extra=["age"], **settings)


def predict_scores(export_directory, rows=PAYMENTS):
    return amlbase.predict(export_directory, rows).probability


def copy_export_with_table():
    for name in ("out", "tables"):
        shutil.copytree(name, Path("copy", name))


@pytest.fixture
def original_scores():
    """The scores of the export in out/, whose account table is at TABLE_PATH."""
    export_with_account_table(ACCOUNT_TABLE, TABLE_PATH)
    return predict_scores("out")


@pytest.fixture
def repeated_export(original_scores):
    """Export again to out/, with a table at another path that has one more account."""
    extended_table = pd.concat([ACCOUNT_TABLE, pd.DataFrame({"account": ["999999"], "age": [50]})])
    export_with_account_table(extended_table, Path("new/accounts_2.csv"))


@pytest.mark.usefixtures("repeated_export")
def test_export_refers_to_the_latest_table(original_scores):
    TABLE_PATH.write_text("outdated")
    np.testing.assert_array_equal(predict_scores("out"), original_scores)


@pytest.mark.usefixtures("repeated_export")
def test_export_holds_no_absolute_path():
    file_paths = [path for path in Path("out").rglob("*") if path.is_file()]
    assert [path for path in file_paths if bytes(Path.cwd()) in path.read_bytes()] == []


def test_unchanged_table_may_move_with_the_export(original_scores):
    copy_export_with_table()
    np.testing.assert_array_equal(predict_scores("copy/out"), original_scores)


def test_table_may_be_updated_at_its_original_path(original_scores):
    ACCOUNT_TABLE[::-1].to_csv(TABLE_PATH, index=False)
    np.testing.assert_array_equal(predict_scores("out"), original_scores)


@pytest.mark.usefixtures("original_scores")
def test_changed_table_at_another_path_is_rejected():
    ACCOUNT_TABLE[::-1].to_csv(TABLE_PATH, index=False)
    copy_export_with_table()
    with pytest.raises(amlbase.AmlbaseError, match=r"dataset\.accounts=FILE"):
        predict_scores("copy/out")


@pytest.mark.usefixtures("original_scores")
def test_input_of_only_new_accounts_is_scored():
    rows = PAYMENTS[-5:].assign(from_account="N1", to_account="N2")
    assert predict_scores("out", rows).between(0, 1).sum() == 5
