"""The weights, the strata and the intervals of a coreset."""

import numpy as np
import pytest

from amlbase.scoring.coreset import CONSTRUCTION_PROBABILITIES_FILE, STRATA_FILE, Coreset
from amlbase.scoring.intervals import StratifiedSample
from amlbase.scoring.metrics import ConfusionCounts
from support.upstream import draw_coreset

ROW_COUNT = 20_000
DRAW_COUNT = 300
RNG = np.random.default_rng(0)
LABELS = (RNG.random(ROW_COUNT) < 0.01).astype(int)
SCORES = RNG.random(ROW_COUNT) ** np.where(LABELS, 0.5, 20)
HELD_OUT_FLAGS = RNG.random(ROW_COUNT) < 0.02 + SCORES / 2
EXACT_COUNTS = ConfusionCounts.from_flags(LABELS, HELD_OUT_FLAGS)


@pytest.fixture(scope="module")
def coresets():
    return [draw_coreset(LABELS, SCORES, 0.6, seed=seed) for seed in range(DRAW_COUNT)]


def estimate_counts(coreset):
    return ConfusionCounts.from_flags(coreset.labels, HELD_OUT_FLAGS[coreset.indices], coreset.weights)


def test_every_draw_represents_all_rows_within_its_budget(coresets):
    for coreset in coresets:
        assert coreset.weights.sum() == pytest.approx(ROW_COUNT, abs=1e-6)
        assert len(coreset.indices) == LABELS.sum() + 500


def test_counts_of_positive_rows_are_exact(coresets):
    for counts in map(estimate_counts, coresets):
        assert counts.true_positives == EXACT_COUNTS.true_positives
        assert counts.false_negatives == EXACT_COUNTS.false_negatives


def test_false_positive_estimate_is_unbiased(coresets):
    estimates = [estimate_counts(coreset).false_positives for coreset in coresets]
    assert abs(np.mean(estimates) - EXACT_COUNTS.false_positives) < 3 * np.std(estimates) / DRAW_COUNT**0.5


def test_worst_case_bounds_cover_exact_count(coresets):
    samples = [StratifiedSample.from_coreset(coreset, HELD_OUT_FLAGS[coreset.indices]) for coreset in coresets]
    bounds = [sample.compute_worst_case_bounds() for sample in samples]
    assert np.mean([lower <= EXACT_COUNTS.false_positives <= upper for lower, upper in bounds]) >= 0.95


@pytest.mark.parametrize("scores", [SCORES, np.zeros(ROW_COUNT), np.ones(ROW_COUNT), SCORES.round(1)])
@pytest.mark.parametrize("row_count", [300, ROW_COUNT])
def test_weights_sum_to_row_count_for_any_scores(scores, row_count):
    coreset = draw_coreset(LABELS[:row_count], scores[:row_count], 0.5)
    coreset.validate_labels(LABELS[:row_count], "drawn")
    assert coreset.weights.sum() == pytest.approx(row_count)


def test_strata_are_inferred_without_strata_file(tmp_path):
    coreset = draw_coreset(LABELS, SCORES, 0.6)
    coreset.save(tmp_path)
    (tmp_path / STRATA_FILE).unlink()
    np.save(tmp_path / CONSTRUCTION_PROBABILITIES_FILE, SCORES[coreset.indices])
    actual = Coreset.load(tmp_path).strata
    assert len(set(zip(actual, coreset.strata, strict=True))) == len(set(actual)) == 5
