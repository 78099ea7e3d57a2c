"""The `tune` command and the experiment file that it writes."""

from pathlib import Path

import pytest
from omegaconf import OmegaConf

from amlbase.train.cli import main
from support.commands import FAST_OVERRIDES, get_file_overrides, run_command, run_expecting_error, run_in_directory
from support.exports import skip_charts

EXPERIMENT_FILE = "search/experiment/tuned_xgboost.yaml"
TRIAL_COUNT = 4


def run_search(directory, demo_files, trial_count):
    overrides = ["model=xgboost", "xgboost.patience=1", "features=raw", f"trials={trial_count}", "out=search"]
    run_in_directory(directory, "tune", *demo_files.overrides, *overrides)


@pytest.fixture(scope="module")
def resumed_directory(demo_files, tmp_path_factory):
    """The working directory of a search that was resumed after half of its trials."""
    directory = tmp_path_factory.mktemp("resumed")
    run_search(directory, demo_files, TRIAL_COUNT // 2)
    run_search(directory, demo_files, TRIAL_COUNT)
    return directory


def test_resumed_search_equals_uninterrupted_search(resumed_directory, demo_files):
    run_search(Path.cwd(), demo_files, TRIAL_COUNT)
    assert OmegaConf.load(resumed_directory / EXPERIMENT_FILE) == OmegaConf.load(EXPERIMENT_FILE)


def test_resumed_search_reuses_stored_trials(resumed_directory):
    classifier_count = 2  # binary and typology
    assert len(list((resumed_directory / "store/trials").iterdir())) == classifier_count * TRIAL_COUNT


def test_run_uses_tuned_parameters(resumed_directory, demo_files):
    overrides = [*FAST_OVERRIDES, *demo_files.overrides, "experiment=tuned_xgboost", "seeds=[1]", "out=out"]
    with skip_charts():
        assert main(["run", "--config-dir", str(resumed_directory / "search"), *overrides]) == 0
    expected = OmegaConf.load(resumed_directory / EXPERIMENT_FILE).xgboost.params
    assert OmegaConf.load("out/manifest.json").members[0].settings.params == expected


def test_edited_experiment_is_not_overwritten(demo_files, capsys):
    overrides = [*get_file_overrides(demo_files.transactions), "features=amount", "model=xgboost", "trials=1"]
    run_command("tune", *overrides, "out=search")
    path = Path(EXPERIMENT_FILE)
    edited_text = path.read_text() + "seeds: [1]\n"
    path.write_text(edited_text)
    assert "was edited" in run_expecting_error(capsys, "tune", *overrides, "out=search")
    assert path.read_text() == edited_text
