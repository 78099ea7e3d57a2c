"""The networks' layers and graph operations, against PyG and brute force."""

from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import Tensor

from amlbase.features.graphs.account_graph import EdgeRanges
from amlbase.models.gnn.gcpal.encoder import RowTopology
from amlbase.models.gnn.gcpal.pretraining import build_symmetric_topology, find_nearest_rows
from amlbase.models.gnn.multi_gnn.convolutions import EdgeStates, build_gin_conv, build_pna_conv, fold_convolution
from amlbase.models.gnn.runtime import isolate_torch_state
from amlbase.models.graph_tensors.account_topology import find_incoming_hops
from amlbase.models.graph_tensors.inputs import InputTable
from support.model_inputs import create_model
from support.small_networks import MULTI_GNN_OPTIONS, assert_same_outputs_and_gradients, get_tiny_training_data
from support.stock_networks import prepare_stock_step

WIDTH = 20
FEW_NEIGHBORS = {"recent_neighbours": 3, "neighbours": 4}


class Multigraph(NamedTuple):
    x: Tensor
    edge_index: Tensor  # sorted by target
    edge_attr: Tensor
    start: Tensor  # the edges into node i are start[i]:start[i + 1]


@pytest.fixture(autouse=True)
def single_thread():
    """On tensors this small, more threads only add overhead."""
    with isolate_torch_state("cpu", thread_count=1):
        yield


def generate_multigraph(device, node_count=30, edge_count=150):
    """Return a graph with self-loops, isolated nodes and parallel edges, some of which have equal attributes."""
    torch.manual_seed(0)
    edge_index = torch.randint(node_count - 3, (2, edge_count))
    edge_attr = torch.randn(edge_count, WIDTH)
    edge_index[0, :10] = edge_index[1, :10]
    edge_index[:, 20:40] = edge_index[:, 40:60]
    edge_attr[20:30] = edge_attr[40:50]
    order = edge_index[1].argsort()
    return Multigraph(
        x=torch.randn(node_count, WIDTH).to(device),
        edge_index=edge_index[:, order].to(device),
        edge_attr=edge_attr[order].to(device),
        start=torch.searchsorted(edge_index[1, order], torch.arange(node_count + 1)).to(device),
    )


def generate_clustered_vectors(row_count):
    torch.manual_seed(0)
    return torch.randn(100, 16).repeat(row_count // 100, 1) + 0.2 * torch.randn(row_count, 16)


@pytest.mark.parametrize("name", ["pna", "gin"])
def test_folded_convolution_matches_pyg(name, device):
    x, edge_index, edge_attr, start = generate_multigraph(device)
    conv = (build_pna_conv(WIDTH, tower_count=5) if name == "pna" else build_gin_conv(WIDTH)).to(device)
    variables = [x.requires_grad_(), edge_attr.requires_grad_(), *conv.parameters()]
    edge_ranges = EdgeRanges(torch.arange(len(edge_attr), device=device), start[:-1], start[1:])
    _, (hop,) = find_incoming_hops(torch.arange(len(x), device=device), [edge_ranges])
    edge_states = EdgeStates.from_lookup(edge_attr.__getitem__, like=x[0])
    actual = fold_convolution(conv, lambda edges: x[edge_index[0, edges]], edge_states)(x, hop)
    assert_same_outputs_and_gradients(actual, conv(x, edge_index, edge_attr), variables)


@pytest.mark.parametrize("view", ["past", "published"])
@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("pna", {}),
        ("pna", {"layers": 3, "reverse": False, **FEW_NEIGHBORS}),
        ("pna", {"edge_updates": False, "ports": False, "layers": 1}),
        ("pna", {"mega": True, "matrix": True}),
        ("gin", {}),
        ("gin", MULTI_GNN_OPTIONS | {"matrix": True}),
        ("gin", {"mega": True}),
        ("gin", MULTI_GNN_OPTIONS | {"mega": True, "layers": 3, **FEW_NEIGHBORS}),
        ("gcpal", {"pretraining": {"steps": 0}}),
        ("gcpal", {"pretraining": {"steps": 0}, "layers": 3}),
    ],
)
def test_network_matches_stock_pyg_layers(name, overrides, view):
    data = get_tiny_training_data(view)
    model = create_model(name, **overrides)
    model.trainer.initialize_network(data)
    network = model.trainer.network.eval()
    graph = model.trainer.get_graph(data, len(data))
    rows = torch.randint(len(data), (30,), dtype=torch.int32)
    expected_logits = prepare_stock_step(network, graph, rows)()
    expected_scores = expected_logits.softmax(1)[:, 1].detach()

    slice_scores = model.predict(data, slice(0, len(data)))
    np.testing.assert_allclose(slice_scores[rows], expected_scores, atol=1e-4)
    selected_scores = model.trainer.predict_probabilities(data, len(data), rows.numpy())
    np.testing.assert_allclose(selected_scores, expected_scores, atol=1e-4)
    training_logits = network.classifier(network(graph, rows))
    assert_same_outputs_and_gradients(training_logits, expected_logits, list(network.parameters()), tolerance=1e-3)


def test_edge_mask_drops_the_same_edges_in_every_layer(device):
    x, edge_index, _, start = generate_multigraph(device)
    values = (100 * x).short()
    edge_mask = (torch.rand(16) > 0.3).to(device)
    topology = RowTopology(start=start, source=edge_index[0].int(), edge_mask=edge_mask)
    node_ids = [4, 9]
    expected_neighbors = [
        [int(edge_index[0, edge]) for edge in range(start[node], start[node + 1]) if edge_mask[edge % 16]]
        for node in node_ids
    ]
    nodes = torch.tensor(node_ids, dtype=torch.int32, device=device)

    bags = topology.find_neighbors(nodes)
    actual_neighbors = bags.ids.cpu().tensor_split(bags.offsets.cpu()[1:].long())
    assert [neighbors.tolist() for neighbors in actual_neighbors] == expected_neighbors
    expected_sums = [values[neighbors].sum(0).tolist() for neighbors in expected_neighbors]
    assert topology.sum_neighbor_inputs(InputTable(values), nodes).tolist() == expected_sums


@pytest.mark.parametrize(("row_count", "min_recall"), [(200, 1.0), (4_000, 0.8)])
def test_nearest_rows_recall_the_exact_neighbors(row_count, min_recall):
    vectors = generate_clustered_vectors(row_count)
    unit_vectors = torch.nn.functional.normalize(vectors)
    expected = (unit_vectors @ unit_vectors.T).fill_diagonal_(-2).topk(5).indices
    actual = find_nearest_rows(vectors, 5)
    assert (actual[:, :, None] == expected[:, None]).any(2).float().mean() >= min_recall


@pytest.mark.parametrize("row_count", [200, 4_000])
def test_nearest_rows_are_distinct_other_rows(row_count):
    nearest_rows = find_nearest_rows(generate_clustered_vectors(row_count), 5)
    assert all(len(set(neighbors) - {row}) == 5 for row, neighbors in enumerate(nearest_rows.tolist()))


@pytest.mark.parametrize("row_count", [200, 4_000])
def test_symmetric_topology_has_edges_in_both_directions(row_count):
    nearest_rows = find_nearest_rows(generate_clustered_vectors(row_count), 5)
    topology = build_symmetric_topology(nearest_rows)
    row = 7
    expected = nearest_rows[row].tolist() + (nearest_rows == row).nonzero()[:, 0].tolist()
    actual = topology.source[topology.start[row] : topology.start[row + 1]].tolist()
    assert sorted(actual) == sorted(expected)
