"""The `doctor` command: which device each stage will use and why, and whether the GPU agrees with the CPU."""

import platform
from dataclasses import dataclass
from importlib.util import find_spec

from amlbase.core.backend import Device, DeviceChoice, choose_device, count_usable_cores, translate_gpu_errors
from amlbase.core.backend.device import MIN_GPU_ROWS
from amlbase.core.errors import AmlbaseError
from amlbase.core.versions import GPU_LIBRARIES, LIBRARIES, get_library_versions
from amlbase.models import MODELS
from amlbase.train.config.schema import CommandConfig
from amlbase.train.stages.gpu_check import compare_with_cpu, get_gpu_name

RAPIDS_PACKAGE_BY_STAGE = {"reading": "cudf", "components": "pylibcugraph"}


@dataclass(frozen=True)
class DoctorConfig(CommandConfig):
    """The keys of `doctor`.

    Attributes:
        device: The `device` setting to diagnose.
    """

    device: Device = "auto"


@dataclass(frozen=True)
class Diagnosis:
    lines: list[str]

    def format_summary(self) -> str:
        return "\n".join(self.lines)


def diagnose_environment(config: DoctorConfig) -> Diagnosis:
    """Return the library versions and each stage's device. Raise AmlbaseError if the GPU disagrees with the CPU."""
    kernel_choice = choose_device(config.device)
    lines = _describe_installation()
    for stage, package in RAPIDS_PACKAGE_BY_STAGE.items():
        is_missing = kernel_choice.device == "cuda" and find_spec(package) is None
        choice = DeviceChoice("cpu", f"{package} is not installed") if is_missing else kernel_choice
        lines.append(_format_choice(stage, choice))
    lines.append(_format_choice("features", kernel_choice))
    lines += [_describe_model_device(name, config.device) for name in MODELS]
    if kernel_choice.device == "cpu":
        return Diagnosis([*lines, "comparison with the CPU: skipped, since the GPU is not used"])
    if config.device == "auto":
        lines.append(f"device=auto keeps inputs of under {MIN_GPU_ROWS:,} rows on the CPU")
    try:
        with translate_gpu_errors("cuda", "comparing it with the CPU"):
            lines.append(f"gpu: {get_gpu_name()}")
            return Diagnosis(lines + compare_with_cpu("cuda"))
    except AmlbaseError as error:  # a bug report needs the other lines too
        raise AmlbaseError("\n".join([str(error), *lines])) from error


def _describe_installation() -> list[str]:
    versions = get_library_versions(LIBRARIES + GPU_LIBRARIES)
    lines = [f"platform: {platform.platform()}, {count_usable_cores()} cores"]
    lines += [f"{name}: {version}" for name, version in versions.items()]
    if {"nvidia-nccl-cu12", "nvidia-nccl-cu13"} <= versions.keys():
        lines.append(
            "Two NCCL wheels write the same files. To keep torch's: pip uninstall nvidia-nccl-cu12 && "
            f"pip install --force-reinstall --no-deps nvidia-nccl-cu13=={versions['nvidia-nccl-cu13']}"
        )
    return lines


def _describe_model_device(name: str, requested_device: str) -> str:
    model = MODELS[name]()
    try:
        choice = choose_device(requested_device, None, model.why_no_gpu, not model.traits.requires_requested_gpu)
    except (AmlbaseError, ImportError) as error:
        return f"{name}: unavailable ({error})"
    return _format_choice(name, choice)


def _format_choice(stage: str, choice: DeviceChoice) -> str:
    return f"{stage}: {choice.device} ({choice.reason})"
