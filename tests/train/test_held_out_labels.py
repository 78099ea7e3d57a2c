"""No label of the test period influences a model, a threshold or the output of `train`."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from amlbase.ledger import TYPOLOGIES, read_ledger, split_rows
from amlbase.models import MODELS
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.reader import read_ensemble, read_ground_truth
from support.commands import get_file_overrides, run_command
from support.exports import assert_same_seed_arrays, create_export
from support.ledgers import LABEL_COLUMN, read_csv_frame, read_csv_rows, save_csv_rows, write_demo_files


class AllModelsRun(NamedTuple):
    """An export of every built-in model. `overrides` exclude the dataset's path and the output directories."""

    split: str
    input_path: Path
    overrides: list[str]
    layout: ExportLayout


def write_permuted_files(demo_files, split_method, directory):
    """Copy the demo files with the test rows' labels and typologies permuted, and return the copy's overrides."""
    ledger = read_ledger(demo_files.transactions, demo_files.patterns)
    split = split_rows(ledger.transactions.time, split_method)
    test_rows = split.order[split.test]
    source_rows = np.arange(len(ledger))
    source_rows[test_rows] = np.random.default_rng(0).permutation(test_rows)
    labels = ledger.labels[source_rows]
    typologies = ledger.typologies[source_rows]
    assert (labels != ledger.labels).any()

    header, *rows = read_csv_rows(demo_files.transactions)
    for row, label in zip(rows, labels, strict=True):
        row[LABEL_COLUMN] = str(label)
    pattern_instances = (
        f"BEGIN LAUNDERING ATTEMPT - {TYPOLOGIES[typologies[index]]}\n{','.join(rows[index])}\nEND LAUNDERING ATTEMPT\n"
        for index in np.flatnonzero(typologies >= 0)
    )
    patterns_path = directory / "X_Patterns.txt"
    patterns_path.write_text("".join(pattern_instances))
    return get_file_overrides(save_csv_rows([header, *rows], directory / "X_Trans.csv"), patterns_path)


def load_members(export_directory):
    return json.loads((export_directory / "manifest.json").read_text())["members"]


def load_thresholds(export_directory):
    """Return the records that hold the thresholds of the ensemble, of each model and of each seed."""
    seed_paths = export_directory.rglob("*_meta.json")
    return {
        "ensemble": read_ensemble(ExportLayout(export_directory, "X")),
        "members": load_members(export_directory),
        "seeds": {path.relative_to(export_directory): path.read_text() for path in seed_paths},
    }


def assert_same_predictions(actual_directory, expected_directory):
    assert_same_seed_arrays(actual_directory, expected_directory)
    assert load_thresholds(actual_directory) == load_thresholds(expected_directory)


def capture_training_outputs(capsys, store, *overrides):
    """Run a `train` sweep, and return its console output and its runs' manifests, both without timings."""
    capsys.readouterr()
    run_command("train", "-m", *overrides, f"store={store}")
    console_output = re.sub(r"[\d.]+ s on", "", "".join(capsys.readouterr()))
    manifests = {path.parent.name: json.loads(path.read_text()) for path in Path(store).glob("runs/*/manifest.json")}
    for manifest in manifests.values():
        del manifest["stage"]
        del manifest["finished_at"]
    return console_output, manifests


@pytest.fixture(scope="module")
def permuted_export(completed_run, demo_files, tmp_path_factory):
    """The export of `completed_run`, repeated with permuted test labels."""
    directory = tmp_path_factory.mktemp("permuted")
    overrides = [*completed_run.overrides, *write_permuted_files(demo_files, "time", directory)]
    create_export(*overrides, f"store={directory / 'store'}", f"out={directory / 'out'}")
    return directory / "out"


@pytest.fixture(scope="module", params=["file", "time", "day"])
def all_models_run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("all_models")
    input_path, _ = write_demo_files(directory, 5_000, seed=1)
    split = request.param
    overrides = [f"models=[{','.join(MODELS)}]", "seeds=[1]", f"split={split}", "ensemble=weighted", "dataset.name=X"]
    create_export(*get_file_overrides(input_path), *overrides, f"store={directory}/store", f"out={directory}/out")
    return AllModelsRun(split, input_path, overrides, ExportLayout(directory / "out", "X"))


def test_permuted_labels_change_no_prediction(permuted_export, completed_run):
    assert_same_predictions(permuted_export, completed_run.out)


def test_permuted_labels_change_no_weight(permuted_export, completed_run):
    weight_paths = list(completed_run.out.glob("ml_baselines/weights/*/*/*"))
    assert weight_paths
    for path in weight_paths:
        assert (permuted_export / path.relative_to(completed_run.out)).read_bytes() == path.read_bytes()


def test_permuted_labels_change_no_network_variant(demo_files, tmp_path):
    overrides = ["models=[gin,pna,fraudgt]", "seeds=[42]", "gin.reverse=true", "gin.matrix=true"]
    overrides += ["gin.mega=true", "pna.mega=true"]
    permuted_overrides = write_permuted_files(demo_files, "time", tmp_path)
    create_export(*demo_files.overrides, *overrides, "store=original_store", "out=original")
    create_export(*permuted_overrides, *overrides, "store=permuted_store", "out=permuted")
    assert_same_predictions(Path("permuted"), Path("original"))


@pytest.mark.parametrize(
    ("experiment", "models"), [("release", "lightgbm,xgboost"), ("best", "lightgbm,xgboost,stacked")]
)
def test_permuted_labels_change_no_output_of_train(experiment, models, demo_files, tmp_path, capsys):
    overrides = [f"experiment={experiment}", f"model={models}", "split=file"]
    permuted_overrides = write_permuted_files(demo_files, "file", tmp_path)
    expected_output, expected_manifests = capture_training_outputs(capsys, "first", *demo_files.overrides, *overrides)
    actual_output, actual_manifests = capture_training_outputs(capsys, "second", *permuted_overrides, *overrides)
    assert "validation F1" in expected_output
    assert actual_output == expected_output
    assert actual_manifests == expected_manifests  # they hold the checksum of each file


def test_flipped_test_period_labels_change_no_prediction(all_models_run):
    frame = read_csv_frame(all_models_run.input_path)
    test_rows = read_ground_truth(all_models_run.layout).file_rows
    is_in_test_period = frame.index.isin(test_rows) | (frame.Timestamp > frame.Timestamp[test_rows].min())
    if all_models_run.split == "file":  # some training and validation rows must be dated in the test period
        assert is_in_test_period.sum() > len(test_rows)
    frame.loc[is_in_test_period, "Is Laundering"] ^= 1
    frame.to_csv("flipped.csv", index=False)
    create_export(*get_file_overrides("flipped.csv"), *all_models_run.overrides, "out=flipped")
    assert_same_predictions(Path("flipped"), all_models_run.layout.root)


def test_predict_reproduces_validation_scores(all_models_run):
    layout = all_models_run.layout
    validation_rows = read_ground_truth(layout).validation_rows
    overrides = [f"out={layout.root}", f"input={all_models_run.input_path}"]
    for member in load_members(layout.root):
        name = member["name"]
        run_command("predict", *overrides, f"member={name}", f"to={name}.parquet")
        actual = pd.read_parquet(f"{name}.parquet").probability[validation_rows]
        expected = np.load(layout.get_validation_scores_path(member["title"], seed=1))
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-7, err_msg=name)
