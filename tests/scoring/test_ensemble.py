"""Averaging, weighting and voting over the members of an ensemble."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score

from amlbase.ledger import TrainingLabels
from amlbase.scoring.ensemble import Ensemble, average_probabilities, fit_ensemble, vote_typologies
from amlbase.scoring.thresholds import evaluate_validation

ROW_COUNT = 40_000
RNG = np.random.default_rng(0)
STRONG_FEATURE, WEAK_FEATURE = RNG.normal(size=(2, ROW_COUNT))
LABELS = (RNG.random(ROW_COUNT) < expit(2 * STRONG_FEATURE + WEAK_FEATURE - 4)).astype(int)
TRAINING_LABELS = TrainingLabels(LABELS, LABELS, 0)
LOGITS = {
    "overconfident": 4 * STRONG_FEATURE,
    "underconfident": WEAK_FEATURE - 2,
    "anticorrelated": -STRONG_FEATURE + RNG.normal(size=ROW_COUNT),
}


def get_scores(member, seed):
    return expit(LOGITS[member].clip(-15, 15))


@pytest.fixture(scope="module")
def weighted_ensemble():
    """The fitted ensemble after a round trip through JSON."""
    ensemble = fit_ensemble(TRAINING_LABELS, list(LOGITS), [1], get_scores, "weighted")
    return Ensemble(**json.loads(json.dumps(asdict(ensemble))))


def test_average_is_bit_identical_to_stacked_mean():
    arrays = [np.random.default_rng(seed).random(99, np.float32 if seed > 4 else np.float64) for seed in range(10)]
    np.testing.assert_array_equal(average_probabilities(arrays), np.stack(arrays).mean(axis=0))


def test_typology_vote_selects_lowest_id_on_tie():
    three_seed_member = np.array([[3, 5], [3, 2], [1, 7]])
    one_seed_member = np.array([[2, 6]])
    assert vote_typologies([three_seed_member, one_seed_member]).tolist() == [2, 2]


def test_weights_match_non_negative_logistic_regression(weighted_ensemble):
    expected = LogisticRegression(C=1e9).fit(np.c_[LOGITS["overconfident"], LOGITS["underconfident"]], LABELS)
    assert weighted_ensemble.weights == pytest.approx([*expected.coef_[0], 0], abs=0.03)


def test_weighted_ensemble_is_calibrated(weighted_ensemble):
    assert weighted_ensemble.combine_scores(get_scores).mean() == pytest.approx(LABELS.mean(), rel=0.02)


def test_weighted_ensemble_has_best_validation_threshold(weighted_ensemble):
    scores = weighted_ensemble.combine_scores(get_scores)
    expected = evaluate_validation(TRAINING_LABELS, scores).f1
    assert f1_score(LABELS, scores >= weighted_ensemble.threshold) == pytest.approx(expected)


def test_weighted_ensemble_outperforms_mean(weighted_ensemble):
    mean_scores = fit_ensemble(TRAINING_LABELS, list(LOGITS), [1], get_scores).combine_scores(get_scores)
    weighted_scores = weighted_ensemble.combine_scores(get_scores)
    assert average_precision_score(LABELS, weighted_scores) > average_precision_score(LABELS, mean_scores) + 0.02


def test_separable_scores_get_finite_weights():
    labels = np.arange(200) % 20 == 0
    ensemble = fit_ensemble(TrainingLabels(labels, labels, 0), ["a"], [1], lambda *_: labels * 1.0, "weighted")
    assert ensemble.combine_scores(lambda *_: np.array([0.0, 1.0])) == pytest.approx([1 / 192, 11 / 12], abs=0.01)
