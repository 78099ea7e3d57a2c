"""Finding the runs that amlbase 0.2.0 stored. Their keys hash that release's model versions and defaults."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from amlbase.core.checksums import compute_digest
from amlbase.core.settings import merge_settings
from amlbase.features.families.table_columns import DIGITS
from amlbase.features.family import FeatureFamily
from amlbase.features.time_scale import estimate_time_scale
from amlbase.train.config.fingerprint import compute_release_0_2_fingerprint
from amlbase.train.config.model_specs import ModelSpec, create_built_in_model
from amlbase.train.config.settings import DataSettings
from amlbase.train.export.migrations.changed_defaults import (
    ReleasedRuns,
    find_stored_settings,
    list_current_defaults,
    load_released_defaults,
    revert_feature_defaults,
    revert_paper_settings,
)
from amlbase.train.stages.dataset import PreparedDataset, TrainingDataset, prepare_dataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.runs import RunKeys, compute_data_key, compute_run_keys, find_missing_runs, format_run_keys

DEFAULTS_FILE = "release_0_2.json"
# For each setting that was added later, the value that reproduces the behavior of 0.2.0.
ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "lightgbm": {"column_share": 1.0},
    **{model_type: {"version_independent": False, "column_share": 1.0} for model_type in ("xgboost", "stacked")},
    **{model_type: {"absolute_time": True, "pair_attributes": False} for model_type in ("pna", "gin")},
    "gcpal": {"all_statistics": True, "edge_attributes": False, "role_sums": False, "initial_eps": 0.0},
}
ADDED_FAMILIES = (DIGITS,)  # to the feature sets that 0.2.0 had
REFERENCE_FEATURE_SETS = {"Raw columns": "raw", "Amount alone": "amount"}
REFERENCE_SETTINGS = {
    "rounds": 60,
    "patience": 20,
    "params": {"max_depth": 6, "learning_rate": 0.2, "colsample_bytree": 1.0},
    "typology": {"rounds": 0},
}


class ReleasedFeatures(StoredFeatures):
    """Computes the keys of 0.2.0, which cover neither the look-ahead check nor indirect code dependencies."""

    def compute_code_digest(self, family: FeatureFamily) -> str:
        return compute_release_0_2_fingerprint(family.compute)


def find_runs(
    dataset: PreparedDataset, settings: DataSettings, specs: Sequence[ModelSpec], seeds: Sequence[int]
) -> ReleasedRuns | None:
    """Return the runs that 0.2.0 stored for the user's `settings`, or None unless the store has them all.

    An export may combine runs of both releases. A model's current runs take precedence.
    """
    for candidate_dataset in _iterate_candidate_datasets(dataset, settings):
        training = candidate_dataset.training
        key_functions = [
            partial(_compute_current_keys, StoredFeatures(training), seeds),
            partial(_compute_released_keys, ReleasedFeatures(training), seeds),
        ]
        stored_specs = []
        keys: dict[tuple[str, int], str] = {}
        for spec in specs:
            for compute_keys in key_functions:
                if stored_spec := _find_stored_spec(training, spec, compute_keys):
                    stored_specs.append(stored_spec)
                    keys |= compute_keys(stored_spec)
                    break
        if len(stored_specs) == len(specs):
            return ReleasedRuns(candidate_dataset, stored_specs, keys)
    return None


def add_missing_settings(model_type: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return an exported model's `settings`, with the behavior of 0.2.0 for those that were added after its export."""
    return ADDED_SETTINGS.get(model_type, {}) | settings


def create_reference_specs() -> list[ModelSpec]:
    """Return the reference models as a `run` of 0.2.0 trained them."""
    released_defaults = load_released_defaults(DEFAULTS_FILE)["xgboost"]
    specs = []
    for name, feature_set in REFERENCE_FEATURE_SETS.items():
        settings = merge_settings(released_defaults["settings"], REFERENCE_SETTINGS | {"features": feature_set})
        model = create_built_in_model("xgboost", settings)
        specs.append(
            ModelSpec(name, "xgboost", model, (released_defaults["version"], settings), is_titled_by_name=True)
        )
    return specs


def _iterate_candidate_datasets(dataset: PreparedDataset, settings: DataSettings) -> Iterator[PreparedDataset]:
    """Yield `dataset`, and its variants with the features, time scale and experiment=paper of 0.2.0."""
    yield dataset
    yield _omit_added_families(dataset)
    training = dataset.training
    released_settings = revert_feature_defaults(training.settings, settings.features)
    if settings.time_scale == "auto" and not dataset.raw.ledger.is_amlworld:
        time_scale = estimate_time_scale(training.rows.take(training.split.train))
        released_settings = replace(released_settings, time_scale=time_scale)
    if released_settings != training.settings:
        yield _omit_added_families(prepare_dataset(dataset.raw, released_settings))
    paper_settings = revert_paper_settings(released_settings)
    if paper_settings is not released_settings:
        yield _omit_added_families(prepare_dataset(dataset.raw, paper_settings))


def _omit_added_families(dataset: PreparedDataset) -> PreparedDataset:
    training = dataset.training
    context = replace(training.context, omitted_families=ADDED_FAMILIES)
    families = tuple(family for family in training.families if family.name not in ADDED_FAMILIES)
    return replace(dataset, training=replace(training, context=context, families=families))


def _compute_current_keys(features: StoredFeatures, seeds: Sequence[int], spec: ModelSpec) -> RunKeys:
    return compute_run_keys(features, [spec], seeds)


def _compute_released_keys(features: ReleasedFeatures, seeds: Sequence[int], spec: ModelSpec) -> RunKeys:
    identity = spec.identity if spec.is_built_in else compute_release_0_2_fingerprint(spec.model)
    digest = compute_digest(compute_data_key(features, spec.model), spec.model_type, identity)
    return format_run_keys(spec, seeds, digest)


def _find_stored_spec(
    training: TrainingDataset, spec: ModelSpec, compute_keys: Callable[[ModelSpec], RunKeys]
) -> ModelSpec | None:
    """Return `spec`, or its variant with the defaults of 0.2.0, if the store has all its runs."""
    if not find_missing_runs(training, compute_keys(spec)):
        return spec
    released_defaults = load_released_defaults(DEFAULTS_FILE).get(spec.model_type)
    if released_defaults is None:
        return None

    def is_stored(settings: dict[str, Any]) -> bool:
        released_spec = replace(spec, identity=(released_defaults["version"], settings))
        return not find_missing_runs(training, compute_keys(released_spec))

    added_settings = ADDED_SETTINGS.get(spec.model_type, {})
    settings = find_stored_settings(
        spec.name,
        spec.settings,
        current_defaults=[*list_current_defaults(spec.model_type), added_settings],
        released_defaults=released_defaults["settings"],
        is_stored=is_stored,
    )
    if settings is None:
        return None
    model = create_built_in_model(spec.model_type, merge_settings(settings, added_settings))
    return replace(spec, model=model, identity=(released_defaults["version"], settings))
