"""The `history` and `habits` families, and the encoding that gives them one currency."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from amlbase.core.backend import get_backend, to_host
from amlbase.core.errors import AmlbaseError
from amlbase.features import GfpSettings
from amlbase.features.encoding import RAW_COLUMNS, Encoding
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.features.history import totals
from amlbase.features.history.columns import HISTORY_COLUMNS
from amlbase.features.history.habits import HABIT_COLUMNS
from amlbase.ledger import DAY, HOUR
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.ledger.synth.population import CURRENCIES
from support.graphs import START, generate_random_graph, scramble_future_rows, shuffle_rows, to_transactions
from support.reference_history import (
    compute_reference_activity,
    compute_reference_habits,
    compute_reference_history,
    to_reference_rows,
)

FAMILY_COLUMNS = {"history": HISTORY_COLUMNS, "habits": HABIT_COLUMNS}
HISTORY_SEEDS = range(12)
HABITS_SEEDS = range(6)
HUB_REFERENCE_ROW_COUNT = 25

for_each_family = pytest.mark.parametrize("family_name", FAMILY_COLUMNS)
for_each_dataset = pytest.mark.parametrize("dataset_name", ["demo", "hub", "ties"])
for_each_hub_dataset = pytest.mark.parametrize("dataset_name", ["hub", "ties"])


def compute_features(family_name, rows, time_scale=DAY, device="cpu"):
    context = FeatureContext("past", Encoding({}, {}), GfpSettings.from_params(), time_scale, device)
    family = FAMILY_FACTORIES[family_name](context)
    features = np.full((len(rows), len(family.columns)), np.nan, np.float32)
    for row_indices, block in family.compute(rows):
        features[to_host(row_indices)] = to_host(block)
    return features


def assert_matches_reference(actual, names, expected_rows, default):
    """Compare the first columns of `actual`, called `names`, with dicts in which an absent name means `default`."""
    for name, column in zip(names, actual.T, strict=False):
        expected = [row.get(name, default) for row in expected_rows]
        np.testing.assert_allclose(column, expected, rtol=1e-5, atol=1e-6, err_msg=name)


def generate_small_graph(seed, time_factor=4):
    src, dst, time, amount = generate_random_graph(seed, row_count=90)
    formats = np.random.default_rng(seed).random(len(src)) < 0.15
    return to_transactions(src, dst, START + ((time - START) * time_factor).astype(int), amount, formats)


def generate_hub_graph(timestamp_count, row_count=12_000):
    """Account 0 and the pair (0, 1) have several checkpoints. With few timestamps, ties span the checkpoints."""
    generator = np.random.default_rng(timestamp_count)
    src, dst = generator.integers(0, 900, (2, row_count)) * (generator.random((2, row_count)) < [[0.3], [0.8]])
    dst[generator.random(row_count) < 0.4] = 1
    amount = np.where(generator.random(row_count) < 0.5, 56.78, generator.lognormal(5, 3, row_count))
    time = START + generator.integers(0, timestamp_count, row_count) * (10 * DAY // timestamp_count)
    return to_transactions(src, dst, time, amount, generator.random(row_count) < 0.3)


@cache
def get_dataset(name):
    if name == "demo":
        return generate_demo_ledger(40_000, seed=3).transactions
    return generate_hub_graph(timestamp_count={"hub": 5_000, "ties": 4}[name])


@pytest.fixture(scope="module")
def get_cpu_features():
    """A function of a family's and a dataset's name that computes the features once."""
    return cache(lambda family_name, dataset_name: compute_features(family_name, get_dataset(dataset_name)))


@pytest.fixture
def self_loops_a_century_apart():
    return to_transactions(np.zeros(2, int), np.zeros(2, int), np.array([0, 36_500 * DAY]), np.ones(2))


@pytest.mark.parametrize("seed", HISTORY_SEEDS)
def test_history_matches_reference(seed):
    rows = generate_small_graph(seed)
    expected = compute_reference_history(to_reference_rows(rows))
    assert_matches_reference(compute_features("history", rows), HISTORY_COLUMNS, expected, default=0)


@pytest.mark.parametrize("seed", HABITS_SEEDS)
def test_habits_match_reference(seed):
    rows = generate_small_graph(seed, time_factor=0.1)
    reference_rows = to_reference_rows(rows)
    expected = [compute_reference_habits(row, reference_rows) for row in reference_rows]
    assert_matches_reference(compute_features("habits", rows), HABIT_COLUMNS, expected, default=-1)


def test_small_graphs_exercise_every_history_column():
    features = np.vstack([compute_features("history", generate_small_graph(seed)) for seed in HISTORY_SEEDS])
    assert abs(features).sum(axis=0).all()


def test_small_graphs_exercise_every_habits_column():
    graphs = [generate_small_graph(seed, time_factor=0.1) for seed in HABITS_SEEDS]
    features = np.vstack([compute_features("habits", rows) for rows in graphs])
    assert (features > 0.01).any(axis=0).all()


@for_each_hub_dataset
def test_hub_pair_spans_several_checkpoints(dataset_name):
    rows = get_dataset(dataset_name)
    assert ((rows.src == 0) & (rows.dst == 1)).sum() > 3 * totals.CHECKPOINT_INTERVAL


@for_each_hub_dataset
def test_hub_history_matches_reference(dataset_name, get_cpu_features):
    rows = to_reference_rows(get_dataset(dataset_name))
    expected = [compute_reference_activity(row, rows) for row in rows[:HUB_REFERENCE_ROW_COUNT]]
    actual = get_cpu_features("history", dataset_name)[:HUB_REFERENCE_ROW_COUNT]
    names = [name for name in HISTORY_COLUMNS if not name.startswith("scheme_")]
    assert_matches_reference(actual, names, expected, default=0)


@for_each_hub_dataset
def test_hub_habits_match_reference(dataset_name, get_cpu_features):
    rows = to_reference_rows(get_dataset(dataset_name))
    expected = [compute_reference_habits(row, rows) for row in rows[:HUB_REFERENCE_ROW_COUNT]]
    actual = get_cpu_features("habits", dataset_name)[:HUB_REFERENCE_ROW_COUNT]
    assert_matches_reference(actual, HABIT_COLUMNS, expected, default=-1)


@for_each_family
@for_each_dataset
def test_features_ignore_row_order_account_ids_and_date(family_name, dataset_name, get_cpu_features):
    rows, order = shuffle_rows(get_dataset(dataset_name))
    new_ids = np.random.default_rng(0).permutation(len(rows.accounts)).astype(np.int32)
    rows = replace(rows, src=new_ids[rows.src], dst=new_ids[rows.dst], time=rows.time + 10**8)
    expected = get_cpu_features(family_name, dataset_name)[order]
    np.testing.assert_array_equal(compute_features(family_name, rows), expected)


@for_each_family
@for_each_dataset
def test_features_ignore_later_rows(family_name, dataset_name, get_cpu_features):
    rows, is_unchanged = scramble_future_rows(get_dataset(dataset_name))
    expected = get_cpu_features(family_name, dataset_name)[is_unchanged]
    np.testing.assert_array_equal(compute_features(family_name, rows)[is_unchanged], expected)


@for_each_family
@for_each_dataset
def test_features_ignore_block_size(family_name, dataset_name, get_cpu_features, monkeypatch):
    expected = get_cpu_features(family_name, dataset_name)
    monkeypatch.setattr(totals, "MIN_OUTPUT_BLOCK_ROW_COUNT", 2_500)
    np.testing.assert_array_equal(compute_features(family_name, get_dataset(dataset_name)), expected)


@for_each_family
def test_time_scale_applies_to_every_duration(family_name):
    rows = get_dataset("demo")
    unscaled = compute_features(family_name, rows, 6 * HOUR)
    duration_suffixes = ("_age", "_idle", "_time_mean", "_wait")
    is_duration = np.array([name.endswith(duration_suffixes) for name in FAMILY_COLUMNS[family_name]])
    expected = np.where(is_duration & (unscaled > 0), 7 * unscaled, unscaled)
    actual = compute_features(family_name, replace(rows, time=7 * rows.time), 7 * 6 * HOUR)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@for_each_family
def test_device_matches_cpu(family_name, device, get_cpu_features):
    actual = compute_features(family_name, get_dataset("hub"), device=device)
    np.testing.assert_allclose(actual, get_cpu_features(family_name, "hub"), rtol=1e-5, atol=1e-5)


@for_each_family
def test_insufficient_gpu_memory_falls_back_to_cpu(family_name, gpu, get_cpu_features):
    gpu.free_bytes = 100_000
    actual = compute_features(family_name, get_dataset("hub"), device="cuda")
    np.testing.assert_array_equal(actual, get_cpu_features(family_name, "hub"))
    assert not gpu.launch_counts


@for_each_family
def test_empty_input_gives_no_rows(family_name, self_loops_a_century_apart):
    assert len(compute_features(family_name, self_loops_a_century_apart.take(slice(0, 0)))) == 0


@for_each_family
def test_single_self_loop_gives_finite_features(family_name, self_loops_a_century_apart):
    assert np.isfinite(compute_features(family_name, self_loops_a_century_apart.take(slice(0, 1)))).all()


@for_each_family
def test_time_span_over_68_years_raises(family_name, self_loops_a_century_apart):
    with pytest.raises(AmlbaseError, match="at most 68 years"):
        compute_features(family_name, self_loops_a_century_apart)


def test_exchange_rates_are_estimated_from_conversions():
    actual = Encoding.from_training_rows(generate_demo_ledger(200_000).transactions).rates
    assert actual == pytest.approx({name.lower(): rate for name, (rate, _) in CURRENCIES.items()}, rel=1e-3)


def test_category_codes_follow_training_rows():
    rows = to_transactions(*generate_random_graph(0, row_count=20), formats=np.arange(20) < 10)
    features = Encoding.from_training_rows(rows.take(slice(0, 5))).encode_raw_columns(rows, get_backend("cpu"))
    assert features[:, RAW_COLUMNS.index("payment_format")].tolist() == [0] * 10 + [-1] * 10
