"""The section on the built-in models' keys. Models with a common base dataclass share a table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, NamedTuple

from amlbase.models import MODELS
from amlbase.train.config.model_specs import create_built_in_model
from manual.docstrings import get_field_meaning
from manual.markdown import format_names, format_paragraph, format_table, format_type, format_value

INTRODUCTION = (
    "Prefix each key with the model's name, as in `xgboost.rounds=200` or `pna.schedule.epochs=20`. The column of a "
    "model has its default, and is empty if the model lacks the key. `params` accepts any parameter of the boosting "
    "library, and one without a default here needs a `+`, as in `+xgboost.params.gamma=1`. "
    "[Models](models.md) describes the methods."
)


class ModelKey(NamedTuple):
    """A dotted key of one model. The default of a key that holds a library's parameters is a dict."""

    name: str
    annotation: Any
    default: Any
    meaning: str


def build_model_blocks() -> list[str]:
    """Return, for each group of models, a table of its keys and a table of its libraries' parameters."""
    blocks = ["## Model keys", format_paragraph(INTRODUCTION)]
    for model_names in _group_model_names():
        keys_by_model = [list(_iterate_keys(create_built_in_model(name))) for name in model_names]
        model_headings = [f"`{name}`" for name in model_names]
        blocks += [
            f"### {format_names(model_names)}",
            format_table(("Key", "Type", *model_headings, "Meaning"), _build_key_rows(keys_by_model)),
            format_table(("Library parameter", *model_headings), _build_parameter_rows(keys_by_model)),
        ]
    return blocks


def _group_model_names() -> list[list[str]]:
    names_by_base: dict[type, list[str]] = {}
    for name, model_class in MODELS.items():
        base_dataclass = next(filter(is_dataclass, reversed(model_class.__mro__)))
        names_by_base.setdefault(base_dataclass, []).append(name)
    return list(names_by_base.values())


def _iterate_keys(settings: Any, prefix: str = "") -> Iterator[ModelKey]:
    for settings_field in fields(settings):
        name = settings_field.name
        value = getattr(settings, name)
        if is_dataclass(value):
            yield from _iterate_keys(value, f"{prefix}{name}.")
        else:
            yield ModelKey(prefix + name, settings_field.type, value, get_field_meaning(type(settings), name))


def _build_key_rows(keys_by_model: Sequence[Sequence[ModelKey]]) -> list[list[str]]:
    """Return a row per key. A name whose type or meaning differs between the models gets a row for each variant."""
    default_cells: dict[tuple[str, str, str], list[str]] = {}
    for model_index, keys in enumerate(keys_by_model):
        for key in keys:
            cells = default_cells.setdefault(
                (key.name, format_type(key.annotation), key.meaning), [""] * len(keys_by_model)
            )
            cells[model_index] = "below" if isinstance(key.default, Mapping) else format_value(key.default)
    return [[f"`{name}`", type_text, *cells, meaning] for (name, type_text, meaning), cells in default_cells.items()]


def _build_parameter_rows(keys_by_model: Sequence[Sequence[ModelKey]]) -> list[list[str]]:
    default_cells: dict[str, list[str]] = {}
    for model_index, keys in enumerate(keys_by_model):
        for key in keys:
            parameters = key.default if isinstance(key.default, Mapping) else {}
            for name, value in parameters.items():
                cells = default_cells.setdefault(f"{key.name}.{name}", [""] * len(keys_by_model))
                cells[model_index] = format_value(value)
    return [[f"`{name}`", *cells] for name, cells in sorted(default_cells.items())]
