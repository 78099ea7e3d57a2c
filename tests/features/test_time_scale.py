"""Estimating the time scale, and parsing and formatting durations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlbase.core.errors import AmlbaseError
from amlbase.features.time_scale import estimate_time_scale, format_duration, parse_duration
from amlbase.ledger import DAY, HOUR
from support.graphs import START, generate_random_graph, shuffle_rows, to_transactions

WEEKLY_PAYMENTS = [(payer, payer + 10, week * 7 * DAY) for payer in range(5) for week in range(20)]


def estimate_from_payments(payments):
    """Each payment is a tuple of payer, payee and seconds since START."""
    src, dst, time = np.array(payments).T
    return estimate_time_scale(to_transactions(src, dst, START + time, np.ones(len(time))))


def test_time_scale_is_four_median_intervals():
    assert estimate_from_payments(WEEKLY_PAYMENTS) == 28 * DAY


def test_time_scale_ignores_hub():
    hub_payments = [(30, 31, minute * 60) for minute in range(5_000)]
    assert estimate_from_payments(WEEKLY_PAYMENTS + hub_payments) == 28 * DAY


def test_time_scale_is_at_most_half_the_period():
    assert estimate_from_payments([(0, 1, 0), (2, 3, HOUR), (4, 5, 10 * HOUR)]) == 5 * HOUR


def test_time_scale_is_at_least_the_resolution():
    assert estimate_from_payments([(0, 1, 0), (0, 1, 30 * DAY)]) == 30 * DAY


def test_single_timestamp_gives_one_day():
    assert estimate_from_payments([(0, 1, 5), (0, 1, 5)]) == DAY


@given(st.integers(0, 1_000), st.integers(2, 60))
def test_time_scale_is_proportional_to_time_differences(seed, factor):
    rows = to_transactions(*generate_random_graph(seed))
    scaled_rows, _ = shuffle_rows(replace(rows, time=(rows.time - START) * factor + 12_345))
    assert estimate_time_scale(scaled_rows) == factor * estimate_time_scale(rows)


@pytest.mark.parametrize(
    ("text", "expected"), [("30d", 30 * DAY), ("1.5h", 5_400), ("1d 12h", 36 * HOUR), ("2w", 14 * DAY), (700, 700)]
)
def test_parse_duration_returns_seconds(text, expected):
    assert parse_duration(text) == expected


@given(st.integers(1, 2**31 - 1))
def test_formatted_duration_round_trips(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "0d", "-1d", "soon", "3 months", "0.1s", "99999w", "9" * 400, "1 2", True])
def test_invalid_duration_raises(text):
    with pytest.raises(AmlbaseError, match=r"time_scale=.* is not a duration"):
        parse_duration(text)
