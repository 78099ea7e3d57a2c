"""A float32 `.npy` file that several threads fill with blocks of rows, in any order."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np

MIN_MEAN_RUN_LENGTH = 16  # for runs of this many adjacent rows, one system call each is faster than a memory map


class NpyRowWriter:
    """Creates a float32 `.npy` file of `shape` at `path`, with all its disk space allocated."""

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        row_count, column_count = shape
        self._path = path
        self._bytes_per_row = np.dtype(np.float32).itemsize * column_count
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            self._data_offset = file.tell()
            file_size = self._data_offset + self._bytes_per_row * row_count
            file.truncate(file_size)
            if hasattr(os, "posix_fallocate"):  # a full disk then raises OSError here, not SIGBUS at a page fault
                os.posix_fallocate(file.fileno(), 0, file_size)

    def write_rows(self, rows: np.ndarray, values: np.ndarray) -> None:
        """Write the (len(rows), column_count) array `values` at the ascending row indices `rows`."""
        run_bounds = np.concatenate([[0], np.flatnonzero(np.diff(rows) != 1) + 1, [len(rows)]]).tolist()
        if len(run_bounds) * MIN_MEAN_RUN_LENGTH > len(rows):
            np.load(self._path, mmap_mode="r+")[rows] = values
            return
        with self._path.open("r+b") as file:
            for begin, end in pairwise(run_bounds):
                file.seek(self._data_offset + int(rows[begin]) * self._bytes_per_row)
                file.write(np.ascontiguousarray(values[begin:end], np.float32).data)
