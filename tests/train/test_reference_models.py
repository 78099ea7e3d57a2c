"""The reference models, and the warnings of a run whose test period differs from its validation period."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.features.encoding import RAW_COLUMNS
from amlbase.scoring.metrics import compute_average_precision
from amlbase.train.config.settings import FitSettings
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.references import create_reference_specs
from amlbase.train.stages.runs import RunRecord, compute_run_keys
from amlbase.train.stages.training import train_runs, validate_models
from support.exports import skip_charts

ROW_COUNT = 5_000
AMOUNTS = np.random.default_rng(1).uniform(10, 400, ROW_COUNT).round(4)
PERIODIC_LABELS = np.arange(ROW_COUNT) % 270 == 0


class ReferenceResult(NamedTuple):
    record: RunRecord
    test_average_precision: float


def generate_transactions(amounts, labels, **extra_columns):
    """Return hourly transactions between 200 random accounts."""
    payers, payees = np.random.default_rng(0).integers(0, 200, (2, len(labels)))
    return pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=len(labels), freq="h"),
            "from_account": payers,
            "to_account": payees,
            "amount": amounts,
            "label": labels.astype(int),
            **extra_columns,
        }
    )


def train_references(transactions, **dataset_keys):
    """Return each reference model's `ReferenceResult` by name, without writing an export."""
    dataset = amlbase.load(transactions, threads=1, **dataset_keys)._dataset.training
    features = StoredFeatures(dataset)
    specs = create_reference_specs()
    settings = FitSettings(threshold_rule="grid")
    validate_models(specs, settings)
    titles = {spec.name: spec.name for spec in specs}
    runs = train_runs(features, specs, compute_run_keys(features, specs, [1]), titles, settings)
    test_labels = transactions.label.to_numpy()[dataset.split.test]
    return {
        name: ReferenceResult(run.record, compute_average_precision(test_labels, run.load_test_scores()))
        for name, (run,) in runs.items()
    }


@pytest.mark.parametrize(
    ("amounts", "labels"),
    [
        pytest.param(np.where(PERIODIC_LABELS, 7777, AMOUNTS), PERIODIC_LABELS, id="fixed amount"),
        pytest.param(np.where(PERIODIC_LABELS, 222.2, AMOUNTS), PERIODIC_LABELS, id="fixed amount within range"),
        pytest.param(AMOUNTS, AMOUNTS > 397, id="above a limit"),
        pytest.param(AMOUNTS, AMOUNTS < 13, id="below a limit"),
    ],
)
def test_references_learn_amount_rule(amounts, labels):
    for name, result in train_references(generate_transactions(amounts, labels)).items():
        assert result.record.validation.f1 == 1, name
        assert result.test_average_precision == pytest.approx(1), name


def test_raw_columns_reference_reads_only_its_row():
    rng = np.random.default_rng(1)
    labels = rng.random(ROW_COUNT) < 0.05
    amounts = rng.uniform(10, 400, ROW_COUNT)
    transactions = generate_transactions(amounts, labels, channel=np.where(labels, "web", "store"))
    pd.DataFrame({"account": range(200), "owner": np.arange(200) // 3}).to_csv("accounts.csv", index=False)
    result = train_references(transactions, extra=["channel"], accounts="accounts.csv")["Raw columns"]
    assert result.record.config["columns"] == [*RAW_COLUMNS, "row_extra_channel"]
    assert result.test_average_precision == pytest.approx(1)


def test_run_warns_of_inverted_test_association():
    rng = np.random.default_rng(1)
    labels = rng.random(ROW_COUNT) < 0.04
    is_large = labels ^ (np.arange(ROW_COUNT) >= 0.8 * ROW_COUNT)
    transactions = generate_transactions(rng.lognormal(4 + 1.5 * is_large, 0.7), labels)
    settings = {"model": "xgboost", "seed": 1, "features": "raw", "xgboost.rounds": 5, "threads": 1}
    with skip_charts():
        result = amlbase.run(transactions, references=False, out="out", **settings)
    for text in (result.format_summary(), Path("out/report.html").read_text()):
        assert "test average precision is below the positive rate" in text
        assert "test average precision is far below validation for XGBoost" in text
