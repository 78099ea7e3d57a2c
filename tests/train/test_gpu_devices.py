"""The device that each stage gets, the check of a new GPU, and one complete run on a real GPU."""

import uuid

import pandas as pd
import pytest
import torch  # noqa: F401 (only imported libraries are simulated)
import xgboost  # noqa: F401

from amlbase.core.errors import AmlbaseError
from amlbase.train.commands.doctor import DoctorConfig, diagnose_environment
from amlbase.train.stages import gpu_check
from support.commands import FOUR_MODELS, run_command, run_expecting_error
from support.exports import create_export
from support.gpu import driver
from support.gpu_runs import SMALL_NETWORK_OVERRIDES, load_stage_devices


@pytest.fixture
def overrides(demo_files):
    return [*demo_files.overrides, "store=store", "device=cuda", "seeds=[1]"]


def predict_on_gpu(demo_files):
    run_command("predict", "out=out", f"input={demo_files.transactions}", "device=cuda", "to=scores.parquet")
    return pd.read_parquet("scores.parquet")


def test_predict_on_gpu_explains_flagged_rows(demo_files, overrides, gpu):
    create_export(*overrides, "models=[xgboost]", "out=out")
    alerts = predict_on_gpu(demo_files).query("flag == 1")
    assert len(alerts)
    assert alerts.signal_1.notna().all()


def test_torch_without_cuda_leaves_features_on_gpu(overrides, gpu, monkeypatch):
    gpu.torch_has_cuda = False
    monkeypatch.setattr("amlbase.core.backend.device.MIN_GPU_ROWS", 0)
    create_export(*overrides, *SMALL_NETWORK_OVERRIDES, "device=auto", "models=[gcpal]", "out=out")
    stage_devices = load_stage_devices("out")
    assert stage_devices["features: gfp"] == "cuda"
    assert stage_devices["GCPAL+GFP seed 1"] == "cpu"


def test_cached_matrix_is_binned_on_gpu(overrides, gpu):
    def record_binning_devices(seed):
        gpu.calls.clear()
        create_export(*overrides, "models=[xgboost]", f"seeds=[{seed}]", f"out=seed-{seed}")
        return [call.device for call in gpu.calls if call.name == "xgboost.QuantileDMatrix"]

    uncached_devices = record_binning_devices(seed=1)
    assert "cuda" in uncached_devices
    assert record_binning_devices(seed=2) == uncached_devices


def test_xgboost_too_new_for_driver_trains_on_cpu(overrides, gpu):
    gpu.driver_cuda = 12
    gpu.xgboost_cuda = 13
    create_export(*overrides, "experiment=release", "out=out")
    assert load_stage_devices("out")["XGBoost+GFP seed 1"] == "cpu"


def test_doctor_names_xgboost_build_for_driver(gpu, monkeypatch):
    gpu.driver_cuda = 12
    gpu.xgboost_cuda = 13
    monkeypatch.setattr("amlbase.train.commands.doctor.compare_with_cpu", lambda device: [])
    assert "xgboost-cu12" in diagnose_environment(DoctorConfig()).format_summary()


def test_auto_keeps_small_file_on_cpu(overrides, gpu):
    create_export(*overrides, "device=auto", "out=out")
    assert set(load_stage_devices("out").values()) == {"cpu"}
    assert not gpu.launch_counts
    assert not gpu.bytes_to_device


def test_out_of_memory_error_suggests_cpu(overrides, gpu, capsys):
    gpu.free_bytes = 1_000
    message = run_expecting_error(capsys, "run", *overrides, "out=out")
    assert "ran out of memory" in message
    assert "device=cpu" in message


def test_first_use_check_detects_mismatch(gpu, monkeypatch):
    real_execute_kernel = driver.execute_kernel

    def skip_cycle_kernel(kernel, *arguments):
        if kernel.__name__ != "find_cycles":
            real_execute_kernel(kernel, *arguments)

    monkeypatch.setattr(driver, "execute_kernel", skip_cycle_kernel)
    monkeypatch.setattr(gpu_check, "get_gpu_name", lambda: uuid.uuid4().hex)  # a GPU without a recorded check
    with pytest.raises(AmlbaseError, match="disagree on the column temporal_cycle"):
        gpu_check.check_gpu_once("gfp")


def test_passed_first_use_check_is_not_repeated(gpu):
    gpu_check.check_gpu_once("gfp")
    gpu_check.check_gpu_once.cache_clear()  # as in a new process
    gpu.launch_counts.clear()
    gpu_check.check_gpu_once("gfp")
    assert not gpu.launch_counts


def test_doctor_reports_each_stages_device(device, capsys):
    run_command("doctor", f"device={device}")
    output = capsys.readouterr().out
    assert all(f"{stage}: {device} (" in output for stage in ("features", "xgboost", "pna"))
    assert ("view=published: agrees" in output) == (device == "cuda")


@pytest.mark.gpu
def test_complete_run_on_real_gpu(demo_files, overrides):
    run_command("run", *overrides, FOUR_MODELS, "out=out")
    stage_devices = load_stage_devices("out")
    stages = ["features: gfp", "XGBoost+GFP seed 1", "PNA seed 1", "GCPAL+GFP seed 1"]
    assert {stage_devices[stage] for stage in stages} == {"cuda"}
    assert predict_on_gpu(demo_files).flag.any()
