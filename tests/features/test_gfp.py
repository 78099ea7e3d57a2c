"""The batch GFP features against brute force, their invariances, and their inputs."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest

from amlbase.core.backend import get_backend
from amlbase.core.errors import AmlbaseError
from amlbase.features import GFP_COLUMNS, GfpSettings, gfp_signals
from amlbase.features.families.gfp import create_gfp_family
from amlbase.features.family import FeatureContext
from amlbase.features.gfp import chunk_processor
from amlbase.features.gfp.batch import write_gfp_features
from amlbase.features.gfp.inputs import open_validated_edges
from amlbase.features.gfp_descriptions import GFP_PARAM_DESCRIPTIONS
from amlbase.features.gfp_settings import (
    AMOUNT_COLUMN,
    DEFAULT_GFP_PARAMS,
    DEGREE,
    MAX,
    MEDIAN,
    MIN,
    PATTERN_FAMILIES,
    SUM,
    TIME_COLUMN,
    VIEWS,
)
from amlbase.ledger import DAY, HOUR
from amlbase.ledger.synth import generate_demo_ledger
from support.graphs import (
    CYCLE_COLUMNS,
    PATTERN_COLUMNS,
    SCATTER_GATHER_COLUMNS,
    START,
    STATISTIC_COLUMNS,
    assert_same_features,
    generate_clique,
    generate_cycle,
    generate_disordered_stream,
    generate_random_graph,
    get_edges,
    get_feature,
    scramble_future_rows,
    shuffle_rows,
    to_transactions,
)
from support.reference_gfp import compute_reference_features
from support.streams import EXTRA_COLUMN

RANDOM_GRAPH_SEEDS = range(25)
NO_PATTERNS = dict.fromkeys(PATTERN_FAMILIES, False)


def compute_features(edges, view, **params):
    return gfp_signals(*edges, view=view, device="cpu", params=params)


@cache
def compute_random_graph_features(seed):
    return compute_features(generate_random_graph(seed), "past")


def create_family(view, **params):
    return create_gfp_family(FeatureContext(view, None, GfpSettings.from_params(params)))


@pytest.fixture(scope="module")
def demo_transactions():
    return generate_demo_ledger(40_000, seed=3).transactions


@pytest.fixture(scope="module")
def demo_features(demo_transactions):
    return compute_features(get_edges(demo_transactions), "past")


@pytest.mark.parametrize("seed", RANDOM_GRAPH_SEEDS)
def test_past_view_equals_brute_force(seed):
    expected = compute_reference_features(*generate_random_graph(seed), "past")
    assert_same_features(compute_random_graph_features(seed), expected)


@pytest.mark.parametrize("seed", RANDOM_GRAPH_SEEDS)
def test_published_view_equals_brute_force(seed):
    edges = generate_random_graph(seed)
    batch_size = (1, 7, 128)[seed % 3]
    expected = compute_reference_features(*edges, "published", batch_size)
    assert_same_features(compute_features(edges, "published", batch_size=batch_size), expected)


def test_random_graphs_exercise_every_column():
    assert np.vstack([compute_random_graph_features(seed) for seed in RANDOM_GRAPH_SEEDS]).any(axis=0).all()


@pytest.mark.parametrize(("view", "day_count"), [("past", 6), ("published", 6), ("published", 50)])
def test_long_disordered_stream_equals_brute_force(view, day_count):
    src, dst, time, amount = generate_disordered_stream(0, 45_000, day_count)
    if day_count > 20:
        time[300] += day_count * DAY  # blocks the queue, so that queued edges become older than vertex_stats_tw
    rows = [5, 10_300, 10_500, 20_800, 31_000, 44_999]
    expected = compute_reference_features(src, dst, time, amount, view, batch_size=16, only_rows=set(rows))
    actual = compute_features((src, dst, time, amount), view, batch_size=16)
    assert_same_features(actual[rows], expected[rows])


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("edges", [generate_disordered_stream(1), *map(generate_random_graph, range(4))])
def test_chunking_changes_no_value(view, edges):
    expected = compute_features(edges, view, batch_size=16)
    actual = np.zeros_like(expected)
    settings = GfpSettings.from_params({"batch_size": 16})
    with open_validated_edges(*edges) as (validated, origin):
        write_gfp_features(
            get_backend("cpu"), validated, origin, view, settings, actual, chunk_row_count=len(actual) // 9
        )
    assert_same_features(actual, expected)
    if view == "past":
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("view", VIEWS)
def test_pruning_changes_no_value(view, monkeypatch):
    src, dst, time, amount = generate_disordered_stream(2, 20_000, ahead_fraction=0)
    edges = src, np.where(np.arange(len(src)) % 9, dst, dst // 40), time, amount
    actual = compute_features(edges, view)
    monkeypatch.setattr(chunk_processor, "find_cyclic_positions", lambda backend, chunk, *_: np.arange(len(chunk.rows)))
    assert get_feature(actual, "cycle_5").any()
    np.testing.assert_array_equal(actual, compute_features(edges, view))


def test_past_view_ignores_row_order(demo_transactions, demo_features):
    shuffled, order = shuffle_rows(demo_transactions)
    np.testing.assert_array_equal(compute_features(get_edges(shuffled), "past"), demo_features[order])


def test_past_view_ignores_later_rows(demo_transactions, demo_features):
    scrambled, is_unchanged = scramble_future_rows(demo_transactions)
    actual = compute_features(get_edges(scrambled), "past")
    np.testing.assert_array_equal(actual[is_unchanged], demo_features[is_unchanged])


@pytest.mark.parametrize("view", VIEWS)
def test_temporal_cycle_has_no_length_limit(view):
    actual = get_feature(compute_features(generate_cycle(300), view, batch_size=1), "temporal_cycle_3plus")
    assert actual.tolist() == [0] * 299 + [1]


def test_moments_are_exact_after_a_huge_amount_expires():
    time = START + np.array([0, 1, 30, 31, 32]) * HOUR
    amount = [1e12 + 0.37, 12.34, 56.78, 56.78, 56.78]
    last_row = compute_features(([0] * 5, [1] * 5, time, amount), "past")[-1]
    assert get_feature(last_row, "src_out_amount_var") == 0
    assert get_feature(last_row, "src_out_amount_kurt") == 0


@pytest.mark.parametrize("view", VIEWS)
def test_cycle_search_does_not_expand_a_hub(view):
    hub = np.zeros(5_000, int)
    payers = np.arange(1, 5_001)
    payees = np.arange(5_001, 10_001)
    src = np.concatenate([payers, hub, payees])
    dst = np.concatenate([hub, payees, payers])
    edges = src, dst, START + np.arange(15_000), np.ones(15_000)
    features = compute_features(edges, view, cycle_work_limit=5, search_width=2)
    assert get_feature(features, "cycle_3")[-5_000:].min() == 1


def test_cycle_limit_error_names_the_accounts():
    src, dst, time, amount = generate_clique(30)
    edges = np.char.add("acct", src.astype(str)), np.char.add("acct", dst.astype(str)), time, amount
    with pytest.raises(AmlbaseError, match=r"from account acct\d+ to account acct\d+.*cycle_work_limit=50000"):
        compute_features(edges, "published", cycle_work_limit=50_000)


def test_text_accounts_with_datetimes_give_the_same_values():
    edges = generate_random_graph(0)
    src, dst, time, amount = edges
    converted = src.astype(str), dst.astype(str), time.astype("datetime64[s]").astype("datetime64[ns]"), amount
    np.testing.assert_array_equal(compute_features(converted, "published"), compute_features(edges, "published"))


def test_sparse_accounts_with_float_times_give_the_same_values():
    edges = generate_random_graph(0)
    src, dst, time, amount = edges
    converted = src * 10**12 - 5, dst * 10**12 - 5, time + 0.5, amount.tolist()
    np.testing.assert_array_equal(compute_features(converted, "published"), compute_features(edges, "published"))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("row_count", [0, 1])
def test_zero_or_one_row_is_accepted(view, row_count):
    features = compute_features([column[:row_count] for column in generate_cycle(2)], view)
    assert features.shape == (row_count, 73)
    assert features.dtype == np.float32
    assert get_feature(features, "src_out_fan").tolist() == [1] * row_count


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"view": "future"}, "view=future"),
        ({"device": "tpu"}, "device=tpu"),
        ({"amount": [1, np.nan]}, "row 1"),
        ({"time": [0, 1e12]}, "must be seconds"),
        ({"time": ["a", "b"]}, "finite seconds"),
        ({"src": [0]}, "equally long"),
        ({"src": ["a", None]}, "missing in row 1"),
        ({"params": {"fan_window": 1}}, "not a GFP setting"),
        ({"params": {"fan_bins": [3, 2]}}, "strictly increasing"),
        ({"params": {"batch_size": 10**6}}, "8,192"),
        ({"params": {"vertex_stats_feats": [11]}}, "from 0 to 10"),
        ({"params": {"vertex_stats_cols": [5]}}, "names column 5"),
        ({"params": {"vertex_stats_cols": [5]}, "extra": [1, np.nan]}, "column 5 in row 1"),
        ({"params": {"max_no_edges": 0}}, "max_no_edges"),
        ({"time_unit": "us"}, "time_unit=us"),
    ],
)
def test_invalid_argument_raises(overrides, message):
    with pytest.raises(AmlbaseError, match=message):
        gfp_signals(**{"src": [0, 1], "dst": [1, 0], "time": [0, 1], "amount": [1, 1]} | overrides)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("family", "column"), [("lc-cycle", "cycle_3"), ("temp-cycle", "temporal_cycle_3plus")])
def test_pattern_window_can_exceed_one_day(view, family, column):
    edges = [9, 0, 1, 8, 2], [9, 1, 2, 8, 0], START + np.array([0, 1, 36, 71, 72]) * HOUR, np.ones(5)
    features = compute_features(edges, view, batch_size=1, **{f"{family}_tw": 7 * DAY})
    assert get_feature(features, column).tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("seed", range(5))
def test_past_patterns_ignore_time_window(seed):
    actual = compute_features(generate_random_graph(seed), "past", time_window=5 * HOUR)
    np.testing.assert_array_equal(actual[:, PATTERN_COLUMNS], compute_random_graph_features(seed)[:, PATTERN_COLUMNS])


@pytest.mark.parametrize("seed", range(5))
def test_past_statistics_ignore_pattern_windows(seed):
    edges = generate_random_graph(seed)
    actual = compute_features(edges, "past", time_window=5 * HOUR)[:, STATISTIC_COLUMNS]
    expected = compute_features(edges, "past", time_window=5 * HOUR, **NO_PATTERNS)
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("max_edge_count", [-1, 40])
def test_past_statistics_of_an_extra_column_equal_numpy(max_edge_count):
    row_count = 300
    src, dst, time, amount = generate_random_graph(2, row_count)
    src = src % 2
    extra = np.random.default_rng(0).integers(-9, 9, row_count)
    params = NO_PATTERNS | {
        "vertex_stats_cols": [TIME_COLUMN, EXTRA_COLUMN],
        "vertex_stats_feats": [DEGREE, SUM, MIN, MAX, MEDIAN],
        "vertex_stats_tw": 7 * HOUR,
        "max_no_edges": max_edge_count,
    }
    features = gfp_signals(src, dst, time, amount, device="cpu", params=params, extra=extra)
    is_src_out = [name.startswith("src_out") for name in GfpSettings.from_params(params).columns]
    for row, age in enumerate(time[:, None] - time):
        recency_rank = ((age > 0) & (age <= age[:, None])).sum(axis=1)
        is_retained = recency_rank <= (max_edge_count if max_edge_count > 0 else row_count)
        is_visible = (src == src[row]) & (age > 0) & (age <= DAY) & is_retained
        is_visible[row] = True
        is_summed = is_visible & (age <= 7 * HOUR)
        expected = [is_visible.sum()]
        for values in (age, extra):
            visible = values[is_visible]
            expected += [values[is_summed].sum(), visible.min(), visible.max(), np.median(visible)]
        assert features[row, is_src_out].tolist() == expected


def test_only_unset_windows_follow_the_time_scale():
    settings = GfpSettings.from_params({"fan_tw": 60, "degree_tw": None}, time_scale=30 * DAY)
    assert [family.window // HOUR for family in settings.families.values()] == [0, 720, 180, 720, 720]
    assert settings.families["fan"].window == 60
    assert settings.time_window == 720 * HOUR


def test_every_param_has_a_description():
    assert GFP_PARAM_DESCRIPTIONS.keys() == DEFAULT_GFP_PARAMS.keys()
    assert all(description.endswith(".") for description in GFP_PARAM_DESCRIPTIONS.values())


@pytest.mark.parametrize("view", VIEWS)
def test_family_yields_the_batch_features(view):
    edges = generate_random_graph(1)
    ((rows, block),) = create_family(view).compute(to_transactions(*edges))
    np.testing.assert_array_equal(block, compute_features(edges, view)[rows])


@pytest.mark.parametrize("view", VIEWS)
def test_family_lists_the_columns_that_can_be_truncated(view):
    expected = GFP_COLUMNS[SCATTER_GATHER_COLUMNS] + GFP_COLUMNS[CYCLE_COLUMNS]
    assert tuple(GFP_COLUMNS[index] for index in create_family(view).markable) == expected


def add_text_column(transactions):
    return replace(transactions, extra={"branch": pa.array(["x"] * len(transactions)).dictionary_encode()})


def test_family_rejects_statistics_of_a_text_column():
    transactions = add_text_column(to_transactions(*generate_random_graph(1)))
    with pytest.raises(AmlbaseError, match="names column 5"):
        list(create_family("past", vertex_stats_cols=[EXTRA_COLUMN]).compute(transactions))


def test_family_indexes_only_numeric_extra_columns():
    src, dst, time, amount = generate_random_graph(1)
    fee = np.arange(len(src), dtype=float)
    transactions = add_text_column(to_transactions(src, dst, time, amount))
    transactions = replace(transactions, extra=transactions.extra | {"fee": pa.array(fee)})
    ((_, actual),) = create_family("past", vertex_stats_cols=[EXTRA_COLUMN]).compute(transactions)
    expected = compute_features((src, dst, time, fee), "past", vertex_stats_cols=[AMOUNT_COLUMN])
    np.testing.assert_array_equal(actual, expected)
