"""Exporting a selection of a store's runs."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from amlbase.core.serialization import load_json, save_json
from support.commands import load_results, run_command, run_expecting_error, run_in_directory
from support.exports import create_export

OUTDATED_VERSION = "3.0.5"


@pytest.fixture(scope="module")
def network_export(completed_run, tmp_path_factory):
    """The two networks of the shared store, with one of their seeds."""
    overrides = [*completed_run.overrides, f"store={completed_run.store}", "models=[pna,gcpal]", "seeds=[123]"]
    return run_in_directory(tmp_path_factory.mktemp("networks"), "export", *overrides, "out=out").directory / "out"


@pytest.fixture
def missing_seed_overrides(completed_run):
    return [*completed_run.overrides, f"store={completed_run.store}", "models=[lightgbm,xgboost]", "seeds=[42,7]"]


@pytest.fixture
def installed_version(completed_run):
    """The version of XGBoost that trained the shared store's runs."""
    (path,) = completed_run.store.glob("runs/xgboost-42-*/manifest.json")
    return load_json(path)["versions"]["xgboost"]


@pytest.fixture
def outdated_run(completed_run):
    """Copy the shared store, record other library versions for XGBoost's seed 42, and return that run's key."""
    shutil.copytree(completed_run.store, "store")
    (path,) = Path("store/runs").glob("xgboost-42-*/manifest.json")
    manifest = load_json(path)
    manifest["versions"] |= {"xgboost": OUTDATED_VERSION, "torch": "1.0"}
    save_json(path, manifest)
    return path.parent.name


@pytest.fixture
def two_model_overrides(completed_run):
    return [*completed_run.data_overrides, "models=[xgboost,pna]"]


def test_ensemble_lists_selected_runs(network_export):
    evaluation = load_json(network_export / "extras/X/scoring_metadata.json")["evaluation"]
    assert evaluation["members"] == ["PNA", "GCPAL+GFP"]
    assert evaluation["seeds"] == [123]


def test_later_export_reuses_drawn_coreset(network_export, completed_run):
    file_name = "extras/X/ht_subset_indices.npy"
    np.testing.assert_array_equal(np.load(network_export / file_name), np.load(completed_run.out / file_name))


def test_error_lists_missing_runs(missing_seed_overrides, capsys):
    message = run_expecting_error(capsys, "export", *missing_seed_overrides)
    assert message.endswith("for: model=lightgbm seed=7, model=xgboost seed=7")


def test_run_with_other_settings_is_missing(missing_seed_overrides, capsys):
    message = run_expecting_error(capsys, "export", *missing_seed_overrides, "xgboost.params.max_depth=3")
    assert "model=xgboost seed=42" in message


def test_mixed_versions_fail_before_training(outdated_run, installed_version, two_model_overrides, capsys):
    message = run_expecting_error(capsys, "run", *two_model_overrides, "seeds=[42,7]")
    assert f"xgboost {OUTDATED_VERSION} and {installed_version}" in message
    assert message.endswith(outdated_run)
    assert not any(Path("store/runs").glob("*-7-*"))


def test_single_outdated_version_is_exported(outdated_run, two_model_overrides):
    run_command("export", *two_model_overrides, "seeds=[42]", "out=out")


def test_allowed_mixed_versions_are_reported(outdated_run, installed_version, two_model_overrides, capsys):
    create_export(*two_model_overrides, "seeds=[42,123]", "mixed_versions=true", "out=out")
    versions = load_results(Path("out"))["provenance"]["versions"]
    assert versions["xgboost"] == f"{OUTDATED_VERSION}, {installed_version}"
    assert "different versions of xgboost" in capsys.readouterr().out
