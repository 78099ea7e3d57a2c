"""Tables in other systems' formats, from training to `predict`, which takes their dataset keys from the export."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.core.settings import flatten_settings
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.reader import read_feature_columns
from support.commands import get_file_overrides, run_in_directory
from support.exports import create_export
from support.tables import LABEL_NAMES, TABLE_VARIANTS, generate_table, save_table

TABLE = generate_table(900)
LABEL_COLUMN = "Is Laundering"
MODEL_OVERRIDES = ["model=xgboost", "seed=42"]
# Alone, these rows' dates are ambiguous between 5 October and 10 May.
NEW_ROWS = np.flatnonzero(TABLE["Timestamp"].dt.date.astype(str) == "2022-10-05")


def train_and_export(directory, table, overrides, suffix=".csv"):
    """Save `table` in `directory`, train XGBoost on it, and return the export's layout."""
    path = save_table(table, directory / f"all{suffix}")
    overrides = [*get_file_overrides(path), *overrides, *MODEL_OVERRIDES]
    run_in_directory(directory, "train", *overrides)
    run_in_directory(directory, "export", *overrides, "out=out")
    return ExportLayout(directory / "out", "all")


def predict_new_rows(layout, table, suffix=".csv"):
    """Return the output of `predict` for the unlabeled NEW_ROWS of `table`, with all earlier rows as history."""
    unlabeled_table = table.drop(columns=LABEL_NAMES, errors="ignore")
    history_path = save_table(unlabeled_table.iloc[: NEW_ROWS[0]], Path(f"history{suffix}"))
    input_path = save_table(unlabeled_table.iloc[NEW_ROWS], Path(f"new{suffix}"))
    return amlbase.predict(layout.root, input_path, history=history_path, threads=1, device="cpu").set_index(NEW_ROWS)


def load_test_rows(layout):
    return np.load(layout.test_directory / "test_rows.npy")


def assert_predict_gives_test_scores(layout, table, suffix=".csv"):
    (scores_path,) = layout.test_directory.glob("*/seed_42.npy")
    expected = pd.Series(np.load(scores_path), load_test_rows(layout)).reindex(NEW_ROWS).dropna()
    assert expected.nunique() > 2
    actual = predict_new_rows(layout, table, suffix).probability[expected.index]
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.fixture(scope="module")
def partly_labeled_table():
    return TABLE.assign(**{LABEL_COLUMN: TABLE[LABEL_COLUMN].where(TABLE.index % 4 > 0)})


@pytest.fixture(scope="module")
def workbook_export(partly_labeled_table, tmp_path_factory):
    overrides = ["dataset.unlabelled=", "dataset.bipartite=true"]
    return train_and_export(tmp_path_factory.mktemp("workbook"), partly_labeled_table, overrides, ".xlsx")


@pytest.fixture(scope="module")
def shop_tables():
    """Transactions and accounts, in which only the shop's code and the payer's age determine the label."""
    rng = np.random.default_rng(0)
    accounts = pd.DataFrame({"konto": range(225), "age": rng.integers(18, 80, 225), "owner": np.arange(225) // 3})
    shops = rng.choice([5411, 5812, 7995], len(TABLE))
    is_positive = (shops == 5812) & (accounts["age"].to_numpy()[TABLE["From Account"]] < 40)
    return {"transactions": TABLE.assign(shop=shops, **{LABEL_COLUMN: is_positive.astype(int)}), "accounts": accounts}


@pytest.fixture(scope="module")
def shop_export(shop_tables, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shops")
    overrides = [
        "dataset.extra=[shop]",
        "dataset.categorical=[shop]",
        f"dataset.accounts={save_table(shop_tables['accounts'], directory / 'accounts.csv')}",
        "dataset.account_columns.account=konto",
        "dataset.account_extra=[age]",
        "features=history",
        "xgboost.params.colsample_bytree=1",  # with column sampling, possibly no tree gets both columns
    ]
    return train_and_export(directory, shop_tables["transactions"], overrides)


@pytest.mark.parametrize("variant_name", TABLE_VARIANTS)
def test_predict_reproduces_scores_of_variant(variant_name):
    variant = TABLE_VARIANTS[variant_name]
    table = variant.convert(TABLE)
    overrides = [f"dataset.{key}={value}" for key, value in flatten_settings(variant.settings).items()]
    path = save_table(table, Path("all.csv"))
    create_export(*get_file_overrides(path), *overrides, *MODEL_OVERRIDES, "out=out")
    assert_predict_gives_test_scores(ExportLayout(Path("out"), "all"), table)


def test_predict_reproduces_scores_of_workbook(workbook_export, partly_labeled_table):
    assert_predict_gives_test_scores(workbook_export, partly_labeled_table, ".xlsx")


def test_unlabeled_rows_are_not_test_rows(workbook_export, partly_labeled_table):
    assert partly_labeled_table[LABEL_COLUMN][load_test_rows(workbook_export)].notna().all()


def test_predict_reproduces_scores_with_accounts(shop_export, shop_tables):
    assert_predict_gives_test_scores(shop_export, shop_tables["transactions"])


def test_extra_and_account_columns_become_features(shop_export):
    expected = {"extra_shop", "from_age", "same_owner", "to_owner_other_amount_in"}
    assert expected < set(read_feature_columns(shop_export))


def test_model_learns_from_extra_and_account_columns(shop_export, shop_tables):
    transactions = shop_tables["transactions"]
    flags = predict_new_rows(shop_export, transactions)["flag"]
    assert (flags == transactions[LABEL_COLUMN][NEW_ROWS]).mean() > 0.9
