"""The aggregates of first-stage scores that the stacked model reads."""

import numpy as np
import pytest

from amlbase.core.backend import get_backend, to_host
from amlbase.features.encoding import Encoding
from amlbase.features.history.flagged_lists import to_device_edges
from amlbase.features.history.score_aggregates import (
    SCORE_AGGREGATE_COLUMNS,
    build_score_index,
    compute_score_aggregates,
)
from amlbase.ledger import DAY, HOUR
from support.graphs import generate_cycle, generate_random_graph, scramble_future_rows, shuffle_rows, to_transactions
from support.reference_history import to_reference_rows
from support.reference_score_aggregates import compute_reference_aggregates


def compute_aggregates(rows, scores, time_scale=DAY, device="cpu"):
    backend = get_backend(device)
    index = build_score_index(backend, to_device_edges(backend, rows, Encoding({}, {})), scores, time_scale)
    return to_host(compute_score_aggregates(backend, index, np.arange(len(rows))))


def generate_scored_graph(seed, row_count=150):
    """One account has more than MAX_RECENT_ENTRY_COUNT high-score rows, and many rows tie in both time and score."""
    generator = np.random.default_rng(seed)
    src, dst, time, amount = generate_random_graph(seed, row_count)
    (dst if seed % 2 else src)[generator.random(row_count) < 0.3] = 1
    is_tied = generator.random(row_count) < 0.5
    scores = np.where(is_tied, generator.choice([0.01, 0.75], row_count), generator.random(row_count))
    return to_transactions(src, dst, time, amount), scores.astype(np.float32)


@pytest.mark.parametrize(
    ("seed", "time_scale"), [(0, HOUR), (1, 4 * HOUR), (2, DAY), (3, DAY), (4, 2 * HOUR), (5, DAY)]
)
def test_aggregates_match_reference(seed, time_scale):
    rows, scores = generate_scored_graph(seed)
    expected = compute_reference_aggregates(to_reference_rows(rows), scores, time_scale)
    for name, actual in zip(SCORE_AGGREGATE_COLUMNS, compute_aggregates(rows, scores, time_scale).T, strict=True):
        np.testing.assert_allclose(actual, [row[name] for row in expected], rtol=1e-6, err_msg=name)


def test_scored_graph_exercises_every_column():
    assert (compute_aggregates(*generate_scored_graph(3)) > 0).any(axis=0).all()


def test_last_row_of_cycle_sees_entire_chain():
    aggregates = compute_aggregates(to_transactions(*generate_cycle(6)), np.ones(6, np.float32))
    last_row = dict(zip(SCORE_AGGREGATE_COLUMNS, aggregates[-1], strict=True))
    assert last_row["suspect_chain"] == 5
    assert last_row["suspect_ring"] == 6
    assert last_row["suspect_chain_age"] == 300


def test_aggregates_ignore_row_order():
    rows, scores = generate_scored_graph(1, 3_000)
    shuffled_rows, order = shuffle_rows(rows)
    actual = compute_aggregates(shuffled_rows, scores[order])
    np.testing.assert_array_equal(actual, compute_aggregates(rows, scores)[order])


def test_aggregates_ignore_later_rows():
    rows, scores = generate_scored_graph(1, 3_000)
    scrambled_rows, is_unchanged = scramble_future_rows(rows)
    actual = compute_aggregates(scrambled_rows, np.where(is_unchanged, scores, 1 - scores))
    np.testing.assert_array_equal(actual[is_unchanged], compute_aggregates(rows, scores)[is_unchanged])


def test_device_matches_cpu(device):
    rows, scores = generate_scored_graph(2)
    actual = compute_aggregates(rows, scores, device=device)
    np.testing.assert_allclose(actual, compute_aggregates(rows, scores), rtol=1e-6)


def test_zero_scores_give_no_positive_aggregate(device):
    rows, scores = generate_scored_graph(2)
    assert (compute_aggregates(rows, np.zeros_like(scores), device=device) <= 0).all()
