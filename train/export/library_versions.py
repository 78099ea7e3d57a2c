"""Checking that the runs of one export were trained with the same versions of their libraries."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from amlbase.core.errors import AmlbaseError
from amlbase.core.versions import get_library_versions
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.stages.runs import RUNS, RunKeys
from amlbase.train.store.artifacts import read_manifest
from amlbase.train.store.store import Store

NETWORK_LIBRARIES = ("torch", "torch_geometric")
TRAINING_LIBRARIES = {
    "lightgbm": ("lightgbm",),
    "xgboost": ("xgboost",),
    "stacked": ("xgboost",),
    "pna": NETWORK_LIBRARIES,
    "gin": NETWORK_LIBRARIES,
    "gcpal": NETWORK_LIBRARIES,
    "fraudgt": NETWORK_LIBRARIES,
}
CUSTOM_MODEL_LIBRARIES = ("lightgbm", "xgboost", "scikit-learn", *NETWORK_LIBRARIES)  # it may use any of them

RunsByVersion = Mapping[str, Mapping[str, list[str]]]  # library, then version, to run keys


def group_runs_by_version(store: Store, specs: Sequence[ModelSpec], keys: RunKeys) -> RunsByVersion:
    """Group the run keys by library and version. A run that the store lacks counts with the installed versions."""
    model_types = {spec.name: spec.model_type for spec in specs}
    installed_versions = get_library_versions()
    groups: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for (name, _), key in keys.items():
        is_stored = store.has_artifact(RUNS, key)
        run_versions = read_manifest(store.get_directory(RUNS, key))["versions"] if is_stored else installed_versions
        for library in TRAINING_LIBRARIES.get(model_types[name], CUSTOM_MODEL_LIBRARIES):
            if library in run_versions:
                groups[library][run_versions[library]].append(key)
    return groups


def validate_same_versions(store: Store, groups: RunsByVersion) -> None:
    """Raise AmlbaseError if any library has more than one version in `groups`."""
    for library, runs in groups.items():
        if len(runs) > 1:
            installed_version = get_library_versions().get(library)
            outdated_keys = [key for version, keys in runs.items() if version != installed_version for key in keys]
            raise AmlbaseError(
                f"This export would mix runs trained with {library} {' and '.join(sorted(runs))}. Set "
                f"mixed_versions=true to allow that, or retrain after moving these runs out of {store.root / RUNS}: "
                f"{' '.join(outdated_keys)}"
            )
