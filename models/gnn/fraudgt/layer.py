"""One layer of FraudGT. A state's channels are ordered by their index within the head first, and by head second.

With that order, a sum within heads and a product with one weight per head both run over contiguous memory.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

from amlbase.features.graphs.account_graph import Relation
from amlbase.models.gnn.account_network import NodeStates
from amlbase.models.gnn.aggregation import SegmentSum
from amlbase.models.gnn.fraudgt.model import FraudGt
from amlbase.models.graph_tensors.account_topology import AccountTopology, Hop
from amlbase.models.graph_tensors.indexing import Lookup, concatenate_ranges

MAX_LOGIT = 5  # logits are clipped to this magnitude, so the softmax needs no shift
MIN_WEIGHT_SUM = 1e-6  # below exp(-MAX_LOGIT), so it affects only the nodes without edges


class RelationAttention(nn.Module):
    """The parameters that a layer has once per relation. `updates_edges` adds those of the edge update."""

    def __init__(self, settings: FraudGt, updates_edges: bool) -> None:
        super().__init__()
        width = settings.width
        head_width = width // settings.heads
        self.norm = nn.LayerNorm(width)
        self.key_transform = nn.Parameter(torch.empty(settings.heads, head_width, head_width))
        for matrix in self.key_transform:
            nn.init.xavier_uniform_(matrix)
        self.attention_bias = nn.Linear(width, width)
        self.gate = nn.Linear(width, width)
        if updates_edges:
            self.output = nn.Linear(width, width)
            self.feed_forward = _build_feed_forward(settings)


class TransformerLayer(nn.Module):
    """Attention of each node over its edges in all relations together, followed by a feed-forward network."""

    def __init__(self, settings: FraudGt, relation_count: int, updated_relation_count: int) -> None:
        super().__init__()
        width = settings.width
        self.settings = settings
        self.head_shape = (width // settings.heads, settings.heads)
        self.updated_relation_count = updated_relation_count
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Sequential(nn.Linear(width, width), nn.Dropout(settings.dropout))
        self.output_norm = nn.LayerNorm(width)
        self.feed_forward = _build_feed_forward(settings)
        self.relations: Any = nn.ModuleList(  # torch's annotations cannot express the element type
            RelationAttention(settings, updates_edges=index < updated_relation_count) for index in range(relation_count)
        )

    def update_nodes(
        self, topology: AccountTopology, node_states: NodeStates, edge_states: list[Lookup], hops: list[Hop] | None
    ) -> Lookup:
        """Return a lookup of the new states of distinct, ascending nodes. `hops` are their edges, if already known."""

        def compute_states(nodes: Tensor) -> Tensor:
            states = node_states if isinstance(node_states, Tensor) else node_states(nodes)
            queries = self.query(self.norm(states))
            node_hops = hops or topology.find_hops(nodes)[1]
            relation_sums = [
                self._attend(attention, queries, _get_endpoints(node_states, relation.source, hop.rows), edges, hop)
                for attention, relation, edges, hop in zip(
                    self.relations, topology.relations, edge_states, node_hops, strict=True
                )
            ]
            message_sums, weight_sums = (sum(terms[1:], terms[0]) for terms in zip(*relation_sums, strict=True))
            attended = self._split_heads(message_sums) / weight_sums.clamp(min=MIN_WEIGHT_SUM)[:, None]
            normalized = self.output_norm(states + self.output(attended.flatten(1)))
            return normalized + self.feed_forward(normalized)

        return compute_states

    def update_edges(
        self, topology: AccountTopology, node_states: NodeStates, _: Lookup, edge_states: list[Lookup]
    ) -> list[Lookup]:
        """Return the new edge states, given this layer's input `node_states`."""

        def compute_states(attention: RelationAttention, relation: Relation, edges: Lookup, rows: Tensor) -> Tensor:
            states = edges(rows)
            queries = self.query(self.norm(_get_endpoints(node_states, relation.target, rows)))
            keys = self._compute_keys(attention, self.norm(_get_endpoints(node_states, relation.source, rows)))
            interactions = torch.addcmul(attention.attention_bias(attention.norm(states)), queries, keys)
            states = states + attention.output(interactions)
            return states + attention.feed_forward(states)

        updated_relations = self.relations[: self.updated_relation_count]
        return [
            partial(compute_states, attention, relation, edges)
            for attention, relation, edges in zip(updated_relations, topology.relations, edge_states, strict=False)
        ]

    def _attend(
        self, attention: RelationAttention, queries: Tensor, sources: Tensor, edge_states: Lookup, hop: Hop
    ) -> tuple[Tensor, Tensor]:
        """Return each node's sum of weighted messages (node_count, width) and of weights (node_count, head_count)."""
        sources = self.norm(sources)
        edges = attention.norm(edge_states(hop.rows))
        keys = self._compute_keys(attention, sources)
        bias_layer = attention.attention_bias
        biases = linear(edges, self._split_heads(bias_layer.weight.T).sum(1).T, self._sum_heads(bias_layer.bias))
        messages = self._split_heads(attention.gate(edges).sigmoid_() * self.value(sources))
        if self.training and self.settings.attention_dropout:
            messages = messages * dropout(torch.ones_like(biases), self.settings.attention_dropout)[:, None]

        if queries.ndim == 1:  # all nodes have the same query, so an edge has one weight for all that aggregate it
            sums = self._sum_weighted(self._sum_heads(queries * keys) + biases, messages, hop.begin, hop.end)
            return sums[0].index_select(0, hop.node_segment), sums[1].index_select(0, hop.node_segment)

        begin = hop.begin.index_select(0, hop.node_segment)
        degrees = hop.end.index_select(0, hop.node_segment) - begin
        pair_edges = concatenate_ranges(begin, degrees)
        pair_queries = queries.repeat_interleave(degrees, dim=0, output_size=len(pair_edges))
        logits = self._sum_heads(pair_queries * keys.index_select(0, pair_edges)) + biases.index_select(0, pair_edges)
        pair_end = degrees.cumsum(0)
        return self._sum_weighted(logits, messages.index_select(0, pair_edges), pair_end - degrees, pair_end)

    def _sum_weighted(self, logits: Tensor, messages: Tensor, begin: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        weights = (logits.float() / math.sqrt(self.head_shape[0])).clamp(-MAX_LOGIT, MAX_LOGIT).exp()
        weighted_messages = (messages * weights[:, None]).flatten(1)
        return SegmentSum.apply(weighted_messages, begin, end), SegmentSum.apply(weights, begin, end)

    def _compute_keys(self, attention: RelationAttention, normalized_states: Tensor) -> Tensor:
        """Apply the key map, with the relation's matrix of each head multiplied into it."""
        weight = torch.einsum("hoi,ihc->ohc", attention.key_transform, self.key.weight.unflatten(0, self.head_shape))
        bias = torch.einsum("hoi,ih->oh", attention.key_transform, self._split_heads(self.key.bias))
        return linear(normalized_states, weight.flatten(0, 1), bias.flatten())

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, self.head_shape)

    def _sum_heads(self, states: Tensor) -> Tensor:
        return self._split_heads(states).sum(-2)


def _get_endpoints(node_states: NodeStates, endpoint_nodes: Tensor, rows: Tensor) -> Tensor:
    """Return the state of one endpoint per row, or the single state that all nodes have."""
    return node_states if isinstance(node_states, Tensor) else node_states(endpoint_nodes.index_select(0, rows))


def _build_feed_forward(settings: FraudGt) -> nn.Sequential:
    width = settings.width
    return nn.Sequential(
        nn.Linear(width, 2 * width),
        nn.GELU(),
        nn.Dropout(settings.dropout),
        nn.Linear(2 * width, width),
        nn.Dropout(settings.dropout),
    )
