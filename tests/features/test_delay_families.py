"""The `scoring_window`, `label_history` and `peers` families: their values, and what those may depend on."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlbase.features import GfpSettings
from amlbase.features.encoding import Encoding
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.features.history import totals
from amlbase.features.matrix import compute_columns
from amlbase.ledger import DAY, HOUR, UNLABELED
from support.graphs import generate_random_graph, shuffle_rows, to_transactions
from support.reference_delays import compute_reference_labels, compute_reference_peers, compute_reference_window

DELAYS = [0, 1, HOUR, 5 * HOUR, 2 * DAY]  # the rows are whole hours apart, so some labels mature exactly at a row
TIME_SCALE = 4 * HOUR
ROW_COUNT = 60

seeds = st.integers(0, 10_000)
delays = st.sampled_from(DELAYS)
for_each_family = pytest.mark.parametrize("family_name", ["scoring_window", "label_history", "peers"])


def generate_rows(seed):
    """Return rows with two currencies, three banks and some owners, and their labels, of which some are unknown."""
    rng = np.random.default_rng(seed)
    rows = to_transactions(*generate_random_graph(seed, ROW_COUNT))
    account_count = len(rows.accounts)
    owners = [f"owner {owner}" if owner else None for owner in rng.integers(0, 4, account_count)]
    rows = replace(
        rows,
        accounts=pa.array([f"{account % 3}_{account}" for account in range(account_count)]),
        account_table={"owner": pa.array(owners, pa.string()).dictionary_encode()},
        currencies=("euro", "yen"),
        payment_currency=rng.integers(0, 2, ROW_COUNT).astype(np.int16),
    )
    return rows, rng.choice(np.array([UNLABELED, 0, 0, 1], np.int8), ROW_COUNT)


def compute_features(family_name, rows, labels, delay, device="cpu"):
    context = FeatureContext(
        view="past",
        encoding=Encoding({}, {}, has_owners=True),
        gfp=GfpSettings.from_params(),
        time_scale=TIME_SCALE,
        device=device,
        scoring_delay=delay,
        label_delay=delay,
        known_labels=labels,
    )
    return compute_columns(FAMILY_FACTORIES[family_name](context), rows, context.backend)


def assert_equals_reference(family_name, seed, delay, device="cpu"):
    rows, labels = generate_rows(seed)
    compute_reference = {
        "scoring_window": lambda row: compute_reference_window(rows, row, delay),
        "label_history": lambda row: compute_reference_labels(rows, labels, row, delay, TIME_SCALE),
        "peers": lambda row: compute_reference_peers(rows, row),
    }[family_name]
    block = compute_features(family_name, rows, labels, delay, device)
    for row, actual in enumerate(block.to_host()):
        assert dict(zip(block.names, actual, strict=True)) == pytest.approx(compute_reference(row), rel=1e-5)


@for_each_family
@pytest.mark.parametrize("delay", DELAYS)
def test_values_equal_brute_force(family_name, delay):
    for seed in range(3):
        assert_equals_reference(family_name, seed, delay)


@for_each_family
def test_values_equal_brute_force_on_every_device(family_name, device):
    assert_equals_reference(family_name, seed=7, delay=HOUR, device=device)


@for_each_family
def test_values_equal_brute_force_in_several_blocks(family_name, monkeypatch):
    monkeypatch.setattr(totals, "MIN_OUTPUT_BLOCK_ROW_COUNT", 25)
    assert_equals_reference(family_name, seed=8, delay=5 * HOUR)


@for_each_family
@given(seeds, delays)
def test_row_order_changes_no_value(family_name, seed, delay):
    rows, labels = generate_rows(seed)
    shuffled_rows, order = shuffle_rows(rows, seed)
    expected = compute_features(family_name, rows, labels, delay).to_host()[order]
    np.testing.assert_array_equal(
        compute_features(family_name, shuffled_rows, labels[order], delay).to_host(), expected
    )


@for_each_family
@given(seeds, delays, st.integers(0, ROW_COUNT - 1))
def test_rows_beyond_the_delay_change_no_value(family_name, seed, delay, row):
    rows, labels = generate_rows(seed)
    is_visible = rows.time <= rows.time[row] + delay if family_name == "scoring_window" else rows.time < rows.time[row]
    is_visible[row] = True
    actual = compute_features(family_name, rows.take(is_visible), labels[is_visible], delay).to_host()
    expected = compute_features(family_name, rows, labels, delay).to_host()[row]
    np.testing.assert_array_equal(actual[is_visible[:row].sum()], expected)


@given(seeds, delays, st.integers(0, ROW_COUNT - 1))
def test_immature_labels_change_no_value(seed, delay, row):
    rows, labels = generate_rows(seed)
    is_immature = (rows.time + delay > rows.time[row]) | (rows.time == rows.time[row])
    changed_labels = np.where(is_immature, (labels + 2) % 3 - 1, labels).astype(np.int8)
    actual = compute_features("label_history", rows, changed_labels, delay).to_host()[row]
    np.testing.assert_array_equal(actual, compute_features("label_history", rows, labels, delay).to_host()[row])


def test_label_history_without_labels_has_no_positive():
    rows, _ = generate_rows(0)
    assert compute_features("label_history", rows, None, HOUR).to_host().max() == 0
