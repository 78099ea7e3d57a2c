"""AMLworld-Compact's own scorers accept an export, and `score` rejects the corruptions that they reject."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from amlbase.core.serialization import load_json, save_json
from support import upstream
from support.commands import get_file_overrides, load_results, run_expecting_error, run_in_directory
from support.exports import skip_charts

REAL_DATASET = "HI-Small_illicit_subgraph_36595"
CONFIG_SECTIONS = ("sources", "serialisation", "coreset", "rubric", "llm", "judges")


def make_metadata_edit(**changes):
    """Return a function of a path that applies `changes` to its `evaluation` section."""
    return lambda path: save_json(path, {"evaluation": load_json(path)["evaluation"] | changes})


def make_array_edit(convert_array):
    """Return a function of a path that replaces its array by `convert_array` of it."""
    return lambda path: np.save(path, convert_array(np.load(path)))


@pytest.fixture(scope="module", params=["none", "release"])
def experiment(request):
    return request.param


@pytest.fixture(scope="module")
def real_run(experiment, real_files, tmp_path_factory):
    overrides = [*get_file_overrides(*real_files), f"experiment={experiment}", "out=out"]
    with skip_charts():
        return run_in_directory(tmp_path_factory.mktemp("real_run"), "run", *overrides)


@pytest.fixture(scope="module")
def moved_export(completed_run, tmp_path_factory):
    return shutil.copytree(completed_run.out, tmp_path_factory.mktemp("upstream") / "moved")


@pytest.fixture(scope="module")
def config(moved_export):
    return yaml.safe_load((moved_export / "upstream/config.yaml").read_text())


@pytest.fixture(scope="module")
def protocol(moved_export):
    return load_json(moved_export / "upstream/protocol.json")


@pytest.fixture(scope="module")
def coreset_directory(config, moved_export):
    """The directory that the config names, which must be inside the moved export."""
    (dataset,) = config["datasets"]
    directory = moved_export / config["sources"]["coreset_dir"] / dataset
    assert directory.is_relative_to(moved_export)
    return directory


def test_real_export_passes_coreset_check(real_run):
    upstream.check_coreset(real_run.directory / "out", REAL_DATASET, 7_319)


def test_real_export_passes_full_test_check(real_run):
    upstream.check_full_test(real_run.directory / "out", REAL_DATASET)


def test_all_real_pattern_rows_are_matched(real_run):
    assert "Matched 3,209 of 3,209" in real_run.stderr


def test_only_release_experiment_reports_look_ahead(real_run, experiment):
    assert ("looks ahead" in real_run.stdout) == (experiment == "release")


def test_real_rows_are_not_reported_as_demo(real_run):
    assert "demo dataset" not in real_run.stdout


def test_config_has_all_upstream_keys(config):
    nested_key_count = sum(len(config[section]) for section in CONFIG_SECTIONS)
    assert len(config) + nested_key_count == 41


def test_config_matches_coreset_arrays(config, coreset_directory):
    _, weights, labels, _ = (np.load(coreset_directory / name) for name in config["sources"]["coreset_arrays"])
    assert weights.sum() == pytest.approx(config["n_test_full"]["X"], abs=1e-6)
    assert config["n_coreset"]["X"] == len(labels)


def test_config_matches_scoring_metadata(config, coreset_directory):
    evaluation = load_json(coreset_directory / "scoring_metadata.json")["evaluation"]
    assert config["ensemble_members"] == evaluation["members"]
    assert config["seeds"] == evaluation["seeds"]
    assert config["ml_thresholds"]["X"] == evaluation["threshold"]


def test_protocol_has_every_ordered_pair_of_members(protocol):
    assert len(protocol["directions"]) == 4 * 3


def test_protocol_names_exported_scores(protocol, moved_export):
    for member in np.unique(protocol["directions"]):
        for seed in protocol["model_seeds"]:
            assert (moved_export / f"ml_baselines/test_probs/X/{member}/seed_{seed}.npy").exists()


@pytest.mark.parametrize(
    ("file_name", "corrupt_file", "upstream_error"),
    [
        ("labels.npy", Path.unlink, FileNotFoundError),
        ("ht_weights.npy", make_array_edit(lambda weights: weights + 1e-6), ValueError),
        ("ensemble_probs_coreset.npy", Path.unlink, FileNotFoundError),
        ("scoring_metadata.json", Path.unlink, FileNotFoundError),
        ("scoring_metadata.json", make_metadata_edit(members=upstream.MEMBERS[::-1]), ValueError),
        ("scoring_metadata.json", make_metadata_edit(seeds=[123, 42]), ValueError),
        ("scoring_metadata.json", make_metadata_edit(threshold=0.123), ValueError),
        ("ensemble_probs_coreset.npy", make_array_edit(lambda scores: scores[1:]), ValueError),
        ("ensemble_probs_coreset.npy", make_array_edit(lambda scores: scores * np.nan), ValueError),
    ],
)
def test_score_names_file_that_upstream_rejects(file_name, corrupt_file, upstream_error, completed_run, capsys):
    export = shutil.copytree(completed_run.out, Path("out"))
    threshold = load_results(export)["models"]["ensemble"]["runs"][0]["threshold"]
    upstream.check_coreset(export, "X", 2_400, threshold, [42, 123])
    corrupt_file(export / "extras/X" / file_name)
    with pytest.raises(upstream_error):
        upstream.check_coreset(export, "X", 2_400, threshold, [42, 123])
    assert f"{file_name} is missing or corrupt" in run_expecting_error(capsys, "score", "out=out")
