"""Conversion of LightGBM's text model format to the trees that `TreePredictor` reads."""

import re

import numpy as np

from amlbase.models.boosting.adapter import NativeBooster
from amlbase.models.boosting.tree_predictor import DecisionTree, ParsedBooster

SUPPORTED_OBJECTIVE = re.compile(r"^objective=(binary sigmoid:1|multiclass num_class:\d+)$", re.MULTILINE)
NUMERIC_DECISION_TYPES = {"0", "2", "8", "10"}  # splits that are not categorical and do not treat 0 as missing


def parse_lightgbm_booster(booster: NativeBooster) -> ParsedBooster | None:
    """Return the trees of `booster` with intercepts of 0, since the first trees include the initial score.

    Return None for other objectives, random forests, linear trees, categorical splits and `zero_as_missing`.
    """
    header, *tree_texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    if not SUPPORTED_OBJECTIVE.search(header) or "\naverage_output" in header or not tree_texts:
        return None
    records = [{name: values.split() for name, values in re.findall(r"(\w+)=(.*)", text)} for text in tree_texts]
    if not all(map(_is_supported_tree, records)):
        return None
    output_count = booster.num_model_per_iteration()
    trees = [_parse_tree(record, index % output_count) for index, record in enumerate(records)]
    return ParsedBooster(trees, np.zeros(output_count))


def _is_supported_tree(record: dict[str, list[str]]) -> bool:
    return record["is_linear"] == ["0"] and set(record["decision_type"]) <= NUMERIC_DECISION_TYPES


def _parse_tree(record: dict[str, list[str]], output_index: int) -> DecisionTree:
    """Return a tree whose nodes are the splits of `record` followed by its leaves."""
    split_count = len(record["threshold"])
    leaf_values = np.array(record["leaf_value"], float)

    def read_split_field(name: str, dtype: type) -> np.ndarray:
        return np.append(np.array(record[name], dtype), np.zeros(len(leaf_values), dtype))

    def read_children(name: str) -> np.ndarray:
        children = read_split_field(name, int)
        nodes = np.where(children < 0, split_count + ~children, children)  # LightGBM writes leaf i as ~i
        nodes[split_count:] = -1
        return nodes

    return DecisionTree(
        left=read_children("left_child"),
        right=read_children("right_child"),
        column=read_split_field("split_feature", int),
        threshold=_round_down_to_float32(read_split_field("threshold", float)),
        value=np.append(np.array(record["internal_value"], float), leaf_values),
        output_index=output_index,
    )


def _round_down_to_float32(thresholds: np.ndarray) -> np.ndarray:
    """A float32 feature exceeds the result exactly if it exceeds the float64 threshold."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
