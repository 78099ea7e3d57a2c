"""The CUDA backend: kernels compiled by numba-cuda, with CuPy for arrays and cuGraph for components."""

import logging
from importlib.util import find_spec
from typing import Any

import numba_cuda
import numpy as np
from numba import cuda

from amlbase.core.backend import source
from amlbase.core.backend.base import Backend
from amlbase.core.backend.binding import CallTreeCompiler, cache_per_kernel, replace_globals
from amlbase.core.backend.cache import KernelCache
from amlbase.core.backend.cache_keys import compute_kernel_key
from amlbase.core.backend.components import label_components_by_partition
from amlbase.core.backend.gpu_errors import release_gpu_memory
from amlbase.core.backend.source import Array, Kernel

log = logging.getLogger(__name__)

if not hasattr(np, "row_stack"):  # NumPy 2.5 removed it, and numba-cuda 0.30 cannot compile without it
    np.__dict__["row_stack"] = np.vstack

THREADS_PER_BLOCK = 128
MIN_GRID_BLOCKS = 128  # Numba warns of a smaller grid, and threads without a task return immediately
CUGRAPH_BYTES_PER_EDGE = 200
CUGRAPH_BASE_BYTES = 1 << 28
kernel_body: Any = None  # replaced in each kernel's copy of `_run_task`


class CudaBackend(Backend):
    """Stores CuPy arrays on the current GPU, and runs each task of a launch in one CUDA thread."""

    name = "cuda"
    worker_count = 1 << 17

    def __init__(self) -> None:
        import cupy

        self.xp = cupy
        self.has_cugraph = find_spec("pylibcugraph") is not None
        if not self.has_cugraph:
            log.info("cuGraph is not installed, so SciPy labels the large components. The other steps use the GPU")

    def launch_kernel(self, kernel: Kernel, task_count: int, *arguments: Any, task_cost: int = 1) -> None:
        if task_count:
            block_count = max(-(-int(task_count) // THREADS_PER_BLOCK), MIN_GRID_BLOCKS)
            # CuPy and Numba both queue on the default stream, which keeps their work in order.
            compile_kernel(kernel)[block_count, THREADS_PER_BLOCK](int(task_count), _to_numba_argument(arguments))

    def get_free_bytes(self) -> int:
        return self._get_unpooled_free_bytes() + self.xp.get_default_memory_pool().free_bytes()

    def label_components(self, src: Array, dst: Array, vertex_count: int) -> Array:
        return label_components_by_partition(self, src, dst, vertex_count, self._label_components_exactly)

    def _get_unpooled_free_bytes(self) -> int:
        free_bytes, _ = self.xp.cuda.Device().mem_info
        return free_bytes

    def _label_components_exactly(self, src: Array, dst: Array, vertex_count: int) -> Array:
        if not self.has_cugraph:
            return super().label_components(src, dst, vertex_count)
        import pylibcugraph as plc

        # cuGraph allocates outside CuPy's pool.
        if self._get_unpooled_free_bytes() < CUGRAPH_BASE_BYTES + CUGRAPH_BYTES_PER_EDGE * len(src):
            release_gpu_memory()
        handle = plc.ResourceHandle()
        vertices = self.xp.arange(vertex_count, dtype=src.dtype)
        properties = plc.GraphProperties(is_symmetric=False, is_multigraph=True)
        graph = plc.SGGraph(
            handle, properties, src, dst, store_transposed=False, renumber=False, vertices_array=vertices
        )
        result_vertices, result_labels = plc.strongly_connected_components(handle, graph, None, None, None, None, False)
        labels = vertices  # reuses the buffer
        labels[result_vertices] = result_labels
        return labels


@cache_per_kernel
def compile_kernel(kernel: Kernel) -> Any:
    """Return a dispatcher, cached on disk, that takes (task_count, arguments) and runs `kernel` once per thread."""
    entry_point = replace_globals(_run_task, {"kernel_body": _kernel_compiler.compile_helper(kernel)})
    compiler_inputs = numba_cuda.__version__, _run_task, _add_atomically, _serialize_result
    entry_point.__qualname__ = compute_kernel_key(kernel, *compiler_inputs)
    dispatcher = cuda.jit(entry_point)
    dispatcher._cache = KernelCache(entry_point.__qualname__, _serialize_result, _deserialize_result)
    return dispatcher


def _to_numba_argument(value: Any) -> Any:
    """Return `value` with each device array, also in nested tuples, wrapped as Numba's without synchronizing."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(_to_numba_argument, value))
    return cuda.as_cuda_array(value, sync=False) if hasattr(value, "__cuda_array_interface__") else value


def _run_task(task_count: int, arguments: tuple) -> None:
    task = cuda.grid(1)
    if task < task_count:
        kernel_body(task, *arguments)


def _add_atomically(matrix: Array, row: int, column: int, value: float) -> None:
    cuda.atomic.add(matrix, (row, column), value)


def _serialize_result(compiled: Any) -> tuple[type, dict]:
    """The state includes the linked machine code, so a later process neither compiles nor links."""
    return type(compiled), compiled._reduce_states()


def _deserialize_result(context: Any, serialized: tuple[Any, dict]) -> Any:
    result_class, state = serialized
    return result_class._rebuild(**state)


_jit_helper = cuda.jit(device=True)
_kernel_compiler = CallTreeCompiler(_jit_helper, {source.atomic_add: _jit_helper(replace_globals(_add_atomically, {}))})
