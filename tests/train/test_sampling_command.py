"""The `sampling` command on a trained export."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from support.commands import load_results, run_command, run_expecting_error


@pytest.fixture(scope="module")
def study_directory(completed_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    run_command(
        "sampling", f"out={completed_run.out}", "draws=50", f"report={directory}", f"store={directory / 'store'}"
    )
    return directory / "X"


def test_summary_covers_every_sampler(study_directory):
    samplers = pd.read_csv(study_directory / "summary.csv").sampler
    assert set(samplers) == {"uniform_ht", "difficulty_ht", "hard_terciles_ht", "ranked_ht"}


def test_report_has_one_chart_per_held_out_model(study_directory):
    assert pd.read_csv(study_directory / "summary.csv").held_out.nunique() == 4
    assert (study_directory / "report.html").read_text().count("<img") == 4


def test_true_values_equal_export_metrics(study_directory, completed_run):
    models = load_results(completed_run.out)["models"]
    for row in pd.read_csv(study_directory / "summary.csv").itertuples():
        assert row.truth == pytest.approx(models[row.held_out]["mean"]["full"][row.metric])


def test_user_csv_is_not_overwritten(completed_run, capsys):
    path = Path("study/X/summary.csv")
    path.parent.mkdir(parents=True)
    path.write_text("held_out,multiplier,budget,sampler,notes\nPNA,2,500,ranked_ht,keep this\n")
    assert "already exists" in run_expecting_error(
        capsys, "sampling", f"out={completed_run.out}", "draws=2", "report=study"
    )


def test_export_of_single_model_is_rejected(completed_run, capsys):
    ignore = shutil.ignore_patterns("manifest.json", "LightGBM*", "PNA*", "GCPAL*")
    shutil.copytree(completed_run.out, "out", ignore=ignore)
    assert "two or more" in run_expecting_error(capsys, "sampling", "out=out")
