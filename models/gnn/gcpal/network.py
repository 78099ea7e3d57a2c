"""GCPAL's network: a GIN encoder on the line graph, a projector for pre-training, and a classifier."""

import re
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from amlbase.core.backend import Backend, get_backend
from amlbase.features.graphs.edge_attributes import compute_edge_attributes, compute_recurrence_columns
from amlbase.features.graphs.line_graph import LINE_GRAPH_COLUMNS, build_line_graph
from amlbase.features.graphs.transaction_index import TransactionIndex
from amlbase.models.data import Inputs, TrainingData
from amlbase.models.gnn.gcpal.encoder import GinEncoder, RowGraph, RowTopology
from amlbase.models.gnn.gcpal.model import Gcpal
from amlbase.models.gnn.gcpal.pretraining import pretrain_encoder
from amlbase.models.gnn.network import Network, build_mlp
from amlbase.models.gnn.weights import load_weights, save_weights
from amlbase.models.graph_tensors.indexing import Lookup, concatenate_lookups
from amlbase.models.graph_tensors.inputs import RawInputs, to_tensors
from amlbase.models.job import Job

PRETRAINED_FILE_NAME = "pretrained_encoder.pt"
OPTIONAL_STATISTIC = re.compile("(src|dst)_(in|out)_(time_|amount_(var|skew|kurt))")  # see `Gcpal.all_statistics`


class _GraphOptions(NamedTuple):
    """The settings that determine the line graph and its inputs. Seeds with equal options share them."""

    radius: int
    applies_signed_log: bool
    includes_recurrence: bool
    includes_edge_attributes: bool
    includes_all_statistics: bool
    has_role_sums: bool


class GcpalNetwork(Network):
    """Its readout concatenates a row's encoder state and its standardized inputs."""

    weights_file_name = "finetuned_seed_{seed}.pt"
    max_encoded_row_count = 1 << 19  # its states are wide, so only the neighborhoods of this many rows are stored
    typology_reads_inputs = True

    settings: Gcpal

    def __init__(self, settings: Gcpal, input_count: int) -> None:
        super().__init__(settings, input_count)
        width = settings.width
        self.state_width = 2 * width if settings.has_role_sums else width
        self.encoder = GinEncoder(input_count, width, settings.layers, settings.dropout, settings.initial_eps)
        self.projector = build_mlp(width, width)
        self.classifier = nn.Sequential(
            nn.Linear(self.state_width + input_count, width),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Dropout(settings.dropout),
            nn.Linear(width, 2),
        )

    @staticmethod
    def build_graph(settings: Gcpal, data: Inputs, graph_stop: int, job: Job) -> tuple[RowTopology, RawInputs]:
        """Return the line graph of all rows, which serves every split."""
        options = _GraphOptions(
            radius=settings.reach,
            applies_signed_log=settings.log_inputs,
            includes_recurrence=settings.recurrence,
            includes_edge_attributes=settings.edge_attributes,
            includes_all_statistics=settings.all_statistics,
            has_role_sums=settings.has_role_sums,
        )
        return job.shared.once(_build_row_topology, data, options, get_backend(job.device, job.threads))

    @staticmethod
    def get_initialization_seed(settings: Gcpal, job: Job) -> int:
        return settings.pretraining.seed

    def prepare_training(self, graph: RowGraph, data: TrainingData, job: Job) -> None:
        """Load the pre-trained weights, computing them unless another seed has. Pre-training uses no labels."""

        def write_pretrained_weights(directory: Path) -> None:
            row_count = data.train.stop if data.view == "past" else len(data)
            pretrain_encoder(self.encoder, self.projector, graph, row_count, self.settings.pretraining)
            save_weights(self.get_host_state(), directory / PRETRAINED_FILE_NAME)

        unsupervised_settings = asdict(self.settings) | {"schedule": None, "typology": None}
        directory = job.shared.get_directory("pretraining", unsupervised_settings, write_pretrained_weights)
        self.pretrained_path = directory / PRETRAINED_FILE_NAME
        self.load_state_dict(load_weights(self.pretrained_path))

    def forward(self, graph: RowGraph, rows: Tensor) -> Tensor:
        return torch.cat([self.encoder(graph, rows), graph.inputs(rows)], dim=1)

    def encode_rows(self, graph: RowGraph, rows: Tensor) -> Lookup:
        return concatenate_lookups(self.encoder.encode_rows(graph, rows), graph.inputs)

    def get_readout_names(self, input_names: list[str]) -> list[str]:
        return ["linked_rows"] * self.state_width + input_names

    def save_extra_files(self, directory: Path) -> None:
        shutil.copyfile(self.pretrained_path, directory / PRETRAINED_FILE_NAME)


def _build_row_topology(data: Inputs, options: _GraphOptions, backend: Backend) -> tuple[RowTopology, RawInputs]:
    is_past = data.view == "past"
    index = TransactionIndex(backend, data.transactions, by_time=is_past)
    start, source, line_graph_features = to_tensors(build_line_graph(index, options.radius))
    graph_columns = dict(zip(LINE_GRAPH_COLUMNS, line_graph_features.T, strict=True))
    if options.includes_edge_attributes:
        attributes = compute_edge_attributes(
            index if is_past else TransactionIndex(backend, data.transactions, by_time=True),
            data.encoding,
            data.view,
            ports=True,
            recurrence=options.includes_recurrence,
            time_scale=data.time_scale,
            pair_attributes=True,
        )
        # One graph serves all splits, so even the time's quantile would leave its training range.
        new_names = attributes.keys() - {"time", *data.features.columns}
        graph_columns |= to_tensors({name: values for name, values in attributes.items() if name in new_names})
    elif options.includes_recurrence and is_past:
        graph_columns |= to_tensors(compute_recurrence_columns(index, data.time_scale))
    optional_columns = list(filter(OPTIONAL_STATISTIC.match, data.features.columns))
    endpoints = torch.stack([to_tensors(index.src), to_tensors(index.dst)]) if options.has_role_sums else None
    return RowTopology(start, source, endpoints=endpoints), RawInputs(
        matrix=data.features.to_backend(backend),
        applies_signed_log=options.applies_signed_log,
        graph_columns=graph_columns,
        excluded_columns=[] if options.includes_all_statistics else optional_columns,
    )
