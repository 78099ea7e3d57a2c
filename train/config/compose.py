"""Composing a command's config with Hydra, from its dataclass, the files of conf/ and the user's overrides."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import merge_settings
from amlbase.train.config.schema import CommandConfig, get_key_defaults

CONFIG_PACKAGE = "amlbase.conf"
HYDRA_VERSION_BASE = "1.3"
SELECTABLE_GROUPS = ("dataset", "experiment")  # directories of conf/


def register_config(command_name: str, config_class: type[CommandConfig]) -> str:
    """Add the command's defaults to Hydra's config store, and return that config's name."""
    from hydra.core.config_store import ConfigStore

    config_name = f"amlbase_{command_name}"
    groups = [{group: choice} for group, choice in config_class.config_groups.items()]
    defaults = {key: value for key, value in get_key_defaults(config_class).items() if key not in SELECTABLE_GROUPS}
    ConfigStore.instance().store(config_name, {"defaults": ["config", "_self_", *groups], **defaults})
    return config_name


def compose_config(config_name: str, overrides: list[str]) -> tuple[Any, Any]:
    """Return the job's config and Hydra's own, for `overrides` in the command line's syntax."""
    from hydra import compose, initialize_config_module
    from omegaconf import open_dict

    with _suspend_caller_hydra(), initialize_config_module(CONFIG_PACKAGE, version_base=HYDRA_VERSION_BASE):
        config = compose(config_name, overrides, return_hydra_config=True)
    with open_dict(config):
        return config, config.pop("hydra")


def compose_values(
    command_name: str, config_class: type[CommandConfig], overrides: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the command's config values with `overrides`, which may hold any Python object."""
    from hydra.errors import HydraException
    from omegaconf import OmegaConf

    choices = {group: overrides[group] for group in SELECTABLE_GROUPS if isinstance(overrides.get(group), str)}
    try:
        config_name = register_config(command_name, config_class)
        config, _ = compose_config(config_name, [f"{group}='{choice}'" for group, choice in choices.items()])
    except HydraException as error:
        raise AmlbaseError(format_hydra_error(error)) from error
    values: Any = OmegaConf.to_container(config, resolve=True)
    return merge_settings(
        values, {key: _to_config_value(value) for key, value in overrides.items() if key not in choices}
    )


def format_hydra_error(error: Exception) -> str:
    """Return Hydra's message on one line, without its search path and its advice."""
    message = str(error)
    for suffix_start in ("Config search path:", "To append to your config", "See https://hydra.cc"):
        message = message.partition(suffix_start)[0]
    return " ".join(message.split())


@contextmanager
def _suspend_caller_hydra() -> Iterator[None]:
    """Hydra's state is process-wide and cannot be nested, and the caller may be a Hydra app."""
    from hydra.core.global_hydra import GlobalHydra
    from hydra.version import VersionBase

    caller_hydra = GlobalHydra.instance().hydra
    caller_version_base = VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = caller_hydra
        VersionBase.instance().version_base = caller_version_base


def _to_config_value(value: Any) -> Any:
    """Convert `value` to the strings, numbers, lists and dicts of a command line. Tables and models are unchanged."""
    if isinstance(value, date):  # also a datetime
        return value.isoformat()
    if isinstance(value, timedelta):
        return round(value.total_seconds())
    if hasattr(value, "tolist") and getattr(value, "ndim", 2) < 2:  # NumPy's scalars and vectors, and pandas' Index
        return _to_config_value(value.tolist())
    if isinstance(value, Mapping):
        return {key: _to_config_value(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_to_config_value(item) for item in value]
    return str(value) if isinstance(value, Path) else value
