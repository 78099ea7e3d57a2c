"""The `score` command on a trained export: its metrics and its report."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, f1_score

from amlbase.core.serialization import load_json, save_json
from amlbase.ledger import read_ledger
from amlbase.scoring.report.drawings import draw_example
from amlbase.scoring.results import Example
from support.commands import load_arrays, load_results, run_command
from support.exports import create_export, run_without_charts

SEEDS = (42, 123)


@pytest.fixture(scope="module")
def exported_arrays(completed_run):
    return load_arrays(completed_run.out / "ml_baselines/test_probs/X")


@pytest.fixture(scope="module")
def results(completed_run):
    return load_results(completed_run.out)


@pytest.fixture(scope="module")
def xgboost_flags(completed_run, exported_arrays):
    """The test flags of each seed at its stored threshold."""
    directory = completed_run.out / "ml_baselines/weights/X/XGBoost+GFP"
    return [
        exported_arrays[f"XGBoost+GFP/seed_{seed}.npy"] >= load_json(directory / f"seed_{seed}_meta.json")["threshold"]
        for seed in SEEDS
    ]


@pytest.fixture
def released_directory(completed_run):
    """A copy of the export without the files that AMLworld-Compact's release lacks."""
    ignore = shutil.ignore_patterns("manifest.json", "test_rows.npy", "test_tail.npy", "test_times.npy")
    return shutil.copytree(completed_run.out, Path("out"), ignore=ignore)


def test_f1_uses_stored_thresholds(results, exported_arrays, xgboost_flags):
    model = results["models"]["XGBoost+GFP"]
    expected = [f1_score(exported_arrays["test_labels.npy"], flags) for flags in xgboost_flags]
    assert model["mean"]["full"]["f1"] == pytest.approx(np.mean(expected))
    assert model["sd"]["full"]["f1"] == pytest.approx(np.std(expected))


def test_average_precision_is_mean_over_seeds(results, exported_arrays):
    labels = exported_arrays["test_labels.npy"]
    expected = [average_precision_score(labels, exported_arrays[f"XGBoost+GFP/seed_{seed}.npy"]) for seed in SEEDS]
    assert results["models"]["XGBoost+GFP"]["mean"]["average_precision"] == pytest.approx(np.mean(expected))


def test_f1_without_tail_excludes_tail_rows(results, exported_arrays, xgboost_flags):
    is_regular = ~exported_arrays["test_tail.npy"]
    expected = [f1_score(exported_arrays["test_labels.npy"][is_regular], flags[is_regular]) for flags in xgboost_flags]
    assert results["models"]["XGBoost+GFP"]["mean"]["without_tail"]["f1"] == pytest.approx(np.mean(expected))


def test_time_series_adds_up_to_full_test_counts(results):
    model = results["models"]["XGBoost+GFP"]
    series = model["over_time"]
    true_positives = np.nansum(np.array(series["recall"], float) * series["positive_counts"])
    assert sum(series["row_counts"]) == results["provenance"]["rows"]["test"]
    assert true_positives == pytest.approx(model["mean"]["full"]["tp"])


def test_ensemble_records_validation_true_positives(completed_run, results):
    arrays = load_arrays(completed_run.out / "validation/X")
    file_names = [f"{member}+GFP/seed_{seed}.npy" for member in ("LightGBM", "XGBoost") for seed in SEEDS]
    scores = np.mean([arrays[name] for name in file_names], axis=0)
    expected = (scores[arrays["labels.npy"] == 1] >= results["ensemble"]["threshold"]).sum()
    assert [run["validation_hits"] for run in results["models"]["ensemble"]["runs"]] == [expected]


def test_released_layout_gives_same_metrics(released_directory, results):
    run_without_charts("score", f"out={released_directory}", "report=report")
    for name, model in load_results(Path("report"))["models"].items():
        assert model["mean"]["full"] == results["models"][name]["mean"]["full"]
        assert "over_time" not in model


def test_coreset_alone_gives_same_weighted_metrics(released_directory, results):
    shutil.rmtree(released_directory / "ml_baselines")
    run_without_charts("score", f"out={released_directory}", "report=report")
    actual = load_results(Path("report"))["models"]["ensemble"]["mean"]
    assert actual["ht_weighted"] == results["models"]["ensemble"]["mean"]["ht_weighted"]


def test_html_report_embeds_every_image(completed_run):
    page = (completed_run.out / "report.html").read_text()
    assert page.count('src="data:image/svg+xml') == page.count("src=") >= 6


@pytest.mark.parametrize("file_name", ["report.html", "report.md"])
def test_report_has_required_tables(file_name, completed_run):
    report = (completed_run.out / file_name).read_text()
    for expected in (
        "Test period",
        "demo dataset",
        "At a review budget",
        "Recall by typology",
        "Time and device",
        "configurations scored",
        "visible labels",
    ):
        assert expected in report


def test_html_report_has_required_charts(completed_run):
    page = (completed_run.out / "report.html").read_text()
    for expected in ("Performance over time", "Calibration: ensemble", "Training: PNA", "Training: XGBoost+GFP"):
        assert expected in page


def test_report_cites_paper_of_each_model(completed_run):
    report = (completed_run.out / "report.md").read_text()
    for author in ("Blanuša", "Corso", "Egressy", "Lu and Wang", "Guestrin"):
        assert author in report


def test_ensemble_members_are_named(completed_run):
    expected = "mean of the probabilities of LightGBM+GFP, XGBoost+GFP, over all seeds"
    assert load_json(completed_run.out / "extras/X/scoring_metadata.json")["evaluation"]["aggregation"] == expected
    assert expected in (completed_run.out / "report.md").read_text()


def test_model_name_is_escaped_in_report(completed_run, exported_arrays):
    file_name = "<img src=x>|$a$.npy"
    np.save(file_name, exported_arrays["PNA/seed_42.npy"])
    run_command("score", f"out={completed_run.out}", f"predictions={file_name}", "threshold=0.5", "report=report")
    assert "<img src=x>" not in Path("report/report.html").read_text()
    assert r"\<img src=x\>\|\$a\$" in Path("report/report.md").read_text()


def test_examples_have_stated_outcome(results, demo_files):
    labels = read_ledger(demo_files.transactions).labels
    outcome_by_label_and_flag = {(1, True): "Hit", (0, True): "False alarm", (1, False): "Miss"}
    assert results["examples"]
    for example in results["examples"]:
        is_flagged = example["probability"] >= results["ensemble"]["threshold"]
        assert example["kind"] == outcome_by_label_and_flag[labels[example["row"]], is_flagged]


def test_examples_are_drawn_as_valid_svg(results):
    for example in results["examples"]:
        assert ElementTree.fromstring(draw_example(Example(**example)).svg).tag.endswith("svg")


@pytest.mark.parametrize(("experiment", "expected"), [("paper", "63.2"), ("release", "67.7")])
def test_published_f1_is_shown_only_for_published_file(experiment, expected, demo_files):
    overrides = ["dataset.name=HI-Small", f"experiment={experiment}", "models=[xgboost]", "seeds=[42]", "out=out"]
    create_export(*demo_files.overrides, *overrides)
    assert not load_results(Path("out"))["published"]
    manifest = load_json(Path("out/manifest.json"))
    manifest["provenance"]["is_the_published_file"] = True
    save_json(Path("out/manifest.json"), manifest)
    run_command("compare", "results=out", "to=table.md")
    assert f"| {expected} ± " in Path("table.md").read_text()
