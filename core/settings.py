"""Nested settings: merging and comparing them, and validating them against a dataclass."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from amlbase.core.errors import AmlbaseError

PositiveInt = Annotated[int, msgspec.Meta(ge=1)]
NonNegativeInt = Annotated[int, msgspec.Meta(ge=0)]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]
T = TypeVar("T")


def convert_settings(target_type: type[T], values: Any, key: str = "") -> T:
    """Return the JSON-like `values` as `target_type`, such as a dataclass, with every annotation enforced.

    Raises:
        AmlbaseError: For an unknown key, a wrong type or a value out of range. It names the dotted key below `key`.
    """
    if is_dataclass(target_type) and isinstance(values, Mapping):
        field_types: dict[str, Any] = {entry.name: entry.type for entry in fields(target_type)}
        prefix = f"{key}." if key else ""
        if unknown_keys := values.keys() - field_types.keys():
            raise AmlbaseError(f"There is no key {prefix}{min(unknown_keys)}. Valid keys are {', '.join(field_types)}")
        return target_type(
            **{name: convert_settings(field_types[name], value, prefix + name) for name, value in values.items()}
        )
    if get_origin(target_type) is Literal and values not in get_args(target_type):
        raise AmlbaseError(f"{key}={values} is not one of {', '.join(get_args(target_type))}")
    try:
        return msgspec.convert(values, target_type)
    except msgspec.ValidationError as error:
        raise AmlbaseError(f"{key}={values}: {str(error).replace('`', '').partition(' - at $')[0]}") from error


def merge_settings(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with `overrides` applied. Nested mappings are merged, and the key "a.b" means `b` within `a`."""
    merged = dict(base)
    for dotted_key, override in overrides.items():
        key, _, nested_key = dotted_key.partition(".")
        value = {nested_key: override} if nested_key else override
        is_nested = isinstance(value, Mapping) and (isinstance(merged.get(key), Mapping) or bool(nested_key))
        merged[key] = merge_settings(merged.get(key) or {}, value) if is_nested else value
    return merged


def flatten_settings(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of nested mappings by dotted key. An empty mapping counts as a value."""
    flat_settings: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            flat_settings |= flatten_settings(value, f"{prefix}{key}.")
        else:
            flat_settings[f"{prefix}{key}"] = value
    return flat_settings


def diff_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `settings` that differ from `defaults`, by dotted key. An absent default counts as None."""
    flat_defaults = flatten_settings(defaults)
    return {
        key: value
        for key, value in flatten_settings(settings).items()
        if value != flat_defaults.get(key) and not isinstance(value, Mapping)
    }
