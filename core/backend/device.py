"""The choice between the CPU and a GPU for one stage of a job."""

from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Literal, NamedTuple, get_args

from amlbase.core.backend.gpu_errors import summarize_error
from amlbase.core.backend.hardware import get_driver_cuda_version, get_gpu_count
from amlbase.core.errors import AmlbaseError

Device = Literal["auto", "cpu", "cuda"]
DEVICES = get_args(Device)
MIN_GPU_ROWS = 200_000  # the CPU finishes a smaller input before the GPU libraries have loaded
NO_GPU_REASON = "there is no NVIDIA GPU"
KERNEL_PACKAGES = {"cupy": "CuPy", "numba_cuda": "numba-cuda"}  # display names, by module


class DeviceChoice(NamedTuple):
    """The device of a stage, "cpu" or "cuda", and the reason for it as a clause for a log line."""

    device: str
    reason: str


@cache
def get_cuda_unavailable_reason() -> str | None:
    """Return why amlbase's kernels cannot run on a GPU in this process, or None if they can."""
    if not get_gpu_count():
        return NO_GPU_REASON
    for module_name, display_name in KERNEL_PACKAGES.items():
        if find_spec(module_name) is None:
            return f"{display_name} is not installed (it comes with the cuda12 and cuda13 extras)"
    try:
        import cupy
    except ImportError as error:
        return f"CuPy cannot be imported: {summarize_error(error)}"
    return None if cupy.cuda.is_available() else "this build of CuPy cannot use the driver"


def choose_device(
    requested_device: str,
    row_count: int | None = None,
    get_unavailable_reason: Callable[[], str | None] = get_cuda_unavailable_reason,
    is_gpu_optional: bool = False,
) -> DeviceChoice:
    """Return the device on which a stage runs, with the reason.

    Args:
        requested_device: One of DEVICES.
        row_count: The size of the input. "auto" keeps fewer than MIN_GPU_ROWS rows on the CPU.
        get_unavailable_reason: Returns why the stage's library cannot use the GPU, or None.
            It is called only if a GPU exists and would otherwise be chosen.
        is_gpu_optional: Whether such a reason selects the CPU even if "cuda" is requested.

    Raises:
        AmlbaseError: If `requested_device` is unknown, or is "cuda" and cannot be used.
    """
    if requested_device not in DEVICES:
        raise AmlbaseError(f"device={requested_device} is not one of {', '.join(DEVICES)}")
    if requested_device == "cpu":
        return DeviceChoice("cpu", "device=cpu")
    if requested_device == "auto" and row_count is not None and row_count < MIN_GPU_ROWS:
        return DeviceChoice("cpu", f"{row_count:,} rows are too few to benefit from a GPU")
    has_gpu = get_gpu_count() > 0
    unavailable_reason = get_unavailable_reason() if has_gpu else NO_GPU_REASON
    if unavailable_reason is None:
        return DeviceChoice("cuda", "the GPU is usable")
    if requested_device == "cuda" and not (is_gpu_optional and has_gpu):
        raise AmlbaseError(f"device=cuda cannot be used: {unavailable_reason}. Use device=cpu or device=auto")
    return DeviceChoice("cpu", unavailable_reason)


def resolve_device(device: str, row_count: int | None = None) -> str:
    """Return "cpu" or "cuda": the result of `choose_device` for amlbase's kernels."""
    return choose_device(device, row_count).device


def get_gpu_name() -> str:
    """Return the model of the current GPU and its driver's CUDA version. It requires CuPy and a usable GPU."""
    import cupy

    runtime = cupy.cuda.runtime
    model_name = runtime.getDeviceProperties(runtime.getDevice())["name"].decode()
    major, minor = get_driver_cuda_version()
    return f"{model_name}, driver for CUDA {major}.{minor}"
