"""Operations on tensors of node or edge ids, and lookups that compute states only for the ids requested."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

Lookup = Callable[[Tensor], Tensor]  # maps ids of shape (id_count,) to states of shape (id_count, width)

CPU_BLOCK_ROW_COUNT = 1 << 12  # stays in the processor's cache
GPU_BLOCK_ROW_COUNT = 1 << 18  # saturates a GPU


def concatenate_lookups(*lookups: Lookup) -> Lookup:
    """Return a lookup of the columns of all `lookups`, in order."""
    return lambda ids: torch.cat([lookup(ids) for lookup in lookups], dim=1)


def chain_lookup(lookup: Lookup, function: Callable[[Tensor], Tensor]) -> Lookup:
    """Return the lookup that maps `ids` to `function(lookup(ids))`."""
    return lambda ids: function(lookup(ids))


def reindex_lookup(lookup: Lookup, index: Tensor) -> Lookup:
    """Return the lookup that maps `ids` to `lookup(index[ids])`."""
    return lambda ids: lookup(index.index_select(0, ids))


def make_sparse_lookup(values: Tensor, sorted_ids: Tensor) -> Lookup:
    """Return a lookup that maps `sorted_ids[i]` to `values[i]` by binary search, which suits few ids."""
    return lambda ids: values.index_select(0, torch.searchsorted(sorted_ids, ids))


def build_inverse_index(ids: Tensor, id_count: int) -> Tensor:
    """Return, for each id below `id_count`, its index in `ids` or 0. For many ids it is faster than binary search."""
    inverse_index = ids.new_zeros(id_count)
    inverse_index[ids] = torch.arange(len(ids), dtype=ids.dtype, device=ids.device)
    return inverse_index


def compute_in_blocks(lookup: Lookup, ids: Tensor) -> Tensor:
    """Return `lookup(ids)` as float32, calling it on one block of `ids` at a time."""
    output = None
    filled_count = 0
    for block in map(lookup, split_id_blocks(ids)):
        if output is None:
            output = block.new_empty(len(ids), block.shape[1], dtype=torch.float32)
        output[filled_count : filled_count + len(block)] = block
        filled_count += len(block)
    assert output is not None  # an empty tensor splits into one empty block
    return output


def split_id_blocks(ids: Tensor) -> tuple[Tensor, ...]:
    """Split `ids` into blocks of the size that suits their device."""
    return ids.split(GPU_BLOCK_ROW_COUNT if ids.is_cuda else CPU_BLOCK_ROW_COUNT)


def concatenate_ranges(begin: Tensor, lengths: Tensor, total_length: int | None = None) -> Tensor:
    """Return `arange(begin[i], begin[i] + lengths[i])` for every i, concatenated.

    Passing `total_length`, the sum of `lengths`, avoids a GPU synchronization.
    """
    shifts = torch.repeat_interleave(begin - (lengths.cumsum(0) - lengths), lengths, output_size=total_length)
    return shifts + torch.arange(len(shifts), device=shifts.device)


def sort_ids(ids: Tensor) -> Tensor:
    """Return `ids` in ascending order. On the CPU, NumPy's vectorized sort is several times faster than torch's."""
    return ids.sort().values if ids.is_cuda else torch.from_numpy(np.sort(ids.numpy()))


def find_unique_ids(ids: Tensor) -> Tensor:
    """Return the distinct `ids` in ascending order."""
    return sort_ids(ids).unique_consecutive()
