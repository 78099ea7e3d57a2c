"""The `compare` command on trained exports."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import amlbase
from support.commands import load_results, run_command, run_expecting_error
from support.exports import create_export, run_without_charts

LATEX_SPECIAL_NAME = "a_b & c%"
MARKUP_NAME = "=<b>x</b>|"


@pytest.fixture(scope="module")
def sweep_directory(demo_files, tmp_path_factory):
    """Exports of one model at two depths, with reference rows."""
    directory = tmp_path_factory.mktemp("sweep")
    store_directory = tmp_path_factory.mktemp("store")
    for depth in (1, 3):
        overrides = ["references=true", "models=[xgboost]", "seeds=[42]", f"xgboost.params.max_depth={depth}"]
        create_export(*demo_files.overrides, *overrides, f"store={store_directory}", f"out={directory / str(depth)}")
    return directory


@pytest.fixture(scope="module")
def day_split_export(demo_files, tmp_path_factory):
    """An export with another test set than that of `completed_run`."""
    directory = tmp_path_factory.mktemp("day_split")
    overrides = ["split=day", "models=[xgboost]", "seeds=[42]", f"store={directory / 'store'}"]
    create_export(*demo_files.overrides, *overrides, f"out={directory / 'out'}")
    return directory / "out"


@pytest.fixture(scope="module")
def sweep_frame(sweep_directory, tmp_path_factory):
    return amlbase.compare([sweep_directory], store=str(tmp_path_factory.mktemp("store")))


@pytest.fixture
def write_submission_report(completed_run):
    """A function that scores PNA's probabilities under a model name, and returns the report's directory."""

    def write_report(name):
        path = completed_run.out / "ml_baselines/test_probs/X/PNA/seed_42.npy"
        overrides = [f"predictions={path}", "threshold=0.5", f"name={name}", "report=submission"]
        run_without_charts("score", f"out={completed_run.out}", *overrides)
        return "submission"

    return write_report


def copy_results(export_directory):
    """Return a directory with only the export's results.json, which `compare` reads without scoring."""
    Path("report").mkdir()
    shutil.copyfile(export_directory / "results.json", "report/results.json")
    return "report"


def test_sweep_rows_show_only_differing_settings(sweep_frame):
    actual = sweep_frame.settings[sweep_frame.model == "XGBoost+GFP"].tolist()
    assert actual == ["xgboost.params.max_depth=1", "xgboost.params.max_depth=3"]


def test_repeated_reference_rows_appear_once(sweep_frame):
    assert sweep_frame.settings[sweep_frame.model.str.contains("reference")].tolist() == ["", ""]


def test_metrics_equal_those_of_each_export(sweep_frame):
    for row in sweep_frame[sweep_frame.model == "XGBoost+GFP"].itertuples():
        expected = load_results(Path(row.source))["models"]["XGBoost+GFP"]["mean"]
        assert row.f1 == expected["full"]["f1"]
        assert row.average_precision == expected["average_precision"]


def test_differences_are_relative_to_baseline(completed_run):
    frame = amlbase.compare(completed_run.out, baseline="xgboost").set_index("model")
    others = frame.drop("XGBoost+GFP")
    for metric in ("f1", "average_precision"):
        expected = others[metric] - frame[metric]["XGBoost+GFP"]
        np.testing.assert_allclose(others[f"{metric}_difference"], expected, atol=1e-9)
        assert expected.between(others[f"{metric}_lower"], others[f"{metric}_upper"]).all()


def test_each_test_set_has_separate_csv_columns(completed_run, day_split_export):
    amlbase.compare(completed_run.out, baseline="PNA", to="table.csv")  # a file with other columns is replaced too
    run_command("compare", f"results=['{completed_run.out}','{day_split_export}']", "to=table.csv")
    table = pd.read_csv("table.csv").set_index("model")
    assert table.loc["XGBoost+GFP", ["X, split=time: f1", "X, split=day: f1"]].notna().all()
    assert np.isnan(table.loc["LightGBM+GFP", "X, split=day: f1"])


def test_printed_table_shows_test_dates(day_split_export, capsys):
    first_time, last_time = load_results(day_split_export)["provenance"]["periods"]["test"]
    run_command("compare", f"results={day_split_export}")
    assert f"X, split=day, {first_time[:10]} to {last_time[:10]}" in capsys.readouterr().out


def test_different_test_sets_are_not_paired(completed_run, day_split_export, capsys):
    error = run_expecting_error(
        capsys, "compare", f"results=['{completed_run.out}','{day_split_export}']", "baseline=PNA"
    )
    assert "different test sets cannot be paired" in error


def test_ambiguous_baseline_is_rejected(sweep_directory, capsys):
    error = run_expecting_error(capsys, "compare", f"results={sweep_directory}", "baseline=xgboost")
    assert "matches several rows" in error


def test_directory_without_results_is_rejected(capsys):
    assert "nowhere is not an export" in run_expecting_error(capsys, "compare", "results=nowhere")


def test_best_value_is_bold(completed_run):
    report_directory = copy_results(completed_run.out)
    amlbase.compare(report_directory, to="table.md")
    frame = amlbase.compare(report_directory, to="table.html")
    best_value = f"{100 * frame.average_precision.max():.1f}"
    assert f"**{best_value}" in Path("table.md").read_text()
    assert f"<b>{best_value}" in Path("table.html").read_text()


def test_model_name_is_escaped_in_every_format(completed_run, write_submission_report):
    directories = [copy_results(completed_run.out), write_submission_report(MARKUP_NAME)]
    for suffix in ("md", "html", "csv", "csv"):  # the second CSV replaces one with an escaped cell
        amlbase.compare(directories, to=f"table.{suffix}")
    page = Path("table.html").read_text()
    assert r"=\<b\>x\</b\>\|" in Path("table.md").read_text()
    assert "<b>x</b>" not in page
    assert "data:image/svg+xml" in page
    assert "\n'=<b>x" in Path("table.csv").read_text()


def test_existing_user_file_is_an_error(completed_run, capsys):
    Path("notes.md").write_text("notes")
    error = run_expecting_error(capsys, "compare", f"results={copy_results(completed_run.out)}", "to=notes.md")
    assert "already exists" in error


@pytest.mark.parametrize("suffix", ["csv", "md", "tex", "html"])
def test_compare_replaces_only_its_unedited_output(suffix, completed_run, skipped_charts):
    report_directory = copy_results(completed_run.out)
    path = Path(f"notes.{suffix}")
    amlbase.compare(report_directory, to=str(path))
    generated_text = path.read_text()
    user_texts = [
        "model,settings,\n",
        "model,settings,notes\nxgboost,depth 4,keep this\n",
        "Written by amlbase compare, and then by me\n",
        f"{generated_text}my conclusion\n",
        generated_text.replace("\n", ",note\n"),
    ]
    for text in user_texts:
        path.write_text(text)
        with pytest.raises(amlbase.AmlbaseError, match="already exists"):
            amlbase.compare(report_directory, to=str(path))
        assert path.read_text() == text
    released_text = re.sub(r" \(checksum \w+\)", "", generated_text)  # released versions wrote no checksum
    for text in (generated_text, released_text):
        path.write_text(text)
        amlbase.compare(report_directory, to=str(path))
        assert path.read_text() == generated_text


@pytest.mark.parametrize(
    ("name", "expected_cell"),
    [
        (LATEX_SPECIAL_NAME, r"a\_b \& c\% &"),
        (r"[*\input{x} ^~#$<漢", r"{[}{*}\textbackslash{}input\{x\} "),
    ],
)
def test_latex_table_compiles(name, expected_cell, completed_run, day_split_export, write_submission_report):
    amlbase.compare(
        [completed_run.out, day_split_export, write_submission_report(name)], baseline="xgboost", to="table.tex"
    )
    assert expected_cell in Path("table.tex").read_text()
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    Path("paper.tex").write_text(document)
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, errors="replace")
    assert process.returncode == 0, process.stdout


def test_format_1_export_matches_its_stored_results(shared):
    shutil.copytree(shared / "released/format-1/export", "export", copy_function=shutil.copyfile)
    actual = amlbase.compare("export", baseline="PNA").set_index("model")
    expected = amlbase.compare(copy_results(Path("export"))).set_index("model")
    assert actual.f1_lower.notna().sum() == 5
    assert actual.f1.to_dict() == pytest.approx(expected.f1.to_dict())
