"""Paired confidence intervals for the difference between two models that were evaluated on the same test rows.

Test rows are resampled in groups, with the same weights for every run. A bootstrap over a few seeds would be too
narrow, so the seeds contribute the variance of their mean, with Student's t distribution.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.special import stdtrit

from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.intervals import SIGNIFICANCE_LEVEL
from amlbase.scoring.metrics import apply_threshold, compute_f1
from amlbase.scoring.results import Difference, Interval

GROUP_RESAMPLE_COUNT = 512
RESAMPLES_PER_BATCH = 128  # limits memory use
# Only this many top-scored negatives per positive are resampled. Precision beyond them is too low to affect a metric.
RESAMPLED_NEGATIVES_PER_POSITIVE = 10


@dataclass(frozen=True, eq=False)
class RunOutcomes:
    """A summary of one run that suffices to recompute F1 and average precision under resampling.

    A level is an index into the distinct scores of the positive rows, in descending order. A row has the level of the
    highest such score that does not exceed its own, or one past the last level if there is none.
    """

    positive_groups: np.ndarray
    positive_levels: np.ndarray
    negative_groups: np.ndarray  # of the resampled negative rows
    negative_levels: np.ndarray
    fixed_negative_counts: np.ndarray  # by level, of the negative rows that are not resampled
    flagged_level_count: int  # levels at or above the threshold
    false_positive_groups: np.ndarray
    unmatched_flag_count: int
    is_ranked: bool

    @classmethod
    def from_prediction(cls, ground_truth: GroundTruth, prediction: Prediction) -> "RunOutcomes":
        """Summarize a `prediction` that covers every test row. Without `ground_truth.groups`, each row is a group."""
        assert ground_truth.labels is not None and not prediction.is_coreset_only
        scores = prediction.probabilities
        is_positive = ground_truth.labels == 1
        groups = np.arange(len(scores)) if ground_truth.groups is None else ground_truth.groups
        level_scores, ascending_ranks = np.unique(scores[is_positive], return_inverse=True)
        level_count = len(level_scores)
        negative_rows = np.flatnonzero(~is_positive)
        negative_levels = level_count - np.searchsorted(level_scores, scores[negative_rows], "right")
        resampled_count = min(len(negative_rows), RESAMPLED_NEGATIVES_PER_POSITIVE * int(is_positive.sum()))
        order = np.argpartition(-scores[negative_rows], resampled_count - 1)
        return cls(
            positive_groups=groups[is_positive],
            positive_levels=level_count - 1 - ascending_ranks,
            negative_groups=groups[negative_rows[order[:resampled_count]]],
            negative_levels=negative_levels[order[:resampled_count]],
            fixed_negative_counts=np.bincount(negative_levels[order[resampled_count:]], minlength=level_count + 1),
            flagged_level_count=int(apply_threshold(level_scores, prediction.threshold).sum()),
            false_positive_groups=groups[prediction.flags & ~is_positive],
            unmatched_flag_count=prediction.unmatched_flag_count,
            is_ranked=prediction.is_ranked,
        )

    @property
    def groups(self) -> np.ndarray:
        """The group ids of the positives, the resampled negatives and the false positives, concatenated."""
        return np.concatenate([self.positive_groups, self.negative_groups, self.false_positive_groups])

    def compute_metrics(self, group_ids: np.ndarray, bootstrap_weights: np.ndarray) -> np.ndarray:
        """Return F1 and average precision for each resample, with shape (2, resample_count).

        `group_ids` is sorted and includes `self.groups`. `bootstrap_weights` has shape (group_count, resample_count).
        """
        level_count = len(self.fixed_negative_counts)
        # One sparse product sums the weights of positives by level, of negatives by level, and of false positives.
        sum_indices = np.concatenate(
            [
                self.positive_levels,
                level_count + self.negative_levels,
                np.full_like(self.false_positive_groups, 2 * level_count),
            ]
        )
        incidence = coo_array(
            (np.ones(len(sum_indices), np.float32), (sum_indices, np.searchsorted(group_ids, self.groups))),
            shape=(2 * level_count + 1, len(group_ids)),
        )
        sums = (incidence @ bootstrap_weights).astype(float)
        positives, negatives, (matched_false_positives,) = np.split(sums, [level_count, 2 * level_count])

        cumulative_positives = positives.cumsum(axis=0)
        cumulative_negatives = (negatives + self.fixed_negative_counts[:, None]).cumsum(axis=0)
        total_positives = cumulative_positives[-1]
        precision_terms = positives * cumulative_positives / np.maximum(cumulative_positives + cumulative_negatives, 1)
        average_precision = precision_terms.sum(axis=0) / np.maximum(total_positives, 1)

        true_positives = positives[: self.flagged_level_count].sum(axis=0)
        false_positives = matched_false_positives + self.unmatched_flag_count
        f1 = compute_f1(true_positives, false_positives, total_positives - true_positives)
        return np.stack([f1, average_precision])


def compute_paired_differences(
    baseline: Sequence[RunOutcomes], models: Sequence[Sequence[RunOutcomes]]
) -> list[Difference]:
    """Return each model's mean over its seeds minus that of `baseline`, with 95% intervals.

    `baseline` and each element of `models` hold one `RunOutcomes` per seed.
    """
    metrics = _resample_metrics([run for runs in (baseline, *models) for run in runs])
    model_starts = np.cumsum([len(runs) for runs in (baseline, *models)])[:-1]
    baseline_metrics, *metrics_by_model = np.split(metrics, model_starts)
    baseline_f1, baseline_average_precision = baseline_metrics.swapaxes(0, 1)

    group_sizes = np.unique(baseline[0].positive_groups, return_counts=True)[1].astype(float)
    effective_group_count = group_sizes.sum() ** 2 / (group_sizes**2).sum()  # Kish's effective sample size

    differences = []
    for runs, model_metrics in zip(models, metrics_by_model, strict=True):
        f1, average_precision = model_metrics.swapaxes(0, 1)
        f1_interval = _compute_interval(f1, baseline_f1, effective_group_count)
        precision_interval = None
        if all(run.is_ranked for run in (*runs, *baseline)):
            precision_interval = _compute_interval(average_precision, baseline_average_precision, effective_group_count)
        differences.append(Difference(f1=f1_interval, average_precision=precision_interval))
    return differences


def _resample_metrics(runs: Sequence[RunOutcomes]) -> np.ndarray:
    """Return metrics of shape (run_count, 2, 1 + resample_count). Index 0 of the last axis is the original test set."""
    group_ids = np.unique(np.concatenate([run.groups for run in runs]))
    rng = np.random.default_rng(0)

    def compute_batch(bootstrap_weights: np.ndarray) -> np.ndarray:
        return np.stack([run.compute_metrics(group_ids, bootstrap_weights) for run in runs])

    batches = [compute_batch(np.ones((len(group_ids), 1), np.float32))]
    for _ in range(GROUP_RESAMPLE_COUNT // RESAMPLES_PER_BATCH):
        # A weight of 0 or 2 has the mean and variance of sampling with replacement, and needs only one random bit.
        is_sampled = rng.integers(2, size=(len(group_ids), RESAMPLES_PER_BATCH), dtype=bool)
        batches.append(compute_batch(np.float32(2) * is_sampled))
    return np.concatenate(batches, axis=2)


def _compute_interval(model_values: np.ndarray, baseline_values: np.ndarray, effective_group_count: float) -> Interval:
    """Return the interval of one metric's difference. Both arrays have shape (seed_count, 1 + resample_count)."""
    differences = model_values.mean(axis=0) - baseline_values.mean(axis=0)
    variance = differences[1:].var(ddof=1)
    satterthwaite_denominator = variance**2 / max(effective_group_count - 1, 1)
    for values in (model_values, baseline_values):
        seed_count = len(values)
        if seed_count > 1:
            seed_variance = values[:, 0].var(ddof=1) / seed_count
            # Part of the variance between seeds is noise on single rows, which the resampling already includes.
            row_noise_variance = (values[:, 1:] - values[:, :1]).var(axis=0, ddof=1).mean() / seed_count
            variance += max(seed_variance - row_noise_variance, 0)
            satterthwaite_denominator += seed_variance**2 / (seed_count - 1)
    margin = 0.0
    if variance:
        degrees_of_freedom = max(variance**2 / satterthwaite_denominator, 1)
        margin = stdtrit(degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 2) * variance**0.5
    estimate, lower, upper = np.clip(differences[0] + np.array([0, -margin, margin]), -1, 1).tolist()
    return Interval(estimate=estimate, lower=lower, upper=upper)
