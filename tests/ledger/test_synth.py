"""The demo dataset's generator."""

import numpy as np
import pytest

from amlbase.ledger import DAY, TYPOLOGIES, UNTYPED, split_rows
from amlbase.ledger.synth import generate_demo_ledger, is_demo_dataset

HI_SMALL_STATISTICS = {
    "account_count": 515_088,
    "pair_count": 1_015_736,
    "self_loop_count": 591_212,
    "pattern_row_count": 3_209,
    "untyped_illicit_count_from_hubs": 633,
    "untyped_illicit_count_from_others": 1_335,
    "max_out_degree": 168_672,
}


@pytest.fixture(scope="module")
def demo_ledger():
    """The ledger of `dataset=demo`."""
    return generate_demo_ledger(200_000)


def test_full_size_is_within_15_percent_of_hi_small():
    ledger = generate_demo_ledger(5_078_345, seed=1)
    src = ledger.transactions.src
    dst = ledger.transactions.dst
    out_degrees = np.bincount(src, minlength=len(ledger.transactions.accounts))
    in_degrees = np.bincount(dst, minlength=len(out_degrees))
    is_typed = ledger.typologies >= 0
    is_untyped_illicit = (ledger.labels == 1) & ~is_typed
    is_from_hub = out_degrees[src] > 3_000
    actual = {
        "account_count": np.count_nonzero(out_degrees + in_degrees),
        "pair_count": np.count_nonzero(np.diff(np.sort(src.astype(np.int64) << 32 | dst))) + 1,
        "self_loop_count": (src == dst).sum(),
        "pattern_row_count": is_typed.sum(),
        "untyped_illicit_count_from_hubs": (is_untyped_illicit & is_from_hub).sum(),
        "untyped_illicit_count_from_others": (is_untyped_illicit & ~is_from_hub).sum(),
        "max_out_degree": out_degrees.max(),
    }
    assert len(ledger) == 5_078_345
    assert actual == pytest.approx(HI_SMALL_STATISTICS, rel=0.15)


def test_every_set_has_every_typology(demo_ledger):
    split = split_rows(demo_ledger.transactions.time, "file")
    for subset in (split.train, split.validation, split.test):
        assert set(demo_ledger.typologies[subset]) == {UNTYPED, *range(len(TYPOLOGIES))}


def test_pattern_rows_precede_their_time_as_in_amlworld(demo_ledger):
    time = demo_ledger.transactions.time
    min_remaining_time = np.minimum.accumulate(time[::-1])[::-1]
    assert np.median((time - min_remaining_time)[demo_ledger.typologies >= 0]) > DAY


def test_rows_after_day_10_are_mostly_illicit(demo_ledger):
    time = demo_ledger.transactions.time
    assert demo_ledger.labels[time >= time.min() + 10 * DAY].mean() > 0.5


def test_demo_dataset_is_detected(demo_ledger):
    assert is_demo_dataset(demo_ledger.transactions)


def test_demo_dataset_has_amlworld_layout():
    assert generate_demo_ledger(2_000).is_amlworld


def test_seed_determines_transactions():
    digests = [generate_demo_ledger(2_000, seed).transactions.digest for seed in (0, 0, 1)]
    assert digests[0] == digests[1] != digests[2]
