"""PNA's and GIN's convolutions, computed from the weights of PyG's layers, and MEGA's pooling of parallel edges.

Each computes the messages of a `Hop` once, regardless of how many nodes aggregate them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch_geometric.nn import GINEConv, PNAConv
from torch_geometric.nn.aggr import DegreeScalerAggregation

from amlbase.models.gnn.account_network import NodeStates
from amlbase.models.gnn.aggregation import AGGREGATORS, STD, SegmentStatistics, SegmentSum
from amlbase.models.gnn.network import build_mlp
from amlbase.models.graph_tensors.account_topology import Hop
from amlbase.models.graph_tensors.indexing import Lookup, concatenate_lookups

DEGREE_SCALERS = ["identity", "amplification", "attenuation"]
# PyG derives its buffer `avg_deg_log` from a degree histogram. The buffer is overwritten before training.
PLACEHOLDER_DEGREE_HISTOGRAM = [0, 1]

Convolution = Callable[[Tensor, Hop], Tensor]  # maps the states of some nodes and their incoming edges to its output


@dataclass(frozen=True)
class EdgeStates:
    """The lookup `linear(inputs(rows), weight, bias)`, unevaluated so that later linear maps can be folded into it."""

    inputs: Lookup
    weight: Tensor
    bias: Tensor

    @classmethod
    def from_lookup(cls, states: Lookup, like: Tensor) -> "EdgeStates":
        """Wrap `states` in the identity map. `like` is a vector with their width and device."""
        return cls(states, torch.eye(len(like), device=like.device), torch.zeros_like(like))

    def __call__(self, rows: Tensor) -> Tensor:
        return linear(self.inputs(rows), self.weight, self.bias)

    def fold_linear(self, weight: Tensor, bias: Tensor | None = None) -> "EdgeStates":
        """Return these states followed by the linear map with `weight` and `bias`."""
        return EdgeStates(self.inputs, weight @ self.weight, linear(self.bias, weight, bias))


def build_pna_conv(width: int, tower_count: int) -> PNAConv:
    """Return PyG's PNA layer, with `width` channels in its nodes, edges and output."""
    histogram = torch.tensor(PLACEHOLDER_DEGREE_HISTOGRAM)
    return PNAConv(width, width, AGGREGATORS, DEGREE_SCALERS, deg=histogram, edge_dim=width, towers=tower_count)


def build_gin_conv(width: int) -> GINEConv:
    """Return PyG's GINE layer, with `width` channels in its nodes, edges and output."""
    return GINEConv(build_mlp(width, width), edge_dim=width)


def fold_convolution(conv: nn.Module, source_states: NodeStates, edge_states: EdgeStates) -> Convolution:
    """Return an equivalent of `conv` with its linear maps multiplied together. It is valid until the weights change.

    Both `source_states` and `edge_states` are looked up by edge.
    """
    folded_class = FoldedPnaConv if isinstance(conv, PNAConv) else FoldedGinConv
    return folded_class(conv, source_states, edge_states)


class FoldedGinConv:
    """`GINEConv` with its edge encoder folded into the edge states."""

    def __init__(self, conv: GINEConv, source_states: NodeStates, edge_states: EdgeStates) -> None:
        bias = conv.lin.bias + source_states if isinstance(source_states, Tensor) else conv.lin.bias
        self.update_mlp = conv.nn
        self.source_states = source_states
        self.edge_terms = edge_states.fold_linear(conv.lin.weight, bias)

    def __call__(self, target_states: Tensor, hop: Hop) -> Tensor:
        messages = self.edge_terms(hop.rows).float()
        if not isinstance(self.source_states, Tensor):
            messages += self.source_states(hop.rows)
        sums = SegmentSum.apply(messages.relu_(), hop.begin, hop.end)
        return self.update_mlp(sums.index_select(0, hop.node_segment).add_(target_states))


class FoldedPnaConv:
    """`PNAConv` with its towers and encoders folded together, as everything but the aggregators is linear.

    The target's term and the bias of a message shift the mean and the extrema and leave the standard deviation
    unchanged, so they are applied after the aggregation, once per node.
    """

    def __init__(self, conv: PNAConv, source_states: NodeStates, edge_states: EdgeStates) -> None:
        width = conv.F_in
        tower_count = conv.towers
        pre_weight = torch.cat([tower[0].weight for tower in conv.pre_nns])
        target_weight, source_weight, edge_weight = pre_weight.split(width, dim=1)
        edge_terms = edge_states.fold_linear(conv.edge_encoder.weight, conv.edge_encoder.bias).fold_linear(edge_weight)
        message_bias = torch.cat([tower[0].bias for tower in conv.pre_nns]) + edge_terms.bias
        if isinstance(source_states, Tensor):
            self.message_inputs = edge_terms.inputs
            self.message_weight = edge_terms.weight
            message_bias = message_bias + source_weight @ source_states
        else:
            self.message_inputs = concatenate_lookups(source_states, edge_terms.inputs)
            self.message_weight = torch.cat([source_weight, edge_terms.weight], dim=1)

        # Axes: o, the layer's outputs; t, towers; k, a tower's outputs; i, the target's state and then the aggregates.
        post_weight = torch.stack([tower[0].weight for tower in conv.post_nns])
        output_weight = torch.einsum("otk,tki->oti", conv.lin.weight.view(width, tower_count, -1), post_weight)
        self.root_weight = output_weight[:, :, :width].sum(1)
        self.root_bias = conv.lin(torch.cat([tower[0].bias for tower in conv.post_nns]))

        scaler_count = len(DEGREE_SCALERS)
        aggregate_weight = (
            output_weight[:, :, width:]
            .reshape(width, tower_count, scaler_count, len(AGGREGATORS), width)
            .permute(2, 0, 3, 1, 4)
            .reshape(scaler_count * width, len(AGGREGATORS), tower_count * width)
        )
        shift_weight = aggregate_weight[:, :STD].sum(1)
        self.aggregate_weight = aggregate_weight.flatten(1)
        self.target_weight = shift_weight @ target_weight
        self.aggregate_bias = shift_weight @ message_bias
        self.mean_log_degree = conv.aggr_module.avg_deg_log

    def __call__(self, target_states: Tensor, hop: Hop) -> Tensor:
        messages = linear(self.message_inputs(hop.rows), self.message_weight).float()
        segment_terms = linear(_aggregate_messages(messages, hop), self.aggregate_weight, self.aggregate_bias)
        unscaled = linear(target_states, self.target_weight).add_(segment_terms.index_select(0, hop.node_segment))
        scales = _compute_degree_scales(hop, self.mean_log_degree).index_select(0, hop.node_segment)
        return _add_scaled_terms(linear(target_states, self.root_weight, self.root_bias), unscaled, scales)


class PnaPool(nn.Module):
    """MEGA-PNA's first stage: PNA's aggregators and scalers over parallel edges, followed by a linear map."""

    def __init__(self, width: int) -> None:
        super().__init__()
        histogram = torch.tensor(PLACEHOLDER_DEGREE_HISTOGRAM)
        self.aggr_module = DegreeScalerAggregation(AGGREGATORS, DEGREE_SCALERS, histogram)
        self.lin = nn.Linear(len(AGGREGATORS) * len(DEGREE_SCALERS) * width, width)

    def forward(self, edge_states: Tensor, hop: Hop) -> Tensor:
        """Map the states of `hop.rows` to one state per segment."""
        weight_by_scaler = torch.cat(self.lin.weight.chunk(len(DEGREE_SCALERS), dim=1))
        unscaled = linear(_aggregate_messages(edge_states.float(), hop), weight_by_scaler)
        return _add_scaled_terms(self.lin.bias, unscaled, _compute_degree_scales(hop, self.aggr_module.avg_deg_log))


class GinPool(nn.Module):
    """MEGA-GIN's first stage: an MLP of the sum of parallel edges."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.nn = build_mlp(width, width)

    def forward(self, edge_states: Tensor, hop: Hop) -> Tensor:
        """Map the states of `hop.rows` to one state per segment."""
        return self.nn(SegmentSum.apply(edge_states.float(), hop.begin, hop.end))


def _aggregate_messages(messages: Tensor, hop: Hop) -> Tensor:
    """Return PNA's aggregators per segment, with shape (segment_count, 4 * width)."""
    return SegmentStatistics.apply(messages, hop.begin, hop.end).flatten(1)


def _compute_degree_scales(hop: Hop, mean_log_degree: Tensor) -> Tensor:
    """Return the factors of `DEGREE_SCALERS` with shape (segment_count, 3). Those of an empty segment are zero."""
    degrees = hop.end - hop.begin
    amplification = torch.log1p(degrees.clamp(min=1)) / mean_log_degree
    scales = torch.stack([torch.ones_like(amplification), amplification, 1 / amplification], dim=1)
    return scales * (degrees > 0)[:, None]


def _add_scaled_terms(total: Tensor, unscaled: Tensor, scales: Tensor) -> Tensor:
    """Return `total` plus each scaler's block of columns in `unscaled` multiplied by its column of `scales`."""
    for term, scale in zip(unscaled.chunk(len(DEGREE_SCALERS), dim=1), scales.split(1, dim=1), strict=True):
        total = torch.addcmul(total, term, scale)
    return total
