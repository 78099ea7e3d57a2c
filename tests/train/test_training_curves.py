"""The training curve of each run, in the store and in TensorBoard's event files."""

import pandas as pd
import pytest

from support.commands import run_in_directory

ROUND_COUNT = 12


@pytest.fixture(scope="module")
def store(demo_files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("curves")
    run_in_directory(directory, "train", "-m", *demo_files.overrides, "model=lightgbm,xgboost", "logger=tensorboard")
    return directory / "store"


@pytest.fixture(params=["lightgbm", "xgboost"])
def run_directory(request, store):
    (directory,) = store.glob(f"runs/{request.param}-*")
    return directory


@pytest.fixture
def curve(run_directory):
    return pd.read_csv(run_directory / "curve.csv")


@pytest.fixture
def events(run_directory, store):
    (path,) = (store / "tensorboard" / run_directory.name).iterdir()
    return path.read_bytes()


def test_store_has_one_run_per_model(store):
    assert len(list((store / "runs").iterdir())) == 2


def test_curve_has_validation_metric_per_round(curve):
    assert curve.step.tolist() == list(range(1, ROUND_COUNT + 1))
    assert curve.validation.notna().all()


def test_training_loss_decreases(curve):
    assert curve.loss.iloc[-1] < curve.loss.iloc[0]


def test_events_have_validation_metric_per_round(events):
    assert events.count(b"validation/") == ROUND_COUNT


def test_events_have_no_test_metric(events):
    assert b"test" not in events
