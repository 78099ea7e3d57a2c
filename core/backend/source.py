"""The primitives of kernel source: ordinary functions over arrays, which are compiled once per target.

A kernel takes its task index first. It may call other ordinary functions and the primitives below, and may neither
allocate nor use a negative index. Cast an integer with `to_int64` before a shift or a product, since CUDA's simulator
keeps 32 bits. Cast the arguments of helpers too, because each is compiled once per combination of argument types.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Array = Any  # a NumPy or CuPy array
Kernel = Callable[..., None]
to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def atomic_add(matrix: Array, row: int, column: int, value: float | np.floating) -> None:
    """Add `value` to `matrix[row, column]`, which other tasks may update concurrently."""
    raise NotImplementedError("atomic_add can be called only from a compiled kernel")


def prefetch(matrix: Array, row: int, column: int) -> None:
    """Hint that `matrix[row, column]` will soon be used. It has an effect only on the CPU."""


def select_value(condition: bool, if_true: int, if_false: int) -> int:
    """Return one of two int64 values. On the CPU it never branches, so use it if `condition` is unpredictable."""
    return if_true if condition else if_false


def find_lower_bound(sorted_values: Array, start_index: int, end_index: int, key: int) -> int:
    """Return the first index in [start_index, end_index) whose value is at least `key`, or `end_index`."""
    return find_lower_bounds(sorted_values, start_index, end_index, key, key)[0]


def find_lower_bounds(
    sorted_values: Array, start_index: int, end_index: int, first_key: int, second_key: int
) -> tuple[int, int]:
    """Return `find_lower_bound` of two keys. The processor overlaps the two searches."""
    first = to_int64(start_index)
    second = first
    size = to_int64(end_index - start_index)
    while size > 0:
        half = (size + 1) >> 1
        first = select_value(sorted_values[first + half - 1] < first_key, first + half, first)
        second = select_value(sorted_values[second + half - 1] < second_key, second + half, second)
        size -= half
    return first, second
