"""Runs in the store, one per model and seed: their keys and their files. Nothing here reads a test label."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import convert_json
from amlbase.core.versions import get_library_versions
from amlbase.features.look_ahead import LOOK_AHEAD_CHECK
from amlbase.ledger.synth import is_demo_dataset
from amlbase.models import Model, TrainingData
from amlbase.models.built_in import get_weights_directory
from amlbase.models.scikit_learn.estimator import Estimator
from amlbase.models.scikit_learn.scaling import FEATURE_SCALING_REVISION, needs_scaling
from amlbase.scoring.results import StageTiming
from amlbase.scoring.thresholds import ValidationMetrics, evaluate_validation
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.stages.dataset import TrainingDataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.fitting import ModelEvaluation
from amlbase.train.store.artifacts import Artifact

RUNS = "runs"  # the artifact type
VALIDATION_SCORES_FILE = "validation.npy"
TEST_SCORES_FILE = "test.npy"
TEST_TYPOLOGIES_FILE = "test_typologies.npy"
CURVE_FILE = "curve.csv"
WEIGHTS_DIRECTORY = "weights"
MAX_KEY_LABEL_LENGTH = 40
RunKeys = Mapping[tuple[str, int], str]  # by model name and seed


@dataclass(frozen=True)
class RunRecord:
    """The manifest of a run. `stand_in` says whether it was trained on the demo dataset."""

    validation: ValidationMetrics
    importance: dict[str, float]
    stage: StageTiming
    finished_at: str
    stand_in: bool
    threads: int
    versions: dict[str, str]
    config: dict[str, Any] = field(default_factory=dict)
    is_look_ahead_checked: bool = False


@dataclass(frozen=True)
class StoredRun:
    """A verified run. Its arrays are in the split's order."""

    seed: int
    directory: Path
    record: RunRecord

    def load_validation_scores(self) -> np.ndarray:
        return np.load(self.directory / VALIDATION_SCORES_FILE)

    def load_test_scores(self) -> np.ndarray:
        return np.load(self.directory / TEST_SCORES_FILE)

    def load_test_typologies(self) -> np.ndarray:
        return np.load(self.directory / TEST_TYPOLOGIES_FILE)


RunsByModel = dict[str, list[StoredRun]]  # by model name, in the order of the seeds


def compute_data_key(features: StoredFeatures, model: Model) -> str:
    """Return a digest of all the data that `model` is fitted on, which excludes the test labels."""
    dataset = features.dataset
    context = dataset.context
    return compute_digest(
        dataset.rows.digest,
        dataset.training_labels.digest,
        (context.view, context.encoding, context.time_scale, dataset.split.test_start),
        features.compute_key(dataset.get_model_families(model)),
    )


def needs_look_ahead_check(dataset: TrainingDataset, model: Model) -> bool:
    """A scikit-learn classifier reads only its row's features, and the test suite covers the built-in models."""
    return dataset.context.view == "past" and not type(model).__module__.startswith("amlbase.models.")


def compute_model_digest(features: StoredFeatures, spec: ModelSpec) -> str:
    """Return a digest of all that determines a model's runs, except the seed."""
    revisions = []
    if needs_look_ahead_check(features.dataset, spec.model):
        revisions.append(LOOK_AHEAD_CHECK)
    if isinstance(spec.model, Estimator) and needs_scaling(spec.model.classifier):
        revisions.append(FEATURE_SCALING_REVISION)
    return compute_digest(compute_data_key(features, spec.model), spec.model_type, spec.identity, *revisions)


def format_run_keys(spec: ModelSpec, seeds: Sequence[int], model_digest: str) -> RunKeys:
    """Return the keys of a model's runs, such as `xgboost-42-DIGEST`."""
    label = re.sub(r"\W", "", spec.model_type if spec.is_built_in else spec.model.title).lower()[:MAX_KEY_LABEL_LENGTH]
    return {(spec.name, seed): f"{label}-{seed}-{model_digest}" for seed in seeds}


def compute_run_keys(features: StoredFeatures, specs: Sequence[ModelSpec], seeds: Sequence[int]) -> RunKeys:
    """Return the store key of each model's run with each seed."""
    keys: dict[tuple[str, int], str] = {}
    for spec in specs:
        keys |= format_run_keys(spec, seeds, compute_model_digest(features, spec))
    return keys


def find_missing_runs(dataset: TrainingDataset, keys: RunKeys) -> list[tuple[str, int]]:
    """Return the model name and seed of each run that the store lacks."""
    return [name_and_seed for name_and_seed, key in keys.items() if not dataset.store.has_artifact(RUNS, key)]


def write_run(
    artifact: Artifact,
    spec: ModelSpec,
    evaluation: ModelEvaluation,
    data: TrainingData,
    title: str,
    is_look_ahead_checked: bool,
) -> None:
    """Write a fitted model's scores, curve, weights and record into the staged `artifact`."""
    model = evaluation.model
    directory = artifact.directory
    np.save(directory / VALIDATION_SCORES_FILE, evaluation.validation_scores)
    np.save(directory / TEST_SCORES_FILE, evaluation.test_scores)
    np.save(directory / TEST_TYPOLOGIES_FILE, evaluation.test_typologies)
    model.job.curve.save(directory / CURVE_FILE)
    weights_directory = get_weights_directory(model, directory / WEIGHTS_DIRECTORY)
    weights_directory.mkdir(parents=True)
    model.save(weights_directory)
    record = RunRecord(
        validation=model.validation,
        importance=model.importance(data),
        stage=StageTiming(title, model.job.device, evaluation.seconds),
        finished_at=datetime.now(UTC).isoformat(timespec="seconds"),
        stand_in=is_demo_dataset(data.transactions),
        threads=model.job.threads,
        versions=get_library_versions(),
        config={
            "model": spec.model_type,
            "seed": model.job.seed,
            "settings": spec.settings,
            "columns": data.features.columns,
        },
        is_look_ahead_checked=is_look_ahead_checked,
    )
    artifact.manifest = asdict(record)


def open_runs(dataset: TrainingDataset, keys: RunKeys, threshold_rule: str) -> RunsByModel:
    """Return the runs of `keys`. Raise AmlbaseError with the models and seeds that the store lacks."""
    if missing_runs := find_missing_runs(dataset, keys):
        listing = ", ".join(f"model={name} seed={seed}" for name, seed in missing_runs)
        raise AmlbaseError(f"{dataset.store.root} has no run with these data and settings for: {listing}")
    runs: RunsByModel = {}
    for (name, seed), key in keys.items():
        runs.setdefault(name, []).append(open_run(dataset, key, seed, threshold_rule))
    return runs


def open_run(dataset: TrainingDataset, key: str, seed: int, threshold_rule: str) -> StoredRun:
    """Return a run, thresholded by `threshold_rule`. The rule is not in the key: the stored scores serve any rule."""
    artifact = dataset.store.open_artifact(RUNS, key)
    run = StoredRun(seed, artifact.directory, convert_json(artifact.manifest, RunRecord, artifact.directory))
    if run.record.validation.rule == threshold_rule:
        return run
    validation = evaluate_validation(dataset.training_labels, run.load_validation_scores(), threshold_rule)
    return replace(run, record=replace(run.record, validation=validation))
