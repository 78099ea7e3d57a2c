"""The base class of the networks on the account graph: sparse evaluation of their layers, and the readout.

Only the node states that the scored rows depend on are computed. Edge states are computed on demand and never stored.
"""

from abc import abstractmethod
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from amlbase.core.backend import get_backend
from amlbase.models.data import Inputs
from amlbase.models.gnn.account_model import AccountGraphModel
from amlbase.models.gnn.network import AttributedGraph, Network
from amlbase.models.graph_tensors.account_topology import (
    AccountGraphOptions,
    AccountTopology,
    Hop,
    build_account_topology,
)
from amlbase.models.graph_tensors.indexing import (
    Lookup,
    build_inverse_index,
    compute_in_blocks,
    find_unique_ids,
    make_sparse_lookup,
    reindex_lookup,
)
from amlbase.models.graph_tensors.inputs import InputTable, RawInputs
from amlbase.models.job import Job

AccountGraph = AttributedGraph[AccountTopology]
NodeStates = Lookup | Tensor  # a tensor of shape (width,) is the state that all nodes have before the first layer

READOUT_STATE_NAMES = ("payer_state", "payee_state", "payment_state")


class LayerPlan(NamedTuple):
    """The work of one layer."""

    nodes: Tensor  # those whose output a later layer or the readout needs, distinct and ascending
    hops: list[Hop] | None  # their incoming edges per relation, if these were kept

    @classmethod
    def for_first_layer(cls, topology: AccountTopology, nodes: Tensor, keeps_hops: bool) -> "LayerPlan":
        """Return the plan of `nodes`. No earlier layer depends on their hops, so those are found only if kept."""
        return cls(*topology.find_hops(nodes)) if keeps_hops else cls(find_unique_ids(nodes), None)


class AccountNetwork(Network):
    """Its readout concatenates the final states of a row's payer, payee and edge.

    Each of `layers` has two methods. `update_nodes(topology, node_states, edge_states, hops)` returns a lookup of the
    new states of distinct, ascending nodes. `update_edges(topology, old_node_states, new_node_states, edge_states)`
    returns a lookup of the new edge states per relation.
    """

    settings: AccountGraphModel
    layers: Any  # a ModuleList, whose element type torch's annotations cannot express

    def __init__(self, settings: AccountGraphModel, input_count: int) -> None:
        super().__init__(settings, input_count)
        self.relation_count = 2 if settings.reverse else 1
        # The last layer updates only the forward edges, since the readout does not use the reverse ones.
        self.updated_relation_counts = [self.relation_count] * (settings.layers - 1) + [1]
        self.readout_width = len(READOUT_STATE_NAMES) * settings.width + (input_count if settings.matrix else 0)
        # Nodes have no features, so all start from this learned state.
        self.first_state = nn.Parameter(torch.empty(settings.width).uniform_(-1, 1))
        self.embeddings = nn.ModuleList(nn.Linear(input_count, settings.width) for _ in range(self.relation_count))

    @abstractmethod
    def plan_layers(self, topology: AccountTopology, rows: Tensor, keeps_hops: bool) -> list[LayerPlan]:
        """Return the nodes that each layer must compute for `rows`, first layer first."""

    @abstractmethod
    def embed_edges(self, inputs: InputTable) -> list[Any]:
        """Return, per relation, a lookup of the edge states before the first layer."""

    def activate_endpoints(self, states: Tensor) -> Tensor:
        """Return the readout columns for the final `states` of payers or payees."""
        return states

    @staticmethod
    def build_graph(
        settings: AccountGraphModel, data: Inputs, graph_stop: int, job: Job
    ) -> tuple[AccountTopology, RawInputs]:
        """Under `view=past` one graph has all rows. Under `view=published` it has the rows before `graph_stop`."""
        is_past = data.view == "past"
        options = AccountGraphOptions(
            max_neighbor_count=settings.recent_neighbours if is_past else settings.neighbours,
            has_reverse_edges=settings.reverse,
            has_ports=settings.ports,
            pools_parallel_edges=settings.pools_parallel_edges,
            includes_features=settings.matrix,
            includes_recurrence=settings.recurrence,
            uses_absolute_time=settings.absolute_time,
            has_pair_attributes=settings.has_pair_attributes,
        )
        row_count = len(data) if is_past else graph_stop
        return job.shared.once(build_account_topology, data, row_count, options, get_backend(job.device, job.threads))

    def forward(self, graph: AccountGraph, rows: Tensor) -> Tensor:
        return self._apply_layers(graph, rows, is_single_batch=True)(rows)

    def encode_rows(self, graph: AccountGraph, rows: Tensor) -> Lookup:
        return self._apply_layers(graph, rows, is_single_batch=False)

    def get_readout_names(self, input_names: list[str]) -> list[str]:
        state_names = [name for name in READOUT_STATE_NAMES for _ in range(self.settings.width)]
        return state_names + input_names if self.settings.matrix else state_names

    def _apply_layers(self, graph: AccountGraph, rows: Tensor, is_single_batch: bool) -> Lookup:
        """Return the readout lookup of `rows`. Unless they are a single batch, node states are computed in blocks."""
        topology = graph.topology
        previous_states: NodeStates = self.first_state
        edge_states = self.embed_edges(graph.inputs)
        plans = self.plan_layers(topology, rows, keeps_hops=is_single_batch)
        for layer, plan in zip(self.layers, plans, strict=True):
            compute_states = layer.update_nodes(topology, previous_states, edge_states, plan.hops)
            if is_single_batch:
                node_states = make_sparse_lookup(compute_states(plan.nodes), plan.nodes)
            else:
                values = compute_in_blocks(compute_states, plan.nodes)
                inverse_index = build_inverse_index(plan.nodes, topology.node_count)
                node_states = reindex_lookup(partial(values.index_select, 0), inverse_index)
            edge_states = layer.update_edges(topology, previous_states, node_states, edge_states)
            previous_states = node_states
        return partial(self._compute_readout, graph, node_states, edge_states[0])

    def _compute_readout(self, graph: AccountGraph, node_states: Lookup, edge_states: Lookup, rows: Tensor) -> Tensor:
        payments = graph.topology.payments
        payer_states = self.activate_endpoints(node_states(payments.source[rows]))
        payee_states = self.activate_endpoints(node_states(payments.target[rows]))
        column_blocks = [payer_states, payee_states, edge_states(rows)]
        if self.settings.matrix:  # a skip connection, since an edge state is too narrow to carry so many columns
            column_blocks.append(graph.inputs(rows))
        return torch.cat(column_blocks, dim=1)
