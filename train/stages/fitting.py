"""Fitting one seed of a model, and scoring rows with fitted models."""

import logging
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from amlbase.core.backend import choose_device, get_gpu_count, resolve_device, translate_gpu_errors
from amlbase.core.errors import AmlbaseError
from amlbase.features.matrix import RowSelection, count_rows
from amlbase.ledger import TYPOLOGIES, UNTYPED
from amlbase.models import Inputs, Job, Model, TrainingData
from amlbase.models.built_in import copy_for_job, get_batch_predictor, get_traits
from amlbase.scoring.thresholds import evaluate_validation
from amlbase.train.config.settings import ComputeSettings

log = logging.getLogger(__name__)


class ModelFit(NamedTuple):
    """A fitted copy of a model, and the duration of its fit."""

    model: Model
    seconds: float


class ModelEvaluation(NamedTuple):
    """A fitted model whose `validation` is set, with its predictions. `seconds` covers fitting and scoring."""

    model: Model
    seconds: float
    validation_scores: np.ndarray
    test_scores: np.ndarray
    test_typologies: np.ndarray


def create_job(model: Model, seed: int, settings: ComputeSettings, row_count: int) -> Job:
    """Return a job with all threads, on the device that `model` gets for `row_count` rows."""
    is_gpu_optional = not get_traits(model).requires_requested_gpu
    device, reason = choose_device(settings.device, row_count, model.why_no_gpu, is_gpu_optional)
    if device == "cpu" and settings.device != "cpu" and get_gpu_count():
        log.info(f"{model.title} trains on the CPU: {reason}")
    return Job(
        seed=seed,
        device=device,
        threads=settings.thread_count,
        kernel_device=resolve_device(settings.device, row_count),
        kernel_thread_count=settings.thread_count,
    )


def fit_model(template: Model, data: TrainingData, job: Job) -> ModelFit:
    """Fit a copy of `template`, and then its typology classifier."""
    started_at = time.perf_counter()
    with _translate_job_errors(job, f"training {template.title}"):
        model = copy_for_job(template, job)
        model.fit(data)
        model.fit_typologies(data)
    return ModelFit(model, time.perf_counter() - started_at)


def evaluate_fits(fits: Sequence[ModelFit], data: TrainingData, threshold_rule: str) -> list[ModelEvaluation]:
    """Score the validation and test rows with seeds of one model together, and choose each seed's threshold."""
    started_at = time.perf_counter()
    models = [fit.model for fit in fits]
    with _translate_job_errors(models[0].job, f"scoring with {models[0].title}"):
        validation_scores = predict_probabilities(models, data, data.validation)
        test_scores = predict_probabilities(models, data, data.test)
        test_typologies = predict_typologies(models, data, data.test)
    for model, scores in zip(models, validation_scores, strict=True):
        model.free_memory()
        model.validation = evaluate_validation(data.training_labels, scores, threshold_rule)
        if not model.job.curve.step:  # a model that logs nothing gets a curve of one point
            model.job.log(None, model.validation.average_precision)
    scoring_seconds = (time.perf_counter() - started_at) / len(models)
    seconds = [fit.seconds + scoring_seconds for fit in fits]
    return list(map(ModelEvaluation, models, seconds, validation_scores, test_scores, test_typologies))


def predict_probabilities(fitted_models: Sequence[Model], data: Inputs, rows: slice) -> list[np.ndarray]:
    """Return one float array of shape (row count,) per model. Raise AmlbaseError if a value is outside [0, 1]."""
    model = fitted_models[0]
    predictions = get_batch_predictor(model).predict_seeds(fitted_models, data, rows)
    return [_validate_probabilities(prediction, count_rows(rows), model.title) for prediction in predictions]


def predict_typologies(fitted_models: Sequence[Model], data: Inputs, rows: RowSelection) -> list[np.ndarray]:
    """Return one int8 array of typology ids per model, all UNTYPED for a model without a typology classifier."""
    model = fitted_models[0]
    row_count = count_rows(rows)
    if not row_count:
        return [np.zeros(0, np.int8) for _ in fitted_models]
    predictions = get_batch_predictor(model).predict_seed_typologies(fitted_models, data, rows)
    return [_validate_typologies(prediction, row_count, model.title) for prediction in predictions]


def _validate_probabilities(prediction: Any, row_count: int, title: str) -> np.ndarray:
    scores = np.asarray(prediction)
    if scores.shape != (row_count,) or scores.dtype.kind not in "fiub" or not ((scores >= 0) & (scores <= 1)).all():
        raise AmlbaseError(
            f"{title}.predict must return a probability from 0 to 1 for each of the {row_count:,} requested rows, "
            f"but returned {scores.dtype} of shape {scores.shape}: {np.array2string(scores, threshold=6)}"
        )
    return scores if scores.dtype in (np.float32, np.float64) else scores.astype(np.float32)


def _validate_typologies(prediction: Any, row_count: int, title: str) -> np.ndarray:
    if prediction is None:
        return np.full(row_count, UNTYPED, np.int8)
    ids = np.asarray(prediction)
    if ids.shape != (row_count,) or ids.dtype.kind not in "iu" or ids.min() < UNTYPED or ids.max() >= len(TYPOLOGIES):
        raise AmlbaseError(
            f"{title}.typologies must return an id from {UNTYPED} to {len(TYPOLOGIES) - 1} "
            f"for each of the {row_count:,} rows"
        )
    return ids.astype(np.int8)


def _translate_job_errors(job: Job, activity: str) -> AbstractContextManager:
    return translate_gpu_errors("cuda" if "cuda" in (job.device, job.kernel_device) else "cpu", activity)
