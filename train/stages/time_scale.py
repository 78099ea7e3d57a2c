"""Selecting `time_scale=auto` on validation. It reads no test row."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.checksums import compute_digest
from amlbase.features.encoding import Encoding
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.features.gfp_settings import GfpSettings
from amlbase.features.history.accounts import MAX_TIME_CONSTANT
from amlbase.features.matrix import ColumnBlock, Matrix, compute_columns
from amlbase.features.time_scale import MAX_PERIOD_FRACTION, estimate_time_scale, format_duration
from amlbase.ledger import TrainingLabels, Transactions
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.boosting.xgboost_model import XGBOOST_PARAMS
from amlbase.scoring.metrics import compute_average_precision
from amlbase.train.config.settings import DataSettings
from amlbase.train.store.store import Store

log = logging.getLogger(__name__)

SELECTION_VERSION = 1
CANDIDATE_DIVISORS = (1, 4, 16)  # of the estimate
MIN_CLASS_ROW_COUNT = 20  # in training and in validation; with fewer, the comparison is noise
MAX_TRAINING_ROW_COUNT = 750_000  # these rows and the next ones are contiguous, so their windows are complete
MAX_VALIDATION_ROW_COUNT = 250_000
MAX_SAMPLED_CLASS_ROW_COUNT = 10_000
PROBE_GFP_PARAMS = {"lc-cycle": False, "temp-cycle": False}  # they take most of the time on dense graphs
PROBE_PARAMS = XGBOOST_PARAMS | {"seed": 0}  # with fewer bins, it ranks the candidates unlike the full models
PROBE_ROUND_COUNT = 60


def select_time_scale(
    training_rows: Transactions,
    rows: Transactions,
    labels: TrainingLabels | None,
    encoding: Encoding,
    settings: DataSettings,
) -> int:
    """Return the time scale in seconds: the estimate from `training_rows`, or a fraction of it.

    `rows` are in the split's order. The store keeps the result of a comparison on validation.
    """
    has_history = "history" in settings.get_feature_choices()
    candidates = _list_candidates(training_rows, MAX_TIME_CONSTANT if has_history else 1)
    family_names = ("gfp", "raw", "history", "habits") if has_history else ("gfp", "raw")
    time_scale = candidates[0]
    source = "estimated from the training rows"
    if labels is not None and len(candidates) > 1:
        probe = TimeScaleProbe(*_select_probe_rows(rows, labels), encoding, family_names, settings.thread_count)
        if probe.can_compare(candidates):

            def build(_: Path) -> dict[str, Any]:
                return {"time_scale": probe.find_best_time_scale(candidates)}

            inputs = probe.rows.digest, probe.labels.digest, encoding, family_names, candidates
            store = Store.from_user_path(settings.store)
            artifact = store.get_or_build("time_scales", compute_digest(*inputs, SELECTION_VERSION), build)
            time_scale = artifact.manifest["time_scale"]
            source = f"selected on validation from {', '.join(map(format_duration, sorted(candidates)))}"
    log.info(f"time_scale={format_duration(time_scale)}, {source}, replaces the papers' one day")
    return time_scale


@dataclass(frozen=True, eq=False)
class TimeScaleProbe:
    """Scores a time scale by a small XGBoost model, on a sample that is the same for every candidate."""

    rows: Transactions
    labels: TrainingLabels
    encoding: Encoding
    family_names: tuple[str, ...]
    thread_count: int

    def can_compare(self, candidates: list[int]) -> bool:
        """Return whether the rows have enough of both classes, and span every candidate."""
        subsets = (self.labels.train, self.labels.validation)
        min_class_count = min(np.bincount(self.labels.labels[subset], minlength=2).min() for subset in subsets)
        return min_class_count >= MIN_CLASS_ROW_COUNT and np.ptp(self.rows.time[self.labels.train]) >= max(candidates)

    def find_best_time_scale(self, candidates: list[int]) -> int:
        """Return the first candidate, unless another's average precision is higher by over a standard error."""
        precisions = list(map(self._compute_precision, candidates))
        positive_count = self.labels.labels[self.labels.validation].sum()
        precisions[0] += math.sqrt(max(precisions[0] * (1 - precisions[0]), 0) / positive_count)
        return candidates[int(np.argmax(precisions))]

    def _compute_precision(self, time_scale: int) -> float:
        training_rows, training_weights = self._sample_rows(self.labels.train)
        validation_rows, validation_weights = self._sample_rows(self.labels.validation)
        sampled_rows = np.concatenate([training_rows, validation_rows])
        gfp = GfpSettings.from_params(PROBE_GFP_PARAMS, time_scale)
        # Always the CPU, so that the result does not depend on the device.
        context = FeatureContext("past", self.encoding, gfp, time_scale, device="cpu", threads=self.thread_count)
        families = (FAMILY_FACTORIES[name](context) for name in self.family_names)
        blocks = (compute_columns(family, self.rows, context.backend) for family in families)
        matrix = Matrix(tuple(ColumnBlock(block.names, block.to_host()[sampled_rows]) for block in blocks))

        labels = self.labels.labels
        adapter = XgBoostAdapter("cpu", self.thread_count, version_independent=True)
        features = matrix[: len(training_rows)]
        training_set = adapter.create_dataset(features, labels[training_rows], training_weights, PROBE_PARAMS)
        booster = adapter.train_booster(training_set, PROBE_ROUND_COUNT, PROBE_PARAMS)
        scores = booster.predict(matrix, slice(len(training_rows), len(sampled_rows)), context.backend)
        return compute_average_precision(labels[validation_rows], scores, validation_weights)

    def _sample_rows(self, subset: slice) -> tuple[np.ndarray, np.ndarray]:
        """Return about MAX_SAMPLED_CLASS_ROW_COUNT rows per class at most, with their inverse probabilities."""
        labels = self.labels.labels[subset]
        probabilities = np.minimum(MAX_SAMPLED_CLASS_ROW_COUNT / np.bincount(labels), 1)[labels]
        indices = np.flatnonzero(np.random.default_rng(0).random(len(labels)) < probabilities)
        return subset.start + indices, (1 / probabilities[indices]).astype(np.float32)


def _list_candidates(training_rows: Transactions, window_length: int) -> list[int]:
    """Return distinct multiples of the timestamps' step, longest first, except that those that are too long are last.

    A window of `window_length` time scales that is still filling halfway through training reveals the date.
    """
    estimate = estimate_time_scale(training_rows)
    times = training_rows.time - training_rows.time.min()
    resolution = int(np.gcd.reduce(times)) or estimate
    candidates = {resolution * max(round(estimate / divisor / resolution), 1) for divisor in CANDIDATE_DIVISORS}
    max_time_scale = MAX_PERIOD_FRACTION * int(times.max()) / window_length + resolution  # plus the rounding
    return sorted(candidates, key=lambda candidate: (candidate > max_time_scale, -candidate))


def _select_probe_rows(rows: Transactions, labels: TrainingLabels) -> tuple[Transactions, TrainingLabels]:
    """Return the rows around the start of validation, and their labels."""
    start = max(labels.validation_start - MAX_TRAINING_ROW_COUNT, 0)
    window = slice(start, min(labels.validation_start + MAX_VALIDATION_ROW_COUNT, len(labels.labels)))
    window_labels = TrainingLabels(labels.labels[window], labels.typologies[window], labels.validation_start - start)
    return rows.take(window), window_labels
