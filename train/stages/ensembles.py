"""The fifth stage: combine seeds and models on validation. It reads no test label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from amlbase.ledger import TrainingLabels
from amlbase.models import MODELS
from amlbase.models.built_in import get_traits
from amlbase.scoring.ensemble import Ensemble, fit_ensemble
from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.text import format_percent
from amlbase.scoring.thresholds import ValidationMetrics, evaluate_validation
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.stages.runs import RunsByModel, StoredRun


@dataclass(frozen=True)
class FittedEnsembles:
    """The ensembles of one export.

    Attributes:
        combined: The ensemble of several models.
        by_title: Each model's mean over its seeds.
        validation: The metrics of each entry of `by_title` and, if there are several, of `combined` as "ensemble".
    """

    combined: Ensemble
    by_title: dict[str, Ensemble]
    validation: dict[str, ValidationMetrics]

    def describe_missed_targets(self) -> list[str]:
        """Return a sentence for each entry of `validation` whose threshold cannot meet its rule."""
        return [
            f"{title} does not reach {metrics.rule} on validation, so its threshold has the best precision there, "
            f"{format_percent(metrics.precision)}%."
            for title, metrics in self.validation.items()
            if metrics.misses_target
        ]


def fit_ensembles(
    labels: TrainingLabels,
    specs: Sequence[ModelSpec],
    titles: Mapping[str, str],
    runs: RunsByModel,
    method: str,
    threshold_rule: str,
) -> FittedEnsembles:
    """Fit each model's mean over seeds, and the ensemble of `method`. `titles` and `runs` are by model name."""
    runs_by_title: dict[tuple[str, int], StoredRun] = {
        (titles[spec.name], run.seed): run for spec in specs for run in runs[spec.name]
    }
    seeds = [run.seed for run in runs[specs[0].name]]

    def load_scores(title: str, seed: int) -> np.ndarray:
        return runs_by_title[title, seed].load_validation_scores()

    by_title = {}
    validation = {}
    for spec in specs:
        title = titles[spec.name]
        mean = Ensemble([title], seeds, rule=threshold_rule)
        validation[title] = evaluate_validation(labels, mean.combine_scores(load_scores), threshold_rule)
        by_title[title] = replace(mean, threshold=validation[title].threshold)

    members = _select_members(specs, method)
    combined = fit_ensemble(labels, [titles[spec.name] for spec in members], seeds, load_scores, method, threshold_rule)
    voters = [titles[spec.name] for spec in members if get_traits(spec.model).decides_typologies]
    if len(specs) > 1:
        validation[ENSEMBLE] = evaluate_validation(labels, combined.combine_scores(load_scores), threshold_rule)
    return FittedEnsembles(replace(combined, voters=voters or None), by_title, validation)


def _select_members(specs: Sequence[ModelSpec], method: str) -> list[ModelSpec]:
    """Return the boosters for the mean, if there are any, and otherwise all models, in the order of summation."""
    model_types = [*MODELS, *(spec.model_type for spec in specs)]
    members = sorted(specs, key=lambda spec: (model_types.index(spec.model_type), spec.name))
    boosters = [spec for spec in members if get_traits(spec.model).is_booster and spec.model.features is None]
    return boosters if method == "mean" and boosters else members
