"""Metrics in calendar bins of the test period, which show whether a model degrades over time."""

from collections.abc import Iterable

import numpy as np

from amlbase.scoring.metrics import compute_f1, compute_precision, compute_recall
from amlbase.scoring.results import MetricsOverTime

# NumPy's datetime unit for each bin width, narrowest first.
BIN_UNITS = {"minute": "m", "hour": "h", "6 hours": "6h", "day": "D", "week": "W", "month": "M", "year": "Y"}
MAX_BIN_COUNT = 36
# With few positives the bins are widened to hold this many on average, but the limit on their number stays above
# MIN_BIN_LIMIT, so that the next wider unit does not leave a single bin.
MIN_POSITIVES_PER_BIN = 10
MIN_BIN_LIMIT = 12


def compute_metrics_over_time(
    times: np.ndarray, labels: np.ndarray, flags_by_seed: Iterable[np.ndarray]
) -> MetricsOverTime:
    """Return precision, recall and F1 in each bin, as means over seeds.

    `times` (epoch seconds), `labels` and each seed's boolean flags have one element per test row, in any order.
    """
    is_positive = labels == 1
    max_bin_count = min(max(int(is_positive.sum()) // MIN_POSITIVES_PER_BIN, MIN_BIN_LIMIT), MAX_BIN_COUNT)
    bin_width, bin_starts = select_time_bins(int(times.min()), int(times.max()), max_bin_count)
    bin_indices = np.searchsorted(bin_starts[1:].astype(np.int64), times, "right")

    def count_by_bin(selection: np.ndarray | slice) -> np.ndarray:
        return np.bincount(bin_indices[selection], minlength=len(bin_starts))

    counts = np.array([(count_by_bin(flags), count_by_bin(flags & is_positive)) for flags in flags_by_seed])
    flagged_counts, true_positives = counts.swapaxes(0, 1)
    positive_counts = count_by_bin(is_positive)
    false_positives = flagged_counts - true_positives
    false_negatives = positive_counts - true_positives
    return MetricsOverTime(
        bin_width=bin_width,
        bin_starts=np.datetime_as_string(bin_starts).tolist(),
        row_counts=count_by_bin(slice(None)).tolist(),
        positive_counts=positive_counts.tolist(),
        precision=_average_seeds(compute_precision(true_positives, false_positives), flagged_counts.any(axis=0)),
        recall=_average_seeds(compute_recall(true_positives, false_negatives), positive_counts > 0),
        f1=_average_seeds(compute_f1(true_positives, false_positives, false_negatives), positive_counts > 0),
    )


def select_time_bins(first_time: int, last_time: int, max_bin_count: int) -> tuple[str, np.ndarray]:
    """Return the narrowest key of `BIN_UNITS` that needs at most `max_bin_count` bins, or "year", and the bins' starts.

    The bins cover both times, which are epoch seconds. The starts have dtype datetime64[s], and weeks start on Monday.
    """
    bounds = np.array([first_time, last_time], "datetime64[s]")
    for bin_width, unit in BIN_UNITS.items():
        offset = np.timedelta64(3 if bin_width == "week" else 0, "D")  # NumPy's weeks start on Thursday
        first_bin, last_bin = (bounds + offset).astype(f"datetime64[{unit}]").astype(np.int64)
        if last_bin - first_bin < max_bin_count:
            break
    bins = np.arange(first_bin, last_bin + 1).astype(f"datetime64[{unit}]")
    return bin_width, bins.astype("datetime64[s]") - offset


def _average_seeds(values: np.ndarray, is_defined: np.ndarray) -> list[float | None]:
    """Return the mean of each column of `values`, or None where `is_defined` is false."""
    means = values.mean(axis=0).tolist()
    return [mean if is_defined[index] else None for index, mean in enumerate(means)]
