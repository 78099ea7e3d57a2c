"""The model of a report's reference rows: a small booster, or a ranking by amount if that is at least as good."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from amlbase.core.backend import Array, to_host
from amlbase.core.serialization import convert_json, load_json, save_json
from amlbase.features.matrix import RowSelection
from amlbase.models.boosting.sampling import get_importance_sample
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.boosting.xgboost_inputs import compute_bin_edges, compute_isolating_edges
from amlbase.models.boosting.xgboost_model import XgBoost
from amlbase.models.data import Inputs, TrainingData
from amlbase.scoring.metrics import compute_average_precision
from amlbase.scoring.thresholds import THRESHOLD_GRID, evaluate_validation


class IsolatingXgBoostAdapter(XgBoostAdapter):
    """Reserves part of the `max_bin` bins for single values that are frequent among the positive rows."""

    def compute_reference_edges(self, features: Array, labels: np.ndarray, max_bin: int) -> np.ndarray:
        isolating_edges = compute_isolating_edges(to_host(features), labels)
        return np.vstack([compute_bin_edges(features, max_bin - len(isolating_edges)), isolating_edges])


@dataclass(frozen=True)
class AmountRanking:
    """A score from 0 to 1 that is strictly monotonic in the amount.

    Attributes:
        is_increasing: Whether a larger amount has a higher score.
        midpoint: The amount whose score is 0.5. It is greater than 0.
    """

    is_increasing: bool
    midpoint: float

    def compute_scores(self, amounts: np.ndarray) -> np.ndarray:
        """Return one score for each of the non-negative `amounts`."""
        return (amounts if self.is_increasing else self.midpoint) / (amounts + self.midpoint)

    def shift_score(self, old_score: float, new_score: float) -> "AmountRanking":
        """Return a ranking with the same order, in which the amount that has `old_score` has `new_score`."""
        odds_ratio = old_score / (1 - old_score) * (1 - new_score) / new_score
        return AmountRanking(self.is_increasing, self.midpoint * odds_ratio ** (1 if self.is_increasing else -1))


@dataclass
class ReferenceBooster(XgBoost):
    """XGBoost, replaced by an `AmountRanking` if that has at least the same validation average precision.

    Trees give all amounts of one bin the same score, so even the best bins can rank worse than sorting by amount.
    """

    adapter_class = IsolatingXgBoostAdapter

    def fit(self, data: TrainingData) -> None:
        super().fit(data)
        ranking = self._select_ranking(data)
        self.ranking = None if ranking is None else _align_with_threshold_grid(ranking, data)

    def predict(self, data: Inputs, rows: slice) -> np.ndarray:
        return self.ranking.compute_scores(_read_amounts(data, rows)) if self.ranking else super().predict(data, rows)

    @classmethod
    def predict_seeds(cls, fitted_models: Sequence[Self], data: Inputs, rows: slice) -> list[np.ndarray]:
        return [model.predict(data, rows) for model in fitted_models]

    def save(self, directory: Path) -> None:
        super().save(directory)
        save_json(self._get_ranking_path(directory), {"ranking": asdict(self.ranking) if self.ranking else None})

    def load(self, directory: Path) -> None:
        super().load(directory)
        path = self._get_ranking_path(directory)
        self.ranking = convert_json(load_json(path), dict[str, AmountRanking | None], path)["ranking"]

    def _select_ranking(self, data: TrainingData) -> AmountRanking | None:
        """Return the better of the two rankings by amount, or None if the booster is better than both."""
        sample = get_importance_sample(data, data.validation, self.easy_share, self.job)
        labels = data.labels[sample.rows]
        amounts = _read_amounts(data, sample.rows)
        midpoint = float(np.median(amounts)) or 1.0
        rankings = [AmountRanking(is_increasing, midpoint) for is_increasing in (True, False)]
        candidate_scores = [ranking.compute_scores(amounts) for ranking in rankings]
        candidate_scores.append(self.binary_classifiers[0].predict(data.features, sample.rows, self.job.backend))
        average_precisions = [compute_average_precision(labels, scores, sample.weights) for scores in candidate_scores]
        # With the rounding, a ranking wins a tie by being first. It also orders amounts that training did not contain.
        best_index = np.round(average_precisions, 6).argmax()
        return rankings[best_index] if best_index < len(rankings) else None

    def _get_ranking_path(self, directory: Path) -> Path:
        return directory / f"seed_{self.job.seed}_ranking.json"


def _align_with_threshold_grid(ranking: AmountRanking, data: TrainingData) -> AmountRanking:
    """Shift the scores so that the best validation threshold is a grid point, where `threshold_rule=grid` finds it."""
    scores = ranking.compute_scores(_read_amounts(data, data.validation))
    threshold = min(evaluate_validation(data.training_labels, scores).threshold, 1 - sys.float_info.epsilon)
    return ranking.shift_score(threshold, float(THRESHOLD_GRID[len(THRESHOLD_GRID) // 2]))


def _read_amounts(data: Inputs, rows: RowSelection) -> np.ndarray:
    """Return float64 amounts: the feature matrix rounds them to float32, which can tie a positive with a negative."""
    return data.transactions.amount_paid[rows].astype(np.float64)
