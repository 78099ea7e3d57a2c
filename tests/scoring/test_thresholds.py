"""Threshold selection on the validation set."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_curve

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import TrainingLabels
from amlbase.scoring.thresholds import (
    ValidationMetrics,
    evaluate_validation,
    format_alert_rate_rule,
    format_precision_rule,
)

SEEDS = st.integers(0, 10**6)
SCORE_SCALES = st.sampled_from([1, 1e-4])


def evaluate_scores(labels, scores, rule="gap"):
    """Select a threshold with all rows as the validation set."""
    return evaluate_validation(TrainingLabels(np.array(labels), np.array(labels), 0), np.array(scores), rule)


def generate_scores(seed, scale):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.random(59) < 0.3, True).astype(int)
    return labels, scale * np.round(0.01 + 0.2 * labels + 0.7 * rng.random(60), rng.integers(2, 4))


def compute_reference_f1(labels, flags):
    return 2 * labels[flags].sum() / (labels.sum() + flags.sum())


@given(SEEDS, SCORE_SCALES)
def test_gap_rule_maximizes_f1_at_any_score_scale(seed, scale):
    labels, scores = generate_scores(seed, scale)
    expected = max(compute_reference_f1(labels, scores >= threshold) for threshold in scores)
    assert evaluate_scores(labels, scores).f1 == pytest.approx(expected)


@given(SEEDS, SCORE_SCALES)
def test_gap_rule_selects_midpoint_between_scores(seed, scale):
    labels, scores = generate_scores(seed, scale)
    threshold = evaluate_scores(labels, scores).threshold
    lower_score = scores[scores < threshold].max(initial=0)
    upper_score = scores[scores >= threshold].min()
    assert threshold == pytest.approx((lower_score + upper_score) / 2)


@given(SEEDS, SCORE_SCALES)
def test_true_positive_count_is_recovered_from_precision(seed, scale):
    labels, scores = generate_scores(seed, scale)
    actual = evaluate_scores(labels, scores)
    assert actual.true_positive_count == labels[scores >= actual.threshold].sum()


@pytest.mark.parametrize(("scores", "expected"), [([0.9, 0.8, 0.7, 0.6, 0.1], 0.35), ([0.9, 0.4, 0.3, 0.2, 0.1], 0.65)])
def test_gap_rule_prefers_wider_gap_on_tie(scores, expected):
    assert evaluate_scores([1, 0, 0, 1, 0], scores).threshold == pytest.approx(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gap_rule_separates_adjacent_floats(dtype):
    assert evaluate_scores([0, 1], np.array([0.5, np.nextafter(dtype(0.5), dtype(1))], dtype)).f1 == 1


@given(SEEDS)
def test_grid_rule_selects_lowest_best_threshold(seed):
    rng = np.random.default_rng(seed)
    labels = np.append(rng.random(299) < rng.uniform(0.02, 0.5), True).astype(int)
    scores = np.round(0.2 * labels + 0.8 * rng.random(300), rng.integers(1, 4))
    grid = np.linspace(0.01, 0.99, 200)
    f1 = [compute_reference_f1(labels, scores >= threshold) for threshold in grid]
    assert evaluate_scores(labels, scores, "grid").threshold == grid[np.argmax(f1)]


def test_all_zero_scores_get_default_threshold():
    actual = evaluate_scores([0, 1], np.zeros(2))
    assert actual.threshold == 0.5
    assert actual.flagged == 0


def test_stored_metrics_without_rule_default_to_grid():
    stored = ValidationMetrics(threshold=0.3, precision=0.5, recall=0.5, f1=0.5, average_precision=0.4, flagged=38)
    assert stored.rule == "grid"
    assert stored.true_positive_count == 19


def test_unknown_rule_is_rejected():
    with pytest.raises(AmlbaseError, match="not one of gap, grid"):
        evaluate_scores([0, 1], np.zeros(2), "best")


@given(SEEDS, st.integers(0, 70))
def test_alert_rate_flags_the_most_rows_within_its_limit(seed, max_alert_count):
    rng = np.random.default_rng(seed)
    scores = rng.integers(0, 30, 60) / 30
    labels = rng.integers(0, 2, 60)
    rule = format_alert_rate_rule(max_alert_count / 3 + 1e-4, day_count=3)
    flagged_counts = [(scores >= threshold).sum() for threshold in [*scores, 1]]
    expected = max(count for count in flagged_counts if count <= max_alert_count)
    assert evaluate_scores(labels, scores, rule).flagged == expected


@given(SEEDS, st.sampled_from([0.3, 0.6, 0.9, 1]))
def test_target_precision_has_the_highest_recall_that_reaches_it(seed, target):
    rng = np.random.default_rng(seed)
    labels = np.arange(60) % 2
    scores = (rng.integers(1, 20, 60) + 5 * labels) / 30
    precision, recall, _ = precision_recall_curve(labels, scores)
    precision = precision[:-1]  # the last point flags nothing
    expected = recall[:-1][precision >= min(target, precision.max())].max()
    actual = evaluate_scores(labels, scores, format_precision_rule(target))
    assert actual.recall == pytest.approx(expected)
    assert actual.precision >= min(target, precision.max())
