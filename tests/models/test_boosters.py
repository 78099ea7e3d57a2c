"""The boosters' importance sample, their cache between seeds, and their choice of device."""

import numpy as np
import pytest

from amlbase.ledger import TrainingLabels
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job, SeedCache
from amlbase.models.boosting import lightgbm_adapter
from amlbase.models.boosting.sampling import draw_importance_sample
from support.model_inputs import create_model, prepare_training_data


@pytest.fixture(scope="module")
def proposal_scores():
    return np.random.default_rng(0).random(2_000_000) ** 300


@pytest.fixture(scope="module")
def labels(proposal_scores):
    rng = np.random.default_rng(0)
    rng.bit_generator.advance(len(proposal_scores))  # past the draws of `proposal_scores`
    return (rng.random(len(proposal_scores)) < proposal_scores / 3).astype(np.int8)


@pytest.fixture(scope="module")
def sample(proposal_scores, labels):
    training_labels = TrainingLabels(labels, np.zeros(0), len(labels))
    return draw_importance_sample(proposal_scores, training_labels, training_labels.train, 0.02)


def test_sample_excludes_most_rows(sample, labels):
    assert len(sample.rows) < 0.05 * len(labels)


def test_sample_includes_every_positive_with_weight_1(sample, labels):
    assert sample.weights[labels[sample.rows] == 1].tolist() == [1] * labels.sum()


def test_sample_weights_estimate_totals(sample, proposal_scores):
    assert sample.weights.sum() == pytest.approx(len(proposal_scores), rel=0.02)
    assert sample.weights @ proposal_scores[sample.rows] == pytest.approx(proposal_scores.sum(), rel=0.02)


@pytest.fixture(scope="module")
def data():
    return prepare_training_data(generate_demo_ledger(100_000))


def predict_with_last_seed(model_name, data, seeds):
    """Fit `seeds` in order with one cache, and return the last model's probabilities for the training rows."""
    cache = SeedCache()
    for seed in seeds:
        model = create_model(model_name, Job(seed, shared=cache), rounds=40, params={"scale_pos_weight": 1})
        model.fit(data)
    return model.predict(data, data.train)


@pytest.fixture(scope="module", params=["lightgbm", "xgboost", "stacked"])
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def single_seed_probabilities(model_name, data):
    return predict_with_last_seed(model_name, data, seeds=[2])


def test_model_does_not_depend_on_earlier_seeds(model_name, data, single_seed_probabilities):
    actual = predict_with_last_seed(model_name, data, seeds=[1, 2])
    np.testing.assert_array_equal(actual, single_seed_probabilities)


def test_model_trained_on_sample_is_calibrated(data, single_seed_probabilities):
    assert single_seed_probabilities.sum() == pytest.approx(data.labels[data.train].sum(), rel=0.1)


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, "LightGBM's CUDA learner ignores max_delta_step"),
        ({"max_delta_step": 0, "max_depth": 6}, "LightGBM's CUDA learner ignores max_depth"),
        ({"max_delta_step": 0, "max_depth": -1}, None),
    ],
)
def test_lightgbm_stays_on_cpu_when_cuda_ignores_a_limit(params, expected, monkeypatch):
    monkeypatch.setattr(lightgbm_adapter, "_can_train_on_cuda", lambda: True)
    assert create_model("lightgbm", params=params).why_no_gpu() == expected


@pytest.fixture(scope="module")
def separated_model():
    """XGBoost with a classifier for the patterns and one for the other positives, and its data."""
    data = prepare_training_data(generate_demo_ledger(30_000, seed=1), features="raw")
    model = create_model("xgboost", separate_patterns=True, few_illicit_rows=10, rounds=10)
    model.fit(data)
    return model, data


def test_separate_classifiers_learn_their_own_positives(separated_model):
    model, data = separated_model
    pattern_scores, other_scores = (
        booster.predict(data.features, data.train, model.job.backend) for booster in model.binary_classifiers
    )
    np.testing.assert_allclose(
        model.predict(data, data.train), 1 - (1 - pattern_scores) * (1 - other_scores), atol=1e-6
    )
    has_pattern = data.training_labels.typologies[data.train] >= 0
    is_other = (data.labels[data.train] == 1) & ~has_pattern
    assert pattern_scores[has_pattern].mean() > pattern_scores[is_other].mean()
    assert other_scores[is_other].mean() > other_scores[has_pattern].mean()


def test_both_classifiers_are_saved(separated_model, tmp_path):
    model, data = separated_model
    model.fit_typologies(data)
    model.save(tmp_path)
    loaded_model = create_model("xgboost", separate_patterns=True)
    loaded_model.load(tmp_path)
    np.testing.assert_array_equal(loaded_model.predict(data, data.test), model.predict(data, data.test))
    assert loaded_model.contributions(data, np.arange(3))["amount_paid"].shape == (3,)


def test_too_few_pattern_rows_give_one_classifier(separated_model):
    _, data = separated_model
    model = create_model("xgboost", separate_patterns=True, few_illicit_rows=10_000, rounds=2)
    model.fit(data)
    assert len(model.binary_classifiers) == 1
