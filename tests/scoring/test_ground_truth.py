"""The tail of a test set, and the groups in which its rows are resampled."""

import numpy as np
import pytest

from amlbase.ledger import DAY
from amlbase.scoring.ground_truth import GroundTruth, assign_resampling_groups, find_tail_rows

HI_SMALL_DAILY_PROPORTIONS = [11149, 7544, 2073, 2074, 4826, 4820, 4827, 4827, 6544, 2083, 4, 3, 2]


def test_tail_of_hi_small_starts_after_tenth_day():
    days = np.repeat(np.arange(13), HI_SMALL_DAILY_PROPORTIONS)
    np.testing.assert_array_equal(find_tail_rows(days * DAY), days >= 10)


@pytest.mark.parametrize(("extra_positive_count", "expected"), [(0, False), (6, True)])
def test_sparse_days_are_tail_only_at_high_positive_rate(extra_positive_count, expected):
    rows = np.arange(1_000)
    labels = ((rows % 100 == 95) | (rows >= 1_000 - extra_positive_count)).astype(int)
    assert GroundTruth(dataset="X", labels=labels, typologies=None, is_in_tail=rows >= 990).has_tail is expected


def test_rows_group_by_pattern_component_or_account_pair():
    # Each row is src, dst, label and pattern id.
    same_pattern = [(0, 1, 1, 7), (8, 9, 1, 7)]
    connected_positives = [(1, 2, 1, -1), (2, 3, 1, -1)]
    isolated_positive = [(4, 5, 1, -1)]
    same_pair = [(2, 3, 0, -1), (2, 3, 0, -1)]
    reversed_pair = [(3, 2, 0, -1)]
    rows = same_pattern + connected_positives + isolated_positive + same_pair + reversed_pair
    groups = assign_resampling_groups(*np.array(rows).T).tolist()
    assert [groups.index(group) for group in groups] == [0, 0, 2, 2, 4, 5, 5, 7]


def test_oversized_component_is_split_by_payer():
    payers = np.arange(1, 201) // 2 + 1
    groups = assign_resampling_groups(payers, np.zeros(200, int), np.ones(200, int), np.full(200, -1))
    assert len(set(groups)) == len(set(payers))
