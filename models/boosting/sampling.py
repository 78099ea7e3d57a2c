"""Importance sampling of the training and validation rows.

Nearly all negatives are easy to classify, so a weighted sample of them estimates the loss of all. A small proposal
model scores every row, and a negative's inclusion probability rises with that score. Every positive is included.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from amlbase.features.matrix import count_rows, to_row_indices
from amlbase.ledger import TrainingLabels
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.data import TrainingData
from amlbase.models.job import Job

NegativeSamplingRate = Annotated[float, msgspec.Meta(ge=1e-4, le=1)]
DEFAULT_MIN_SAMPLING_RATE = 0.01
MIN_EASY_NEGATIVE_COUNT = 30_000  # a smaller sample saves too little time to justify its variance
HARD_NEGATIVES_PER_POSITIVE = 20
PROPOSAL_NEGATIVE_COUNT = 100_000
PROPOSAL_ROUND_COUNT = 30
PROPOSAL_PARAMS = {"max_depth": 6, "learning_rate": 0.25, "max_bin": 64, "seed": 0}
PROPOSAL_ARTIFACT_NAME = "pilot"  # part of the store key of the proposal model's scores
PROPOSAL_SCORES_FILE = "scores.npy"


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """A weighted subset of the rows of one split.

    Attributes:
        rows: Row indices in ascending order.
        weights: The float32 inverse of each row's inclusion probability, which keeps a model's output calibrated.
    """

    rows: np.ndarray
    weights: np.ndarray


def get_importance_sample(data: TrainingData, split: slice, min_sampling_rate: float, job: Job) -> ImportanceSample:
    """Return the sample of `split`, which is `data.train` or `data.validation`.

    It holds every row if `min_sampling_rate` is 1 or the training split is small. It does not depend on the seed, so
    it is cached in `job.shared`.
    """

    def save_proposal_scores(directory: Path) -> None:
        np.save(directory / PROPOSAL_SCORES_FILE, _compute_proposal_scores(data, job))

    scores_path = None
    if min_sampling_rate < 1 and data.train.stop > MIN_EASY_NEGATIVE_COUNT:
        directory = job.shared.get_directory(PROPOSAL_ARTIFACT_NAME, None, save_proposal_scores)
        scores_path = directory / PROPOSAL_SCORES_FILE
    # The bounds are separate arguments because a slice is not hashable before Python 3.12.
    return job.shared.once(
        _create_sample, scores_path, data.training_labels, split.start, split.stop, min_sampling_rate
    )


def draw_importance_sample(
    proposal_scores: np.ndarray, training_labels: TrainingLabels, split: slice, min_sampling_rate: float
) -> ImportanceSample:
    """Return every positive of `split`, and each negative with a probability that is linear in its proposal score.

    `proposal_scores` has one probability for each training and validation row.
    """
    labels = training_labels.labels[split]
    scores = proposal_scores[split].astype(np.float64)
    hard_negative_count = min(HARD_NEGATIVES_PER_POSITIVE * int(labels.sum()), len(labels) // 5)
    min_probability = max(min_sampling_rate, MIN_EASY_NEGATIVE_COUNT / training_labels.validation_start)
    inclusion_probabilities = np.minimum(min_probability + hard_negative_count * scores / scores[labels == 0].sum(), 1)
    inclusion_probabilities[labels == 1] = 1
    rng = np.random.default_rng(split.start + 1)
    indices = np.flatnonzero(rng.random(len(labels)) < inclusion_probabilities)
    return ImportanceSample(indices + split.start, (1 / inclusion_probabilities[indices]).astype(np.float32))


def _create_sample(
    scores_path: Path | None, training_labels: TrainingLabels, start: int, stop: int, min_sampling_rate: float
) -> ImportanceSample:
    split = slice(start, stop)
    if scores_path is None:
        return ImportanceSample(to_row_indices(split), np.ones(count_rows(split), np.float32))
    return draw_importance_sample(np.load(scores_path, mmap_mode="r"), training_labels, split, min_sampling_rate)


def _compute_proposal_scores(data: TrainingData, job: Job) -> np.ndarray:
    """Return the proposal model's probability for every training and validation row."""
    labels = data.labels[data.train]
    is_sampled = np.random.default_rng(0).random(len(labels)) < PROPOSAL_NEGATIVE_COUNT / len(labels)
    rows = np.flatnonzero((labels == 1) | is_sampled)
    adapter = XgBoostAdapter("cpu", job.threads)  # always the CPU, so that the sample does not depend on the device
    proposal_model = adapter.train_booster(
        adapter.create_dataset(data.features[rows], labels[rows], None, PROPOSAL_PARAMS),
        PROPOSAL_ROUND_COUNT,
        PROPOSAL_PARAMS,
    )
    return proposal_model.predict(data.features, slice(0, len(data.labels)), job.backend)
