"""Paired confidence intervals for the difference between two models."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from amlbase.scoring.paired import RunOutcomes
from support.paired_simulation import SimulationSettings, compare_models, measure_coverage, simulate_predictions

SMALL_SIMULATION = SimulationSettings(seed_count=3, pattern_count=40)


@pytest.fixture(scope="module")
def large_patterns():
    """A test set with 12 rows per pattern on average, and two models with one seed each."""
    return simulate_predictions(SimulationSettings(seed_count=1, mean_pattern_size=12), np.random.default_rng(1))


def compute_f1_interval_width(ground_truth, baseline, model):
    interval = compare_models(ground_truth, baseline, model).f1
    return interval.upper - interval.lower


def test_resampled_metrics_match_weighted_scikit_learn():
    rng = np.random.default_rng(0)
    ground_truth, (baseline, _) = simulate_predictions(SMALL_SIMULATION, rng)
    prediction = replace(baseline[0], probabilities=baseline[0].probabilities.round(2))  # rounding creates ties
    outcomes = RunOutcomes.from_prediction(ground_truth, prediction)
    group_ids = np.unique(ground_truth.groups)
    resampled_groups = np.unique(outcomes.groups)
    weights = np.ones((len(group_ids), 2), np.float32)
    weights[resampled_groups, 1] = rng.integers(0, 3, len(resampled_groups))
    metrics = outcomes.compute_metrics(group_ids, weights)
    for actual, row_weights in zip(metrics.T, weights[ground_truth.groups].T, strict=True):
        expected = [
            f1_score(ground_truth.labels, prediction.flags, sample_weight=row_weights),
            average_precision_score(ground_truth.labels, prediction.probabilities, sample_weight=row_weights),
        ]
        assert actual == pytest.approx(expected)


def test_interval_has_nominal_coverage():
    """`scripts/benchmark paired` measures this with more trials and other settings."""
    actual = measure_coverage(SMALL_SIMULATION, trial_count=200, reference_test_set_count=25)
    assert actual == pytest.approx([0.95, 0.95], abs=0.035)


def test_correlated_rows_widen_interval(large_patterns):
    ground_truth, models = large_patterns
    ungrouped_width = compute_f1_interval_width(replace(ground_truth, groups=None), *models)
    assert compute_f1_interval_width(ground_truth, *models) > 1.5 * ungrouped_width


def test_model_paired_with_itself_has_zero_width(large_patterns):
    ground_truth, (baseline, _) = large_patterns
    assert compute_f1_interval_width(ground_truth, baseline, baseline) == 0
