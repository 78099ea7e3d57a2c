"""Metrics and confidence intervals, against scikit-learn, SciPy and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, hypergeom
from sklearn.metrics import average_precision_score, f1_score, precision_recall_fscore_support, roc_auc_score, roc_curve

from amlbase.scoring.intervals import StratifiedSample, compute_bootstrap_f1_interval, compute_wilson_intervals
from amlbase.scoring.metrics import (
    FALSE_POSITIVE_RATES,
    NOT_FLAGGED,
    ConfusionCounts,
    apply_threshold,
    compute_average_precision,
    compute_f1,
    compute_macro_f1,
    compute_roc_metrics,
    compute_typology_confusion,
    count_outcomes_at_budgets,
)

SEEDS = st.integers(0, 10**6)
FRACTIONS = st.floats(0, 1, allow_subnormal=False)


def generate_scores(rng, row_count=300):
    """Return labels with at least one positive, and scores with ties."""
    labels = np.append(rng.random(row_count - 1) < rng.uniform(0.02, 0.5), True).astype(int)
    return labels, np.round(0.2 * labels + 0.8 * rng.random(row_count), rng.integers(1, 4))


def generate_weighted_scores(seed, is_weighted):
    rng = np.random.default_rng(seed)
    labels, scores = generate_scores(rng)
    return labels, scores, rng.uniform(1, 500, len(labels)) if is_weighted else None


def generate_typologies(seed):
    """Return true typologies (some untyped), predicted typologies and flags."""
    rng = np.random.default_rng(seed)
    return rng.integers(-1, 7, 40), rng.integers(0, 8, 40), rng.random(40) < rng.uniform(0.5, 1.2)


@given(SEEDS, st.booleans())
def test_threshold_metrics_match_scikit_learn(seed, is_weighted):
    labels, scores, weights = generate_weighted_scores(seed, is_weighted)
    counts = ConfusionCounts.from_flags(labels, apply_threshold(scores, 0.6), weights)
    *expected, _ = precision_recall_fscore_support(labels, scores >= 0.6, average="binary", sample_weight=weights)
    assert [counts.precision, counts.recall, counts.f1] == pytest.approx(expected)


@given(SEEDS, st.booleans())
def test_average_precision_matches_scikit_learn(seed, is_weighted):
    labels, scores, weights = generate_weighted_scores(seed, is_weighted)
    expected = average_precision_score(labels, scores, sample_weight=weights)
    assert compute_average_precision(labels, scores, weights) == pytest.approx(expected)


def test_f1_is_zero_without_positives_or_flags():
    assert compute_f1(np.array([0, 1]), np.array([0, 1]), np.array([0, 1])).tolist() == [0, 0.5]


@given(SEEDS)
def test_typology_macro_f1_matches_scikit_learn(seed):
    typologies, predicted, flags = generate_typologies(seed)
    is_typed = typologies >= 0
    expected = f1_score(typologies[is_typed], np.where(flags, predicted, 99)[is_typed], average="macro")
    assert compute_macro_f1(compute_typology_confusion(typologies, predicted, flags)) == pytest.approx(expected)


@given(SEEDS)
def test_conditional_macro_f1_matches_scikit_learn(seed):
    typologies, predicted, flags = generate_typologies(seed)
    is_counted = (typologies >= 0) & flags
    expected = f1_score(typologies[is_counted], predicted[is_counted], average="macro")
    confusion = compute_typology_confusion(typologies, predicted, flags)
    assert compute_macro_f1(confusion[:, :NOT_FLAGGED]) == pytest.approx(expected)


def test_float32_score_is_compared_in_float64():
    assert not apply_threshold(np.float32([0.48]), 0.48)[0]


@given(SEEDS)
def test_budget_counts_are_expected_values_under_ties(seed):
    labels, scores = generate_scores(np.random.default_rng(seed))
    positive_rate_by_rank = np.array([labels[scores == score].mean() for score in np.sort(scores)[::-1]])
    for budget, counts in count_outcomes_at_budgets(labels, scores, [1, 30, 300]).items():
        assert counts.true_positives == pytest.approx(positive_rate_by_rank[:budget].sum())
        assert counts.true_positives + counts.false_positives == pytest.approx(budget)


def test_bootstrap_interval_matches_row_resampling():
    rng = np.random.default_rng(0)
    labels, scores = generate_scores(rng, 2_000)
    flags = scores >= 0.7
    resamples = rng.integers(0, 2_000, (1_000, 2_000))
    f1 = [ConfusionCounts.from_flags(labels[rows], flags[rows]).f1 for rows in resamples]
    actual = compute_bootstrap_f1_interval(ConfusionCounts.from_flags(labels, flags), 2_000)
    assert actual == pytest.approx(np.quantile(f1, [0.025, 0.975]), abs=0.006)


@pytest.mark.parametrize(("positive_count", "row_count"), [(0, 5), (3, 10), (7, 7), (40, 9_000)])
def test_wilson_interval_matches_scipy(positive_count, row_count):
    expected = binomtest(positive_count, row_count).proportion_ci(method="wilson")
    assert compute_wilson_intervals(positive_count / row_count, row_count) == pytest.approx(tuple(expected))


@given(st.integers(2, 400), FRACTIONS, FRACTIONS)
def test_worst_case_bounds_invert_hypergeometric_tails(population_size, sampled_fraction, flagged_fraction):
    sample_size = 1 + int(sampled_fraction * (population_size - 2))
    flagged_count = int(flagged_fraction * sample_size)
    candidates = np.arange(population_size + 1)
    parameters = (population_size, candidates, sample_size)
    tails = np.minimum(hypergeom.cdf(flagged_count, *parameters), hypergeom.sf(flagged_count - 1, *parameters))
    sample = StratifiedSample(
        population_sizes=np.array([population_size]),
        sample_sizes=np.array([sample_size]),
        flagged_counts=np.array([flagged_count]),
    )
    lower, upper = sample.compute_worst_case_bounds()
    outer_interval = candidates[tails >= 0.025 - 1e-9]
    inner_interval = candidates[tails >= 0.025 + 1e-9]
    assert outer_interval[0] <= lower <= inner_interval[0]
    assert inner_interval[-1] <= upper <= outer_interval[-1]


@given(SEEDS)
def test_roc_metrics_equal_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = (np.arange(3_000) % 20 == 0).astype(np.int8)
    scores = rng.normal(2 * labels, 1).round(1)
    area, recalls = compute_roc_metrics(labels, scores)
    assert area == pytest.approx(roc_auc_score(labels, scores))
    rates, expected_recalls, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert recalls == pytest.approx({rate: expected_recalls[rates <= rate].max() for rate in FALSE_POSITIVE_RATES})
