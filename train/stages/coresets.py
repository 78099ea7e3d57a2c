"""The coreset that an export is scored on: the released one, one from a directory, or one drawn once and stored."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from amlbase.core.checksums import compute_array_digest, compute_digest, compute_sha256
from amlbase.core.errors import AmlbaseError
from amlbase.ledger.splits import validate_both_classes
from amlbase.scoring.coreset import CONSTRUCTION_PROBABILITIES_FILE, INDICES_FILE, STRATA_FILE, Coreset
from amlbase.scoring.published import HUB_REPOSITORY, RELEASES, ReleasedDataset
from amlbase.train.config.paths import expand_user_path
from amlbase.train.stages.dataset import PreparedDataset

DRAW_VERSION = 1


def get_test_labels(dataset: PreparedDataset) -> np.ndarray:
    """Return the test labels in file order, as int64 like AMLworld-Compact's. Each subset must have both classes."""
    training = dataset.training
    file_labels = dataset.raw.ledger.labels
    assert training.training_labels and file_labels is not None  # the property raises for a file without labels
    labels = file_labels[training.split.test_rows].astype(np.int64)
    validate_both_classes(labels, "test", training.split, training.rows.time)
    return labels


def load_provided_coreset(dataset: PreparedDataset, choice: str = "auto") -> Coreset | None:
    """Return the validated coreset that `coreset=choice` names, or None if one is to be drawn."""
    name = dataset.raw.name
    labels = get_test_labels(dataset)
    release = RELEASES.get(name)
    has_released_labels = release is not None and _compute_npy_sha256(labels) == release.test_labels_sha256
    is_released_split = release is not None and dataset.raw.is_download and dataset.training.split.method == "file"
    if is_released_split and not has_released_labels:
        raise AmlbaseError(f"The test labels of {name} do not have the SHA-256 of AMLworld-Compact's")
    if choice == "draw" or (choice == "auto" and not has_released_labels):
        return None
    directory = _download_coreset(name) if choice == "auto" else _find_coreset(expand_user_path(choice), name)
    coreset = Coreset.load(directory)
    coreset.validate_labels(labels, directory)
    if release and (choice == "auto" or _compute_npy_sha256(coreset.indices) == release.coreset_sha256[INDICES_FILE]):
        _verify_released_files(directory, release)
        coreset = replace(coreset, inherited_threshold=release.threshold)
    # The released threshold was chosen for models that look ahead, and the past view's probabilities are far lower.
    return coreset if dataset.training.context.view == "published" else replace(coreset, inherited_threshold=None)


def get_or_draw_coreset(dataset: PreparedDataset, draw: Callable[[], Coreset]) -> Coreset:
    """Return the stored coreset of this dataset and split. The first export draws it, and later ones share its rows."""
    artifact = dataset.training.store.get_or_build(
        "coresets", compute_coreset_key(dataset), lambda directory: draw().save(directory), rebuild_if_corrupt=False
    )
    return Coreset.load(artifact.directory)


def compute_coreset_key(dataset: PreparedDataset) -> str:
    """Return a digest of the transactions and of the test rows with their labels."""
    test_digest = compute_array_digest(dataset.training.split.test_rows, get_test_labels(dataset))
    return compute_digest(dataset.raw.ledger.transactions.digest, test_digest, DRAW_VERSION)


def _verify_released_files(directory: Path, release: ReleasedDataset) -> None:
    # An export has its own construction probabilities, which are not read because it stores the strata.
    unread_files = {CONSTRUCTION_PROBABILITIES_FILE} if (directory / STRATA_FILE).exists() else set()
    for name, expected_digest in release.coreset_sha256.items():
        path = directory / name
        if name not in unread_files and path.exists() and compute_sha256(path) != expected_digest:
            raise AmlbaseError(
                f"{path} does not have the released SHA-256, {expected_digest}. Download it again, or use coreset=draw"
            )


def _find_coreset(root: Path, dataset_name: str) -> Path:
    for directory in (root / "extras" / dataset_name, root / dataset_name, root):
        if (directory / INDICES_FILE).exists():
            return directory
    raise AmlbaseError(f"coreset={root} is not auto, draw, or a directory with extras/{dataset_name}/{INDICES_FILE}")


def _download_coreset(dataset_name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        paths = [
            hf_hub_download(HUB_REPOSITORY, f"extras/{dataset_name}/{file_name}", repo_type="dataset")
            for file_name in RELEASES[dataset_name].coreset_sha256
        ]
    except Exception as error:  # the Hub client lets its HTTP library's exceptions through
        responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
        statuses = (f"HTTP {response.status_code}" for response in responses if response is not None)
        raise AmlbaseError(
            f"Could not download the released coreset ({next(statuses, type(error).__name__)}). Copy "
            f"extras/{dataset_name}/ from https://huggingface.co/datasets/{HUB_REPOSITORY} and set coreset=DIR, "
            "or use coreset=draw"
        ) from error
    return Path(paths[0]).parent


def _compute_npy_sha256(array: np.ndarray) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array)
    return hashlib.sha256(buffer.getvalue()).hexdigest()
