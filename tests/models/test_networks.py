"""The network models: what a score may depend on, devices, saved weights, settings and process state."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import convert_settings
from amlbase.features.matrix import ColumnBlock, Matrix
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import MODELS, Job
from amlbase.models.gnn import runtime
from amlbase.models.gnn.gcpal.network import GcpalNetwork
from amlbase.models.gnn.optimization import compute_batch_loss
from amlbase.scoring.thresholds import evaluate_validation
from amlbase.train.config.model_specs import ModelSpec
from support.graphs import scramble_future_rows, shuffle_rows
from support.model_inputs import build_inputs, create_model, prepare_training_data
from support.small_networks import (
    MAIN_VARIANTS,
    MULTI_GNN_OPTIONS,
    NETWORK_VARIANTS,
    assert_same_weights,
    fit_variant,
    get_tiny_training_data,
    get_training_data,
)

SAVED_VARIANTS = ["mega-gin-with-matrix", "pna", "gcpal", "fraudgt"]


@cache
def get_fitted_model(variant):
    """Return a model of `get_tiny_training_data()` that tests share, and its scores of all rows."""
    data = get_tiny_training_data()
    model = fit_variant(variant, data)
    return model, model.predict(data, slice(0, len(data)))


def score_transactions(model, transactions, encoding):
    data = build_inputs(transactions, encoding, features="gfp" if model.uses_features else None)
    return model.predict(data, slice(0, len(transactions)))


def save_model(model, data, directory):
    model.validation = evaluate_validation(data.training_labels, model.predict(data, data.validation))
    model.save(directory)


def load_model(variant, directory):
    name, overrides = NETWORK_VARIANTS[variant]
    model = create_model(name, Job(1), **overrides)
    model.load(directory)
    return model


@pytest.mark.parametrize("variant", NETWORK_VARIANTS)
def test_past_scores_ignore_row_order(variant):
    data = get_tiny_training_data()
    model, expected = get_fitted_model(variant)
    shuffled, order = shuffle_rows(data.transactions)
    np.testing.assert_allclose(score_transactions(model, shuffled, data.encoding), expected[order], rtol=1e-5)


@pytest.mark.parametrize("variant", NETWORK_VARIANTS)
def test_past_scores_ignore_later_rows(variant):
    data = get_tiny_training_data()
    model, expected = get_fitted_model(variant)
    scrambled, unchanged_rows = scramble_future_rows(data.transactions)
    actual = score_transactions(model, scrambled, data.encoding)
    np.testing.assert_allclose(actual[unchanged_rows], expected[unchanged_rows], rtol=1e-5)
    assert not np.allclose(actual, expected, rtol=1e-2)


@pytest.mark.parametrize("variant", NETWORK_VARIANTS)
def test_first_row_has_the_same_score_alone(variant):
    data = get_tiny_training_data()
    model, expected = get_fitted_model(variant)
    actual = score_transactions(model, data.transactions.take([0]), data.encoding)
    np.testing.assert_allclose(actual, expected[:1], rtol=1e-5)


@pytest.mark.parametrize("variant", NETWORK_VARIANTS)
def test_training_ignores_test_rows_of_a_time_split(variant):
    data = get_tiny_training_data()
    transactions = data.transactions.take(np.arange(len(data)))
    transactions.amount_received[data.test] *= 7
    transactions.dst[data.test] = transactions.dst[: len(data) - data.test_start]
    modified_data = replace(data, **vars(build_inputs(transactions, data.encoding)))
    expected_model, _ = get_fitted_model(variant)
    assert_same_weights(fit_variant(variant, modified_data), expected_model)


@pytest.mark.parametrize("variant", MAIN_VARIANTS)
def test_file_split_scores_match_the_whole_file(variant):
    data = get_training_data(split="file")
    model = fit_variant(variant, data)
    expected = score_transactions(model, data.transactions, data.encoding)
    for rows in (data.train, data.validation, data.test):
        np.testing.assert_allclose(model.predict(data, rows), expected[rows], rtol=1e-5)


@pytest.mark.parametrize("all_statistics", [False, True])
def test_gcpal_reads_optional_statistics_only_if_configured(all_statistics):
    data = get_tiny_training_data("published")
    model = create_model("gcpal", Job(1), all_statistics=all_statistics)
    _, raw_inputs = GcpalNetwork.build_graph(model, data, len(data), model.job)
    for name in ("src_out_time_mean", "dst_in_amount_skew"):
        assert (name in raw_inputs.names) == all_statistics
    assert len(set(raw_inputs.names)) == len(raw_inputs.names)
    means = dict(zip(raw_inputs.names, raw_inputs.fit_scaler(len(data)).mean, strict=True))
    amounts = data.features[:][:, data.features.columns.index("amount_paid")]
    assert means["amount_paid"] == pytest.approx(np.log1p(amounts).mean(), rel=1e-4)


@pytest.fixture(scope="module")
def gcpal_with_missing_values():
    """A fitted model, its data, and its scores of all rows."""
    data = get_training_data()
    column = np.where(np.arange(len(data)) % 3, 1, np.nan).astype(np.float32)[:, None]
    data = replace(data, features=Matrix((*data.features.column_blocks, ColumnBlock(["extra"], column))))
    model = fit_variant("gcpal", data)
    return model, data, model.predict(data, slice(0, len(data)))


def test_gcpal_accepts_missing_values(gcpal_with_missing_values):
    _, _, scores = gcpal_with_missing_values
    assert np.isfinite(scores).all()


def test_gcpal_scores_do_not_depend_on_chunk_size(gcpal_with_missing_values, monkeypatch):
    model, data, expected = gcpal_with_missing_values
    monkeypatch.setattr(GcpalNetwork, "max_encoded_row_count", 5_000)
    np.testing.assert_allclose(model.predict(data, slice(0, len(data))), expected, rtol=1e-5, equal_nan=False)


@pytest.mark.parametrize("variant", ["mega-pna", "mega-gin-with-matrix", "gcpal", "fraudgt"])
def test_mixed_precision_stays_close_to_float32(variant, monkeypatch):
    data = get_tiny_training_data()
    with monkeypatch.context() as patch:
        patch.setattr(runtime, "has_bfloat16", lambda device: True)
        model = fit_variant(variant, data)
        mixed_precision_scores = model.predict(data, data.test)
    model.free_memory()
    assert 0 < abs(mixed_precision_scores - model.predict(data, data.test)).max() < 0.05


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_saved_network_scores_the_same_on_the_cpu(variant, device, tmp_path):
    data = get_tiny_training_data()
    model = fit_variant(variant, data, step_count=2, device=device)
    save_model(model, data, tmp_path)
    actual = load_model(variant, tmp_path).predict(data, data.test)
    tolerance = 0 if device == "cpu" else 0.05  # for bfloat16
    np.testing.assert_allclose(actual, model.predict(data, data.test), atol=tolerance)


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_contributions_have_one_value_per_row(variant, device):
    data = get_tiny_training_data()
    model = fit_variant(variant, data, step_count=1, device=device)
    contributions = model.contributions(data, np.array([5, 2_900]))
    assert {values.shape for values in contributions.values()} == {(2,)}


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_newer_weight_format_is_rejected(variant, tmp_path):
    model, _ = get_fitted_model(variant)
    save_model(model, get_tiny_training_data(), tmp_path)
    (path,) = tmp_path.glob("*seed_1.pt")
    torch.save(torch.load(path) | {"format_version": 99}, path)
    with pytest.raises(AmlbaseError, match="newer amlbase"):
        load_model(variant, tmp_path)


@pytest.mark.parametrize(
    ("variant", "expected_sync_count"), [("pna", 2), ("gin", 2), ("gcpal", 2), ("mega-pna", 13), ("fraudgt", 4)]
)
def test_gpu_synchronizations_per_training_step(variant, expected_sync_count, gpu):
    data = get_tiny_training_data()
    trainer = fit_variant(variant, data, step_count=1, device="cuda").trainer
    graph = trainer.get_graph(data, len(data))
    rows = torch.arange(64, device="cuda")
    initial_sync_count = gpu.sync_count
    compute_batch_loss(trainer.network.train(), graph, rows.int(), labels=rows % 2, weights=rows / 64).backward()
    assert gpu.sync_count - initial_sync_count == expected_sync_count


def test_torch_without_cuda_is_reported(gpu):
    gpu.torch_has_cuda = False
    assert MODELS["gcpal"]().why_no_gpu() == "torch has no usable CUDA device"


def test_gcpal_trains_on_the_cpu_from_gpu_features(gpu):
    gpu.torch_has_cuda = False
    data = prepare_training_data(generate_demo_ledger(3_000), device="cuda")
    gpu_data = replace(data, features=data.features.to_backend(gpu.backend))
    model = fit_variant("gcpal", gpu_data, step_count=2, kernel_device="cuda")
    assert np.isfinite(model.predict(data, data.test)).all()


@pytest.mark.parametrize("variant", ["pna", "gcpal"])
def test_model_restores_global_torch_state(variant, tmp_path):
    data = get_tiny_training_data()
    with runtime.isolate_torch_state("cpu", thread_count=3):
        expected_rng_state = torch.get_rng_state()
        model = fit_variant(variant, data, step_count=1)
        model.fit_typologies(data)
        save_model(model, data, tmp_path)
        loaded_model = load_model(variant, tmp_path)
        loaded_model.typologies(data, data.test)
        loaded_model.contributions(data, np.array([5]))
        assert torch.get_num_threads() == 3
        assert torch.equal(torch.get_rng_state(), expected_rng_state)


def test_interrupted_fit_restores_global_torch_state():
    thread_counts = []

    def interrupt_training(curve):
        thread_counts.append(torch.get_num_threads())
        raise KeyboardInterrupt

    with runtime.isolate_torch_state("cpu", thread_count=3):
        expected_rng_state = torch.get_rng_state()
        with pytest.raises(KeyboardInterrupt):
            fit_variant("pna", get_tiny_training_data(), step_count=1, threads=1, on_log=interrupt_training)
        assert thread_counts == [1]
        assert torch.get_num_threads() == 3
        assert torch.equal(torch.get_rng_state(), expected_rng_state)


@pytest.mark.parametrize(
    ("name", "overrides", "expected_title"),
    [
        ("gin", {}, "GIN"),
        ("gin", {"edge_updates": True}, "GIN+EU"),
        ("gin", {"reverse": True}, "GIN+Reverse"),
        ("gin", MULTI_GNN_OPTIONS, "Multi-GIN+EU"),
        ("gin", {"edge_updates": True, "reverse": True, "mega": True}, "MEGA-GIN"),
        ("pna", {}, "PNA"),
        ("pna", dict.fromkeys(MULTI_GNN_OPTIONS, False), "Plain-PNA"),
        ("pna", {"edge_updates": False}, "Multi-PNA"),
        ("pna", {"mega": True}, "MEGA-PNA+Ports"),
        ("fraudgt", {}, "FraudGT"),
        ("fraudgt", {"reverse": False}, "PE-FraudGT"),
        ("fraudgt", {"reverse": False, "ports": False}, "Plain-FraudGT"),
    ],
)
def test_titles_follow_the_papers(name, overrides, expected_title):
    assert MODELS[name](**overrides).title == expected_title


@pytest.mark.parametrize(
    ("name", "overrides", "expected_message"),
    [
        ("gin", {"layers": 0}, "gin.layers=0"),
        ("pna", {"dropout": 1.0}, "pna.dropout=1.0"),
        ("pna", {"width": 21}, "multiple of pna.towers=5"),
        ("fraudgt", {"width": 20}, "multiple of fraudgt.heads=8"),
        ("gcpal", {"reach": 33}, "gcpal.reach=33"),
        ("gcpal", {"pretraining": {"nearest": 65}}, "gcpal.pretraining.nearest=65"),
    ],
)
def test_invalid_setting_is_rejected(name, overrides, expected_message):
    with pytest.raises(AmlbaseError, match=expected_message):
        convert_settings(MODELS[name], overrides, name)


def test_invalid_setting_of_an_instance_is_rejected():
    with pytest.raises(AmlbaseError, match=r"wide\.width=0"):
        ModelSpec.from_model("wide", MODELS["gin"](width=0))
