"""The reasons for each alert: the features that raised its score most."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from amlbase.features.history.columns import HISTORY_COLUMNS
from amlbase.features.history.label_history import LABEL_HISTORY_COLUMNS
from amlbase.features.history.score_aggregates import SCORE_AGGREGATE_COLUMNS
from amlbase.features.time_scale import rescale_duration_suffix
from amlbase.ledger import Transactions
from amlbase.models import Inputs, Model
from amlbase.models.boosting.booster import Booster

REASON_COUNT = 3
BACKGROUND_ROWS_PER_FORMAT = 200
MAX_BACKGROUND_ROW_COUNT = 4_000
BACKGROUND_HISTORY_ROW_COUNT = 20_000  # background rows are from the input and this many rows before it
FIRST_STAGE_SCORE = "first_stage_score"  # another model's score of the same row, which explains nothing
# The names of these columns hold durations at a time scale of one day.
SCALED_COLUMNS = {*HISTORY_COLUMNS, *LABEL_HISTORY_COLUMNS, *SCORE_AGGREGATE_COLUMNS}


class LoadedModel(NamedTuple):
    """One fitted copy of a model per seed, and the data that they read."""

    fitted_models: list[Model]
    data: Inputs


class Reason(NamedTuple):
    """A feature's name, its value in the flagged row, and its median in the background rows."""

    feature: str | None = None
    value: str | None = None
    median: str | None = None


class Attributions(NamedTuple):
    """Arrays of shape (row count, feature count). A value is NaN if the feature is no column of a matrix."""

    features: list[str]
    contributions: np.ndarray
    values: np.ndarray


def explain_alerts(models: Sequence[LoadedModel], flagged_indices: np.ndarray, input_start: int) -> dict[str, pa.Array]:
    """Return the `signal_*` columns, with one entry per flagged row.

    Contributions are relative to background rows, which are unflagged rows of the same payment format. So a format
    that is suspicious in itself is not the reason for every alert in it. `input_start` is the index of the first scored
    row.
    """
    reasons = _find_reasons(models, flagged_indices, input_start) if len(flagged_indices) else []
    ranked_reasons = [
        [alert_reasons[rank] if rank < len(alert_reasons) else Reason() for alert_reasons in reasons]
        for rank in range(REASON_COUNT)
    ]
    columns = {f"signal_{rank}": [reason.feature for reason in column] for rank, column in enumerate(ranked_reasons, 1)}
    for rank, column in enumerate(ranked_reasons, 1):
        columns[f"signal_{rank}_value"] = [reason.value for reason in column]
        columns[f"signal_{rank}_usual"] = [reason.median for reason in column]
    return {name: pa.array(texts, pa.string()) for name, texts in columns.items()}


def _find_reasons(models: Sequence[LoadedModel], flagged_indices: np.ndarray, input_start: int) -> list[list[Reason]]:
    data = models[0].data
    alert_count = len(flagged_indices)
    background_indices = _sample_background_rows(data.transactions, flagged_indices, input_start)
    indices = np.concatenate([flagged_indices, background_indices])
    attributions = _compute_attributions(models, indices)
    if attributions is None:
        return [[] for _ in range(alert_count)]
    features, contributions, values = attributions
    formats = data.transactions.payment_format[indices]
    medians = np.full((alert_count, len(features)), np.nan)
    for payment_format in np.intersect1d(formats[:alert_count], formats[alert_count:]):
        alerts = np.flatnonzero(formats[:alert_count] == payment_format)
        background = alert_count + np.flatnonzero(formats[alert_count:] == payment_format)
        contributions[alerts] -= contributions[background].mean(axis=0)
        medians[alerts] = np.sort(values[background], axis=0)[len(background) // 2]
    rankings = np.argsort(-contributions[:alert_count], axis=1, kind="stable")
    return [
        list(islice(_iterate_distinct_reasons(data, features, ranking, values[alert], medians[alert]), REASON_COUNT))
        for alert, ranking in enumerate(rankings)
    ]


def _sample_background_rows(rows: Transactions, flagged_indices: np.ndarray, input_start: int) -> np.ndarray:
    """Return unflagged rows of each payment format, evenly spaced in time."""
    start = max(input_start - BACKGROUND_HISTORY_ROW_COUNT, 0)
    candidates = np.delete(np.arange(start, len(rows)), flagged_indices - start)
    candidates = candidates[np.argsort(rows.payment_format[candidates], kind="stable")]
    groups = np.split(candidates, np.flatnonzero(np.diff(rows.payment_format[candidates])) + 1)
    sample_size = max(min(BACKGROUND_ROWS_PER_FORMAT, MAX_BACKGROUND_ROW_COUNT // len(groups)), 1)
    return np.concatenate([group[:: max(math.ceil(len(group) / sample_size), 1)] for group in groups])


def _compute_attributions(models: Sequence[LoadedModel], indices: np.ndarray) -> Attributions | None:
    """Sum the contributions of every model and seed. Return None if no model has any."""
    contributions: dict[str, np.ndarray] = {}
    values: dict[str, np.ndarray] = {}
    for fitted_models, data in models:
        first_model = fitted_models[0]
        matrix = first_model.get_input_matrix(data) if isinstance(first_model, Booster) else data.features
        if matrix.column_blocks:
            values |= dict(zip(matrix.columns, matrix[indices].T, strict=True))
        for model in fitted_models:
            for feature, contribution in model.contributions(data, indices).items():
                contributions[feature] = contributions.get(feature, 0) + contribution
            model.free_memory()
    contributions.pop(FIRST_STAGE_SCORE, None)
    if not contributions:
        return None
    missing_values = np.full(len(indices), np.nan)
    return Attributions(
        features=list(contributions),
        contributions=np.stack(list(contributions.values()), axis=1),
        values=np.stack([values.get(feature, missing_values) for feature in contributions], axis=1),
    )


def _iterate_distinct_reasons(
    data: Inputs, features: list[str], ranking: np.ndarray, values: np.ndarray, medians: np.ndarray
) -> Iterator[Reason]:
    """Skip a feature that equals its median, or a stronger feature, as a count over several windows often does."""
    previous_values: list[str | None] = []
    for index in ranking:
        feature = features[index]
        categories = data.encoding.categories.get(feature)
        value = _format_value(values[index], categories)
        median = _format_value(medians[index], categories)
        if value is None or value not in (median, *previous_values):
            previous_values.append(value)
            label = rescale_duration_suffix(feature, data.time_scale) if feature in SCALED_COLUMNS else feature
            yield Reason(label, value, median)


def _format_value(value: float, categories: Sequence[str] | None) -> str | None:
    if np.isnan(value):
        return None
    if categories is None:
        return f"{value + 0.0:.6g}"  # adding zero turns -0 into 0
    return categories[int(value)] if value >= 0 else "unseen in training"
