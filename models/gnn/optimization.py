"""Gradient descent: the loss of a batch, an optimizer step, and the steps of an epoch."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import Optimizer
from torch.optim.swa_utils import get_ema_multi_avg_fn

from amlbase.models.gnn.network import AttributedGraph, Network
from amlbase.models.gnn.runtime import use_mixed_precision
from amlbase.models.gnn.sampling import EpochBatches
from amlbase.models.gnn.schedule import TrainingSchedule

MAX_GRADIENT_NORM = 1.0


def train_epoch(
    network: Network,
    graph: AttributedGraph,
    optimizer: Optimizer,
    batches: EpochBatches,
    schedule: TrainingSchedule,
    epoch: int,
) -> tuple[float, dict[str, Tensor]]:
    """Take one step per batch. Return the mean loss and a `state_dict` averaged over the steps.

    Averaged weights score with less variance than the last step's, and later steps have more weight in the average.
    All batches are copied to the device at once and all losses are read at once, to limit GPU synchronizations.
    """
    averaged_state = deepcopy(network.train().state_dict())
    current_state = network.state_dict()
    float_names = [name for name, value in averaged_state.items() if value.is_floating_point()]
    averaged_tensors = [averaged_state[name] for name in float_names]
    current_tensors = [current_state[name] for name in float_names]
    device_batches = [torch.from_numpy(array).to(network.device) for array in batches]
    losses = []
    for step, (rows, labels, weights) in enumerate(zip(*device_batches, strict=True)):
        completed_fraction = (epoch + step / len(batches.rows)) / schedule.epochs
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * (1 + math.cos(math.pi * completed_fraction)) / 2
        loss = compute_batch_loss(network, graph, rows, labels, weights)
        run_optimizer_step(network, optimizer, loss)
        get_ema_multi_avg_fn(decay=step / (step + 2))(averaged_tensors, current_tensors, None)
        losses.append(loss.detach())
    return torch.stack(losses).mean().item(), averaged_state


def compute_batch_loss(
    network: Network, graph: AttributedGraph, rows: Tensor, labels: Tensor, weights: Tensor
) -> Tensor:
    """Return the sum of the cross-entropies of `rows`, each multiplied by its weight."""
    with use_mixed_precision(rows.device):
        logits = network.classifier(network(graph, rows))
    return (cross_entropy(logits.float(), labels, reduction="none") * weights).sum()


def run_optimizer_step(network: nn.Module, optimizer: Optimizer, loss: Tensor) -> None:
    """Backpropagate `loss`, clip the gradient norm and update the parameters of `network`."""
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM, foreach=True)
    optimizer.step()
