"""The settings of FraudGT."""

from dataclasses import dataclass, field

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import PositiveInt
from amlbase.models.gnn.account_model import NO_EGO_IDS, AccountGraphModel
from amlbase.models.gnn.model import DropoutRate
from amlbase.models.gnn.schedule import TrainingSchedule


@dataclass
class FraudGt(AccountGraphModel):
    """A graph transformer in which an account attends to its edges. The defaults are the paper's Multi-FraudGT.

    Attributes:
        heads: The number of attention heads. It must divide `width`.
        attention_dropout: The probability that training drops an edge's message in one head.
    """

    network_class = "amlbase.models.gnn.fraudgt.network:FraudGtNetwork"

    width: PositiveInt = 32
    layers: PositiveInt = 2
    dropout: DropoutRate = 0.1
    schedule: TrainingSchedule = field(
        default_factory=lambda: TrainingSchedule(
            epochs=10,
            patience=4,
            batch_size=256,
            draws_per_illicit_row=5.0,
            min_steps=50,
            learning_rate=0.005,
            illicit_weight=6.0,
        )
    )
    reverse: bool = True
    ports: bool = True
    neighbours: PositiveInt = 50
    heads: PositiveInt = 8
    attention_dropout: DropoutRate = 0.0

    def __post_init__(self) -> None:
        if self.heads < 1 or self.width % self.heads:
            raise AmlbaseError(f"fraudgt.width={self.width} must be a positive multiple of fraudgt.heads={self.heads}")

    @property
    def variant_name(self) -> str:
        if self.ports:
            return "Multi-FraudGT" if self.reverse else "PE-FraudGT"
        return "FraudGT+Reverse" if self.reverse else "FraudGT"

    @property
    def title(self) -> str:
        # The default variant is exported to the directory `FraudGT`, so the paper's FraudGT needs another title.
        return {"Multi-FraudGT": "FraudGT", "FraudGT": "Plain-FraudGT"}.get(self.variant_name, self.variant_name)

    def list_variant_departures(self) -> list[str]:
        departures = [
            f"Its width is {self.width}, its dropout {self.dropout} and its attention dropout "
            f"{self.attention_dropout}, where the paper has 64, 0.2 and 0.3",
            "Every row is scored, whether or not it is among its payee's sampled edges",
        ]
        if self.ports:
            departures += [NO_EGO_IDS, "Both relations read both port numbers, as standardized logarithms"]
        return departures
