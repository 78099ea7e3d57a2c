"""The work that a GPU would get, counted on the simulated GPU. None of these numbers is a time on a GPU.

gpu_work tasks    per kernel, the largest number of rows that one task handles; and cuGraph's rounds
gpu_work host     the host's CPU time from the input arrays to the features on the GPU
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest import mock

from amlbase.core.backend.cuda import CudaBackend
from amlbase.ledger import Ledger, read_ledger
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job
from bench.gfp_on_gpu import prepare_family_call
from bench.input_files import DEMO_SEED
from bench.loop_counts import LoopCounter
from bench.measure import HI_SMALL_ROWS
from support.gpu import driver, fake_cupy, rapids, simulate_gpu
from support.model_inputs import create_model, prepare_training_data

FAMILIES_BY_VIEW = {"past": ("gfp", "raw", "history", "habits", "peers"), "published": ("gfp", "raw")}
SHORT_SCHEDULE = {"schedule": {"epochs": 1, "min_steps": 2, "draws_per_illicit_row": 0.01}}
MODEL_OVERRIDES = {
    "xgboost": {"rounds": 5},
    "pna": SHORT_SCHEDULE,
    "gin": SHORT_SCHEDULE | {"mega": True, "reverse": True, "edge_updates": True},
    "fraudgt": SHORT_SCHEDULE,
    "gcpal": SHORT_SCHEDULE | {"pretraining": {"steps": 1}},
}
# The functions of the simulation that do the work of a GPU, by owner.
DEVICE_FUNCTIONS = {
    fake_cupy: ("_call_numpy", "_copy_to_device", "_call_function"),
    fake_cupy.DeviceArray: ("get", "__getitem__", "__setitem__"),
    driver: ("execute_kernel", "to_cpu_argument"),
    rapids: ("label_components_like_cugraph",),
}
WARM_UP_ROW_COUNT = 30_000


class CpuTimer:
    """Accumulates in `seconds` the CPU time of the functions that it wraps. A nested call is counted once."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._depth = 0

    def wrap_function(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that calls `function` and adds its time to `seconds`."""

        def call_with_timer(*args: Any, **kwargs: Any) -> Any:
            self._depth += 1
            start_time = time.process_time()
            try:
                return function(*args, **kwargs)
            finally:
                self._depth -= 1
                if self._depth == 0:
                    self.seconds += time.process_time() - start_time

        return call_with_timer

    def patch_attribute(self, owner: Any, name: str) -> Any:
        """Return a context in which the function `name` of a class or module is wrapped."""
        return mock.patch.object(owner, name, self.wrap_function(getattr(owner, name)))


def iterate_family_calls(ledger: Ledger) -> Iterator[tuple[str, Callable[[], None]]]:
    """Yield a title and a function that computes the features on the GPU, for each family and view."""
    for view, names in FAMILIES_BY_VIEW.items():
        for name in names:
            yield f"{name}, view={view}", prepare_family_call(name, view, ledger.transactions, "cuda")


def launch_model_kernels(ledger: Ledger) -> None:
    """Train and run each model for a few steps. torch and XGBoost must be imported before the simulation starts."""
    data = prepare_training_data(ledger, device="cuda")
    for name, overrides in MODEL_OVERRIDES.items():
        model = create_model(name, Job(1, "cuda", kernel_device="cuda"), **overrides)
        model.fit(data)
        model.predict(data, slice(len(data) - 100, len(data)))


def report_task_sizes(ledger: Ledger, include_models: bool) -> None:
    """Print cuGraph's rounds per family, and each kernel's longest loop within one task."""
    counter = LoopCounter()
    with simulate_gpu() as gpu, mock.patch.object(driver, "execute_kernel", counter.execute_kernel):
        for title, compute_family in iterate_family_calls(ledger):
            gpu.cugraph_rounds.clear()
            compute_family()
            print(f"{title}: cuGraph's rounds {gpu.cugraph_rounds}", flush=True)
        if include_models:
            launch_model_kernels(ledger)
    for kernel_name, count in sorted(counter.max_counts.items(), key=lambda item: item[1], reverse=True):
        print(f"{kernel_name:36}{count.iteration_count:9,}  {count.location}")


def report_host_time(ledger: Ledger) -> None:
    """Print each family's CPU time outside the simulated device, and its launches, synchronizations and copies.

    Launches use the real dispatcher and are timed separately, since they overlap a GPU's work. Copies are not timed.
    """
    device_timer = CpuTimer()
    launch_timer = CpuTimer()
    with ExitStack() as stack:
        stack.enter_context(launch_timer.patch_attribute(CudaBackend, "launch_kernel"))
        gpu = stack.enter_context(simulate_gpu())
        for owner, names in DEVICE_FUNCTIONS.items():
            for name in names:
                stack.enter_context(device_timer.patch_attribute(owner, name))
        free_array = device_timer.wrap_function(lambda array: vars(array).clear())
        stack.enter_context(mock.patch.object(fake_cupy.DeviceArray, "__del__", free_array, create=True))
        for _, compute_family in iterate_family_calls(generate_demo_ledger(WARM_UP_ROW_COUNT)):  # loads the kernels
            compute_family()
        for title, compute_family in iterate_family_calls(ledger):
            gpu.launch_counts.clear()
            gpu.sync_count = gpu.bytes_to_device = gpu.bytes_to_host = 0
            device_timer.seconds = launch_timer.seconds = 0.0
            start_time = time.process_time()
            compute_family()
            host_seconds = time.process_time() - start_time - device_timer.seconds - launch_timer.seconds
            print(
                f"{title:24}{host_seconds:.3f} s on the host and {launch_timer.seconds:.3f} s for "
                f"{gpu.launch_counts.total()} launches; {gpu.sync_count} syncs, "
                f"{gpu.bytes_to_device / 1e6:.0f} MB to the device, {gpu.bytes_to_host / 1e6:.0f} MB to the host",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measurement", choices=["tasks", "host"])
    parser.add_argument("--rows", type=int, default=HI_SMALL_ROWS, help="the size of the demo dataset")
    parser.add_argument("--real", type=Path, help="a transactions file to use instead of the demo dataset")
    parser.add_argument("--models", action="store_true", help="for `tasks`: include the kernels of the models")
    options = parser.parse_args()
    if options.models:
        import torch  # noqa: F401
        import xgboost  # noqa: F401
    ledger = read_ledger(options.real) if options.real else generate_demo_ledger(options.rows, seed=DEMO_SEED)
    if options.measurement == "tasks":
        report_task_sizes(ledger, options.models)
    else:
        report_host_time(ledger)


if __name__ == "__main__":
    main()
