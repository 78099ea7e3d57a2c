"""A killed process, a failed write or a corrupt file loses no finished work and changes no result."""

import errno
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from amlbase.train.cli import main
from amlbase.train.store.artifacts import verify_artifact
from support.commands import (
    FAST_OVERRIDES,
    filter_overrides,
    run_command,
    run_expecting_error,
    start_command,
    wait_for_output,
)
from support.exports import assert_same_seed_arrays, create_export

KILL_COUNT = 20
# It runs the command line in KILL_COUNT child processes, and kills each at a random operation on a staged file.
KILL_AT_RANDOM_FILE_OPERATIONS = f"""
import os, random, signal, sys
# The children inherit these imports. The parent runs no command, because children that are forked after one hang.
import lightgbm, xgboost, scipy.special
import amlbase.core.backend.cpu, amlbase.scoring.sampling.study, amlbase.train.cli.launch, amlbase.train.commands.run
from amlbase.train.cli import main

FILE_EVENTS = ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir")

def count_file_operation(event, arguments):
    global remaining_count
    if event in FILE_EVENTS and "partial" in str(arguments[0]):
        remaining_count -= 1
        if not remaining_count:
            os.kill(os.getpid(), signal.SIGKILL)

rng = random.Random(0)
for _ in range({KILL_COUNT}):
    remaining_count = rng.randint(1, 22)
    if not os.fork():
        sys.addaudithook(count_file_operation)
        os._exit(main(sys.argv[1:]))
    _, wait_status = os.wait()
    print("exit code", os.waitstatus_to_exitcode(wait_status), flush=True)
"""


@contextmanager
def limit_file_size(max_bytes):
    """Make a write beyond `max_bytes` fail with EFBIG. Python ignores the accompanying SIGXFSZ."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


@pytest.fixture
def store_copy(completed_run):
    return shutil.copytree(completed_run.store, Path("store"))


def test_killed_run_resumes_to_the_same_arrays(completed_run):
    create_export(*completed_run.overrides, "models=[xgboost]", "seeds=[1]", "out=earlier")
    overrides = [*completed_run.overrides, "models=[lightgbm,xgboost]", "out=out"]
    log = wait_for_output(start_command("run", *overrides, program=("-c", KILL_AT_RANDOM_FILE_OPERATIONS)))
    assert log.count(f"exit code -{signal.SIGKILL.value}") == KILL_COUNT
    create_export(*overrides)
    run_command("export", *overrides)
    assert_same_seed_arrays(Path("out"), completed_run.out, array_count=12)
    assert all(verify_artifact(directory) for directory in (Path("earlier"), *Path("store").glob("runs/*")))


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("model", ["lightgbm", "xgboost", "pna"])
def test_failed_write_loses_no_finished_work(model, completed_run, capfd):
    overrides = [*completed_run.overrides, f"models=[{model}]"]
    create_export(*overrides, "seeds=[123]", "out=earlier")
    capfd.readouterr()
    with limit_file_size(20_000):
        exit_status = main(["run", *filter_overrides("run", FAST_OVERRIDES), *overrides, "seeds=[42]"])
    log = "".join(capfd.readouterr())
    assert exit_status == 1, log
    assert "Traceback" not in log
    assert "store/" in log.splitlines()[-1]
    assert os.strerror(errno.EFBIG) in log or "could not be written" in log

    run_command("train", *completed_run.data_overrides, f"model={model}")
    run_command("export", *overrides, "out=out")
    assert_same_seed_arrays(Path("out"), completed_run.out, array_count=6)
    assert verify_artifact(Path("earlier"))


def test_corrupt_matrix_is_rebuilt(completed_run, store_copy):
    matrix_path = max(store_copy.glob("matrices/*/matrix.npy"), key=os.path.getsize)
    expected = np.load(matrix_path)
    os.truncate(matrix_path, 5_000)
    run_command("train", *completed_run.data_overrides, "seed=9")
    np.testing.assert_array_equal(np.load(matrix_path), expected)


def test_corrupt_run_is_reported_with_its_path(completed_run, store_copy, capsys):
    (weights_path,) = store_copy.glob("runs/xgboost-42-*/weights/seed_42.ubj")
    os.truncate(weights_path, 100)
    assert f"{weights_path} is missing or corrupt" in run_expecting_error(capsys, "export", *completed_run.overrides)
