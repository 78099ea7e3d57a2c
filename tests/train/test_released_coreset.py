"""Exports on a released coreset. The demo dataset is registered as a dataset of AMLworld-Compact's release."""

import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import yaml

from amlbase.core.checksums import compute_sha256
from amlbase.core.serialization import load_json
from amlbase.ledger import read_ledger
from amlbase.scoring.published import ENSEMBLE_AT_INHERITED, RELEASES, ReleasedDataset
from support import upstream
from support.commands import load_results, run_expecting_error, run_in_directory
from support.exports import skip_charts

RELEASED_THRESHOLD = 0.8
TEST_ROWS = range(9_600, 12_000)
CORESET_DIRECTORY = Path("hub/extras/X")
SINGLE_RUN_OVERRIDES = ["models=[xgboost]", "seeds=[42]"]


def get_threshold(export, model):
    return load_results(export)["models"][model]["runs"][0]["threshold"]


@pytest.fixture(scope="module")
def release_directory(demo_files, tmp_path_factory):
    """A directory whose `hub` has the release's files. Downloads resolve to `hub` in the working directory."""
    directory = tmp_path_factory.mktemp("release")
    coreset_directory = directory / CORESET_DIRECTORY
    coreset_directory.mkdir(parents=True)
    labels = read_ledger(demo_files.transactions).labels[TEST_ROWS].astype(np.int64)
    scores = np.random.default_rng(1).random(len(labels)) ** 9
    coreset = upstream.draw_coreset(labels, scores, RELEASED_THRESHOLD)
    coreset.save(coreset_directory)
    (coreset_directory / "ht_strata.npy").unlink()
    np.save(coreset_directory / "construction_probs_coreset.npy", scores[coreset.indices])
    np.save(directory / "test_labels.npy", labels)
    release = ReleasedDataset(
        threshold=RELEASED_THRESHOLD,
        test_rows=TEST_ROWS,
        test_labels_sha256=compute_sha256(directory / "test_labels.npy"),
        coreset_sha256={path.name: compute_sha256(path) for path in coreset_directory.iterdir()},
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setitem(RELEASES, "X", release)
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name, repo_type: f"hub/{name}")
        yield directory


@pytest.fixture(scope="module")
def create_export(release_directory, demo_files):
    """A function that runs seed 42 in `release_directory`, whose store all runs share, and returns the export."""

    def run_seed(export_name, *overrides):
        with skip_charts():
            arguments = [*demo_files.overrides, "seeds=[42]", *overrides, f"out={export_name}"]
            run_in_directory(release_directory, "run", *arguments)
        return release_directory / export_name

    return run_seed


@pytest.fixture(scope="module", params=["auto", "hub"])
def release_export(request, create_export):
    return create_export(f"release_{request.param}", "experiment=release", f"coreset={request.param}")


@pytest.fixture(scope="module", params=["auto", "published_export"])
def past_view_export(request, create_export):
    if request.param != "auto":
        create_export(request.param, "split=file", "view=published")
    return create_export(f"past_{request.param}", "split=file", f"coreset={request.param}")


@pytest.fixture
def coreset_copy(release_directory):
    """The released coreset in the working directory, for a test to change."""
    return shutil.copytree(release_directory / CORESET_DIRECTORY, CORESET_DIRECTORY)


def test_scorer_gets_released_threshold(release_export):
    upstream.check_coreset(release_export, "X", len(TEST_ROWS), RELEASED_THRESHOLD, [42])
    evaluation = load_json(release_export / "extras/X/scoring_metadata.json")["evaluation"]
    assert "inherited" in evaluation["threshold_provenance"]


@pytest.mark.parametrize("file_name", ["ht_subset_indices.npy", "ht_weights.npy", "labels.npy"])
def test_coreset_file_is_byte_identical(file_name, release_export, release_directory):
    expected = (release_directory / CORESET_DIRECTORY / file_name).read_bytes()
    assert (release_export / "extras/X" / file_name).read_bytes() == expected


def test_ensemble_is_scored_at_both_thresholds(release_export):
    evaluation = load_json(release_export / "extras/X/scoring_metadata.json")["evaluation"]
    assert get_threshold(release_export, "ensemble") == evaluation["validation_threshold"] != RELEASED_THRESHOLD
    assert get_threshold(release_export, ENSEMBLE_AT_INHERITED) == RELEASED_THRESHOLD


def test_past_view_gives_scorer_validation_threshold(past_view_export):
    expected = get_threshold(past_view_export, "ensemble")
    upstream.check_coreset(past_view_export, "X", len(TEST_ROWS), expected, [42])
    config = yaml.safe_load((past_view_export / "upstream/config.yaml").read_text())
    assert config["ml_thresholds"]["X"] == expected != RELEASED_THRESHOLD


def test_past_view_omits_inherited_threshold(past_view_export):
    assert ENSEMBLE_AT_INHERITED not in load_results(past_view_export)["models"]


@pytest.mark.parametrize("coreset", ["auto", "hub"])
@pytest.mark.parametrize("file_name", ["ht_weights.npy", "construction_probs_coreset.npy"])
def test_altered_released_file_is_rejected(file_name, coreset, coreset_copy, demo_files, capsys):
    np.save(coreset_copy / file_name, np.load(coreset_copy / file_name)[::-1])
    overrides = [*demo_files.overrides, *SINGLE_RUN_OVERRIDES, "split=file", f"coreset={coreset}"]
    assert f"{file_name} does not have the released SHA-256" in run_expecting_error(capsys, "run", *overrides)


@pytest.mark.parametrize(
    ("file_name", "corrupt_array", "message"),
    [
        ("ht_weights.npy", lambda weights: 2 * weights, "represents 4,800"),
        ("labels.npy", lambda labels: np.roll(labels, 1), "do not match those of this test set"),
        ("labels.npy", lambda labels: labels[1:], "lengths must be equal"),
    ],
)
def test_invalid_coreset_fails_before_training(file_name, corrupt_array, message, coreset_copy, demo_files, capsys):
    np.save(coreset_copy / file_name, corrupt_array(np.load(coreset_copy / file_name)))
    assert message in run_expecting_error(capsys, "run", *demo_files.overrides, *SINGLE_RUN_OVERRIDES)
    assert not Path("store/runs").exists()


def test_download_error_suggests_local_directory(release_directory, demo_files, capsys, monkeypatch):
    def fail_download(*arguments, **options):
        raise FileNotFoundError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail_download)
    assert "coreset=DIR" in run_expecting_error(capsys, "run", *demo_files.overrides, *SINGLE_RUN_OVERRIDES)
