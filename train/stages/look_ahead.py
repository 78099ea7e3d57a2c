"""Testing a fitted custom model for look-ahead, once per model and data. Nothing here reads a test label."""

import logging
from dataclasses import replace
from functools import cache

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.look_ahead import ABSOLUTE_TOLERANCE, LOOK_AHEAD_REMEDY, TimePrefix, find_tied_rows
from amlbase.ledger import Transactions
from amlbase.models import Model, SeedCache, TrainingData
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.fitting import ModelEvaluation, fit_model, predict_probabilities
from amlbase.train.stages.runs import compute_model_digest

log = logging.getLogger(__name__)

CHECKS = "checks"  # the artifact type
SCORED_ROW_COUNT = 256
RELATIVE_TOLERANCE = 1e-3
REFIT_TOLERANCE = 0.01  # of the scores' range: training amplifies rounding errors
# How many times the control's difference is still noise. Two fits can be close by chance, on all rows at once.
PREDICT_NOISE_FACTOR = 4
REFIT_NOISE_FACTOR = 100
MIN_NOISY_FRACTION = 0.005  # fewer changed rows are the control row's neighbors, not noise
MIN_MEDIAN_ROW_COUNT = 50


def has_passed_look_ahead_check(features: StoredFeatures, spec: ModelSpec) -> bool:
    """Return whether the store records that the model passed on this data, with any seed."""
    return features.dataset.store.has_artifact(CHECKS, compute_model_digest(features, spec))


def check_look_ahead_once(
    features: StoredFeatures, spec: ModelSpec, evaluation: ModelEvaluation, data: TrainingData
) -> None:
    """Run `validate_model` and record that it passed, unless the store has that record."""
    store = features.dataset.store
    key = compute_model_digest(features, spec)
    with store.lock_artifacts(CHECKS, [key]):
        if not store.has_artifact(CHECKS, key):
            log.info(f"Checking {spec.model.title} for look-ahead, which fits it once more")
            with store.create_artifact(CHECKS, key):
                validate_model(spec.model, evaluation, data)


def validate_model(template: Model, evaluation: ModelEvaluation, data: TrainingData) -> None:
    """Raise AmlbaseError if a score of `evaluation` depends on later rows or on other rows of its timestamp."""
    check = LookAheadCheck(template, evaluation, data)
    if np.nanmax(check.scores) == np.nanmin(check.scores):  # a constant carries no information
        return
    test_rows = data.test_start + np.argsort(data.transactions.time[data.test], kind="stable")
    early_offset = min(SCORED_ROW_COUNT, len(test_rows) // 4)
    early_row = int(test_rows[early_offset])
    median_row = int(test_rows[len(test_rows) // 2])
    tied_rows = find_tied_rows(data.transactions, data.test_start + early_offset)
    check.validate_predict([early_row, median_row, *tied_rows])
    # One refit covers both kinds of look-ahead if a tied cutoff leaves most test rows hidden.
    median_time = data.transactions.time[median_row]
    check.validate_fit(next((row for row in tied_rows if data.transactions.time[row] <= median_time), early_row))


class LookAheadCheck:
    """Compares a model's scores on all rows with its scores on time prefixes.

    A difference counts only beyond that of a control, which has one more row. The control changes random streams and
    rounding as a prefix does, but hides nothing.
    """

    def __init__(self, template: Model, evaluation: ModelEvaluation, data: TrainingData) -> None:
        self.template = template
        self.model = evaluation.model
        self.data = data
        self.scores = _join_scores(data, evaluation.validation_scores, evaluation.test_scores)
        self.tolerance = RELATIVE_TOLERANCE * self.scores + ABSOLUTE_TOLERANCE * np.nanmax(self.scores)

    def validate_predict(self, cutoff_rows: list[int]) -> None:
        """Detect look-ahead in `predict`, with the fitted model."""

        @cache
        def get_noise() -> np.ndarray:
            rows = slice(self.data.test_start + 1, len(self.data))
            return np.abs(self._predict(_append_control_row(self.data), rows) - self.scores)

        for cutoff_row in dict.fromkeys(cutoff_rows):
            prefix = TimePrefix.from_cutoff(self.data.transactions, cutoff_row, fixed_row_count=len(self.data.labels))
            rows = slice(max(cutoff_row + 1 - SCORED_ROW_COUNT, self.data.test_start), cutoff_row + 1)
            try:
                actual = self._predict(_select_prefix(self.data, prefix), rows)
                difference = self._get_difference(actual, prefix)
                if not (difference > self.tolerance).any():
                    continue
                noise = get_noise()
            except Exception:  # `predict` may need the rows that `fit` had, as `validate_fit` gives it
                log.debug(f"{self.model.title}.predict failed on a time prefix", exc_info=True)
                continue
            excess = difference - self.tolerance
            self._validate_difference(actual, excess > PREDICT_NOISE_FACTOR * self._get_max_noise(noise), "predict")
            # Heavy-tailed noise has a large maximum, which the median is not affected by.
            is_compared = ~np.isnan(excess + noise)
            if is_compared.sum() >= MIN_MEDIAN_ROW_COUNT:
                median_noise = PREDICT_NOISE_FACTOR * np.median(noise[is_compared])
                if np.median(excess[is_compared]) > median_noise:
                    self._validate_difference(actual, excess > median_noise, "predict")

    def validate_fit(self, cutoff_row: int) -> None:
        """Detect what `fit` keeps of later rows, by fitting on a prefix that has the same labeled rows."""
        prefix = TimePrefix.from_cutoff(self.data.transactions, cutoff_row, fixed_row_count=len(self.data.labels))
        actual = self._refit(_select_prefix(self.data, prefix))
        difference = self._get_difference(actual, prefix)
        excess = difference - self.tolerance
        if np.nanmedian(difference) > 0:
            excess -= REFIT_TOLERANCE * (np.nanmax(self.scores) - np.nanmin(self.scores))
        if (excess > 0).any():
            noise = np.abs(self._refit(_append_control_row(self.data)) - self.scores)
            self._validate_difference(actual, excess > REFIT_NOISE_FACTOR * self._get_max_noise(noise), "fit")

    def _predict(self, data: TrainingData, rows: slice) -> np.ndarray:
        """Return a score for each original row, NaN outside `rows`. The seeds' cache is neither read nor filled."""
        job = self.model.job
        self.model.job = replace(job, shared=SeedCache())
        scores = np.full(len(self.data), np.nan)
        try:
            scores[rows] = predict_probabilities([self.model], data, rows)[0]
        finally:
            self.model.job = job
            self.model.free_memory()
        return scores

    def _refit(self, data: TrainingData) -> np.ndarray:
        """Return a score for each original row, NaN where there is none."""
        job = self.model.job.copy_with_new_curve(shared=SeedCache(), checkpoint=None, on_log=None)
        try:
            model = fit_model(self.template, data, job).model
            scores = [predict_probabilities([model], data, rows)[0] for rows in (data.validation, data.test)]
        except Exception as error:
            raise AmlbaseError(
                f"{self.model.title} cannot be checked for look-ahead: on {len(data):,} rows in place of "
                f"{len(self.data):,} it raised {error!r}. Make it accept any row count, or set view=published"
            ) from error
        return _join_scores(self.data, *scores)

    def _get_difference(self, actual: np.ndarray, prefix: TimePrefix) -> np.ndarray:
        difference = np.abs(actual - self.scores)
        difference[np.flatnonzero(~prefix.is_visible)] = np.nan
        return difference

    def _get_max_noise(self, noise: np.ndarray) -> float:
        is_noisy = np.count_nonzero(noise > 0) > MIN_NOISY_FRACTION * np.count_nonzero(noise >= 0)
        return float(np.nanmax(noise)) if is_noisy else 0.0

    def _validate_difference(self, actual: np.ndarray, is_changed: np.ndarray, method: str) -> None:
        if is_changed.any():
            row = is_changed.argmax()
            raise AmlbaseError(
                f"{self.model.title} looks ahead: the score of a row dated "
                f"{self.data.transactions.time[row].astype('datetime64[s]')} changes from {self.scores[row]:.6g} to "
                f"{actual[row]:.6g} when {method} is given neither later rows nor other rows of the same timestamp. "
                f"{LOOK_AHEAD_REMEDY}"
            )


def _join_scores(data: TrainingData, validation_scores: np.ndarray, test_scores: np.ndarray) -> np.ndarray:
    scores = np.full(len(data), np.nan)
    scores[data.validation] = validation_scores
    scores[data.test][: len(test_scores)] = test_scores[: len(data) - data.test_start]
    return scores


def _select_prefix(data: TrainingData, prefix: TimePrefix) -> TrainingData:
    return _replace_rows(data, prefix.select_transactions(data.transactions), prefix.source_rows)


def _append_control_row(data: TrainingData) -> TrainingData:
    """The row is the latest, and a self-payment of the least active account, so it changes few counts of others."""
    rows = data.transactions
    source_rows = np.append(np.arange(len(rows)), rows.time.argmax())
    endpoints = np.stack([rows.src, rows.dst])
    total_counts = np.bincount(endpoints.ravel(), minlength=len(rows.accounts))
    labeled_counts = np.bincount(endpoints[:, : len(data.labels)].ravel(), minlength=len(rows.accounts))
    extended = rows.take(source_rows)
    extended.src[-1] = extended.dst[-1] = np.lexsort((total_counts, labeled_counts, total_counts == 0))[0]
    extended.time[-1] += 1
    return _replace_rows(data, extended, source_rows)


def _replace_rows(data: TrainingData, rows: Transactions, source_rows: np.ndarray) -> TrainingData:
    return replace(data, transactions=rows, features=data.features.select_rows(source_rows))
