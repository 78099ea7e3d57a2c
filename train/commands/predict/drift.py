"""Comparing the input and its alerts with the training and validation rows."""

import numpy as np

from amlbase.core.serialization import load_probabilities
from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.metrics import apply_threshold
from amlbase.scoring.report.text import format_percent
from amlbase.train.export.layout import ExportLayout

MAX_ALERT_RATE_RATIO = 3  # to the validation rate, in either direction
ALERT_RATE_SIGNIFICANCE = 0.001


def describe_alert_rate(flags: np.ndarray, ensemble: Ensemble, layout: ExportLayout) -> list[str]:
    """Return a sentence if the rate of `flags` is far from that of `ensemble` on validation, beyond chance."""
    from scipy.special import bdtr  # the binomial distribution function; scipy.stats is slow to import

    paths = {
        (member, seed): layout.get_validation_scores_path(member, seed)
        for member in ensemble.members
        for seed in ensemble.seeds
    }
    if not len(flags) or not all(path.exists() for path in paths.values()):  # format 1 has no validation scores
        return []
    validation_scores = ensemble.combine_scores(lambda member, seed: load_probabilities(paths[member, seed]))
    validation_flags = apply_threshold(validation_scores, ensemble.threshold)
    validation_rate = float(validation_flags.mean())
    max_rate = min(MAX_ALERT_RATE_RATIO * max(validation_rate, 1 / len(validation_flags)), 1)
    flagged_count = int(flags.sum())
    is_high = flagged_count > 0 and 1 - bdtr(flagged_count - 1, len(flags), max_rate) < ALERT_RATE_SIGNIFICANCE
    is_low = bdtr(flagged_count, len(flags), validation_rate / MAX_ALERT_RATE_RATIO) < ALERT_RATE_SIGNIFICANCE
    if not (is_high or is_low):
        return []
    return [
        f"The alert rate is {format_percent(flags.mean())}%, against {format_percent(validation_rate)}% on validation. "
        "Check the input's units and columns, or retrain."
    ]
