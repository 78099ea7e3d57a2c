"""Dropping the rows of `predict`'s history on which no score and no reason depends."""

from collections.abc import Collection, Sequence

import numpy as np

from amlbase.features.family import FeatureContext
from amlbase.models import Model
from amlbase.train.commands.predict import reasons
from amlbase.train.commands.predict.lookback import get_family_lookback, get_model_lookback


def find_history_window(models: Sequence[Model], family_names: Collection[str], context: FeatureContext) -> int | None:
    """Return the seconds before a row beyond which no model or family reads, or None if there is no such bound."""
    lookbacks = [get_family_lookback(name, context) for name in family_names]
    reads_transactions = any(get_model_lookback(model, context.time_scale) for model in models)
    if context.view != "past" or reads_transactions or not all(lookback.is_bound for lookback in lookbacks):
        return None
    return max(lookback.seconds for lookback in lookbacks)


def mark_needed_rows(times: np.ndarray, input_start_time: int, window: int) -> np.ndarray:
    """Return a mask of the history's `times` in the windows of the input and of the reasons' background rows.

    On part of the history, it selects a superset of that part's rows that it selects on the whole.
    """
    earlier_times = times[times < input_start_time]
    background_index = len(earlier_times) - reasons.BACKGROUND_HISTORY_ROW_COUNT
    if background_index <= 0:
        return np.ones(len(times), bool)
    return times >= np.partition(earlier_times, background_index)[background_index] - window
