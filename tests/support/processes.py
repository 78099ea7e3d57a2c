"""Run Python code in a fresh interpreter."""

import os
import subprocess
import sys
from pathlib import Path

TESTS_DIRECTORY = Path(__file__).parents[1]


def run_in_subprocess(code, *import_directories, **variables):
    """Return what `code` prints, with `variables` in its environment. It can import `support` too."""
    search_path = [*import_directories, TESTS_DIRECTORY, os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, search_path))
    process = subprocess.run([sys.executable, "-B", "-c", code], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-3_000:]
    return process.stdout.strip()
