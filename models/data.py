"""The arguments of `Model.predict` and `Model.fit`. Neither class has a field for test labels."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np

from amlbase.core.backend import count_usable_cores, get_backend
from amlbase.core.errors import AmlbaseError
from amlbase.features.encoding import Encoding
from amlbase.features.matrix import Matrix, RowSelection
from amlbase.ledger import TrainingLabels, Transactions
from amlbase.models.job import Job

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from amlbase.models.graph_tensors.neighbor_loader import TransactionLoader

NO_LABEL = -1


@dataclass(frozen=True, eq=False)
class Inputs:
    """All rows of a dataset, without labels.

    Attributes:
        transactions: The rows, as one array per field.
        features: The float32 feature matrix, with one row per transaction.
        encoding: The category codes and exchange rates, computed from the training rows.
        view: "past" or "published". Under "past", a row's features depend only on itself and strictly earlier rows.
        time_scale: The duration in seconds that replaces one day in the papers' window lengths.
    """

    transactions: Transactions
    features: Matrix
    encoding: Encoding
    view: str
    time_scale: int

    def __len__(self) -> int:
        return len(self.transactions)

    def to_pyg(self) -> "Data":
        """Return a graph with one node per account and one edge per row.

        It has `edge_index` (2, row_count), `time` in epoch seconds and, if there are features, `edge_attr`.
        """
        import torch
        from torch_geometric.data import Data

        transactions = self.transactions
        return Data(
            edge_index=torch.from_numpy(np.stack([transactions.src, transactions.dst], dtype=np.int64)),
            edge_attr=torch.tensor(self.features[:]) if self.features.column_blocks else None,
            time=torch.tensor(transactions.time),
            num_nodes=len(transactions.accounts),
        )

    def get_neighbor_loader(
        self,
        rows: RowSelection,
        job: Job | None = None,
        *,
        hop_count: int = 2,
        neighbor_count: int = 12,
        batch_size: int = 4_096,
        shuffle: bool = False,
        negatives_per_positive: float | None = None,
        reverse: bool = True,
    ) -> "TransactionLoader":
        """Return an iterable of PyG mini-batches: some of `rows`, and the part of the graph that the view allows them.

        Under `view=past` a node is an account at one time, and its edges are its latest strictly earlier rows. Under
        `view=published` a node is an account, and its edges are evenly spaced among its rows up to the end of the
        split of `rows`. docs/python.md lists a batch's attributes.

        Args:
            rows: The rows to score, as a slice, indices or a mask.
            job: The model's `self.job`. It gives the device and the seed, and keeps the graph for later calls.
            hop_count: The depth of the neighborhoods, which is the number of message-passing layers that they serve.
            neighbor_count: The maximum number of edges per node and direction.
            batch_size: The maximum number of `rows` per batch.
            shuffle: Whether each pass has a new random order.
            negatives_per_positive: If set, a pass has all illicit `rows` and a new sample of this many licit ones each.
            reverse: Whether the graph also has an edge from payee to payer.

        Raises:
            AmlbaseError: If a count is not positive, a row does not exist, or sampling needs a label that is held out.
        """
        from amlbase.models.graph_tensors.neighbor_loader import RowSampler, TransactionLoader, build_loader_graph

        counts = {"hop_count": hop_count, "neighbor_count": neighbor_count, "batch_size": batch_size}
        for name, count in counts.items():
            if not isinstance(count, Integral) or count < 1:
                raise AmlbaseError(f"{name}={count} must be a positive integer")
        try:
            row_indices = np.arange(len(self))[rows].reshape(-1)
        except IndexError as error:
            raise AmlbaseError(f"rows must select among {len(self):,} rows: {error}") from error
        row_stop = int(row_indices.max(initial=-1)) + 1
        labels = self._get_labels(row_indices, row_stop)
        if negatives_per_positive is not None and (labels is None or not 0 < negatives_per_positive < math.inf):
            raise AmlbaseError(
                f"negatives_per_positive={negatives_per_positive} must be positive, with training or validation rows"
            )
        job = job or Job(seed=0, threads=count_usable_cores())
        backend = job.backend if job.device == "cuda" else get_backend("cpu", job.threads)
        graph_stop = len(self) if self.view == "past" else self._get_split_stop(row_stop)
        graph = job.shared.once(build_loader_graph, self, graph_stop, neighbor_count, reverse, backend, job.device)
        sampler = RowSampler(len(row_indices), labels, shuffle, negatives_per_positive, job.seed)
        return TransactionLoader(graph, row_indices, labels, sampler, hop_count, batch_size)

    def _get_labels(self, rows: np.ndarray, row_stop: int) -> np.ndarray | None:
        """Return the labels of `rows`, which all precede `row_stop`, or None unless all have one."""
        return None

    def _get_split_stop(self, row_stop: int) -> int:
        """Return the end of the split that holds the row before `row_stop`."""
        return len(self)


@dataclass(frozen=True, eq=False)
class TrainingData(Inputs):
    """All rows in the order training, validation, test, with the labels of the first two splits.

    Any rows between the validation and the test split have no usable label.

    Attributes:
        training_labels: The labels and typologies of the training and validation rows.
        test_start: The index of the first test row.
    """

    training_labels: TrainingLabels
    test_start: int

    @property
    def labels(self) -> np.ndarray:
        """1 for an illicit row and 0 for a licit one. The array ends with the last validation row."""
        return self.training_labels.labels

    @property
    def train(self) -> slice:
        """The index range of the training rows."""
        return self.training_labels.train

    @property
    def validation(self) -> slice:
        """The index range of the validation rows."""
        return self.training_labels.validation

    @property
    def test(self) -> slice:
        """The index range of the test rows."""
        return slice(self.test_start, len(self))

    def to_pyg(self) -> "Data":
        """Return the graph of `Inputs.to_pyg` with `y`, `train_mask`, `val_mask` and `test_mask` for its edges.

        `y` is -1 outside the training and validation splits.
        """
        import torch

        graph = super().to_pyg()
        graph.y = torch.full((len(self),), NO_LABEL)
        graph.y[: len(self.labels)] = torch.tensor(self.labels)
        for mask_name, rows in (("train_mask", self.train), ("val_mask", self.validation), ("test_mask", self.test)):
            graph[mask_name] = torch.zeros(len(self), dtype=torch.bool)
            graph[mask_name][rows] = True
        return graph

    def _get_labels(self, rows: np.ndarray, row_stop: int) -> np.ndarray | None:
        return self.labels[rows] if row_stop <= len(self.labels) else None

    def _get_split_stop(self, row_stop: int) -> int:
        return next(stop for stop in (self.train.stop, len(self.labels), len(self)) if row_stop <= stop)
