"""Pruning of cycle searches: nearly all edges join two strongly connected components, and so lie on no cycle."""

import numpy as np

from amlbase.core.backend import Array, Backend, to_host
from amlbase.features.edges import Edges
from amlbase.features.gfp.chunks import Chunk
from amlbase.features.gfp.graph import NO_NEXT_ENTRY, GraphIndex

MIN_PRUNING_STRIDE = 4_096  # positions between the starts of consecutive time windows
MAX_RETAINED_FRACTION = 0.9  # trimming stops at a pass that retains this fraction of the edges


def find_cyclic_positions(backend: Backend, chunk: Chunk, graph: GraphIndex, vertex_count: int) -> Array:
    """Return the ascending positions of a superset of the edges that lie on a cycle in the window of some step."""
    candidates = _find_edges_within_components(backend, chunk, graph, vertex_count)
    if len(candidates) == 0:
        return candidates

    # Repeat the test per time window. Each window gets its own copy of the vertices, so that one call labels them all.
    xp = backend.xp
    positions, window = _list_window_edges(backend, chunk, candidates)
    vertex_offset = window * vertex_count
    endpoints = xp.concatenate([vertex_offset + chunk.edges.src[positions], vertex_offset + chunk.edges.dst[positions]])
    vertices, endpoints = xp.unique(endpoints, return_inverse=True)
    src, dst = endpoints.astype(np.int32).reshape(2, -1)
    component = backend.label_components(src, dst, len(vertices))
    is_cyclic = xp.zeros(len(chunk.rows), bool)
    is_cyclic[positions[component[src] == component[dst]]] = True
    return xp.flatnonzero(is_cyclic)


def _find_edges_within_components(backend: Backend, chunk: Chunk, graph: GraphIndex, vertex_count: int) -> Array:
    """Return the positions of the edges, other than self-loops, within a strong component of the whole chunk."""
    xp = backend.xp
    src = graph.outgoing.lists.vertex
    dst = graph.outgoing.neighbor
    pair_entries = xp.flatnonzero((graph.outgoing.next_pair_entry == NO_NEXT_ENTRY) & (src != dst))  # one per pair
    src, dst = _trim_dead_ends(backend, src.take(pair_entries), dst.take(pair_entries), vertex_count)
    if len(src) == 0:
        return pair_entries[:0]
    component = backend.label_components(src, dst, vertex_count)
    is_within = xp.empty(len(chunk.rows), bool)
    backend.launch_kernel(mark_edge_within_component, len(is_within), chunk.edges, component, is_within)
    return xp.flatnonzero(is_within)


def mark_edge_within_component(position: int, edges: Edges, component: Array, is_within: Array) -> None:
    """Kernel: set `is_within[position]` to whether the edge joins two distinct vertices of one component."""
    src = edges.src[position]
    dst = edges.dst[position]
    is_within[position] = (component[src] == component[dst]) & (src != dst)


def _trim_dead_ends(backend: Backend, src: Array, dst: Array, vertex_count: int) -> tuple[Array, Array]:
    """Drop the edges without a predecessor or successor, while that is cheaper than labeling them."""
    while True:
        has_outgoing, has_incoming = backend.xp.zeros((2, vertex_count), bool)
        has_outgoing[src] = True
        has_incoming[dst] = True
        retained = backend.xp.flatnonzero(has_incoming.take(src) & has_outgoing.take(dst))
        if len(retained) >= MAX_RETAINED_FRACTION * len(src):
            return src, dst
        src = src.take(retained)
        dst = dst.take(retained)


def _list_window_edges(backend: Backend, chunk: Chunk, candidates: Array) -> tuple[Array, Array]:
    """Return the `candidates` in each time window, concatenated, and the index of the window of each element."""
    xp = backend.xp
    start, end = xp.searchsorted(candidates, backend.to_device(_compute_time_windows(chunk))).T
    permanent_count = int((candidates < chunk.steps.permanent_edge_count).sum())  # these come first in every window
    output_end = xp.cumsum(permanent_count + end - start)
    output_index = xp.arange(int(output_end[-1]))
    window = xp.searchsorted(output_end, output_index, side="right")
    index = output_index - (output_end - end)[window]
    return candidates[xp.where(index < start[window], index - start[window] + permanent_count, index)], window


def _compute_time_windows(chunk: Chunk) -> np.ndarray:
    """Return overlapping position ranges, of shape (count, 2), such that each step and its window lie within one."""
    window_start = to_host(chunk.steps.window_start)
    step_start = to_host(chunk.steps.step_start).astype(np.int64)
    ranges = []
    step = 0
    while step < len(step_start):
        window_length = step_start[step] - window_start[step]
        stride = max(window_length // 2, MIN_PRUNING_STRIDE, chunk.steps.permanent_edge_count)
        end_step = int(np.searchsorted(step_start, step_start[step] + stride))
        ranges.append((window_start[step], step_start[end_step] if end_step < len(step_start) else len(chunk.rows)))
        step = end_step
    return np.array(ranges, np.int64)
