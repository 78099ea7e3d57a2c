"""Training, scoring, saving and loading one seed of any architecture."""

from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from amlbase.core.errors import AmlbaseError
from amlbase.core.progress import iterate_with_progress
from amlbase.features.matrix import RowSelection, count_rows, split_row_blocks, to_row_indices
from amlbase.models.data import Inputs, TrainingData
from amlbase.models.gnn.network import AttributedGraph, Network
from amlbase.models.gnn.optimization import train_epoch
from amlbase.models.gnn.runtime import seed_generators, use_mixed_precision
from amlbase.models.gnn.sampling import count_rescored_rows, sample_batches, sample_validation_rows
from amlbase.models.gnn.schedule import TrainingSchedule
from amlbase.models.gnn.weights import (
    TrainingProgress,
    load_weights,
    restore_checkpoint,
    save_checkpoint,
    save_weights,
)
from amlbase.models.graph_tensors.indexing import Lookup, split_id_blocks
from amlbase.models.graph_tensors.inputs import RawInputs
from amlbase.models.job import AVERAGE_PRECISION, Job
from amlbase.scoring.metrics import compute_average_precision
from amlbase.scoring.thresholds import ValidationMetrics

WEIGHTS_FORMAT_VERSION = 2  # networks of format 1 were trained on inputs that were not quantized
STALE_SCORE_FACTOR = 1e-3  # applied to the rows that are not rescored, since the first epoch's scores are far too high


class _CachedReadouts(NamedTuple):
    key: tuple[Inputs, int, slice]  # the data, `graph_stop` and the rows
    lookup: Lookup


class NetworkTrainer:
    """Holds the network of one seed, which `fit` or `load` creates. `settings` is its `NetworkModel`.

    The parameter `graph_stop` is the end of the split whose rows are scored. Under `view=published`, an architecture
    may exclude the rows from that index onward from its graph, as PNA and GIN do.
    """

    network: Network

    def __init__(self, network_class: type[Network], settings: Any, job: Job) -> None:
        self.network_class = network_class
        self.settings = settings
        self.job = job
        self.format_version = WEIGHTS_FORMAT_VERSION
        self._cached_readouts: _CachedReadouts | None = None

    def initialize_network(self, data: TrainingData) -> None:
        """Create `network` in the state from which supervised training starts."""
        _, raw_inputs = self.network_class.build_graph(self.settings, data, data.train.stop, self.job)
        scaler = self.job.shared.once(RawInputs.fit_scaler, raw_inputs, data.train.stop)
        seed_generators(self.job.device, self.network_class.get_initialization_seed(self.settings, self.job))
        self.network = self.network_class(self.settings, len(scaler.mean)).to(self.job.device)
        self.network.set_scaler(scaler)
        self.network.prepare_training(self.get_graph(data, data.train.stop), data, self.job)

    def get_graph(self, data: Inputs, graph_stop: int) -> AttributedGraph:
        """Return the graph with its inputs standardized by the network's scaler. Both are cached across seeds."""
        topology, raw_inputs = self.network_class.build_graph(self.settings, data, graph_stop, self.job)
        is_quantized = self.format_version > 1
        inputs = self.job.shared.once(RawInputs.standardize, raw_inputs, self.network.get_scaler(), is_quantized)
        return AttributedGraph(topology, inputs)

    def fit(self, data: TrainingData) -> None:
        """Train a new network, or resume from `job.checkpoint`, and keep the weights of the best epoch."""
        job = self.job
        schedule: TrainingSchedule = self.settings.schedule
        self.initialize_network(data)
        graph = self.get_graph(data, data.train.stop)
        optimizer = torch.optim.Adam(self.network.parameters(), schedule.learning_rate, fused=True)
        progress = restore_checkpoint(job.checkpoint, self.network, optimizer)
        for loss, average_precision in progress.curve:
            job.log(loss, average_precision, AVERAGE_PRECISION)

        remaining_epochs = range(len(progress.curve), schedule.epochs)
        for epoch in iterate_with_progress(remaining_epochs, f"Network seed {job.seed}", "epoch"):
            if epoch - progress.best_epoch > schedule.patience:
                break
            # Each epoch has its own seed, so a resumed run is identical to an uninterrupted one.
            rng = np.random.default_rng([job.seed, epoch])
            seed_generators(job.device, int(rng.integers(2**31)))
            batches = sample_batches(data.labels[data.train], progress.scores, schedule, job.device == "cuda", rng)
            loss, averaged_state = train_epoch(self.network, graph, optimizer, batches, schedule, epoch)

            last_step_state = deepcopy(self.network.state_dict())
            self.network.load_state_dict(averaged_state)
            average_precision = self._evaluate_epoch(data, progress, epoch)
            self.network.load_state_dict(last_step_state)

            progress.curve.append((loss, average_precision))
            if progress.best_epoch == epoch:
                progress.best_state = averaged_state
            if job.checkpoint:
                save_checkpoint(job.checkpoint, progress, self.network, optimizer)
            job.log(loss, average_precision, AVERAGE_PRECISION)
        self.network.load_state_dict(progress.best_state)

    @torch.no_grad()
    def predict_probabilities(self, data: Inputs, graph_stop: int, rows: RowSelection) -> np.ndarray:
        """Return the float32 probability that each of `rows` is illicit."""
        probabilities = torch.empty(count_rows(rows), device=self.job.device)
        filled_count = 0
        for readout in self._iterate_readouts(data, graph_stop, rows):
            probabilities[filled_count : filled_count + len(readout)] = self._compute_log_odds(readout).sigmoid()
            filled_count += len(readout)
        return probabilities.cpu().numpy()

    def iterate_typology_inputs(self, data: Inputs, graph_stop: int, rows: RowSelection) -> Iterator[np.ndarray]:
        """Yield the typology classifier's inputs for consecutive blocks of `rows`."""
        blocks: Iterator[Tensor]
        if self.network.typology_reads_inputs:
            blocks = map(self.get_graph(data, graph_stop).inputs, split_id_blocks(self._to_row_ids(rows)))
        else:
            blocks = self._iterate_readouts(data, graph_stop, rows)
        return (block.cpu().numpy() for block in blocks)

    def compute_contributions(self, data: Inputs, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return, per readout name, gradient × input at the classifier for each of `rows`, in log-odds."""
        if not len(rows):
            return {}
        readout = torch.cat(list(self._iterate_readouts(data, len(data), rows)))
        (gradient,) = torch.autograd.grad(self._compute_log_odds(readout.requires_grad_()).sum(), readout)
        contributions = (gradient * readout.detach()).cpu().numpy()
        _, raw_inputs = self.network_class.build_graph(self.settings, data, len(data), self.job)
        names = np.array(self.network.get_readout_names(raw_inputs.names))
        return {name: contributions[:, names == name].sum(axis=1) for name in dict.fromkeys(names.tolist())}

    def save(self, directory: Path, validation: ValidationMetrics) -> None:
        """Write this seed's weight file into `directory`, with the keys that AMLworld-Compact's files have."""
        content = {
            "model_state_dict": self.network.get_host_state(),
            "best_val_f1": validation.f1,
            "best_threshold": validation.threshold,
            "seed": self.job.seed,
            "feat_dim": len(self.network.mean),
            "hidden_dim": self.settings.width,
            "num_layers": self.settings.layers,
            "format_version": self.format_version,
        }
        save_weights(content, self._get_weights_path(directory))
        self.network.save_extra_files(directory)

    def load(self, directory: Path) -> None:
        """Read this seed's weight file. Raise AmlbaseError if it is unreadable or has a newer format."""
        path = self._get_weights_path(directory)
        content = load_weights(path)
        self.format_version = content["format_version"]
        if self.format_version > WEIGHTS_FORMAT_VERSION:
            raise AmlbaseError(f"Weight file {path} has format {self.format_version}, which requires a newer amlbase")
        self.network = self.network_class(self.settings, content["feat_dim"]).to(self.job.device)
        self.network.load_state_dict(content["model_state_dict"])

    def free_memory(self) -> None:
        """Release the node states that were cached for the last scored slice."""
        self._cached_readouts = None

    def _evaluate_epoch(self, data: TrainingData, progress: TrainingProgress, epoch: int) -> float:
        """Update `progress.scores` if that is due, and return the validation average precision or its estimate."""
        labeled_row_count = len(data.labels)
        labels = data.labels[data.validation]
        rescored_count = count_rescored_rows(labeled_row_count, epoch, self.job.device == "cuda")
        if progress.scores is None or rescored_count == labeled_row_count:
            progress.scores = self.predict_probabilities(data, labeled_row_count, np.arange(labeled_row_count))
            return float(compute_average_precision(labels, progress.scores[data.validation]))
        if rescored_count:
            top_rows = np.sort(np.argsort(-progress.scores)[:rescored_count])
            progress.scores *= STALE_SCORE_FACTOR
            progress.scores[top_rows] = self.predict_probabilities(data, labeled_row_count, top_rows)
        sample, weights = sample_validation_rows(labels, progress.scores[data.validation], self.job.seed)
        scores = self.predict_probabilities(data, labeled_row_count, data.validation.start + sample)
        return float(compute_average_precision(labels[sample], scores, weights))

    def _iterate_readouts(self, data: Inputs, graph_stop: int, rows: RowSelection) -> Iterator[Tensor]:
        for chunk in split_row_blocks(rows, self.network.max_encoded_row_count):
            lookup = self._encode_rows(data, graph_stop, chunk)
            for block in split_id_blocks(self._to_row_ids(chunk)):
                with torch.no_grad(), use_mixed_precision(block.device):
                    readout = lookup(block).float()
                yield readout
            del lookup  # otherwise its states stay allocated while the next chunk's are computed

    def _encode_rows(self, data: Inputs, graph_stop: int, rows: RowSelection) -> Lookup:
        """Return the readout lookup. That of a slice is cached, as a split's typologies follow its probabilities."""
        if isinstance(rows, slice) and self._cached_readouts and self._cached_readouts.key == (data, graph_stop, rows):
            return self._cached_readouts.lookup
        self.free_memory()
        graph = self.get_graph(data, graph_stop)
        with torch.no_grad(), use_mixed_precision(self.network.device):
            lookup = self.network.eval().encode_rows(graph, self._to_row_ids(rows))
        if isinstance(rows, slice):
            self._cached_readouts = _CachedReadouts(key=(data, graph_stop, rows), lookup=lookup)
        return lookup

    def _compute_log_odds(self, readout: Tensor) -> Tensor:
        return self.network.classifier(readout).diff(dim=1).squeeze(1)

    def _to_row_ids(self, rows: RowSelection) -> Tensor:
        return torch.tensor(to_row_indices(rows), dtype=torch.int32, device=self.job.device)

    def _get_weights_path(self, directory: Path) -> Path:
        return directory / self.network_class.weights_file_name.format(seed=self.job.seed)
