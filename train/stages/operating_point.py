"""Turning the keys that select an operating point into the threshold rule of one dataset."""

import numpy as np

from amlbase.ledger import DAY
from amlbase.scoring.thresholds import format_alert_rate_rule, format_precision_rule
from amlbase.train.config.settings import FitSettings
from amlbase.train.stages.dataset import TrainingDataset


def get_threshold_rule(settings: FitSettings, dataset: TrainingDataset) -> str:
    """Return the rule for `evaluate_validation`."""
    if settings.target_precision:
        return format_precision_rule(settings.target_precision)
    if settings.alerts_per_day:
        return format_alert_rate_rule(settings.alerts_per_day, count_validation_days(dataset))
    return settings.threshold_rule


def count_validation_days(dataset: TrainingDataset) -> float:
    """Return the validation period in days, times the fraction of its rows that are validation rows.

    The period includes the timestamps' last step, so three dates are three days. Other rows of the period, such as
    unlabeled ones, would raise alerts too.
    """
    times = dataset.rows.time
    validation_times = times[dataset.training_labels.validation]
    first_time = int(validation_times.min())
    last_time = int(validation_times.max())
    resolution = int(np.gcd.reduce(times - first_time)) or DAY
    period_row_count = np.count_nonzero((times >= first_time) & (times <= last_time))
    return (last_time - first_time + resolution) / DAY * len(validation_times) / period_row_count
