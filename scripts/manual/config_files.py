"""The sections on the experiments and the dataset keys, whose meanings are the comments of the files in conf/."""

import re
from dataclasses import fields
from importlib.resources import files
from itertools import takewhile
from typing import Any

import yaml

from amlbase.core.settings import flatten_settings
from amlbase.ledger.schema import SETTING_CHOICES, ReadSchema
from amlbase.train.config.compose import CONFIG_PACKAGE
from amlbase.train.config.schema import DatasetCommandConfig
from manual.markdown import KEY_TABLE_HEADER, format_names, format_paragraph, format_table, format_type, format_value

# A key, whose comment is on the lines directly above it or at the end of its line.
COMMENTED_KEY = re.compile(
    r"(?P<above>(?:^ *# .*\n)*)^(?P<indent> *)(?P<name>\w+):[^#\n]*(?:# (?P<inline>.*))?", re.MULTILINE
)
# The keys whose type neither `ReadSchema` nor their default gives, by file and key.
DATASET_KEY_TYPES = {("file", "columns.date"): str | list[str], ("hi_small", "accounts"): bool | str}
AMLWORLD_EXAMPLE = "hi_small"  # the other AMLworld files differ only in `name`


def build_experiment_blocks() -> list[str]:
    """Return the section that describes each file of conf/experiment/ by its leading comment."""
    rows = [[f"`{name}`", _get_leading_comment(text)] for name, text in _read_group("experiment").items()]
    default = DatasetCommandConfig.config_groups["experiment"]
    introduction = (
        f"`experiment=NAME` applies the keys of `conf/experiment/NAME.yaml`, and the default is `{default}`. Keys on "
        "the command line take precedence. The defaults on this page are those without an experiment."
    )
    return ["## Experiments", format_paragraph(introduction), format_table(("Name", "Meaning"), rows)]


def build_dataset_blocks() -> list[str]:
    """Return a section each for the keys of a file, the demo dataset and the AMLworld downloads."""
    texts = _read_group("dataset")
    amlworld_names = [name for name, text in texts.items() if yaml.safe_load(text)["source"] == "amlworld"]
    introductions = {
        "file": (
            "[Files](files.md) lists the accepted formats. For `predict` and `cases`, a key that is not set has the "
            "value that the model was trained with."
        ),
        "demo": "The generated [demo dataset](protocol.md#the-demo-dataset).",
        AMLWORLD_EXAMPLE: f"The keys of the AMLworld downloads: {format_names(amlworld_names)}.",
    }
    blocks = ["## Dataset keys"]
    for name, introduction in introductions.items():
        table = format_table(KEY_TABLE_HEADER, _build_dataset_rows(name, texts[name]))
        blocks += [f"### `dataset={name}`", format_paragraph(introduction), table]
    return blocks


def _read_group(group: str) -> dict[str, str]:
    """Return the text of each file in the directory `group` of conf/, by name in alphabetical order."""
    paths = sorted(files(CONFIG_PACKAGE).joinpath(group).iterdir(), key=lambda path: path.name)
    return {path.name.removesuffix(".yaml"): path.read_text("utf-8") for path in paths}


def _get_leading_comment(text: str) -> str:
    lines = takewhile(lambda line: line.startswith("#"), text.splitlines())
    return " ".join(line.removeprefix("# ") for line in lines if not line.startswith("# @package"))


def _build_dataset_rows(dataset: str, text: str) -> list[list[str]]:
    values = flatten_settings(yaml.safe_load(text))
    schema_defaults = vars(ReadSchema())  # the reader applies these to a key that is null
    rows = []
    for key, meaning in _parse_key_comments(text).items():
        if not meaning:
            raise LookupError(f"The key {key} has no comment in conf/dataset/{dataset}.yaml")
        if key in values:
            default = schema_defaults.get(key) if values[key] is None else values[key]
            rows.append([f"`dataset.{key}`", _format_key_type(dataset, key, default), format_value(default), meaning])
        else:
            rows.append([f"`dataset.{key}`", format_type(dict), "", meaning])
    return rows


def _parse_key_comments(text: str) -> dict[str, str]:
    """Return the comment of each dotted key of a YAML file that has at most two levels."""
    comments = {}
    parent_name = ""
    for match in COMMENTED_KEY.finditer(text):
        if not match["indent"]:
            parent_name = match["name"]
        key = f"{parent_name}.{match['name']}" if match["indent"] else match["name"]
        comments[key] = match["inline"] or " ".join(line.lstrip("# ") for line in match["above"].splitlines())
    return comments


def _format_key_type(dataset: str, key: str, default: Any) -> str:
    if key in SETTING_CHOICES:
        return format_names(SETTING_CHOICES[key])
    schema_types = {schema_field.name: schema_field.type for schema_field in fields(ReadSchema)}
    default_type = str if default is None else type(default)
    return format_type(DATASET_KEY_TYPES.get((dataset, key)) or schema_types.get(key, default_type))
