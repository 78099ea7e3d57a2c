"""The settings of GCPAL."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import msgspec

from amlbase.core.settings import NonNegativeInt, PositiveFloat, PositiveInt
from amlbase.models.built_in import ModelTraits
from amlbase.models.gnn.model import DropoutRate, NetworkModel
from amlbase.models.gnn.schedule import TrainingSchedule


@dataclass
class PretrainingSettings:
    """Contrastive pre-training of the encoder, which uses no labels.

    Attributes:
        steps: The number of optimizer steps. 0 disables pre-training.
        rows_per_step: The number of rows drawn for each step, before duplicates are removed.
        rows: The maximum size of the random sample of rows from which batches and nearest neighbors are taken.
        learning_rate: Adam's constant learning rate.
        temperature: The temperature of the contrastive loss.
        link_dropout: The probability that an augmented view drops an edge of the line graph.
        column_dropout: The probability that an augmented view sets an input column to zero.
        nearest: The number of neighbors per row in the k-nearest-neighbor view.
        seed: The seed of the initial weights and of pre-training. All seeds of a run share the result.
    """

    steps: NonNegativeInt = 200
    rows_per_step: Annotated[int, msgspec.Meta(ge=2)] = 1024
    rows: Annotated[int, msgspec.Meta(ge=2)] = 1 << 18
    learning_rate: PositiveFloat = 0.001
    temperature: PositiveFloat = 0.5
    link_dropout: DropoutRate = 0.3
    column_dropout: DropoutRate = 0.1
    nearest: Annotated[int, msgspec.Meta(ge=1, le=64)] = 5
    seed: NonNegativeInt = 42


@dataclass
class Gcpal(NetworkModel):
    """A GIN on the line graph, which has a node per row. It is pre-trained once for all seeds, then fine-tuned.

    Attributes:
        reach: The neighborhood radius: the maximum distance between two rows in an account's transaction list at which
            the line graph connects them.
        log_inputs: Whether features are transformed by a signed logarithm before they are standardized.
        all_statistics: Whether the inputs include GFP's statistics of time, and the variance, skew and kurtosis of
            amounts. The network overfits them.
        recurrence: Under `view=past`, whether the inputs include if and how long ago the payer last paid, the payee was
            last paid and the pair last transacted.
        edge_attributes: Whether the inputs include the edge attributes of the default PNA, except for the time.
        role_sums: Whether the classifier also reads the neighbors' states, summed separately by the account that
            they share with the row and by their direction. It needs two layers or more.
        initial_eps: The initial value of GIN's learned epsilon. A row's own state has the weight 1 + epsilon, and each
            neighbor's has 1.
        pretraining: The settings of contrastive pre-training.
    """

    network_class = "amlbase.models.gnn.gcpal.network:GcpalNetwork"
    title = "GCPAL"

    width: PositiveInt = 128
    layers: PositiveInt = 2
    dropout: DropoutRate = 0.1
    schedule: TrainingSchedule = field(
        default_factory=lambda: TrainingSchedule(
            epochs=12,
            patience=4,
            batch_size=512,
            draws_per_illicit_row=4.0,
            min_steps=60,
            learning_rate=0.003,
            illicit_weight=5.0,
        )
    )
    reach: Annotated[int, msgspec.Meta(ge=1, le=32)] = 10
    log_inputs: bool = True
    all_statistics: bool = False
    recurrence: bool = True
    edge_attributes: bool = True
    role_sums: bool = True
    initial_eps: Annotated[float, msgspec.Meta(ge=0, le=1_000)] = 30.0
    pretraining: PretrainingSettings = field(default_factory=PretrainingSettings)

    @property
    def has_role_sums(self) -> bool:
        return self.role_sums and self.layers > 1

    @property
    def traits(self) -> ModelTraits:
        departures = [
            "It follows AMLworld-Compact's interpretation of the paper, on batches that oversample illicit rows and "
            "hard negatives"
        ]
        if self.recurrence:
            departures.append("Under view=past its inputs include the recency of both accounts and of their pair")
        if self.edge_attributes:
            departures.append("Its inputs include port numbers, counts of the pair's rows and a one-hot format")
        if self.has_role_sums:
            departures.append("Its classifier also reads the neighbors' states, summed by shared account and direction")
        if self.initial_eps:
            departures.append(f"GIN's epsilon starts at {self.initial_eps:g}, not at 0")
        if not self.all_statistics:
            departures.append("It reads neither GFP's time statistics nor the higher moments of amounts")
        return replace(super().traits, departures=departures)

    def bytes_per_row(self, column_count: int) -> int:
        return 200 + 32 * self.reach + 2 * column_count
