"""Conversion of XGBoost's JSON model format to the trees that `TreePredictor` reads."""

import json

import numpy as np

from amlbase.core.backend import get_backend
from amlbase.models.boosting.adapter import NativeBooster
from amlbase.models.boosting.tree_predictor import DecisionTree, ParsedBooster, TreePredictor

SUPPORTED_OBJECTIVE_NAMES = ("binary:logistic", "multi:softprob")


def parse_xgboost_booster(booster: NativeBooster) -> ParsedBooster | None:
    """Return the trees and intercepts of `booster`.

    Return None for other objectives, linear boosters, dropout, vector leaves and categorical splits.
    """
    learner = json.loads(booster.save_raw("json"))["learner"]
    if not _is_supported_learner(learner):
        return None
    model = learner["gradient_booster"]["model"]
    trees = [_parse_tree(record, index) for record, index in zip(model["trees"], model["tree_info"], strict=True)]

    # Versions store the intercept differently, so it is measured: one row's margin after the first round, minus the
    # leaf values of that round.
    zero_row = np.zeros((1, booster.num_features()), np.float32)
    margins = booster.inplace_predict(zero_row, iteration_range=(0, 1), predict_type="margin").ravel()
    first_round_predictor = TreePredictor.from_trees(trees[: model["iteration_indptr"][1]])
    if first_round_predictor is None:
        return None
    leaf_sums = first_round_predictor.predict_margins([zero_row], get_backend("cpu", 1))
    assert leaf_sums is not None  # the row has no missing value
    return ParsedBooster(trees, margins - np.ravel(leaf_sums))


def _is_supported_learner(learner: dict) -> bool:
    gradient_booster = learner["gradient_booster"]
    if learner["objective"]["name"] not in SUPPORTED_OBJECTIVE_NAMES or gradient_booster["name"] != "gbtree":
        return False
    model = gradient_booster["model"]
    # With dropout each tree has a weight. XGBoost 3.3 stores the weights beside the model, and later versions in it.
    has_dropout = "weight_drop" in gradient_booster or "weight_drop" in model
    has_vector_leaves = any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in model["trees"])
    has_categorical_splits = any(any(tree["split_type"]) for tree in model["trees"])
    return not (has_dropout or has_vector_leaves or has_categorical_splits)


def _parse_tree(record: dict, output_index: int) -> DecisionTree:
    """Return the tree of `record`. A split's value is the mean of its leaves' values, weighted by their Hessians."""
    left_children = record["left_children"]
    right_children = record["right_children"]
    hessians = record["sum_hessian"]
    conditions = np.array(record["split_conditions"], np.float32)  # a split's threshold, or a leaf's value
    values = conditions.tolist()
    for node in reversed(range(len(left_children))):  # children have higher indices than their parent
        left = left_children[node]
        if left >= 0:
            right = right_children[node]
            values[node] = (values[left] * hessians[left] + values[right] * hessians[right]) / (hessians[node] or 1)
    # XGBoost goes right if value >= condition, so the threshold is the next lower float. Below 0 that is subnormal, and
    # importing Snap ML makes the processor read subnormal floats as 0, so the nearest normal float is used there.
    thresholds = np.where(conditions == 0, -np.finfo(np.float32).tiny, np.nextafter(conditions, np.float32(-np.inf)))
    return DecisionTree(
        left=np.array(left_children),
        right=np.array(right_children),
        column=np.array(record["split_indices"]),
        threshold=thresholds,
        value=np.array(values),
        output_index=output_index,
    )
