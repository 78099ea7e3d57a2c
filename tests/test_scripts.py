"""The extras that the scripts install, and the report of scripts/gpu."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.gpu import find_missing_packages
from support.processes import run_in_subprocess

ROOT = Path(__file__).parents[1]
# A sitecustomize module, which gives every Python process a driver library of this CUDA version.
FAKE_DRIVER_SOURCE = """
import ctypes
class FakeDriver:
    def __init__(self, name): pass
    def cuDriverGetVersion(self, pointer):
        pointer._obj.value = {cuda_version} * 1_000 + 40
        return 0
ctypes.CDLL = FakeDriver
"""
# An interpreter for scripts/gpu. It runs `-m MODULE` on the simulated GPU, and the steps in STEP_STUB_SOURCE.
SIMULATED_PYTHON_SOURCE = """#!{python}
import runpy, sys
from support.gpu import simulate_gpu
del sys.argv[:2]
with simulate_gpu():
    sys.modules.update(dict.fromkeys({absent_modules}))
    sys.executable = {step_stub!r}
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
"""
STEP_STUB_SOURCE = """#!/bin/sh
echo "module $2"
if [ "$3" = "{failing_argument}" ]; then echo "the step's error" >&2; exit 1; fi
"""
# A plain CUDA image has none of these.
JOB_MODULES = [
    "hydra",
    "omegaconf",
    "lightgbm",
    "xgboost",
    "skops",
    "optuna",
    "kagglehub",
    "python_calamine",
]


def write_executable(path, source):
    path.write_text(source)
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def run_shell(tmp_path):
    """A function that runs a command after environment.sh, in a copy of the project without a .venv."""
    shutil.copytree(ROOT / "conf/experiment", tmp_path / "conf/experiment")
    for name in ("scripts/environment.sh", "core/backend/hardware.py"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(ROOT / name, tmp_path / name)

    def run_command(command, cuda_version=None):
        """Return the command's output on a machine with a driver of `cuda_version`, or without a GPU."""
        write_executable(tmp_path / "nvidia-smi", "#!/bin/sh\n" + ("echo GPU-0" if cuda_version else "exit 6"))
        (tmp_path / "sitecustomize.py").write_text(FAKE_DRIVER_SOURCE.format(cuda_version=cuda_version or 13))
        environment = os.environ | {
            "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
            "PYTHON": sys.executable,
            "PYTHONPATH": str(tmp_path),
        }
        script = f"set -euo pipefail; source {tmp_path}/scripts/environment.sh; {command}"
        return subprocess.check_output(["bash", "-c", script], env=environment, text=True).strip()

    return run_command


def run_gpu_script(directory, *groups, absent_modules=(), failing_argument="none"):
    """Run scripts/gpu with a stub in place of each step, and return its exit status and its report.

    The stub prints the step's module, and fails if the step's first argument is `failing_argument`.
    """
    if missing_packages := find_missing_packages():
        pytest.skip(f"the simulated GPU needs {' and '.join(missing_packages)}")
    step_stub = write_executable(directory / "step", STEP_STUB_SOURCE.format(failing_argument=failing_argument))
    source = SIMULATED_PYTHON_SOURCE.format(python=sys.executable, absent_modules=absent_modules, step_stub=step_stub)
    environment = os.environ | {
        "PYTHON": write_executable(directory / "python", source),
        "PYTHONPATH": str(ROOT / "tests"),
        "AMLBASE_SHARED": "",
    }
    process = subprocess.run([ROOT / "scripts/gpu", *groups], env=environment, capture_output=True, text=True)
    _, _, report = process.stdout.partition("== report\n")
    assert report.startswith("Simulated GPU"), process.stderr
    return process.returncode, report


@pytest.fixture(scope="module")
def passing_gpu_run(tmp_path_factory):
    """The exit status and the report of the groups `gfp` and `networks` without JOB_MODULES."""
    return run_gpu_script(tmp_path_factory.mktemp("gpu"), "gfp", "networks", absent_modules=JOB_MODULES)


@pytest.mark.parametrize(
    ("arguments", "cuda_version", "expected"),
    [
        ("", None, ""),
        ("dataset.path=/data/gin/margins.csv experiment=release", None, ""),
        ("model=gin", None, "gnn"),
        ("model=fraudgt", None, "gnn"),
        ("experiment=networks", None, "gnn"),
        ("'models=[xgboost,gcpal]'", 13, "cuda13,gnn"),
        ("-m experiment=paper,table", None, "gnn"),
        ("experiment=release_full", 12, "cuda12,gnn"),
        ("", 12, "cuda12,rapids12"),
        ("", 13, "cuda13"),
    ],
)
def test_run_selects_extras_for_driver_and_models(arguments, cuda_version, expected, run_shell):
    assert run_shell(f"get_run_extras {arguments}", cuda_version) == expected


@pytest.mark.parametrize(
    ("distributions", "expected_pip_calls"),
    [
        (["nvidia_nccl_cu12-2.32.7"], []),
        (
            ["nvidia_nccl_cu12-2.32.7", "nvidia_nccl_cu13-2.30.7"],
            [
                "uninstall --quiet --yes nvidia-nccl-cu12",
                "install --quiet --force-reinstall --no-deps nvidia-nccl-cu13==2.30.7",
            ],
        ),
    ],
)
def test_cuda_12_nccl_is_removed_only_if_duplicate(distributions, expected_pip_calls, run_shell, tmp_path):
    for distribution in distributions:
        (tmp_path / f".venv/lib/python3.11/site-packages/{distribution}.dist-info").mkdir(parents=True)
    pip_stub = 'run_pip() { [ "$1" = show ] && echo "Version: 2.30.7" || echo "$@"; }'
    assert run_shell(f"{pip_stub}; remove_duplicate_nccl").splitlines() == expected_pip_calls


@pytest.mark.simulated_gpu
def test_gpu_script_exits_with_0_if_all_steps_pass(passing_gpu_run):
    exit_status, report = passing_gpu_run
    assert exit_status == 0
    assert "ok gfp, agreement with the CPU: " in report


@pytest.mark.simulated_gpu
def test_gpu_script_exits_with_3_if_a_step_is_skipped(tmp_path):
    exit_status, report = run_gpu_script(tmp_path, "gfp", "networks", absent_modules=["torch"])
    assert exit_status == 3
    assert "SKIPPED networks, graphs: needs torch" in report


@pytest.mark.simulated_gpu
def test_gpu_script_exits_with_1_if_a_step_fails(tmp_path):
    exit_status, report = run_gpu_script(tmp_path, "gfp", "real", failing_argument="agreement")
    assert exit_status == 1
    assert "the step's error" in report
    assert "ok gfp, a second process: " in report
    assert "SKIPPED real: needs --real CSV PATTERNS" in report


@pytest.mark.simulated_gpu
@pytest.mark.parametrize(("group", "absent_modules"), [("gfp", [*JOB_MODULES, "msgspec"]), ("networks", JOB_MODULES)])
def test_steps_import_on_plain_cuda_image(group, absent_modules, passing_gpu_run):
    _, report = passing_gpu_run
    (step_module,) = set(re.findall(rf"ok {group}, .*\n +module (\S+)", report))
    code = f"import sys; sys.modules.update(dict.fromkeys({absent_modules})); import {step_module}"
    run_in_subprocess(code, ROOT / "scripts")
