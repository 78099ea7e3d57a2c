"""Parallel jobs, threads and processes share one store, and give the arrays of a serial run."""

import shutil
from pathlib import Path

import pytest

from amlbase.train.store.artifacts import verify_artifact
from support.commands import run_command, start_command, wait_for_output
from support.exports import assert_same_seed_arrays, create_export

BOOSTERS = "models=[lightgbm,xgboost]"
SEED_SWEEP = "seed=42,123"


def assert_store_matches_serial_run(completed_run, *overrides, array_count):
    run_command("export", *completed_run.overrides, *overrides, "out=out")
    assert_same_seed_arrays(Path("out"), completed_run.out, array_count)


@pytest.fixture(scope="module")
def joblib_sweep(demo_files, tmp_path_factory):
    """The store and the log of a sweep over two models and the seeds of `completed_run`, with two workers."""
    directory = tmp_path_factory.mktemp("joblib_sweep")
    overrides = [*demo_files.overrides, "model=lightgbm,gcpal", SEED_SWEEP]
    launcher_overrides = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    log = wait_for_output(start_command("train", "-m", *overrides, *launcher_overrides, cwd=directory))
    return directory / "store", log


@pytest.fixture(scope="module")
def concurrent_sweeps(demo_files, tmp_path_factory):
    """The store and the joined logs of two processes that run the same sweep at the same time."""
    directory = tmp_path_factory.mktemp("concurrent_sweeps")
    overrides = [*demo_files.overrides, "model=lightgbm,xgboost", SEED_SWEEP]
    processes = [start_command("train", "-m", *overrides, cwd=directory) for _ in range(2)]
    return directory / "store", "".join(map(wait_for_output, processes))


def test_joblib_jobs_give_serial_arrays(joblib_sweep, completed_run):
    store, _ = joblib_sweep
    assert_store_matches_serial_run(completed_run, "models=[lightgbm,gcpal]", f"store={store}", array_count=12)


def test_joblib_jobs_build_shared_artifacts_once(joblib_sweep):
    store, log = joblib_sweep
    assert log.count("Features: gfp") == 1
    assert len(list(store.glob("shared/pretraining-*"))) == 1


def test_submitit_jobs_give_serial_arrays(completed_run, demo_files):
    overrides = [*demo_files.overrides, "model=xgboost", SEED_SWEEP, "hydra/launcher=submitit_local"]
    wait_for_output(start_command("train", "-m", *overrides))
    assert_store_matches_serial_run(completed_run, "models=[xgboost]", array_count=6)


def test_concurrent_sweeps_give_serial_arrays(concurrent_sweeps, completed_run):
    store, _ = concurrent_sweeps
    assert_store_matches_serial_run(completed_run, BOOSTERS, f"store={store}", array_count=12)


def test_concurrent_sweeps_build_each_artifact_once(concurrent_sweeps):
    _, log = concurrent_sweeps
    assert log.count("already trained") == 4
    assert log.count("Features: gfp") == 1


def test_parallel_seeds_give_serial_arrays(completed_run):
    create_export(*completed_run.overrides, BOOSTERS, "threads=2", "out=out")
    assert {verify_artifact(directory)["threads"] for directory in Path("store/runs").iterdir()} == {1}
    assert_store_matches_serial_run(completed_run, BOOSTERS, array_count=12)


def test_run_key_ignores_settings_without_effect(completed_run, demo_files, capsys):
    """The path, the thread count, the device, another model's settings and the published view's batch size."""
    shutil.copy(demo_files.transactions, "moved.csv")
    overrides = ["dataset.path=moved.csv", "threads=2", "device=auto", "pna.width=10", "gfp.batch_size=7"]
    run_command("train", *demo_files.overrides, f"store={completed_run.store}", *overrides)
    assert "already trained" in capsys.readouterr().err
