"""Inference for LightGBM's and XGBoost's trees on the CPU and the GPU. `tree_kernels` describes the algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import Array, Backend, to_host
from amlbase.models.boosting.tree_kernels import (
    PreorderSplits,
    accumulate_contributions,
    accumulate_margins,
    bin_features,
)

CPU_LANE_COUNT = 1_024  # rows per task
# The kernels index a tree's leaves and a column's bins with one of these two types.
UINT8_VALUE_COUNT = 1 << 8
UINT16_VALUE_COUNT = 1 << 16


class DecisionTree(NamedTuple):
    """One tree as arrays with an entry per node. Node 0 is the root.

    Attributes:
        left: The index of the left child, or -1 at a leaf.
        right: The index of the right child, or -1 at a leaf.
        column: The feature column that a split tests.
        threshold: A row goes right if its feature value is greater than this float32 value.
        value: A leaf's value. At a split, the value that the tree would return if it were pruned there.
        output_index: The class or model to whose margin the tree adds.
    """

    left: np.ndarray
    right: np.ndarray
    column: np.ndarray
    threshold: np.ndarray
    value: np.ndarray
    output_index: int


class ParsedBooster(NamedTuple):
    """A booster whose margin for each output is its intercept plus the sum of the trees that add to it."""

    trees: list[DecisionTree]
    intercepts: np.ndarray  # (output_count,): one for a binary classifier, otherwise one per class


class _PreorderLayout:
    """The nodes of several trees under one numbering, and each node's position in a pre-order traversal."""

    def __init__(self, trees: Sequence[DecisionTree]) -> None:
        node_counts = [len(tree.left) for tree in trees]
        self.roots = np.cumsum([0, *node_counts])[:-1]
        self.tree_indices = np.repeat(np.arange(len(trees)), node_counts)
        local_left = np.concatenate([tree.left for tree in trees])
        self.is_split = local_left >= 0
        self.left = local_left + self.roots[self.tree_indices]
        self.right = np.concatenate([tree.right for tree in trees]) + self.roots[self.tree_indices]
        levels = self._list_splits_by_depth()

        self.leaf_counts = np.ones(len(self.left), np.int64)  # of each node's subtree
        for level in reversed(levels):
            self.leaf_counts[level] = self.leaf_counts[self.left[level]] + self.leaf_counts[self.right[level]]
        self.leaf_offsets = np.cumsum([0, *self.leaf_counts[self.roots]])
        # A subtree has one split fewer than it has leaves.
        self.split_offsets = self.leaf_offsets - np.arange(len(self.leaf_offsets))

        self.first_leaves = np.zeros(len(self.left), np.int64)
        self.preorder_indices = np.zeros(len(self.left), np.int64)
        self.preorder_indices[self.roots] = self.split_offsets[:-1]
        for level in levels:
            left = self.left[level]
            right = self.right[level]
            self.first_leaves[left] = self.first_leaves[level]
            self.first_leaves[right] = self.first_leaves[level] + self.leaf_counts[left]
            self.preorder_indices[left] = self.preorder_indices[level] + 1
            self.preorder_indices[right] = self.preorder_indices[level] + self.leaf_counts[left]
        split_nodes = np.concatenate(levels)
        self.split_nodes = split_nodes[self.preorder_indices[split_nodes].argsort()]

    def gather_leaf_values(self, node_values: np.ndarray) -> np.ndarray:
        """Return the values of the reachable leaves, tree by tree and from left to right."""
        nodes = np.concatenate([self.roots, self.left[self.split_nodes], self.right[self.split_nodes]])
        leaves = nodes[~self.is_split[nodes]]
        leaf_values = np.empty(self.leaf_offsets[-1])
        leaf_values[self.leaf_offsets[self.tree_indices[leaves]] + self.first_leaves[leaves]] = node_values[leaves]
        return leaf_values

    def _list_splits_by_depth(self) -> list[np.ndarray]:
        levels = [self.roots[self.is_split[self.roots]]]
        while len(levels[-1]):
            children = np.concatenate([self.left[levels[-1]], self.right[levels[-1]]])
            levels.append(children[self.is_split[children]])
        return levels


@dataclass(frozen=True, eq=False)
class TreePredictor:
    """Trees in the layout that the kernels read.

    Its methods take the feature rows as `column_blocks`: one (rows, columns) array per feature family, on the device
    of `backend`. They return None if a column that the trees use has a missing value, which only the library handles.

    Attributes:
        splits: The splits and leaves of all trees.
        thresholds: Each column's distinct thresholds in ascending order, padded with infinity to a power of two.
        initial_strides: Per column, the first stride of the binary search in `thresholds`; 0 if no tree uses it.
        value_changes: (splits, 2): the change of the tree's value from a split to its left and its right child.
    """

    splits: PreorderSplits
    thresholds: np.ndarray
    initial_strides: np.ndarray
    value_changes: np.ndarray

    @classmethod
    def from_trees(cls, trees: Sequence[DecisionTree]) -> "TreePredictor | None":
        """Return a predictor for `trees`, or None if a tree's leaves or a column's bins overflow a uint16 index."""
        layout = _PreorderLayout(trees)
        split_nodes = layout.split_nodes
        columns = np.concatenate([tree.column for tree in trees])[split_nodes]
        split_thresholds = np.concatenate([tree.threshold for tree in trees])[split_nodes]
        node_values = np.concatenate([tree.value for tree in trees])

        thresholds_by_column = [
            np.unique(split_thresholds[columns == column]) for column in range(columns.max(initial=0) + 1)
        ]
        padded_lengths = np.array([1 << len(values).bit_length() for values in thresholds_by_column])
        index_value_count = max(padded_lengths.max(), layout.leaf_counts.max())
        if index_value_count > UINT16_VALUE_COUNT:
            return None
        index_dtype = np.uint8 if index_value_count <= UINT8_VALUE_COUNT else np.uint16

        thresholds = np.full((len(thresholds_by_column), padded_lengths.max()), np.inf, np.float32)
        max_left_bins = np.empty(len(split_nodes), index_dtype)
        for column, values in enumerate(thresholds_by_column):
            is_in_column = columns == column
            thresholds[column, : len(values)] = values
            max_left_bins[is_in_column] = np.searchsorted(values, split_thresholds[is_in_column])

        left_children = layout.left[split_nodes]
        right_children = layout.right[split_nodes]
        splits = PreorderSplits(
            column=columns.astype(np.uint32),
            max_left_bin=max_left_bins,
            first_leaf=layout.first_leaves[split_nodes].astype(index_dtype),
            first_right_leaf=layout.first_leaves[right_children].astype(index_dtype),
            subtree_end=layout.preorder_indices[split_nodes] + layout.leaf_counts[split_nodes] - 1,
            split_offsets=layout.split_offsets,
            leaf_offsets=layout.leaf_offsets,
            leaf_values=layout.gather_leaf_values(node_values),
            output_index=np.array([tree.output_index for tree in trees]),
        )
        value_changes = np.column_stack(
            [node_values[children] - node_values[split_nodes] for children in (left_children, right_children)]
        )
        return cls(
            splits=splits, thresholds=thresholds, initial_strides=padded_lengths // 2, value_changes=value_changes
        )

    @property
    def tree_count(self) -> int:
        return len(self.splits.output_index)

    def predict_margins(self, column_blocks: Sequence[Array], backend: Backend) -> Array | None:
        """Return the sums of the leaf values, without intercepts, as an (outputs, rows) array on the device."""
        bins = self._compute_bins(column_blocks, backend)
        if bins is None:
            return None
        batch_count, _, lane_count = bins.shape
        output_count = int(self.splits.output_index.max()) + 1
        splits = PreorderSplits(*map(backend.to_device, self.splits))
        leaf_buffer = backend.xp.empty((batch_count, lane_count), bins.dtype)
        margins = backend.xp.zeros((output_count, batch_count, lane_count))
        task_cost = lane_count * self.tree_count // 32
        backend.launch_kernel(accumulate_margins, batch_count, splits, bins, leaf_buffer, margins, task_cost=task_cost)
        return margins.reshape(output_count, -1)[:, : len(column_blocks[0])]

    def compute_contributions(self, column_blocks: Sequence[Array], backend: Backend) -> np.ndarray | None:
        """Return Saabas attributions as a (rows, columns) array on the host.

        Each split on a row's path adds the change of the tree's value to the column that it tests.
        """
        bins = self._compute_bins(column_blocks, backend)
        if bins is None:
            return None
        row_count = len(column_blocks[0])
        contributions = backend.xp.zeros((row_count, sum(block.shape[1] for block in column_blocks)))
        splits = PreorderSplits(*map(backend.to_device, self.splits))
        value_changes = backend.to_device(self.value_changes)
        backend.launch_kernel(
            accumulate_contributions, row_count, splits, value_changes, bins, contributions, task_cost=self.tree_count
        )
        return to_host(contributions)

    def _compute_bins(self, column_blocks: Sequence[Array], backend: Backend) -> Array | None:
        """Return bins of shape (batches, columns, lanes), so that one column of a batch is contiguous."""
        xp = backend.xp
        lane_count = CPU_LANE_COUNT if backend.name == "cpu" else 1
        batch_count = -(-len(column_blocks[0]) // lane_count)
        bins = xp.zeros((batch_count, len(self.thresholds), lane_count), self.splits.max_left_bin.dtype)
        has_missing_value = xp.zeros(1, np.uint8)
        thresholds = backend.to_device(self.thresholds)
        initial_strides = backend.to_device(self.initial_strides)
        value_buffer = xp.empty((batch_count, lane_count), np.float32)
        index_buffer = xp.empty((batch_count, lane_count), np.uint32)
        first_column = 0
        for features in column_blocks:
            if isinstance(features, np.ndarray):  # read-only, so that one compiled signature also serves mapped files
                features = np.ascontiguousarray(features, np.float32).view()
                features.flags.writeable = False
            backend.launch_kernel(
                bin_features,
                batch_count,
                features,
                first_column,
                thresholds,
                initial_strides,
                value_buffer,
                index_buffer,
                bins,
                has_missing_value,
                task_cost=lane_count,
            )
            first_column += features.shape[1]
        return None if to_host(has_missing_value)[0] else bins
