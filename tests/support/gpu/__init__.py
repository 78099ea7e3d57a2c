"""A strict simulated GPU. It replaces the driver and the GPU libraries, and amlbase's code runs unchanged.

    def test_my_kernel(gpu):                               # the fixture also marks the test `simulated_gpu`
        actual = to_host(my_features(gpu.backend, rows))   # or any call with device="cuda"
        assert "my_kernel" in gpu.launch_counts and gpu.sync_count < 10

Every launch passes through numba-cuda's real dispatcher and is linked for sm_90. Its results come from the CPU build of
the same source, with the tasks out of order. So it detects unsupported calls and counts transfers, but it shows neither
speed nor races.
"""

import sys
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from amlbase.core.backend import get_backend


class LibraryCall(NamedTuple):
    """A recorded call, such as "xgboost.train", and its device. A constructor's device is that of its data."""

    name: str
    device: str


@dataclass
class SimulatedGpu:
    """The machine's properties, which a test may change before it uses the GPU, followed by records of that use."""

    free_bytes: int = 80 << 30
    driver_cuda: int = 13  # the driver's major CUDA version
    xgboost_cuda: int | None = 13  # that of XGBoost's build, or None for a build without CUDA
    torch_has_cuda: bool = True

    launch_counts: Counter = field(default_factory=Counter)  # the number of launches, by kernel name
    linked_kernels: list[str] = field(default_factory=list)  # those that were not in the cache
    calls: list[LibraryCall] = field(default_factory=list)
    cugraph_rounds: list[int] = field(default_factory=list)  # the number of rounds of each cuGraph call
    sync_count: int = 0  # how often the host waited for the GPU
    bytes_to_host: int = 0
    bytes_to_device: int = 0
    pool_release_count: int = 0
    is_pooled: bool = True  # whether CuPy allocates from its memory pool

    @property
    def backend(self):
        """The CUDA backend, which runs on this simulation."""
        return get_backend("cuda")

    def record_call(self, name, is_on_gpu):
        """Append a library call to `calls`."""
        self.calls.append(LibraryCall(name, "cuda" if is_on_gpu else "cpu"))

    def get_call_devices(self, name):
        """Return the set of devices of the recorded calls with this name."""
        return {call.device for call in self.calls if call.name == name}


def find_missing_packages():
    """Return the modules that the simulation needs and that are not installed."""
    return [name for name in ("cupy", "numba_cuda") if find_spec(name) is None]


@contextmanager
def simulate_gpu(**properties):
    """Yield a `SimulatedGpu` with these fields, which is the machine's GPU until the block ends.

    torch and XGBoost take seconds to import, so they are simulated only if the caller has already imported them.
    """
    if missing_packages := find_missing_packages():
        pytest.skip(f"the simulated GPU needs {' and '.join(missing_packages)}, from the simulated-gpu extra")
    from support.gpu import driver, fake_cupy, rapids

    gpu = SimulatedGpu(**properties)
    with pytest.MonkeyPatch.context() as monkeypatch, ExitStack() as stack:
        _clear_function_caches()
        stack.callback(_clear_function_caches)
        fake_cupy.install_fake_cupy(gpu, monkeypatch)
        driver.install_fake_driver(gpu, monkeypatch)
        rapids.install_fake_rapids(gpu, monkeypatch)
        if "xgboost" in sys.modules:
            from support.gpu.xgboost_spies import install_xgboost_spies

            install_xgboost_spies(gpu, monkeypatch)
        if "torch" in sys.modules:
            from support.gpu.tensors import simulate_torch_cuda

            stack.enter_context(simulate_torch_cuda(gpu, monkeypatch))
        yield gpu


def _clear_function_caches():
    """Discard the devices, backends and dispatchers that amlbase's functions have cached."""
    for name, module in list(sys.modules.items()):
        if name.startswith("amlbase."):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear"):
                    value.cache_clear()
