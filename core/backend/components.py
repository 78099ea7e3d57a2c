"""Strongly connected components on a GPU, in a number of cuGraph rounds that is independent of the component count.

A cuGraph round traverses the whole graph and finishes one component per vertex set, and it never separates the
disconnected subgraphs of a set. So a kernel first splits the graph into partitions that no cycle leaves. A small
partition keeps one label, which at worst costs a few short cycle searches. The large ones go to cuGraph, linked so that
one round finishes the main component of all of them.
"""

from collections.abc import Callable

import numpy as np

from amlbase.core.backend.base import Backend
from amlbase.core.backend.source import Array

MIN_LARGE_PARTITION_EDGES = 1_024
PARTITION_PASS_COUNT = 2
SWEEPS_PER_CONVERGENCE_CHECK = 8
MAX_SWEEPS = 256  # a graph with longer paths than this is not partitioned
HASH_MULTIPLIER = 2_654_435_761  # odd, so that the initial labels are distinct


def label_components_by_partition(
    backend: Backend, src: Array, dst: Array, vertex_count: int, label_exactly: Callable[[Array, Array, int], Array]
) -> Array:
    """Return an int64 label per vertex that is equal within each strongly connected component.

    `label_exactly(src, dst, vertex_count)` returns a distinct label for each component. It is called at most once.
    """
    xp = backend.xp
    partitions = xp.zeros(vertex_count, np.int64)
    for _ in range(PARTITION_PASS_COUNT):
        if len(src) == 0:
            break
        reachability_labels = _compute_reachability_labels(backend, src, dst, vertex_count)
        if reachability_labels is None:
            break
        _, partitions = xp.unique(reachability_labels, return_inverse=True)
        internal_edges = xp.flatnonzero((partitions.take(src) == partitions.take(dst)) & (src != dst))
        src = src.take(internal_edges)
        dst = dst.take(internal_edges)
    if len(src) == 0:
        return partitions

    partition_sizes = xp.bincount(partitions.take(src)).take(partitions.take(src))  # per edge
    selected_edges = xp.flatnonzero(partition_sizes >= xp.minimum(partition_sizes.max(), MIN_LARGE_PARTITION_EDGES))
    # `endpoints` has the sources and then the targets of the selected edges, as indices into `vertices`.
    vertices, endpoints = xp.unique(
        xp.concatenate([src.take(selected_edges), dst.take(selected_edges)]), return_inverse=True
    )
    endpoints = endpoints.astype(np.int32)

    # Add a cycle through the vertex of highest degree in each partition. A path can leave and re-enter a partition only
    # at that vertex, so the new edges join no two components of one partition.
    degree_order = xp.bincount(endpoints).argsort()[::-1]
    _, first_indices = xp.unique(partitions[vertices[degree_order]], return_index=True)
    hubs = degree_order[first_indices].astype(np.int32)
    src = xp.concatenate([endpoints[: len(selected_edges)], hubs])
    dst = xp.concatenate([endpoints[len(selected_edges) :], xp.roll(hubs, 1)])
    components = xp.zeros(vertex_count, np.int64)
    components[vertices] = label_exactly(src, dst, len(vertices))
    return partitions << 32 | components


def propagate_max_labels(
    edge: int, src: Array, dst: Array, forward: Array, backward: Array, sweep: int, last_changed_sweep: Array
) -> None:
    """Kernel: copy a higher label along `edge` in `forward`, and against it in `backward`.

    If two tasks write to one vertex, the lower label may win. The next sweep corrects that.
    """
    source = src[edge]
    target = dst[edge]
    if forward[target] < forward[source]:
        forward[target] = forward[source]
        last_changed_sweep[0] = sweep
    if backward[source] < backward[target]:
        backward[source] = backward[target]
        last_changed_sweep[0] = sweep


def _compute_reachability_labels(backend: Backend, src: Array, dst: Array, vertex_count: int) -> Array | None:
    """Return, per vertex, the highest label among its ancestors and that among its descendants, packed into an int64.

    Return None if the labels have not converged after MAX_SWEEPS.
    """
    xp = backend.xp
    forward = (xp.arange(vertex_count) * HASH_MULTIPLIER & 0x7FFFFFFF).astype(np.int32)
    backward = forward.copy()
    last_changed_sweep = xp.zeros(1, np.int32)
    for sweep in range(1, MAX_SWEEPS + 1):
        backend.launch_kernel(propagate_max_labels, len(src), src, dst, forward, backward, sweep, last_changed_sweep)
        if sweep % SWEEPS_PER_CONVERGENCE_CHECK == 0 and int(last_changed_sweep[0]) < sweep:
            return forward.astype(np.int64) << 32 | backward
    return None
