"""The HT-Coreset: all positive test rows and a stratified sample of the negatives, with Horvitz-Thompson weights."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import load_array, load_json

POSITIVE_STRATUM = 0
RELEASED_NEGATIVE_STRATUM_COUNT = 4  # AMLworld-Compact has the hard negatives and three terciles of the others
INDICES_FILE = "ht_subset_indices.npy"
WEIGHTS_FILE = "ht_weights.npy"
LABELS_FILE = "labels.npy"
STRATA_FILE = "ht_strata.npy"
METADATA_FILE = "scoring_metadata.json"
CONSTRUCTION_PROBABILITIES_FILE = "construction_probs_coreset.npy"


@dataclass(frozen=True, eq=False)
class Coreset:
    """A weighted sample of the test set. Every array has one element per sampled row."""

    indices: np.ndarray  # ascending indices into the test set
    weights: np.ndarray  # inverse inclusion probabilities, which sum to the number of test rows
    labels: np.ndarray
    strata: np.ndarray
    inherited_threshold: float | None = None  # AMLworld-Compact's threshold, which its loader requires

    @classmethod
    def from_selection(cls, labels: np.ndarray, strata: np.ndarray, is_selected: np.ndarray) -> "Coreset":
        """Build the coreset of the selected rows. Each argument has one element per test row."""
        indices = np.flatnonzero(is_selected)
        selected_strata = strata[indices]
        weights = np.bincount(strata)[selected_strata] / np.bincount(selected_strata)[selected_strata]
        return cls(indices=indices, weights=weights, labels=labels[indices].astype(np.int64), strata=selected_strata)

    @classmethod
    def load(cls, directory: Path) -> "Coreset":
        """Read what `save` wrote or AMLworld-Compact released. Raise AmlbaseError if the arrays are invalid."""
        indices = load_array(directory / INDICES_FILE, "iu").astype(np.int64)
        labels = load_array(directory / LABELS_FILE, "iu").astype(np.int64)
        weights = load_array(directory / WEIGHTS_FILE, "f").astype(np.float64)
        if not len(indices) == len(labels) == len(weights) > 0:
            raise AmlbaseError(
                f"{directory}: the coreset has {len(indices):,} indices, {len(labels):,} labels and "
                f"{len(weights):,} weights. Their lengths must be equal and positive"
            )
        if indices[0] < 0 or (np.diff(indices) <= 0).any() or not (np.isfinite(weights) & (weights >= 1)).all():
            raise AmlbaseError(
                f"{directory}: the coreset's indices must be non-negative and strictly increasing, "
                "and its weights must be finite and at least 1"
            )
        return cls(
            indices=indices,
            weights=weights,
            labels=labels,
            inherited_threshold=_read_inherited_threshold(directory),
            strata=_read_strata(directory, weights, labels),
        )

    def save(self, directory: Path) -> None:
        """Write the four arrays as .npy files into the existing `directory`."""
        np.save(directory / INDICES_FILE, self.indices)
        np.save(directory / WEIGHTS_FILE, self.weights)
        np.save(directory / LABELS_FILE, self.labels)
        np.save(directory / STRATA_FILE, self.strata)

    def validate_labels(self, test_labels: np.ndarray, source: object) -> None:
        """Raise AmlbaseError, naming `source`, unless this is a coreset of the test set with `test_labels`."""
        weight_sum = self.weights.sum()
        if abs(weight_sum - len(test_labels)) > 1e-6 or self.indices[-1] >= len(test_labels):
            raise AmlbaseError(
                f"The coreset at {source} represents {weight_sum:,.6f} rows, but the test set has {len(test_labels):,}"
            )
        if not np.array_equal(test_labels[self.indices], self.labels) or self.labels.sum() != test_labels.sum():
            raise AmlbaseError(f"The labels of the coreset at {source} do not match those of this test set")


def format_case_id(coreset_row: int) -> str:
    """Return AMLworld-Compact's id for the coreset row with this index, such as amlc_00012."""
    return f"amlc_{coreset_row:05d}"


def _read_inherited_threshold(directory: Path) -> float | None:
    """Return the metadata's threshold, or None if amlbase drew the coreset and selected the threshold on validation."""
    metadata_path = directory / METADATA_FILE
    evaluation = load_json(metadata_path).get("evaluation", {}) if metadata_path.exists() else {}
    if evaluation.get("threshold") == evaluation.get("validation_threshold") and (directory / STRATA_FILE).exists():
        return None
    return evaluation.get("threshold")


def _read_strata(directory: Path, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Load the strata, or infer them from the weights, since AMLworld-Compact does not store them."""
    if (directory / STRATA_FILE).exists():
        return load_array(directory / STRATA_FILE, "iu", len(labels))
    negative_rows = np.flatnonzero(labels == 0)
    distinct_weights, weight_ids = np.unique(weights[negative_rows], return_inverse=True)
    strata = np.full(len(labels), POSITIVE_STRATUM)
    strata[negative_rows] = 1 + weight_ids
    if (directory / CONSTRUCTION_PROBABILITIES_FILE).exists():
        # Two strata can have the same weight. Sorted by the scores that defined them, each run of a weight is one.
        scores = load_array(directory / CONSTRUCTION_PROBABILITIES_FILE, "f", len(labels))
        order = negative_rows[scores[negative_rows].argsort()]
        run_ids = np.cumsum(np.diff(weights[order], prepend=0) != 0)
        if len(distinct_weights) < run_ids.max(initial=0) <= RELEASED_NEGATIVE_STRATUM_COUNT:
            strata[order] = run_ids
    return strata
