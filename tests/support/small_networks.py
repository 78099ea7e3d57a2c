"""Networks that train for a few steps on a small demo ledger."""

from functools import cache
from typing import Any

import torch

from amlbase.ledger import Ledger
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job, TrainingData
from support.model_inputs import create_model, prepare_training_data

MULTI_GNN_OPTIONS = {"edge_updates": True, "reverse": True, "ports": True}
# Each variant's key in MODELS and its overrides.
NETWORK_VARIANTS = {
    "pna": ("pna", {}),
    "gin": ("gin", MULTI_GNN_OPTIONS),
    "mega-pna": ("pna", {"mega": True}),
    "mega-gin-with-matrix": ("gin", MULTI_GNN_OPTIONS | {"mega": True, "matrix": True}),
    "fraudgt": ("fraudgt", {}),
    "gcpal": ("gcpal", {"pretraining": {"steps": 2, "rows_per_step": 128, "rows": 2_000}}),
}
MAIN_VARIANTS = ["pna", "gin", "gcpal", "fraudgt"]


@cache
def get_training_data(view: str = "past", split: str = "time") -> TrainingData:
    """Return 12,000 rows, which suffice for learning. Tests share the result and must not modify it."""
    return prepare_training_data(_get_ledger(), split, view)


@cache
def get_tiny_training_data(view: str = "past") -> TrainingData:
    """Return 3,000 rows. Tests share the result and must not modify it."""
    return prepare_training_data(generate_demo_ledger(3_000), view=view)


@cache
def _get_ledger() -> Ledger:
    return generate_demo_ledger(12_000, seed=2)


def fit_variant(variant: str, data: TrainingData, epoch_count: int = 1, step_count: int = 6, **job_options: Any) -> Any:
    """Return the model of `variant`, fitted with seed 1 and `step_count` small batches per epoch."""
    name, overrides = NETWORK_VARIANTS[variant]
    schedule = {
        "epochs": epoch_count,
        "min_steps": step_count,
        "batch_size": 64,
        "gpu_batch_size": 96,
        "draws_per_illicit_row": 0.1,
    }
    model = create_model(name, Job(1, **job_options), schedule=schedule, **overrides)
    model.fit(data)
    return model


def assert_same_weights(actual_model: Any, expected_model: Any) -> None:
    """Assert that two fitted networks have identical parameters and buffers."""
    actual = actual_model.trainer.network.state_dict()
    expected = expected_model.trainer.network.state_dict()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def assert_same_outputs_and_gradients(actual, expected, variables, tolerance=1e-4):
    torch.testing.assert_close(actual.cpu(), expected.cpu(), atol=tolerance, rtol=tolerance)
    output_gradient = torch.randn_like(expected)
    actual_gradients = torch.autograd.grad(actual, variables, output_gradient, materialize_grads=True)
    expected_gradients = torch.autograd.grad(expected, variables, output_gradient, materialize_grads=True)
    for actual_gradient, expected_gradient in zip(actual_gradients, expected_gradients, strict=True):
        max_error = (actual_gradient.cpu() - expected_gradient.cpu()).abs().max()
        assert max_error <= 10 * tolerance * (1 + expected_gradient.cpu().abs().max())
