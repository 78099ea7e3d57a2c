"""Compute backends, which run one kernel source on CPU threads or on CUDA.

Numba is slow to import, so the modules that need it are imported on first use.
"""

import functools
from typing import Any

from amlbase.core.backend.base import Backend, to_host
from amlbase.core.backend.device import (
    Device,
    DeviceChoice,
    choose_device,
    get_cuda_unavailable_reason,
    get_gpu_name,
    resolve_device,
)
from amlbase.core.backend.gpu_errors import release_gpu_memory, translate_gpu_errors
from amlbase.core.backend.hardware import count_usable_cores, get_driver_cuda_version, get_gpu_count
from amlbase.core.backend.source import (
    Array,
    Kernel,
    atomic_add,
    find_lower_bound,
    find_lower_bounds,
    prefetch,
    to_int64,
)

__all__ = [
    "Array",
    "Backend",
    "Device",
    "DeviceChoice",
    "Kernel",
    "atomic_add",
    "choose_device",
    "compile_host_function",
    "count_usable_cores",
    "find_lower_bound",
    "find_lower_bounds",
    "get_backend",
    "get_cuda_unavailable_reason",
    "get_driver_cuda_version",
    "get_gpu_count",
    "get_gpu_name",
    "prefetch",
    "release_gpu_memory",
    "resolve_device",
    "to_host",
    "to_int64",
    "translate_gpu_errors",
]


def get_backend(device: str = "auto", thread_count: int | None = None, row_count: int | None = None) -> Backend:
    """Return the shared backend of a device.

    Args:
        device: "auto", "cpu" or "cuda".
        thread_count: The CPU backend's number of threads. By default it uses every usable core.
        row_count: The size of the input. "auto" keeps a small one on the CPU: see `choose_device`.
    """
    if resolve_device(device, row_count) == "cuda":
        return _get_cuda_backend()
    return _get_cpu_backend(thread_count or count_usable_cores())


@functools.cache
def compile_host_function(function: Any, *substitutes: tuple[Any, Any]) -> Any:
    """Compile a function of kernel source that takes no task index and runs on the calling thread.

    For each pair (original, replacement) in `substitutes`, its call tree calls the replacement instead of the original.
    """
    from amlbase.core.backend.cpu import compile_function

    return compile_function(function, dict(substitutes))


@functools.cache
def _get_cuda_backend() -> Backend:
    from amlbase.core.backend.cuda import CudaBackend

    return CudaBackend()


@functools.cache
def _get_cpu_backend(thread_count: int) -> Backend:
    from amlbase.core.backend.cpu import CpuBackend

    return CpuBackend(thread_count)
