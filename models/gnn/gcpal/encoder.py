"""GCPAL's GIN encoder, and the graphs of rows that it reads."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag
from torch_geometric.nn import GINConv

from amlbase.models.gnn.aggregation import sum_neighbor_values
from amlbase.models.gnn.network import AttributedGraph, build_mlp
from amlbase.models.graph_tensors.indexing import (
    Lookup,
    build_inverse_index,
    compute_in_blocks,
    concatenate_ranges,
    find_unique_ids,
)
from amlbase.models.graph_tensors.inputs import InputTable

ROLE_COUNT = 4


class NeighborBags(NamedTuple):
    """The neighbors of some nodes, in the format of `embedding_bag`: those of node i start at `ids[offsets[i]]`."""

    ids: Tensor
    offsets: Tensor


@dataclass(frozen=True)
class RowTopology:
    """A graph with a node per row, in CSR form. The neighbors of node i are `source[start[i]:start[i + 1]]`.

    With an `edge_mask`, whose length is a power of two, edge j exists only if `edge_mask[j % len(edge_mask)]`.
    Repeating a short mask avoids one random draw per edge. With `endpoints`, the payer and the payee of each row as a
    (2, row_count) tensor, the encoder's output also has the role sums.
    """

    start: Tensor
    source: Tensor
    edge_mask: Tensor | None = None
    endpoints: Tensor | None = None

    def find_neighbors(self, nodes: Tensor) -> NeighborBags:
        """Return the neighbors of each of `nodes`, without those of masked edges."""
        begin = self.start.index_select(0, nodes)
        degrees = self.start.index_select(0, nodes + 1) - begin
        edges = concatenate_ranges(begin, degrees)
        offsets = degrees.cumsum(0) - degrees
        if self.edge_mask is not None:
            selected = self.edge_mask.index_select(0, edges % len(self.edge_mask)).nonzero().squeeze(1)
            edges = edges.index_select(0, selected)
            offsets = torch.searchsorted(selected, offsets)
        return NeighborBags(ids=self.source.index_select(0, edges), offsets=offsets.int())

    def find_roles(self, nodes: Tensor, neighbors: NeighborBags) -> Tensor:
        """Return a (ROLE_COUNT, edge_count) mask: which endpoint of the node equals which one of the neighbor."""
        assert self.endpoints is not None
        degrees = neighbors.offsets.diff(append=neighbors.offsets.new_full((1,), len(neighbors.ids)))
        edge_nodes = nodes.repeat_interleave(degrees, output_size=len(neighbors.ids))
        node_endpoints = self.endpoints.index_select(1, edge_nodes)
        return (node_endpoints[:, None] == self.endpoints.index_select(1, neighbors.ids)).flatten(0, 1)

    def sum_neighbor_inputs(self, inputs: InputTable, nodes: Tensor) -> Tensor:
        """Return the sum of `inputs` over the neighbors of each of `nodes`, with shape (node_count, input_count)."""
        edge_mask = nodes.new_ones(1, dtype=torch.bool) if self.edge_mask is None else self.edge_mask
        return sum_neighbor_values(inputs.values, self.start, self.source, edge_mask, nodes).mul_(inputs.step)


RowGraph = AttributedGraph[RowTopology]


class GinEncoder(nn.Module):
    """GIN layers, each followed by batch normalization, a ReLU and dropout. Only required nodes are computed."""

    def __init__(self, input_count: int, width: int, layer_count: int, dropout: float, initial_eps: float) -> None:
        super().__init__()
        input_widths = [input_count] + [width] * (layer_count - 1)
        self.convs = nn.ModuleList(
            GINConv(build_mlp(size, width), initial_eps, train_eps=True) for size in input_widths
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in input_widths)
        self.dropout = nn.Dropout(dropout)

    def forward(self, graph: RowGraph, rows: Tensor, column_mask: Tensor | None = None) -> Tensor:
        """Return the final states of a batch of `rows`. Input columns where `column_mask` is false count as zero."""
        nodes = rows
        plan = []  # from the last layer to the second: the nodes to compute, and their neighbors
        for _ in range(len(self.convs) - 1):
            neighbors = graph.topology.find_neighbors(nodes)
            plan.append((nodes, neighbors))
            nodes = find_unique_ids(torch.cat([nodes, neighbors.ids]))
        states = self._apply_first_layer(graph, nodes, column_mask)
        for layer_index, (output_nodes, neighbors) in enumerate(reversed(plan), 1):
            find_indices = partial(torch.searchsorted, nodes, out_int32=True)
            states = self._apply_later_layer(graph, layer_index, states, find_indices, output_nodes, neighbors)
            nodes = output_nodes
        return states

    def encode_rows(self, graph: RowGraph, rows: Tensor) -> Lookup:
        """Return a lookup equal to `forward` on subsets of many `rows`. Earlier layers are precomputed in blocks."""

        def apply_layer(layer_index: int, states: Tensor, inverse_index: Tensor, nodes: Tensor) -> Tensor:
            find_indices = partial(inverse_index.index_select, 0)
            neighbors = graph.topology.find_neighbors(nodes)
            return self._apply_later_layer(graph, layer_index, states, find_indices, nodes, neighbors)

        plan = [rows]  # from the last layer to the first, the nodes to compute
        for _ in range(len(self.convs) - 1):
            plan.append(find_unique_ids(torch.cat([plan[-1], graph.topology.find_neighbors(plan[-1]).ids])))
        lookup: Lookup = partial(self._apply_first_layer, graph)
        for layer_index, input_nodes in enumerate(reversed(plan[1:]), 1):
            states = compute_in_blocks(lookup, input_nodes)
            inverse_index = build_inverse_index(input_nodes, len(graph.inputs.values))
            lookup = partial(apply_layer, layer_index, states, inverse_index)
        return lookup

    def _apply_first_layer(self, graph: RowGraph, nodes: Tensor, column_mask: Tensor | None = None) -> Tensor:
        node_inputs = graph.inputs(nodes)
        neighbor_sums = graph.topology.sum_neighbor_inputs(graph.inputs, nodes)
        if column_mask is not None:  # masking commutes with the sum
            node_inputs.mul_(column_mask)
            neighbor_sums.mul_(column_mask)
        return self._update_states(0, node_inputs, neighbor_sums)

    def _apply_later_layer(
        self,
        graph: RowGraph,
        layer_index: int,
        states: Tensor,
        find_indices: Lookup,
        nodes: Tensor,
        neighbors: NeighborBags,
    ) -> Tensor:
        """Return the new states of `nodes`. `find_indices` maps node ids to rows of the previous layer's `states`."""
        states = states.float()
        neighbor_indices = find_indices(neighbors.ids)
        # `embedding_bag` sums without materializing a message per edge.
        neighbor_sums = embedding_bag(neighbor_indices, states, neighbors.offsets, mode="sum")
        output = self._update_states(layer_index, states.index_select(0, find_indices(nodes)), neighbor_sums)
        if graph.topology.endpoints is None or layer_index < len(self.convs) - 1:
            return output
        roles = graph.topology.find_roles(nodes, neighbors)
        return torch.cat([output, _sum_by_role(states.index_select(0, neighbor_indices), roles, neighbors)], dim=1)

    def _update_states(self, layer_index: int, states: Tensor, neighbor_sums: Tensor) -> Tensor:
        conv: GINConv = self.convs[layer_index]
        norm = self.norms[layer_index]
        return self.dropout(norm(conv.nn(torch.addcmul(neighbor_sums, states, 1 + conv.eps))).relu_())


def _sum_by_role(messages: Tensor, roles: Tensor, neighbors: NeighborBags) -> Tensor:
    """Return log(1 + sum) of the non-negative `messages`, where each of the `roles` sums a quarter of the channels.

    GIN's own sum cannot tell the payer's rows from the payee's, nor their incoming rows from their outgoing ones.
    """
    edges = torch.arange(len(messages), dtype=torch.int32, device=messages.device)
    sums = [
        embedding_bag(edges, channels, neighbors.offsets, mode="sum", per_sample_weights=mask)
        for channels, mask in zip(messages.tensor_split(ROLE_COUNT, dim=1), roles.float(), strict=True)
    ]
    return torch.cat(sums, dim=1).log1p()
