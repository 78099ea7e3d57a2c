"""The `backtest` command: its folds, their equality with `run`, and its report."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, f1_score

import amlbase
from support.card_payments import CARD_KEYS, generate_card_payments, load_test_probabilities
from support.commands import run_command, run_expecting_error
from support.exports import create_result
from support.ledgers import read_csv_frame

FOLD_COUNT = 3
PAYMENTS = generate_card_payments().sample(frac=1, random_state=0).reset_index(drop=True)
MODEL_KEYS = {"models": ["xgboost"], "xgboost": {"rounds": 10}}
KEYS = CARD_KEYS | MODEL_KEYS
SCENARIOS = {
    "plain": (PAYMENTS, KEYS),
    "delays": (PAYMENTS, KEYS | {"label_delay": "7d", "scoring_delay": "1d", "alerts_per_day": 2}),
    "unlabeled": (PAYMENTS.assign(fraud=PAYMENTS.fraud.where(PAYMENTS.index % 5 > 0, 2)), KEYS | {"unlabelled": 2}),
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("backtest")
    return amlbase.backtest(PAYMENTS, fold_count=FOLD_COUNT, store=directory / "store", out=directory / "out", **KEYS)


def assert_folds_equal_runs(source, keys):
    backtest = amlbase.backtest(source, fold_count=2, **keys)
    for number, fold in enumerate(backtest.folds, start=1):
        run = create_result(source, cuts=fold.cuts, references=False, store="run_store", **keys)
        actual = backtest.predictions.query(f"fold == {number}").set_index("row")
        np.testing.assert_array_equal(actual.probability, load_test_probabilities(run)[actual.index])
        assert fold.results.ensemble.threshold == run.results.ensemble.threshold


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_each_fold_equals_the_run_with_its_cuts(scenario, skipped_charts):
    assert_folds_equal_runs(*SCENARIOS[scenario])


def test_folds_equal_runs_although_exchange_rates_differ(demo_files, skipped_charts):
    keys = {"features": "history", "models": ["stacked"], "stacked": {"rounds": 8}, "seeds": [1], "threads": 1}
    assert_folds_equal_runs(read_csv_frame(demo_files.transactions), keys)


def test_folds_share_features_and_time_scale(caplog, skipped_charts):
    with caplog.at_level(logging.INFO, "amlbase"):
        backtest = amlbase.backtest(PAYMENTS, fold_count=FOLD_COUNT, **KEYS | {"time_scale": "auto"})
    assert [caplog.text.count(f"Features: {name},") for name in ("gfp", "history", "habits")] == [1, 1, 1]
    assert caplog.text.count("time_scale=") == 1
    assert len({fold.results.provenance.time_scale for fold in backtest.folds}) == 1


def test_folds_divide_the_later_half_by_date(result):
    days = PAYMENTS.day[result.predictions.row].groupby(result.predictions.fold.to_numpy()).agg(["min", "max", "size"])
    assert days["min"].tolist()[1:] == (days["max"] + 1).tolist()[:-1]
    assert days["max"].max() == PAYMENTS.day.max()
    assert days["size"].tolist() == pytest.approx([len(PAYMENTS) / 2 / FOLD_COUNT] * FOLD_COUNT, rel=0.1)


def test_period_gives_folds_of_equal_duration(skipped_charts):
    table = amlbase.backtest(PAYMENTS, fold_count=2, period="20d", **KEYS).table.query("model == 'ensemble'")
    assert (table.test_start - pd.Timestamp(0)).dt.days.tolist() == [80, 100]
    assert table.rows.tolist() == [PAYMENTS.day.between(80, 99).sum(), PAYMENTS.day.between(100, 119).sum()]


def test_table_equals_scikit_learn(result):
    table = result.table.query("model == 'ensemble'").set_index("fold")
    for number, predictions in result.predictions.groupby("fold"):
        labels = PAYMENTS.fraud[predictions.row]
        assert table.f1[number] == pytest.approx(f1_score(labels, predictions.flag))
        assert table.average_precision[number] == pytest.approx(
            average_precision_score(labels, predictions.probability)
        )
        assert table.positives[number] == labels.sum()


def test_report_has_every_fold_and_two_charts(result):
    html = (result.folder / "report.html").read_text()
    assert all(",".join(fold.cuts) in html for fold in result.folds)
    assert html.count("<img") == 2


def test_every_fold_is_a_recorded_scoring(result):
    assert len(list((result.folder.parent / "store/scorings").iterdir())) == FOLD_COUNT


def test_period_without_positives_has_no_metrics(skipped_charts):
    payments = PAYMENTS.assign(fraud=PAYMENTS.fraud * (PAYMENTS.day < 100))
    table = amlbase.backtest(payments, fold_count=2, period="20d", **KEYS).table.query("model == 'ensemble'")
    assert table.f1.isna().tolist() == [False, True]


def test_rerun_trains_nothing_and_keeps_foreign_files(demo_files, capsys, skipped_charts):
    overrides = [*demo_files.overrides, "model=xgboost", "seed=1", "fold_count=2", "out=out"]
    run_command("backtest", *overrides)
    Path("out/predictions.parquet").write_text("mine")
    capsys.readouterr()
    assert "predictions.parquet" in run_expecting_error(capsys, "backtest", *overrides)
    assert Path("out/predictions.parquet").read_text() == "mine"
    assert len(list(Path("store/runs").iterdir())) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"fold_count": 0}, "fold_count=0"),
        ({"fold_count": 100}, "leaves a fold without"),
        ({"fold_count": 10**12}, "exceeds the 4,000 labeled rows"),
        ({"period": "30d"}, "fold_count=6 of period=30d leaves a fold without"),
        ({"period": "monthly"}, "period=monthly is not a duration"),
        ({"cuts": [0.5, 0.7]}, "takes no split, cuts or view=published"),
        ({"label_delay": "80d"}, "Fold 1 of 6, .* leaves no label"),
    ],
)
def test_invalid_setting_is_rejected(keys, message):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.backtest(PAYMENTS, **KEYS | keys)
