"""A fake CUDA driver under numba-cuda's real dispatcher, argument packing and sm_90 linker."""

import ctypes
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
from cuda.core._kernel_arg_handler import ParamHolder
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devices, driver

from amlbase.core.backend import cpu
from amlbase.core.backend.cuda import CudaBackend
from amlbase.core.backend.hardware import CUDA_SUCCESS
from support.gpu.fake_cupy import DeviceArray

COMPUTE_CAPABILITY = (9, 0)
MAX_PARAMETER_COUNT = 4_096 // 8  # every GPU accepts this many 8-byte parameters per launch
TASK_RANGE_COUNT = 7


def install_fake_driver(gpu, monkeypatch):
    """Patch the driver's library, numba-cuda and the CUDA backend, and record launches and links in `gpu`."""
    _patch_library_loader(gpu, monkeypatch)
    _patch_numba_cuda(gpu, monkeypatch)
    real_launch_kernel = CudaBackend.launch_kernel

    def launch_kernel(backend, kernel, task_count, *arguments, **kwargs):
        cpu_arguments = to_cpu_argument(arguments, kernel.__name__)
        real_launch_kernel(backend, kernel, task_count, *arguments, **kwargs)
        if task_count:
            gpu.launch_counts[kernel.__name__] += 1
            execute_kernel(kernel, int(task_count), cpu_arguments)

    monkeypatch.setattr(CudaBackend, "launch_kernel", launch_kernel)


def to_cpu_argument(value, kernel_name):
    """Return a launch argument for the kernel's CPU build. Raise TypeError if it is unsuitable for a GPU."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(to_cpu_argument(item, kernel_name) for item in value)
    if isinstance(value, DeviceArray) and value.ndim:
        return value.memory
    if getattr(value, "is_cuda", False):
        from support.gpu.tensors import get_tensor_memory

        return get_tensor_memory(value)
    if isinstance(value, int | float | np.generic):
        return value
    # Numba would copy a host array to the GPU and back at each launch, and it treats a device scalar as an array.
    raise TypeError(f"{kernel_name} was launched with {type(value).__name__} {getattr(value, 'shape', '')} on the GPU")


def execute_kernel(kernel, task_count, arguments):
    """Run the CPU build on ranges of tasks in reverse order, so that no task can rely on the earlier ones."""
    run_tasks = cpu.compile_kernel(kernel)
    for index in reversed(range(TASK_RANGE_COUNT)):
        run_tasks(task_count * index // TASK_RANGE_COUNT, task_count * (index + 1) // TASK_RANGE_COUNT, arguments)


def _patch_library_loader(gpu, monkeypatch):
    """Make `ctypes.CDLL("libcuda.so.1")` return the driver functions that amlbase calls."""
    real_cdll = ctypes.CDLL

    def write_result(pointer, value):
        pointer._obj.value = value
        return CUDA_SUCCESS

    class FakeCdll(real_cdll):
        def __new__(cls, name=None, *args, **kwargs):
            if name != "libcuda.so.1" or args or kwargs:
                return real_cdll(name, *args, **kwargs)
            return SimpleNamespace(
                cuInit=lambda flags: CUDA_SUCCESS,
                cuDeviceGetCount=lambda pointer: write_result(pointer, 1),
                cuDriverGetVersion=lambda pointer: write_result(pointer, 1_000 * gpu.driver_cuda),
            )

    monkeypatch.setattr(ctypes, "CDLL", FakeCdll)


def _patch_numba_cuda(gpu, monkeypatch):
    real_link = codegen.CUDACodeLibrary._link_all

    def link_library(library, *args, **kwargs):
        gpu.linked_kernels.append(library.name)
        return real_link(library, *args, **kwargs)

    def load_module(cubin, *callbacks):
        assert bytes(cubin.code).startswith(b"\x7fELF")
        module = SimpleNamespace(initialized=True)
        module.get_function = lambda name: _FakeCudaFunction(module)
        return module

    def pack_parameters(stream, config, kernel, *parameters):
        assert len(parameters) <= MAX_PARAMETER_COUNT, f"{len(parameters)} parameters are too many for one launch"
        ParamHolder(parameters)

    context = SimpleNamespace(
        device=SimpleNamespace(compute_capability=COMPUTE_CAPABILITY, id="simulated"),
        create_external_stream=lambda pointer: 0,
        create_module_image=load_module,
    )
    monkeypatch.setattr(devices._runtime, "ensure_context", nullcontext)
    monkeypatch.setattr(devices._runtime, "get_or_create_context", lambda device_index: context)
    monkeypatch.setattr(driver, "_to_core_stream", lambda stream: 0)
    monkeypatch.setattr(dispatcher, "LaunchConfig", lambda **kwargs: None)
    monkeypatch.setattr(dispatcher, "launch", pack_parameters)
    monkeypatch.setattr(codegen.CUDACodeLibrary, "_link_all", link_library)


class _FakeCudaFunction:
    kernel = None

    def __init__(self, module):
        self.module = module
