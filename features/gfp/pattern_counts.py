"""Histograms of pattern sizes per edge. They are accumulated as integers, since float32 is exact only up to 2 ** 24."""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, atomic_add, find_lower_bound, to_int64
from amlbase.features.gfp_settings import PatternFamily

TRUNCATED_COUNT = -1  # in the output: the search exceeded its budget, so the count is unknown
TRUNCATED_ACCUMULATOR = -(1 << 62)  # the same in `PatternCounts.counts`, where it stays negative after any increment


class PatternCounts(NamedTuple):
    """The histograms of one pattern family, with the settings of its search."""

    window: int
    bins: Array  # see `PatternFamily.bins`
    counts: Array  # (edge_count, bin_count)
    search_width: int


def create_pattern_counts(backend: Backend, family: PatternFamily, edge_count: int, search_width: int) -> PatternCounts:
    """Return zeroed histograms for `edge_count` edges on the device of `backend`."""
    return PatternCounts(
        window=family.window,
        bins=backend.xp.asarray(family.bins, np.int32),
        counts=backend.xp.zeros((edge_count, len(family.bins)), np.int64),
        search_width=search_width,
    )


def find_bin(bins: Array, pattern_size: int) -> int:
    """Return the index of the bin for `pattern_size`, or -1 if it is below the first bin."""
    if pattern_size >= bins[len(bins) - 1]:
        return len(bins) - 1
    return find_lower_bound(bins, to_int64(0), len(bins) - 1, pattern_size + 1) - 1


def increment_count(patterns: PatternCounts, position: int, bin_index: int, increment: int) -> None:
    """Add `increment` to one bin of the edge at `position`. `stream.substitutes` replaces this function."""
    atomic_add(patterns.counts, position, bin_index, increment)


def mark_truncated(patterns: PatternCounts, position: int, first_bin: int) -> None:
    """Mark the edge's bins from `first_bin` on as unknown. `stream.substitutes` replaces this function."""
    for bin_index in range(first_bin, len(patterns.bins)):
        patterns.counts[position, bin_index] = TRUNCATED_ACCUMULATOR


def add_counts_to_output(position: int, counts: Array, rows: Array, first_column: int, out: Array) -> None:
    """Kernel: add `counts[position]` to the row `rows[position]` of `out`, from `first_column` on."""
    for bin_index in range(counts.shape[1]):
        count = counts[position, bin_index]
        if count:  # the addition is atomic because a permanent copy has the same row as its original
            atomic_add(out, rows[position], first_column + bin_index, np.float32(max(count, TRUNCATED_COUNT)))
