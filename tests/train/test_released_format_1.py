"""The exports and stores that were released in format 1 still open."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amlbase.train.cli import main
from support.commands import get_file_overrides, load_results, run_in_directory
from support.exports import copy_files


@pytest.fixture
def released_files(shared, empty_working_directory):
    copy_files(shared / "released/format-1", Path())


@pytest.fixture(scope="module")
def released_store(shared):
    return shared / "released/format-1/store"


@pytest.fixture(scope="module")
def reexport_directory(shared, tmp_path_factory):
    """A copy of the released files, in which the stored run was exported to `out`."""
    directory = tmp_path_factory.mktemp("format_1")
    copy_files(shared / "released/format-1", directory)
    overrides = [
        *get_file_overrides("Kept_Trans.csv", "Kept_Patterns.txt"),
        "experiment=release",
        "split=file",
        "models=[xgboost]",
        "seeds=[42]",
    ]
    return run_in_directory(directory, "export", *overrides, "out=out", use_fast_settings=False).directory


def test_score_gives_stored_metrics(released_files):
    expected = load_results(Path("export"))["models"]
    assert main(["score", "out=export", "report=report"]) == 0
    actual = load_results(Path("report"))["models"]
    assert actual.keys() == expected.keys()
    for name, model in expected.items():
        for metric in model["mean"].keys() - {"ht_weighted", "recall_by_typology"}:
            assert actual[name]["mean"][metric] == pytest.approx(model["mean"][metric])
        assert actual[name]["mean"]["ht_weighted"]["f1"] == pytest.approx(model["mean"]["ht_weighted"]["f1"])


@pytest.mark.parametrize("member", ["lightgbm", "xgboost", "stacked", "pna", "gcpal"])
def test_predict_gives_stored_probabilities(member, released_files):
    assert main(["predict", "out=export", "input=Kept_Trans.csv", f"member={member}", "to=actual.parquet"]) == 0
    actual = pd.read_parquet("actual.parquet")
    expected = pd.read_parquet(f"expected_{member}.parquet")
    np.testing.assert_allclose(actual.probability, expected.probability, atol=1e-5, rtol=0)
    np.testing.assert_array_equal(actual.flag, expected.flag)


def test_export_uses_stored_run(reexport_directory, released_store):
    (run_directory,) = (released_store / "runs").iterdir()
    assert [path.name for path in (reexport_directory / "store/runs").iterdir()] == [run_directory.name]
    actual = np.load(reexport_directory / "out/ml_baselines/test_probs/Kept/XGBoost+GFP/seed_42.npy")
    np.testing.assert_array_equal(actual, np.load(run_directory / "test.npy"))


def test_export_uses_stored_coreset(reexport_directory, released_store):
    (expected_path,) = released_store.glob("coresets/*/ht_weights.npy")
    assert (reexport_directory / "out/extras/Kept/ht_weights.npy").read_bytes() == expected_path.read_bytes()
