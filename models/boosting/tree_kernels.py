"""The CPU and CUDA kernels of `TreePredictor`.

Feature values are first binned by the thresholds that the trees use. One task then passes a batch of rows through each
tree's splits in pre-order, with one lane per row. Each lane holds the index of the leftmost leaf that its row can still
reach, so a split is one byte comparison over all lanes, which the CPU vectorizes. A subtree that no row reaches is
skipped, so with one lane per batch, as on the GPU, this is the ordinary root-to-leaf traversal.
"""

from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, to_int64

SCANNED_THRESHOLD_COUNT = 16


class PreorderSplits(NamedTuple):
    """The splits of all trees in pre-order. Leaves are indexed from left to right within their tree.

    Attributes:
        column: Per split, the feature column that it tests.
        max_left_bin: Per split, the highest bin that goes left.
        first_leaf: Per split, the leftmost leaf of its subtree.
        first_right_leaf: Per split, the leftmost leaf of its right subtree.
        subtree_end: Per split, the index of the first split after its subtree.
        split_offsets: Per tree, the index of its first split, followed by the total split count.
        leaf_offsets: Per tree, the index of its first leaf in `leaf_values`, followed by the total leaf count.
        leaf_values: The values of all trees' leaves.
        output_index: Per tree, the output to whose margin it adds.
    """

    column: Array
    max_left_bin: Array
    first_leaf: Array
    first_right_leaf: Array
    subtree_end: Array
    split_offsets: Array
    leaf_offsets: Array
    leaf_values: Array
    output_index: Array


def bin_features(
    batch: int,
    features: Array,
    first_column: int,
    thresholds: Array,
    initial_strides: Array,
    value_buffer: Array,
    index_buffer: Array,
    bins: Array,
    has_missing_value: Array,
) -> None:
    """Write the number of thresholds below each feature value of one batch to `bins` (batches, columns, lanes).

    `features` holds the columns from `first_column` on. `has_missing_value[0]` is set to 1 if a column that the trees
    use has a NaN. All lanes take each step of the binary search together, which is vectorized with uint32 indices.
    """
    first_row = np.uint64(to_int64(batch) * bins.shape[2])
    lane_count = min(np.uint64(bins.shape[2]), np.uint64(len(features)) - first_row)
    values = value_buffer[batch]
    indices = index_buffer[batch]
    for column in range(first_column, min(first_column + features.shape[1], len(initial_strides))):
        stride = np.uint32(initial_strides[column])
        if stride == 0:
            continue
        column_thresholds = thresholds[column]
        column_bins = bins[batch, column]
        for lane in range(lane_count):
            values[lane] = features[first_row + np.uint64(lane), np.uint64(column - first_column)]
            indices[lane] = 0
        # A comparison with one threshold for all lanes needs no gather, so the search starts as a coarse linear scan.
        scan_step = np.uint32(max(2 * to_int64(stride) // SCANNED_THRESHOLD_COUNT, 1))
        for threshold_index in range(scan_step - 1, 2 * stride - 1, scan_step):
            threshold = column_thresholds[threshold_index]
            for lane in range(lane_count):
                indices[lane] += scan_step if values[lane] > threshold else np.uint32(0)
        stride = np.uint32(scan_step >> 1)
        while stride:
            for lane in range(lane_count):
                index = indices[lane]
                is_above = values[lane] > column_thresholds[np.uint32(index + stride - np.uint32(1))]
                indices[lane] = index + stride if is_above else index
            stride = np.uint32(stride >> 1)
        has_nan = False
        for lane in range(lane_count):
            column_bins[lane] = indices[lane]
            has_nan |= values[lane] != values[lane]
        if has_nan:
            has_missing_value[0] = 1


def accumulate_margins(batch: int, splits: PreorderSplits, bins: Array, leaf_buffer: Array, margins: Array) -> None:
    """Add the leaf value of each tree to `margins` (outputs, batches, lanes) for the rows of one batch."""
    leaves = leaf_buffer[batch]
    lane_count = np.uint64(leaf_buffer.shape[1])
    for tree in range(len(splits.output_index)):
        for lane in range(lane_count):
            leaves[lane] = 0
        split = to_int64(splits.split_offsets[tree])
        while split < splits.split_offsets[tree + 1]:
            column_bins = bins[batch, splits.column[split]]
            max_left_bin = splits.max_left_bin[split]
            first_leaf = splits.first_leaf[split]
            first_right_leaf = splits.first_right_leaf[split]
            is_reached = False
            for lane in range(lane_count):
                leaf = leaves[lane]
                is_reached |= leaf == first_leaf
                leaves[lane] = first_right_leaf if (leaf == first_leaf) & (column_bins[lane] > max_left_bin) else leaf
            split = split + 1 if is_reached else to_int64(splits.subtree_end[split])
        leaf_values = splits.leaf_values[splits.leaf_offsets[tree] :]
        batch_margins = margins[splits.output_index[tree], batch]
        for lane in range(lane_count):
            batch_margins[lane] += leaf_values[leaves[lane]]


def accumulate_contributions(
    row: int, splits: PreorderSplits, value_changes: Array, bins: Array, contributions: Array
) -> None:
    """Add the value change at each split on the paths of `row` to `contributions[row]`, in the split's column."""
    batch = to_int64(row) // bins.shape[2]
    lane = to_int64(row) % bins.shape[2]
    for tree in range(len(splits.output_index)):
        split = to_int64(splits.split_offsets[tree])
        leaf = to_int64(0)
        while split < splits.split_offsets[tree + 1]:
            if splits.first_leaf[split] != leaf:
                split = to_int64(splits.subtree_end[split])
                continue
            goes_right = bins[batch, splits.column[split], lane] > splits.max_left_bin[split]
            contributions[row, splits.column[split]] += value_changes[split, 1 if goes_right else 0]
            leaf = to_int64(splits.first_right_leaf[split]) if goes_right else leaf
            split += 1
