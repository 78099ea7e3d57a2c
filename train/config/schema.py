"""How a command's config dataclass maps to keys: their defaults, and parsing their values."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, ClassVar, TypeVar

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import convert_settings
from amlbase.models import MODELS
from amlbase.train.config.model_selection import ModelSections
from amlbase.train.config.model_specs import TARGET_KEY, get_default_settings


class CommandConfig:
    """The base of each command's config dataclass.

    A field is a key, and is required if it has no default. A field whose type is a dataclass is a group: its own
    fields are top-level keys, so that commands can share them.

    Attributes:
        config_groups: The default choice in each directory of conf/ that the command composes.
    """

    config_groups: ClassVar[Mapping[str, str]] = {}


class DatasetCommandConfig(CommandConfig):
    """The config of a command that loads a dataset, and so takes `dataset=` and `experiment=`."""

    config_groups: ClassVar[Mapping[str, str]] = {
        "dataset": "demo",
        "experiment": "none",
        "optional tuned": "${experiment}_${dataset}",
    }


class FileCommandConfig(CommandConfig):
    """The config of a command whose `dataset` keys only locate a file or say how to read it."""

    config_groups: ClassVar[Mapping[str, str]] = {"dataset": "file"}


ConfigT = TypeVar("ConfigT", bound=CommandConfig)


def iterate_key_fields(config_class: Any) -> Iterator[tuple[type, Field]]:
    """Yield the dataclass and the field of each top-level key of `config_class`, except the models' sections."""
    for entry in fields(config_class):
        if is_dataclass(entry.type):
            yield from iterate_key_fields(entry.type)
        elif entry.metadata.get("is_key", True):
            yield config_class, entry


def get_key_defaults(config_class: type[CommandConfig]) -> dict[str, Any]:
    """Return each top-level key of `config_class` with its default, which is None for a required key."""
    defaults = {entry.name: _get_default(entry) for _, entry in iterate_key_fields(config_class)}
    if _has_model_sections(config_class):
        defaults |= {model_type: get_default_settings(model_type) for model_type in MODELS}
    return defaults


def parse_config(
    command_name: str, config_class: type[ConfigT], values: Mapping[str, Any], user_keys: Iterable[str] = ()
) -> ConfigT:
    """Return `values` as a validated `config_class`.

    Args:
        command_name: The name that errors use.
        config_class: The command's config dataclass.
        values: The composed config. Keys that only an experiment set, and that the command lacks, are ignored.
        user_keys: The dotted keys that the user set. Each must be a key of the command.
    """
    _validate_user_keys(command_name, config_class, values, {key.partition(".")[0] for key in user_keys})
    return _parse_fields(command_name, config_class, values)


def _validate_user_keys(
    command_name: str, config_class: type[CommandConfig], values: Mapping[str, Any], user_keys: set[str]
) -> None:
    valid_keys = {*get_key_defaults(config_class), *({"experiment"} & config_class.config_groups.keys())}
    section_names = _get_model_sections(values).keys() if _has_model_sections(config_class) else set()
    if unknown_keys := user_keys - valid_keys - section_names:
        raise make_unknown_key_error(command_name, min(unknown_keys), valid_keys)
    for _, entry in iterate_key_fields(config_class):
        if entry.metadata.get("replaces") in user_keys and values[entry.name] is not None:
            raise AmlbaseError(f"Set either {entry.name} or {entry.metadata['replaces']}, not both")


def make_unknown_key_error(command_name: str, key: str, valid_keys: Iterable[str]) -> AmlbaseError:
    return AmlbaseError(f"{command_name} takes no key {key}. Its keys are {', '.join(sorted(valid_keys))}")


def _parse_fields(command_name: str, config_class: Any, values: Mapping[str, Any]) -> Any:
    arguments = {}
    for entry in fields(config_class):
        field_type: Any = entry.type
        if is_dataclass(field_type):
            arguments[entry.name] = _parse_fields(command_name, field_type, values)
        elif not entry.metadata.get("is_key", True):
            arguments[entry.name] = _get_model_sections(values)
        elif values[entry.name] is None and entry.default is entry.default_factory is MISSING:
            raise AmlbaseError(f"{command_name} needs {entry.name}=...; `amlbase {command_name} --help` has examples")
        else:
            arguments[entry.name] = convert_settings(field_type, values[entry.name], entry.name)
    return config_class(**arguments)


def _get_default(entry: Field) -> Any:
    if entry.default_factory is not MISSING:
        return entry.default_factory()
    return None if entry.default is MISSING else entry.default


def _has_model_sections(config_class: type[CommandConfig]) -> bool:
    return any(issubclass(owner, ModelSections) for owner, _ in iterate_key_fields(config_class))


def _get_model_sections(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: section
        for name, section in values.items()
        if name in MODELS or (isinstance(section, Mapping) and TARGET_KEY in section)
    }
