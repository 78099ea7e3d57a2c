"""The config keys that select models and seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import msgspec

from amlbase.core.errors import AmlbaseError
from amlbase.train.config.model_specs import ModelSpec, parse_model_specs

DEFAULT_MODELS = ("lightgbm", "xgboost")
DEFAULT_SEEDS = (42, 123, 456, 789, 1011)
Seed = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


@dataclass(frozen=True)
class ModelSections:
    """A group of keys that also takes one section of settings per model, such as `xgboost.rounds`.

    `sections` is not a key: it holds the built-in models' sections and those that have a `_target_`.
    """

    sections: Mapping[str, Any] = field(default_factory=dict, metadata={"is_key": False})


@dataclass(frozen=True)
class SingleModelSelection(ModelSections):
    """One model and one seed.

    Attributes:
        model: A built-in model, or the name of a section with a `_target_`.
        seed: The random seed.
    """

    model: Any = DEFAULT_MODELS[0]
    seed: Seed = DEFAULT_SEEDS[0]

    @cached_property
    def spec(self) -> ModelSpec:
        return parse_model_specs([self.model], self.sections)[0]


@dataclass(frozen=True)
class ModelSelection(ModelSections):
    """Several models, each with every seed.

    Attributes:
        models: Built-in models, or names of sections with a `_target_`.
        model: Short for a `models` list of one.
        seeds: The random seeds.
        seed: Short for a `seeds` list of one.
    """

    models: Any = field(default_factory=lambda: list(DEFAULT_MODELS))
    model: Any = field(default=None, metadata={"replaces": "models"})
    seeds: list[Seed] = field(default_factory=lambda: list(DEFAULT_SEEDS))
    seed: Seed | None = field(default=None, metadata={"replaces": "seeds"})

    def __post_init__(self) -> None:
        seeds = self.selected_seeds
        if not seeds or len(set(seeds)) < len(seeds):
            raise AmlbaseError(f"seeds={seeds} must be non-empty and have no duplicates")

    @cached_property
    def specs(self) -> list[ModelSpec]:
        return parse_model_specs(self.models if self.model is None else [self.model], self.sections)

    @property
    def selected_seeds(self) -> list[int]:
        return self.seeds if self.seed is None else [self.seed]
