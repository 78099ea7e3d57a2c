"""Finding stored runs that were trained with the default settings of an earlier release."""

import itertools
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

import yaml

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import diff_settings, flatten_settings, merge_settings
from amlbase.features.gfp_settings import DEFAULT_GFP_PARAMS
from amlbase.train.config.model_specs import ModelSpec, get_default_settings
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.dataset import PreparedDataset
from amlbase.train.stages.runs import RunKeys

UNDEFINED = object()  # the value of a key that a set of defaults does not have
RELEASED_BEST_SETTINGS = {"easy_share": 0.02}  # which experiment=best set, and now leaves at the default


class ReleasedRuns(NamedTuple):
    """Runs that an earlier release stored, with that release's dataset preparation and model settings."""

    dataset: PreparedDataset
    specs: list[ModelSpec]
    keys: RunKeys


def load_released_defaults(file_name: str) -> dict[str, Any]:
    """Return a release's default settings by model type, from a JSON file of this package."""
    return json.loads(files(__package__).joinpath(file_name).read_text())


def find_stored_settings(
    model_name: str,
    requested: Mapping[str, Any],
    current_defaults: list[Mapping[str, Any]],
    released_defaults: Mapping[str, Any],
    is_stored: Callable[[dict[str, Any]], bool],
) -> dict[str, Any] | None:
    """Return the settings that `requested` had under `released_defaults`, if `is_stored` accepts them.

    A value that equals one of `current_defaults` may be an override or a default, so both interpretations are tried.
    Return None if no candidate is stored. Raise AmlbaseError, naming the model `model_name`, if several are stored and
    none equals `requested`.
    """
    flat_released_defaults = flatten_settings(released_defaults)
    flat_current_defaults = [flatten_settings(values) for values in current_defaults]
    candidate_values = {}
    for key, value in flatten_settings(requested).items():
        is_default = any(values.get(key, UNDEFINED) == value for values in flat_current_defaults)
        released_value = flat_released_defaults.get(key, UNDEFINED)
        candidate_values[key] = [value]
        for candidate in (released_value, RELEASED_BEST_SETTINGS.get(key, value)) if is_default else ():
            if candidate not in candidate_values[key]:
                candidate_values[key].append(candidate)
    matches = []
    for values in itertools.product(*candidate_values.values()):
        settings = merge_settings(
            {}, {key: value for key, value in zip(candidate_values, values, strict=True) if value is not UNDEFINED}
        )
        if is_stored(settings):
            if not diff_settings(settings, requested):
                return settings
            matches.append(settings)
    if len(matches) > 1:
        differences = diff_settings(matches[0], matches[1]) | diff_settings(matches[1], matches[0])
        differing_keys = ", ".join(f"{model_name}.{key}" for key in differences)
        raise AmlbaseError(
            f"The store has several runs of {model_name} from an earlier release, which differ in {differing_keys}. "
            "Set the values that CHANGELOG.md lists for that release's defaults"
        )
    return matches[0] if matches else None


def load_experiment(name: str) -> dict[str, Any]:
    """Return the values of a file of conf/experiment/."""
    return yaml.safe_load(files("amlbase.conf").joinpath(f"experiment/{name}.yaml").read_text())


def list_current_defaults(model_type: str) -> list[Mapping[str, Any]]:
    """Return the settings that a model gets without the user's overrides, and that it may not have got in a release.

    In earlier releases, experiment=paper set only the split and the view, and experiment=best lacked two settings.
    """
    best_settings = load_experiment("best").get(model_type, {})
    added_settings = {key: best_settings[key] for key in best_settings.keys() & {"separate_patterns", "column_share"}}
    return [get_default_settings(model_type), load_experiment("paper").get(model_type, {}), added_settings]


def revert_feature_defaults(settings: DataSettings, requested_features: Any) -> DataSettings:
    """Return `settings` with the earlier releases' columns for `features=auto` and for experiment=best."""
    if requested_features == "auto":
        return replace(settings, features="gfp")
    best_settings = load_experiment("best")
    if requested_features != best_settings["features"]:
        return settings
    without = None if settings.without == best_settings["without"] else settings.without
    return replace(settings, features="history", without=without)


def revert_paper_settings(settings: DataSettings) -> DataSettings:
    """Return `settings` without the feature settings of experiment=paper, or the same object if it lacks them."""
    paper_settings = load_experiment("paper")
    if not settings.time_origin or settings.gfp["vertex_stats_feats"] != paper_settings["gfp"]["vertex_stats_feats"]:
        return settings
    return replace(
        settings,
        time_origin=0,
        without=None if settings.without == paper_settings["without"] else settings.without,
        gfp=settings.gfp | {"vertex_stats_feats": DEFAULT_GFP_PARAMS["vertex_stats_feats"]},
    )
