"""FraudGT's sparse evaluation, against a dense reference."""

from functools import cache

import numpy as np
import pytest
import torch

from amlbase.ledger import read_ledger
from amlbase.models import Job
from amlbase.models.gnn.runtime import isolate_torch_state
from support.dense_fraudgt import compute_dense_logits
from support.model_inputs import create_model, prepare_training_data
from support.payments import generate_payments
from support.small_networks import assert_same_outputs_and_gradients

FEW_NEIGHBORS = {"recent_neighbours": 3, "neighbours": 4}


@pytest.fixture(autouse=True)
def single_thread():
    with isolate_torch_state("cpu", thread_count=1):
        yield


@cache
def get_payment_data(view):
    """Return 240 rows among 60 accounts, with self-loops, parallel edges and equal timestamps."""
    payments = generate_payments(day_count=6)
    payments["time"] = payments.time.dt.floor("3h")
    return prepare_training_data(read_ledger(payments), view=view, features="raw")


def initialize_model(data, device="cpu", **overrides):
    """Return an untrained model whose queries are large enough for some attention logits to be clipped."""
    model = create_model("fraudgt", Job(1, device), **overrides)
    model.trainer.initialize_network(data)
    for layer in model.trainer.network.eval().layers:
        layer.query.weight.data *= 8
    return model


@pytest.mark.parametrize("view", ["past", "published"])
@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"layers": 1, "ports": False, "heads": 1},
        {"layers": 3, "width": 12, "heads": 3, **FEW_NEIGHBORS},
        {"layers": 4, "reverse": False, "matrix": True, **FEW_NEIGHBORS},
    ],
)
def test_sparse_evaluation_matches_dense_reference(overrides, view):
    data = get_payment_data(view)
    model = initialize_model(data, **overrides)
    network = model.trainer.network
    graph = model.trainer.get_graph(data, len(data))
    all_logits = compute_dense_logits(network, graph)
    expected_scores = all_logits.softmax(1)[:, 1].detach()
    rows = torch.tensor([239, 3, 120, 120, 200], dtype=torch.int32)

    np.testing.assert_allclose(model.predict(data, slice(0, len(data))), expected_scores, atol=1e-5)
    selected_scores = model.trainer.predict_probabilities(data, len(data), rows.numpy())
    np.testing.assert_allclose(selected_scores, expected_scores[rows], atol=1e-5)
    batch_logits = network.classifier(network(graph, rows))
    assert_same_outputs_and_gradients(batch_logits, all_logits[rows], list(network.parameters()), tolerance=1e-5)


def test_every_device_computes_the_same_gradients(device):
    data = get_payment_data("past")
    gradients = []
    for model in (initialize_model(data), initialize_model(data, device)):
        network = model.trainer.network
        rows = torch.arange(150, 240, dtype=torch.int32, device=network.device)
        network.classifier(network(model.trainer.get_graph(data, len(data)), rows)).square().sum().backward()
        gradients.append([parameter.grad.cpu() for parameter in network.parameters()])
    torch.testing.assert_close(gradients[1], gradients[0], atol=1e-3, rtol=1e-3)


def test_every_parameter_has_a_gradient():
    data = get_payment_data("past")
    trainer = initialize_model(data).trainer
    network = trainer.network
    rows = torch.arange(150, 240, dtype=torch.int32)
    network.classifier(network(trainer.get_graph(data, len(data)), rows)).square().sum().backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []
