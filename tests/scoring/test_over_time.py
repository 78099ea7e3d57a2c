"""Metrics in calendar bins of the test period."""

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from amlbase.ledger import DAY
from amlbase.scoring.over_time import compute_metrics_over_time, select_time_bins


def parse_time(timestamp):
    return int(np.datetime64(timestamp, "s").astype(np.int64))


@pytest.mark.parametrize(
    ("last_time", "expected_width", "expected_first_start", "expected_count"),
    [
        ("2024-02-15T10:20:30", "minute", "2024-02-15T10:20:00", 1),
        ("2024-02-15T20:00:00", "hour", "2024-02-15T10:00:00", 11),
        ("2024-02-18T00:00:00", "6 hours", "2024-02-15T06:00:00", 12),
        ("2024-03-01T23:59:59", "day", "2024-02-15T00:00:00", 16),
        ("2024-05-05T12:00:00", "week", "2024-02-12T00:00:00", 12),
        ("2025-02-01T00:00:00", "month", "2024-02-01T00:00:00", 13),
        ("2070-01-01T00:00:00", "year", "2024-01-01T00:00:00", 47),
    ],
)
def test_bins_are_narrowest_calendar_unit(last_time, expected_width, expected_first_start, expected_count):
    width, starts = select_time_bins(parse_time("2024-02-15T10:20:30"), parse_time(last_time), max_bin_count=24)
    assert (width, str(starts[0]), len(starts)) == (expected_width, expected_first_start, expected_count)


def test_metrics_per_bin_match_scikit_learn():
    rng = np.random.default_rng(0)
    times = rng.integers(-3 * DAY, 9 * DAY, 3_000)
    labels = (rng.random(3_000) < 0.2).astype(np.int8)
    flags_by_seed = rng.random((2, 3_000)) < 0.1 + 0.5 * labels
    actual = compute_metrics_over_time(times, labels, flags_by_seed)
    assert actual.bin_width == "day"
    assert sum(actual.row_counts) == 3_000
    for index, start in enumerate(map(parse_time, actual.bin_starts)):
        is_in_bin = (times >= start) & (times < start + DAY)
        metrics_by_seed = [
            precision_recall_fscore_support(labels[is_in_bin], flags[is_in_bin], average="binary")[:3]
            for flags in flags_by_seed
        ]
        expected = np.mean(metrics_by_seed, axis=0)
        assert [actual.precision[index], actual.recall[index], actual.f1[index]] == pytest.approx(expected)
        assert actual.row_counts[index] == is_in_bin.sum()
        assert actual.positive_counts[index] == labels[is_in_bin].sum()


def test_undefined_metrics_are_none():
    """The four days have a true positive, no row, a false positive and a false negative."""
    actual = compute_metrics_over_time(np.array([0, 2, 3]) * DAY, np.array([1, 0, 1]), [np.array([True, True, False])])
    assert actual.row_counts == [1, 0, 1, 1]
    assert actual.precision == [1, None, 0, None]
    assert actual.recall == actual.f1 == [1, None, None, 0]
