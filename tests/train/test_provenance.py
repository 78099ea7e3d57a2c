"""What `run` records and logs about its data."""

import numpy as np
import pandas as pd
import pytest

from support.commands import get_file_overrides, load_results, run_in_directory
from support.exports import skip_charts

LABEL_GAP_WARNING = "No row is labeled illicit from 2024-01-2"


@pytest.fixture(scope="module")
def label_gap_run(tmp_path_factory):
    """A run on hourly rows without a positive in rows 500 to 999, and with one of two account columns."""
    row_count = 3_000
    rng = np.random.default_rng(0)
    labels = rng.random(row_count) < 0.2
    labels[500:1_000] = False
    table = pd.DataFrame({name: rng.integers(0, 100, row_count) for name in ("from_account", "to_account", "amount")})
    table = table.assign(time=pd.date_range("2024-01-01", periods=row_count, freq="h"), label=labels.astype(int))
    accounts = pd.DataFrame({"account_id": range(100), "segment": list("ab") * 50, "is_mule": [0, 1] * 50})

    directory = tmp_path_factory.mktemp("label_gap")
    table.to_csv(directory / "transactions.csv", index=False)
    accounts.to_csv(directory / "accounts.csv", index=False)
    overrides = [
        *get_file_overrides("transactions.csv"),
        "dataset.accounts=accounts.csv",
        "dataset.account_extra=[segment]",
        "features=raw",
        "model=xgboost",
        "seed=1",
        "xgboost.rounds=2",
        "out=out",
    ]
    with skip_charts():
        return run_in_directory(directory, "run", *overrides)


def test_provenance_lists_account_columns(label_gap_run):
    provenance = load_results(label_gap_run.directory / "out")["provenance"]
    assert provenance["account_columns"] == ["segment"]
    assert provenance["ignored_account_columns"] == ["is_mule"]


def test_summary_reports_label_gap(label_gap_run):
    assert LABEL_GAP_WARNING in label_gap_run.stdout


def test_label_gap_is_logged_once(label_gap_run):
    assert label_gap_run.stderr.count(LABEL_GAP_WARNING) == 1
