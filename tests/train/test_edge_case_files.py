"""Files in reverse time order, with missing columns or labels, and with very few positives."""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.commands import get_file_overrides, load_results, run_command, run_expecting_error, run_in_directory
from support.exports import run_without_charts, skip_charts

LABEL_COLUMN = "Is Laundering"


@pytest.fixture(scope="module")
def tables(shared):
    """The edge-case tables by name."""
    return runpy.run_path(str(shared / "inputs/make.py"))["inputs"]()


@pytest.fixture(scope="module")
def get_csv_path(tables, tmp_path_factory):
    """A function that returns the path of a table's CSV file, which is written on first use."""
    directory = tmp_path_factory.mktemp("inputs")

    @cache
    def write_table(name):
        path = directory / f"{name}.csv"
        tables[name].to_csv(path, index=False)
        return path

    return write_table


@pytest.fixture(scope="module")
def newest_first_export(get_csv_path, tmp_path_factory):
    overrides = [*get_file_overrides(get_csv_path("newest_first")), "model=xgboost", "seed=1", "out=out"]
    with skip_charts():
        return run_in_directory(tmp_path_factory.mktemp("newest_first"), "run", *overrides).directory / "out"


@pytest.fixture(scope="module")
def labeled_predictions(newest_first_export, real_files, tmp_path_factory):
    """The bytes that `predict` writes for the real rows with their labels."""
    directory = tmp_path_factory.mktemp("labeled")
    run_in_directory(directory, "predict", f"out={newest_first_export}", f"input={real_files[0]}", "to=expected.csv")
    return (directory / "expected.csv").read_bytes()


@pytest.fixture
def format_1_export(shared):
    return shared / "released/format-1/export"


def test_newest_first_file_is_tested_on_latest_rows(newest_first_export, get_csv_path):
    times = pd.read_csv(get_csv_path("newest_first")).Timestamp
    test_rows = np.load(next(newest_first_export.rglob("test_rows.npy")))
    assert len(test_rows) == 7_319
    assert times[test_rows].min() >= times.drop(test_rows).max()


def test_newest_first_predictions_score_as_ensemble(newest_first_export, get_csv_path):
    run_command("predict", f"out={newest_first_export}", f"input={get_csv_path('newest_first')}", "to=flags.csv")
    run_without_charts("score", f"out={newest_first_export}", "predictions=flags.csv", "report=report")
    expected = load_results(newest_first_export)["models"]["ensemble"]["mean"]["full"]
    assert load_results(Path("report"))["models"]["flags.csv"]["mean"]["full"] == expected


def test_file_split_rejects_newest_first_file(get_csv_path, capsys):
    overrides = get_file_overrides(get_csv_path("newest_first"))
    assert "Use split=time" in run_expecting_error(capsys, "run", *overrides, "split=file")


@pytest.mark.parametrize("export_fixture", ["newest_first_export", "format_1_export"])
def test_predict_requires_training_columns(export_fixture, get_csv_path, request, capsys):
    export = request.getfixturevalue(export_fixture)
    message = run_expecting_error(capsys, "predict", f"out={export}", f"input={get_csv_path('no_format')}")
    assert "'Payment Format'" in message


@pytest.mark.parametrize("label", ["", "under review", None], ids=["blank", "invalid", "no column"])
def test_predict_ignores_labels(label, tables, newest_first_export, labeled_predictions):
    table = tables["blank_labels"]
    table = table.drop(columns=LABEL_COLUMN) if label is None else table.assign(**{LABEL_COLUMN: label})
    table.to_csv("input.csv", index=False)
    run_command("predict", f"out={newest_first_export}", "input=input.csv", "to=actual.csv")
    assert Path("actual.csv").read_bytes() == labeled_predictions


@pytest.fixture(scope="module")
def rare_positives_run(get_csv_path, tmp_path_factory):
    """The default models and settings on 200,000 rows, of which six training rows are positive."""
    overrides = [*get_file_overrides(get_csv_path("rare")), "seeds=[42]", "references=false", "out=out"]
    return run_in_directory(tmp_path_factory.mktemp("rare"), "run", *overrides, use_fast_settings=False)


def test_boosters_learn_from_six_positive_rows(rare_positives_run):
    models = load_results(rare_positives_run.directory / "out")["models"]
    assert [model["mean"]["full"]["f1"] for model in models.values()] == [1, 1, 1]


def test_summary_reports_few_validation_positives(rare_positives_run):
    assert "true positives in validation" in rare_positives_run.stdout


def test_summary_reports_no_tail_for_uniform_times(rare_positives_run):
    assert "tail" not in rare_positives_run.stdout
