"""The `lightgbm` model: its default settings and its search space."""

from dataclasses import dataclass, field
from typing import Any

from amlbase.models.base import Range, SearchSpace
from amlbase.models.boosting.booster import BINARY_CLASSIFIER_RANGES, TYPOLOGY_CLASSIFIER_RANGES, Booster
from amlbase.models.boosting.lightgbm_adapter import LightGbmAdapter
from amlbase.models.boosting.typology import DEFAULT_TYPOLOGY_PARAMS, TypologySettings

LIGHTGBM_PARAMS = {
    "num_leaves": 31,
    "learning_rate": 0.15,
    "reg_lambda": 20.0,
    "reg_alpha": 0.0,
    "scale_pos_weight": 1.0,
    "subsample": 1.0,
    "subsample_freq": 1,
    "colsample_bytree": 0.45,
    "max_delta_step": 3.0,
    "min_sum_hessian_in_leaf": 1.0,
}
LIGHTGBM_TYPOLOGY_PARAMS = DEFAULT_TYPOLOGY_PARAMS | {"reg_alpha": 0.1}


@dataclass
class LightGbm(Booster):
    """Gradient-boosted trees trained by LightGBM. `Booster` documents the settings."""

    title = "LightGBM"
    adapter_class = LightGbmAdapter

    params: dict[str, Any] = field(default_factory=LIGHTGBM_PARAMS.copy)
    typology: TypologySettings = field(default_factory=lambda: TypologySettings(params=LIGHTGBM_TYPOLOGY_PARAMS.copy()))

    def search_space(self) -> SearchSpace:
        """Return AMLworld-Compact's search space for LightGBM, with the two trials that start its search."""
        binary_ranges = BINARY_CLASSIFIER_RANGES | {
            "params.num_leaves": Range(2, 16384, log=True),
            "params.reg_alpha": Range(10**0.01, 10**0.5, log=True),
        }
        typology_ranges = TYPOLOGY_CLASSIFIER_RANGES | {
            "typology.params.num_leaves": Range(5, 64, log=True),
            "typology.params.reg_alpha": Range(0.01, 5, log=True),
        }
        first_trials = [
            # rounds, learning_rate, reg_lambda, scale_pos_weight, subsample, num_leaves, reg_alpha
            (500, 0.03, 1, 1.5, 0.8, 512, 1.5),
            (800, 0.01, 10, 3, 0.7, 2048, 1.2),
        ]
        return SearchSpace(binary_ranges, typology_ranges, first_trials)
