"""The reference for tests and benchmarks: a network's weights applied by unmodified PyG layers to a whole subgraph."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from amlbase.features.graphs.account_graph import EdgeRanges, ParallelEdges
from amlbase.models.gnn.account_network import AccountGraph
from amlbase.models.gnn.gcpal.encoder import RowGraph
from amlbase.models.gnn.gcpal.network import GcpalNetwork
from amlbase.models.gnn.multi_gnn.convolutions import PnaPool
from amlbase.models.gnn.multi_gnn.network import MultiGnnNetwork
from amlbase.models.gnn.network import AttributedGraph, Network
from amlbase.models.graph_tensors.indexing import concatenate_ranges


class SubgraphGroups(NamedTuple):
    """MEGA's groups of parallel edges in one relation of a subgraph."""

    members: Tensor  # (2, pair_count): a group, and an edge in it
    sent: Tensor  # per edge, the group whose pooled state its message carries
    seen: Tensor  # per edge, the group whose pooled state its update reads


class SubgraphRelation(NamedTuple):
    """One relation of a subgraph. All ids are local to the subgraph."""

    edge_index: Tensor
    edge_attr: Tensor
    # (2, pair_count): a node, and an edge that it aggregates. Under view=published the node is the edge's target.
    aggregated_edges: Tensor
    groups: SubgraphGroups | None


class AccountSubgraph(NamedTuple):
    """A mini-batch of the account graph, as a neighbor loader would produce it."""

    node_count: int
    relations: list[SubgraphRelation]
    scored_edges: Tensor  # in the first relation


class RowSubgraph(NamedTuple):
    """A mini-batch of the line graph. `endpoints` has the payer and the payee of each node."""

    x: Tensor
    edge_index: Tensor
    scored_nodes: Tensor
    endpoints: Tensor | None


def prepare_stock_step(
    network: Network, graph: AttributedGraph, rows: Tensor, fan_out: int | None = None
) -> Callable[[], Tensor]:
    """Extract the subgraph of `rows` and return a function that computes their logits from it.

    With `fan_out`, an account aggregates a random sample of its edges with that expected size.
    """
    if isinstance(network, GcpalNetwork):
        return partial(_run_stock_gcpal, network, _extract_row_subgraph(graph, rows, network.settings.layers))
    return partial(_run_stock_multi_gnn, network, _extract_account_subgraph(network, graph, rows, fan_out))


def _list_range_members(ranges: EdgeRanges, ids: Tensor, fan_out: int | None = None) -> Tensor:
    """Return pairs of an id and a row in its range, with shape (2, pair_count). `fan_out` samples each range."""
    begin = ranges.begin[ids]
    sizes = ranges.end[ids] - begin
    pairs = torch.stack([ids.repeat_interleave(sizes), ranges.rows[concatenate_ranges(begin, sizes)]])
    if fan_out:
        return pairs[:, torch.rand(pairs.shape[1], device=ids.device) * sizes.repeat_interleave(sizes) < fan_out]
    return pairs


def _extract_account_subgraph(
    network: MultiGnnNetwork, graph: AccountGraph, rows: Tensor, fan_out: int | None
) -> AccountSubgraph:
    """Return the nodes and edges within one hop per layer of the endpoints of `rows`, by breadth-first search."""
    relations, parallel_edges = graph.topology
    payments = graph.topology.payments
    frontier = torch.cat([payments.source[rows], payments.target[rows]]).unique()
    visited = rows[:0]
    aggregated_pairs = [[] for _ in relations]
    edges_by_relation = [rows.unique(), rows[:0]][: len(relations)]
    for _ in network.layers:
        visited = torch.cat([visited, frontier])
        reached = []
        for index, relation in enumerate(relations):
            pairs = _list_range_members(relation.edges, frontier, fan_out)
            aggregated_pairs[index].append(pairs)
            _, new_edges = pairs
            if parallel_edges:
                groups = torch.cat([parallel_edges.sent[new_edges], parallel_edges.seen[edges_by_relation[index]]])
                _, new_edges = _list_range_members(parallel_edges.groups, groups.unique())
            edges_by_relation[index] = torch.cat([edges_by_relation[index], new_edges]).unique()
            reached.append(relation.source[new_edges])
            if network.settings.edge_updates and not parallel_edges:
                reached.append(relation.target[new_edges])
        frontier = torch.cat(reached).unique()
        frontier = frontier[~torch.isin(frontier, visited)]

    edge_indices = [
        torch.stack([relation.source[edges], relation.target[edges]])
        for relation, edges in zip(relations, edges_by_relation, strict=True)
    ]
    nodes = torch.cat([visited, *(edge_index.flatten() for edge_index in edge_indices)]).unique()
    local_relations = [
        SubgraphRelation(
            edge_index=torch.searchsorted(nodes, edge_index),
            edge_attr=graph.inputs(edges),
            aggregated_edges=_relabel_pairs(torch.cat(pairs, dim=1), nodes, edges),
            groups=_extract_groups(parallel_edges, edges) if parallel_edges else None,
        )
        for edge_index, edges, pairs in zip(edge_indices, edges_by_relation, aggregated_pairs, strict=True)
    ]
    return AccountSubgraph(len(nodes), local_relations, scored_edges=torch.searchsorted(edges_by_relation[0], rows))


def _extract_groups(parallel_edges: ParallelEdges, edges: Tensor) -> SubgraphGroups:
    edge_groups = torch.stack([parallel_edges.sent[edges], parallel_edges.seen[edges]])
    groups, (sent, seen) = edge_groups.unique(return_inverse=True)
    pairs = _list_range_members(parallel_edges.groups, groups)
    members = _relabel_pairs(pairs[:, torch.isin(pairs[1], edges)], groups, edges)
    return SubgraphGroups(members=members, sent=sent, seen=seen)


def _relabel_pairs(pairs: Tensor, first_ids: Tensor, second_ids: Tensor) -> Tensor:
    """Replace the ids in each row of `pairs` by their indices in the corresponding sorted tensor."""
    return torch.stack([torch.searchsorted(first_ids, pairs[0]), torch.searchsorted(second_ids, pairs[1])])


def _run_stock_multi_gnn(network: MultiGnnNetwork, subgraph: AccountSubgraph) -> Tensor:
    relations = subgraph.relations
    x = network.first_state.repeat(subgraph.node_count, 1)
    edge_states = [embed(relation.edge_attr) for embed, relation in zip(network.embeddings, relations, strict=True)]
    for layer in network.layers:
        pooled_states = list(map(_pool_groups, layer.pools, edge_states, relations))
        outputs = []
        for index, (conv, relation) in enumerate(zip(layer.convs, relations, strict=True)):
            targets, edges = relation.aggregated_edges
            groups = relation.groups
            edge_attr = pooled_states[index][groups.sent[edges]] if groups else edge_states[index][edges]
            outputs.append(conv(x, torch.stack([relation.edge_index[0, edges], targets]), edge_attr))
        x = (x + layer.norm(torch.stack(outputs).mean(0)).relu()) / 2
        for index, (mlp, relation) in enumerate(zip(layer.edge_mlps, relations, strict=False)):
            sources, targets = relation.edge_index
            target_states = pooled_states[index][relation.groups.seen] if relation.groups else x[targets]
            update = mlp(torch.cat([x[sources], target_states, edge_states[index]], dim=1))
            edge_states[index] = edge_states[index] + update / 2
    payers, payees = relations[0].edge_index[:, subgraph.scored_edges]
    readout = [x[payers].relu(), x[payees].relu(), edge_states[0][subgraph.scored_edges]]
    if network.settings.matrix:
        readout.append(relations[0].edge_attr[subgraph.scored_edges])
    return network.classifier(torch.cat(readout, dim=1))


def _pool_groups(pool: Any, edge_states: Tensor, relation: SubgraphRelation) -> Tensor:
    groups, edges = relation.groups.members
    group_count = int(torch.maximum(relation.groups.sent, relation.groups.seen).max()) + 1
    if isinstance(pool, PnaPool):
        return pool.lin(pool.aggr_module(edge_states[edges], groups, dim_size=group_count))
    return pool.nn(scatter(edge_states[edges], groups, dim_size=group_count))


def _extract_row_subgraph(graph: RowGraph, rows: Tensor, layer_count: int) -> RowSubgraph:
    neighbors = EdgeRanges(graph.topology.source, graph.topology.start[:-1], graph.topology.start[1:])
    nodes = rows.unique()
    for _ in range(layer_count):
        edge_index = _list_range_members(neighbors, nodes).flip(0)
        nodes = torch.cat([nodes, edge_index[0]]).unique()
    return RowSubgraph(
        x=graph.inputs(nodes),
        edge_index=torch.searchsorted(nodes, edge_index),
        scored_nodes=torch.searchsorted(nodes, rows),
        endpoints=None if graph.topology.endpoints is None else graph.topology.endpoints[:, nodes],
    )


def _run_stock_gcpal(network: GcpalNetwork, subgraph: RowSubgraph) -> Tensor:
    states = subgraph.x
    for conv, norm in zip(network.encoder.convs, network.encoder.norms, strict=True):
        previous_states = states
        states = network.encoder.dropout(norm(conv(states, subgraph.edge_index)).relu())
    role_sums = []
    if subgraph.endpoints is not None:
        sources, targets = subgraph.edge_index
        roles = product(subgraph.endpoints, repeat=2)
        for channels, (row_accounts, neighbor_accounts) in zip(previous_states.tensor_split(4, 1), roles, strict=True):
            has_role = row_accounts[targets] == neighbor_accounts[sources]
            role_sums.append(scatter(channels[sources[has_role]], targets[has_role], dim_size=len(states)).log1p())
    return network.classifier(torch.cat([states, *role_sums, subgraph.x], dim=1)[subgraph.scored_nodes])
