"""Check and time everything on a GPU that the installed packages allow, with one process per step.

The exit status is 0 if all steps passed, 1 if a step failed, and 3 if none failed but something was skipped.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from amlbase.core.backend import count_usable_cores, get_cuda_unavailable_reason, get_gpu_name
from amlbase.core.versions import GPU_LIBRARIES, LIBRARIES, get_library_versions
from bench import gpu_steps
from bench.gpu_steps import Step
from bench.input_files import InputFiles
from bench.measure import HI_SMALL_ROWS

GROUPS = ("gfp", "tests", "networks", "demo", "real", "hi-small")
REQUIRED_OPTIONS = {"real": "--real CSV PATTERNS", "hi-small": "--data-dir DIRECTORY"}  # by group
RAPIDS_USES = {"cudf": "reading on the GPU", "pylibcugraph": "cuGraph's components"}  # by module
SHARED_FILES = ("amlworld/HI-Small_illicit_subgraph_36595.csv", "amlworld/HI-Small_Patterns.txt")
STEP_TIMEOUT_SECONDS = 570
MAX_REPORT_LINES_PER_STEP = 12
EXIT_FAILED = 1
EXIT_SKIPPED = 3


class StepResult(NamedTuple):
    """Whether a step passed, and its lines of the report."""

    has_passed: bool
    report_lines: list[str]


def parse_options() -> argparse.Namespace:
    """Return the command-line options. Exit with the usage if a group is unknown."""
    parser = argparse.ArgumentParser(description=__doc__, prog="scripts/gpu")
    parser.add_argument("groups", nargs="*", default=GROUPS, help=f"by default all: {' '.join(GROUPS)}")
    parser.add_argument("--rows", type=int, default=HI_SMALL_ROWS, help="the size of the demo dataset")
    parser.add_argument("--real", nargs=2, type=Path, metavar=("CSV", "PATTERNS"), help="real AMLworld files")
    parser.add_argument("--data-dir", type=Path, help="a directory with the full HI-Small files")
    parser.add_argument("--coreset", type=Path, help="a copy of the released coreset, for a machine that is offline")
    options = parser.parse_args()
    if unknown_groups := set(options.groups) - set(GROUPS):
        parser.error(f"{min(unknown_groups)} is not one of {', '.join(GROUPS)}")
    return options


def create_steps(options: argparse.Namespace) -> dict[str, list[Step]]:
    """Return the steps of each selected group. A group has none if its option in REQUIRED_OPTIONS is missing."""
    real_paths = options.real
    if not real_paths and os.environ.get("AMLBASE_SHARED"):
        real_paths = [Path(os.environ["AMLBASE_SHARED"], name) for name in SHARED_FILES]
    steps = {
        "gfp": gpu_steps.create_gfp_steps(options.rows),
        "tests": gpu_steps.create_test_steps(),
        "networks": gpu_steps.create_network_steps(options.rows),
        "demo": gpu_steps.create_demo_steps(options.rows),
        "real": gpu_steps.create_job_steps(InputFiles(*map(Path.resolve, real_paths)), "real") if real_paths else [],
        "hi-small": gpu_steps.create_hi_small_steps(options.data_dir, options.coreset) if options.data_dir else [],
    }
    return {group: steps[group] for group in GROUPS if group in options.groups}


def run_step(title: str, step: Step, working_directory: str) -> StepResult:
    """Run `step` in a new process, and print its output."""
    print(f"== {title}")
    command = [sys.executable, "-m", step.module, *step.arguments]
    start_time = time.perf_counter()
    try:
        process = subprocess.run(
            command, cwd=working_directory, capture_output=True, text=True, timeout=STEP_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired:
        return StepResult(False, [f"FAILED {title}: timed out after {STEP_TIMEOUT_SECONDS} s"])
    print(process.stderr + process.stdout, end="")
    has_passed = process.returncode == 0
    output = process.stdout if has_passed else process.stdout + process.stderr
    lines = [line for line in output.splitlines() if line.strip()]
    if has_passed and step.module == gpu_steps.CLI_MODULE:  # the ensemble's row summarizes a command's tables
        lines = [line for line in lines if line.startswith("ensemble")][:1]
    heading = f"{'ok' if has_passed else 'FAILED'} {title}: {time.perf_counter() - start_time:.1f} s"
    return StepResult(has_passed, [heading, *(f"    {line}" for line in lines[-MAX_REPORT_LINES_PER_STEP:])])


def run_steps(steps_by_group: dict[str, list[Step]]) -> int:
    """Run every step whose modules are installed, print the report, and return the exit status."""
    versions = get_library_versions(LIBRARIES + GPU_LIBRARIES)
    report = [
        f"{get_gpu_name()}, {count_usable_cores()} cores",
        ", ".join(f"{name} {version}" for name, version in versions.items()),
    ]
    skipped = [f"{group}: needs {REQUIRED_OPTIONS[group]}" for group, steps in steps_by_group.items() if not steps]
    skipped += [f"{use}: needs {module}" for module, use in RAPIDS_USES.items() if not find_spec(module)]
    has_failed = False
    with tempfile.TemporaryDirectory() as working_directory:
        for group, steps in steps_by_group.items():
            for step in steps:
                title = f"{group}, {step.name}"
                if missing_modules := [module for module in step.required_modules if not find_spec(module)]:
                    skipped.append(f"{title}: needs {', '.join(missing_modules)}")
                    continue
                result = run_step(title, step, working_directory)
                has_failed |= not result.has_passed
                report += result.report_lines
    print("== report", *report, *(f"SKIPPED {line}" for line in skipped), sep="\n")
    if has_failed:
        return EXIT_FAILED
    return EXIT_SKIPPED if skipped else 0


def main() -> None:
    options = parse_options()
    if reason := get_cuda_unavailable_reason():
        raise SystemExit(f"scripts/gpu cannot run: {reason}")
    raise SystemExit(run_steps(create_steps(options)))


if __name__ == "__main__":
    main()
