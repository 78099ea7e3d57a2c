"""The base class that gives every architecture the `Model` interface. It imports torch only on first use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec
import numpy as np

from amlbase.core.backend import get_cuda_unavailable_reason
from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import PositiveInt
from amlbase.features.matrix import ColumnBlock, Matrix, RowSelection
from amlbase.models.base import Domain, Range, SearchSpace
from amlbase.models.boosting.lightgbm_adapter import LightGbmAdapter
from amlbase.models.boosting.typology import TypologyClassifier, TypologySettings
from amlbase.models.built_in import BuiltInModel, ModelTraits
from amlbase.models.data import Inputs, TrainingData
from amlbase.models.gnn.schedule import TrainingSchedule
from amlbase.models.job import import_openmp_library

if TYPE_CHECKING:
    from amlbase.models.gnn.trainer import NetworkTrainer

DropoutRate = Annotated[float, msgspec.Meta(ge=0, le=0.99)]


@dataclass
class NetworkModel(BuiltInModel):
    """The settings of a network. A subclass gives these fields defaults, adds more, and sets `network_class`.

    Attributes:
        width: The number of channels in each hidden state.
        layers: The number of message-passing layers.
        dropout: The rate of the network's dropout layers during training.
        schedule: The settings of supervised training.
        typology: The settings of the LightGBM classifier that predicts each row's typology.
    """

    network_class: ClassVar[str]  # "module:Class" of its `Network`; a string, because that module imports torch
    version = 3

    width: PositiveInt
    layers: PositiveInt
    dropout: DropoutRate
    schedule: TrainingSchedule
    typology: TypologySettings = field(default_factory=TypologySettings)

    @cached_property
    def trainer(self) -> "NetworkTrainer":
        """The trainer that holds this seed's network."""
        self._import_torch()
        from amlbase.models.gnn.trainer import NetworkTrainer

        return NetworkTrainer(resolve_name(self.network_class), self, self.job)

    @cached_property
    def typology_classifier(self) -> TypologyClassifier:
        return TypologyClassifier(LightGbmAdapter(), self.typology, self.job)

    @property
    def traits(self) -> ModelTraits:
        return ModelTraits(requires_requested_gpu=True, has_seed_in_file_names=True)

    def search_space(self) -> SearchSpace:
        """Return domains around the configured settings, which are also the first trial."""
        learning_rate = float(self.schedule.learning_rate)
        illicit_weight = float(self.schedule.illicit_weight)
        domains: dict[str, Domain] = {
            "width": [self.width, 2 * self.width],
            "dropout": Range(0.0, max(0.4, float(self.dropout))),
            "schedule.learning_rate": Range(learning_rate / 5, learning_rate * 3, log=True),
            "schedule.illicit_weight": Range(illicit_weight / 4, illicit_weight * 2, log=True),
        }
        return SearchSpace(domains, first_trials=[(self.width, self.dropout, learning_rate, illicit_weight)])

    def check(self) -> None:
        self._import_torch()
        LightGbmAdapter().validate_params(self.typology.params, f"{type(self).__name__.lower()}.typology.params")

    def why_no_gpu(self) -> str | None:
        # Graph construction and aggregation are amlbase kernels, so a CUDA build of torch is not sufficient.
        if reason := get_cuda_unavailable_reason():
            return reason
        return None if self._import_torch().cuda.is_available() else "torch has no usable CUDA device"

    def fit(self, data: TrainingData) -> None:
        with self._use_trainer() as trainer:
            trainer.fit(data)

    def predict(self, data: Inputs, rows: slice) -> np.ndarray:
        with self._use_trainer() as trainer:
            return trainer.predict_probabilities(data, rows.stop, rows)

    def fit_typologies(self, data: TrainingData) -> None:
        def compute_inputs(rows: np.ndarray) -> np.ndarray:
            with self._use_trainer() as trainer:
                return np.concatenate(list(trainer.iterate_typology_inputs(data, len(data.labels), rows)))

        self.typology_classifier.fit(compute_inputs, data.training_labels)

    def typologies(self, data: Inputs, rows: RowSelection) -> np.ndarray | None:
        if self.typology_classifier.fitted_booster is None:
            return None
        graph_stop = rows.stop if isinstance(rows, slice) else len(data)
        with self._use_trainer() as trainer:
            predictions = [
                self.typology_classifier.predict(Matrix((ColumnBlock((), block),)), slice(0, len(block)))
                for block in trainer.iterate_typology_inputs(data, graph_stop, rows)
                if len(block)
            ]
        return np.concatenate([np.zeros(0, np.int8), *predictions])

    def contributions(self, data: Inputs, rows: np.ndarray) -> dict[str, np.ndarray]:
        with self._use_trainer() as trainer:
            return trainer.compute_contributions(data, rows)

    def save(self, directory: Path) -> None:
        with self._use_trainer() as trainer:
            trainer.save(directory, self.validation)
        self.typology_classifier.save(directory)

    def load(self, directory: Path) -> None:
        with self._use_trainer() as trainer:
            trainer.load(directory)
        self.typology_classifier.load(directory)

    def free_memory(self) -> None:
        self.trainer.free_memory()

    @contextmanager
    def _use_trainer(self) -> Iterator["NetworkTrainer"]:
        """Yield the trainer with the job's thread count set, and restore torch's global state afterwards."""
        self._import_torch()
        from amlbase.models.gnn.runtime import isolate_torch_state

        with isolate_torch_state(self.job.device, self.job.threads):
            yield self.trainer

    def _import_torch(self) -> ModuleType:
        if not (find_spec("torch") and find_spec("torch_geometric")):
            raise AmlbaseError(f"{self.title} requires torch and torch_geometric. Install amlbase with its gnn extra")
        return import_openmp_library("torch")
