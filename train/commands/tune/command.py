"""The `tune` command: an Optuna search over a model's settings, on validation alone. It writes a Hydra experiment."""

import logging
from dataclasses import dataclass
from pathlib import Path

from omegaconf import OmegaConf

from amlbase.core.checksums import compute_digest
from amlbase.core.settings import PositiveInt, merge_settings
from amlbase.ledger import UNTYPED, TrainingLabels
from amlbase.models import MODELS
from amlbase.models.boosting.typology import MIN_TYPED_ROWS
from amlbase.train.commands.tune.search import HyperparameterSearch
from amlbase.train.commands.tune.space import get_search_space
from amlbase.train.config.model_selection import SingleModelSelection
from amlbase.train.config.model_specs import TARGET_KEY
from amlbase.train.config.paths import DEFAULT_OUTPUT_DIRECTORY, expand_user_path
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings, FitSettings
from amlbase.train.export.generated_files import write_generated_text
from amlbase.train.stages.dataset import load_dataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset
from amlbase.train.stages.operating_point import get_threshold_rule
from amlbase.train.stages.training import validate_models

log = logging.getLogger(__name__)

SIGNATURE = "# @package _global_\n# Written by amlbase tune"
COPIED_DATA_KEYS = ("split", "cuts", "view", "features", "without", "time_scale", "time_origin", "gfp")
COPIED_FIT_KEYS = ("threshold_rule", "alerts_per_day", "target_precision")


@dataclass(frozen=True)
class TuneConfig(DatasetCommandConfig):
    """The keys of `tune`.

    Attributes:
        trials: The number of trials for the binary classifier, and again for the typology classifier.
        out: The directory to pass to `--config-dir`. By default one under `outputs/`, named for the search.
    """

    data: DataSettings
    selection: SingleModelSelection
    fit: FitSettings
    trials: PositiveInt = 50
    out: str | None = None


def tune_model(config: TuneConfig, load_raw: DatasetLoader = load_raw_dataset) -> Path:
    """Search the model's space, and return the path of an experiment file with the best settings."""
    spec = config.selection.spec
    space = get_search_space(spec)
    validate_models([spec], config.fit)
    dataset = load_dataset(config.data, load_raw)
    features = StoredFeatures(dataset.training)
    threshold_rule = get_threshold_rule(config.fit, dataset.training)
    search = HyperparameterSearch(features, spec, config.selection.seed, threshold_rule)
    search.check_look_ahead()
    best_settings = search.find_best_settings("detector", config.trials, space.detector, space.first_trials)
    if space.typology and _has_enough_typed_rows(dataset.training.training_labels):
        best_settings |= search.find_best_settings("typology", config.trials, space.typology)

    section = merge_settings(spec.settings, best_settings)
    if spec.name not in MODELS:
        section[TARGET_KEY] = spec.model_type
    experiment = {key: getattr(config.data, key) for key in COPIED_DATA_KEYS}
    experiment |= config.data.format_delays() | {key: getattr(config.fit, key) for key in COPIED_FIT_KEYS}
    experiment |= {"models": [spec.name], spec.name: section}
    default_name = f"{dataset.raw.name}-tuned-{compute_digest(search.key, experiment)[:8]}"
    directory = expand_user_path(config.out) if config.out else DEFAULT_OUTPUT_DIRECTORY / default_name
    path = directory / "experiment" / f"tuned_{spec.name}.yaml"
    text = f"{SIGNATURE}: the best of {config.trials} trials on validation.\n{OmegaConf.to_yaml(experiment)}"
    write_generated_text(path, text, SIGNATURE)
    log.info(f"Wrote {path}. Add your dataset to: amlbase run --config-dir {directory} experiment={path.stem}")
    return path


def _has_enough_typed_rows(labels: TrainingLabels) -> bool:
    subsets = (labels.train, labels.validation)
    return all((labels.typologies[subset] != UNTYPED).sum() >= MIN_TYPED_ROWS for subset in subsets)
