"""The reference for FraudGT: a network's weights applied to every node and edge, with a dense attention matrix."""

import math

import torch
from torch import Tensor

from amlbase.models.gnn.account_network import AccountGraph
from amlbase.models.gnn.fraudgt.network import FraudGtNetwork


def compute_dense_logits(network: FraudGtNetwork, graph: AccountGraph) -> Tensor:
    """Return the two logits of every row. The cost is node_count × row_count × width per layer."""
    relations = graph.topology.relations
    node_count = graph.topology.node_count
    rows = torch.arange(len(graph.inputs.values))
    is_aggregated = torch.cat([_build_adjacency(relation.edges, len(rows)) for relation in relations], dim=1)
    x = network.first_state.repeat(node_count, 1)
    edge_states = [embedding(graph.inputs(rows)) for embedding in network.embeddings]
    for layer in network.layers:
        x, edge_states = _apply_layer(layer, network.settings.heads, relations, is_aggregated, x, edge_states)
    readout = [x[relations[0].source], x[relations[0].target], edge_states[0]]
    if network.settings.matrix:
        readout.append(graph.inputs(rows))
    return network.classifier(torch.cat(readout, dim=1))


def _build_adjacency(edges, row_count: int) -> Tensor:
    adjacency = torch.zeros(len(edges.begin), row_count, dtype=torch.bool)
    for node, (begin, end) in enumerate(zip(edges.begin.tolist(), edges.end.tolist(), strict=True)):
        adjacency[node, edges.rows[begin:end]] = True
    return adjacency


def _apply_layer(layer, head_count: int, relations, is_aggregated: Tensor, x: Tensor, edge_states: list[Tensor]):
    width = x.shape[1]
    normalized = layer.norm(x)
    queries = layer.query(normalized)
    keys = []
    biases = []
    messages = []
    for attention, relation, states in zip(layer.relations, relations, edge_states, strict=True):
        relation_keys = layer.key(normalized)[relation.source]
        transformed_keys = torch.zeros_like(relation_keys)
        for head in range(head_count):
            transformed_keys[:, head::head_count] = relation_keys[:, head::head_count] @ attention.key_transform[head].T
        keys.append(transformed_keys)
        biases.append(attention.attention_bias(attention.norm(states)))
        messages.append(layer.value(normalized)[relation.source] * attention.gate(attention.norm(states)).sigmoid())

    attended = torch.zeros_like(x)
    for head in range(head_count):
        channels = slice(head, None, head_count)
        logits = queries[:, channels] @ torch.cat(keys)[:, channels].T + torch.cat(biases)[:, channels].sum(1)
        logits = (logits / math.sqrt(width // head_count)).clamp(-5, 5)
        weights = logits.masked_fill(~is_aggregated, -1e9).softmax(1) * is_aggregated
        attended[:, channels] = weights @ torch.cat(messages)[:, channels]
    residual = layer.output_norm(x + layer.output(attended))

    new_edge_states = []
    for index in range(layer.updated_relation_count):
        attention = layer.relations[index]
        states = edge_states[index] + attention.output(queries[relations[index].target] * keys[index] + biases[index])
        new_edge_states.append(states + attention.feed_forward(states))
    return residual + layer.feed_forward(residual), new_edge_states
