"""The `dataset` keys from the command line and Python to the ledger, the split and a saved model."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.coresets import get_test_labels
from amlbase.train.stages.dataset import load_dataset
from support.commands import get_file_overrides, run_command
from support.exports import create_export, skip_charts
from support.tables import ArrowStreamFrame, generate_table

TABLE = generate_table(600)


def replace_labels(labels):
    return TABLE.assign(**{"Is Laundering": labels})


def load_split_labels(table, **keys):
    """Return the training, validation and test labels. Raise AmlbaseError as `run` does if a subset lacks a class."""
    dataset = amlbase.load(table, **keys)._dataset
    training_labels = dataset.training.training_labels
    return (
        training_labels.labels[training_labels.train],
        training_labels.labels[training_labels.validation],
        get_test_labels(dataset),
    )


@pytest.mark.parametrize(
    ("positive_rows", "split"),
    [
        (range(0, 440, 9), "time"),
        (range(500, 600, 5), "time"),
        ([7, 9, 11], "time"),
        ([7, 9, 10], "time"),
        (range(0, 300, 9), "day"),
    ],
)
def test_proposed_cuts_give_every_subset_both_classes(positive_rows, split):
    table = replace_labels(TABLE.index.isin(positive_rows))
    with pytest.raises(amlbase.AmlbaseError, match=r"illicit rows run from 2022-") as error:
        load_split_labels(table, split=split)
    cuts = json.loads(re.search(r"cuts=(\[.*?\])", str(error.value))[1])
    for labels in load_split_labels(table, cuts=cuts):
        assert set(labels) == {0, 1}


def test_no_cuts_are_proposed_for_two_positive_rows():
    with pytest.raises(amlbase.AmlbaseError, match="the file has 2 illicit rows"):
        load_split_labels(replace_labels(TABLE.index < 2))


def test_null_amount_accepts_edge_list():
    data = amlbase.load(TABLE.drop(columns="Amount"), columns={"amount": None})
    assert (data._dataset.training.rows.amount_paid == 1).all()


def test_missing_amount_error_suggests_null():
    with pytest.raises(amlbase.AmlbaseError, match=r"dataset\.columns\.amount=null"):
        amlbase.load(TABLE.drop(columns="Amount"))


def test_null_amount_keeps_recognized_column():
    """Released versions stored null for every column that was recognized by its name."""
    settings = DataSettings(dataset={"source": "file", "path": TABLE, "columns": {"amount": None, "time": None}})
    np.testing.assert_array_equal(load_dataset(settings).training.rows.amount_paid, TABLE["Amount"])


def test_wei_amounts_give_finite_features():
    exponents = np.resize([0, 18, 20, 16, 35, 19], len(TABLE))
    table = TABLE.assign(Amount=[f"1{'0' * exponent}" for exponent in exponents])
    features = amlbase.load(table, features="history").to_frame().drop(columns=["row", "part", "label"])
    assert np.isfinite(features.to_numpy()).all()
    assert features["amount_paid"].max() == pytest.approx(1e17)


def test_command_line_keys_are_saved_with_model():
    times = TABLE["Timestamp"].dt
    payees = TABLE["To Account"].astype(str).mask(TABLE.index % 9 == 0, "NULL")
    labels = np.where(TABLE["Is Laundering"], "cycle", "None")
    table = pd.DataFrame(dict(enumerate([times.year, times.month, times.day, TABLE["From Account"], payees, labels])))
    table.to_csv("edges.csv", index=False, header=False)
    table.iloc[:, :-1].to_csv("unlabeled.csv", index=False, header=False)
    overrides = [
        *get_file_overrides("edges.csv"),
        "dataset.header=false",
        "dataset.missing_accounts=unique",
        "dataset.negative_label=None",
        "dataset.columns.amount=null",
        "dataset.columns.date=[0,1,2]",
        "dataset.columns.from_account=3",
        "dataset.columns.to_account=4",
        "dataset.columns.label=5",
    ]
    create_export(*overrides, "features=raw", "model=xgboost", "seed=42", "xgboost.rounds=4", "out=out")
    run_command("predict", "out=out", "input=unlabeled.csv", "to=actual.parquet")
    actual = pd.read_parquet("actual.parquet")
    assert len(actual) == len(table)
    assert (actual["amount_paid"] == 1).all()
    assert actual["payee"][payees == "NULL"].is_unique


def test_arrow_stream_is_equivalent_to_data_frame():
    stream = ArrowStreamFrame(TABLE)
    with skip_charts():
        result = amlbase.run(stream, model="xgboost", seed=42, xgboost={"rounds": 4}, references=False, features="raw")
    pd.testing.assert_frame_equal(amlbase.predict(result, ArrowStreamFrame(TABLE)), amlbase.predict(result, TABLE))
