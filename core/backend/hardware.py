"""Detection of CPU cores, NVIDIA GPUs and their driver.

This module imports only the standard library, because scripts/environment.sh runs it by path before any package is
installed. As a script it prints the driver's major CUDA version, or 0 on a machine without a GPU.
"""

import ctypes
import os
import shutil
import subprocess
from functools import cache

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
CUDA_SUCCESS = 0


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_gpu_count() -> int:
    """Return the number of GPUs that this process can use. The first call initializes CUDA."""
    return _query_driver("cuDeviceGetCount") if _initialize_driver() else 0


def get_driver_cuda_version() -> tuple[int, int]:
    """Return the newest CUDA version that the driver supports, such as (12, 8), or (0, 0) without a driver.

    A library built for a later major version cannot run.
    """
    major, remainder = divmod(_query_driver("cuDriverGetVersion"), 1_000)
    return major, remainder // 10


def list_visible_gpus() -> list[str]:
    """Return the entries of CUDA_VISIBLE_DEVICES, or the UUIDs of all GPUs if it is unset.

    This does not initialize CUDA, which reads that variable only once, so the caller can still change it.
    """
    if VISIBLE_DEVICES in os.environ:
        return [name for name in os.environ[VISIBLE_DEVICES].split(",") if name]
    return _list_installed_gpus()


def _list_installed_gpus() -> list[str]:
    """Return the UUIDs of the machine's GPUs, whatever CUDA_VISIBLE_DEVICES selects."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return [name for name in output.split() if name.startswith("GPU-")]


@cache
def _load_driver() -> ctypes.CDLL | None:
    """Load the driver's library directly, so that no GPU package has to be installed or imported."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


@cache
def _initialize_driver() -> bool:
    driver = _load_driver()
    return driver is not None and driver.cuInit(0) == CUDA_SUCCESS


def _query_driver(function_name: str) -> int:
    """Return the integer that a driver function writes to its only argument, or 0 if the call fails."""
    driver = _load_driver()
    result = ctypes.c_int(0)
    if driver is None or getattr(driver, function_name)(ctypes.byref(result)) != CUDA_SUCCESS:
        return 0
    return result.value


if __name__ == "__main__":
    print(get_driver_cuda_version()[0] if _list_installed_gpus() else 0)
