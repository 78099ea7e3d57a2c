"""Stratified sampling designs for the negative test rows of a coreset. A budget is the number of negatives to draw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amlbase.scoring.coreset import POSITIVE_STRATUM, Coreset
from amlbase.scoring.ensemble import average_probabilities
from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth

BUDGET_MULTIPLIERS = (2, 4, 8)  # negatives drawn per positive; an export uses the first, and the study all
DEFAULT_DRAW_COUNT = 500  # coresets that the study draws per design and budget
MIN_BUDGET = 500
MAX_HARD_NEGATIVE_FRACTION = 0.3  # of the budget, in AMLworld-Compact's design
# An unseen model's false positives are concentrated among the rows that other models rank highly. A row's sampling
# weight decays with its rank, to 1/8 at this multiple of the known models' false positive count.
RANK_DECAY_MULTIPLIER = 6
MAX_ACCOUNT_WEIGHT_FRACTION = 0.8
# Extra sampling weight for negatives that resemble positives in amount and payment format, where weaker models have
# false positives. Its rank decay scale is a multiple of the number of positives.
WEAK_MODEL_DECAY_MULTIPLIER = 20
WEAK_MODEL_WEIGHT_FRACTION = 0.4
UNIFORM_WEIGHT_FRACTION = 0.1  # covers a model whose errors resemble none of the known ones

PredictionsByModel = Mapping[str, Sequence[Prediction]]  # one prediction per seed


class SeedAverage(NamedTuple):
    """A model's test probabilities and threshold, each averaged over its seeds."""

    probabilities: np.ndarray
    threshold: float

    @classmethod
    def from_predictions(cls, predictions: Sequence[Prediction]) -> "SeedAverage":
        """Average one prediction per seed."""
        return cls(
            probabilities=average_probabilities(prediction.probabilities for prediction in predictions),
            threshold=float(np.mean([prediction.threshold for prediction in predictions])),
        )


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """A partition of the negative test rows into strata, and the number of rows to draw from each."""

    strata: np.ndarray  # (negative_count,): ids from 0, and no stratum is empty
    quotas: np.ndarray  # (stratum_count,)

    @classmethod
    def from_target_quotas(cls, strata: np.ndarray, target_quotas: np.ndarray, budget: int) -> "SamplingDesign":
        """Drop empty strata, and round `target_quotas` to positive integers that sum to `budget` where possible.

        Quotas are rounded down. The remaining budget is apportioned to the unsampled rows by largest remainder.
        """
        sizes = np.bincount(strata, minlength=len(target_quotas))
        is_nonempty = sizes > 0
        strata = (np.cumsum(is_nonempty) - 1)[strata]
        sizes = sizes[is_nonempty]
        quotas = np.clip(target_quotas[is_nonempty].astype(np.int64), 1, sizes)
        remaining_budget = min(budget, len(strata)) - quotas.sum()
        if remaining_budget > 0:
            exact_increments = remaining_budget * (sizes - quotas) / (sizes - quotas).sum()
            increments = exact_increments.astype(np.int64)
            remainder_order = np.argsort(-(exact_increments % 1), kind="stable")
            quotas += increments
            quotas[remainder_order[: remaining_budget - increments.sum()]] += 1
        elif quotas.max() > -remaining_budget:
            quotas[quotas.argmax()] += remaining_budget
        return cls(strata=strata, quotas=quotas)

    @property
    def stratum_sizes(self) -> np.ndarray:
        return np.bincount(self.strata)

    def draw_coreset(self, labels: np.ndarray, seed: int = 0) -> Coreset:
        """Return all positive rows of the test `labels`, and each stratum's quota drawn without replacement."""
        rng = np.random.default_rng(seed)
        negative_rows = np.flatnonzero(labels == 0)
        test_strata = np.full(len(labels), POSITIVE_STRATUM)
        test_strata[negative_rows] = 1 + self.strata
        is_selected = labels == 1
        for stratum, quota in enumerate(self.quotas):
            is_selected[rng.choice(negative_rows[self.strata == stratum], quota, replace=False)] = True
        return Coreset.from_selection(labels, test_strata, is_selected)


def draw_export_coreset(predictions_by_model: PredictionsByModel, ground_truth: GroundTruth) -> Coreset:
    """Draw a coreset with the ranked design, from the models' predictions for all test rows."""
    assert ground_truth.labels is not None
    models = [SeedAverage.from_predictions(predictions) for predictions in predictions_by_model.values()]
    budget = max(MIN_BUDGET, BUDGET_MULTIPLIERS[0] * int(ground_truth.labels.sum()))
    design = build_ranked_design(compute_sampling_weights(ground_truth, models), budget)
    return design.draw_coreset(ground_truth.labels)


def build_uniform_design(negative_count: int, budget: int) -> SamplingDesign:
    """Return simple random sampling, which has one stratum."""
    return SamplingDesign.from_target_quotas(np.zeros(negative_count, np.int64), np.array([budget]), budget)


def build_difficulty_design(probabilities: np.ndarray, budget: int) -> SamplingDesign:
    """Return equal quotas for the terciles of the negative rows' distance from a probability of 0.5."""
    return SamplingDesign.from_target_quotas(
        _assign_difficulty_terciles(probabilities), np.full(3, budget // 3), budget
    )


def build_hard_negative_design(probabilities: np.ndarray, threshold: float, budget: int) -> SamplingDesign:
    """Return AMLworld-Compact's design for the negative rows with these `probabilities`.

    Stratum 0 holds the hard negatives, which score at least half of `threshold`. The rest form difficulty terciles.
    """
    is_easy = probabilities < threshold / 2
    strata = np.zeros(len(probabilities), np.int64)
    if is_easy.any():
        strata[is_easy] = 1 + _assign_difficulty_terciles(probabilities[is_easy])
    easy_count = int(is_easy.sum())
    hard_quota = min(int(MAX_HARD_NEGATIVE_FRACTION * budget), len(strata) - easy_count)
    easy_quota = min(budget - hard_quota, easy_count)
    return SamplingDesign.from_target_quotas(strata, np.array([budget - easy_quota, *[easy_quota // 3] * 3]), budget)


def build_ranked_design(sampling_weights: np.ndarray, budget: int) -> SamplingDesign:
    """Return inclusion probabilities proportional to `sampling_weights` and capped at 1, with a stratum per octave."""
    if budget >= len(sampling_weights):
        return build_uniform_design(len(sampling_weights), budget)
    # If the k largest weights are capped, the others share budget - k. The consistent k has the largest scale factor.
    uncapped_weight_sums = np.cumsum(np.sort(sampling_weights))[::-1][:budget]
    scale_factor = ((budget - np.arange(budget)) / uncapped_weight_sums).max()
    inclusion_probabilities = np.minimum(scale_factor * sampling_weights, 1)
    strata = np.ceil(-np.log2(inclusion_probabilities)).astype(np.int64)
    return SamplingDesign.from_target_quotas(strata, np.bincount(strata, inclusion_probabilities), budget)


def compute_sampling_weights(ground_truth: GroundTruth, models: Sequence[SeedAverage]) -> np.ndarray:
    """Return a positive weight for each negative test row, which is higher where an unseen model may flag it."""
    assert ground_truth.labels is not None
    is_negative = ground_truth.labels == 0
    positive_count = (~is_negative).sum()
    false_positive_count = np.median([(model.probabilities[is_negative] >= model.threshold).sum() for model in models])
    decay_scale = RANK_DECAY_MULTIPLIER * max(false_positive_count, positive_count / 2, 1)
    weights = np.mean([_compute_rank_decay(model.probabilities[is_negative], decay_scale) for model in models], axis=0)
    if ground_truth.naive_bayes_score is not None:
        weights += _compute_rank_decay(ground_truth.naive_bayes_score[is_negative], decay_scale / 2)
    if ground_truth.account_illicit_rate is not None:
        # The more positives the known models miss, the more false positives a better model has at illicit accounts.
        missed_positive_rate = _compute_missed_positive_rate(models, is_negative, decay_scale / 2)
        account_fraction = min(2 * missed_positive_rate, MAX_ACCOUNT_WEIGHT_FRACTION)
        illicit_rates = ground_truth.account_illicit_rate[is_negative]
        account_weights = _compute_rank_decay(illicit_rates, decay_scale) * (illicit_rates > 0)
        weights = (1 - account_fraction) * weights + account_fraction * account_weights
    if ground_truth.basic_naive_bayes_score is not None:
        weak_model_weights = _compute_rank_decay(
            ground_truth.basic_naive_bayes_score[is_negative], WEAK_MODEL_DECAY_MULTIPLIER * positive_count
        )
        weights += WEAK_MODEL_WEIGHT_FRACTION * weights.mean() * weak_model_weights / weak_model_weights.mean()
    return weights + UNIFORM_WEIGHT_FRACTION * weights.mean()


def _compute_missed_positive_rate(models: Sequence[SeedAverage], is_negative: np.ndarray, rank: float) -> float:
    """Return the fraction of positives whose mean score over `models` is below the `rank`-th highest negative's."""
    scores = average_probabilities(model.probabilities for model in models)
    cutoff_index = max(int(is_negative.sum() - rank), 0)
    cutoff = np.partition(scores[is_negative], cutoff_index)[cutoff_index]
    return (scores[~is_negative] < cutoff).mean()


def _assign_difficulty_terciles(probabilities: np.ndarray) -> np.ndarray:
    difficulty = 1 - 2 * np.abs(probabilities - 0.5)
    return np.digitize(difficulty, np.percentile(difficulty, [33, 67]))


def _compute_rank_decay(scores: np.ndarray, decay_scale: float) -> np.ndarray:
    """Return (1 + rank / `decay_scale`) ** -3, where the highest score has rank 0 and ties have their mean rank."""
    _, inverse, tie_counts = np.unique(-scores, return_inverse=True, return_counts=True)
    mean_ranks = np.cumsum(tie_counts) - (tie_counts + 1) / 2
    return ((1 + mean_ranks / decay_scale) ** -3)[inverse]
