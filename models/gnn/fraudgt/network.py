"""FraudGT's network: transformer layers on the account graph, and a classifier of their readout."""

import torch
from torch import Tensor, nn

from amlbase.models.gnn.account_network import AccountNetwork, LayerPlan
from amlbase.models.gnn.fraudgt.layer import TransformerLayer
from amlbase.models.gnn.fraudgt.model import FraudGt
from amlbase.models.graph_tensors.account_topology import AccountTopology
from amlbase.models.graph_tensors.indexing import Lookup, chain_lookup
from amlbase.models.graph_tensors.inputs import InputTable


class FraudGtNetwork(AccountNetwork):
    """A layer updates an edge from the node states that enter the layer, not from those that leave it."""

    def __init__(self, settings: FraudGt, input_count: int) -> None:
        super().__init__(settings, input_count)
        self.layers = nn.ModuleList(
            TransformerLayer(settings, self.relation_count, count) for count in self.updated_relation_counts
        )
        self.classifier = nn.Sequential(
            nn.Linear(self.readout_width, self.readout_width),
            nn.Dropout(settings.dropout),
            nn.ReLU(),
            nn.Linear(self.readout_width, 2),
        )

    def plan_layers(self, topology: AccountTopology, rows: Tensor, keeps_hops: bool) -> list[LayerPlan]:
        payments = topology.payments
        required_nodes = [payments.source.index_select(0, rows), payments.target.index_select(0, rows)]
        # The edges that a layer reads were updated one layer earlier, from node states of the layer before that.
        deferred_nodes: list[Tensor] = []
        plans = []
        for _ in range(len(self.layers) - 1):
            nodes, hops = topology.find_hops(torch.cat(required_nodes))
            plans.append(LayerPlan(nodes, hops if keeps_hops else None))
            edges = list(zip(topology.relations, hops, strict=True))
            sources = [relation.source.index_select(0, hop.rows) for relation, hop in edges]
            required_nodes = [nodes, *sources, *deferred_nodes]
            deferred_nodes = [relation.target.index_select(0, hop.rows) for relation, hop in edges]
        plans.append(LayerPlan.for_first_layer(topology, torch.cat(required_nodes), keeps_hops))
        return plans[::-1]

    def embed_edges(self, inputs: InputTable) -> list[Lookup]:
        return [chain_lookup(inputs, embedding) for embedding in self.embeddings]
