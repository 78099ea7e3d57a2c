"""The split methods, explicit cuts, and the labels that training may use."""

import re

import numpy as np
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import DAY, TrainingLabels, split_rows
from amlbase.ledger.splits import compute_default_boundaries
from support.commands import get_file_overrides, run_expecting_error

HI_SMALL_DAILY_ROW_COUNTS = [
    *(1114921, 754449, 207382, 207430, 482650, 482089, 482751),
    *(482773, 654467, 208325, 396, 281, 184, 247),
]
UNSORTED_TIMES = np.array([5, 90, 1, 2, 50, 3, 51, 4, 60, 50])


def test_default_boundaries_match_amlworld_compact():
    assert compute_default_boundaries(5_078_345) == (3_047_007, 4_062_676)
    assert compute_default_boundaries(6_924_049) == (4_154_429, 5_539_239)


def test_day_split_matches_gnn_papers():
    time = np.repeat(np.arange(len(HI_SMALL_DAILY_ROW_COUNTS)) * DAY, HI_SMALL_DAILY_ROW_COUNTS)
    split = split_rows(time, "day")
    assert (split.validation_start, split.test_start) == (3_248_921, 3_248_921 + 965_524)


def test_day_split_requires_three_days():
    with pytest.raises(AmlbaseError, match="three days"):
        split_rows(np.array([0, 90_000]), "day")


def test_time_split_is_stable_sort():
    assert split_rows(np.array([5, 1, 5, 1, 0]), "time").order.tolist() == [4, 1, 3, 0, 2]


@pytest.mark.parametrize("method", ["file", "time", "day"])
def test_training_labels_exclude_test_set(method, reference_ledger):
    split = split_rows(reference_ledger.transactions.time, method)
    training_labels = TrainingLabels.from_split(reference_ledger, split)
    assert len(training_labels.labels) == len(training_labels.typologies) == split.validation_stop <= split.test_start
    assert training_labels.labels.base is None  # a view would give access to the test labels


def test_file_split_has_same_rows_in_both_views():
    past_split = split_rows(UNSORTED_TIMES, "file", "past")
    published_split = split_rows(UNSORTED_TIMES, "file", "published")
    assert past_split.test_rows.tolist() == published_split.test_rows.tolist() == [8, 9]
    assert sorted(past_split.order) == published_split.order.tolist() == list(range(10))


def test_past_file_split_excludes_labels_of_test_period():
    split = split_rows(UNSORTED_TIMES, "file", "past")
    assert UNSORTED_TIMES[split.order[split.train]].tolist() == [1, 2, 3, 4]
    assert UNSORTED_TIMES[split.order[split.validation]].tolist() == [5, 50]


@pytest.mark.parametrize("cuts", [[0.3, 0.9], ["1970-01-04", "1970/01/10"], ["1970-01-03 12:00", "1970-01-09T00:01"]])
def test_cuts_are_fractions_or_dates(cuts):
    split = split_rows(np.arange(10)[::-1] * DAY, "time", cuts=cuts)
    assert split.order[split.train].tolist() == [9, 8, 7]
    assert split.test_rows.tolist() == [0]


@pytest.mark.parametrize(
    "cuts", [[0.5], [0.5, 1], [0.5, "1970-01-04"], ["3/1/1970", "5/1/1970"], ["1971", "1972"], 0.5]
)
def test_invalid_cuts_raise(cuts):
    with pytest.raises(AmlbaseError, match="cuts="):
        split_rows(np.arange(10) * DAY, "time", cuts=cuts)


@pytest.mark.parametrize("method", ["file", "time", "day"])
def test_unlabeled_rows_are_in_no_set(method):
    rows = np.arange(20)
    split = split_rows(rows // 2 * DAY, method, is_labeled=rows % 2 == 0)
    assert split.order[split.validation_stop : split.test_start].tolist() == rows[1::2].tolist()
    assert split.validation_start == 6
    assert split.test_rows.tolist() == [16, 18]


def test_missing_class_error_explains_truncated_amlworld(shared, tmp_path, capsys):
    overrides = [*get_file_overrides(shared / "amlworld/HI-Small_head_15000.csv"), f"store={tmp_path}"]
    message = run_expecting_error(capsys, "train", *overrides)
    assert re.search(r"set .* no illicit rows .* only 30 minutes", message)
