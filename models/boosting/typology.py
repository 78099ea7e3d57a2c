"""The eight-class booster that predicts a row's typology. Every built-in model has one."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.backend import Array, to_host
from amlbase.core.settings import NonNegativeInt
from amlbase.features.matrix import Matrix, RowSelection
from amlbase.ledger import TYPOLOGIES, UNTYPED, TrainingLabels
from amlbase.models.boosting.adapter import BoosterAdapter, FittedBooster
from amlbase.models.job import Job

log = logging.getLogger(__name__)

MIN_TYPED_ROWS = 10
DEFAULT_TYPOLOGY_PARAMS = {"num_leaves": 8, "learning_rate": 0.25, "reg_lambda": 1.0, "colsample_bytree": 0.7}


@dataclass
class TypologySettings:
    """The settings of a model's typology classifier. The defaults are for LightGBM.

    Attributes:
        rounds: The number of boosting rounds. 0 disables the typology classifier.
        params: Parameters that are passed to the boosting library: XGBoost for `xgboost` and `stacked`, and LightGBM
            for the other models.
        seeded: Whether the classifier uses the run's seed. If false it uses the library's default seed, as
            AMLworld-Compact does.
    """

    rounds: NonNegativeInt = 25
    params: dict[str, Any] = field(default_factory=DEFAULT_TYPOLOGY_PARAMS.copy)
    seeded: bool = True


class TypologyClassifier:
    """The typology classifier of one seed. It trains on the CPU, whatever the device of `adapter`.

    Attributes:
        fitted_booster: None before `fit` or `load`, and if the classifier is disabled or has too few training rows.
    """

    def __init__(self, adapter: BoosterAdapter, settings: TypologySettings, job: Job) -> None:
        self.adapter = replace(adapter, device="cpu", thread_count=job.threads)
        self.settings = settings
        self.job = job
        self.fitted_booster: FittedBooster | None = None

    def fit(self, read_features: Callable[[np.ndarray], Array], training_labels: TrainingLabels) -> None:
        """Train on all training and validation rows that have a typology, since there is no early stopping.

        `read_features` returns the (rows, columns) features for an array of row indices.
        """
        rows = np.flatnonzero(training_labels.typologies != UNTYPED)
        if len(rows) == 0 or self.settings.rounds == 0:
            return
        if len(rows) < MIN_TYPED_ROWS:
            log.info(
                f"Skipping the typology classifier: it needs {MIN_TYPED_ROWS} rows with a typology from a patterns "
                f"file, and there are {len(rows)}"
            )
            return
        typologies = training_labels.typologies[rows]
        weights = _compute_balanced_weights(typologies) if self.adapter.balances_typologies else None
        params = self.settings.params | ({"seed": self.job.seed} if self.settings.seeded else {})
        training_set = self.adapter.create_dataset(to_host(read_features(rows)), typologies, weights, params)
        self.fitted_booster = self.adapter.train_booster(training_set, self.settings.rounds, params, len(TYPOLOGIES))

    def predict(self, matrix: Matrix, rows: RowSelection) -> np.ndarray | None:
        """Return an int8 index into `TYPOLOGIES` for each of the `rows`, or None without a fitted booster."""
        return None if self.fitted_booster is None else self.fitted_booster.predict(matrix, rows, self.job.backend)

    def save(self, directory: Path) -> None:
        """Write the fitted booster, if there is one, to a file whose name includes the seed."""
        if self.fitted_booster is not None:
            self.fitted_booster.save(self._get_booster_path(directory))

    def load(self, directory: Path) -> None:
        """Read the booster that `save` wrote, if it wrote one."""
        path = self._get_booster_path(directory)
        self.fitted_booster = self.adapter.load_booster(path) if path.exists() else None

    def _get_booster_path(self, directory: Path) -> Path:
        return directory / f"seed_{self.job.seed}_typology{self.adapter.file_suffix}"


def _compute_balanced_weights(classes: np.ndarray) -> np.ndarray:
    """Return row weights with a mean of 1, under which every class that occurs has the same total weight."""
    class_counts = np.bincount(classes)
    return len(classes) / np.count_nonzero(class_counts) / class_counts[classes]
