"""The defaults for data that is not in AMLworld's layout: the feature set, and the time scale's selection."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.core.serialization import load_json
from amlbase.ledger import DAY
from amlbase.train.stages.time_scale import TimeScaleProbe
from support.card_payments import CARD_KEYS, generate_card_payments
from support.commands import run_command
from support.exports import use_released_feature_sets

COLUMNS = CARD_KEYS["columns"]


@pytest.fixture(scope="module")
def bursts():
    """Accounts pay every ten days. A fraud is a payment within a day of the payer's previous one."""
    rng = np.random.default_rng(0)
    payments = pd.DataFrame({"day": np.sort(rng.uniform(0, 300, 6_000)).round(2), "payer": rng.integers(0, 200, 6_000)})
    is_fraud = payments.groupby("payer").day.diff() < 1
    return payments.assign(payee=rng.integers(200, 400, 6_000), amount=10.0, fraud=is_fraud * 1)


def load_time_scale(payments, **keys):
    return amlbase.load(payments, columns=COLUMNS, time_format="days", **keys)._dataset.training.context.time_scale


def test_validation_selects_the_scale_of_the_signal(bursts):
    keys = {"features": "gfp"}
    estimate = load_time_scale(bursts.assign(fraud=0), **keys)
    assert estimate > 30 * DAY
    assert load_time_scale(bursts, **keys) < estimate / 2


def test_selection_is_stored_and_ignores_test_rows(bursts, monkeypatch):
    expected = load_time_scale(bursts, features="gfp")
    monkeypatch.delattr(TimeScaleProbe, "find_best_time_scale")
    is_test = bursts.index >= 0.8 * len(bursts)
    changed = bursts.assign(fraud=bursts.fraud ^ is_test, amount=bursts.amount + is_test)
    assert load_time_scale(changed, features="gfp") == expected


@pytest.mark.parametrize(
    ("keys", "has_history"), [({}, True), ({"view": "published"}, False), ({"features": "gfp"}, False)]
)
def test_other_layouts_default_to_history(keys, has_history):
    data = amlbase.load(generate_card_payments(500), columns=COLUMNS, time_format="days", **keys)
    assert ("pair_count" in data.to_frame()) == has_history


def test_amlworld_layout_keeps_79_columns(demo_files):
    assert len(amlbase.load(demo_files.transactions).to_frame().columns.drop(["row", "part", "label"])) == 79


def test_export_finds_best_runs_with_the_released_columns(demo_files):
    overrides = [*demo_files.overrides, "experiment=best", "model=xgboost", "seed=1"]
    with use_released_feature_sets():
        run_command("train", *overrides, "features=history", "without=null")
    run_command("export", *overrides, "out=out")
    assert load_json(Path("out/manifest.json"))["provenance"]["features"] == "history"


def test_export_finds_runs_with_the_released_defaults(bursts):
    """0.2.0 used features=gfp and the estimated time scale for the same keys."""
    bursts.to_csv("bursts.csv", index=False)
    overrides = ["dataset=file", "dataset.path=bursts.csv", "dataset.time_format=days", "model=xgboost", "seed=1"]
    overrides += [f"dataset.columns.{field}={name}" for field, name in COLUMNS.items()]
    estimate = load_time_scale(bursts.assign(fraud=0), features="gfp")
    run_command("train", *overrides, "features=gfp", f"time_scale={estimate}")
    run_command("export", *overrides, "out=out")
    assert [path.name for path in Path("out/ml_baselines/weights/bursts").iterdir()] == ["XGBoost+GFP"]
