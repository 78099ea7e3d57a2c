"""A simulation of two models with correlated rows and noisy seeds, for measuring the paired interval's coverage."""

from dataclasses import dataclass, replace

import numpy as np

from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.metrics import ConfusionCounts, compute_average_precision
from amlbase.scoring.paired import RunOutcomes, compute_paired_differences

MEAN_SEPARATIONS = (3.0, 3.4)  # the logit shift of positive rows, for the baseline and for the other model
THRESHOLD = 0.92
NEGATIVES_PER_PATTERN = 40


@dataclass(frozen=True)
class SimulationSettings:
    """The size of a simulated test set, and the variation between seeds."""

    seed_count: int = 5
    separation_sd: float = 0.15  # over seeds
    pattern_count: int = 60
    mean_pattern_size: float = 5


def simulate_predictions(
    settings: SimulationSettings, rng: np.random.Generator
) -> tuple[GroundTruth, list[list[Prediction]]]:
    """Return a test set and each seed's prediction for two models. The rows of a pattern share most of their noise."""
    pattern_count = settings.pattern_count
    pattern_ids = np.repeat(np.arange(pattern_count), rng.geometric(1 / settings.mean_pattern_size, pattern_count))
    groups = np.append(pattern_ids, pattern_count + np.arange(NEGATIVES_PER_PATTERN * pattern_count))
    labels = (groups < pattern_count).astype(np.int8)

    def draw_group_noise(sd: float) -> np.ndarray:
        return rng.normal(0, sd, groups[-1] + 1)[groups]

    shared_noise = draw_group_noise(0.7)
    models = []
    for mean_separation in MEAN_SEPARATIONS:
        model_noise = shared_noise + draw_group_noise(0.5) + rng.normal(0, 0.4, len(groups))
        predictions = []
        for seed in range(settings.seed_count):
            logits = model_noise + draw_group_noise(0.3) + labels * rng.normal(mean_separation, settings.separation_sd)
            probabilities = 1 / (1 + np.exp(-logits))
            predictions.append(
                Prediction(model="", seed=seed, probabilities=probabilities, threshold=THRESHOLD, threshold_rule="")
            )
        models.append(predictions)
    return GroundTruth(dataset="", labels=labels, typologies=None, groups=groups), models


def estimate_true_difference(settings: SimulationSettings, rng: np.random.Generator, test_set_count: int) -> np.ndarray:
    """Return the models' difference in F1 and in average precision, as the mean over large test sets."""
    differences = []
    for _ in range(test_set_count):
        ground_truth, (baseline, model) = simulate_predictions(replace(settings, pattern_count=600, seed_count=3), rng)
        differences.append(_average_metrics(ground_truth, model) - _average_metrics(ground_truth, baseline))
    return np.mean(differences, axis=0)


def measure_coverage(
    settings: SimulationSettings, trial_count: int, uses_groups: bool = True, reference_test_set_count: int = 150
) -> np.ndarray:
    """Return the fractions of trials whose F1 and average precision intervals contain the true difference.

    If `uses_groups` is false, single rows are resampled as if they were independent.
    """
    rng = np.random.default_rng(0)
    true_differences = estimate_true_difference(settings, rng, reference_test_set_count)
    covered_counts = np.zeros(2)
    for _ in range(trial_count):
        ground_truth, models = simulate_predictions(settings, rng)
        difference = compare_models(ground_truth if uses_groups else replace(ground_truth, groups=None), *models)
        covered_counts += [
            interval.lower <= true_value <= interval.upper
            for interval, true_value in zip(
                (difference.f1, difference.average_precision), true_differences, strict=True
            )
        ]
    return covered_counts / trial_count


def compare_models(ground_truth: GroundTruth, baseline: list[Prediction], model: list[Prediction]):
    """Return the paired `Difference` of `model` from `baseline`."""
    baseline_outcomes = [RunOutcomes.from_prediction(ground_truth, prediction) for prediction in baseline]
    model_outcomes = [RunOutcomes.from_prediction(ground_truth, prediction) for prediction in model]
    (difference,) = compute_paired_differences(baseline_outcomes, [model_outcomes])
    return difference


def _average_metrics(ground_truth: GroundTruth, predictions: list[Prediction]) -> np.ndarray:
    labels = ground_truth.labels
    metrics = [
        (
            ConfusionCounts.from_flags(labels, prediction.flags).f1,
            compute_average_precision(labels, prediction.probabilities),
        )
        for prediction in predictions
    ]
    return np.mean(metrics, axis=0)
