"""Real AMLworld rows from the file to the export to `predict`, on the simulated GPU."""

from contextlib import chdir
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch  # noqa: F401 (only imported libraries are simulated)
import xgboost  # noqa: F401

from support.commands import get_file_overrides, load_arrays, run_command
from support.exports import create_export
from support.gpu import SimulatedGpu, simulate_gpu
from support.gpu_runs import SMALL_NETWORK_OVERRIDES, load_stage_devices

# Each configuration is its overrides of the data, and those of the models.
CONFIGURATIONS = {
    "default": ([], []),
    "release": (["experiment=release"], []),
    "best": (["experiment=best"], []),
    "networks": ([], ["models=[pna,gcpal,fraudgt]"]),
}


@dataclass(frozen=True)
class GpuRun:
    """A completed run with seed 1. `usage` is the state of the simulated GPU just after it."""

    name: str
    directory: Path
    data_overrides: list[str]
    overrides: list[str]
    usage: SimulatedGpu

    @property
    def export_directory(self):
        return self.directory / "out"


def reset_usage(gpu):
    gpu.calls.clear()
    gpu.cugraph_rounds.clear()
    gpu.launch_counts.clear()
    gpu.pool_release_count = 0


def load_matrices(store):
    return load_arrays(store / "matrices", "**/matrix*.npy")


@pytest.fixture(scope="module")
def gpu():
    """One simulated GPU for the whole module, because each new one loads all kernels again."""
    with simulate_gpu() as simulated_gpu:
        yield simulated_gpu


@pytest.fixture(scope="module", params=CONFIGURATIONS)
def gpu_run(request, real_files, gpu, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    experiment_overrides, model_overrides = CONFIGURATIONS[request.param]
    data_overrides = [*get_file_overrides(*real_files), *experiment_overrides]
    overrides = [*data_overrides, *model_overrides, *SMALL_NETWORK_OVERRIDES, "device=cuda", f"store={directory}/store"]
    reset_usage(gpu)
    with chdir(directory):
        create_export(*overrides, "seeds=[1]", "out=out")
    return GpuRun(request.param, directory, data_overrides, overrides, usage=deepcopy(gpu))


def test_only_lightgbm_and_scoring_use_the_cpu(gpu_run):
    stage_devices = load_stage_devices(gpu_run.export_directory)
    cpu_stages = {stage for stage, device in stage_devices.items() if device != "cuda"}
    assert {stage for stage in cpu_stages if "LightGBM" not in stage} == {"score"}


def test_libraries_are_called_on_the_gpu(gpu_run):
    assert gpu_run.usage.get_call_devices("cudf.read_csv") == {"cuda"}
    assert "cuda" in gpu_run.usage.get_call_devices("torch" if gpu_run.name == "networks" else "xgboost.train")
    assert not gpu_run.usage.get_call_devices("xgboost.mismatched_devices")


def test_memory_pool_is_released(gpu_run):
    assert gpu_run.usage.is_pooled
    assert gpu_run.usage.pool_release_count


def test_cugraph_needs_few_rounds(gpu_run):
    assert gpu_run.usage.cugraph_rounds
    assert max(gpu_run.usage.cugraph_rounds) <= 5


def test_features_equal_those_of_the_cpu(gpu_run):
    run_command("features", *gpu_run.data_overrides, "device=cpu", "store=store", "out=features")
    actual = load_matrices(gpu_run.directory / "store")
    expected = load_matrices(Path("store"))
    assert expected.keys() <= actual.keys()
    for name, expected_matrix in expected.items():
        np.testing.assert_array_equal(actual[name], expected_matrix, err_msg=name)


def test_second_seed_reuses_features_on_the_gpu(gpu_run, gpu):
    reset_usage(gpu)
    create_export(*gpu_run.overrides, "seeds=[2]", "out=out")
    assert gpu.launch_counts
    assert "find_cycles" not in gpu.launch_counts
    assert list(load_stage_devices("out").values()) == list(load_stage_devices(gpu_run.export_directory).values())
    assert not gpu.get_call_devices("xgboost.mismatched_devices")


def test_predictions_equal_those_of_the_cpu(gpu_run, gpu, real_files):
    transactions_path, _ = real_files
    reset_usage(gpu)
    for device in ("cuda", "cpu"):
        overrides = [f"out={gpu_run.export_directory}", f"input={transactions_path}", f"device={device}"]
        run_command("predict", *overrides, f"to={device}.parquet")
    actual = pd.read_parquet("cuda.parquet")
    assert "find_cycles" in gpu.launch_counts
    assert actual.flag.any()
    np.testing.assert_allclose(actual.probability, pd.read_parquet("cpu.parquet").probability, atol=1e-5)
    assert not gpu.get_call_devices("xgboost.mismatched_devices")
