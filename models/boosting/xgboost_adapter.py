"""The `BoosterAdapter` for XGBoost. It uses the GPU for training only: a trained booster is moved to the CPU."""

import json
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from amlbase.core.backend import Array, get_driver_cuda_version
from amlbase.models.boosting.adapter import BinnedDataset, BoosterAdapter, EarlyStopping, FittedBooster, NativeBooster
from amlbase.models.boosting.tree_predictor import ParsedBooster
from amlbase.models.boosting.xgboost_inputs import compute_bin_edges, sample_column_weights
from amlbase.models.boosting.xgboost_parser import parse_xgboost_booster
from amlbase.models.job import import_openmp_library

MIN_BASE_SCORE = 1e-7  # XGBoost rejects 0 and 1, which a fold with one class would give
DEFAULT_BIN_COUNT = 256  # XGBoost's
# On a large training set, fewer bins are faster and equally accurate.
COARSE_BIN_COUNT = 64
MIN_COARSELY_BINNED_ROW_COUNT = 50_000


@dataclass(frozen=True)
class XgBoostAdapter(BoosterAdapter):
    """Trains XGBoost with its histogram method. `BoosterAdapter` documents the methods.

    Attributes:
        version_independent: Whether the adapter supplies the bin edges, the intercept, the row and column samples and
            the multiclass gradients, all of which differ between XGBoost versions.
    """

    library_name = "xgboost"
    file_suffix = ".ubj"
    probability_dtype = np.float32
    accepts_gpu_arrays = True
    has_seeded_bins = False
    balances_typologies = False

    version_independent: bool = True

    def get_gpu_unavailable_reason(self, params: dict) -> str | None:
        build_info = _import_xgboost().build_info()
        if not build_info["USE_CUDA"]:
            return "this build of XGBoost has no CUDA support"
        build_major_version = build_info["CUDA_VERSION"][0]
        driver_major_version, _ = get_driver_cuda_version()
        if build_major_version > driver_major_version:
            return (
                f"this XGBoost is built for CUDA {build_major_version}, "
                f"and the driver needs xgboost-cu{driver_major_version}"
            )
        return None

    def create_dataset(
        self,
        features: Array,
        labels: np.ndarray,
        weights: np.ndarray | None,
        params: dict,
        reference: BinnedDataset | None = None,
    ) -> BinnedDataset:
        xgboost = _import_xgboost()
        max_bin = self._get_max_bin(params, len(features) if reference is None else reference.num_row())
        if reference is None and self.version_independent:
            bin_edges = self.compute_reference_edges(features, labels, max_bin)
            reference = xgboost.QuantileDMatrix(bin_edges, max_bin=max_bin, nthread=self.thread_count)
        dataset = xgboost.QuantileDMatrix(features, labels, ref=reference, max_bin=max_bin, nthread=self.thread_count)
        if weights is not None:  # set after binning, so that the bins are finest where the sample is densest
            dataset.set_weight(weights)
        return dataset

    def compute_reference_edges(self, features: Array, labels: np.ndarray, max_bin: int) -> np.ndarray:
        """Return a matrix of at most `max_bin` rows. Each distinct value in one of its columns starts a bin."""
        return compute_bin_edges(features, max_bin)

    def train_booster(
        self,
        training_set: BinnedDataset,
        round_count: int,
        params: dict,
        class_count: int = 2,
        early_stopping: EarlyStopping | None = None,
    ) -> FittedBooster:
        params = self._add_default_params(params, training_set, class_count)
        callbacks = []
        # Parallel trees each need a separate sample, whereas the callback's sample applies to a whole round.
        if self.version_independent and params.keys().isdisjoint({"num_parallel_tree", "sampling_method"}):
            callbacks.append(_create_sampling_callback(training_set, params))
            if 0 <= params.get("subsample", 1) <= 1:  # any other value stays, so that XGBoost rejects it
                params["subsample"] = 1.0
        evaluation_sets = []
        if early_stopping:
            callbacks += _create_early_stopping_callbacks(early_stopping)
            evaluation_sets = [(training_set, "training"), (early_stopping.validation_set, "validation")]
        booster = _import_xgboost().train(
            params,
            training_set,
            round_count,
            evals=evaluation_sets,
            # The multiclass Hessian differs between versions.
            obj=_compute_softmax_gradients if class_count > 2 and self.version_independent else None,
            verbose_eval=False,
            callbacks=callbacks,
        )
        # XGBoost only warns when it falls back to the CPU, so the device is read from its configuration.
        training_device = json.loads(booster.save_config())["learner"]["generic_param"]["device"].partition(":")[0]
        booster.set_param({"device": "cpu"})
        return FittedBooster(self, booster, training_device)

    def select_columns(self, features: Array, columns: Sequence[int]) -> Array:
        return features.take(list(columns), axis=1)  # XGBoost would build histograms even of constant columns

    def restore_columns(self, booster: FittedBooster, columns: Sequence[int], column_count: int) -> FittedBooster:
        def renumber_columns(node: dict[str, Any]) -> dict[str, Any]:
            if "split_indices" in node:
                node["split_indices"] = [columns[index] for index in node["split_indices"]]
            if "num_feature" in node:
                node["num_feature"] = str(column_count)
            return node

        model = json.loads(booster.native_booster.save_raw("json"), object_hook=renumber_columns)
        model_file = bytearray(json.dumps(model).encode())
        native_booster = _import_xgboost().Booster({"nthread": self.thread_count}, model_file=model_file)
        return replace(booster, native_booster=native_booster)

    def relax_leaf_constraints(self, params: dict, scale_factor: float, positive_rate: float) -> dict:
        return {
            "min_child_weight": min(params.get("min_child_weight", 1), positive_rate),
            "reg_lambda": scale_factor * params.get("reg_lambda", 1),
        }

    def parse_booster(self, booster: NativeBooster) -> ParsedBooster | None:
        return parse_xgboost_booster(booster)

    def predict_probabilities(self, booster: NativeBooster, features: np.ndarray) -> np.ndarray:
        return booster.predict(_import_xgboost().DMatrix(features, nthread=self.thread_count))

    def compute_contributions(self, booster: NativeBooster, features: np.ndarray) -> np.ndarray:
        return booster.predict(_import_xgboost().DMatrix(features), pred_contribs=True, approx_contribs=True)[:, :-1]

    def get_total_gains(self, booster: NativeBooster) -> np.ndarray:
        gains = booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{column}", 0.0) for column in range(booster.num_features())])

    def serialize_booster(self, booster: NativeBooster) -> bytes:
        return booster.save_raw("ubj")

    def load_booster(self, path: Path) -> FittedBooster:
        params = {"device": "cpu", "nthread": self.thread_count}
        return FittedBooster(self, _import_xgboost().Booster(params, model_file=path))

    def collect_parameter_errors(self, train: Callable[[], object]) -> list[str]:
        xgboost = _import_xgboost()
        with warnings.catch_warnings(record=True) as caught_warnings, xgboost.config_context():
            warnings.simplefilter("always")
            try:
                train()
            except xgboost.core.XGBoostError as error:
                return [str(error).splitlines()[0]]
        lines = [line for warning in caught_warnings for line in str(warning.message).splitlines()]
        return [line for line in lines if "are not used" in line]

    def _get_max_bin(self, params: dict, training_row_count: int) -> int:
        is_coarse = self.version_independent and training_row_count >= MIN_COARSELY_BINNED_ROW_COUNT
        return params.get("max_bin", COARSE_BIN_COUNT if is_coarse else DEFAULT_BIN_COUNT)

    def _add_default_params(self, params: dict, training_set: BinnedDataset, class_count: int) -> dict:
        defaults: dict[str, Any] = {"objective": "binary:logistic", "eval_metric": "logloss"}
        if class_count > 2:
            defaults = {"objective": "multi:softprob", "num_class": class_count}
            if self.version_independent:  # XGBoost 3.2, 3.4 and 3.5 each changed this intercept or its Hessian
                defaults["base_score"] = 0.5
        defaults |= {"tree_method": "hist", "max_bin": self._get_max_bin(params, training_set.num_row())}
        params = defaults | {"device": self.device, "nthread": self.thread_count} | params
        if params["objective"] == "binary:logistic" and "base_score" not in params:
            params["base_score"] = self._compute_base_score(training_set, params)
        return params

    def _compute_base_score(self, training_set: BinnedDataset, params: dict) -> float:
        """Return the initial probability, which XGBoost 3.5 estimates differently from earlier versions."""
        is_positive = training_set.get_label() == 1
        class_weights = np.where(is_positive, np.float32(params.get("scale_pos_weight", 1)), np.float32(1))
        weights = _get_row_weights(training_set) * class_weights
        positive_rate = weights[is_positive].sum(dtype=np.float64) / weights.sum(dtype=np.float64)
        if self.version_independent:
            return float(np.clip(positive_rate, MIN_BASE_SCORE, 1 - MIN_BASE_SCORE))
        # AMLworld-Compact used XGBoost 2.1, which takes one Newton step from 0.5. That ends near 0.12 however rare
        # positives are.
        margin = float(np.float32(4 * positive_rate - 2))
        return float(1 / (1 + np.exp(-margin)))


def _import_xgboost() -> ModuleType:
    return import_openmp_library("xgboost")


def _get_row_weights(dataset: BinnedDataset) -> np.ndarray:
    weights = dataset.get_weight()
    return weights if len(weights) else np.ones(dataset.num_row(), np.float32)


def _compute_softmax_gradients(margins: np.ndarray, dataset: BinnedDataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient and the diagonal Hessian bound of the cross-entropy, each of shape (rows, classes)."""
    from scipy.special import softmax

    probabilities = softmax(margins.astype(np.float64), axis=1)
    targets = np.eye(margins.shape[1])[dataset.get_label().astype(int)]
    weights = _get_row_weights(dataset)[:, None]
    gradients = weights * (probabilities - targets)
    hessians = weights * np.maximum(2 * probabilities * (1 - probabilities), 1e-16)
    return gradients, hessians


def _create_sampling_callback(dataset: BinnedDataset, params: dict) -> Any:
    """Return a callback that samples each round's rows and columns, and passes them to XGBoost as weights."""
    row_fraction = params.get("subsample", 1)
    column_fraction = params.get("colsample_bytree", 1)
    rng = np.random.default_rng(params.get("seed", 0))
    weights = _get_row_weights(dataset)

    class RoundSamplingCallback(_import_xgboost().callback.TrainingCallback):  # type: ignore[misc]
        def before_iteration(self, model: NativeBooster, epoch: int, evals_log: Any) -> bool:
            dataset.set_info(feature_weights=sample_column_weights(rng, dataset.num_col(), column_fraction))
            if row_fraction < 1:
                dataset.set_weight(weights * (rng.random(len(weights), np.float32) < row_fraction))
            return False

        def after_training(self, model: NativeBooster) -> NativeBooster:
            dataset.set_weight(weights)  # the next seed trains on the same dataset
            return model

    return RoundSamplingCallback()


def _create_early_stopping_callbacks(early_stopping: EarlyStopping) -> list:
    """Return a callback that reports each round to `on_round`, and one that stops the training."""
    callback = _import_xgboost().callback

    class RoundReportingCallback(callback.TrainingCallback):  # type: ignore[name-defined]
        def after_iteration(self, model: NativeBooster, epoch: int, evals_log: Any) -> bool:
            metric = list(evals_log["validation"])[-1]  # early stopping monitors the last metric
            early_stopping.on_round(metric, evals_log["training"][metric][-1], evals_log["validation"][metric][-1])
            return False

    return [
        RoundReportingCallback(),
        callback.EarlyStopping(rounds=early_stopping.early_stopping_rounds, save_best=early_stopping.keep_best_round),
    ]
