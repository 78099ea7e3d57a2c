"""The sampling designs of coresets, and the study that compares them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import split_rows
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.scoring.evaluation import Prediction, evaluate_model
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.sampling.designs import (
    DEFAULT_DRAW_COUNT,
    SeedAverage,
    build_difficulty_design,
    build_hard_negative_design,
    build_ranked_design,
    build_uniform_design,
    compute_sampling_weights,
)
from amlbase.scoring.sampling.study import run_sampling_study

ROW_COUNT = 40_000
RNG = np.random.default_rng(0)
LABELS = (RNG.random(ROW_COUNT) < 0.005).astype(np.int8)
SHARED_LOGITS = RNG.normal(size=ROW_COUNT) + 3.2 * LABELS - 4
GROUND_TRUTH = GroundTruth(dataset="X", labels=LABELS, typologies=None)


def make_prediction(model, probabilities, threshold, seed=0):
    return Prediction(model=model, seed=seed, probabilities=probabilities, threshold=threshold, threshold_rule="")


def simulate_model(name):
    """Return the predictions of two seeds that are correlated with those of other simulated models."""
    logits = SHARED_LOGITS + RNG.normal(0, 0.4, ROW_COUNT)
    return [
        make_prediction(name, 1 / (1 + np.exp(-logits - RNG.normal(0, 0.1, ROW_COUNT))), 0.25, seed) for seed in (1, 2)
    ]


PREDICTIONS = {name: simulate_model(name) for name in "ab"}


@pytest.fixture(scope="module")
def study():
    frame = run_sampling_study(GROUND_TRUTH, PREDICTIONS)
    return frame.set_index(["held_out", "multiplier", "sampler", "metric"]).sort_index()


def test_true_values_are_full_test_metrics(study):
    for name, predictions in PREDICTIONS.items():
        expected = evaluate_model(GROUND_TRUTH, predictions).mean.full
        for metric in ("f1", "precision", "fp"):
            assert study.loc[name, :, :, metric].truth.to_numpy() == pytest.approx(getattr(expected, metric))


def test_every_sampler_estimates_false_positives_without_bias(study):
    rows = study.xs("fp", level="metric")
    assert (rows.signed_bias.abs() < 3.5 * rows.sd / DEFAULT_DRAW_COUNT**0.5).all()


def test_budget_is_multiple_of_positive_count(study):
    assert (study.budget == study.index.get_level_values("multiplier") * LABELS.sum()).all()


def test_ranked_design_has_lower_error_than_released_design(study):
    assert (study.loc[:, 2, "ranked_ht", "f1"].rmse < 0.7 * study.loc[:, 2, "hard_terciles_ht", "f1"].rmse).all()


def test_worst_case_interval_has_nominal_coverage(study):
    assert (study.coverage95 >= 0.95).all()


def test_simulated_draws_match_drawn_coresets(study):
    sampling_weights = compute_sampling_weights(GROUND_TRUTH, [SeedAverage.from_predictions(PREDICTIONS["a"])])
    design = build_ranked_design(sampling_weights, 2 * LABELS.sum())
    false_positive_rates = np.mean([prediction.flags & (LABELS == 0) for prediction in PREDICTIONS["b"]], axis=0)
    coresets = [design.draw_coreset(LABELS, seed) for seed in range(300)]
    estimates = [(coreset.weights * false_positive_rates[coreset.indices]).sum() for coreset in coresets]
    expected = study.loc["b", 2, "ranked_ht", "fp"]
    assert np.mean(estimates) == pytest.approx(expected.truth, abs=3 * expected.sd / 300**0.5)
    assert np.std(estimates) == pytest.approx(expected.sd, rel=0.25)


def test_study_rejects_single_model():
    with pytest.raises(AmlbaseError, match="two or more"):
        run_sampling_study(GROUND_TRUTH, {"a": PREDICTIONS["a"]})


@given(st.integers(0, 10**6), st.integers(20, 1_500), st.sampled_from([0, 1, 9]))
def test_every_design_draws_valid_coreset_of_budget_size(seed, budget, decimal_count):
    rng = np.random.default_rng(seed)
    negative_scores = (rng.random(1_000) ** 8).round(decimal_count)
    labels = np.append(np.zeros(1_000, int), [1, 1])
    covariates = {
        name: rng.random(len(labels)).round(decimal_count)
        for name in ("basic_naive_bayes_score", "naive_bayes_score", "account_illicit_rate")
    }
    ground_truth = GroundTruth(dataset="X", labels=labels, typologies=None, **covariates)
    model = SeedAverage(probabilities=np.append(negative_scores, [1, 0]), threshold=0.99)
    for design in (
        build_uniform_design(1_000, budget),
        build_difficulty_design(negative_scores, budget),
        build_hard_negative_design(negative_scores, 0.5, budget),
        build_ranked_design(compute_sampling_weights(ground_truth, [model]), budget),
    ):
        coreset = design.draw_coreset(labels)
        coreset.validate_labels(labels, "drawn")
        assert len(coreset.indices) == 2 + min(budget, 1_000)


def test_coreset_of_all_rows_has_no_sampling_error():
    coreset = build_uniform_design(int((LABELS == 0).sum()), budget=ROW_COUNT).draw_coreset(LABELS)
    actual = evaluate_model(replace(GROUND_TRUTH, coreset=coreset), PREDICTIONS["a"]).mean
    assert actual.ht_weighted.f1_lower == actual.ht_weighted.f1_upper == actual.full.f1


def test_coreset_from_perfect_model_measures_weak_model():
    ledger = generate_demo_ledger(60_000, seed=0)
    transactions = ledger.transactions
    ground_truth = GroundTruth.from_split("X", ledger, split_rows(transactions.time, "time"))
    perfect_noise, weak_noise = np.random.default_rng(0).random((2, len(ground_truth.labels)))
    is_ach = (transactions.payment_format == transactions.formats.index("ach"))[ground_truth.file_rows]
    predictions = {
        "perfect": [make_prediction("perfect", (ground_truth.labels + perfect_noise) / 2, 0.5)],
        "weak": [make_prediction("weak", weak_noise * is_ach, 0.5)],
    }
    study = run_sampling_study(ground_truth, predictions)
    rows = study.query("held_out == 'weak' and metric == 'f1' and multiplier == 2").set_index("sampler")
    assert rows.rmse["ranked_ht"] < rows.rmse["hard_terciles_ht"]
    assert rows.coverage95["ranked_ht"] >= 0.95
