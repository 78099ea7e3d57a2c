"""Builds models and their inputs without Hydra or a store, which a minimal GPU machine may lack."""

from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.features import GfpSettings
from amlbase.features.encoding import Encoding
from amlbase.features.families.registry import create_families
from amlbase.features.family import FeatureContext
from amlbase.features.matrix import Matrix, compute_columns
from amlbase.ledger import DAY, Ledger, TrainingLabels, Transactions, read_ledger, split_rows
from amlbase.models import MODELS, Inputs, Job, TrainingData
from amlbase.models.built_in import copy_for_job

SEEDS = (42, 123, 456, 789, 1011)
DEVELOPMENT_END_TIME = np.datetime64("2022-09-08", "s").astype(int)


def create_model(name: str, job: Job | None = None, **overrides: Any) -> Any:
    """Return the built-in model `name`, ready to fit. A dict in `overrides` is merged into the setting of its name."""
    return copy_for_job(_apply_overrides(MODELS[name](), overrides), job or Job(SEEDS[0]))


def _apply_overrides(settings: Any, overrides: Any) -> Any:
    if is_dataclass(settings) and isinstance(overrides, dict):
        values = {name: _apply_overrides(getattr(settings, name), value) for name, value in overrides.items()}
        return replace(settings, **values)
    return settings | overrides if isinstance(settings, dict) else overrides


def build_inputs(
    rows: Transactions,
    encoding: Encoding,
    view: str = "past",
    features: Any = "gfp",
    device: str = "cpu",
    time_scale: int = DAY,
    without: tuple[str, ...] = (),
) -> Inputs:
    """Return `rows` with the feature set `features`, computed in memory. None gives an empty feature matrix."""
    context = FeatureContext(view, encoding, GfpSettings.from_params(None, time_scale), time_scale, device)
    families = create_families(features, context, without) if features else ()
    matrix = Matrix(tuple(compute_columns(family, rows, context.backend) for family in families))
    return Inputs(transactions=rows, features=matrix, encoding=encoding, view=view, time_scale=time_scale)


def prepare_training_data(ledger: Ledger, split: str = "time", view: str = "past", **options: Any) -> TrainingData:
    """Split `ledger` by the method `split`, and compute its features. `options` are passed to `build_inputs`."""
    row_split = split_rows(ledger.transactions.time, split, view, is_labeled=ledger.labels >= 0)
    rows = ledger.transactions.take(row_split.order)
    inputs = build_inputs(rows, Encoding.from_training_rows(rows.take(row_split.train)), view, **options)
    training_labels = TrainingLabels.from_split(ledger, row_split)
    return TrainingData(**vars(inputs), training_labels=training_labels, test_start=row_split.test_start)


def load_development_rows(path: Path, patterns: Path | None = None) -> Ledger:
    """Read the AMLworld rows from before 8 September 2022, which are in the test set of no benchmark split."""
    ledger = read_ledger(path, patterns)
    is_selected = ledger.transactions.time < DEVELOPMENT_END_TIME
    return Ledger(ledger.transactions.take(is_selected), ledger.labels[is_selected], ledger.typologies[is_selected])
