"""The `train` command: one model and seed, evaluated on validation alone."""

from dataclasses import dataclass

from amlbase.scoring.thresholds import ValidationMetrics
from amlbase.train.config.model_selection import SingleModelSelection
from amlbase.train.config.model_specs import get_model_titles
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings, FitSettings
from amlbase.train.stages.dataset import load_dataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset
from amlbase.train.stages.runs import compute_run_keys
from amlbase.train.stages.training import train_runs, validate_models


@dataclass(frozen=True)
class TrainConfig(DatasetCommandConfig):
    data: DataSettings
    selection: SingleModelSelection
    fit: FitSettings


@dataclass(frozen=True)
class ValidationResult:
    """The validation metrics by model title, from which a sweep builds its table."""

    validation: dict[str, ValidationMetrics]


def train_model(config: TrainConfig, load_raw: DatasetLoader = load_raw_dataset) -> ValidationResult:
    """Train one run into the store, unless it is already there."""
    spec = config.selection.spec
    validate_models([spec], config.fit)
    features = StoredFeatures(load_dataset(config.data, load_raw).training)
    titles = get_model_titles([spec], features.dataset.settings.features)
    keys = compute_run_keys(features, [spec], [config.selection.seed])
    (run,) = train_runs(features, [spec], keys, titles, config.fit)[spec.name]
    return ValidationResult({titles[spec.name]: run.record.validation})
