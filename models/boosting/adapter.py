"""The interface to a boosting library, and a fitted booster of either library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from amlbase.core.backend import Array, Backend, to_host
from amlbase.core.errors import AmlbaseError
from amlbase.features.matrix import Matrix, RowSelection, split_row_blocks
from amlbase.models.boosting.tree_predictor import DecisionTree, ParsedBooster, TreePredictor

BinnedDataset = Any  # a lightgbm.Dataset or an xgboost.QuantileDMatrix
NativeBooster = Any  # a lightgbm.Booster or an xgboost.Booster
PREDICTION_BLOCK_ROW_COUNT = 1 << 17


@dataclass(frozen=True)
class EarlyStopping:
    """The early stopping rule of one training call.

    Attributes:
        validation_set: The dataset on which the metric is monitored.
        early_stopping_rounds: Training stops after this many rounds without an improvement.
        keep_best_round: Whether the trees after the best round are discarded.
        on_round: Called after each round with the metric's name, its training value and its validation value.
    """

    validation_set: BinnedDataset
    early_stopping_rounds: int
    keep_best_round: bool
    on_round: Callable[[str, float, float], None]


@dataclass(frozen=True)
class BoosterAdapter(ABC):
    """The calls into one boosting library, which is imported on first use. `params` are that library's parameters.

    Attributes:
        library_name: The library's module name.
        file_suffix: The suffix of its native model format.
        probability_dtype: The dtype of its probabilities.
        accepts_gpu_arrays: Whether `create_dataset` accepts features that are on the GPU.
        has_seeded_bins: Whether the seed selects the rows from which it computes bin edges.
        balances_typologies: Whether the typology classifier gives each class the same total weight.
        device: The device to train on, "cpu" or "cuda".
        thread_count: The number of CPU threads that the library uses.
    """

    library_name: ClassVar[str]
    file_suffix: ClassVar[str]
    probability_dtype: ClassVar[type]
    accepts_gpu_arrays: ClassVar[bool]
    has_seeded_bins: ClassVar[bool]
    balances_typologies: ClassVar[bool]

    device: str = "cpu"
    thread_count: int = 1

    @abstractmethod
    def get_gpu_unavailable_reason(self, params: dict) -> str | None:
        """Return the reason that `params` cannot be trained on this machine's GPU, or None if they can."""

    @abstractmethod
    def create_dataset(
        self,
        features: Array,
        labels: np.ndarray,
        weights: np.ndarray | None,
        params: dict,
        reference: BinnedDataset | None = None,
    ) -> BinnedDataset:
        """Bin the (rows, columns) `features`. A validation set takes its bins from the training set `reference`."""

    @abstractmethod
    def train_booster(
        self,
        training_set: BinnedDataset,
        round_count: int,
        params: dict,
        class_count: int = 2,
        early_stopping: EarlyStopping | None = None,
    ) -> "FittedBooster":
        """Train a classifier for `round_count` rounds, or until `early_stopping` ends the training."""

    @abstractmethod
    def select_columns(self, features: Array, columns: Sequence[int]) -> Array:
        """Return features from which the library learns only on `columns`. It may overwrite `features`."""

    @abstractmethod
    def restore_columns(self, booster: "FittedBooster", columns: Sequence[int], column_count: int) -> "FittedBooster":
        """Return a booster that was trained on `select_columns` as one that reads all `column_count` columns."""

    @abstractmethod
    def relax_leaf_constraints(self, params: dict, scale_factor: float, positive_rate: float) -> dict:
        """Return overrides of the leaf constraints and the L2 penalty in `params`, for data with few positive rows.

        `scale_factor` is the positive row count divided by the count that `params` were chosen for.
        """

    @abstractmethod
    def parse_booster(self, booster: NativeBooster) -> ParsedBooster | None:
        """Return the trees and intercepts, or None unless the output is the logistic or softmax of their sum."""

    @abstractmethod
    def predict_probabilities(self, booster: NativeBooster, features: np.ndarray) -> np.ndarray:
        """Return the library's probabilities: (rows,) for a binary classifier, otherwise (rows, classes)."""

    @abstractmethod
    def compute_contributions(self, booster: NativeBooster, features: np.ndarray) -> np.ndarray:
        """Return the library's (rows, columns) feature contributions to the log-odds, without the bias term."""

    @abstractmethod
    def get_total_gains(self, booster: NativeBooster) -> np.ndarray:
        """Return the total gain of the splits on each feature column."""

    @abstractmethod
    def serialize_booster(self, booster: NativeBooster) -> bytes:
        """Return `booster` in the library's native model format."""

    @abstractmethod
    def load_booster(self, path: Path) -> "FittedBooster":
        """Read a file in the library's native model format, for prediction on the CPU."""

    @abstractmethod
    def collect_parameter_errors(self, train: Callable[[], object]) -> list[str]:
        """Call `train`, and return the library's errors and warnings about invalid or unknown parameters."""

    def validate_params(self, params: dict, config_key: str) -> None:
        """Raise AmlbaseError, prefixed with `config_key`, if a parameter is unknown or has an invalid value.

        Both libraries only warn about a misspelled parameter, so this trains one small tree and reads the warnings.
        """
        features = np.arange(100, dtype=np.float32)[:, None]
        labels = np.arange(100) // 50
        params = params | {"verbosity": 1}
        errors = self.collect_parameter_errors(
            lambda: self.train_booster(self.create_dataset(features, labels, None, params), 1, params)
        )
        if errors:
            raise AmlbaseError(f"{config_key}: {errors[0]}")


@dataclass(frozen=True, eq=False)
class FittedBooster:
    """A trained booster. `TreePredictor` evaluates it, or its library does if that cannot.

    Attributes:
        adapter: The adapter of the library that trained or loaded it.
        native_booster: The library's model object.
        training_device: The device that the library actually trained on.
    """

    adapter: BoosterAdapter
    native_booster: NativeBooster
    training_device: str = "cpu"

    @cached_property
    def parsed_booster(self) -> ParsedBooster | None:
        """The trees and intercepts, or None for a model type that `TreePredictor` does not support."""
        return self.adapter.parse_booster(self.native_booster)

    @cached_property
    def tree_predictor(self) -> TreePredictor | None:
        """The predictor for these trees, or None if it does not support their type or size."""
        return None if self.parsed_booster is None else TreePredictor.from_trees(self.parsed_booster.trees)

    def predict(self, matrix: Matrix, rows: RowSelection, backend: Backend) -> np.ndarray:
        """Return one value per row: a binary classifier's probability, or else the most probable class as int8."""
        return predict_jointly([self], matrix, rows, backend)[0]

    def compute_contributions(self, matrix: Matrix, rows: np.ndarray, backend: Backend) -> np.ndarray:
        """Return (rows, columns) contributions to the log-odds.

        They follow each row's decision paths (Saabas's method), because exact SHAP values visit every leaf.
        """
        if self.tree_predictor:
            column_blocks = matrix.to_backend(backend).read_column_blocks(rows)
            contributions = self.tree_predictor.compute_contributions(column_blocks, backend)
            if contributions is not None:
                return contributions
        return self.adapter.compute_contributions(self.native_booster, to_host(matrix[rows]))

    def save(self, path: Path) -> None:
        """Write the native model format. Python writes the file, so that a full disk raises OSError."""
        path.write_bytes(self.adapter.serialize_booster(self.native_booster))


def predict_jointly(
    boosters: Sequence[FittedBooster], matrix: Matrix, rows: RowSelection, backend: Backend
) -> list[np.ndarray]:
    """Return `FittedBooster.predict` of each booster, bit for bit, but read and bin the rows only once."""
    predictor = boosters[0].tree_predictor if len(boosters) == 1 else _create_joint_predictor(boosters)
    predictions_by_block = [
        _predict_block(boosters, predictor, matrix, block_rows, backend)
        for block_rows in split_row_blocks(rows, PREDICTION_BLOCK_ROW_COUNT)
    ]
    return [np.concatenate(blocks) for blocks in zip(*predictions_by_block, strict=True)]


def _create_joint_predictor(boosters: Sequence[FittedBooster]) -> TreePredictor | None:
    """Return a predictor whose outputs are those of all `boosters` in order, or None if one is unsupported."""
    trees: list[DecisionTree] = []
    first_output_index = 0
    for booster in boosters:
        if booster.parsed_booster is None:
            return None
        for tree in booster.parsed_booster.trees:
            trees.append(tree._replace(output_index=first_output_index + tree.output_index))
        first_output_index += len(booster.parsed_booster.intercepts)
    return TreePredictor.from_trees(trees)


def _predict_block(
    boosters: Sequence[FittedBooster],
    predictor: TreePredictor | None,
    matrix: Matrix,
    rows: RowSelection,
    backend: Backend,
) -> list[np.ndarray]:
    margins = None
    if predictor:
        margins = predictor.predict_margins(matrix.to_backend(backend).read_column_blocks(rows), backend)
    if margins is None:
        if len(boosters) > 1:  # only the boosters that need their library may fall back to it
            return [booster.predict(matrix, rows, backend) for booster in boosters]
        probabilities = boosters[0].adapter.predict_probabilities(boosters[0].native_booster, to_host(matrix[rows]))
        return [probabilities if probabilities.ndim == 1 else probabilities.argmax(axis=1).astype(np.int8)]

    intercepts = [booster.parsed_booster.intercepts for booster in boosters if booster.parsed_booster]
    margins += backend.to_device(np.concatenate(intercepts))[:, None]
    output_ranges = pairwise(accumulate(map(len, intercepts), initial=0))
    return [
        _convert_margins(margins[start:stop], booster.adapter.probability_dtype)
        for booster, (start, stop) in zip(boosters, output_ranges, strict=True)
    ]


def _convert_margins(margins: Array, probability_dtype: type) -> np.ndarray:
    """Return the predictions for one booster's (outputs, rows) margins, copying one value per row to the host."""
    from scipy.special import expit

    if len(margins) == 1:  # the logistic runs on the host, so that its bits do not depend on the device
        return expit(to_host(margins[0])).astype(probability_dtype)
    return to_host(margins.argmax(axis=0).astype(np.int8))
