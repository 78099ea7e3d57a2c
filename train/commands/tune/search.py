"""An Optuna search over a model's settings on the validation set, with stored trials and pruning."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import optuna

from amlbase.core.checksums import compute_digest
from amlbase.core.settings import convert_settings, merge_settings
from amlbase.ledger import UNTYPED
from amlbase.models import Model, TrainingData
from amlbase.models.base import Domain
from amlbase.models.built_in import copy_for_job
from amlbase.models.job import AVERAGE_PRECISION
from amlbase.scoring.metrics import compute_macro_f1, compute_typology_confusion
from amlbase.scoring.report.text import format_percent
from amlbase.scoring.results import TrainingCurve
from amlbase.scoring.thresholds import evaluate_validation
from amlbase.train.commands.tune.space import to_distribution
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.fitting import evaluate_fits, fit_model
from amlbase.train.stages.look_ahead import check_look_ahead_once, has_passed_look_ahead_check
from amlbase.train.stages.runs import compute_data_key, needs_look_ahead_check
from amlbase.train.stages.training import create_training_job

log = logging.getLogger(__name__)

Objective = Literal["detector", "typology"]  # the binary classifier's F1, or the typology classifier's macro-F1
UNPRUNED_TRIAL_COUNT = 3  # the first trials finish, so that there is a median to compare with
FIRST_PRUNED_EPOCH = 3  # earlier epochs mostly measure the learning rate


class HyperparameterSearch:
    """Each trial is stored and seeds its own sampler, so a resumed search equals an uninterrupted one."""

    def __init__(self, features: StoredFeatures, spec: ModelSpec, seed: int, threshold_rule: str) -> None:
        self.features = features
        self.spec = spec
        self.threshold_rule = threshold_rule
        data_key = compute_data_key(features, spec.model)
        self.key = compute_digest(data_key, spec.model_type, spec.identity, seed, threshold_rule)
        self.job = create_training_job(features, spec.model, seed)
        self.data = features.build_training_data(features.dataset.get_model_families(spec.model))

    def check_look_ahead(self) -> None:
        """Raise AmlbaseError if a custom model looks ahead at its configured settings."""
        model = self.spec.model
        if needs_look_ahead_check(self.features.dataset, model) and not has_passed_look_ahead_check(
            self.features, self.spec
        ):
            fit = fit_model(model, self.data, self.job.copy_with_new_curve())
            (evaluation,) = evaluate_fits([fit], self.data, self.threshold_rule)
            check_look_ahead_once(self.features, self.spec, evaluation, self.data)

    def find_best_settings(
        self,
        objective: Objective,
        trial_count: int,
        domains: Mapping[str, Domain],
        first_trials: Sequence[Sequence[float]] = (),
    ) -> dict[str, Any]:
        """Return the values of `domains`, by dotted key, with the highest validation `objective`.

        A trial is pruned once its best average precision is below the median of the finished trials at that epoch.
        """
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        pruner = optuna.pruners.MedianPruner(UNPRUNED_TRIAL_COUNT, n_warmup_steps=FIRST_PRUNED_EPOCH)
        study = optuna.create_study(direction="maximize", pruner=pruner)
        distributions = {key: to_distribution(domain) for key, domain in domains.items()}
        for values in first_trials:
            study.enqueue_trial(dict(zip(distributions, values, strict=True)))
        for index in range(trial_count):
            study.sampler = optuna.samplers.TPESampler(seed=(self.job.seed * 10_007 + index) % 2**32)
            trial = study.ask(distributions)
            key = compute_digest(self.key, objective, trial.params)
            build = partial(self._evaluate_trial, objective, trial)
            record = self.features.dataset.store.get_or_build("trials", key, build).manifest
            precisions = record.get("precisions", {})
            if not study.trials[-1].intermediate_values:  # the trial was read from the store
                for epoch, precision in precisions.items():
                    trial.report(precision, int(epoch))
            if record["f1"] is None:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                outcome = f"pruned after epoch {max(map(int, precisions))}"
            else:
                study.tell(trial, record["f1"])
                outcome = f"validation F1 {format_percent(record['f1'])}"
            log.info(f"{objective} trial {index + 1}: {outcome}, best {format_percent(study.best_value)}")
        return study.best_params

    def _evaluate_trial(self, objective: Objective, trial: optuna.Trial, directory: Path) -> dict[str, Any]:
        """Return the trial's record. Its `f1` is None if it was pruned."""
        precisions: dict[int, float] = {}

        def report_epoch(curve: TrainingCurve) -> None:
            precision = curve.validation[-1]
            if curve.metric == AVERAGE_PRECISION and precision is not None and np.isfinite(precision):
                precisions[curve.step[-1]] = precision
                trial.report(precision, curve.step[-1])
                if trial.should_prune():
                    raise optuna.TrialPruned

        # The curve starts without a metric, because the direction of one that the model does not name is unknown.
        job = replace(self.job, curve=TrainingCurve(metric=""), on_log=report_epoch)
        model = copy_for_job(self._create_model(trial.params), job)
        if objective == "typology":
            return {"values": trial.params, "f1": _compute_typology_f1(model, self.data)}
        try:
            model.fit(self.data)
        except optuna.TrialPruned:
            return {"values": trial.params, "f1": None, "precisions": precisions}
        scores = model.predict(self.data, self.data.validation)
        f1 = evaluate_validation(self.data.training_labels, scores, self.threshold_rule).f1
        return {"values": trial.params, "f1": f1, "precisions": precisions}

    def _create_model(self, overrides: Mapping[str, Any]) -> Model:
        model: Any = self.spec.model
        model_class: Any = type(model)
        if is_dataclass(model) and not isinstance(model, type):
            return convert_settings(model_class, merge_settings(asdict(model), overrides), self.spec.name)
        return model_class(**merge_settings(self.spec.settings, overrides))


def _compute_typology_f1(model: Model, data: TrainingData) -> float:
    """Fit the typology classifier on the training rows alone, and return its validation macro-F1."""
    labels = data.training_labels
    model.fit_typologies(replace(data, training_labels=replace(labels, typologies=labels.typologies[labels.train])))
    rows = labels.validation_start + np.flatnonzero(labels.typologies[labels.validation] != UNTYPED)
    predicted = model.typologies(data, rows)
    assert predicted is not None
    return compute_macro_f1(compute_typology_confusion(labels.typologies[rows], predicted, np.ones(len(rows), bool)))
