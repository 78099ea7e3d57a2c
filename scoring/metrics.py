"""Classification metrics. Labels are 0 or 1, and a row is flagged if its probability is at least the threshold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amlbase.ledger import TYPOLOGIES, UNTYPED

NOT_FLAGGED = len(TYPOLOGIES)  # index of the last column of the typology confusion matrix
UNTYPED_NAME = "untyped"
FALSE_POSITIVE_RATES = (0.0001, 0.001, 0.01)  # at which recall is reported

CountOrArray = float | np.ndarray


def compute_f1(
    true_positives: CountOrArray, false_positives: CountOrArray, false_negatives: CountOrArray
) -> np.ndarray:
    """Return F1 elementwise, and 0 where all three counts are 0."""
    return _divide_or_zero(2 * true_positives, 2 * true_positives + false_positives + false_negatives)


def compute_precision(true_positives: CountOrArray, false_positives: CountOrArray) -> np.ndarray:
    """Return precision elementwise, and 0 where no row is flagged."""
    return _divide_or_zero(true_positives, true_positives + false_positives)


def compute_recall(true_positives: CountOrArray, false_negatives: CountOrArray) -> np.ndarray:
    """Return recall elementwise, and 0 where no row is positive."""
    return _divide_or_zero(true_positives, true_positives + false_negatives)


@dataclass(frozen=True)
class ConfusionCounts:
    """The cells of a binary confusion matrix except the true negatives, as row counts or sums of row weights."""

    true_positives: float
    false_positives: float
    false_negatives: float

    @classmethod
    def from_flags(cls, labels: np.ndarray, flags: np.ndarray, weights: np.ndarray | None = None) -> "ConfusionCounts":
        """Count the outcomes of the boolean `flags`. All arrays have shape (row_count,)."""
        is_positive = labels == 1
        masks = (is_positive & flags, ~is_positive & flags, is_positive & ~flags)
        return cls(*(float(np.count_nonzero(mask) if weights is None else weights[mask].sum()) for mask in masks))

    @property
    def precision(self) -> float:
        return float(compute_precision(self.true_positives, self.false_positives))

    @property
    def recall(self) -> float:
        return float(compute_recall(self.true_positives, self.false_negatives))

    @property
    def f1(self) -> float:
        return float(compute_f1(self.true_positives, self.false_positives, self.false_negatives))


def apply_threshold(probabilities: np.ndarray, threshold: float) -> np.ndarray:
    """Return the mask of the probabilities that are at least `threshold`, compared in float64."""
    return probabilities >= np.float64(threshold)  # a Python float would be rounded to a float32 array's precision


def count_at_least(sorted_scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return, for each threshold, the number of the ascending `sorted_scores` that are at least that value."""
    return len(sorted_scores) - np.searchsorted(sorted_scores, thresholds)


def compute_precision_recall_curve(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return precision and recall at each distinct score of a positive row, from the highest score to the lowest."""
    is_positive = labels == 1
    thresholds = np.unique(probabilities[is_positive])[::-1]

    def sum_flagged_weights(mask: np.ndarray) -> np.ndarray:
        scores = probabilities[mask]
        if weights is None:
            return count_at_least(np.sort(scores), thresholds)
        order = scores.argsort()
        suffix_sums = np.append(np.cumsum(weights[mask][order][::-1])[::-1], 0)
        return suffix_sums[np.searchsorted(scores[order], thresholds)]

    true_positives = sum_flagged_weights(is_positive)
    false_positives = sum_flagged_weights(~is_positive)
    positive_weight = true_positives[-1] if len(thresholds) else 1
    return compute_precision(true_positives, false_positives), true_positives / positive_weight


def integrate_precision(precision: np.ndarray, recall: np.ndarray) -> float:
    """Return the area under a precision-recall step curve whose `recall` ascends."""
    return float((np.diff(recall, prepend=0) * precision).sum())


def compute_average_precision(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Return average precision as scikit-learn defines it, or 0 if no row is positive."""
    return integrate_precision(*compute_precision_recall_curve(labels, probabilities, weights))


def compute_roc_metrics(labels: np.ndarray, probabilities: np.ndarray) -> tuple[float, dict[float, float]]:
    """Return the ROC-AUC, and the highest recall within each of FALSE_POSITIVE_RATES. Both classes must occur."""
    positive_scores = np.sort(probabilities[labels == 1])
    negative_scores = np.sort(probabilities[labels == 0])
    negative_count = len(negative_scores)
    below_counts = np.searchsorted(negative_scores, positive_scores, "left")
    below_or_tied_counts = np.searchsorted(negative_scores, positive_scores, "right")
    area = (below_counts + below_or_tied_counts).mean() / (2 * negative_count)
    rates = (negative_count - below_counts) / negative_count  # at the threshold that just flags each positive row
    return float(area), {max_rate: float((rates <= max_rate).mean()) for max_rate in FALSE_POSITIVE_RATES}


def mark_accounts(payers: np.ndarray, payees: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Return a mask, by account id, of the payers and payees of the selected rows."""
    is_marked = np.zeros(max(payers.max(), payees.max()) + 1, bool)
    is_marked[payers[is_selected]] = True
    is_marked[payees[is_selected]] = True
    return is_marked


def count_outcomes_at_budgets(
    labels: np.ndarray, probabilities: np.ndarray, budgets: Sequence[int]
) -> dict[int, ConfusionCounts]:
    """Return, for each budget k, the counts if the k highest-scored rows are flagged.

    Rows that tie at rank k contribute their expected counts under a random order.
    """
    all_scores = np.sort(probabilities)
    positive_scores = np.sort(probabilities[labels == 1])
    counts_by_budget = {}
    for budget in budgets:
        above_count, tied_count = _count_above_and_tied(all_scores, all_scores[-budget])
        positive_above_count, positive_tied_count = _count_above_and_tied(positive_scores, all_scores[-budget])
        true_positives = positive_above_count + positive_tied_count * (budget - above_count) / tied_count
        counts_by_budget[budget] = ConfusionCounts(
            true_positives=true_positives,
            false_positives=budget - true_positives,
            false_negatives=len(positive_scores) - true_positives,
        )
    return counts_by_budget


def compute_typology_confusion(typologies: np.ndarray, predicted: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Return counts of shape (8, 9), by true and predicted typology, over the rows that have a true typology.

    Column `NOT_FLAGGED` counts the rows that are not flagged or have no predicted typology.
    """
    is_typed = typologies != UNTYPED
    has_prediction = flags[is_typed] & (predicted[is_typed] != UNTYPED)
    confusion = np.zeros((len(TYPOLOGIES), NOT_FLAGGED + 1), np.int64)
    np.add.at(confusion, (typologies[is_typed], np.where(has_prediction, predicted[is_typed], NOT_FLAGGED)), 1)
    return confusion


def compute_macro_f1(confusion: np.ndarray) -> float:
    """Return the mean F1 of the classes that occur in `confusion` as a true (row) or a predicted (column) class.

    A column without a row, such as `NOT_FLAGGED`, is a class with an F1 of 0.
    """
    square = np.pad(confusion, ((0, confusion.shape[1] - confusion.shape[0]), (0, 0)))
    true_positives = square.diagonal()
    predicted_counts = square.sum(axis=0)
    actual_counts = square.sum(axis=1)
    f1 = compute_f1(true_positives, predicted_counts - true_positives, actual_counts - true_positives)
    is_present = predicted_counts + actual_counts > 0
    return float(f1[is_present].mean()) if is_present.any() else 0.0


def _count_above_and_tied(sorted_scores: np.ndarray, score: float) -> tuple[int, int]:
    start = int(np.searchsorted(sorted_scores, score, "left"))
    end = int(np.searchsorted(sorted_scores, score, "right"))
    return len(sorted_scores) - end, end - start


def _divide_or_zero(numerator: CountOrArray, denominator: CountOrArray) -> np.ndarray:
    """Divide elementwise. `numerator` must be 0 wherever `denominator` is."""
    return numerator / np.where(denominator == 0, 1, denominator)
