"""The `Model` that wraps a scikit-learn classifier or pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import convert_settings
from amlbase.features.matrix import to_row_indices
from amlbase.models.base import Model
from amlbase.models.boosting.sampling import DEFAULT_MIN_SAMPLING_RATE, NegativeSamplingRate, get_importance_sample
from amlbase.models.data import Inputs, TrainingData
from amlbase.models.scikit_learn.scaling import FeatureScaler, needs_scaling

CLASSIFIER_FILE = "estimator.skops"
SCALER_FILE = "scaler.npy"
# Components of common classifiers that skops does not trust by default. They hold only arrays and numbers.
DATA_ONLY_TYPES = {
    "collections.OrderedDict",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.tree._tree.Tree",
}


@dataclass
class Estimator(Model):
    """A scikit-learn classifier as a model. Every `random_state` parameter in it is set to the job's seed.

    Attributes:
        classifier: An unfitted classifier or pipeline, or None if `load` will supply it.
        easy_share: The minimum sampling rate of negatives, if the classifier accepts `sample_weight`. It then trains
            on the same importance sample as the boosters, and otherwise on all rows.
        trusted: The dotted names of the classes that the user allows `load` to import.
    """

    classifier: Any
    easy_share: NegativeSamplingRate = DEFAULT_MIN_SAMPLING_RATE
    trusted: Sequence[str] = ()
    # A FeatureScaler after `fit`, if `needs_scaling`. It is not a field, because the instance's attributes are hashed
    # into run keys.
    _scaler = None

    def __post_init__(self) -> None:
        # Unlike a built-in model, it is constructed directly, so nothing else enforces the annotated range.
        convert_settings(NegativeSamplingRate, float(self.easy_share), "easy_share")

    @property
    def title(self) -> str:
        _, final_estimator = _get_final_step(self.classifier)
        return type(final_estimator).__name__

    def check(self) -> None:
        if not any(hasattr(self.classifier, name) for name in ("predict_proba", "decision_function")):
            raise AmlbaseError(f"{self.title} has neither predict_proba nor decision_function, so it cannot score rows")

    def bytes_per_row(self, column_count: int) -> int:
        if self._get_weight_parameter() and self.easy_share < 1:
            return 0
        is_float64 = self.classifier is not None and needs_scaling(self.classifier)
        return 180 + (16 if is_float64 else 8) * column_count

    def fit(self, data: TrainingData) -> None:
        from sklearn.base import clone

        self.classifier = clone(self.classifier)
        seed_parameters = [name for name in self.classifier.get_params() if name.rpartition("__")[2] == "random_state"]
        self.classifier.set_params(**dict.fromkeys(seed_parameters, self.job.seed))
        weight_parameter = self._get_weight_parameter()
        if weight_parameter:
            sample = get_importance_sample(data, data.train, self.easy_share, self.job)
            rows = sample.rows
            fit_arguments = {weight_parameter: sample.weights}
        else:
            rows = to_row_indices(data.train)
            fit_arguments = {}
        features = data.features[rows]
        if needs_scaling(self.classifier):
            self._scaler = FeatureScaler.from_training_rows(features, self.classifier)
            features = self._scaler.transform(features)
        self.classifier.fit(features, data.labels[rows], **fit_arguments)

    def predict(self, data: Inputs, rows: slice) -> np.ndarray:
        return np.concatenate([self._predict_block(features) for features in data.features.iterate_row_blocks(rows)])

    def importance(self, data: Inputs) -> dict[str, float]:
        importances = getattr(self.classifier, "feature_importances_", np.zeros(0))
        if len(importances) != len(data.features.columns):
            return {}
        return {
            name: float(importance / importances.sum())
            for name, importance in zip(data.features.columns, importances, strict=True)
            if importance
        }

    def save(self, directory: Path) -> None:
        """Write the scaler and the classifier. A classifier that skops cannot serialize is omitted."""
        import skops.io

        if self._scaler:
            self._scaler.save(directory / SCALER_FILE)
        try:
            serialized_classifier = skops.io.dumps(self.classifier)
        except (skops.io.exceptions.UnsupportedTypeException, TypeError):
            return  # the run's scores are still stored, and `load` reports the missing file
        (directory / CLASSIFIER_FILE).write_bytes(serialized_classifier)

    def load(self, directory: Path) -> None:
        """Read the scaler and the classifier. Raise AmlbaseError if that is missing or needs an untrusted class."""
        import skops.io

        path = directory / CLASSIFIER_FILE
        if not path.exists():
            raise AmlbaseError(
                f"skops could not serialize the classifier of {directory}, so it cannot score new transactions"
            )
        required_types = skops.io.get_untrusted_types(file=path)
        untrusted_types = [name for name in required_types if name not in DATA_ONLY_TYPES and name not in self.trusted]
        if untrusted_types:
            raise AmlbaseError(
                f"{path} needs classes that amlbase imports only if you trust them. "
                f"Add trust=[{','.join(untrusted_types)}]"
            )
        self.classifier = skops.io.load(path, trusted=required_types)
        if (directory / SCALER_FILE).exists():
            self._scaler = FeatureScaler.from_file(directory / SCALER_FILE)

    def _predict_block(self, features: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        # A block may be a read-only memory map, and a classifier may write to its input.
        features = self._scaler.transform(features) if self._scaler else np.require(features, requirements="W")
        if hasattr(self.classifier, "predict_proba"):
            return self.classifier.predict_proba(features)[:, 1]
        return expit(self.classifier.decision_function(features))

    def _get_weight_parameter(self) -> str | None:
        """Return the keyword under which `classifier.fit` accepts sample weights, or None if it accepts none."""
        from sklearn.utils.validation import has_fit_parameter

        step_name, final_estimator = _get_final_step(self.classifier)
        if not has_fit_parameter(final_estimator, "sample_weight"):
            return None
        return "sample_weight" if step_name is None else f"{step_name}__sample_weight"


def _get_final_step(classifier: Any) -> tuple[str | None, Any]:
    """Return the name and the estimator of a pipeline's last step, or (None, `classifier`) for another classifier."""
    steps = getattr(classifier, "steps", None)
    return steps[-1] if steps else (None, classifier)
