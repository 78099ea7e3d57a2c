"""Measuring the time and peak memory of calls and commands."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

HI_SMALL_ROWS = 5_078_345
REPEAT_COUNT = 3
# A child's peak memory starts at its parent's size, so a small intermediate process starts and measures the command.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class ResourceUsage(NamedTuple):
    """The wall-clock time and the peak resident memory of a process."""

    seconds: float
    peak_gb: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak_gb:.2f} GB"


def time_call(function: Callable[[], Any], repeat_count: int = 1) -> tuple[float, Any]:
    """Call `function` `repeat_count` times, and return the shortest wall-clock time in seconds and the last result."""
    min_seconds = float("inf")
    for _ in range(repeat_count):
        result = None  # otherwise two results would be in memory at once
        start_time = time.perf_counter()
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start_time)
    return min_seconds, result


def measure_command(working_directory: Path, *arguments: str, **environment: str) -> ResourceUsage:
    """Run `amlbase` with `arguments` and additional environment variables. Exit with its output if it fails."""
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, sys.executable, "-m", "amlbase.train.cli", *arguments]
    environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
    seconds, process = time_call(
        partial(
            subprocess.run, command, cwd=working_directory, env=os.environ | environment, capture_output=True, text=True
        )
    )
    if process.returncode:
        raise SystemExit(process.stderr)
    return ResourceUsage(seconds, peak_gb=int(process.stdout) * 1024 / 1e9)
