"""The network of PNA and GIN, with MEGA's two-stage aggregation as an option."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from amlbase.features.graphs.account_graph import EdgeRanges
from amlbase.models.data import TrainingData
from amlbase.models.gnn.account_network import AccountGraph, AccountNetwork, LayerPlan, NodeStates
from amlbase.models.gnn.multi_gnn.convolutions import (
    EdgeStates,
    GinPool,
    PnaPool,
    build_gin_conv,
    build_pna_conv,
    fold_convolution,
)
from amlbase.models.gnn.multi_gnn.model import MultiGnnModel, Pna
from amlbase.models.gnn.network import build_mlp
from amlbase.models.graph_tensors.account_topology import (
    AccountTopology,
    Hop,
    find_incoming_hops,
)
from amlbase.models.graph_tensors.indexing import (
    Lookup,
    find_unique_ids,
    make_sparse_lookup,
    reindex_lookup,
)
from amlbase.models.graph_tensors.inputs import InputTable
from amlbase.models.job import Job


class MultiGnnNetwork(AccountNetwork):
    """A layer updates an edge from the node states that leave the layer."""

    settings: MultiGnnModel

    def __init__(self, settings: MultiGnnModel, input_count: int) -> None:
        super().__init__(settings, input_count)
        self.layers = nn.ModuleList(
            MultiGnnLayer(settings, self.relation_count, count) for count in self.updated_relation_counts
        )
        self.classifier = nn.Sequential(
            nn.Linear(self.readout_width, 50),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(50, 25),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(25, 2),
        )

    def prepare_training(self, graph: AccountGraph, data: TrainingData, job: Job) -> None:
        """Set the mean log-degree, which PNA's scalers divide by, from the endpoints of the training rows."""
        topology = graph.topology
        payments = topology.payments
        nodes = find_unique_ids(torch.cat([payments.source[data.train], payments.target[data.train]]))
        means = [_compute_mean_log_degree(relation.edges, nodes) for relation in topology.relations]
        if parallel_edges := topology.parallel_edges:
            groups = find_unique_ids(parallel_edges.sent[data.train])
            means += [_compute_mean_log_degree(parallel_edges.groups, groups)] * len(topology.relations)
        for layer in self.layers:
            for module, mean in zip([*layer.convs, *layer.pools], means, strict=True):
                for name, buffer in module.named_buffers():
                    if name == "aggr_module.avg_deg_log":
                        buffer.copy_(mean)

    def plan_layers(self, topology: AccountTopology, rows: Tensor, keeps_hops: bool) -> list[LayerPlan]:
        payments = topology.payments
        parallel_edges = topology.parallel_edges
        required_nodes = [payments.source.index_select(0, rows), payments.target.index_select(0, rows)]
        updated_edges = [rows, rows[:0]]  # for MEGA: per relation, the edges whose state a later layer reads
        plans = []
        for _ in range(len(self.layers) - 1):
            nodes, hops = topology.find_hops(torch.cat(required_nodes))
            plans.append(LayerPlan(nodes, hops if keeps_hops else None))
            required_nodes = [nodes]
            for index, (relation, hop) in enumerate(zip(topology.relations, hops, strict=True)):
                edges = hop.rows
                if self.settings.edge_updates and parallel_edges:
                    groups = torch.cat([parallel_edges.sent[edges], parallel_edges.seen[updated_edges[index]]])
                    _, (group_hop,) = find_incoming_hops(groups, [parallel_edges.groups])
                    edges = torch.cat([updated_edges[index], group_hop.rows])
                    updated_edges[index] = edges
                elif self.settings.edge_updates:
                    required_nodes.append(relation.target.index_select(0, edges))
                required_nodes.append(relation.source.index_select(0, edges))
        plans.append(LayerPlan.for_first_layer(topology, torch.cat(required_nodes), keeps_hops))
        return plans[::-1]

    def embed_edges(self, inputs: InputTable) -> list[EdgeStates]:
        edge_states = [EdgeStates(inputs, *embedding.parameters()) for embedding in self.embeddings]
        if self.settings.matrix:  # with this many columns, embedding first is cheaper than folding
            return [EdgeStates.from_lookup(states, like=states.bias) for states in edge_states]
        return edge_states

    def activate_endpoints(self, states: Tensor) -> Tensor:
        return states.relu()


class MultiGnnLayer(nn.Module):
    """One round of message passing. Each module list has one entry per relation that it applies to."""

    def __init__(self, settings: MultiGnnModel, relation_count: int, updated_relation_count: int) -> None:
        super().__init__()
        width = settings.width
        self.convs = nn.ModuleList(
            build_pna_conv(width, settings.towers) if isinstance(settings, Pna) else build_gin_conv(width)
            for _ in range(relation_count)
        )
        self.norm = nn.BatchNorm1d(width)
        self.edge_mlps = nn.ModuleList()
        if settings.edge_updates:
            self.edge_mlps.extend(build_mlp(3 * width, width) for _ in range(updated_relation_count))
        self.pools = nn.ModuleList()
        if settings.mega:
            pool_class = PnaPool if isinstance(settings, Pna) else GinPool
            self.pools.extend(pool_class(width) for _ in range(relation_count))

    def update_nodes(
        self,
        topology: AccountTopology,
        node_states: NodeStates,
        edge_states: list[EdgeStates],
        hops: list[Hop] | None = None,
    ) -> Lookup:
        """Return a lookup of the new states of distinct, ascending nodes. `hops` are their edges, if already known."""
        if parallel_edges := topology.parallel_edges:
            pooled_states = self._pool_parallel_edges(parallel_edges.groups, parallel_edges.sent, edge_states)
            edge_states = [EdgeStates.from_lookup(states, like=self.norm.bias) for states in pooled_states]
        convolutions = []
        for conv, relation, states in zip(self.convs, topology.relations, edge_states, strict=True):
            sources = node_states if isinstance(node_states, Tensor) else reindex_lookup(node_states, relation.source)
            convolutions.append(fold_convolution(conv, sources, states))

        def compute_states(nodes: Tensor) -> Tensor:
            previous = node_states.expand(len(nodes), -1) if isinstance(node_states, Tensor) else node_states(nodes)
            node_hops = hops or topology.find_hops(nodes)[1]
            outputs = [convolve(previous, hop) for convolve, hop in zip(convolutions, node_hops, strict=True)]
            mean_output = torch.lerp(outputs[0], outputs[1], 0.5) if len(outputs) > 1 else outputs[0]
            return (previous + self.norm(mean_output).relu_()).mul_(0.5)

        return compute_states

    def update_edges(
        self, topology: AccountTopology, _: NodeStates, node_states: Lookup, edge_states: list[EdgeStates]
    ) -> list[EdgeStates]:
        """Return the new edge states, given this layer's output `node_states`."""
        if not self.edge_mlps:
            return edge_states
        sources = [reindex_lookup(node_states, relation.source) for relation in topology.relations]
        if parallel_edges := topology.parallel_edges:  # MEGA reads the pair's pooled state instead of the target's
            targets = self._pool_parallel_edges(parallel_edges.groups, parallel_edges.seen, edge_states)
        else:
            targets = [reindex_lookup(node_states, relation.target) for relation in topology.relations]
        return list(map(_fold_edge_update, self.edge_mlps, sources, targets, edge_states))

    def _pool_parallel_edges(
        self, groups: EdgeRanges, edge_group: Tensor, edge_states: list[EdgeStates]
    ) -> list[Lookup]:
        """Return, per relation, a lookup that maps an edge to the pooled state of its group in `edge_group`."""

        def pool_groups(pool: nn.Module, states: EdgeStates, group_ids: Tensor) -> Tensor:
            unique_ids, (hop,) = find_incoming_hops(group_ids, [groups])
            segments = make_sparse_lookup(hop.node_segment, unique_ids)(group_ids)
            return pool(states(hop.rows), hop).index_select(0, segments)

        return [
            reindex_lookup(partial(pool_groups, pool, states), edge_group)
            for pool, states in zip(self.pools, edge_states, strict=True)
        ]


def _fold_edge_update(mlp: Any, source_states: Lookup, target_states: Lookup, edge_states: EdgeStates) -> EdgeStates:
    """Return `edge + mlp([source, target, edge]) / 2` as a linear map of the old inputs and the MLP's hidden layer."""
    hidden_layer, _, output_layer = mlp
    endpoint_weight, edge_weight = hidden_layer.weight.split(2 * len(edge_states.bias), dim=1)
    edge_term = edge_states.fold_linear(edge_weight, hidden_layer.bias)
    hidden_weight = torch.cat([endpoint_weight, edge_term.weight], dim=1)

    def compute_inputs(rows: Tensor) -> Tensor:
        old_inputs = edge_states.inputs(rows)
        mlp_inputs = torch.cat([source_states(rows), target_states(rows), old_inputs], dim=1)
        hidden = linear(mlp_inputs, hidden_weight, edge_term.bias).relu_()
        del mlp_inputs  # lowers the peak memory of the next allocation
        return torch.cat([old_inputs, hidden], dim=1)

    return EdgeStates(
        inputs=compute_inputs,
        weight=torch.cat([edge_states.weight, output_layer.weight / 2], dim=1),
        bias=edge_states.bias + output_layer.bias / 2,
    )


def _compute_mean_log_degree(edge_ranges: EdgeRanges, ids: Tensor) -> Tensor:
    return torch.log1p(edge_ranges.end[ids] - edge_ranges.begin[ids]).mean().clamp(min=0.1)
