"""`run` on the full HI-Small, from the file to an export with the released coreset."""

import csv
import runpy
import shutil

import numpy as np
import pytest
import yaml

from amlbase.core.checksums import compute_sha256
from amlbase.core.serialization import load_json
from amlbase.scoring.published import ENSEMBLE, ENSEMBLE_AT_INHERITED
from support import upstream
from support.commands import load_results, run_in_directory

TEST_ROW_COUNT = 1_015_669
RELEASED_THRESHOLD = 0.8
MIN_VALIDATION_F1 = {"published": 0.695, "past": 0.35}  # by view


@pytest.fixture(scope="module")
def data_directory(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("hi_small")
    runpy.run_path(str(shared / "amlworld/full/unpack.py"))["unpack_files"](directory)
    yield directory
    shutil.rmtree(directory)


@pytest.fixture(scope="module", params=MIN_VALIDATION_F1)
def view(request):
    return request.param


@pytest.fixture(scope="module")
def export(view, data_directory, shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp(view)
    overrides = [
        "dataset=hi_small",
        f"data_dir={data_directory}",
        f"coreset={shared}/release/coreset",
        f"view={view}",
        "seeds=[42]",
        "references=false",
        "device=cpu",
    ]
    run_in_directory(directory, "run", *overrides, "out=out", use_fast_settings=False)
    shutil.rmtree(directory / "store/matrices")  # 1.6 GB, and pytest keeps its temporary directories
    return directory / "out"


@pytest.fixture
def scorer_threshold(export):
    return yaml.safe_load((export / "upstream/config.yaml").read_text())["ml_thresholds"]["HI-Small"]


@pytest.fixture
def reported_ensemble(export, view):
    """The ensemble's entry in results.json at the threshold that AMLworld-Compact's scorer gets."""
    return load_results(export)["models"][ENSEMBLE_AT_INHERITED if view == "published" else ENSEMBLE]


@pytest.mark.parametrize(
    "file_name", ["ml_baselines/test_probs/HI-Small/test_labels.npy", "extras/HI-Small/ht_weights.npy"]
)
def test_file_has_released_checksum(file_name, export, shared):
    with (shared / "release/data/release_file_sha256.csv").open() as file:
        released_checksums = {row["path"]: row["sha256"] for row in csv.DictReader(file)}
    assert compute_sha256(export / file_name) == released_checksums[file_name]


@pytest.mark.parametrize("member", upstream.MEMBERS)
def test_booster_reaches_validation_f1(member, export, view):
    metadata = load_json(export / f"ml_baselines/weights/HI-Small/{member}/seed_42_meta.json")
    assert metadata["val_f1"] >= MIN_VALIDATION_F1[view]


def test_scorer_gets_reported_threshold(scorer_threshold, reported_ensemble):
    assert scorer_threshold == reported_ensemble["runs"][0]["threshold"]


def test_only_published_view_inherits_threshold(scorer_threshold, view):
    assert (scorer_threshold == RELEASED_THRESHOLD) == (view == "published")


def test_export_passes_coreset_check(export, scorer_threshold):
    upstream.check_coreset(export, "HI-Small", TEST_ROW_COUNT, scorer_threshold, [42])


def test_export_passes_full_test_check(export):
    upstream.check_full_test(export, "HI-Small", [42])


def test_reported_f1_equals_upstream_f1(export, scorer_threshold, reported_ensemble):
    """The full-test scorer thresholds the unweighted mean of the members."""
    directory = export / "ml_baselines/test_probs/HI-Small"
    probabilities = np.mean([np.load(directory / member / "seed_42.npy") for member in upstream.MEMBERS], axis=0)
    flags = probabilities >= scorer_threshold
    labels = np.load(directory / "test_labels.npy")
    expected = 2 * labels[flags].sum() / (flags.sum() + labels.sum())
    assert reported_ensemble["mean"]["full"]["f1"] == pytest.approx(expected)
