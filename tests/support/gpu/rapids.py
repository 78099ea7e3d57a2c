"""Fake cuDF and cuGraph modules. Each records its calls, and rejects the inputs that the library's source rejects."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from support.gpu.fake_cupy import cupy, unwrap_arrays, wrap_arrays


def install_fake_rapids(gpu, monkeypatch):
    """Make `cudf` and `pylibcugraph` importable as fakes that record their calls in `gpu`."""
    factories = {"cudf": lambda: _create_cudf_namespace(gpu), "pylibcugraph": lambda: _create_cugraph_namespace(gpu)}
    for name in factories:
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(sys, "meta_path", [_FakeModuleImporter(factories, monkeypatch), *sys.meta_path])
    monkeypatch.setattr(pd.Series, "to_arrow", lambda series: pa.array(series), raising=False)


def label_components_like_cugraph(src, dst, vertex_count):
    """Return the strongly connected component of each vertex, and how many rounds cuGraph's algorithm needs.

    All vertices start in one set. A round trims the vertices without incoming or outgoing edges, and takes the vertex
    with the largest min(in-degree, out-degree) of each set as its pivot. It labels the pivot's component, and splits
    the rest of the set by forward and backward reachability from the pivot.
    """
    labels = np.arange(vertex_count)
    set_ids = np.zeros(vertex_count, np.int64)
    round_count = 0
    edges = np.array([src, dst])[:, src != dst]
    while edges.size:
        round_count += 1
        edges, priorities = _trim_edges(edges, vertex_count)
        src, dst = edges
        candidates = np.flatnonzero(priorities)
        candidates = candidates[np.argsort(-priorities[candidates], kind="stable")]
        pivot_set_ids, first_indices = np.unique(set_ids[candidates], return_index=True)
        pivots = candidates[first_indices]
        is_descendant = _find_reachable(src, dst, pivots, vertex_count)
        is_ancestor = _find_reachable(dst, src, pivots, vertex_count)
        is_labeled = is_descendant & is_ancestor
        labels[is_labeled] = pivots[np.searchsorted(pivot_set_ids, set_ids[is_labeled])]
        _, set_ids = np.unique(4 * set_ids + 2 * is_descendant + is_ancestor, return_inverse=True)
        edges = edges[:, (set_ids[src] == set_ids[dst]) & ~is_labeled[src]]
    return labels, round_count


def _trim_edges(edges, vertex_count):
    """Remove edges until each vertex has both directions or neither. Return them and min(in-degree, out-degree)."""
    while True:
        src, dst = edges
        min_degrees = np.minimum(np.bincount(src, minlength=vertex_count), np.bincount(dst, minlength=vertex_count))
        is_retained = (min_degrees[src] > 0) & (min_degrees[dst] > 0)
        if is_retained.all():
            return edges, min_degrees
        edges = edges[:, is_retained]


def _find_reachable(src, dst, start_vertices, vertex_count):
    """Return a mask of the vertices that are reachable from any of `start_vertices`."""
    root = vertex_count  # an additional vertex, with an edge to each start vertex
    src = np.append(src, np.full(len(start_vertices), root))
    dst = np.append(dst, start_vertices)
    graph = csr_array((np.ones(len(src)), (src, dst)), shape=(vertex_count + 1, vertex_count + 1))
    return np.isin(np.arange(vertex_count), breadth_first_order(graph, root, return_predecessors=False))


class _FakeModuleImporter:
    """Creates each module only when it is imported, because importing cuDF has a side effect."""

    def __init__(self, factories, monkeypatch):
        self.factories = factories
        self.monkeypatch = monkeypatch

    def find_spec(self, name, path=None, target=None):
        return ModuleSpec(name, self) if name in self.factories else None

    def create_module(self, spec):
        self.monkeypatch.setitem(sys.modules, spec.name, None)  # so that it is removed afterwards

    def exec_module(self, module):
        vars(module).update(self.factories[module.__name__]())


def _create_cudf_namespace(gpu):
    """pandas supports all of amlbase's calls of cuDF, except `to_arrow`."""
    cupy.cuda.set_allocator("RMM's allocator, which has no pool")

    def read_csv(path, *, header, skiprows, names, dtype, **kwargs):
        gpu.record_call("cudf.read_csv", is_on_gpu=True)
        return pd.read_csv(path, header=header, skiprows=skiprows, names=names, dtype=dtype, **kwargs)

    # Other libraries look up these classes once cuDF is imported.
    return {"read_csv": read_csv} | {name: type(name, (), {}) for name in ("DataFrame", "Series", "Index")}


def _create_cugraph_namespace(gpu):
    def create_graph(handle, properties, src, dst, *, store_transposed, renumber, vertices_array):
        src, dst, vertices = unwrap_arrays((src, dst, vertices_array))
        if len({src.dtype, dst.dtype, vertices.dtype}) > 1 or src.dtype not in (np.int32, np.int64):
            raise ValueError("CUGRAPH_INVALID_INPUT: vertex types must match")
        if not (src.flags.c_contiguous and dst.flags.c_contiguous):
            raise ValueError("CUGRAPH_INVALID_INPUT: arrays must be contiguous")
        assert len(src) and not (renumber or store_transposed or properties.is_symmetric)
        assert max(src.max(), dst.max()) < len(vertices) and (vertices == np.arange(len(vertices))).all()
        return SimpleNamespace(src=src.copy(), dst=dst.copy(), vertex_count=len(vertices))

    def label_components(handle, graph, offsets, indices, weights, labels, do_expensive_check):
        labels, round_count = label_components_like_cugraph(graph.src, graph.dst, graph.vertex_count)
        gpu.record_call("pylibcugraph.strongly_connected_components", is_on_gpu=True)
        gpu.cugraph_rounds.append(round_count)
        vertices = np.arange(len(labels), dtype=graph.src.dtype)[::-1].copy()  # cuGraph guarantees no order
        return wrap_arrays((vertices, labels[vertices].astype(vertices.dtype)))

    return {
        "ResourceHandle": object,
        "GraphProperties": lambda is_symmetric, is_multigraph: SimpleNamespace(is_symmetric=is_symmetric),
        "SGGraph": create_graph,
        "strongly_connected_components": label_components,
    }
