"""PyG mini-batches of the account graph, for custom networks. They need neither pyg-lib nor torch-sparse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.data import Data

from amlbase.core.backend import Backend
from amlbase.features.graphs.account_graph import EdgeRanges, Relation
from amlbase.models.graph_tensors.account_topology import (
    AccountGraphOptions,
    GraphSource,
    build_account_topology,
)
from amlbase.models.graph_tensors.indexing import concatenate_ranges, find_unique_ids
from amlbase.models.graph_tensors.inputs import InputScaler, InputTable

# Inputs are logarithms, indicators or codes. Divided by this they fit the 16-bit table without a fitted scaler.
INPUT_SCALE = 5.0


@dataclass(frozen=True, eq=False)
class LoaderGraph:
    """The account graph and the unscaled attributes of its rows, on one device."""

    relations: list[Relation]
    inputs: InputTable
    input_names: list[str]


def build_loader_graph(
    data: GraphSource, row_count: int, neighbor_count: int, has_reverse_edges: bool, backend: Backend, device: str
) -> LoaderGraph:
    """Build the graph of the first `row_count` rows with `backend`, and move it to the torch device `device`."""
    options = AccountGraphOptions(
        max_neighbor_count=neighbor_count,
        has_reverse_edges=has_reverse_edges,
        has_ports=True,
        pools_parallel_edges=False,
        includes_features=True,
        includes_recurrence=True,
        uses_absolute_time=False,
        has_pair_attributes=True,
    )
    topology, raw_inputs = build_account_topology(data, row_count, options, backend)
    input_count = len(raw_inputs.names)
    inputs = raw_inputs.standardize(InputScaler((0.0,) * input_count, (INPUT_SCALE,) * input_count), is_quantized=True)
    relations = [
        Relation(source.to(device), target.to(device), EdgeRanges(*(tensor.to(device) for tensor in edges)))
        for source, target, edges in topology.relations
    ]
    return LoaderGraph(relations, InputTable(inputs.values.to(device), inputs.step * INPUT_SCALE), raw_inputs.names)


class RowSampler:
    """The order of the rows in each pass of a loader.

    Args:
        row_count: The number of rows to choose from.
        labels: One label per row, or None.
        shuffle: Whether each pass has a new random order.
        negatives_per_positive: If set, a pass has all illicit rows and a new sample of this many licit rows for each.
        seed: The seed of all passes.
    """

    def __init__(
        self, row_count: int, labels: np.ndarray | None, shuffle: bool, negatives_per_positive: float | None, seed: int
    ) -> None:
        self._shuffle = shuffle
        self._rng = np.random.default_rng(seed)
        self._fixed_indices = np.arange(row_count)
        self._licit_indices = self._fixed_indices[:0]
        self._licit_draw_count = 0
        if negatives_per_positive is not None:
            assert labels is not None
            self._fixed_indices = np.flatnonzero(labels == 1)
            self._licit_indices = np.flatnonzero(labels == 0)
            requested_count = math.ceil(negatives_per_positive * len(self._fixed_indices))
            self._licit_draw_count = min(requested_count, len(self._licit_indices))

    def __len__(self) -> int:
        return len(self._fixed_indices) + self._licit_draw_count

    def sample_indices(self) -> np.ndarray:
        """Return the indices of the next pass's rows."""
        draws = self._rng.choice(self._licit_indices, self._licit_draw_count, replace=False)
        indices = np.concatenate([self._fixed_indices, draws])
        return self._rng.permutation(indices) if self._shuffle else np.sort(indices)


class TransactionLoader:
    """An iterable of `Data` batches, each with the neighborhoods of some rows. See `Inputs.get_neighbor_loader`.

    Args:
        graph: It must hold all of `rows`.
        rows: The indices of the rows to score.
        labels: One label for each of `rows`, or None.
        sampler: Selects and orders `rows` for each pass.
        hop_count: The depth of the neighborhoods.
        batch_size: The maximum number of `rows` per batch.
    """

    def __init__(
        self,
        graph: LoaderGraph,
        rows: np.ndarray,
        labels: np.ndarray | None,
        sampler: RowSampler,
        hop_count: int,
        batch_size: int,
    ) -> None:
        self._graph = graph
        self._device = graph.inputs.values.device
        self._rows = torch.tensor(rows, dtype=torch.int64, device=self._device)
        self._labels = None if labels is None else torch.tensor(labels, dtype=torch.float32, device=self._device)
        self._sampler = sampler
        self._hop_count = hop_count
        self._batch_size = batch_size

    @property
    def edge_columns(self) -> list[str]:
        """The names of the columns of `edge_attr` and `edge_label_attr`."""
        return [*self._graph.input_names, "is_reverse"]

    def __len__(self) -> int:
        return math.ceil(len(self._sampler) / self._batch_size)

    def __iter__(self) -> Iterator[Data]:
        pass_indices = torch.from_numpy(self._sampler.sample_indices()).to(self._device)
        for start in range(0, len(pass_indices), self._batch_size):
            indices = pass_indices[start : start + self._batch_size]
            batch = self._extract_subgraph(self._rows.index_select(0, indices))
            if self._labels is not None:
                batch.edge_label = self._labels.index_select(0, indices)
            yield batch

    def _extract_subgraph(self, rows: Tensor) -> Data:
        """A node has either all its edges or none, so no row's neighborhood depends on the rest of its batch."""
        relations = self._graph.relations
        endpoints = torch.stack([relations[0].source.index_select(0, rows), relations[0].target.index_select(0, rows)])
        inner_nodes = find_unique_ids(endpoints.flatten())
        for _ in range(self._hop_count - 1):
            sources = [_list_edges(relation, inner_nodes)[1][0] for relation in relations]
            inner_nodes = find_unique_ids(torch.cat([inner_nodes, *sources]))
        edge_rows, edge_nodes = zip(*(_list_edges(relation, inner_nodes) for relation in relations), strict=True)
        edge_index = torch.cat(edge_nodes, dim=1)
        nodes, local_ids = torch.cat([endpoints, edge_index], dim=1).unique(return_inverse=True)

        edge_ids = torch.cat(edge_rows)
        edge_attr = pad(self._graph.inputs(edge_ids), (0, 1))
        edge_attr[len(edge_rows[0]) :, -1] = 1
        degrees = [edges.end.index_select(0, nodes) - edges.begin.index_select(0, nodes) for _, _, edges in relations]
        return Data(
            x=torch.stack(degrees, dim=1).log1p(),
            edge_index=local_ids[:, len(rows) :].contiguous(),
            edge_attr=edge_attr,
            e_id=edge_ids.long(),
            edge_label_index=local_ids[:, : len(rows)].contiguous(),
            edge_label_attr=pad(self._graph.inputs(rows), (0, 1)),
            input_id=rows,
        )


def _list_edges(relation: Relation, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row of each edge that one of `nodes` aggregates, and its source and target as a (2, count) tensor."""
    begin = relation.edges.begin.index_select(0, nodes)
    degrees = relation.edges.end.index_select(0, nodes) - begin
    rows = relation.edges.rows.index_select(0, concatenate_ranges(begin, degrees))
    targets = nodes.repeat_interleave(degrees, output_size=len(rows))
    return rows, torch.stack([relation.source.index_select(0, rows), targets])
