"""Compatibility with format version 1: upgrading its export manifests, and finding its runs by their keys."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import merge_settings
from amlbase.features.families.registry import FAMILY_FACTORIES, TITLE_SUFFIXES
from amlbase.features.gfp_settings import PATTERN_FAMILIES, GfpSettings
from amlbase.ledger import MAX_ROWS, Ledger, split_rows
from amlbase.ledger.io.header import AMLWORLD_HEADER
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
from amlbase.train.stages.runs import RUNS

FEATURE_SETS = {"gfp": ["gfp", "raw"], "history": ["gfp", "raw", "history"]}
MODEL_TITLES = {"lightgbm": "LightGBM", "xgboost": "XGBoost", "stacked": "Stacked", "pna": "PNA", "gcpal": "GCPAL"}
EXACT_SEARCH_PARAMS = {"search_width": 20_000_000}  # format 1 never truncated a pattern search
# For each setting that was added later, the value that reproduces the behavior of format 1.
ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "lightgbm": {"few_illicit_rows": 0, "column_share": 1.0},
    "xgboost": {"few_illicit_rows": 0, "column_share": 1.0, "version_independent": False},
    "stacked": {"few_illicit_rows": 0, "column_share": 1.0, "version_independent": False, "shapes": False},
    "pna": {"recurrence": False, "absolute_time": True, "pair_attributes": False},
    "gcpal": {
        "recurrence": False,
        "all_statistics": True,
        "edge_attributes": False,
        "role_sums": False,
        "initial_eps": 0.0,
        "pretraining": {"rows": MAX_ROWS},
    },
}
KEY_VERSION = 1  # the last component of format 1's matrix and label digests
HASHED_GFP_FIELDS = (
    "batch_size",
    "time_window",
    "statistics_window",
    "statistics_column",
    "families",
    "cycle_length",
    "columns",
)


def upgrade_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON of a format 1 manifest with the fields of `ExportManifest`."""
    config = manifest["config"]
    feature_set = config["features"]
    members = [
        {
            "name": name,
            "title": MODEL_TITLES[name] + ("" if name == "pna" else TITLE_SUFFIXES[feature_set]),
            "kind": name,
            "settings": merge_settings(config[name], ADDED_SETTINGS[name]),
            "families": [] if name == "pna" else FEATURE_SETS[feature_set],
            "threshold": manifest["member_thresholds"][name],
        }
        for name in config["models"]
    ]
    gfp_params = config["gfp"] | EXACT_SEARCH_PARAMS
    time_window = gfp_params["time_window"]
    if config["view"] == "past" and time_window != -1:  # format 1 capped the pattern windows at time_window
        for family in PATTERN_FAMILIES:
            max_window = time_window + 1 if family in ("fan", "degree") else time_window
            gfp_params[f"{family}_tw"] = min(gfp_params[f"{family}_tw"], max_window)
    data_settings = {key: config[key] for key in ("dataset", "data_dir", "store", "split", "view", "features")}
    columns = {field: name for field, name in config["dataset"]["columns"].items() if name}
    return manifest | {
        "members": members,
        "seeds": config["seeds"],
        "config": data_settings | {"gfp": gfp_params, "time_scale": "1d"},
        "reading": {"columns": columns, "time_format": config["dataset"]["time_format"]},
    }


def find_runs(
    dataset: PreparedDataset, settings: DataSettings, specs: Sequence[ModelSpec], seeds: Sequence[int]
) -> ReleasedRuns | None:
    """Return the runs that format 1 stored for these settings, or None unless the store has them all."""
    if any(spec.name not in MODEL_TITLES or spec.model_type != spec.name for spec in specs):
        return None
    training = _prepare_training_dataset(dataset, settings.features)
    if training is None or training.optional_labels is None:
        return None
    view = training.settings.view
    encoding = training.context.encoding
    matrix_digest = compute_digest(
        training.rows.digest,
        {"categories": encoding.categories, "rates": encoding.rates},
        {
            "view": view,
            "features": training.settings.features,
            "gfp": _get_hashed_gfp_settings(training.context.gfp, view),
        },
        KEY_VERSION,
    )
    labels_digest = compute_digest(training.rows.digest, training.optional_labels.digest, view, KEY_VERSION)

    def compute_key(name: str, seed: int, settings: dict[str, Any]) -> str:
        digest = compute_digest(labels_digest, None if name == "pna" else matrix_digest, name, seed, settings)
        return f"{name}-{seed}-{digest}"

    def is_stored(name: str, settings: dict[str, Any]) -> bool:
        return all(training.store.has_artifact(RUNS, compute_key(name, seed, settings)) for seed in seeds)

    stored_specs = []
    keys: dict[tuple[str, int], str] = {}
    for spec in specs:
        name = spec.name
        model_settings = find_stored_settings(
            name,
            spec.settings,
            current_defaults=[*list_current_defaults(name), ADDED_SETTINGS[name]],
            released_defaults=load_released_defaults("format_1.json")[name],
            is_stored=partial(is_stored, name),
        )
        if model_settings is None:
            return None
        model = create_built_in_model(name, merge_settings(model_settings, ADDED_SETTINGS[name]))
        stored_specs.append(ModelSpec.from_model(name, model))
        keys |= {(name, seed): compute_key(name, seed, model_settings) for seed in seeds}
    return ReleasedRuns(PreparedDataset(dataset.raw, training), stored_specs, keys)


def validate_category_columns(ledger: Ledger, encoding: dict[str, Any]) -> None:
    """Raise AmlbaseError if `ledger` lacks a column that has categories in `encoding`. Format 1 listed no columns."""
    for field, category_names in encoding["categories"].items():
        if category_names != [""] and ledger.transactions.get_category_names(field) == ("",):
            raise AmlbaseError(f"The model was trained on the column {AMLWORLD_HEADER[field]!r}, which this file lacks")


def _prepare_training_dataset(dataset: PreparedDataset, requested_features: Any) -> TrainingDataset | None:
    """Return the dataset as format 1 prepared it, or None if it did not support these settings."""
    settings = revert_paper_settings(revert_feature_defaults(dataset.training.settings, requested_features))
    feature_set = str(settings.features)
    has_unsupported_settings = settings.excluded_groups or settings.cuts or settings.time_scale not in ("auto", "1d")
    if feature_set not in FEATURE_SETS or has_unsupported_settings or settings.format_delays():
        return None
    # Format 1 defaulted to split=file, and used the split boundaries of view=published under both views.
    method = "file" if settings.split == "auto" else settings.split
    split = split_rows(dataset.raw.ledger.transactions.time, method, "published")
    settings = replace(settings, time_scale="1d", gfp=settings.gfp | EXACT_SEARCH_PARAMS)
    training = prepare_dataset(dataset.raw, settings, split).training
    gfp = training.context.gfp
    if any(family.window > gfp.time_window for family in gfp.families.values()):
        return None
    families = tuple(FAMILY_FACTORIES[name](training.context) for name in FEATURE_SETS[feature_set])
    return replace(training, families=families)


def _get_hashed_gfp_settings(gfp: GfpSettings, view: str) -> Any:
    """Return the GFP component of a matrix key. If the semantics of `gfp` differ in format 1, it matches no key."""
    window = gfp.max_past_window if view == "past" else gfp.queue_window
    if window > gfp.time_window or gfp.statistics_window < gfp.time_window or gfp.max_edges > 0:
        return gfp
    values = {name: getattr(gfp, name) for name in HASHED_GFP_FIELDS} | {"cycle_work_limit": 0}
    return values | {"batch_size": 0, "statistics_window": 0} if view == "past" else values
