"""Threshold selection on the validation set. It takes `TrainingLabels`, which holds no test label."""

import math
import re
from dataclasses import dataclass

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import TrainingLabels
from amlbase.scoring.metrics import (
    ConfusionCounts,
    apply_threshold,
    compute_average_precision,
    compute_f1,
    compute_precision,
    count_at_least,
)

DEFAULT_THRESHOLD = 0.5
THRESHOLD_GRID = np.linspace(0.01, 0.99, 200)
F1_RULES = {
    "gap": "best F1 on validation, in the middle of the gap between two validation scores, the widest on a tie",
    "grid": "best F1 on validation among 200 thresholds from 0.01 to 0.99, the lowest on a tie",
}
# The other rules hold their parameters, so that a stored rule can threshold further validation scores.
RULE_NUMBER_PATTERN = r"(\d+(?:\.\d+)?(?:e[+-]\d+)?)"
ALERT_RATE_RULE = re.compile(f"alerts_per_day={RULE_NUMBER_PATTERN} days={RULE_NUMBER_PATTERN}")
PRECISION_RULE = re.compile(f"target_precision={RULE_NUMBER_PATTERN}")


@dataclass(frozen=True)
class ValidationMetrics:
    """A selected threshold and the validation metrics at it, from 0 to 1. The field names are stored JSON keys."""

    threshold: float
    precision: float
    recall: float
    f1: float
    average_precision: float
    flagged: int  # the number of flagged validation rows
    rule: str = "grid"  # see `describe_rule`; stored runs without this field all used the grid

    @property
    def misses_target(self) -> bool:
        """Whether `rule` asks for a precision that no threshold reaches."""
        match = PRECISION_RULE.fullmatch(self.rule)
        return match is not None and self.precision < float(match[1])

    @property
    def true_positive_count(self) -> int:
        return round(self.precision * self.flagged)


def format_alert_rate_rule(alerts_per_day: float, day_count: float) -> str:
    """Return the rule that flags at most `alerts_per_day` of the validation rows, which cover `day_count` days."""
    return f"alerts_per_day={alerts_per_day:.12g} days={day_count:.12g}"


def format_precision_rule(target_precision: float) -> str:
    """Return the rule that maximizes validation recall at a precision of at least `target_precision`."""
    return f"target_precision={target_precision:.12g}"


def is_valid_rule(rule: str) -> bool:
    """Return whether `rule` is a key of F1_RULES, or one of the formatted rules."""
    return rule in F1_RULES or bool(ALERT_RATE_RULE.fullmatch(rule) or PRECISION_RULE.fullmatch(rule))


def describe_rule(rule: str) -> str:
    """Return how the valid `rule` selects a threshold."""
    if match := ALERT_RATE_RULE.fullmatch(rule):
        return f"at most {match[1]} alerts per day on validation, which covers {float(match[2]):.3g} days"
    if match := PRECISION_RULE.fullmatch(rule):
        return f"best recall on validation at a precision of at least {match[1]}, or else the best precision"
    return F1_RULES[rule]


def evaluate_validation(
    training_labels: TrainingLabels, probabilities: np.ndarray, rule: str = "gap"
) -> ValidationMetrics:
    """Select a threshold by `rule`, and return the validation metrics at it.

    `probabilities` has one element per validation row. Raise AmlbaseError if `rule` is unknown.
    """
    if not is_valid_rule(rule):
        raise AmlbaseError(f"The threshold rule {rule!r} is not one of {', '.join(F1_RULES)}")
    labels = training_labels.labels[training_labels.validation]
    threshold = _select_threshold(labels, probabilities, rule)
    counts = ConfusionCounts.from_flags(labels, apply_threshold(probabilities, threshold))
    return ValidationMetrics(
        threshold=threshold,
        precision=counts.precision,
        recall=counts.recall,
        f1=counts.f1,
        average_precision=compute_average_precision(labels, probabilities),
        flagged=int(counts.true_positives + counts.false_positives),
        rule=rule,
    )


def _select_threshold(labels: np.ndarray, probabilities: np.ndarray, rule: str) -> float:
    """Return DEFAULT_THRESHOLD if no candidate has a true positive."""
    if match := ALERT_RATE_RULE.fullmatch(rule):
        return _limit_alert_count(probabilities, math.floor(round(float(match[1]) * float(match[2]), 6)))
    positive_scores = np.sort(probabilities[labels == 1]).astype(np.float64)
    negative_scores = np.sort(probabilities[labels == 0]).astype(np.float64)
    candidates = THRESHOLD_GRID if rule == "grid" else _compute_gap_midpoints(positive_scores, negative_scores)
    true_positives = count_at_least(positive_scores, candidates)
    false_positives = count_at_least(negative_scores, candidates)
    if not true_positives.any():
        return DEFAULT_THRESHOLD
    if match := PRECISION_RULE.fullmatch(rule):
        precision = compute_precision(true_positives, false_positives)
        return float(candidates[precision >= min(float(match[1]), precision.max())].min())
    f1 = compute_f1(true_positives, false_positives, len(positive_scores) - true_positives)
    return float(candidates[f1.argmax()])


def _limit_alert_count(probabilities: np.ndarray, max_alert_count: int) -> float:
    """Return a threshold that flags the most rows up to `max_alert_count`. Rows of equal score stay together."""
    if max_alert_count >= len(probabilities):
        return 0.0
    scores = np.sort(probabilities).astype(np.float64)
    lower = scores[-1 - max_alert_count]
    upper = scores[scores > lower].min(initial=1)
    return float(min(max((lower + upper) / 2, np.nextafter(lower, 1)), 1))


def _compute_gap_midpoints(positive_scores: np.ndarray, negative_scores: np.ndarray) -> np.ndarray:
    """Return the midpoint between each positive score and the next lower score, widest gap first.

    F1 has its maximum in one of these gaps. Both arguments must be sorted.
    """
    upper = np.unique(positive_scores[positive_scores > 0])
    lower = np.maximum(_find_next_lower(positive_scores, upper), _find_next_lower(negative_scores, upper))
    midpoints = np.maximum((lower + upper) / 2, np.nextafter(lower, 1))  # adjacent floats have no midpoint
    return midpoints[np.argsort(lower - upper, kind="stable")]


def _find_next_lower(sorted_scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the highest score below each of `values`, or 0 if there is none."""
    return np.append(0, sorted_scores)[np.searchsorted(sorted_scores, values)]
