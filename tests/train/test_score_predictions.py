"""The `score` command on external predictions: their formats, their thresholds and their matching to test rows."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from support.commands import load_arrays, load_results, run_command, run_expecting_error
from support.ledgers import read_csv_rows, save_csv_rows

FILE_ROW_COUNT = 12_000
TEST_ROW_COUNT = 2_400  # the validation set has the same size


pytestmark = pytest.mark.usefixtures("skipped_charts")  # test_score.py covers them


@pytest.fixture(scope="module")
def exported_arrays(completed_run):
    return load_arrays(completed_run.out / "ml_baselines/test_probs/X")


@pytest.fixture(scope="module")
def cases(completed_run):
    """The coreset's case index, with random flags that correlate with the labels."""
    cases = pd.read_csv(completed_run.out / "extras/X/case_index.csv")
    return cases.assign(flag=(np.random.default_rng(0).random(len(cases)) < 0.1 + 0.6 * cases.label).astype(int))


@pytest.fixture
def seed_files(completed_run, exported_arrays):
    """Write XGBoost's test and validation scores as external files, and return the overrides that list them."""
    for seed in (42, 123):
        np.save(f"external_seed_{seed}.npy", exported_arrays[f"XGBoost+GFP/seed_{seed}.npy"])
        shutil.copy(completed_run.out / f"validation/X/XGBoost+GFP/seed_{seed}.npy", f"validation_{seed}.npy")
    return ["[external_seed_42.npy,external_seed_123.npy]", "validation=[validation_42.npy,validation_123.npy]"]


def score_predictions(export_directory, predictions, *overrides):
    """Write a report into report/, and return the mean metrics of the submitted model."""
    run_command("score", f"out={export_directory}", f"predictions={predictions}", "report=report", *overrides)
    (model,) = (model for model in load_results(Path("report"))["models"].values() if model["role"] == "submitted")
    return model["mean"]


def list_thresholds(model):
    return [(run["seed"], run["threshold"]) for run in model["runs"]]


def test_probabilities_need_threshold(completed_run, exported_arrays, capsys):
    np.save("scores.npy", exported_arrays["PNA/seed_42.npy"])
    assert "need a threshold" in run_expecting_error(
        capsys, "score", f"out={completed_run.out}", "predictions=scores.npy"
    )


def test_each_distinct_threshold_counts_as_configuration(completed_run, exported_arrays):
    scores = exported_arrays["PNA/seed_42.npy"]
    np.save("scores.npy", scores)
    for threshold, expected_count in ((0.5, 1), (0.25, 2), (0.5, 2)):
        actual = score_predictions(completed_run.out, "scores.npy", f"threshold={threshold}")
        assert actual["full"]["f1"] == pytest.approx(f1_score(exported_arrays["test_labels.npy"], scores >= threshold))
        assert load_results(Path("report"))["configurations_scored"] == expected_count
    assert len(list(Path("store").glob("scorings/*/*.json"))) == 3


def test_cases_match_by_dataset_and_id_in_any_order(completed_run, cases):
    table = cases[["case_id", "flag"]].assign(dataset="x")
    shuffled = pd.concat([table, table.assign(dataset="LI-Small", flag=1)]).sample(frac=1, random_state=0)
    rows = [["Our flags"], [], ["Case ID", "FLAG", "Dataset"], *shuffled.to_numpy().tolist(), ["", "", ""]]
    actual = score_predictions(completed_run.out, save_csv_rows(rows, Path("flags.csv"), ";", "\r\n", bom=True))
    assert actual["ht_weighted"]["f1"] == pytest.approx(f1_score(cases.label, cases.flag, sample_weight=cases.weight))
    assert actual["unweighted"]["f1"] == pytest.approx(f1_score(cases.label, cases.flag))


def test_illicit_column_is_read_as_flags(completed_run, cases):
    cases[["case_id"]].assign(illicit=cases.flag == 1).to_csv("flags.csv", index=False)
    actual = score_predictions(completed_run.out, "flags.csv")
    assert actual["unweighted"]["f1"] == pytest.approx(f1_score(cases.label, cases.flag))


@pytest.mark.parametrize(
    ("corrupt_table", "expected"),
    [
        (lambda table: table.drop(index=[3, 9]), "2 missing (amlc_00003, amlc_00009)"),
        (lambda table: pd.concat([table, table[5:6]]), "1 duplicated (amlc_00005)"),
        (lambda table: table.replace("amlc_00004", "amlc_99999"), "line 6, column 'case_id': X has only"),
        (lambda table: table.replace(1, "maybe"), "'maybe' is not 0 or 1"),
        (lambda table: table.assign(score=1.5).drop(columns="flag"), "1.5 is not a probability"),
        (lambda table: table.rename(columns={"case_id": "id"}), "no case_id or row column"),
        (lambda table: table.rename(columns={"flag": "verdict"}), "'verdict'"),
    ],
)
def test_invalid_table_is_rejected(corrupt_table, expected, completed_run, cases, capsys):
    corrupt_table(cases[["case_id", "flag"]]).to_csv("flags.csv", index=False)
    assert expected in run_expecting_error(capsys, "score", f"out={completed_run.out}", "predictions=flags.csv")


def test_list_of_row_numbers_flags_those_rows(completed_run, exported_arrays):
    positive_rows = exported_arrays["test_rows.npy"][exported_arrays["test_labels.npy"] == 1]
    pd.DataFrame({"row": positive_rows[:5]}).to_csv("flags.csv", index=False)
    actual = score_predictions(completed_run.out, "flags.csv")["full"]
    assert (actual["tp"], actual["fp"], actual["fn"]) == (5, 0, len(positive_rows) - 5)


def test_ambiguous_or_unmatched_flag_is_false_positive(demo_files):
    header, *rows = read_csv_rows(demo_files.transactions)
    duplicated_row, *unique_rows = [row for row in rows[-2_000:] if row[-1] == "1"][:4]
    unknown_row = list(unique_rows[0])
    unknown_row[header.index("Account")] = "ABC"
    dataset_path = save_csv_rows([header, *rows, duplicated_row], Path("transactions.csv"))
    save_csv_rows([row[:-1] for row in (header, duplicated_row, *unique_rows, unknown_row)], Path("flags.csv"))
    run_command("score", "dataset=file", f"dataset.path={dataset_path}", "predictions=flags.csv", "report=report")
    actual = load_results(Path("report"))["models"]["flags.csv"]["mean"]["full"]
    assert (actual["tp"], actual["fp"]) == (3, 2)


def test_object_array_is_not_unpickled(completed_run, capsys):
    np.save("objects.npy", np.array([print]), allow_pickle=True)
    error = run_expecting_error(capsys, "score", f"out={completed_run.out}", "predictions=objects.npy")
    assert "allow_pickle=False" in error


def test_seed_files_reproduce_exported_model(completed_run, seed_files):
    score_predictions(completed_run.out, *seed_files)
    models = load_results(Path("report"))["models"]
    expected = load_results(completed_run.out)["models"]["XGBoost+GFP"]
    assert list_thresholds(models["external"]) == list_thresholds(expected)
    assert models["external"]["mean"]["full"] == expected["mean"]["full"]
    assert models["external"]["sd"]["full"] == expected["sd"]["full"]
    assert models["XGBoost+GFP"]["mean"] == expected["mean"]


def test_submission_is_paired_with_each_baseline(completed_run, seed_files):
    actual = score_predictions(completed_run.out, *seed_files)
    results = load_results(Path("report"))
    expected = actual["full"]["f1"] - results["models"]["PNA"]["mean"]["full"]["f1"]
    assert results["leads"]["PNA"]["f1"]["estimate"] == pytest.approx(expected)


def test_wildcards_select_seed_files(completed_run, seed_files):
    actual = score_predictions(completed_run.out, "external_seed_*.npy", "validation=validation_*.npy")
    assert actual["full"] == pytest.approx(load_results(completed_run.out)["models"]["XGBoost+GFP"]["mean"]["full"])


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_scores_for_all_rows_include_validation(suffix, completed_run, exported_arrays):
    validation_arrays = load_arrays(completed_run.out / "validation/X")
    scores = np.full(FILE_ROW_COUNT, 0.99)
    scores[validation_arrays["rows.npy"]] = validation_arrays["PNA/seed_42.npy"]
    scores[exported_arrays["test_rows.npy"]] = exported_arrays["PNA/seed_42.npy"]
    np.save("scores.npy", scores)
    pd.DataFrame({"row": range(FILE_ROW_COUNT), "probability": scores})[::-1].to_csv("scores.csv", index=False)
    expected = load_results(completed_run.out)["models"]["PNA"]["runs"][0]["figures"]["full"]
    assert score_predictions(completed_run.out, f"scores.{suffix}")["full"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["predictions=[scores.npy,scores.npy]", "threshold=0.5"], "lists a file twice"),
        (["predictions=scores.npy", "validation=scores.npy", "threshold=0.5"], "not both"),
        (["predictions=scores.npy", "validation=[scores.npy,short.npy]"], "as many validation files"),
        (["predictions=scores.npy", "validation=short.npy"], "the validation set has 2,400 rows"),
        (["predictions=scores.npy", "validation=scores.npy"], "contains the scores of the test rows"),
        (["predictions=scores.npy", "threshold=0.5", "name=PNA"], "already has a model named PNA"),
    ],
)
def test_inconsistent_options_are_rejected(overrides, expected, completed_run, capsys):
    np.save("scores.npy", np.linspace(0, 1, TEST_ROW_COUNT))
    np.save("short.npy", np.full(7, 0.3))
    assert expected in run_expecting_error(capsys, "score", f"out={completed_run.out}", *overrides)


def test_predict_output_of_reversed_file_scores_like_run(demo_files):
    header, *rows = read_csv_rows(demo_files.transactions)
    path = save_csv_rows([header, *sorted(rows, reverse=True)], Path("newest_first.csv"))
    run_command("run", "dataset=file", f"dataset.path={path}", "models=[xgboost]", "seeds=[42]", "out=out")
    run_command("predict", "out=out", f"input={path}", "to=flags.csv")
    actual = score_predictions("out", "flags.csv")
    expected = load_results(Path("report"))["models"]["ensemble"]["mean"]
    assert pd.read_csv("flags.csv").flag[TEST_ROW_COUNT:].any()  # flags outside the test set must be ignored
    assert actual["full"] == expected["full"]
    assert actual["average_precision"] == pytest.approx(expected["average_precision"])
