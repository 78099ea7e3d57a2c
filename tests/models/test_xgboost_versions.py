"""The bin edges, samples and intercept that make XGBoost's models independent of its version."""

import hashlib
import json

import numpy as np
import pytest
import xgboost

from amlbase.models.boosting import xgboost_adapter
from amlbase.models.boosting.adapter import EarlyStopping
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.boosting.xgboost_inputs import compute_bin_edges

ROW_COUNT = 4_000
ROUND_COUNT = 8
RNG = np.random.default_rng(0)
FEATURES = (RNG.random((ROW_COUNT, 10)) * (RNG.random((ROW_COUNT, 10)) < 0.6)).astype(np.float32)
BINARY_LABELS = (FEATURES[:, :5].sum(axis=1) + RNG.random(ROW_COUNT) > 3).astype(np.int8)
MULTICLASS_LABELS = (8 * FEATURES[:, :3].max(axis=1)).astype(int)
MULTICLASS_PARAMS = {"max_depth": 4, "subsample": 0.8, "colsample_bytree": 0.3, "seed": 5}
BINARY_PARAMS = MULTICLASS_PARAMS | {"scale_pos_weight": 3.0}


def train_booster(adapter, params=BINARY_PARAMS, labels=BINARY_LABELS, class_count=2):
    training_set = adapter.create_dataset(FEATURES, labels, None, params)
    return adapter.train_booster(training_set, ROUND_COUNT, params, class_count)


@pytest.fixture(scope="module")
def booster():
    return train_booster(XgBoostAdapter())


@pytest.mark.parametrize(
    ("params", "labels", "class_count", "expected_digest"),
    [(BINARY_PARAMS, BINARY_LABELS, 2, "392489b10328"), (MULTICLASS_PARAMS, MULTICLASS_LABELS, 8, "9f0a9d53b9dd")],
    ids=["binary", "multiclass"],
)
def test_splits_equal_those_of_xgboost_3_1_to_3_5(params, labels, class_count, expected_digest):
    digest = hashlib.sha256()
    for tree in train_booster(XgBoostAdapter(), params, labels, class_count).parsed_booster.trees:
        digest.update(tree.column.astype(np.int64).tobytes() + tree.threshold[tree.left >= 0].tobytes())
    assert digest.hexdigest()[:12] == expected_digest


@pytest.mark.parametrize(("min_row_count", "expected"), [(ROW_COUNT, 64), (ROW_COUNT + 1, 256)])
def test_training_set_size_determines_the_bins_of_both_sets(min_row_count, expected, monkeypatch):
    monkeypatch.setattr(xgboost_adapter, "MIN_COARSELY_BINNED_ROW_COUNT", min_row_count)
    adapter = XgBoostAdapter()
    training_set = adapter.create_dataset(FEATURES, BINARY_LABELS, None, {})
    validation_set = adapter.create_dataset(FEATURES[:100], BINARY_LABELS[:100], None, {}, training_set)
    early_stopping = EarlyStopping(validation_set, 5, True, lambda *_: None)
    booster = adapter.train_booster(training_set, 2, {}, early_stopping=early_stopping)
    assert booster.native_booster.num_boosted_rounds() == 2
    assert expected / 2 < np.diff(validation_set.get_quantile_cut()[0]).max() <= expected + 1


def compute_column_edges(column):
    edges = compute_bin_edges(column[:, None].astype(np.float32), 64)[:, 0]
    return edges[~np.isnan(edges)].tolist()


def test_bin_edges_keep_rare_values():
    column = np.zeros(10_000)
    column[:3] = [1, 2, 3]
    assert compute_column_edges(column) == [0, 1, 2, 3]


def test_frequent_value_leaves_most_bins_to_other_values():
    column = np.zeros(10_000)
    column[:500] = np.arange(1, 501)
    assert len(set(compute_column_edges(column))) > 45  # unweighted quantiles would give them 5% of the 64 bins


@pytest.mark.parametrize(("missing_rows", "expected"), [(slice(0, None, 2), [0]), (slice(None), [])])
def test_bin_edges_skip_missing_values(missing_rows, expected):
    column = np.zeros(10_000)
    column[missing_rows] = np.nan
    assert compute_column_edges(column) == expected


def test_each_tree_uses_only_its_sampled_columns(booster):
    columns_by_tree = [set(tree.column[tree.left >= 0]) for tree in booster.parsed_booster.trees]
    assert max(map(len, columns_by_tree)) == 3
    assert len(set.union(*columns_by_tree)) > 6


def test_row_sampling_restores_weights():
    adapter = XgBoostAdapter()
    weights = np.linspace(1, 2, ROW_COUNT, dtype=np.float32)
    training_set = adapter.create_dataset(FEATURES, BINARY_LABELS, weights, BINARY_PARAMS)
    adapter.train_booster(training_set, 2, BINARY_PARAMS)
    np.testing.assert_array_equal(training_set.get_weight(), weights)


def test_base_score_is_weighted_positive_rate(booster):
    config = json.loads(booster.native_booster.save_config())
    actual = json.loads(config["learner"]["learner_model_param"]["base_score"])[0]
    expected = np.average(BINARY_LABELS, weights=np.where(BINARY_LABELS, 3, 1))
    assert actual == pytest.approx(expected)


@pytest.mark.skipif(xgboost.__version__ >= "3.5", reason="XGBoost 3.5 estimates a different intercept")
def test_version_dependent_mode_equals_xgboost_train():
    training_set = xgboost.QuantileDMatrix(FEATURES, BINARY_LABELS)
    expected = xgboost.train({"objective": "binary:logistic"} | BINARY_PARAMS, training_set, ROUND_COUNT)
    actual = train_booster(XgBoostAdapter(version_independent=False)).native_booster
    np.testing.assert_allclose(actual.inplace_predict(FEATURES), expected.inplace_predict(FEATURES), atol=1e-6)
