"""Detecting and choosing a device, and the messages for a GPU's errors."""

import pytest
import torch

from amlbase.core.backend import choose_device, get_driver_cuda_version, get_gpu_count, translate_gpu_errors
from amlbase.core.backend.device import MIN_GPU_ROWS
from amlbase.core.backend.hardware import list_visible_gpus
from amlbase.core.errors import AmlbaseError
from amlbase.features import gfp_signals

requires_no_gpu = pytest.mark.skipif(get_gpu_count() > 0, reason="there is a GPU")


def report_no_build():
    return "no build"


@requires_no_gpu
def test_auto_without_gpu_chooses_cpu():
    assert choose_device("auto") == ("cpu", "there is no NVIDIA GPU")


@requires_no_gpu
def test_cuda_without_gpu_raises():
    with pytest.raises(AmlbaseError, match="device=cuda cannot be used"):
        gfp_signals([0], [1], [0], [1], device="cuda")


@pytest.mark.parametrize(
    ("requested_device", "row_count", "expected"),
    [
        ("auto", MIN_GPU_ROWS - 1, "cpu"),
        ("auto", MIN_GPU_ROWS, "cuda"),
        ("cuda", 1, "cuda"),
        ("cpu", MIN_GPU_ROWS, "cpu"),
    ],
)
def test_only_auto_depends_on_row_count(requested_device, row_count, expected, gpu):
    assert choose_device(requested_device, row_count).device == expected


def test_driver_reports_cuda_version(gpu):
    assert get_driver_cuda_version() == (13, 0)


@pytest.mark.parametrize(("visible_devices", "expected"), [("2,3", ["2", "3"]), ("", [])])
def test_visible_gpus_follow_environment(visible_devices, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert list_visible_gpus() == expected


def test_unusable_gpu_falls_back_to_cpu(gpu):
    assert choose_device("auto", get_unavailable_reason=report_no_build) == ("cpu", "no build")
    assert choose_device("cuda", get_unavailable_reason=report_no_build, is_gpu_optional=True) == ("cpu", "no build")


def test_unusable_gpu_raises_if_required(gpu):
    with pytest.raises(AmlbaseError, match="device=cuda cannot be used: no build"):
        choose_device("cuda", get_unavailable_reason=report_no_build)


def test_gpu_stage_releases_pooled_memory(gpu):
    with translate_gpu_errors("cuda", "sorting"):
        assert gpu.pool_release_count == 1


def test_out_of_memory_error_suggests_cpu(gpu):
    gpu.free_bytes = 100
    expected_message = r"^The GPU ran out of memory while sorting\. Use device=cpu"
    with pytest.raises(AmlbaseError, match=expected_message), translate_gpu_errors("cuda", "sorting"):
        gpu.backend.xp.zeros(1_000)
    assert gpu.pool_release_count == 1


@pytest.mark.parametrize(
    ("error", "device", "expected_type"),
    [
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB"), "cuda", AmlbaseError),
        (RuntimeError("CUDA error: an illegal memory access was encountered\nMore lines"), "cuda", AmlbaseError),
        (ValueError("[10:00:00] /src/common/device_vector.cu:23: Memory allocation error"), "cuda", AmlbaseError),
        (KeyError("a bug in amlbase"), "cuda", KeyError),
        (RuntimeError("CUDA error"), "cpu", RuntimeError),
    ],
)
def test_only_gpu_library_errors_are_translated(error, device, expected_type, gpu):
    with pytest.raises(expected_type) as error_info, translate_gpu_errors(device, "training"):
        raise error
    assert "\n" not in str(error_info.value)
