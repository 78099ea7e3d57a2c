"""Strongly connected components on the simulated GPU, compared with SciPy's."""

import numpy as np
import pytest

from amlbase.core.backend import get_backend, to_host
from support.gpu.rapids import label_components_like_cugraph

CLUSTER_SIZE = 600


def generate_cycles(cycle_count, length, first_vertex=0):
    """Return the (2, edge_count) edges of disjoint cycles."""
    vertices = first_vertex + np.arange(cycle_count * length).reshape(cycle_count, length)
    return np.array([vertices.ravel(), np.roll(vertices, 1, axis=1).ravel()])


def generate_clusters(cluster_count):
    """Return the (2, edge_count) edges of disjoint random graphs, each with three edges per vertex."""
    rng = np.random.default_rng(0)
    offsets = CLUSTER_SIZE * np.arange(cluster_count)
    return np.hstack([rng.integers(0, CLUSTER_SIZE, (2, 3 * CLUSTER_SIZE)) + offset for offset in offsets])


def generate_cycles_between_clusters():
    """Return many short cycles, each with edges from the first of two clusters and edges to the second."""
    cycle_edges = generate_cycles(300, 2, first_vertex=2 * CLUSTER_SIZE)
    cycle_vertices, _ = cycle_edges
    incoming_edges = [cycle_vertices % CLUSTER_SIZE, cycle_vertices]
    outgoing_edges = [cycle_vertices, CLUSTER_SIZE + cycle_vertices % CLUSTER_SIZE]
    return np.hstack([generate_clusters(2), cycle_edges, incoming_edges, outgoing_edges])


GRAPHS = {
    "many short cycles": generate_cycles(300, 3),
    "many clusters": generate_clusters(30),
    "short cycles between two clusters": generate_cycles_between_clusters(),
    "one very long cycle": generate_cycles(1, 3_000),
    "no cycle": np.array([np.arange(50), np.arange(50) + 1]),
}


def is_coarsening(coarse_labels, fine_labels):
    """Return whether vertices with equal `fine_labels` always have equal `coarse_labels`."""
    label_pairs = set(zip(coarse_labels.tolist(), fine_labels.tolist(), strict=True))
    return len(label_pairs) == len(set(fine_labels.tolist()))


@pytest.mark.parametrize("graph_name", GRAPHS)
def test_gpu_approximates_components_in_few_rounds(graph_name, gpu):
    src, dst = np.ascontiguousarray(GRAPHS[graph_name], np.int32)
    vertex_count = int(GRAPHS[graph_name].max()) + 1
    expected = get_backend("cpu").label_components(src, dst, vertex_count)
    backend = gpu.backend
    actual = to_host(backend.label_components(backend.to_device(src), backend.to_device(dst), vertex_count))
    assert is_coarsening(actual, expected)
    assert (actual[src] == actual[dst]).sum() <= (expected[src] == expected[dst]).sum() + 0.01 * len(src) + 20
    assert sum(gpu.cugraph_rounds) <= 3


def test_unpartitioned_cugraph_needs_a_round_per_cycle():
    src, dst = GRAPHS["short cycles between two clusters"]
    vertex_count = 1_800
    actual, round_count = label_components_like_cugraph(src, dst, vertex_count)
    expected = get_backend("cpu").label_components(src, dst, vertex_count)
    assert is_coarsening(actual, expected)
    assert is_coarsening(expected, actual)
    assert round_count >= 250
