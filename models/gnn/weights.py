"""Weight files and training checkpoints. Loading them cannot execute code."""

import io
import logging
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from amlbase.core.atomic import write_atomically
from amlbase.core.errors import AmlbaseError

log = logging.getLogger(__name__)


def save_weights(content: dict[str, Any], path: Path) -> None:
    """Write a dict of tensors and primitive values to `path` atomically."""
    buffer = io.BytesIO()  # writing to a file, torch would report a full disk as an internal error
    torch.save(content, buffer)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())


def load_weights(path: Path) -> dict[str, Any]:
    """Read a file of `save_weights` onto the CPU. Raise AmlbaseError if it is unreadable or holds other objects."""
    try:
        return torch.load(path, "cpu", weights_only=True)
    except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
        raise AmlbaseError(f"Weight file {path} is missing, corrupt or contains objects other than tensors") from error


@dataclass
class TrainingProgress:
    """The state that training carries from epoch to epoch, besides the network and the optimizer.

    Attributes:
        curve: The mean loss and the validation average precision of each completed epoch.
        scores: The probabilities of all training and validation rows when each was last scored.
        best_state: The averaged `state_dict` of `best_epoch`.
    """

    curve: list[tuple[float, float]] = field(default_factory=list)
    scores: np.ndarray | None = None
    best_state: dict[str, Tensor] = field(default_factory=dict)

    @property
    def best_epoch(self) -> int:
        """The epoch with the highest validation average precision.

        Epoch 0 weights the classes as they are drawn, so its probabilities are far too high. It is selected only if
        there is no other.
        """
        precisions = [average_precision for _, average_precision in self.curve]
        return max(range(1, len(precisions)), key=precisions.__getitem__, default=0)


def save_checkpoint(path: Path, progress: TrainingProgress, network: nn.Module, optimizer: Optimizer) -> None:
    """Write all that is needed to resume training after the last epoch in `progress`."""
    checkpoint = {
        "curve": progress.curve,
        "scores": torch.from_numpy(progress.scores),
        "best_network": progress.best_state,
        "network": network.state_dict(),
        "optimiser": optimizer.state_dict(),  # stored checkpoints have this spelling
    }
    save_weights(checkpoint, path)


def restore_checkpoint(path: Path | None, network: nn.Module, optimizer: Optimizer) -> TrainingProgress:
    """Load `path` into `network` and `optimizer` and return its progress, which is empty if `path` is unusable."""
    if path is None or not path.exists():
        return TrainingProgress()
    try:
        checkpoint = load_weights(path)
    except AmlbaseError:
        log.warning(f"Checkpoint {path} is corrupt, so training restarts from the first epoch")
        return TrainingProgress()
    network.load_state_dict(checkpoint["network"])
    optimizer.load_state_dict(checkpoint["optimiser"])
    log.info(f"Resuming after epoch {len(checkpoint['curve'])}")
    return TrainingProgress(
        curve=checkpoint["curve"], scores=checkpoint["scores"].numpy(), best_state=checkpoint["best_network"]
    )
