"""The interface of a compute device: an array library, kernel launches and graph components."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from amlbase.core.backend.source import Array, Kernel


class Backend(ABC):
    """A device that stores arrays and runs kernels on them.

    Attributes:
        name: "cpu" or "cuda".
        xp: The array library, NumPy or CuPy.
        thread_count: The number of host threads that the backend uses.
        cache_block_row_count: How many rows to process at a time where the caller is free to choose.
        worker_count: How many tasks should divide work for which each task needs scratch memory.
    """

    name: str
    xp: Any
    thread_count = 1
    cache_block_row_count = 1 << 31
    worker_count: int

    @abstractmethod
    def launch_kernel(self, kernel: Kernel, task_count: int, *arguments: Any, task_cost: int = 1) -> None:
        """Call `kernel(task, *arguments)` for each task in `range(task_count)`, in any order.

        `task_cost` estimates the work of one task, in rows. It decides how many CPU threads the launch uses.
        """

    @abstractmethod
    def get_free_bytes(self) -> int:
        """Return how much memory can still be allocated on this device."""

    def run_concurrently(self, *functions: Callable[[], Any], row_count: int) -> list[Any]:
        """Call independent functions, on threads if that is faster, and return their results in order.

        `row_count` estimates the work of each.
        """
        return [function() for function in functions]

    def label_components(self, src: Array, dst: Array, vertex_count: int) -> Array:
        """Return an integer label per vertex that is equal within each strongly connected component.

        The edges lead from `src` to `dst`. On a GPU, several components may have the same label.
        """
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        graph = csr_array((np.ones(len(src)), (to_host(src), to_host(dst))), shape=(vertex_count, vertex_count))
        _, labels = connected_components(graph, connection="strong")
        return self.to_device(labels)

    def to_device(self, array: Array) -> Array:
        """Return `array` in this device's memory. It is copied only if it is on another device."""
        return to_host(array) if self.xp is np else self.xp.asarray(array)

    def sort_keys(self, keys: Array) -> tuple[Array, Array]:
        """Return `keys`, which lie in [0, 2**31), in ascending order and the indices of that stable sort, as int32."""
        # Sorting 64-bit words of (key, index) is several times faster than argsort.
        xp = self.xp
        words = xp.empty((len(keys), 2), np.int32)
        low_half = 0
        high_half = 1
        words[:, low_half] = xp.arange(len(keys), dtype=np.int32)
        words[:, high_half] = keys
        words.reshape(-1).view(np.int64).sort()
        return words[:, high_half].copy(), words[:, low_half].copy()

    def group_keys(self, keys: Array, key_count: int) -> tuple[Array, Array, Array]:
        """Return `sort_keys` of `keys` in [0, key_count), and the int32 offsets of their groups in CSR form."""
        sorted_keys, order = self.sort_keys(keys)
        starts = self.xp.searchsorted(sorted_keys, self.xp.arange(key_count + 1, dtype=np.int32))
        return sorted_keys, order, starts.astype(np.int32)


def to_host(array: Array) -> np.ndarray:
    """Return a NumPy array unchanged, or a host copy of a CuPy array."""
    return array if isinstance(array, np.ndarray) else array.get()
