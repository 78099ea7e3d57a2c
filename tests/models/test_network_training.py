"""The training loop of the networks: learning, checkpoints, validation sampling and pre-training."""

from dataclasses import replace

import numpy as np
import pytest

from amlbase.models import MODELS
from amlbase.models.gnn import optimization, sampling
from amlbase.models.gnn.gcpal.pretraining import pretrain_encoder
from amlbase.models.gnn.runtime import isolate_torch_state, seed_generators
from amlbase.models.gnn.sampling import count_epoch_steps, count_rescored_rows, sample_validation_rows
from amlbase.scoring.metrics import compute_average_precision
from support.small_networks import MAIN_VARIANTS, assert_same_weights, fit_variant, get_training_data


@pytest.mark.parametrize("view", ["past", "published"])
@pytest.mark.parametrize("variant", MAIN_VARIANTS)
def test_fit_keeps_a_best_epoch_far_above_chance(variant, view):
    data = get_training_data(view)
    model = fit_variant(variant, data, epoch_count=3, step_count=25)
    labels = data.labels[data.validation]
    average_precision = compute_average_precision(labels, model.predict(data, data.validation))
    assert average_precision > 10 * labels.mean()
    curve = model.job.curve
    assert curve.step == [1, 2, 3]
    assert np.isfinite(curve.loss).all()
    assert max(curve.validation[1:]) == pytest.approx(average_precision, abs=0.02)


@pytest.mark.parametrize("variant", ["pna", "gcpal"])
def test_resumed_fit_equals_an_uninterrupted_fit(variant, tmp_path, monkeypatch):
    data = get_training_data()
    schedule = {"epoch_count": 3, "step_count": 6}
    expected_model = fit_variant(variant, data, **schedule)
    run_optimizer_step = optimization.run_optimizer_step
    interrupted_step = 15
    completed_step_count = 0

    def run_interrupted_step(*arguments):
        nonlocal completed_step_count
        run_optimizer_step(*arguments)
        completed_step_count += 1
        if completed_step_count == interrupted_step:
            raise KeyboardInterrupt

    monkeypatch.setattr(optimization, "run_optimizer_step", run_interrupted_step)
    with pytest.raises(KeyboardInterrupt):
        fit_variant(variant, data, **schedule, checkpoint=tmp_path / "run.pt")
    resumed_model = fit_variant(variant, data, **schedule, checkpoint=tmp_path / "run.pt")
    assert completed_step_count == interrupted_step + schedule["step_count"]  # only the last epoch is repeated
    assert_same_weights(resumed_model, expected_model)
    assert resumed_model.job.curve == expected_model.job.curve


@pytest.mark.parametrize(
    ("row_count", "illicit_count", "expected_on_cpu", "expected_on_gpu"),
    [
        pytest.param(5_000, 20, 50, 50, id="min_steps"),
        pytest.param(3_000_000, 2_560, 320, 320, id="draws_per_illicit_row"),
        pytest.param(25_600, 2_560, 100, 100, id="one pass"),
        pytest.param(100_000_000, 128_000, 1_000, 8_000, id="max_steps"),
    ],
)
def test_data_determines_epoch_length(row_count, illicit_count, expected_on_cpu, expected_on_gpu):
    schedule = replace(MODELS["pna"]().schedule, draws_per_illicit_row=8)
    assert count_epoch_steps(row_count, illicit_count, schedule, is_on_gpu=False) == expected_on_cpu
    assert count_epoch_steps(row_count, illicit_count, schedule, is_on_gpu=True) == expected_on_gpu


def test_only_gpu_rescores_all_rows_after_every_epoch():
    row_count = 4_000_000
    assert [count_rescored_rows(row_count, epoch, is_on_gpu=True) for epoch in range(9)] == [row_count] * 9
    expected_on_cpu = [row_count, 0, 400_000, 0, 0, 120_000, 0, 0, 50_000]
    assert [count_rescored_rows(row_count, epoch, is_on_gpu=False) for epoch in range(9)] == expected_on_cpu


def test_partial_rescoring_estimates_average_precision(monkeypatch):
    monkeypatch.setattr(sampling, "MIN_RESCORED_ROW_COUNT", 1)
    data = get_training_data()
    model = fit_variant("gin", data, epoch_count=4, step_count=25)
    expected = compute_average_precision(data.labels[data.validation], model.predict(data, data.validation))
    assert max(model.job.curve.validation[1:]) == pytest.approx(expected, abs=0.02)


@pytest.fixture(scope="module")
def scored_rows():
    """Labels, the scores that a validation sample is drawn by, and the scores of a later epoch."""
    rng = np.random.default_rng(0)
    labels = (rng.random(200_000) < 0.002).astype(np.int8)
    earlier_scores = rng.normal(3 * labels, 1)
    return labels, earlier_scores, earlier_scores + rng.normal(0.5 * labels, 0.5)


def test_small_validation_sample_has_every_illicit_row(scored_rows):
    labels, earlier_scores, _ = scored_rows
    rows, _ = sample_validation_rows(labels, earlier_scores, seed=1)
    assert len(rows) < 5_000
    assert labels[rows].sum() == labels.sum()


def test_validation_sample_estimates_average_precision(scored_rows):
    labels, earlier_scores, later_scores = scored_rows
    rows, weights = sample_validation_rows(labels, earlier_scores, seed=1)
    expected = compute_average_precision(labels, later_scores)
    assert compute_average_precision(labels[rows], later_scores[rows], weights) == pytest.approx(expected, abs=0.01)


def test_pretraining_lowers_its_loss():
    data = get_training_data()
    model = fit_variant("gcpal", data, step_count=1)
    network = model.trainer.network
    graph = model.trainer.get_graph(data, len(data))
    settings = replace(model.pretraining, steps=20, rows_per_step=256)
    with isolate_torch_state("cpu", thread_count=1):
        seed_generators("cpu", 0)
        losses = pretrain_encoder(network.encoder, network.projector, graph, data.train.stop, settings)
    assert np.mean(losses[-3:]) < np.mean(losses[:3]) - 0.1
