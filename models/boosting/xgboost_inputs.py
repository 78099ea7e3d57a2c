"""Bin edges and column samples for XGBoost, whose built-in ones differ between versions and between devices.

XGBoost 3.3 replaced the quantile sketch and the random number generator, and the GPU has separate versions of both.
"""

import numpy as np

from amlbase.core.backend import Array, to_host

MAX_SKETCH_ROW_COUNT = 200_000
MAX_ISOLATED_VALUE_COUNT = 100  # per column, so a value is isolated if at least 1% of the positive rows have it
# XGBoost ranks columns by log(uniform) / max(weight, 1e-6), so a column of weight 0 never outranks one of this weight.
SELECTED_COLUMN_WEIGHT = 1e12


def compute_bin_edges(features: Array, max_bin: int) -> np.ndarray:
    """Return each column's quantiles as a (max_bin, columns) matrix, padded with NaN.

    If XGBoost takes the matrix as a reference, each distinct value in it starts a bin.
    """
    row_stride = -(-len(features) // MAX_SKETCH_ROW_COUNT)
    sorted_columns = np.sort(np.ascontiguousarray(to_host(features[::row_stride]).T))
    edges = np.full((max_bin, len(sorted_columns)), np.nan, np.float32)
    for column_index, column in enumerate(sorted_columns):
        values = column[: np.searchsorted(column, np.nan)]  # NaN sorts last
        bin_starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]][: len(values)])
        if len(bin_starts) > max_bin:
            # A frequent value, such as 0, fills one bin at most, which leaves the other bins to the remaining values.
            cumulative_counts = np.minimum(np.diff(bin_starts, append=len(values)), len(values) // max_bin).cumsum()
            quantiles = np.arange(max_bin) * cumulative_counts[-1] // max_bin
            bin_starts = bin_starts[np.searchsorted(cumulative_counts, quantiles, side="right")]
        edges[: len(bin_starts), column_index] = values[bin_starts]
    return edges


def compute_isolating_edges(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return rows to append to `compute_bin_edges`, which give each value frequent among positives a separate bin.

    A quantile bin merges such a value with its neighbors if it is rare among all rows, and no tree can then split them.
    """
    edges = np.full((2 * MAX_ISOLATED_VALUE_COUNT, features.shape[1]), np.nan, np.float32)
    positive_rows = features[labels == 1]
    min_count = max(len(positive_rows) / MAX_ISOLATED_VALUE_COUNT, 2)
    for column_index, column in enumerate(features.T):
        positive_values, counts = np.unique(positive_rows[:, column_index], return_counts=True)
        distinct_values = np.unique(column)
        value_indices = np.searchsorted(distinct_values, positive_values[counts >= min_count])
        column_edges = distinct_values.take(np.append(value_indices, value_indices + 1), mode="clip")
        edges[: len(column_edges), column_index] = column_edges
    return edges


def sample_column_weights(rng: np.random.Generator, column_count: int, fraction: float) -> np.ndarray:
    """Return feature weights under which `colsample_bytree=fraction` can select only the columns drawn from `rng`."""
    selected_count = max(int(np.float32(fraction) * np.float32(column_count)), 1)  # XGBoost's rounding
    weights = np.zeros(column_count, np.float32)
    weights[rng.random(column_count).argsort()[:selected_count]] = SELECTED_COLUMN_WEIGHT
    return weights
