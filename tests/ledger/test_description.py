"""The summary of a dataset that is logged before training."""

import re

import numpy as np
import pandas as pd
import pytest

from amlbase.ledger import describe_dataset, describe_label_gaps, read_ledger, split_rows
from support.tables import TABLE_VARIANTS, generate_table

TABLE = generate_table()
DAILY_TABLE = TABLE_VARIANTS["AMLSim on Kaggle"].convert(TABLE)
IS_IN_GAP = TABLE["Timestamp"].between("2022-09-06", "2022-09-16") | (TABLE["Timestamp"] >= "2022-10-04")
TABLE_WITH_GAPS = TABLE.assign(**{"Is Laundering": (TABLE.index % 2 == 0) & ~IS_IN_GAP})[::-1]


def describe_table(table, view="past", **settings):
    """Return the lines on times, hubs and class counts, followed by any warnings."""
    ledger = read_ledger(table, **settings)
    split = split_rows(ledger.transactions.time, "time")
    return describe_dataset(ledger, split, view) + describe_label_gaps(ledger, split)


def get_warnings(table, **settings):
    _, _, _, *warnings = describe_table(table, **settings)
    return warnings


def test_summary_of_valid_table():
    time_line, hub_line, class_line = describe_table(TABLE)
    assert round(np.ptp(TABLE["Timestamp"]) / np.timedelta64(1, "D"), 1) == 40
    assert time_line == "The rows span 40 days, from 2022-09-01 to 2022-10-10, in steps of 1 second"
    assert "Check" not in hub_line
    counts = [labels.sum() for labels in np.split(TABLE["Is Laundering"].to_numpy(), [900, 1_200])]
    assert class_line == "Illicit rows: {} of 900 in training, {} of 300 in validation, {} of 300 in test".format(
        *counts
    )


def test_daily_resolution_is_reported_in_past_view():
    expected = (
        "The rows span 39 days, in steps of 1 day. A row's features use only earlier rows, so none of the same day"
    )
    assert describe_table(DAILY_TABLE)[0] == expected


def test_daily_resolution_is_no_limit_in_published_view():
    assert "same day" not in describe_table(DAILY_TABLE, "published")[0]


def test_constant_time_is_reported():
    time_line, *_ = describe_table(TABLE.assign(Timestamp="2022-09-01"))
    assert time_line == "All rows have the same time, so no row's features use another row"


def test_overflowed_id_is_reported_as_hub():
    payees = TABLE["To Account"].where(TABLE.index % 100 >= 81, 2**31 - 1)
    _, hub_line, *_ = describe_table(TABLE.assign(**{"To Account": payees}))
    assert "rows: '2147483647' 81.0%" in hub_line
    assert "Check that '2147483647'" in hub_line


def test_periods_without_positive_labels_are_reported():
    ledger = read_ledger(TABLE_WITH_GAPS)
    first_gap, second_gap = describe_label_gaps(ledger, split_rows(ledger.transactions.time, "time"))
    assert re.search(r"from 2022-09-0[56] to 2022-09-1[56] \(\d+ rows in training\)", first_gap)
    assert re.search(r"from 2022-10-0[34].* to 2022-10-10.* \(\d+ rows in test\)", second_gap)
    assert get_warnings(TABLE_WITH_GAPS) == [first_gap, second_gap]


def test_unlabeled_period_is_not_a_gap():
    labels = TABLE_WITH_GAPS["Is Laundering"].astype(int).mask(IS_IN_GAP, 2)
    assert get_warnings(TABLE_WITH_GAPS.assign(**{"Is Laundering": labels}), unlabelled=2) == []


@pytest.mark.parametrize("positive_rate", [0, 0.002, 0.01, 0.03, 0.5, 1])
def test_uniform_labels_have_no_gaps(positive_rate):
    labels = np.random.default_rng(0).random(len(TABLE)) < positive_rate
    assert get_warnings(TABLE.assign(**{"Is Laundering": labels})) == []


def test_batch_of_routine_payments_is_not_a_gap():
    time = TABLE["Timestamp"].mask(TABLE.index < 300, TABLE["Timestamp"][300] - pd.Timedelta(minutes=5))
    labels = (TABLE.index % 2 == 0) & (TABLE.index >= 300)
    assert get_warnings(TABLE.assign(Timestamp=time, **{"Is Laundering": labels})) == []


def test_ids_that_differ_only_by_case_are_reported():
    warnings = get_warnings(TABLE.assign(**{"From Account": "Shop", "To Account": "shop"}))
    assert warnings[0].startswith("1 account ids differ from another only by letter case")
