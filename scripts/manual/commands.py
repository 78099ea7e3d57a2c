"""The sections on the commands and on the groups of keys that they share."""

import inspect
from dataclasses import MISSING, Field
from typing import Any

from amlbase.train.cli.registry import COMMANDS
from amlbase.train.config.model_selection import ModelSections, ModelSelection, SingleModelSelection
from amlbase.train.config.schema import get_key_defaults, iterate_key_fields
from amlbase.train.config.settings import ComputeSettings, DataSettings, ExportSettings, FitSettings
from manual.docstrings import get_field_meaning, get_summary
from manual.markdown import (
    KEY_TABLE_HEADER,
    format_paragraph,
    format_section_link,
    format_table,
    format_type,
    format_value,
)

SHARED_GROUP_HEADINGS = {
    ComputeSettings: "Compute keys",
    DataSettings: "Data keys",
    ModelSelection: "Model selection keys",
    SingleModelSelection: "Single-model keys",
    FitSettings: "Training keys",
    ExportSettings: "Export keys",
}
# The keys whose annotation is `Any`, because Python callers may pass objects, or does not describe their syntax.
TYPE_DESCRIPTIONS = {
    "cuts": "list of two numbers or dates",
    "dataset": "string, with [nested keys](#dataset-keys)",
    "features": "string or list of string",
    "gfp": "[nested keys](#gfp-keys)",
    "history": "string or list of string",
    "input": "string",
    "model": "string",
    "models": "list of string",
    "trust": "list of string",
}

KeyRowsByGroup = dict[type, list[list[str]]]


def build_command_blocks() -> list[str]:
    """Return a section per command with the keys that only it has, and then a section per shared group."""
    blocks = ["## Commands"]
    shared_rows: KeyRowsByGroup = {}
    for name, command in COMMANDS.items():
        config_class = command.import_config_class()
        rows_by_group = _build_key_rows(config_class)
        command_rows = rows_by_group.pop(config_class, [])
        shared_rows |= rows_by_group
        links = [format_section_link(SHARED_GROUP_HEADINGS[group]) for group in rows_by_group]
        if any(issubclass(group, ModelSections) for group in rows_by_group):
            links.append(format_section_link("Model keys"))
        if "experiment" in config_class.config_groups:
            links.append("[`experiment`](#experiments)")
        shared_text = f" Shared keys: {', '.join(links)}." if links else ""
        blocks += [f"### `amlbase {name}`", format_paragraph(command.description + shared_text)]
        if command_rows:
            blocks.append(format_table(KEY_TABLE_HEADER, command_rows))

    blocks.append("## Shared keys")
    for group, heading in SHARED_GROUP_HEADINGS.items():
        blocks += [
            f"### {heading}",
            format_paragraph(get_summary(group)),
            format_table(KEY_TABLE_HEADER, shared_rows[group]),
        ]
    return blocks


def _build_key_rows(config_class: Any) -> KeyRowsByGroup:
    """Return a table row for each key of `config_class`, by the dataclass that declares the key."""
    defaults = get_key_defaults(config_class) | config_class.config_groups
    rows_by_group: KeyRowsByGroup = {}
    for owner, key_field in iterate_key_fields(config_class):
        key = key_field.name
        group = next(base for base in owner.__mro__ if key in inspect.get_annotations(base))
        is_required = _has_no_default(key_field) and key not in config_class.config_groups
        default_text = "" if isinstance(defaults[key], dict) else format_value(defaults[key])  # nested keys have rows
        row = [
            f"`{key}`",
            TYPE_DESCRIPTIONS.get(key) or format_type(key_field.type),
            "required" if is_required else default_text,
            get_field_meaning(owner, key),
        ]
        rows_by_group.setdefault(group, []).append(row)
    return rows_by_group


def _has_no_default(key_field: Field) -> bool:
    return key_field.default is MISSING and key_field.default_factory is MISSING
