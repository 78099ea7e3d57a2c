"""Combining the probabilities and the predicted typologies of several models and seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import TYPOLOGIES, UNTYPED, TrainingLabels
from amlbase.scoring.thresholds import DEFAULT_THRESHOLD, evaluate_validation

EnsembleMethod = Literal["mean", "weighted"]
ENSEMBLE_METHODS = get_args(EnsembleMethod)
MAX_PROBABILITY = 1 - 1e-7  # the log-odds of 0 and 1 are infinite
MIN_MEMBER_WEIGHT = 1e-6

ScoreGetter = Callable[[str, int], np.ndarray]  # maps a member's name and a seed to its probabilities


@dataclass(frozen=True)
class Ensemble:
    """A combination of models, with its threshold. The field names are stored JSON keys.

    Without `weights` it is the mean probability of `members` over `seeds`. With them it is a logistic regression on
    the log-odds of each member's mean over `seeds`.
    """

    members: list[str]
    seeds: list[int]
    threshold: float = DEFAULT_THRESHOLD
    rule: str = "gap"  # the rule of `evaluate_validation` that selected `threshold`
    weights: list[float] | None = None  # one coefficient per member
    intercept: float = 0.0
    voters: list[str] | None = None  # the members that predict the typology; None means all

    @property
    def aggregation(self) -> str:
        """A description that names the members, for reports and export metadata."""
        if self.weights is None:
            return f"mean of the probabilities of {', '.join(self.members) or 'unrecorded models'}, over all seeds"
        weighted_members = ", ".join(
            f"{member} {weight / sum(self.weights):.0%}"
            for member, weight in zip(self.members, self.weights, strict=True)
        )
        return f"log-odds of each member's mean over seeds, weighted and calibrated on validation: {weighted_members}"

    def combine_scores(self, get_scores: ScoreGetter) -> np.ndarray:
        """Return the ensemble's float64 probabilities for the rows that `get_scores` covers."""
        if self.weights is None:
            return average_probabilities(get_scores(member, seed) for member in self.members for seed in self.seeds)
        terms = (
            weight * _compute_log_odds(get_scores, member, self.seeds)
            for member, weight in zip(self.members, self.weights, strict=True)
        )
        return _apply_sigmoid(self.intercept + np.asarray(sum(terms)))


def fit_ensemble(
    training_labels: TrainingLabels,
    members: Sequence[str],
    seeds: Sequence[int],
    get_scores: ScoreGetter,
    method: str = "mean",
    rule: str = "gap",
) -> Ensemble:
    """Fit the threshold, and for `method="weighted"` the weights, on the validation set.

    `get_scores` returns the probabilities of the validation rows in the order of `training_labels`.
    """
    if method not in ENSEMBLE_METHODS:
        raise AmlbaseError(f"ensemble={method} is not one of {', '.join(ENSEMBLE_METHODS)}")
    ensemble = Ensemble(members=list(members), seeds=list(seeds), rule=rule)
    if method == "weighted":
        log_odds = np.stack([_compute_log_odds(get_scores, member, seeds) for member in members])
        *weights, intercept = _fit_logistic_regression(log_odds, training_labels.labels[training_labels.validation])
        ensemble = replace(ensemble, weights=weights, intercept=intercept)
    validation = evaluate_validation(training_labels, ensemble.combine_scores(get_scores), rule)
    return replace(ensemble, threshold=validation.threshold)


def average_probabilities(arrays: Iterable[np.ndarray]) -> np.ndarray:
    """Return the float64 mean of `arrays`. It equals their stacked mean bit for bit, but holds one array at a time."""
    total = np.zeros(1)
    array_count = 0
    for array in arrays:
        total = total + array
        array_count += 1
    return total / array_count


def vote_typologies(typologies_by_member: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Return each row's typology id by majority vote over each member's seeds, and then over the members.

    The lowest id wins a tie, and a row without a vote is `UNTYPED`.
    """
    return _compute_mode([_compute_mode(typologies_by_seed) for typologies_by_seed in typologies_by_member])


def _compute_mode(typology_arrays: Sequence[np.ndarray]) -> np.ndarray:
    row_count = len(typology_arrays[0])
    mode = np.full(row_count, UNTYPED, np.int8)
    max_vote_counts = np.zeros(row_count, np.int16)
    int8_arrays = [array.astype(np.int8) for array in typology_arrays]
    for typology in range(len(TYPOLOGIES)):
        vote_counts = np.sum([array == typology for array in int8_arrays], axis=0, dtype=np.int16)
        mode = np.where(vote_counts > max_vote_counts, typology, mode)
        max_vote_counts = np.maximum(vote_counts, max_vote_counts)
    return mode


def _fit_logistic_regression(log_odds: np.ndarray, labels: np.ndarray) -> list[float]:
    """Return a positive weight per row of `log_odds`, then the intercept. scikit-learn cannot bound the weights."""
    from scipy.optimize import minimize  # slow to import, and only the weighted ensemble needs it

    positive_count = int(labels.sum())
    negative_count = len(labels) - positive_count
    # Platt's smoothed targets keep the weights finite if the classes are separable.
    targets = np.where(labels == 1, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2))
    inputs = np.vstack([log_odds, np.ones(len(labels))])

    def compute_loss_and_gradient(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        logits = np.einsum("m,mr->r", coefficients, inputs)  # unlike BLAS, bit-identical for any thread count
        loss = (np.logaddexp(0, logits) - targets * logits).sum()
        gradient = np.einsum("mr,r->m", inputs, _apply_sigmoid(logits) - targets)
        return loss / positive_count, gradient / positive_count

    member_count = len(log_odds)
    initial_coefficients = [1 / member_count] * member_count + [0]
    bounds = [(MIN_MEMBER_WEIGHT, None)] * member_count + [(None, None)]
    return minimize(
        compute_loss_and_gradient, initial_coefficients, jac=True, method="L-BFGS-B", bounds=bounds
    ).x.tolist()


def _compute_log_odds(get_scores: ScoreGetter, member: str, seeds: Sequence[int]) -> np.ndarray:
    mean = average_probabilities(get_scores(member, seed) for seed in seeds).clip(1 - MAX_PROBABILITY, MAX_PROBABILITY)
    return np.log(mean / (1 - mean))


def _apply_sigmoid(logits: np.ndarray) -> np.ndarray:
    # scipy.special.expit rounds differently, so it would not reproduce the probabilities of stored exports.
    return np.exp(-np.logaddexp(0, -logits))
