"""The base class of the built-in models, and the hints that they give beyond the public `Model` interface.

The functions accept any `Model`, and apply the default behavior to a custom one.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from amlbase.features.matrix import RowSelection
from amlbase.models.base import Model
from amlbase.models.data import Inputs
from amlbase.models.job import Job

ModelT = TypeVar("ModelT", bound=Model)


@dataclass(frozen=True)
class ModelTraits:
    """Hints for the scheduler, the ensemble and the export. The defaults apply to custom models.

    Attributes:
        is_booster: Whether `ensemble=mean` includes it.
        decides_typologies: Whether the other members of an ensemble are excluded from the typology vote.
        requires_requested_gpu: Whether `device=cuda` is an error if it cannot use the GPU. Otherwise it uses the CPU.
        has_slow_first_fit: Whether its first seed builds state that other fits wait for, and so should start first.
        supports_parallel_fit: Whether its seeds may fit concurrently in threads of one process.
        has_seed_in_file_names: Whether all seeds can save into one directory.
        paper_name: The variant's name in the papers, if the title differs or published results exist.
        departures: How it deviates from that paper, one sentence each.
    """

    is_booster: bool = False
    decides_typologies: bool = False
    requires_requested_gpu: bool = False
    has_slow_first_fit: bool = False
    supports_parallel_fit: bool = False
    has_seed_in_file_names: bool = False
    paper_name: str | None = None
    departures: Sequence[str] = ()


class BuiltInModel(Model):
    """A model whose run key covers `version` and its settings instead of a fingerprint of its code."""

    version: ClassVar[int] = 1  # increment it when a code change alters the model's results

    @property
    def traits(self) -> ModelTraits:
        """The hints for the scheduler, the ensemble and the export, which may depend on the settings."""
        return ModelTraits()

    @classmethod
    def predict_seeds(cls, fitted_models: Sequence[Self], data: Inputs, rows: slice) -> list[np.ndarray]:
        """Return `predict` of each fitted copy. A subclass overrides it to share work among them."""
        return [model.predict(data, rows) for model in iterate_freeing_memory(fitted_models)]

    @classmethod
    def predict_seed_typologies(
        cls, fitted_models: Sequence[Self], data: Inputs, rows: RowSelection
    ) -> Sequence[np.ndarray | None]:
        """Return `typologies` of each fitted copy. A subclass overrides it to share work among them."""
        return [model.typologies(data, rows) for model in iterate_freeing_memory(fitted_models)]


def get_traits(model: Model) -> ModelTraits:
    """Return the traits of a built-in `model`, or the default traits for a custom one."""
    return model.traits if isinstance(model, BuiltInModel) else ModelTraits()


def get_batch_predictor(model: Model) -> Any:
    """Return the class whose `predict_seeds` and `predict_seed_typologies` accept fitted copies of `model`."""
    return type(model) if isinstance(model, BuiltInModel) else BuiltInModel


def get_weights_directory(model: Model, root_directory: Path) -> Path:
    """Return the directory for `save` and `load` of `model`. `root_directory` holds all seeds of the model."""
    return root_directory if get_traits(model).has_seed_in_file_names else root_directory / f"seed_{model.job.seed}"


def copy_for_job(template: ModelT, job: Job) -> ModelT:
    """Return a deep copy of the unfitted `template` that runs as `job`."""
    model = copy.deepcopy(template)
    model.job = job
    return model


def iterate_freeing_memory(models: Sequence[ModelT]) -> Iterator[ModelT]:
    """Yield `models`, calling `free_memory` on each before the next. The last model keeps its cache."""
    for index, model in enumerate(models):
        if index > 0:
            models[index - 1].free_memory()
        yield model
