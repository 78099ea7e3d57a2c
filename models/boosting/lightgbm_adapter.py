"""The `BoosterAdapter` for LightGBM."""

import io
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from amlbase.core.backend import Array
from amlbase.models.boosting.adapter import BinnedDataset, BoosterAdapter, EarlyStopping, FittedBooster, NativeBooster
from amlbase.models.boosting.lightgbm_parser import parse_lightgbm_booster
from amlbase.models.boosting.tree_predictor import ParsedBooster
from amlbase.models.job import import_openmp_library

CUDA_PROBE_SCRIPT = (
    "import lightgbm, numpy; x = numpy.arange(400.0).reshape(200, 2); "
    "lightgbm.train({'device_type': 'cuda', 'verbosity': -1}, lightgbm.Dataset(x, x[:, 0]), 1)"
)
# The CUDA learner accepts these limits but ignores them, so it would train a different model. Two are aliases.
CPU_ONLY_PARAMS = ("max_depth", "max_delta_step", "max_tree_output", "max_leaf_output")


class LightGbmAdapter(BoosterAdapter):
    """Trains LightGBM in its deterministic mode. `BoosterAdapter` documents the methods."""

    library_name = "lightgbm"
    file_suffix = ".txt"
    probability_dtype = np.float64
    accepts_gpu_arrays = False
    has_seeded_bins = True
    balances_typologies = True

    def get_gpu_unavailable_reason(self, params: dict) -> str | None:
        ignored_params = [name for name in CPU_ONLY_PARAMS if (params.get(name) or 0) > 0]
        if ignored_params:
            return f"LightGBM's CUDA learner ignores {' and '.join(ignored_params)}"
        return None if _can_train_on_cuda() else "this build of LightGBM has no working CUDA support"

    def create_dataset(
        self,
        features: Array,
        labels: np.ndarray,
        weights: np.ndarray | None,
        params: dict,
        reference: BinnedDataset | None = None,
    ) -> BinnedDataset:
        params = self._add_default_params(params)
        dataset = _import_lightgbm().Dataset(features, labels, reference=reference, weight=weights, params=params)
        return dataset.construct()

    def train_booster(
        self,
        training_set: BinnedDataset,
        round_count: int,
        params: dict,
        class_count: int = 2,
        early_stopping: EarlyStopping | None = None,
    ) -> FittedBooster:
        lightgbm = _import_lightgbm()
        params = self._add_default_params(params, class_count)
        if early_stopping is None:
            return FittedBooster(self, lightgbm.train(params, training_set, round_count), self.device)
        booster = lightgbm.train(
            params,
            training_set,
            round_count,
            valid_sets=[training_set, early_stopping.validation_set],
            callbacks=[
                partial(_report_round, early_stopping),
                lightgbm.early_stopping(early_stopping.early_stopping_rounds, verbose=False),
            ],
            keep_training_booster=True,
        )
        model_text = booster.model_to_string(num_iteration=None if early_stopping.keep_best_round else -1)
        return FittedBooster(self, lightgbm.Booster(model_str=model_text), self.device)

    def select_columns(self, features: Array, columns: Sequence[int]) -> Array:
        features[:, np.delete(np.arange(features.shape[1]), columns)] = 0  # LightGBM skips a constant column
        return features

    def restore_columns(self, booster: FittedBooster, columns: Sequence[int], column_count: int) -> FittedBooster:
        return booster

    def relax_leaf_constraints(self, params: dict, scale_factor: float, positive_rate: float) -> dict:
        return {
            "min_sum_hessian_in_leaf": min(params.get("min_sum_hessian_in_leaf", 1e-3), positive_rate),
            "min_data_in_leaf": max(round(scale_factor * params.get("min_data_in_leaf", 20)), 1),
            "reg_lambda": scale_factor * params.get("reg_lambda", 0),
        }

    def parse_booster(self, booster: NativeBooster) -> ParsedBooster | None:
        return parse_lightgbm_booster(booster)

    def predict_probabilities(self, booster: NativeBooster, features: np.ndarray) -> np.ndarray:
        return booster.predict(features, num_threads=self.thread_count)

    def compute_contributions(self, booster: NativeBooster, features: np.ndarray) -> np.ndarray:
        if "\nis_linear=1" in booster.model_to_string():  # pred_contrib does not support linear trees
            return np.zeros(features.shape)
        return booster.predict(features, pred_contrib=True, num_threads=self.thread_count)[:, :-1]

    def get_total_gains(self, booster: NativeBooster) -> np.ndarray:
        return booster.feature_importance("gain")

    def serialize_booster(self, booster: NativeBooster) -> bytes:
        return booster.model_to_string().encode()

    def load_booster(self, path: Path) -> FittedBooster:
        return FittedBooster(self, _import_lightgbm().Booster(model_file=path))

    def collect_parameter_errors(self, train: Callable[[], object]) -> list[str]:
        try:
            with redirect_stdout(io.StringIO()) as output:
                train()
        except (_import_lightgbm().basic.LightGBMError, TypeError) as error:
            return [str(error).partition(" at /")[0].strip()]  # without the C++ source location
        return re.findall("Unknown parameter.*", output.getvalue())

    def _add_default_params(self, params: dict, class_count: int = 2) -> dict:
        defaults: dict[str, Any] = {"objective": "binary"}
        if class_count != 2:
            defaults = {"objective": "multiclass", "num_class": class_count}
        # feature_pre_filter would make a binned dataset valid for one value of min_data_in_leaf only.
        defaults |= {"deterministic": True, "feature_pre_filter": False, "verbosity": -1}
        # By default LightGBM times both histogram layouts, which is not reproducible. The row-wise layout is faster,
        # except that it cannot skip the columns that a tree does not sample.
        if params.keys().isdisjoint({"force_col_wise", "force_row_wise"}):
            defaults["force_row_wise" if params.get("colsample_bytree", 1) == 1 else "force_col_wise"] = True
        return defaults | {"device_type": self.device, "num_threads": self.thread_count} | params


def _import_lightgbm() -> ModuleType:
    return import_openmp_library("lightgbm")


def _report_round(early_stopping: EarlyStopping, callback_environment: Any) -> None:
    """Pass the first metric to `on_round`. The results list all training metrics, then all validation metrics."""
    results = callback_environment.evaluation_result_list
    _, metric_name, training_value, *_ = results[0]
    _, _, validation_value, *_ = results[len(results) // 2]
    early_stopping.on_round(metric_name, training_value, validation_value)


@cache
def _can_train_on_cuda() -> bool:
    """Probe in a subprocess, because a CUDA build aborts the process if it cannot use the GPU."""
    probe = subprocess.run([sys.executable, "-P", "-c", CUDA_PROBE_SCRIPT], capture_output=True, check=False)
    return probe.returncode == 0
