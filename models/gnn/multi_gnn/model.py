"""The settings of PNA and GIN, and the names that the papers give their variants."""

from dataclasses import dataclass, field
from typing import ClassVar

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import PositiveInt
from amlbase.models.gnn.account_model import NO_EGO_IDS, AccountGraphModel
from amlbase.models.gnn.model import DropoutRate
from amlbase.models.gnn.schedule import TrainingSchedule


def _create_schedule(learning_rate: float, illicit_weight: float) -> TrainingSchedule:
    return TrainingSchedule(
        epochs=10,
        patience=4,
        batch_size=256,
        draws_per_illicit_row=6.0,
        min_steps=50,
        learning_rate=learning_rate,
        illicit_weight=illicit_weight,
    )


@dataclass
class MultiGnnModel(AccountGraphModel):
    """The options of IBM's Multi-GNN. The defaults are those of its GIN.

    Attributes:
        edge_updates: Whether each layer also updates the edge states.
        mega: Whether parallel edges are pooled before a node aggregates them, as in MEGA-GNN.
    """

    network_class = "amlbase.models.gnn.multi_gnn.network:MultiGnnNetwork"
    convolution_name: ClassVar[str]

    width: PositiveInt = 66
    layers: PositiveInt = 2
    dropout: DropoutRate = 0.10528
    schedule: TrainingSchedule = field(
        default_factory=lambda: _create_schedule(learning_rate=0.0062, illicit_weight=6.275)
    )
    edge_updates: bool = False
    mega: bool = False

    @property
    def variant_name(self) -> str:
        if self.mega:
            prefix = "MEGA-"
            suffixes = {"-noEU": not self.edge_updates, "-noReverse": not self.reverse, "+Ports": self.ports}
        elif self.reverse and self.ports:
            prefix = "Multi-"
            suffixes = {"+EU": self.edge_updates}
        else:
            prefix = ""
            suffixes = {"+EU": self.edge_updates, "+Reverse": self.reverse, "+Ports": self.ports}
        return prefix + self.convolution_name + "".join(suffix for suffix, applies in suffixes.items() if applies)

    @property
    def title(self) -> str:
        return self.variant_name

    def list_variant_departures(self) -> list[str]:
        return [NO_EGO_IDS] if self.mega or (self.reverse and self.ports) else []

    @property
    def pools_parallel_edges(self) -> bool:
        return self.mega


@dataclass
class Gin(MultiGnnModel):
    """The graph isomorphism network with edge attributes (GINE), which sums its messages."""

    convolution_name = "GIN"


@dataclass
class Pna(MultiGnnModel):
    """Principal neighborhood aggregation. The defaults are the papers' Multi-PNA+EU.

    Attributes:
        towers: The number of PNA towers, each of which computes an equal part of a layer's output. It must divide
            `width`.
    """

    convolution_name = "PNA"

    width: PositiveInt = 20
    dropout: DropoutRate = 0.28813
    schedule: TrainingSchedule = field(
        default_factory=lambda: _create_schedule(learning_rate=0.01, illicit_weight=7.0776)
    )
    edge_updates: bool = True
    reverse: bool = True
    ports: bool = True
    towers: PositiveInt = 5

    def __post_init__(self) -> None:
        if self.towers < 1 or self.width % self.towers:
            raise AmlbaseError(f"pna.width={self.width} must be a positive multiple of pna.towers={self.towers}")

    @property
    def title(self) -> str:
        # The default variant is exported to the directory `PNA`, so the papers' PNA needs another title.
        return {"Multi-PNA+EU": "PNA", "PNA": "Plain-PNA"}.get(self.variant_name, self.variant_name)
