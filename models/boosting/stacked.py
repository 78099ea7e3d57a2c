"""The `stacked` model: a second XGBoost stage that also reads aggregates of a first stage's scores of earlier rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.backend import Array, Backend, to_host
from amlbase.core.settings import PositiveInt
from amlbase.features.history.flagged_lists import to_device_edges
from amlbase.features.history.schemes import SCHEME_COLUMNS
from amlbase.features.history.score_aggregates import (
    SCORE_AGGREGATE_COLUMNS,
    SHAPE_COLUMNS,
    SUM_COLUMNS,
    ScoreIndex,
    build_score_index,
    compute_score_aggregates,
)
from amlbase.features.matrix import ColumnBlock, Matrix, RowSelection
from amlbase.models.boosting.first_stage import copy_first_stage, predict_out_of_fold, train_first_stage
from amlbase.models.boosting.sampling import get_importance_sample
from amlbase.models.boosting.screening import ColumnFraction
from amlbase.models.boosting.typology import TypologySettings
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.boosting.xgboost_model import XGBOOST_PARAMS, XGBOOST_TYPOLOGY_PARAMS, XgBoost
from amlbase.models.built_in import ModelTraits
from amlbase.models.data import Inputs, TrainingData

MAX_FIRST_STAGE_ROUND_COUNT = 120
STACKED_PARAMS = XGBOOST_PARAMS | {
    "max_depth": 6,
    "learning_rate": 0.1,
    "reg_lambda": 10.0,
    "scale_pos_weight": 2.0,
    "max_delta_step": 2.0,
    "subsample": 0.85,
    "colsample_bytree": 0.6,
}
# With finer bins the typology classifier memorizes single pattern instances by their ages and amounts.
STACKED_TYPOLOGY_PARAMS = XGBOOST_TYPOLOGY_PARAMS | {"max_bin": 32}


class ClassBalancedXgBoostAdapter(XgBoostAdapter):
    """Gives each typology the same total weight.

    The first rows of several typologies have similar features, and the most frequent class would be predicted for all.
    """

    balances_typologies = True


@dataclass
class Stacked(XgBoost):
    """Two stages of XGBoost. `Booster` and `XgBoost` document the inherited settings, which apply to both stages.

    Every row, in training or later, is scored by the first-stage booster that did not train on its fold. The first
    stage does not depend on the seed, so the seeds share it. With `separate_patterns` it learns the patterns alone.

    Attributes:
        shapes: Whether the second stage also reads the fans, chains and cycles among high-scoring rows, and the
            typology classifier reads only those and the `scheme` columns. If false, only sums of scores are added.
    """

    title = "Stacked"
    adapter_class = ClassBalancedXgBoostAdapter
    version = 3

    params: dict[str, Any] = field(default_factory=STACKED_PARAMS.copy)
    typology: TypologySettings = field(
        default_factory=lambda: TypologySettings(rounds=30, params=STACKED_TYPOLOGY_PARAMS.copy())
    )
    rounds: PositiveInt = 250
    keep_best_round: bool = True
    column_share: ColumnFraction = 0.35
    shapes: bool = True

    @property
    def traits(self) -> ModelTraits:
        return replace(super().traits, decides_typologies=True, has_slow_first_fit=True)

    def fit(self, data: TrainingData) -> None:
        def build_first_stage(directory: Path) -> None:
            labels = self.get_target_labels(data)[0]
            train_first_stage(
                directory,
                replace(data, training_labels=labels),
                matrix=self._to_training_device(data.features),
                sample=get_importance_sample(data, data.train, self.easy_share, self.job),
                columns=self._select_columns(data, data.features, labels, self.column_share),
                adapter=self.create_adapter(self.job.device, self.job.threads),
                round_count=min(MAX_FIRST_STAGE_ROUND_COUNT, self.rounds),
                params=self.params | {"seed": 0},
            )

        self.first_stage_directory = self.job.shared.get_directory("first-stage", self, build_first_stage)
        super().fit(data)

    def get_input_matrix(self, data: Inputs) -> Matrix:
        """Return `data.features` followed by the aggregates of the first stage's scores."""
        return self.job.shared.once(
            _append_score_aggregates, data, self.first_stage_directory, self.job.backend, self.shapes
        )

    def get_typology_matrix(self, data: Inputs) -> Matrix:
        """Return the shape and `scheme` columns, or `data.features` if `shapes` is false."""
        if not self.shapes:
            return data.features
        # Few rows have a typology, too few to identify the informative columns among hundreds of others.
        column_names = (*SHAPE_COLUMNS, *SCHEME_COLUMNS)
        blocks = [ColumnSubsetBlock(block, column_names) for block in self.get_input_matrix(data).column_blocks]
        return Matrix(tuple(block for block in blocks if block.names))

    def save(self, directory: Path) -> None:
        super().save(directory)
        copy_first_stage(self.first_stage_directory, directory)

    def load(self, directory: Path) -> None:
        super().load(directory)
        self.first_stage_directory = directory


class OnDemandColumnBlock(ColumnBlock):
    """Columns that `read_rows` computes for the requested rows, and that are never stored."""

    def to_host(self) -> np.ndarray:
        return self.read_rows(slice(None), None)


class ScoreAggregateBlock(OnDemandColumnBlock):
    """The `SCORE_AGGREGATE_COLUMNS` of the rows in `score_index`, computed by `backend`."""

    def __init__(self, backend: Backend, score_index: ScoreIndex) -> None:
        self.names = SCORE_AGGREGATE_COLUMNS
        self.backend = backend
        self.score_index = score_index

    def read_rows(self, rows: RowSelection, gpu: Backend | None) -> Array:
        if isinstance(rows, slice):
            row_indices = np.arange(*rows.indices(len(self.score_index.scores)))
        else:
            row_indices = np.flatnonzero(rows) if rows.dtype == bool else rows
        values = compute_score_aggregates(self.backend, self.score_index, row_indices)
        return to_host(values) if gpu is None else gpu.to_device(values)


class ColumnSubsetBlock(OnDemandColumnBlock):
    """The columns of `source` whose names are in `column_names`, in the order of `source`."""

    def __init__(self, source: ColumnBlock, column_names: Sequence[str]) -> None:
        self.names = tuple(name for name in source.names if name in column_names)
        self.source = source

    def read_rows(self, rows: RowSelection, gpu: Backend | None) -> Array:
        indices = np.array([self.source.names.index(name) for name in self.names])
        return self.source.read_rows(rows, gpu).take(indices if gpu is None else gpu.to_device(indices), axis=1)


def _append_score_aggregates(
    data: Inputs, first_stage_directory: Path, backend: Backend, includes_shapes: bool
) -> Matrix:
    scores = predict_out_of_fold(first_stage_directory, data, backend)
    edges = to_device_edges(backend, data.transactions, data.encoding)
    aggregates = ScoreAggregateBlock(backend, build_score_index(backend, edges, scores, data.time_scale))
    block = aggregates if includes_shapes else ColumnSubsetBlock(aggregates, SUM_COLUMNS)
    return Matrix((*data.features.column_blocks, block))
