"""The `xgboost` model: its default settings and its search space."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from amlbase.core.settings import PositiveInt
from amlbase.models.base import Range, SearchSpace
from amlbase.models.boosting.booster import BINARY_CLASSIFIER_RANGES, TYPOLOGY_CLASSIFIER_RANGES, Booster
from amlbase.models.boosting.typology import TypologySettings
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter

XGBOOST_PARAMS = {
    "max_depth": 6,
    "learning_rate": 0.15,
    "reg_lambda": 5.0,
    "scale_pos_weight": 1.0,
    "max_delta_step": 3.0,
    "subsample": 1.0,
    "colsample_bytree": 0.5,
}
XGBOOST_TYPOLOGY_PARAMS = {
    "max_depth": 4,
    "learning_rate": 0.3,
    "reg_lambda": 1.0,
    "subsample": 0.95,
    "colsample_bytree": 0.7,
}


@dataclass
class XgBoost(Booster):
    """Gradient-boosted trees trained by XGBoost. `Booster` documents the inherited settings.

    Attributes:
        version_independent: Whether amlbase supplies the bin edges, the intercept and the row and column samples, so
            that results do not depend on the XGBoost version. `max_bin` then defaults to 64 from 50,000 sampled rows.
            If false, XGBoost's built-in bins and random numbers are used, as in AMLworld-Compact.
    """

    title = "XGBoost"
    adapter_class: ClassVar[type[XgBoostAdapter]] = XgBoostAdapter

    params: dict[str, Any] = field(default_factory=XGBOOST_PARAMS.copy)
    typology: TypologySettings = field(
        default_factory=lambda: TypologySettings(rounds=30, params=XGBOOST_TYPOLOGY_PARAMS.copy())
    )
    patience: PositiveInt = 50
    keep_best_round: bool = False  # on HI-Small the log-loss plateaus while F1 still rises, so its minimum is noise
    version_independent: bool = True

    def create_adapter(self, device: str = "cpu", thread_count: int = 1) -> XgBoostAdapter:
        return self.adapter_class(device, thread_count, self.version_independent)

    def search_space(self) -> SearchSpace:
        """Return AMLworld-Compact's search space for XGBoost, with the two trials that start its search."""
        binary_ranges = BINARY_CLASSIFIER_RANGES | {
            "params.max_depth": Range(1, 15),
            "params.colsample_bytree": Range(0.5, 1),
        }
        typology_ranges = TYPOLOGY_CLASSIFIER_RANGES | {
            "typology.params.max_depth": Range(2, 10),
            "typology.params.colsample_bytree": Range(0.5, 1),
            "typology.params.subsample": Range(0.5, 1),
        }
        first_trials = [
            # rounds, learning_rate, reg_lambda, scale_pos_weight, subsample, max_depth, colsample_bytree
            (500, 0.03, 1, 1.5, 0.8, 8, 0.8),
            (800, 0.01, 10, 3, 0.9, 12, 0.7),
        ]
        return SearchSpace(binary_ranges, typology_ranges, first_trials)
