"""Serial sweeps: their labels, output directories, validation table and failures."""

import os
import re
import shutil
from pathlib import Path

import pytest

from amlbase.features.families.registry import COLUMN_GROUPS
from amlbase.train.cli import main
from amlbase.train.stages import loading
from amlbase.train.store.artifacts import verify_artifact
from support.commands import FAST_OVERRIDES, capture_command, filter_overrides, run_command

DEPTH_KEY = "xgboost.params.max_depth"
DEPTH_LABELS = [f"{DEPTH_KEY}=1", f"{DEPTH_KEY}=4"]
TABLE_TITLE = "Validation (%)"
FAILING_SWEEP_OVERRIDES = ["model=xgboost", "features=raw", "xgboost.rounds=2", "hydra.sweep.dir=sweep"]


def parse_validation_table(stdout):
    """Return the average precision by job label, in the order of the table's rows."""
    _title, _header, *lines = stdout[stdout.index(TABLE_TITLE) :].splitlines()
    rows = [line.split() for line in lines]
    average_precisions = {label: float(average_precision) for label, *_, average_precision in rows}
    assert len(average_precisions) == len(rows)
    return average_precisions


def get_job_label(log_line):
    return re.match(r"\[(.*?)\] ", log_line)[1]


@pytest.fixture(scope="module")
def depth_sweep(demo_files, tmp_path_factory):
    overrides = [*filter_overrides("run", FAST_OVERRIDES), *demo_files.overrides, "model=xgboost", "seed=1", "out=out"]
    sweep = capture_command(tmp_path_factory.mktemp("depth_sweep"), "run", "-m", *overrides, f"{DEPTH_KEY}=1,4")
    assert sweep.exit_status == 0, sweep.stderr
    return sweep


@pytest.fixture(scope="module")
def failing_sweep(demo_files, tmp_path_factory):
    """A sweep of four jobs, of which the second and the fourth fail."""
    overrides = [*demo_files.overrides, *FAILING_SWEEP_OVERRIDES, f"{DEPTH_KEY}=3,-5,4,-7"]
    return capture_command(tmp_path_factory.mktemp("failing_sweep"), "train", "-m", *overrides)


@pytest.fixture(scope="module")
def ablation_sweep(tmp_path_factory):
    overrides = [*filter_overrides("train", FAST_OVERRIDES), "dataset.rows=6000", "model=xgboost", "xgboost.rounds=2"]
    sweep = capture_command(tmp_path_factory.mktemp("ablation_sweep"), "train", *overrides, "experiment=ablation")
    assert sweep.exit_status == 0, sweep.stderr
    return sweep


@pytest.fixture
def bipartite_reads(monkeypatch):
    """A list that receives the `bipartite` option of each call of `read_ledger`."""
    reads = []
    real_read_ledger = loading.read_ledger

    def read_ledger(*arguments, **options):
        reads.append(options["bipartite"])
        return real_read_ledger(*arguments, **options)

    monkeypatch.setattr(loading, "read_ledger", read_ledger)
    return reads


def test_log_lines_start_with_the_swept_values(depth_sweep):
    assert {get_job_label(line) for line in depth_sweep.stderr.splitlines()} == set(DEPTH_LABELS)


def test_directories_are_named_for_the_swept_values(depth_sweep):
    assert sorted(os.listdir(depth_sweep.directory / "out")) == [label.replace("=", "-") for label in DEPTH_LABELS]


def test_sweep_prints_only_the_validation_table(depth_sweep):
    assert depth_sweep.stdout.lstrip().startswith(TABLE_TITLE)
    assert sorted(parse_validation_table(depth_sweep.stdout)) == DEPTH_LABELS


def test_table_is_sorted_by_average_precision(depth_sweep):
    first_precision, second_precision = parse_validation_table(depth_sweep.stdout).values()
    assert first_precision >= second_precision


def test_sweep_does_not_score_the_test_set(depth_sweep):
    assert not (depth_sweep.directory / "store/scorings").exists()
    assert not list(depth_sweep.directory.glob("out/*/re*.*"))  # report.html and results.json


def test_compare_scores_each_job_of_a_sweep(depth_sweep, capsys, skipped_charts):
    shutil.copytree(depth_sweep.directory, ".", dirs_exist_ok=True)
    run_command("compare", "results=out")
    assert set(re.findall(r"xgboost\S+", capsys.readouterr().out)) == set(DEPTH_LABELS)
    assert len(list(Path("store/scorings").glob("*/*.json"))) == 2


def test_failure_is_printed_before_the_next_job(failing_sweep):
    *job_lines, _ = failing_sweep.stderr.replace(f"{DEPTH_KEY}=", "").splitlines()
    assert list(dict.fromkeys(map(get_job_label, job_lines))) == ["3", "-5", "4", "-7"]
    assert [get_job_label(line) for line in job_lines if "] error: " in line] == ["-5", "-7"]


def test_last_line_lists_the_failed_jobs(failing_sweep):
    assert failing_sweep.exit_status == 1
    assert failing_sweep.stderr.splitlines()[-1] == f"error: 2 of 4 jobs failed: {DEPTH_KEY}=-5; {DEPTH_KEY}=-7"


def test_table_lists_only_the_finished_jobs(failing_sweep):
    assert sorted(re.findall(r"max_depth=(\S+)", failing_sweep.stdout)) == ["3", "4"]


def test_failures_of_an_earlier_sweep_are_ignored(failing_sweep, demo_files):
    shutil.copytree(failing_sweep.directory, ".", dirs_exist_ok=True)
    assert main(["train", "-m", *demo_files.overrides, *FAILING_SWEEP_OVERRIDES, f"{DEPTH_KEY}=3"]) == 0


def test_dataset_is_read_once_per_command(demo_files, bipartite_reads):
    run_command("train", "-m", *demo_files.overrides, "features=raw", "dataset.bipartite=false,true", "seed=1,2")
    assert bipartite_reads == [False, True]
    run_command("train", *demo_files.overrides, "features=raw", "dataset.bipartite=true")
    assert bipartite_reads == [False, True, True]


def test_ablation_has_a_job_per_column_group(ablation_sweep):
    expected_labels = {f"without={group}" for group in ("null", *COLUMN_GROUPS)}
    assert parse_validation_table(ablation_sweep.stdout).keys() >= expected_labels


def test_ablation_excludes_every_column_in_some_job(ablation_sweep):
    run_directories = (ablation_sweep.directory / "store/runs").iterdir()
    column_sets = [set(verify_artifact(directory)["config"]["columns"]) for directory in run_directories]
    all_columns = max(column_sets, key=len)
    excluded_sets = [all_columns - columns for columns in column_sets]
    assert len(column_sets) == len(parse_validation_table(ablation_sweep.stdout))
    assert {"fan_in_2", "fan_in_3plus", "fan_out_2", "fan_out_3plus"} in excluded_sets
    assert set.union(*excluded_sets) == all_columns
