"""The folds of a backtest: their periods, their datasets, and the features that they share."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.features.family import FeatureFamily
from amlbase.features.history.label_history import LABEL_HISTORY
from amlbase.features.matrix import ColumnBlock, RowSubsetBlock
from amlbase.features.time_scale import format_duration
from amlbase.ledger import DAY, UNLABELED, Ledger
from amlbase.ledger.splits import TRAIN_FRACTION, VALIDATION_FRACTION
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.dataset import PreparedDataset, TrainingDataset, prepare_dataset
from amlbase.train.stages.features import StoredFeatures, TemporaryFeatures
from amlbase.train.stages.loading import RawDataset

FIRST_ORIGIN_FRACTION = 0.5  # of the labeled rows, unless the folds have a fixed period
FOLD_TRAIN_FRACTION = TRAIN_FRACTION / (TRAIN_FRACTION + VALIDATION_FRACTION)  # of the rows before an origin


class Fold(NamedTuple):
    """The epoch seconds at which a fold's validation and test periods start, and before which the latter ends."""

    validation_start: int
    test_start: int
    test_stop: int

    @property
    def cuts(self) -> list[str]:
        """The value of `cuts` that gives `run` the same training and validation sets."""
        return [str(np.datetime64(time, "s")) for time in (self.validation_start, self.test_start)]


def plan_folds(ledger: Ledger, fold_count: int, period: int | None) -> list[Fold]:
    """Return consecutive folds that end with `ledger`, which is in time order. No timestamp is divided.

    With `period`, each test period lasts that many seconds. Otherwise they divide the later half of the labeled rows.
    """
    if ledger.labels is None:
        raise AmlbaseError("The file has no label column. Name it with dataset.columns.label=NAME")
    times = ledger.transactions.time[ledger.labels != UNLABELED]
    if fold_count > len(times):
        raise AmlbaseError(f"fold_count={fold_count} exceeds the {len(times):,} labeled rows")
    stop_time = int(times[-1]) + 1
    if period is None:
        fractions = np.linspace(FIRST_ORIGIN_FRACTION, 1, fold_count, endpoint=False)
        origins = times[(fractions * len(times)).astype(np.int64)]
    else:
        stop_time += -stop_time % DAY if period % DAY == 0 else 0  # periods of whole days end at midnight
        origins = stop_time - period * np.arange(fold_count, 0, -1)
    bounds = np.append(origins, stop_time)
    bound_indices = np.searchsorted(times, bounds)
    validation_starts = times[(FOLD_TRAIN_FRACTION * bound_indices[:-1]).astype(np.int64).clip(max=len(times) - 1)]
    if (np.diff(bound_indices) == 0).any() or validation_starts[0] == times[0]:
        length = "" if period is None else f" of period={format_duration(period)}"
        span = format_duration(int(times[-1] - times[0]))
        raise AmlbaseError(
            f"fold_count={fold_count}{length} leaves a fold without training, validation or test rows. "
            f"The labeled rows have {len(np.unique(times)):,} timestamps over {span}"
        )
    return list(map(Fold, validation_starts.tolist(), bounds[:-1].tolist(), bounds[1:].tolist()))


def prepare_fold(raw: RawDataset, fold: Fold, settings: DataSettings) -> PreparedDataset:
    """Return the rows of `raw`, which are in time order, up to the fold's end."""
    ledger = raw.ledger.take(slice(0, int(np.searchsorted(raw.ledger.transactions.time, fold.test_stop))))
    return prepare_dataset(replace(raw, ledger=ledger), replace(settings, split="time", cuts=fold.cuts))


class FoldFeatures(StoredFeatures):
    """Reads a fold's features from those of all rows. Only `label_history` differs by fold for the same settings."""

    def __init__(self, dataset: TrainingDataset, shared: TemporaryFeatures) -> None:
        super().__init__(dataset)
        self.shared = shared

    def compute_family_key(self, family: FeatureFamily) -> str:
        # Under a scoring delay, the fold's last rows see rows after its end.
        return compute_digest(super().compute_family_key(family), self.shared.rows.digest)

    def open_block(self, family: FeatureFamily) -> ColumnBlock:
        if family.name == LABEL_HISTORY:
            return super().open_block(family)
        return RowSubsetBlock(self.shared.get_block(family), self.dataset.split.order)
