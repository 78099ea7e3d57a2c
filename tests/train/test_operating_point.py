"""Thresholds by alert rate and precision, results per account, the metrics of `compare`, and drift in `predict`."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

import amlbase
from support.card_payments import CARD_KEYS, generate_card_payments, load_test_probabilities
from support.commands import run_command
from support.exports import create_result

VALIDATION_DAY_COUNT = 24
TEST_START_DAY = 96
PAYMENTS = generate_card_payments().assign(channel=lambda frame: np.where(frame.index % 3, "web", "shop"))
PAYMENTS["amount"] *= np.where(PAYMENTS.fraud, 8, 1)
PAYMENTS["reference"] = [f"T{row}" for row in PAYMENTS.index]
TEST_PAYMENTS = PAYMENTS[PAYMENTS.day >= TEST_START_DAY]
KEYS = CARD_KEYS | {
    "columns": CARD_KEYS["columns"] | {"id": "reference"},
    "cuts": ["1970-03-14", "1970-04-07"],  # days 72 and 96
    "extra": ["channel"],
    "features": "raw",
    "models": ["xgboost"],
    "xgboost": {"rounds": 20},
    "references": False,
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def result(store, tmp_path_factory):
    return create_result(PAYMENTS, store=store, out=tmp_path_factory.mktemp("out"), **KEYS)


def predict_new_rows(result, payments=TEST_PAYMENTS, **keys):
    return amlbase.predict(result, payments, history=PAYMENTS[PAYMENTS.day < TEST_START_DAY], **keys)


def test_alerts_per_day_limits_validation_alerts(store):
    result = create_result(PAYMENTS, store=store, alerts_per_day=2.5, **KEYS)
    assert 2 * VALIDATION_DAY_COUNT < result.validation["XGBoost"].flagged <= 2.5 * VALIDATION_DAY_COUNT
    assert (
        "at most 2.5 alerts per day on validation, which covers 24 days"
        in result.results.models[0].runs[0].threshold_rule
    )
    assert predict_new_rows(result).flag.sum() == result.results.headline.runs[0].flagged


def test_target_precision_reuses_the_run(result, store):
    validation = create_result(PAYMENTS, store=store, target_precision=0.8, **KEYS).validation["XGBoost"]
    assert result.validation["XGBoost"].precision < 0.8 <= validation.precision
    assert len(list(store.glob("runs/*"))) == 1


def test_unreachable_precision_is_reported(store):
    unrelated_labels = np.random.default_rng(0).permutation(PAYMENTS.fraud)
    result = create_result(PAYMENTS.assign(fraud=unrelated_labels), target_precision=0.99, **KEYS)
    assert "does not reach target_precision=0.99" in repr(result)


def test_both_operating_points_are_rejected():
    with pytest.raises(amlbase.AmlbaseError, match="either alerts_per_day or target_precision"):
        create_result(PAYMENTS, alerts_per_day=1, target_precision=0.5, **KEYS)


def test_account_table_lists_flagged_transactions(result):
    alerts = predict_new_rows(result)
    accounts = predict_new_rows(result, level="account", to="accounts.csv")
    assert accounts.probability.is_monotonic_decreasing
    assert set(accounts.account) == {*alerts.payer, *alerts.payee}
    assert len(pd.read_csv("accounts.csv")) == len(accounts)
    for account in accounts.itertuples():
        rows = alerts[(alerts.payer == account.account) | (alerts.payee == account.account)]
        flagged_rows = rows[rows.flag == 1]
        assert (account.probability, account.flag) == (rows.probability.max(), rows.flag.max())
        assert (account.row_count, account.flagged_count) == (len(rows), len(flagged_rows))
        if account.flag:
            assert set(map(int, account.flagged_rows.split())) == set(flagged_rows.row)
            assert set(account.flagged_ids.split()) == set(flagged_rows.id)


def test_account_metrics_equal_scikit_learn(result):
    accounts = predict_new_rows(result, level="account")
    labels = accounts.account.astype(int).isin(TEST_PAYMENTS.query("fraud == 1")[["payer", "payee"]].to_numpy().ravel())
    actual = result.results.headline.mean.by_account
    assert actual.precision == pytest.approx(precision_score(labels, accounts.flag))
    assert actual.recall == pytest.approx(recall_score(labels, accounts.flag))
    assert "## Per account" in (result.folder / "report.md").read_text()


def test_compare_shows_selected_metrics(result):
    frame = amlbase.compare(result, metrics=["roc_auc", "recall_at_fpr_0.01"], to="table.md")
    assert frame.roc_auc[0] == pytest.approx(roc_auc_score(TEST_PAYMENTS.fraud, load_test_probabilities(result)))
    header = next(line for line in Path("table.md").read_text().splitlines() if line.startswith("| Model"))
    assert [cell.rpartition(": ")[2] for cell in header.strip("| ").split(" | ")[1:]] == ["ROC-AUC", "Recall at 1% FPR"]


@pytest.mark.parametrize("suffix", [".csv", ".tex", ".html"])
def test_compare_replaces_its_table_of_other_metrics(suffix, result):
    for metrics in ("[recall_at_fpr_0.001,typology_macro_f1]", "account_recall"):
        run_command("compare", f"results={result.folder}", f"metrics={metrics}", f"to=table{suffix}")
    assert "account recall" in Path(f"table{suffix}").read_text().lower().replace("_", " ")


def test_compare_rejects_unknown_metric(result):
    with pytest.raises(amlbase.AmlbaseError, match=r"must list some of f1, .*roc_auc"):
        amlbase.compare(result, metrics="auc")


@pytest.mark.parametrize("row_count", [1, 30, len(TEST_PAYMENTS)])
def test_similar_input_gets_no_warning(row_count, result):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert predict_new_rows(result, TEST_PAYMENTS.head(row_count)).attrs["warnings"] == []


@pytest.mark.parametrize(
    ("changes", "expected_messages"),
    [
        ({"amount": TEST_PAYMENTS.amount / 10}, ["amount_paid has shifted", "The alert rate is"]),
        ({"amount": TEST_PAYMENTS.amount * 30}, ["amount_paid has shifted", "The alert rate is"]),
        ({"amount": TEST_PAYMENTS.amount.mask(TEST_PAYMENTS.index % 20 == 0, 1e9)}, ["outside the training range"]),
        ({"channel": "phone"}, ["channel is a value that is rare or absent in training in 100% of rows"]),
        ({"channel": "shop"}, ["channel is 'shop' in 100% of rows, against 33% in training"]),
    ],
)
def test_drift_is_reported(changes, expected_messages, result):
    with pytest.warns(UserWarning) as records:
        predict_new_rows(result, TEST_PAYMENTS.assign(**changes))
    for expected in expected_messages:
        assert any(expected in str(record.message) for record in records)


def test_command_line_prints_drift(result, capsys):
    TEST_PAYMENTS.assign(amount=TEST_PAYMENTS.amount / 10).to_csv("new.csv", index=False)
    run_command("predict", f"out={result.folder}", "input=new.csv", "history=none")
    assert "Warning: The input's amount_paid has shifted" in capsys.readouterr().err
