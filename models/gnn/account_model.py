"""The settings that all networks on the account graph share."""

from abc import abstractmethod
from dataclasses import dataclass, replace

from amlbase.core.settings import PositiveInt
from amlbase.models.built_in import ModelTraits
from amlbase.models.gnn.model import NetworkModel

NO_EGO_IDS = "It has no ego ids, which would make a score depend on the rest of its batch"


@dataclass(kw_only=True)
class AccountGraphModel(NetworkModel):
    """Message passing between accounts. A row is scored from the states of its payer, its payee and its edge.

    Attributes:
        absolute_time: Under `view=published`, whether an edge has its time as in the papers, which leaves its training
            range in the test period. Otherwise it has the time's quantile within the graph.
        reverse: Whether messages also pass from payee to payer.
        ports: Whether the edge attributes include port numbers: how many counterparties the payer and the payee had
            before the pair's first transaction.
        pair_attributes: Whether a variant with `ports` or `mega` has edge attributes in place of its paper's ego ids:
            counts of the pair's rows, and flags for a self-loop, a reverse pair and a currency conversion.
        matrix: Whether the edge attributes include the run's feature matrix.
        recurrence: Under `view=past`, whether the edge attributes distinguish a first payment from one after a long
            interval.
        neighbours: Under `view=published`, the maximum number of edges that an account aggregates per direction. They
            are evenly spaced among its edges.
        recent_neighbours: Under `view=past`, the number of latest earlier edges that an account aggregates per
            direction.
    """

    absolute_time: bool = False
    reverse: bool = False
    ports: bool = False
    pair_attributes: bool = True
    matrix: bool = False
    recurrence: bool = True
    neighbours: PositiveInt = 100
    recent_neighbours: PositiveInt = 12

    @property
    @abstractmethod
    def variant_name(self) -> str:
        """The papers' name for this combination of options, extended with suffixes where they have none."""

    @abstractmethod
    def list_variant_departures(self) -> list[str]:
        """Return the deviations from the variant's paper that other architectures do not share."""

    @property
    def traits(self) -> ModelTraits:
        departures = [
            f"It trains for at most {self.schedule.epochs} short epochs on batches that oversample illicit rows and "
            "hard negatives",
            "The epoch and the threshold are selected on validation, and inputs are standardized on the training rows",
            "Amounts are converted to one currency and log-transformed, and the payment format is one-hot encoded",
            *self.list_variant_departures(),
        ]
        if self.has_pair_attributes:
            departures.append(
                "Its edges also have counts of the pair's rows, the recency of the pair and its accounts, and flags "
                "for self-loops, reverse pairs and currency conversions"
            )
        if not self.absolute_time:
            departures.append("Under view=published an edge's time is its quantile within the graph")
        if self.matrix:
            departures.append("It reads the feature matrix as edge attributes")
        # No published network reads the feature matrix, so no published result is comparable with one that does.
        return replace(super().traits, paper_name=None if self.matrix else self.variant_name, departures=departures)

    @property
    def has_pair_attributes(self) -> bool:
        """The other variants keep their papers' inputs, so that they still show what ports and pooling add."""
        return self.pair_attributes and (self.ports or self.pools_parallel_edges)

    @property
    def pools_parallel_edges(self) -> bool:
        """Whether the graph needs MEGA's groups of parallel edges."""
        return False

    @property
    def uses_features(self) -> bool:
        return self.matrix

    def bytes_per_row(self, column_count: int) -> int:
        return 260 + 16 * self.width + 2 * column_count
