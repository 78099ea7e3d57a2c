"""The feature matrix. Each family's columns have their own file, read in row blocks, so it need not fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Lock

import numpy as np

from amlbase.core.backend import Array, Backend, get_backend, to_host
from amlbase.core.errors import AmlbaseError
from amlbase.core.progress import report_progress
from amlbase.features.family import FeatureFamily, RowBlocks
from amlbase.features.npy_writer import NpyRowWriter
from amlbase.ledger import Transactions

RowSelection = slice | np.ndarray  # a slice or an array of row indices
READ_BLOCK_ROW_COUNT = 1 << 18
SUMMARY_TASK_ROW_COUNT = 1 << 12
ROWS_PER_PAGE_FAULT = 256  # approximately
MAX_MAPPED_ROW_COUNT = 4 * READ_BLOCK_ROW_COUNT
MAX_GPU_MEMORY_FRACTION = 0.3  # a column block that needs less than this fraction of the free memory stays on the GPU


class ColumnBlock:
    """One family's float32 (row_count, column_count) values.

    Attributes:
        names: The column names.
        values: An array, or the path of a `.npy` file.
        device_array: A copy on the GPU, or None. The first read for a GPU creates it if it fits.
    """

    def __init__(self, names: Sequence[str], values: Path | np.ndarray, device_array: Array | None = None) -> None:
        self.names = tuple(names)
        self.values = values
        self.device_array = device_array
        self._upload_lock = Lock()

    def __len__(self) -> int:
        return len(self.to_host())

    def to_host(self) -> np.ndarray:
        """Return all values. A file is mapped on each call, so its pages are released with the returned array."""
        return np.asarray(np.load(self.values, mmap_mode="r")) if isinstance(self.values, Path) else self.values

    def read_rows(self, rows: RowSelection, gpu: Backend | None) -> Array:
        """Return the values of `rows` on the device of `gpu`, or on the host if it is None."""
        if gpu is None:
            return self._read_host_rows(rows)
        with self._upload_lock:
            if self.device_array is None and _can_keep_on_gpu(self.to_host().shape, gpu):
                self.device_array = gpu.to_device(self.to_host())
        return gpu.to_device(self._read_host_rows(rows)) if self.device_array is None else self.device_array[rows]

    def _read_host_rows(self, rows: RowSelection) -> np.ndarray:
        if isinstance(rows, slice) or rows.dtype == bool or not isinstance(self.values, Path):
            return self.to_host()[rows]
        page_fault_count = np.count_nonzero(np.bincount(np.abs(rows) // ROWS_PER_PAGE_FAULT))
        if page_fault_count * ROWS_PER_PAGE_FAULT <= MAX_MAPPED_ROW_COUNT:
            return self.to_host().take(rows, axis=0)
        # Scattered rows would map the whole file at once, so they are read from one block of the file at a time.
        output = np.empty((len(rows), len(self.names)), np.float32)
        order = np.argsort(rows, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(rows[order] // READ_BLOCK_ROW_COUNT)) + 1):
            output[indices] = self.to_host()[rows[indices]]
        return output


class RowSubsetBlock(ColumnBlock):
    """A view whose row `i` is row `source_rows[i]` of `source`. The values are read on demand."""

    def __init__(self, source: ColumnBlock, source_rows: np.ndarray) -> None:
        super().__init__(source.names, source.values)
        self.source = source
        self.source_rows = source_rows

    def __len__(self) -> int:
        return len(self.source_rows)

    def to_host(self) -> np.ndarray:
        return self.source.read_rows(self.source_rows, None)

    def read_rows(self, rows: RowSelection, gpu: Backend | None) -> Array:
        return self.source.read_rows(self.source_rows[rows], gpu)


@dataclass(frozen=True)
class Matrix:
    """All feature columns. `matrix[rows]`, with a slice or row indices, is a float32 (row_count, column_count) array.

    Attributes:
        column_blocks: One block per feature family.
        gpu: The backend on whose device reads return their arrays. If it is None, they return NumPy arrays.
    """

    column_blocks: tuple[ColumnBlock, ...] = ()
    gpu: Backend | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        """The column names of all blocks, in order."""
        return tuple(name for column_block in self.column_blocks for name in column_block.names)

    def __len__(self) -> int:
        return len(self.column_blocks[0]) if self.column_blocks else 0

    def __getitem__(self, rows: RowSelection) -> Array:
        arrays = self.read_column_blocks(rows)
        return arrays[0] if len(arrays) == 1 else (self.gpu.xp if self.gpu else np).hstack(arrays)

    def read_column_blocks(self, rows: RowSelection) -> list[Array]:
        """Return the values of `rows` as one array per column block, which avoids the copy that joins them."""
        rows = rows if isinstance(rows, slice) else np.asarray(rows)
        return [column_block.read_rows(rows, self.gpu) for column_block in self.column_blocks]

    def iterate_row_blocks(self, rows: RowSelection) -> Iterator[Array]:
        """Yield the values of `rows` in order, at most READ_BLOCK_ROW_COUNT rows at a time."""
        return (self[row_block] for row_block in split_row_blocks(rows))

    def select_rows(self, source_rows: np.ndarray) -> "Matrix":
        """Return a matrix whose row `i` is row `source_rows[i]`, without copying the values."""
        return replace(self, column_blocks=tuple(RowSubsetBlock(block, source_rows) for block in self.column_blocks))

    def to_backend(self, backend: Backend) -> "Matrix":
        """Return the same matrix with reads that return arrays on the backend's device."""
        return replace(self, gpu=None if backend.name == "cpu" else backend)


@dataclass(frozen=True)
class ColumnSummary:
    """The facts about a family's values that results report.

    Attributes:
        constant_columns: The columns that have one value in all rows.
        marked_cells: The number of values that mark a search that exceeded its work limit.
    """

    constant_columns: list[str]
    marked_cells: int


def split_row_blocks(rows: RowSelection, size: int = READ_BLOCK_ROW_COUNT) -> list:
    """Split `rows` into consecutive selections of at most `size` rows. A slice must have a start and a stop."""
    if not isinstance(rows, slice):
        return [rows[start : start + size] for start in range(0, len(rows), size)]
    return [slice(start, min(start + size, rows.stop)) for start in range(rows.start, rows.stop, size)]


def count_rows(rows: RowSelection) -> int:
    """Return the length of an index array, or of a slice that has a start and a stop."""
    return rows.stop - rows.start if isinstance(rows, slice) else len(rows)


def to_row_indices(rows: RowSelection) -> np.ndarray:
    """Return `rows` as an index array. A slice must have a start and a stop."""
    return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows


def compute_columns(
    family: FeatureFamily, rows: Transactions, backend: Backend, path: Path | None = None
) -> ColumnBlock:
    """Compute the family's values for `rows` into the `.npy` file `path`, or into memory if it is None.

    With a CUDA backend the values also stay on the GPU if they fit.

    Raises:
        AmlbaseError: If the family returns an infinite value or an array of the wrong shape.
    """
    shape = (len(rows), len(family.columns))
    keep_on_gpu = backend.name == "cuda" and _can_keep_on_gpu(shape, backend)
    device_array = backend.xp.empty(shape, np.float32) if keep_on_gpu else None
    values = np.empty(shape, np.float32) if path is None else path
    write_rows = values.__setitem__ if isinstance(values, np.ndarray) else NpyRowWriter(values, shape).write_rows

    def write_to_host(row_indices: Array, block: Array) -> None:
        write_rows(to_host(row_indices), to_host(block))

    with report_progress(f"Features: {family.name}", len(rows), "row") as add_progress:
        for row_indices, block in _compute_row_blocks(family, rows):
            if device_array is None:
                chunks = split_row_blocks(slice(0, len(row_indices)), backend.cache_block_row_count)
                backend.run_concurrently(
                    *(partial(write_to_host, row_indices[chunk], block[chunk]) for chunk in chunks),
                    row_count=len(row_indices),
                )
            else:
                device_array[backend.to_device(row_indices)] = backend.to_device(block)
            add_progress(len(row_indices))
            del block  # otherwise it stays allocated while the next block is computed
    if device_array is not None:
        for chunk in split_row_blocks(slice(0, len(rows))):
            write_to_host(to_row_indices(chunk), device_array[chunk])
    return ColumnBlock(family.columns, values, device_array)


def summarize_columns(family: FeatureFamily, columns: ColumnBlock, thread_count: int | None = None) -> ColumnSummary:
    """Find the constant columns among the family's values `columns`, and count the truncated searches."""
    backend = get_backend("cpu", thread_count)
    first_row_bits = columns.to_host()[0].view(np.int32).copy()  # compared as bits, so that NaN equals NaN
    changed_bits = np.zeros_like(first_row_bits)
    negative_counts = np.zeros(len(first_row_bits), np.int64)
    for row_block in split_row_blocks(slice(0, len(columns)), MAX_MAPPED_ROW_COUNT):
        values = np.ascontiguousarray(columns.to_host()[row_block]).view()
        values.flags.writeable = False  # so that one compiled signature also serves mapped files
        task_count = -(-len(values) // SUMMARY_TASK_ROW_COUNT)
        task_bits, task_counts = np.zeros((2, task_count, len(first_row_bits)), np.int32)
        arguments = values, values.view(np.int32), first_row_bits, task_bits, task_counts
        backend.launch_kernel(_summarize_rows, task_count, *arguments, task_cost=SUMMARY_TASK_ROW_COUNT)
        changed_bits |= np.bitwise_or.reduce(task_bits)
        negative_counts += task_counts.sum(axis=0)
    return ColumnSummary(
        constant_columns=[columns.names[index] for index in np.flatnonzero(changed_bits == 0)],
        marked_cells=int(negative_counts[list(family.markable)].sum()),
    )


def _summarize_rows(
    task: int, values: Array, bits: Array, first_row_bits: Array, changed_bits: Array, negative_counts: Array
) -> None:
    for row in range(task * SUMMARY_TASK_ROW_COUNT, min((task + 1) * SUMMARY_TASK_ROW_COUNT, len(values))):
        for column in range(len(first_row_bits)):
            changed_bits[task, column] |= bits[row, column] ^ first_row_bits[column]
            negative_counts[task, column] += values[row, column] < 0


def _can_keep_on_gpu(shape: tuple[int, ...], gpu: Backend) -> bool:
    return np.dtype(np.float32).itemsize * shape[0] * shape[1] < MAX_GPU_MEMORY_FRACTION * gpu.get_free_bytes()


def _compute_row_blocks(family: FeatureFamily, rows: Transactions) -> RowBlocks:
    """Return the family's row blocks. A single array is validated and becomes one block."""
    values = family.compute(rows)
    if isinstance(values, Iterator):
        return values
    if not hasattr(values, "__cuda_array_interface__"):
        values = np.ascontiguousarray(values, np.float32)
        if np.isinf(values).any():
            raise AmlbaseError(
                f"The feature family {family.name} returned an infinite value. Use NaN for a missing value"
            )
    if values.ndim == 1:
        values = values[:, None]
    expected_shape = (len(rows), len(family.columns))
    if values.shape != expected_shape:
        raise AmlbaseError(
            f"The feature family {family.name} returned the shape {values.shape}. "
            f"Expected (row_count, column_count) = {expected_shape}"
        )
    return iter([(np.arange(len(rows)), values)])
