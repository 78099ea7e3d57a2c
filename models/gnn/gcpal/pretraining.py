"""GCPAL's contrastive pre-training, on two augmented views of the line graph and a k-nearest-neighbor graph."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from amlbase.core.progress import iterate_with_progress
from amlbase.models.gnn.gcpal.encoder import GinEncoder, RowGraph, RowTopology
from amlbase.models.gnn.gcpal.model import PretrainingSettings
from amlbase.models.gnn.network import AttributedGraph
from amlbase.models.gnn.optimization import run_optimizer_step
from amlbase.models.gnn.runtime import use_mixed_precision
from amlbase.models.graph_tensors.inputs import InputTable

EDGE_MASK_LENGTH = 1 << 16
# The nearest-neighbor search, by locality-sensitive hashing (LSH).
LSH_ROUND_COUNT = 4
LSH_HYPERPLANE_COUNT = 24
LSH_BLOCK_ROW_COUNT = 1 << 14  # rows hashed at once
LSH_BUCKET_ROW_COUNT = 256
LSH_BUCKETS_PER_BATCH = 64


class _ContrastiveView(NamedTuple):
    graph: RowGraph
    rows: Tensor  # the batch, as nodes of `graph`
    column_mask: Tensor | None = None


def pretrain_encoder(
    encoder: GinEncoder, projector: nn.Module, graph: RowGraph, row_count: int, settings: PretrainingSettings
) -> list[float]:
    """Train both modules without labels on a sample of the first `row_count` rows. Return the loss of each step."""
    if not settings.steps:
        return []
    device = graph.inputs.values.device
    sampled_rows = torch.randperm(row_count, dtype=torch.int32)[: settings.rows].sort().values.to(device)
    sampled_inputs = InputTable(graph.inputs.values.index_select(0, sampled_rows), graph.inputs.step)
    knn_topology = build_symmetric_topology(find_nearest_rows(sampled_inputs.values, settings.nearest))
    knn_graph = AttributedGraph(knn_topology, sampled_inputs)

    modules = nn.ModuleList([encoder, projector]).train()
    optimizer = torch.optim.Adam(modules.parameters(), settings.learning_rate, fused=True)
    losses = []
    for _ in iterate_with_progress(range(settings.steps), "GCPAL pre-training", "step"):
        batch = torch.randint(len(sampled_rows), (settings.rows_per_step,), dtype=torch.int32, device=device).unique()
        views = [
            _augment_graph(graph, sampled_rows[batch], settings),
            _augment_graph(graph, sampled_rows[batch], settings),
            _ContrastiveView(knn_graph, batch),
        ]
        with use_mixed_precision(device):
            first, second, knn = (normalize(projector(encoder(*view))) for view in views)
            augmentation_loss = _compute_contrastive_loss(first, second, settings.temperature)
            knn_loss = _compute_contrastive_loss(second, knn, settings.temperature)
            loss = (augmentation_loss + knn_loss) / 2
        run_optimizer_step(modules, optimizer, loss)
        losses.append(loss.detach())
    return torch.stack(losses).tolist()


def find_nearest_rows(vectors: Tensor, neighbor_count: int) -> Tensor:
    """Return each row's approximate nearest other rows by cosine similarity, with shape (row_count, neighbor_count).

    Each round sorts the rows by a random-hyperplane hash and compares them only within buckets of consecutive rows.
    `neighbor_count` is limited to the bucket size minus one.
    """
    row_count = len(vectors)
    bucket_size = min(LSH_BUCKET_ROW_COUNT, row_count)
    neighbor_count = min(neighbor_count, bucket_size - 1)
    nearest_rows = torch.full((row_count, neighbor_count), -1, device=vectors.device)
    similarities = torch.full((row_count, neighbor_count), -torch.inf, device=vectors.device)
    for _ in range(LSH_ROUND_COUNT):
        order = _hash_vectors(vectors).argsort(stable=True)
        full_buckets = order[: row_count // bucket_size * bucket_size].view(-1, bucket_size)
        last_bucket = order[None, -bucket_size:]  # covers the remainder by overlapping the last full bucket
        for buckets in (*full_buckets.split(LSH_BUCKETS_PER_BATCH), last_bucket):
            rows = buckets.flatten()
            candidates, candidate_similarities = _search_buckets(vectors, buckets, neighbor_count)
            is_duplicate = (candidates[:, :, None] == nearest_rows[rows][:, None]).any(2)
            candidate_similarities = candidate_similarities.masked_fill(is_duplicate, -torch.inf)
            best = torch.cat([similarities[rows], candidate_similarities], dim=1).topk(neighbor_count)
            similarities[rows] = best.values
            nearest_rows[rows] = torch.cat([nearest_rows[rows], candidates], dim=1).gather(1, best.indices)
    return nearest_rows


def build_symmetric_topology(nearest_rows: Tensor) -> RowTopology:
    """Return the graph with an edge in each direction between row i and each of `nearest_rows[i]`."""
    row_count, neighbor_count = nearest_rows.shape
    rows = torch.arange(row_count, device=nearest_rows.device).repeat_interleave(neighbor_count)
    target = torch.cat([rows, nearest_rows.flatten()])
    source = torch.cat([nearest_rows.flatten(), rows]).int()
    ends = torch.bincount(target, minlength=row_count).cumsum(0)
    return RowTopology(start=torch.cat([ends.new_zeros(1), ends]), source=source[target.argsort(stable=True)])


def _augment_graph(graph: RowGraph, rows: Tensor, settings: PretrainingSettings) -> _ContrastiveView:
    """Return a view of `graph` with random edge dropout and input column dropout."""
    edge_mask = torch.rand(EDGE_MASK_LENGTH, device=rows.device) >= settings.link_dropout
    column_mask = torch.rand(graph.inputs.values.shape[1], device=rows.device) >= settings.column_dropout
    masked_graph = AttributedGraph(replace(graph.topology, edge_mask=edge_mask, endpoints=None), graph.inputs)
    return _ContrastiveView(masked_graph, rows, column_mask)


def _compute_contrastive_loss(anchors: Tensor, positives: Tensor, temperature: float) -> Tensor:
    """Return the InfoNCE loss in which `positives[i]` matches `anchors[i]` and the other rows are negatives."""
    return cross_entropy((anchors / temperature) @ positives.T, torch.arange(len(anchors), device=anchors.device))


def _hash_vectors(vectors: Tensor) -> Tensor:
    """Return an integer per row, whose bits are its sides of new random hyperplanes."""
    normals = torch.randn(vectors.shape[1], LSH_HYPERPLANE_COUNT).to(vectors.device)
    bit_values = 1 << torch.arange(LSH_HYPERPLANE_COUNT, device=vectors.device)
    blocks = vectors.split(LSH_BLOCK_ROW_COUNT)
    return torch.cat([((block.float() @ normals > 0) * bit_values).sum(1) for block in blocks])


def _search_buckets(vectors: Tensor, buckets: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Return the nearest rows within its bucket, and their similarities, for each row of `buckets.flatten()`."""
    unit_vectors = normalize(vectors[buckets].float(), dim=2)
    cosines = unit_vectors @ unit_vectors.mT
    cosines.diagonal(dim1=1, dim2=2).fill_(-torch.inf)
    similarities, indices = cosines.topk(neighbor_count)
    return buckets.gather(1, indices.flatten(1)).view(-1, neighbor_count), similarities.view(-1, neighbor_count)
