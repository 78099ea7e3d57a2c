"""`predict` on the export of the built-in models."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amlbase.ledger.transactions import CATEGORY_FIELDS
from support.commands import load_arrays, load_results, run_command, run_expecting_error, start_command, wait_for_output
from support.ledgers import LABEL_COLUMN, TIME_COLUMN, read_csv_frame, read_csv_rows, save_csv_rows

TITLES_BY_MODEL = {"lightgbm": "LightGBM+GFP", "xgboost": "XGBoost+GFP", "pna": "PNA", "gcpal": "GCPAL+GFP"}
PREDICT_WITH_EACH_MODEL = f"""
import sys
from amlbase.train.cli import main
for model in {list(TITLES_BY_MODEL)}:
    assert main([*sys.argv[1:], f"member={{model}}", "member_seed=123", f"to={{model}}.parquet"]) == 0
"""
TEST_SCORES_DIRECTORY = "ml_baselines/test_probs/X"
SMALL_ROW_COUNT = 200
# Its accounts, currency and payment format are not in the training file.
UNSEEN_ROW = ["2022/09/30 00:00", "1", "=A1", "2", "B", "5", "Doubloon", "5", "Doubloon", "Barter"]


@pytest.fixture(scope="module")
def csv_rows(demo_files):
    return read_csv_rows(demo_files.transactions)


@pytest.fixture
def small_overrides(completed_run, csv_rows):
    """The overrides that score the earliest SMALL_ROW_COUNT rows."""
    header, *rows = csv_rows
    input_path = save_csv_rows([header, *sorted(rows)[:SMALL_ROW_COUNT]], Path("small.csv"))
    return [f"out={completed_run.out}", f"input={input_path}"]


@pytest.fixture(scope="module")
def ensemble_alerts(completed_run, demo_files, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("ensemble_alerts"))
        run_command("predict", f"out={completed_run.out}", f"input={demo_files.transactions}")
        return pd.read_csv("X_Trans_predictions.csv")


@pytest.fixture(scope="module")
def formula_frame(demo_files):
    """The demo rows, with spreadsheet formulas in the first row."""
    frame = read_csv_frame(demo_files.transactions).astype({"From Bank": str})
    frame.loc[0, "From Bank"] = "=cmd()"
    frame.loc[0, "Payment Format"] = "@sum(1)"
    return frame


@pytest.fixture(scope="module")
def formula_alerts(completed_run, formula_frame, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(tmp_path_factory.mktemp("formula_alerts"))
        formula_frame.to_csv("new.csv", index=False)
        run_command("predict", f"out={completed_run.out}", "input=new.csv")
        return pd.read_csv("new_predictions.csv")


@pytest.fixture(scope="module")
def numeric_alerts(formula_alerts):
    """The flagged rows whose first reason is a number, and which are too late to depend on the edited first row."""
    is_numeric = ~formula_alerts.signal_1.isin(CATEGORY_FIELDS)
    alerts = formula_alerts[(formula_alerts.flag == 1) & (formula_alerts.time > "2022-09-03") & is_numeric]
    assert len(alerts) > 5
    return alerts


def test_new_process_reproduces_exported_scores(completed_run, demo_files):
    overrides = [f"out={completed_run.out}", f"input={demo_files.transactions}"]
    wait_for_output(start_command("predict", *overrides, program=("-c", PREDICT_WITH_EACH_MODEL)))
    exported_arrays = load_arrays(completed_run.out / TEST_SCORES_DIRECTORY)
    for model, title in TITLES_BY_MODEL.items():
        actual = pd.read_parquet(f"{model}.parquet").probability[exported_arrays["test_rows.npy"]]
        expected = exported_arrays[f"{title}/seed_123.npy"]
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-7, err_msg=model)


@pytest.mark.parametrize(("file_name", "read_table"), [("flags.csv.gz", pd.read_csv), ("flags.PQ", pd.read_parquet)])
def test_suffix_selects_output_format(file_name, read_table, small_overrides):
    run_command("predict", *small_overrides, "member=xgboost", f"to={file_name}")
    assert len(read_table(file_name)) == SMALL_ROW_COUNT


def test_ensemble_flags_match_the_scored_count(ensemble_alerts, completed_run):
    test_rows = np.load(completed_run.out / TEST_SCORES_DIRECTORY / "test_rows.npy")
    expected = load_results(completed_run.out)["models"]["ensemble"]["runs"][0]["flagged"]
    assert len(ensemble_alerts) == 12_000
    assert ensemble_alerts.flag.iloc[test_rows].sum() == expected > 0


@pytest.mark.parametrize("column", ["signal_3", "typology"])
def test_exactly_the_flagged_rows_are_explained(column, ensemble_alerts):
    assert ensemble_alerts[column].notna().tolist() == (ensemble_alerts.flag == 1).tolist()


@pytest.mark.parametrize("member", ["xgboost", "pna", "gcpal"])
def test_input_with_history_scores_like_one_file(member, completed_run, csv_rows):
    """The files have no labels, and the input is in reverse order and has unseen categories."""
    header, *rows = (row[:LABEL_COLUMN] for row in csv_rows)
    history_rows = [row for row in rows if row[TIME_COLUMN] < "2022/09/09"]
    input_rows = [*(row for row in rows if row[TIME_COLUMN] >= "2022/09/09"), UNSEEN_ROW]
    save_csv_rows([header, *history_rows, *input_rows], Path("all.csv"))
    save_csv_rows([header, *history_rows], Path("history.csv"))
    save_csv_rows([header, *input_rows[::-1]], Path("input.csv"))
    overrides = [f"out={completed_run.out}", f"member={member}"]
    run_command("predict", *overrides, "input=all.csv", "to=expected.csv")
    run_command("predict", *overrides, "input=input.csv", "history=history.csv", "to=actual.csv")
    expected = pd.read_csv("expected.csv").probability[len(history_rows) :][::-1]
    np.testing.assert_allclose(pd.read_csv("actual.csv").probability, expected, rtol=1e-4, atol=1e-7)


def test_rows_in_both_history_and_input_count_once(completed_run, csv_rows):
    header, *rows = csv_rows
    rows = sorted(rows)[:4_000]
    rows += [rows[-1]] * 2  # the history has two of the three copies
    input_start = 3_000
    save_csv_rows([header, *rows], Path("all.csv"))
    save_csv_rows([header, *rows[:-1]], Path("history.csv"))
    save_csv_rows([header, *rows[input_start:]], Path("input.csv"))
    run_command("predict", f"out={completed_run.out}", "input=all.csv", "to=expected.csv")
    run_command("predict", f"out={completed_run.out}", "input=input.csv", "history=history.csv", "to=actual.csv")
    expected = pd.read_csv("expected.csv").probability[input_start:]
    np.testing.assert_array_equal(pd.read_csv("actual.csv").probability, expected)


@pytest.mark.parametrize("member", ["lightgbm", "pna", "gcpal"])
def test_single_row_is_scored(member, completed_run, csv_rows):
    save_csv_rows(csv_rows[:2], Path("row.csv"))
    run_command("predict", f"out={completed_run.out}", "input=row.csv", f"member={member}", "threshold=0")
    assert pd.read_csv("row_predictions.csv").flag.tolist() == [1]


def test_predict_creates_no_store(small_overrides):
    run_command("predict", *small_overrides, "history=small.csv")
    assert not Path("store").exists()


def test_csv_output_escapes_formulas(formula_alerts):
    assert formula_alerts.payer[0].startswith("'=CMD()")
    assert formula_alerts.payment_format[0] == "'@sum(1)"


def test_output_repeats_the_transaction_fields(formula_alerts, formula_frame):
    assert (formula_alerts.payee.str.partition("_")[2] == formula_frame["Account.1"]).all()
    np.testing.assert_array_equal(pd.to_datetime(formula_alerts.time), pd.to_datetime(formula_frame.Timestamp))
    np.testing.assert_allclose(formula_alerts.amount_paid, formula_frame["Amount Paid"])


def test_known_payment_format_is_never_the_first_reason(formula_alerts):
    assert "payment_format" not in set(formula_alerts.signal_1[1:])


def test_reason_value_is_the_feature_value(numeric_alerts, demo_files):
    run_command("features", *demo_files.overrides, "out=features")
    features = pd.read_parquet("features/features.parquet")
    expected = [features[column][row] for row, column in numeric_alerts.signal_1.items()]
    np.testing.assert_allclose(numeric_alerts.signal_1_value.astype(float), expected, rtol=1e-5)


def test_reason_value_differs_from_the_median(numeric_alerts):
    assert (numeric_alerts.signal_1_value != numeric_alerts.signal_1_usual).all()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("to=flags.xlsx", ".csv, .csv.gz or .parquet"),
        ("to=small.csv", "already exists"),
        ("out=.", "is not an export"),
        ("input=[a,b]", "input="),
        ("member=stacked", "holds the members"),
    ],
)
def test_invalid_override_is_rejected(override, message, small_overrides, capsys):
    assert message in run_expecting_error(capsys, "predict", *small_overrides, override)


def test_corrupt_weights_are_rejected(completed_run, small_overrides, capsys):
    export_directory = shutil.copytree(completed_run.out, Path("out"))
    (export_directory / "ml_baselines/weights/X/PNA/seed_42.pt").write_bytes(b"PK")
    message = run_expecting_error(capsys, "predict", *small_overrides, "out=out")
    assert "PNA/seed_42.pt is missing or corrupt" in message
