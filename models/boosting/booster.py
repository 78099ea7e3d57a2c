"""The base class of the boosted models: a binary classifier and a typology classifier from one boosting library."""

import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice
from pathlib import Path
from threading import get_ident
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from amlbase.core.progress import report_progress
from amlbase.core.settings import NonNegativeInt, PositiveInt
from amlbase.features.matrix import Matrix, RowSelection
from amlbase.ledger import UNTYPED, TrainingLabels
from amlbase.models.base import Range
from amlbase.models.boosting.adapter import BinnedDataset, BoosterAdapter, EarlyStopping, FittedBooster, predict_jointly
from amlbase.models.boosting.sampling import (
    DEFAULT_MIN_SAMPLING_RATE,
    ImportanceSample,
    NegativeSamplingRate,
    get_importance_sample,
)
from amlbase.models.boosting.screening import ColumnFraction, select_columns
from amlbase.models.boosting.typology import TypologyClassifier, TypologySettings
from amlbase.models.built_in import BuiltInModel, ModelTraits
from amlbase.models.data import Inputs, TrainingData

log = logging.getLogger(__name__)

# The positives outside patterns have little structure, so more rounds or columns fit only noise.
MAX_PATTERNLESS_ROUND_COUNT = 60
PATTERNLESS_COLUMN_SHARE = 0.1
# Parameters that refer to columns by index, which screening would shift.
PER_COLUMN_PARAMS = {"monotone_constraints", "interaction_constraints"}
# The ranges of AMLworld-Compact's search spaces that are common to both libraries.
BINARY_CLASSIFIER_RANGES = {
    "rounds": Range(10, 1000),
    "params.learning_rate": Range(10**-2.5, 0.1, log=True),
    "params.reg_lambda": Range(0.01, 100.0, log=True),
    "params.scale_pos_weight": Range(1.0, 10.0),
    "params.subsample": Range(0.5, 1.0),
}
TYPOLOGY_CLASSIFIER_RANGES = {
    "typology.rounds": Range(20, 300),
    "typology.params.learning_rate": Range(0.01, 0.2, log=True),
    "typology.params.reg_lambda": Range(0.01, 10.0, log=True),
}
# Parameters that `tune` varies and that do not affect binning, so that its trials can share the binned datasets.
BIN_INDEPENDENT_PARAMS = {key.removeprefix("params.") for key in BINARY_CLASSIFIER_RANGES} | {
    "num_leaves",
    "max_depth",
    "reg_alpha",
    "colsample_bytree",
}


class _Selection(NamedTuple):
    """The rows on which a classifier trains and stops, and its columns, or None for all."""

    training_sample: ImportanceSample
    validation_sample: ImportanceSample
    columns: tuple[int, ...] | None


@dataclass
class Booster(BuiltInModel):
    """A gradient-boosted model. A subclass sets `adapter_class` and the defaults of `params` and `typology`.

    Attributes:
        params: Parameters of the binary classifier, which are passed to the boosting library.
        typology: The settings of the typology classifier.
        rounds: The maximum number of boosting rounds.
        patience: Early stopping rounds: training ends after this many rounds without a lower validation log-loss.
            That loss can rise during the first rounds.
        keep_best_round: Whether the trees after the round with the lowest validation log-loss are discarded.
        easy_share: The minimum sampling rate of negatives. Negatives that a small proposal model scores highly are
            sampled at a higher rate, and 1 trains on all rows.
        few_illicit_rows: With fewer illicit training rows than this, the minimum leaf size and the L2 penalty are
            reduced, because otherwise no tree could split. 0 disables the reduction.
        separate_patterns: Whether the positives inside and outside laundering patterns get a classifier each, whose
            probabilities are combined. It applies only if training has `few_illicit_rows` of both.
        column_share: The fraction of the columns on which the binary classifier trains, and at least 40. A small model
            selects them. It applies only to an importance sample of at least 50,000 rows with 500 positives.
        features: The feature set that this model reads. By default it reads the run's feature set.
    """

    adapter_class: ClassVar[type[BoosterAdapter]]
    version = 2

    params: dict[str, Any]
    typology: TypologySettings
    rounds: PositiveInt = 100
    patience: PositiveInt = 25
    keep_best_round: bool = True
    easy_share: NegativeSamplingRate = DEFAULT_MIN_SAMPLING_RATE
    few_illicit_rows: NonNegativeInt = 100
    features: str | None = None
    separate_patterns: bool = False
    column_share: ColumnFraction = 0.5

    @property
    def is_sampled(self) -> bool:
        """Whether the binary classifier trains on an importance sample instead of all rows."""
        return self.easy_share < 1

    @property
    def traits(self) -> ModelTraits:
        # Without sampling, each concurrent seed would hold all rows.
        return ModelTraits(is_booster=True, supports_parallel_fit=self.is_sampled, has_seed_in_file_names=True)

    def bytes_per_row(self, column_count: int) -> int:
        return 0 if self.is_sampled else 180 + 4 * column_count

    def why_no_gpu(self) -> str | None:
        return self.create_adapter().get_gpu_unavailable_reason(self.params)

    def check(self) -> None:
        adapter = self.create_adapter()
        adapter.validate_params(self.params, f"{adapter.library_name} params")
        adapter.validate_params(self.typology.params, f"{adapter.library_name} typology.params")

    def fit(self, data: TrainingData) -> None:
        job = self.job
        labels, *other_labels = self.get_target_labels(data)
        with report_progress(f"{self.title} seed {job.seed}", self.rounds, "round") as add_progress:

            def log_round(metric_name: str, training_value: float, validation_value: float) -> None:
                job.log(training_value, validation_value, metric_name)
                add_progress(1)

            self.binary_classifiers = [self._train_classifier(data, labels, self.rounds, self.column_share, log_round)]
        for labels in other_labels:
            round_count = min(self.rounds, MAX_PATTERNLESS_ROUND_COUNT)
            self.binary_classifiers.append(
                self._train_classifier(data, labels, round_count, PATTERNLESS_COLUMN_SHARE, lambda *_: None)
            )
        training_device = self.binary_classifiers[0].training_device
        if training_device != job.device:
            log.warning(f"{self.title} fell back from device={job.device} to device={training_device}")
            job.record_device(training_device)

    def get_target_labels(self, data: TrainingData) -> list[TrainingLabels]:
        """Return the labels of each binary classifier: all positives, or those in patterns and then the others."""
        if not self.separate_patterns:
            return [data.training_labels]
        return self.job.shared.once(_separate_positives, data.training_labels, max(self.few_illicit_rows, 1))

    def predict(self, data: Inputs, rows: slice) -> np.ndarray:
        return Booster.predict_seeds([self], data, rows)[0]

    @classmethod
    def predict_seeds(cls, fitted_models: Sequence[Self], data: Inputs, rows: slice) -> list[np.ndarray]:
        first_model = fitted_models[0]
        boosters = [booster for model in fitted_models for booster in model.binary_classifiers]
        scores = iter(predict_jointly(boosters, first_model.get_input_matrix(data), rows, first_model.job.backend))
        return [reduce(_unite_probabilities, islice(scores, len(model.binary_classifiers))) for model in fitted_models]

    def fit_typologies(self, data: TrainingData) -> None:
        matrix = self.get_typology_matrix(data)
        self.typology_classifier = TypologyClassifier(self.create_adapter(), self.typology, self.job)
        self.typology_classifier.fit(matrix.__getitem__, data.training_labels)

    def typologies(self, data: Inputs, rows: RowSelection) -> np.ndarray | None:
        return self.typology_classifier.predict(self.get_typology_matrix(data), rows)

    @classmethod
    def predict_seed_typologies(
        cls, fitted_models: Sequence[Self], data: Inputs, rows: RowSelection
    ) -> Sequence[np.ndarray | None]:
        classifiers = [model.typology_classifier for model in fitted_models]
        boosters = [classifier.fitted_booster for classifier in classifiers if classifier.fitted_booster]
        if not boosters:  # either every seed has a fitted typology classifier or none has
            return [None] * len(fitted_models)
        return predict_jointly(boosters, fitted_models[0].get_typology_matrix(data), rows, fitted_models[0].job.backend)

    def contributions(self, data: Inputs, rows: np.ndarray) -> dict[str, np.ndarray]:
        matrix = self.get_input_matrix(data)
        backend = self.job.backend
        contributions, *others = (
            booster.compute_contributions(matrix, rows, backend) for booster in self.binary_classifiers
        )
        if others:  # a row is explained by the classifier that gives it the higher probability
            pattern_scores, other_scores = predict_jointly(self.binary_classifiers, matrix, rows, backend)
            contributions = np.where((pattern_scores >= other_scores)[:, None], contributions, others[0])
        return dict(zip(matrix.columns, contributions.T, strict=True))

    def importance(self, data: Inputs) -> dict[str, float]:
        gains = np.sum(
            [booster.adapter.get_total_gains(booster.native_booster) for booster in self.binary_classifiers], axis=0
        )
        column_names = self.get_input_matrix(data).columns
        return {name: float(gain / gains.sum()) for name, gain in zip(column_names, gains, strict=True) if gain}

    def save(self, directory: Path) -> None:
        for booster, path in zip(self.binary_classifiers, self._get_booster_paths(directory), strict=False):
            booster.save(path)
        self.typology_classifier.save(directory)

    def load(self, directory: Path) -> None:
        adapter = self.create_adapter("cpu", self.job.threads)
        main_path, patternless_path = self._get_booster_paths(directory)
        paths = [main_path, patternless_path] if patternless_path.exists() else [main_path]
        self.binary_classifiers = list(map(adapter.load_booster, paths))
        self.typology_classifier = TypologyClassifier(adapter, self.typology, self.job)
        self.typology_classifier.load(directory)

    def create_adapter(self, device: str = "cpu", thread_count: int = 1) -> BoosterAdapter:
        """Return an adapter for this model's library that trains on `device` with `thread_count` threads."""
        return self.adapter_class(device, thread_count)

    def get_input_matrix(self, data: Inputs) -> Matrix:
        """Return the features of the binary classifier, which are the same for every seed."""
        return data.features

    def get_typology_matrix(self, data: Inputs) -> Matrix:
        """Return the features of the typology classifier, which are the same for every seed."""
        return data.features

    def _train_classifier(
        self,
        data: TrainingData,
        labels: TrainingLabels,
        round_count: int,
        column_share: float,
        on_round: Callable[[str, float, float], None],
    ) -> FittedBooster:
        adapter = self.create_adapter(self.job.device, self.job.threads)
        params = self._adjust_params(adapter, labels.labels[labels.train])
        matrix = self.get_input_matrix(data)
        selection = None
        if self.is_sampled:
            selection = _Selection(
                training_sample=get_importance_sample(data, data.train, self.easy_share, self.job),
                validation_sample=get_importance_sample(data, data.validation, self.easy_share, self.job),
                columns=self._select_columns(data, matrix, labels, column_share),
            )
        training_set, validation_set = self._get_binned_datasets(data, labels, selection, adapter, params)
        early_stopping = EarlyStopping(
            validation_set=validation_set,
            early_stopping_rounds=self.patience,
            keep_best_round=self.keep_best_round,
            on_round=on_round,
        )
        seeded_params = params | {"seed": self.job.seed}
        booster = adapter.train_booster(training_set, round_count, seeded_params, early_stopping=early_stopping)
        if selection and selection.columns:
            return adapter.restore_columns(booster, selection.columns, len(matrix.columns))
        return booster

    def _select_columns(
        self, data: TrainingData, matrix: Matrix, labels: TrainingLabels, column_share: float
    ) -> tuple[int, ...] | None:
        """Screen the columns of `matrix`, which is `data.features` or this model's extension of it."""
        if not self.is_sampled or self.column_share == 1 or self.params.keys() & PER_COLUMN_PARAMS:
            return None
        sample = get_importance_sample(data, data.train, self.easy_share, self.job)
        cache_key = self.easy_share if matrix is data.features else self  # the former is shared between models
        return select_columns(matrix, labels, sample, column_share, cache_key, self.job)

    def _to_training_device(self, matrix: Matrix) -> Matrix:
        """Return a view of `matrix` whose rows are read onto the device where the library bins them."""
        bins_on_gpu = self.adapter_class.accepts_gpu_arrays and self.job.device == "cuda"
        return matrix.to_backend(self.job.backend) if bins_on_gpu else matrix

    def _adjust_params(self, adapter: BoosterAdapter, labels: np.ndarray) -> dict[str, Any]:
        """Return `params`, with relaxed leaf constraints if `labels` has fewer than `few_illicit_rows` positives."""
        positive_count = int(labels.sum())
        if positive_count >= self.few_illicit_rows:
            return self.params
        return self.params | adapter.relax_leaf_constraints(
            self.params,
            scale_factor=positive_count / self.few_illicit_rows,
            positive_rate=positive_count / len(labels),
        )

    def _get_binned_datasets(
        self,
        data: TrainingData,
        labels: TrainingLabels,
        selection: _Selection | None,
        adapter: BoosterAdapter,
        params: dict[str, Any],
    ) -> tuple[BinnedDataset, BinnedDataset]:
        """Return the training and validation sets, from the seeds' cache unless the bins depend on the seed."""
        matrix = self._to_training_device(self.get_input_matrix(data))
        if selection is None and adapter.has_seeded_bins:
            # With AMLworld-Compact's parameters, LightGBM's seed affects nothing but the bins.
            seeded_params = params | {"seed": self.job.seed}
            return _create_binned_datasets(labels, matrix, None, adapter, json.dumps(seeded_params), get_ident())
        params_json = json.dumps({key: value for key, value in params.items() if key not in BIN_INDEPENDENT_PARAMS})
        return self.job.shared.once(
            _create_binned_datasets, labels, matrix, selection, adapter, params_json, get_ident()
        )

    def _get_booster_paths(self, directory: Path) -> list[Path]:
        suffix = self.adapter_class.file_suffix
        return [directory / f"seed_{self.job.seed}{name}{suffix}" for name in ("", "_patternless")]


def _separate_positives(training_labels: TrainingLabels, min_row_count: int) -> list[TrainingLabels]:
    """Return labels of the positives with a typology and of the others, or `training_labels` if either are too few.

    The others resemble negatives. In one classifier, trees that fit their noise would blur the first rows of patterns.
    """
    has_pattern = training_labels.typologies != UNTYPED
    targets = [replace(training_labels, labels=training_labels.labels * mask) for mask in (has_pattern, ~has_pattern)]
    are_sufficient = all(
        target.labels[target.train].sum() >= min_row_count and target.labels[target.validation].any()
        for target in targets
    )
    return targets if are_sufficient else [training_labels]


def _unite_probabilities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the probability that either of two independent events occurs. It cannot be rounded above 1."""
    return first + second * (1 - first)


def _create_binned_datasets(
    labels: TrainingLabels,
    matrix: Matrix,
    selection: _Selection | None,
    adapter: BoosterAdapter,
    params_json: str,
    thread_id: int,
) -> tuple[BinnedDataset, BinnedDataset]:
    """Return the binned training and validation sets. Without a `selection`, they have all rows and columns.

    The arguments form a cache key, so the parameters are a JSON string. `thread_id` only extends that key: neither
    library guarantees that two threads can train on the same dataset.
    """
    params = json.loads(params_json)

    def create_dataset(split: slice, reference: BinnedDataset | None) -> BinnedDataset:
        if selection is None:
            return adapter.create_dataset(matrix[split], labels.labels[split], None, params, reference)
        sample = selection.training_sample if reference is None else selection.validation_sample
        features = matrix[sample.rows]
        if selection.columns:
            features = adapter.select_columns(features, selection.columns)
        return adapter.create_dataset(features, labels.labels[sample.rows], sample.weights, params, reference)

    training_set = create_dataset(labels.train, reference=None)
    return training_set, create_dataset(labels.validation, reference=training_set)
