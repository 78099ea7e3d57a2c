"""Snap ML's GraphFeaturePreprocessor, called as the AMLworld baselines call it, as a reference implementation."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from snapml import GraphFeaturePreprocessor

from amlbase.features.gfp_settings import SNAP_ML_COLUMNS, GfpSettings, complete_params


def to_snap_ml_params(params: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return the baseline's parameters, overridden by `params`, without the keys that Snap ML does not have."""
    values = {"num_threads": 1, **complete_params(params), **(params or {})}
    return {key: values[key] for key in GraphFeaturePreprocessor().get_params()}


def compute_snap_ml_features(
    src: np.ndarray, dst: np.ndarray, time: np.ndarray, amount: np.ndarray, params: Mapping[str, Any] | None = None
) -> np.ndarray:
    """Return Snap ML's features as float32, with `fit_transform` for the first batch and `transform` for the rest."""
    batch_size = complete_params(params)["batch_size"]
    preprocessor = GraphFeaturePreprocessor()
    preprocessor.set_params(to_snap_ml_params(params))
    table = np.column_stack([np.arange(len(src)), src, dst, time, amount]).astype(np.float64)
    feature_columns = slice(len(SNAP_ML_COLUMNS), None)
    first_batch = preprocessor.fit_transform(table[:batch_size])[:, feature_columns]
    features = np.empty((len(table), first_batch.shape[1]), np.float32)
    features[:batch_size] = first_batch
    for start in range(batch_size, len(table), batch_size):
        batch = slice(start, start + batch_size)
        features[batch] = preprocessor.transform(table[batch])[:, feature_columns]
    return features


def assert_matches_snap_ml(actual: np.ndarray, expected: np.ndarray, params: Mapping[str, Any]) -> None:
    """Assert that counts equal Snap ML's `expected` ones, and that means, sums and ratios are close.

    Snap ML's moments drift once it has subtracted an edge. The error of the higher ones is unbounded.
    """
    settings = GfpSettings.from_params(params)
    count_columns = settings.count_column_indices
    assert actual.shape == expected.shape
    for index, name in enumerate(settings.columns):
        if index in count_columns:
            np.testing.assert_array_equal(actual[:, index], expected[:, index], err_msg=name)
        elif name.endswith(("_mean", "_sum", "_ratio")):
            np.testing.assert_allclose(actual[:, index], expected[:, index], rtol=1e-5, atol=0.01, err_msg=name)
