"""The `synth` command, and its files as the input of other commands."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from amlbase.core.checksums import compute_sha256
from amlbase.ledger.downloads import amlworld
from support.commands import get_file_overrides, load_results, run_command, run_expecting_error, run_in_directory
from support.exports import skip_charts

SYNTH_OVERRIDES = ("rows=8000", "seed=3")


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return run_in_directory(tmp_path_factory.mktemp("synth"), "synth", *SYNTH_OVERRIDES).directory / "data"


@pytest.fixture(scope="module")
def renamed_run(data_directory, tmp_path_factory):
    """The output of experiment=paper on the demo dataset under the file name of HI-Small."""
    directory = tmp_path_factory.mktemp("renamed")
    path = shutil.copy(data_directory / "Stand-in-8000-3_Trans.csv", directory / "HI-Small_Trans.csv")
    with skip_charts():
        return run_in_directory(directory, "run", *get_file_overrides(path), "experiment=paper", "seeds=[0]", "out=out")


def test_existing_files_are_not_overwritten(data_directory, capsys):
    assert "already exists" in run_expecting_error(capsys, "synth", *SYNTH_OVERRIDES, f"out={data_directory}")


def test_renamed_file_is_reported_as_demo(renamed_run):
    assert "results are for the demo dataset" in renamed_run.stdout


def test_renamed_file_gets_no_published_f1(renamed_run):
    assert not load_results(renamed_run.directory / "out")["published"]


def test_accounts_table_has_amlworld_layout(monkeypatch):
    run_command("synth", "rows=2000", "seed=0", "out=data")
    checksums = {}
    for path in sorted(Path("data").iterdir()):
        file_name = f"HI-Medium_{path.name.partition('_')[2]}"
        checksums[file_name] = compute_sha256(path.rename(path.with_name(file_name)))
    monkeypatch.setattr(amlworld, "SHA256", checksums)
    run_command("features", "dataset=hi_medium", "dataset.accounts=true", "features=raw", "out=features")
    assert {"from_entity_type", "to_bank_country", "same_owner"} < set(pd.read_parquet("features/features.parquet"))
