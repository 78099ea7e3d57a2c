"""`TreePredictor` gives the probabilities and contributions of the library that trained the trees."""

import numpy as np
import pytest
import torch
import xgboost
from scipy.special import softmax

from amlbase.core.backend import get_backend
from amlbase.features.matrix import ColumnBlock, Matrix
from amlbase.models.boosting.adapter import predict_jointly
from amlbase.models.boosting.lightgbm_adapter import LightGbmAdapter
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter

LIGHTGBM = LightGbmAdapter()
XGBOOST = XgBoostAdapter()
CPU = get_backend("cpu")
ROW_COUNT = 3_001
COLUMN_COUNT = 9
ALL_ROWS = slice(0, ROW_COUNT)
COLUMN_SCALES = 10.0 ** np.arange(-4, 14, 2)
RNG = np.random.default_rng(0)
FEATURES = np.float32(
    RNG.normal(size=(ROW_COUNT, COLUMN_COUNT)) * COLUMN_SCALES * (RNG.random((ROW_COUNT, COLUMN_COUNT)) < 0.7)
)
IS_LABEL_FLIPPED = RNG.random(ROW_COUNT) < 0.2
IS_NULLABLE_COLUMN = np.arange(COLUMN_COUNT) == 4
FEATURES_WITH_NAN = np.where(IS_LABEL_FLIPPED[:, None] & IS_NULLABLE_COLUMN, np.nan, FEATURES)
# Thresholds lie at or next to training values, so a shift by one ulp moves many rows across one.
SHIFT_DIRECTIONS = RNG.choice(np.float32([-np.inf, np.inf]), FEATURES.shape)
SHIFTED_FEATURES = np.where(FEATURES == 0, FEATURES, np.nextafter(FEATURES, SHIFT_DIRECTIONS))


def train_booster(adapter, params, class_count=2, features=FEATURES, round_count=12):
    labels = ((FEATURES[:, 0] > 0) + (FEATURES[:, 4] > 1) * (class_count // 2 - 1)) ^ IS_LABEL_FLIPPED
    training_set = adapter.create_dataset(features, labels, None, params)
    return adapter.train_booster(training_set, round_count, params, class_count)


def to_matrix(features):
    return Matrix((ColumnBlock("abcd", features[:, :4]), ColumnBlock("efghi", features[:, 4:])))


def assert_matches_library(booster, features=FEATURES, backend=CPU):
    actual = booster.predict(to_matrix(features), ALL_ROWS, backend)
    expected = booster.adapter.predict_probabilities(booster.native_booster, features)
    if expected.ndim == 2:  # a multiclass booster returns only the class, so probabilities come from its margins
        np.testing.assert_array_equal(actual, expected.argmax(axis=1))
        margins = booster.tree_predictor.predict_margins([features], backend).T + booster.parsed_booster.intercepts
        actual = softmax(margins, axis=1).astype(expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-14 if booster.adapter is LIGHTGBM else 1e-5, strict=True)


@pytest.mark.parametrize(
    ("adapter", "params", "class_count"),
    [
        (LIGHTGBM, {"num_leaves": 60, "min_data_in_leaf": 5}, 2),
        (LIGHTGBM, {"num_leaves": 60, "min_data_in_leaf": 5}, 8),
        (LIGHTGBM, {"min_data_in_leaf": 5_000}, 2),
        (LIGHTGBM, {"num_leaves": 700, "min_data_in_leaf": 1, "max_bin": 2_000}, 2),
        (LIGHTGBM, {"boosting": "dart"}, 2),
        (XGBOOST, {"max_depth": 4}, 2),
        (XGBOOST, {"max_depth": 4}, 8),
        (XGBOOST, {"max_depth": 30, "min_child_weight": 0, "max_bin": 2_000}, 2),
        (XGBOOST, {"min_child_weight": 10_000}, 2),
        (XGBOOST, {"num_parallel_tree": 3, "subsample": 0.5, "base_score": 0.01, "gamma": 2}, 2),
        (XGBOOST, {"grow_policy": "lossguide", "max_leaves": 20}, 2),
    ],
)
def test_probabilities_match_library(adapter, params, class_count):
    booster = train_booster(adapter, params, class_count)
    assert booster.tree_predictor is not None
    assert_matches_library(booster)
    assert_matches_library(booster, SHIFTED_FEATURES)


@pytest.mark.parametrize(
    ("adapter", "params"),
    [
        (LIGHTGBM, {"zero_as_missing": True}),
        (LIGHTGBM, {"linear_tree": True}),
        (LIGHTGBM, {"sigmoid": 3}),
        (LIGHTGBM, {"boosting": "rf", "subsample": 0.5, "subsample_freq": 1}),
        (LIGHTGBM, {"objective": "cross_entropy_lambda"}),
        (XGBOOST, {"booster": "dart", "rate_drop": 0.5}),
        (XGBOOST, {"objective": "binary:hinge"}),
    ],
)
def test_unsupported_model_falls_back_to_library(adapter, params):
    booster = train_booster(adapter, params)
    assert booster.tree_predictor is None
    assert_matches_library(booster)
    assert booster.compute_contributions(to_matrix(FEATURES), np.arange(5), CPU).shape == (5, COLUMN_COUNT)


@pytest.mark.parametrize("adapter", [LIGHTGBM, XGBOOST])
def test_split_at_zero_is_exact_with_subnormals_flushed(adapter):
    was_flushing = np.float32(1e-40) == 0
    torch.set_flush_denormal(True)
    try:
        assert_matches_library(train_booster(adapter, {}), backend=get_backend("cpu", 1))
    finally:
        torch.set_flush_denormal(bool(was_flushing))


@pytest.mark.parametrize("adapter", [LIGHTGBM, XGBOOST])
def test_booster_trained_with_missing_values_matches_library(adapter):
    booster = train_booster(adapter, {}, features=FEATURES_WITH_NAN)
    assert_matches_library(booster, FEATURES_WITH_NAN)
    assert_matches_library(booster, FEATURES)


def test_joint_prediction_is_bit_identical_on_every_device(device):
    boosters = [
        train_booster(XGBOOST, {"max_depth": 3}),
        train_booster(LIGHTGBM, {}, class_count=8),
        train_booster(XGBOOST, {"max_bin": 9}),
    ]
    matrix = to_matrix(FEATURES)
    rows = np.arange(ROW_COUNT)[::-7]
    predictions = predict_jointly(boosters, matrix, rows, get_backend(device))
    for actual, booster in zip(predictions, boosters, strict=True):
        expected = booster.predict(matrix, ALL_ROWS, CPU)[rows]
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_joint_prediction_ignores_nan_in_unused_column():
    boosters = [
        train_booster(XGBOOST, {}, features=np.where(IS_NULLABLE_COLUMN, 0, FEATURES)),
        train_booster(XGBOOST, {}, features=FEATURES_WITH_NAN),
    ]
    matrix = to_matrix(FEATURES_WITH_NAN)
    for actual, booster in zip(predict_jointly(boosters, matrix, ALL_ROWS, CPU), boosters, strict=True):
        np.testing.assert_array_equal(actual, booster.predict(matrix, ALL_ROWS, CPU), strict=True)


def compute_contributions_from_dump(native_booster, features):
    """Return Saabas attributions by following each row through LightGBM's JSON dump."""
    contributions = np.zeros(features.shape)
    for tree in native_booster.dump_model()["tree_info"]:
        for row, row_contributions in zip(features.astype(float), contributions, strict=True):
            node = tree["tree_structure"]
            while "split_feature" in node:
                column = node["split_feature"]
                child = node["left_child" if row[column] <= node["threshold"] else "right_child"]
                child_value = child.get("leaf_value", child.get("internal_value"))
                row_contributions[column] += child_value - node["internal_value"]
                node = child
    return contributions


def test_contributions_match_lightgbm_dump():
    booster = train_booster(LIGHTGBM, {}, round_count=5)
    expected = compute_contributions_from_dump(booster.native_booster, FEATURES[:500])
    actual = booster.compute_contributions(to_matrix(FEATURES), np.arange(500), CPU)
    np.testing.assert_allclose(actual, expected, atol=1e-4)  # the text format keeps six digits of a split's value
    assert np.abs(expected).sum(axis=0).argmax() == 0  # the column that determines the labels


def test_contributions_match_xgboost_approx_contribs(device):
    booster = train_booster(XGBOOST, {})
    expected = booster.native_booster.predict(xgboost.DMatrix(FEATURES), pred_contribs=True, approx_contribs=True)
    actual = booster.compute_contributions(to_matrix(FEATURES), np.arange(ROW_COUNT), get_backend(device))
    np.testing.assert_allclose(actual, expected[:, :-1], atol=1e-5)
