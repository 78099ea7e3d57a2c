"""The exports, stores and stream states of amlbase 0.2.0 still open."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amlbase import AmlbaseError, GraphFeaturePreprocessor, compare, predict
from amlbase.core.serialization import load_json, save_json
from amlbase.train.cli import main
from amlbase.train.export.migrations.changed_defaults import find_stored_settings, list_current_defaults
from support.commands import get_file_overrides, load_results, run_in_directory
from support.exports import copy_files, create_export, skip_charts, use_released_feature_sets

# The `predict` overrides of the columns of expected.parquet that are not named for a member.
PREDICT_OVERRIDES = {
    "ensemble": ["out=export"],
    "with_accounts": ["out=export_with_accounts", "dataset.accounts=Kept_accounts.csv"],
}


def load_sorted_bytes(paths):
    """Return the set of the arrays' contents, regardless of their row order."""
    return {np.sort(np.load(path)).tobytes() for path in paths}


def make_settings(rounds, depth):
    return {"rounds": rounds, "params": {"depth": depth}}


def find_settings(requested, stored):
    """Call `find_stored_settings` with released defaults of 0 and current defaults of 1."""
    return find_stored_settings(
        "xgboost",
        requested,
        current_defaults=[make_settings(1, 1)],
        released_defaults=make_settings(0, 0),
        is_stored=lambda settings: settings in stored,
    )


@pytest.fixture(scope="module")
def released_directory(shared):
    return shared / "released/format-2"


@pytest.fixture
def released_files(released_directory, empty_working_directory):
    copy_files(released_directory, Path())


@pytest.fixture(scope="module")
def reexport_directory(released_directory, tmp_path_factory):
    """A copy of the released files, in which the stored runs were exported to `out`."""
    directory = tmp_path_factory.mktemp("format_2")
    copy_files(released_directory, directory)
    overrides = [
        *get_file_overrides("Kept_Trans.csv", "Kept_Patterns.txt"),
        "models=[lightgbm,xgboost,forest]",
        "+forest._target_=sklearn.ensemble.ExtraTreesClassifier",
        "+forest.n_estimators=5",
        "+forest.max_depth=5",
        "seeds=[42]",
        "references=false",
    ]
    return run_in_directory(directory, "export", *overrides, "out=out", use_fast_settings=False).directory


def test_score_gives_stored_metrics(released_files):
    expected = load_results(Path("export"))["models"]
    with skip_charts():
        assert main(["score", "out=export", "report=report"]) == 0
    actual = load_results(Path("report"))["models"]
    assert actual.keys() == expected.keys()
    for name, model in expected.items():
        for metric in model["mean"].keys() - {"ht_weighted", "ht_likely"}:
            assert actual[name]["mean"][metric] == model["mean"][metric], (name, metric)
        assert actual[name]["mean"]["ht_weighted"]["f1"] == pytest.approx(model["mean"]["ht_weighted"]["f1"])


def test_compare_opens_results_with_likely_interval(released_directory):
    Path("report").mkdir()
    shutil.copyfile(released_directory / "export/results.json", "report/results.json")
    stored_metrics = load_results(Path("report"))["models"]["ensemble"]["mean"]
    assert "ht_likely" in stored_metrics
    assert compare("report").set_index("model").f1["ensemble"] == stored_metrics["full"]["f1"]


def test_score_replaces_report_with_likely_interval(released_files):
    assert main(["score", "out=export"]) == 0
    for file_name in ("results.json", "report.md", "report.html"):
        assert "likely" not in Path("export", file_name).read_text()


def test_predict_gives_stored_probabilities(released_files):
    expected = pd.read_parquet("expected.parquet")
    assert len(expected.columns) == 9
    for name in expected:
        overrides = PREDICT_OVERRIDES.get(name, ["out=export", f"member={name}"])
        assert main(["predict", "input=Kept_Trans.csv", *overrides, f"to=actual_{name}.parquet"]) == 0
        actual = pd.read_parquet(f"actual_{name}.parquet").probability
        np.testing.assert_allclose(actual, expected[name], atol=1e-5, rtol=0, err_msg=name)


def test_networks_without_newer_settings_keep_their_inputs(demo_files):
    """The released samples use view=past, so this removes the settings from a new export with look-ahead."""
    overrides = ["models=[gin,gcpal]", "gin.absolute_time=true", "gcpal.all_statistics=true", "view=published"]
    overrides += ["gin.ports=true", "gin.pair_attributes=false", "gcpal.edge_attributes=false", "gcpal.role_sums=false"]
    create_export(*demo_files.overrides, *overrides, "seeds=[1]", "out=out")
    expected = predict("out", demo_files.transactions).probability
    manifest = load_json(Path("out/manifest.json"))
    for member in manifest["members"]:
        for name in ("absolute_time", "all_statistics", "pair_attributes", "edge_attributes", "role_sums"):
            member["settings"].pop(name, None)
    save_json(Path("out/manifest.json"), manifest)
    np.testing.assert_array_equal(predict("out", demo_files.transactions).probability, expected)


@pytest.mark.parametrize("features_key", ["features", "xgboost.features"])
def test_export_finds_history_runs_without_added_families(features_key, demo_files):
    overrides = [*demo_files.overrides, "models=[xgboost]", "seeds=[1]", "references=false", f"{features_key}=history"]
    with use_released_feature_sets():
        expected = run_in_directory(Path(), "run", *overrides, "out=released").directory / "released"
    actual = run_in_directory(Path(), "export", *overrides, "out=out").directory / "out"
    assert load_json(actual / "manifest.json")["members"] == load_json(expected / "manifest.json")["members"]


def test_export_adds_no_run(reexport_directory, released_directory):
    expected = {path.name for path in (released_directory / "store/runs").iterdir()}
    assert {path.name for path in (reexport_directory / "store/runs").iterdir()} == expected


def test_export_uses_stored_runs(reexport_directory, released_directory):
    actual = load_sorted_bytes(reexport_directory.glob("out/ml_baselines/test_probs/Kept/*/seed_42.npy"))
    expected = load_sorted_bytes(run / "test.npy" for run in (released_directory / "store/runs").iterdir())
    assert actual == expected


def test_export_uses_stored_coreset(reexport_directory, released_directory):
    (expected_path,) = released_directory.glob("store/coresets/*/ht_weights.npy")
    assert (reexport_directory / "out/extras/Kept/ht_weights.npy").read_bytes() == expected_path.read_bytes()


@pytest.mark.parametrize("view", ["past", "published"])
def test_stream_continues_from_stored_state(view, released_directory):
    preprocessor = GraphFeaturePreprocessor.load(released_directory / f"stream_{view}.npz")
    with np.load(released_directory / "expected_stream.npz") as expected:
        np.testing.assert_allclose(preprocessor.transform(expected["edges"]), expected[view], rtol=1e-9)


@pytest.mark.parametrize(
    ("requested", "stored", "expected"),
    [
        (make_settings(1, 1), [make_settings(0, 0)], make_settings(0, 0)),
        (make_settings(7, 1), [make_settings(0, 0), make_settings(7, 0)], make_settings(7, 0)),
        (make_settings(1, 1), [make_settings(1, 0)], make_settings(1, 0)),
        (make_settings(0, 0), [make_settings(0, 0), make_settings(1, 0)], make_settings(0, 0)),
        (make_settings(7, 1), [make_settings(0, 0)], None),
    ],
)
def test_changed_defaults_resolve_to_stored_settings(requested, stored, expected):
    assert find_settings(requested, stored) == expected


def test_earlier_sampling_rate_of_best_experiment_is_found():
    actual = find_stored_settings(
        "xgboost",
        {"easy_share": 0.01},
        current_defaults=list_current_defaults("xgboost"),
        released_defaults={"easy_share": 0.01},
        is_stored=lambda settings: settings == {"easy_share": 0.02},
    )
    assert actual == {"easy_share": 0.02}


def test_ambiguous_stored_settings_are_rejected():
    with pytest.raises(AmlbaseError, match=r"differ in xgboost\.rounds"):
        find_settings(make_settings(1, 1), [make_settings(0, 0), make_settings(1, 0)])
