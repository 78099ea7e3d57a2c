"""A network's inputs for every row: gathered on its device, standardized, and quantized to 16 bits."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from amlbase.core.backend import Array, release_gpu_memory
from amlbase.features.matrix import ColumnBlock, Matrix, split_row_blocks
from amlbase.models.graph_tensors.indexing import CPU_BLOCK_ROW_COUNT, GPU_BLOCK_ROW_COUNT

MAX_Z_SCORE = 10  # standardized inputs are clipped to this many standard deviations
QUANTIZATION_STEP = 1 / 2048  # in standard deviations; MAX_Z_SCORE / QUANTIZATION_STEP fits int16
MIN_INPUT_VARIANCE = 1e-12  # an input with no more than this is centered but not scaled


class InputScaler(NamedTuple):
    """The mean and the standard deviation of each input. Tuples make it usable as a cache key."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class InputTable:
    """A lookup of standardized float32 inputs. Those of row i are `values[i] * step`."""

    values: Tensor
    step: float = 1.0

    def __call__(self, rows: Tensor) -> Tensor:
        return self.values.index_select(0, rows).float().mul_(self.step)


@dataclass(frozen=True, eq=False)
class RawInputs:
    """The inputs before scaling: the columns of `matrix`, if it has any, followed by `graph_columns`.

    Attributes:
        matrix: Features, readable on the device of `graph_columns`. A missing value is read as zero.
        applies_signed_log: Whether `matrix` is transformed by sign(x) * log(1 + |x|).
        graph_columns: At least one column computed with the graph, by name. Each has one value per graph row.
        excluded_columns: The names of the columns of `matrix` that are no inputs.
    """

    matrix: Matrix
    applies_signed_log: bool
    graph_columns: dict[str, Tensor]
    excluded_columns: Collection[str] = ()

    @property
    def names(self) -> list[str]:
        return [*(name for name in self.matrix.columns if name not in self.excluded_columns), *self.graph_columns]

    def fit_scaler(self, row_count: int) -> InputScaler:
        """Return the statistics of the first `row_count` rows."""
        _, first_row = next(self._iterate_blocks(1))
        pivot = first_row[0].double()  # sums of differences from it keep their precision
        total = torch.zeros_like(pivot)
        square_total = torch.zeros_like(pivot)
        for _, block in self._iterate_blocks(row_count):
            centered = block.double().sub_(pivot)
            total += centered.sum(0)
            square_total += centered.square_().sum(0)
        shift = total / row_count
        variance = square_total / row_count - shift**2
        std = torch.where(variance > MIN_INPUT_VARIANCE, variance.sqrt(), 1)
        return InputScaler(mean=tuple((pivot + shift).float().tolist()), std=tuple(std.float().tolist()))

    def standardize(self, scaler: InputScaler, is_quantized: bool) -> InputTable:
        """Return the clipped z-scores of all rows, stored as int16 if `is_quantized` and otherwise as float32."""
        if self.matrix.gpu:
            release_gpu_memory()  # torch can then use the memory in which CuPy built the graph
        first_column = next(iter(self.graph_columns.values()))
        row_count = len(first_column)
        mean = torch.tensor(scaler.mean, device=first_column.device)
        std = torch.tensor(scaler.std, device=first_column.device)
        values = first_column.new_empty(row_count, len(mean), dtype=torch.int16 if is_quantized else torch.float32)
        for rows, block in self._iterate_blocks(row_count):
            block.sub_(mean).div_(std).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)
            values[rows] = block.div_(QUANTIZATION_STEP).round_() if is_quantized else block
        return InputTable(values, QUANTIZATION_STEP if is_quantized else 1.0)

    def _iterate_blocks(self, row_count: int) -> Iterator[tuple[slice, Tensor]]:
        """Yield slices of the first `row_count` rows, each with a new float32 tensor of its inputs."""
        block_row_count = GPU_BLOCK_ROW_COUNT if self.matrix.gpu else CPU_BLOCK_ROW_COUNT
        for chunk in split_row_blocks(slice(0, row_count)):
            column_blocks = list(
                map(self._drop_excluded, self.matrix.column_blocks, self.matrix.read_column_blocks(chunk))
            )
            for rows in split_row_blocks(chunk, block_row_count):
                rows_in_chunk = slice(rows.start - chunk.start, rows.stop - chunk.start)
                graph_values = torch.stack([column[rows].float() for column in self.graph_columns.values()], dim=1)
                matrix_values = (self._transform_features(block[rows_in_chunk]) for block in column_blocks)
                yield rows, torch.cat([*matrix_values, graph_values], dim=1)

    def _drop_excluded(self, column_block: ColumnBlock, values: Array) -> Array:
        indices = [index for index, name in enumerate(column_block.names) if name not in self.excluded_columns]
        return values if len(indices) == len(column_block.names) else values[:, indices]

    def _transform_features(self, features: Array) -> Tensor:
        values = to_tensors(features.copy()).nan_to_num_()
        return values.abs().log1p_().copysign_(values) if self.applies_signed_log else values


def to_tensors(arrays: Any) -> Any:
    """Convert a NumPy or CuPy array, or nested dicts and named tuples of them, to tensors that share their memory."""
    if isinstance(arrays, dict):
        return {name: to_tensors(array) for name, array in arrays.items()}
    if isinstance(arrays, tuple):
        return type(arrays)(*map(to_tensors, arrays))
    return torch.from_numpy(arrays) if isinstance(arrays, np.ndarray) else torch.from_dlpack(arrays)
