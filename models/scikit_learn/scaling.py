"""Feature scaling for scikit-learn classifiers. Amounts and their variances span 30 orders of magnitude."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FEATURE_SCALING_REVISION = "feature scaling 1"  # the scaler's revision, hashed into the keys of runs that use it
SCALE_SENSITIVE_MODULES = {
    "cluster",
    "decomposition",
    "discriminant_analysis",
    "gaussian_process",
    "kernel_approximation",
    "linear_model",
    "naive_bayes",
    "neighbors",
    "neural_network",
    "semi_supervised",
    "svm",
}
UNIT_DEPENDENT_TRANSFORMERS = ("FunctionTransformer", "Binarizer")


@dataclass(frozen=True, eq=False)
class FeatureScaler:
    """A signed logarithm followed by min-max scaling to [0, 1], which also suits estimators that reject negatives.

    Attributes:
        minimum: Each column's minimum over the training rows, after the logarithm.
        scale: The inverse of each column's range, or 0 for a constant column.
        fill_values: The scaled values that replace missing ones. NaN leaves them to the pipeline's imputer.
    """

    minimum: np.ndarray
    scale: np.ndarray
    fill_values: np.ndarray

    @classmethod
    def from_training_rows(cls, features: np.ndarray, classifier: Any) -> "FeatureScaler":
        """Fit to (rows, columns) `features`. A missing value becomes the mean, unless `classifier` has an imputer."""
        values = _apply_signed_log(features)
        minimum = np.nan_to_num(np.fmin.reduce(values, axis=0))
        value_range = np.nan_to_num(np.fmax.reduce(values, axis=0)) - minimum
        scale = np.divide(1, value_range, out=np.zeros_like(value_range), where=value_range > 0)
        is_present = ~np.isnan(values)
        mean = values.sum(axis=0, where=is_present) / np.maximum(is_present.sum(axis=0), 1)
        has_imputer = any("impute" in _get_sklearn_modules(component) for component in _list_components(classifier))
        fill_values = np.full_like(mean, np.nan) if has_imputer else (mean - minimum) * scale
        return cls(minimum, scale, fill_values)

    @classmethod
    def from_file(cls, path: Path) -> "FeatureScaler":
        """Read the file that `save` wrote."""
        return cls(*np.load(path))

    def save(self, path: Path) -> None:
        """Write the three fields as the rows of one `.npy` array."""
        np.save(path, np.stack([self.minimum, self.scale, self.fill_values]))

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return a float64 copy of the (rows, columns) `features`, scaled and clipped to [0, 1]."""
        values = _apply_signed_log(features)
        values -= self.minimum
        values *= self.scale
        np.copyto(values, self.fill_values, where=np.isnan(values))
        return values.clip(0, 1, out=values)


def needs_scaling(classifier: Any) -> bool:
    """Return whether a component of `classifier` is scale-sensitive and none may depend on the features' units.

    Trees are not scale-sensitive.
    """
    components = _list_components(classifier)
    return not any(map(_is_unit_dependent, components)) and any(map(_is_scale_sensitive, components))


def _is_unit_dependent(component: Any) -> bool:
    is_custom_transformer = hasattr(component, "transform") and not type(component).__module__.startswith("sklearn.")
    return is_custom_transformer or type(component).__name__ in UNIT_DEPENDENT_TRANSFORMERS


def _is_scale_sensitive(component: Any) -> bool:
    modules = _get_sklearn_modules(component)
    has_default_svm = "calibration" in modules and component.estimator is None  # CalibratedClassifierCV's default
    return has_default_svm or bool(modules & SCALE_SENSITIVE_MODULES)


def _list_components(classifier: Any) -> list[Any]:
    """Return `classifier` and all estimators and transformers that are nested in it."""
    return [value for value in (classifier, *classifier.get_params().values()) if hasattr(value, "fit")]


def _get_sklearn_modules(component: Any) -> set[str]:
    """Return the scikit-learn subpackages, such as "svm", that define the class of `component` or a base class."""
    return {base.__module__.split(".")[1] for base in type(component).__mro__ if base.__module__.startswith("sklearn.")}


def _apply_signed_log(features: np.ndarray) -> np.ndarray:
    values = np.abs(features, dtype=np.float64)
    np.minimum(values, np.finfo(np.float32).max, out=values)
    return np.copysign(np.log1p(values, out=values), features, out=values)
