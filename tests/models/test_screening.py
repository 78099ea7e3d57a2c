"""Column screening: a booster trains on the most useful columns, and still reads the whole matrix."""

from dataclasses import replace

import numpy as np
import pytest
import xgboost  # noqa: F401  # the simulated GPU covers only the libraries that are already imported

from amlbase.features.matrix import ColumnBlock, Matrix
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job
from amlbase.models.boosting import screening
from support.model_inputs import create_model, prepare_training_data

COLUMN_NAMES = [f"column_{index}" for index in range(30)]
INFORMATIVE_INDICES = [7, 28]


def replace_features(data, names, values):
    return replace(data, features=Matrix((ColumnBlock(names, values),)))


@pytest.fixture(scope="module")
def data():
    demo = prepare_training_data(generate_demo_ledger(6_000), features=None)
    values = np.random.default_rng(0).normal(size=(len(demo), len(COLUMN_NAMES))).astype(np.float32)
    values[: len(demo.labels), INFORMATIVE_INDICES] += 2 * demo.labels[:, None]
    return replace_features(demo, COLUMN_NAMES, values)


@pytest.fixture
def lower_limits(monkeypatch):
    for name in ("MIN_RETAINED_COLUMN_COUNT", "MIN_SCREENING_ROW_COUNT", "MIN_SCREENING_POSITIVE_COUNT"):
        monkeypatch.setattr(screening, name, 2)


def fit_model(name, data, job=None, column_share=0.05, **overrides):
    model = create_model(name, job, rounds=10, column_share=column_share, **overrides)
    model.fit(data)
    return model


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_screened_model_equals_one_given_only_the_informative_columns(name, data, lower_limits):
    model = fit_model(name, data, params={"colsample_bytree": 1.0})
    names = [COLUMN_NAMES[index] for index in INFORMATIVE_INDICES]
    subset = replace_features(data, names, data.features[:][:, INFORMATIVE_INDICES])
    expected = fit_model(name, subset, column_share=1, params={"colsample_bytree": 1.0}).predict(subset, data.test)
    assert list(model.importance(data)) == names
    np.testing.assert_allclose(model.predict(data, data.test), expected, rtol=1e-5)
    (booster,) = model.binary_classifiers
    library_scores = booster.adapter.predict_probabilities(booster.native_booster, data.features[data.test])
    np.testing.assert_allclose(library_scores, expected, rtol=1e-5)


def test_both_stages_are_screened_on_any_device(data, lower_limits, device):
    model = fit_model("stacked", data, Job(1, device=device, kernel_device=device))
    scores = model.predict(data, data.validation)
    labels = data.labels[data.validation]
    assert len(model.importance(data)) <= 4  # of 75
    assert scores[labels == 1].mean() > 3 * scores[labels == 0].mean()


def test_constraints_by_column_disable_screening(data, lower_limits):
    constraints = str((1,) * len(COLUMN_NAMES))
    assert len(fit_model("xgboost", data, params={"monotone_constraints": constraints}).importance(data)) > 2


def test_small_data_keeps_all_columns(data, monkeypatch):
    monkeypatch.setattr(screening, "MIN_RETAINED_COLUMN_COUNT", 2)
    assert len(fit_model("xgboost", data).importance(data)) > 2
