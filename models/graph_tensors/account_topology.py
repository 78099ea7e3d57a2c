"""The account graph as tensors, and the neighborhoods of a batch in it. Any architecture on that graph can use it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from amlbase.core.backend import Backend
from amlbase.features.encoding import Encoding
from amlbase.features.graphs.account_graph import (
    EdgeRanges,
    ParallelEdges,
    Relation,
    build_account_graph,
    group_parallel_edges,
)
from amlbase.features.graphs.edge_attributes import compute_edge_attributes
from amlbase.features.graphs.transaction_index import TransactionIndex
from amlbase.features.matrix import Matrix
from amlbase.ledger import Transactions
from amlbase.models.graph_tensors.indexing import concatenate_ranges, sort_ids
from amlbase.models.graph_tensors.inputs import RawInputs, to_tensors


class GraphSource(Protocol):
    """The fields of `Inputs` from which a graph is built."""

    @property
    def transactions(self) -> Transactions: ...
    @property
    def features(self) -> Matrix: ...
    @property
    def encoding(self) -> Encoding: ...
    @property
    def view(self) -> str: ...
    @property
    def time_scale(self) -> int: ...


class Hop(NamedTuple):
    """The incoming edges of some nodes. Node i aggregates `rows[begin[s]:end[s]]`, where s is `node_segment[i]`.

    Nodes that aggregate the same edges share a segment. Segment 0 is empty.
    """

    rows: Tensor
    begin: Tensor
    end: Tensor
    node_segment: Tensor


class AccountTopology(NamedTuple):
    """A multigraph with one edge per row. A node is an account or, under `view=past`, an account at one time."""

    relations: list[Relation]  # from payer to payee and, with reverse message passing, from payee to payer
    parallel_edges: ParallelEdges | None  # None unless parallel edges are pooled

    @property
    def payments(self) -> Relation:
        """The relation from payer to payee."""
        return self.relations[0]

    @property
    def node_count(self) -> int:
        return len(self.payments.edges.end)

    def find_hops(self, nodes: Tensor) -> tuple[Tensor, list[Hop]]:
        """Return the distinct `nodes` in ascending order, and their `Hop` in each relation."""
        return find_incoming_hops(nodes, [relation.edges for relation in self.relations])


class AccountGraphOptions(NamedTuple):
    """The settings that determine an account graph. Seeds with equal options share one graph."""

    max_neighbor_count: int  # per node and relation
    has_reverse_edges: bool
    has_ports: bool
    pools_parallel_edges: bool
    includes_features: bool
    includes_recurrence: bool
    uses_absolute_time: bool
    has_pair_attributes: bool


def build_account_topology(
    data: GraphSource, row_count: int, options: AccountGraphOptions, backend: Backend
) -> tuple[AccountTopology, RawInputs]:
    """Return the graph of the first `row_count` rows of `data` and its edge attributes, on the device of `backend`."""
    transactions = data.transactions.take(slice(0, row_count))
    index = TransactionIndex(backend, transactions, by_time=True)
    edge_attributes = compute_edge_attributes(
        index,
        data.encoding,
        data.view,
        ports=options.has_ports,
        recurrence=options.includes_recurrence,
        time_scale=data.time_scale,
        absolute_time=options.uses_absolute_time,
        pair_attributes=options.has_pair_attributes,
    )
    if data.view != "past":
        index = TransactionIndex(backend, transactions, by_time=False)
    relation_count = 2 if options.has_reverse_edges else 1
    relations = build_account_graph(index, options.max_neighbor_count, options.pools_parallel_edges)[:relation_count]
    parallel_edges = None
    if options.pools_parallel_edges:
        parallel_edges = to_tensors(group_parallel_edges(index, options.max_neighbor_count))
    matrix = data.features if options.includes_features else Matrix()
    topology = AccountTopology(list(map(to_tensors, relations)), parallel_edges)
    return topology, RawInputs(
        matrix=matrix.to_backend(backend), applies_signed_log=True, graph_columns=to_tensors(edge_attributes)
    )


def find_incoming_hops(nodes: Tensor, edge_ranges: Sequence[EdgeRanges]) -> tuple[Tensor, list[Hop]]:
    """Return the distinct `nodes` in ascending order, and their `Hop` in each of `edge_ranges`.

    An edge is listed once, even if the ranges of several nodes contain it.
    """
    nodes = sort_ids(nodes)
    is_first_occurrence = nodes != pad(nodes[:-1], (1, 0), value=-1)
    bounds = [(edges.begin.index_select(0, nodes), edges.end.index_select(0, nodes)) for edges in edge_ranges]
    # Per node, the number of its edges that are in no earlier node's range.
    new_edge_counts = [end - torch.maximum(begin, pad(end[:-1], (1, 0))) for begin, end in bounds]

    # Reading all output sizes together takes one GPU synchronization.
    size_tensors = [size for counts in new_edge_counts for size in (counts.count_nonzero(), counts.sum())]
    node_count, *sizes = torch.stack([is_first_occurrence.sum(), *size_tensors]).tolist()
    first_occurrences = is_first_occurrence.nonzero_static(size=node_count).squeeze(1)

    hops = []
    for edges, (begin, end), counts, segment_count, edge_count in zip(
        edge_ranges, bounds, new_edge_counts, sizes[::2], sizes[1::2], strict=True
    ):
        segment_nodes = counts.nonzero_static(size=segment_count).squeeze(1)  # the first node of each segment
        lengths = counts.index_select(0, segment_nodes)
        degrees = end - begin
        edge_indices = concatenate_ranges(end.index_select(0, segment_nodes) - lengths, lengths, edge_count)
        segment_end = lengths.cumsum(0)
        segment_begin = segment_end - degrees.index_select(0, segment_nodes)
        node_segment = (counts > 0).cumsum(0) * (degrees > 0)
        hops.append(
            Hop(
                rows=edges.rows.index_select(0, edge_indices),
                begin=pad(segment_begin, (1, 0)),
                end=pad(segment_end, (1, 0)),
                node_segment=node_segment.index_select(0, first_occurrences),
            )
        )
    return nodes.index_select(0, first_occurrences), hops
