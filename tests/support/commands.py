"""Run amlbase commands from tests, with models that train in a fraction of a second."""

import io
import json
import re
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amlbase.train.cli import main
from amlbase.train.cli.registry import COMMANDS
from amlbase.train.config.schema import get_key_defaults

BOOSTER_OVERRIDES = ("rounds=12", "typology.rounds=3")
NETWORK_OVERRIDES = (
    "schedule.epochs=2",
    "schedule.min_steps=4",
    "schedule.draws_per_illicit_row=0.1",
    "schedule.batch_size=64",
    "typology.rounds=3",
)
FAST_OVERRIDES = [
    *(f"{model}.{override}" for model in ("lightgbm", "xgboost", "stacked") for override in BOOSTER_OVERRIDES),
    *(f"{model}.{override}" for model in ("pna", "gin", "gcpal", "fraudgt") for override in NETWORK_OVERRIDES),
    "gcpal.pretraining.steps=2",
    "gcpal.pretraining.rows_per_step=128",
    "threads=1",
    "device=cpu",
    "references=false",
]
FOUR_MODELS = "models=[lightgbm,xgboost,pna,gcpal]"


class CommandOutput(NamedTuple):
    directory: Path  # the command's working directory
    exit_status: int
    stdout: str
    stderr: str


def filter_overrides(command, overrides):
    """Return the `overrides` whose keys `command` accepts."""
    keys = get_key_defaults(COMMANDS[command].import_config_class())
    return [override for override in overrides if re.split("[.=]", override)[0] in keys]


def get_file_overrides(transactions_path, patterns_path=None):
    pattern_overrides = [f"dataset.patterns={patterns_path}"] if patterns_path else []
    return ["dataset=file", f"dataset.path={transactions_path}", *pattern_overrides]


def _build_arguments(command, arguments):
    """Put options such as -m first, and FAST_OVERRIDES before the caller's overrides, which take precedence."""
    arguments = list(map(str, arguments))
    options = [argument for argument in arguments if argument.startswith("-")]
    overrides = [argument for argument in arguments if argument not in options]
    return [command, *options, *filter_overrides(command, FAST_OVERRIDES), *overrides]


def run_command(command, *arguments):
    assert main(_build_arguments(command, arguments)) == 0


def capture_command(directory, command, *arguments):
    """Run `command` in `directory` without `capsys` and `monkeypatch`, which module-scoped fixtures cannot use."""
    with chdir(directory), redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        exit_status = main([command, *arguments])
    return CommandOutput(directory, exit_status, stdout.getvalue(), stderr.getvalue())


def run_in_directory(directory, command, *arguments, use_fast_settings=True):
    """Return the output of `command`, which must succeed. `use_fast_settings` adds FAST_OVERRIDES."""
    command_line = _build_arguments(command, arguments) if use_fast_settings else [command, *arguments]
    output = capture_command(directory, *command_line)
    assert output.exit_status == 0, output.stderr
    return output


def run_expecting_error(capsys, command, *arguments):
    """Return the error line with which `command` fails."""
    capsys.readouterr()
    assert main(_build_arguments(command, arguments)) != 0
    last_line = capsys.readouterr().err.splitlines()[-1]
    assert last_line.startswith("error: ")
    return last_line


def start_command(command, *arguments, program=("-m", "amlbase.train.cli"), **popen_options):
    """Return a subprocess that runs `command`. `program` holds the Python interpreter's arguments."""
    command_line = [sys.executable, *program, *_build_arguments(command, arguments)]
    return subprocess.Popen(command_line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **popen_options)


def wait_for_output(process):
    """Return the output of `process`, which must succeed."""
    output, _ = process.communicate()
    assert process.returncode == 0, output[-3_000:]
    return output


def load_arrays(directory, pattern="**/*.npy"):
    """Return the arrays that match `pattern`, by their path relative to `directory`."""
    arrays = {path.relative_to(directory).as_posix(): np.load(path) for path in directory.glob(pattern)}
    assert arrays
    return arrays


def assert_same_arrays(actual, expected):
    assert actual.keys() == expected.keys()
    for name, expected_array in expected.items():
        np.testing.assert_array_equal(actual[name], expected_array, err_msg=name, strict=True)


def load_results(directory):
    """Return the first dataset of a report's results.json, with `models` keyed by title."""
    results = json.loads((directory / "results.json").read_text())["datasets"][0]
    return results | {"models": {model["model"]: model for model in results["models"]}}
