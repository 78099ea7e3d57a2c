"""The base class of every architecture's torch module: the methods that `NetworkTrainer` calls."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from amlbase.models.data import Inputs, TrainingData
from amlbase.models.graph_tensors.indexing import Lookup
from amlbase.models.graph_tensors.inputs import InputScaler, InputTable, RawInputs
from amlbase.models.job import Job

TopologyT = TypeVar("TopologyT")


class AttributedGraph(NamedTuple, Generic[TopologyT]):
    """A graph's structure, in the form that its architecture chooses, and the standardized inputs of every row."""

    topology: TopologyT
    inputs: InputTable


class Network(nn.Module, ABC):
    """A module that computes a readout vector for each requested row. Its `classifier` maps that to two logits.

    Submodule and buffer names are `state_dict` keys in saved weights, and the order in which submodules are
    constructed determines their random initial values.

    Attributes:
        weights_file_name: The name of a seed's weight file, as a format string.
        max_encoded_row_count: The maximum number of rows that one call of `encode_rows` receives.
        typology_reads_inputs: Whether the typology classifier reads the standardized inputs instead of the readout.
        settings: The architecture's `NetworkModel`.
        mean: The mean of each input over the training rows.
        spread: Their standard deviation.
    """

    weights_file_name: ClassVar[str] = "seed_{seed}.pt"
    max_encoded_row_count: ClassVar[int] = 1 << 31
    typology_reads_inputs: ClassVar[bool] = False

    classifier: nn.Module
    mean: Tensor
    spread: Tensor

    def __init__(self, settings: Any, input_count: int) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("mean", torch.zeros(input_count))
        self.register_buffer("spread", torch.ones(input_count))

    @staticmethod
    @abstractmethod
    def build_graph(settings: Any, data: Inputs, graph_stop: int, job: Job) -> tuple[Any, RawInputs]:
        """Return the topology and the unscaled inputs for scoring rows before `graph_stop`, on the job's device.

        It is static because the inputs determine the constructor's `input_count`. It is called often, so it must
        cache its result in `job.shared`, which also shares it among the seeds.
        """

    @abstractmethod
    def forward(self, graph: AttributedGraph, rows: Tensor) -> Tensor:
        """Return the readout of a batch of `rows`, with shape (row_count, readout_width)."""

    @abstractmethod
    def encode_rows(self, graph: AttributedGraph, rows: Tensor) -> Lookup:
        """Return a lookup equal to `forward` on subsets of many `rows`. Compute the states that it needs in blocks."""

    @abstractmethod
    def get_readout_names(self, input_names: list[str]) -> list[str]:
        """Return a name for each readout column. Contributions are summed over the columns of one name."""

    @staticmethod
    def get_initialization_seed(settings: Any, job: Job) -> int:
        """Return the seed of the random initial weights and of `prepare_training`."""
        return job.seed

    def prepare_training(self, graph: AttributedGraph, data: TrainingData, job: Job) -> None:
        """Adapt the new network to the training `graph`. Called once, before supervised training."""

    def save_extra_files(self, directory: Path) -> None:
        """Write the files that accompany the weight file."""

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def get_scaler(self) -> InputScaler:
        """Return the input statistics from the buffers `mean` and `spread`."""
        return InputScaler(mean=tuple(self.mean.tolist()), std=tuple(self.spread.tolist()))

    def set_scaler(self, scaler: InputScaler) -> None:
        """Copy `scaler` into the buffers, so that it is saved with the weights."""
        self.mean.copy_(torch.tensor(scaler.mean))
        self.spread.copy_(torch.tensor(scaler.std))

    def get_host_state(self) -> dict[str, Tensor]:
        """Return the `state_dict` with its tensors on the CPU."""
        return {name: value.cpu() for name, value in self.state_dict().items()}


def build_mlp(input_count: int, width: int) -> nn.Sequential:
    """Return two linear layers of `width` outputs with a ReLU between them."""
    return nn.Sequential(nn.Linear(input_count, width), nn.ReLU(inplace=True), nn.Linear(width, width))
