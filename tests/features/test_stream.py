"""`GraphFeaturePreprocessor`: its agreement with the batch path, its inputs and its scikit-learn interface."""

import pickle
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from amlbase.core.errors import AmlbaseError
from amlbase.features import GfpSettings, GraphFeaturePreprocessor
from amlbase.features.gfp.stream import large_batch, streaming_graph
from amlbase.features.gfp_settings import (
    AMOUNT_COLUMN,
    ID_COLUMN,
    MAX,
    MEDIAN,
    MIN,
    SRC_COLUMN,
    TIME_COLUMN,
    VIEWS,
    complete_params,
)
from amlbase.ledger import DAY
from support.graphs import START, generate_clique, get_feature
from support.streams import (
    ALL_STATISTICS,
    EXTRA_COLUMN,
    INPUT_COLUMN_COUNT,
    STREAM_DURATION,
    assert_outputs_close,
    compute_batch_features,
    generate_case,
    split_randomly,
    transform_batches,
)

BASELINE_PARAMS = {key: value for key, value in complete_params().items() if key != "batch_size"}


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch):
    """Make the edge buffer fill up, and the index be rebuilt, many times per test."""
    monkeypatch.setattr(streaming_graph, "MIN_BUFFER_CAPACITY", 16)


def make_table(*edges):
    """Return the (src, dst, time, amount) tuples as a table with consecutive ids."""
    return np.array([(edge_id, *edge) for edge_id, edge in enumerate(edges)], float)


def get_out_degrees(preprocessor, table):
    return get_feature(preprocessor.transform(table), "src_out_degree").tolist()


@pytest.mark.parametrize("seed", range(30))
def test_past_view_equals_the_batch_path_for_any_calls(seed):
    rng, params, table = generate_case(seed)
    table[:, ID_COLUMN] = np.arange(len(table))
    if seed % 2:  # a hub, and a width that truncates some counts
        table[::3, SRC_COLUMN] = 1
        params["search_width"] = 4
    single_rows, small_batches, large_batches = (
        transform_batches(GraphFeaturePreprocessor(view="past", **params), split_randomly(rng, table, max_batch_size))
        for max_batch_size in (1, 9, 999)
    )
    expected = compute_batch_features(table, "past", params)
    np.testing.assert_array_equal(single_rows[:, INPUT_COLUMN_COUNT:].astype(np.float32), expected)
    assert single_rows.tobytes() == small_batches.tobytes() == large_batches.tobytes()


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("seed", range(12))
def test_large_calls_on_the_batch_path_change_no_value(view, seed, monkeypatch):
    _, params, table = generate_case(seed, max_delay=0 if view == "past" else 30 * (seed % 3), row_count=600)
    first_batch, *later_batches = np.split(table, [20 if seed % 2 else 200, 210, 220, 500, 520, 540])

    def transform_stream():
        preprocessor = GraphFeaturePreprocessor(view=view, device="cpu", batch_size=10, **params)
        return np.vstack([preprocessor.fit_transform(first_batch), transform_batches(preprocessor, later_batches)])

    expected = transform_stream()
    processor_class = Mock(wraps=large_batch.ChunkProcessor)
    monkeypatch.setattr(large_batch, "MIN_LARGE_BATCH_ROWS", 100)
    monkeypatch.setattr(large_batch, "ChunkProcessor", processor_class)
    actual = transform_stream()
    assert processor_class.call_count == 2
    assert_outputs_close(actual, expected, params)
    if view == "past":
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("view", VIEWS)
def test_large_call_on_a_gpu_matches_the_cpu(view, gpu, monkeypatch):
    monkeypatch.setattr(large_batch, "MIN_LARGE_BATCH_ROWS", 100)
    params = BASELINE_PARAMS | {
        "time_window": 200,
        "batch_size": 10,
        "temp-cycle": False,
        "lc-cycle": False,
        "vertex_stats_cols": [TIME_COLUMN, AMOUNT_COLUMN, EXTRA_COLUMN],
        "vertex_stats_feats": ALL_STATISTICS,
        "max_no_edges": 60,
    }
    batches = np.split(generate_case(0).table, [20, 380])
    actual = transform_batches(GraphFeaturePreprocessor(view=view, device="cuda", **params), batches)
    expected = transform_batches(GraphFeaturePreprocessor(view=view, device="cpu", **params), batches)
    assert gpu.launch_counts
    assert_outputs_close(actual, expected, params)


def test_batch_size_equals_one_call_per_batch():
    _, params, table = generate_case(1, max_delay=30)
    expected = transform_batches(GraphFeaturePreprocessor(**params), np.split(table, range(7, len(table), 7)))
    actual = GraphFeaturePreprocessor(**params).transform(table, batch_size=7)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("view", VIEWS)
def test_order_statistics_of_a_hub_equal_numpy(view):
    row_count = 1_500
    amount = np.random.default_rng(0).integers(0, 300, row_count)
    index = np.arange(row_count)
    table = np.column_stack([index, np.zeros(row_count), 1 + index, index, amount])
    params = {"time_window": 700, "vertex_stats_cols": [AMOUNT_COLUMN], "vertex_stats_feats": [MIN, MAX, MEDIAN]}
    preprocessor = GraphFeaturePreprocessor(view=view, fan_bins=[2], **params)
    output = preprocessor.transform(table, batch_size=1)
    is_src_out = [name.startswith("src_out") for name in preprocessor.get_feature_names_out()]
    window_length = 701 if view == "published" else 700  # Snap ML's eviction lags by one batch
    windows = [amount[max(0, row - window_length) : row + 1] for row in range(row_count)]
    expected = [(window.min(), window.max(), np.median(window)) for window in windows]
    np.testing.assert_array_equal(output[:, is_src_out], expected)


@pytest.mark.parametrize("view", VIEWS)
def test_state_size_does_not_grow_with_the_stream(view):
    _, params, table = generate_case(2)
    preprocessor = GraphFeaturePreprocessor(view=view, **params)
    pickle_sizes = []
    for _ in range(20):
        preprocessor.transform(table, batch_size=10)
        table[:, ID_COLUMN] += len(table)
        table[:, TIME_COLUMN] += STREAM_DURATION
        pickle_sizes.append(len(pickle.dumps(preprocessor)))
    assert pickle_sizes[-1] == pickle_sizes[1]
    assert len(preprocessor._graph.buffer.edges) < len(table)


def test_late_row_is_stored_with_the_newest_time():
    """The third row sees only the first, and the last still sees the third. The fourth is older than the window."""
    table = make_table((1, 2, 0, 1), (1, 3, 100, 10), (1, 4, 50, 100), (1, 5, -2 * DAY, 1e3), (1, 6, DAY + 75, 1e4))
    preprocessor = GraphFeaturePreprocessor(view="past", **BASELINE_PARAMS)
    output = transform_batches(preprocessor, table[:, None])
    assert get_feature(output, "src_out_amount_sum").tolist() == [1, 11, 101, 1_000, 10_110]
    assert get_feature(output, "src_out_fan").tolist() == [1, 2, 2, 1, 3]
    assert preprocessor.late_rows == 2


@pytest.mark.parametrize("view", VIEWS)
def test_millisecond_timestamps_can_span_a_year(view):
    _, params, table = generate_case(3)
    table[:, TIME_COLUMN] -= table[0, TIME_COLUMN]
    params |= {"vertex_stats": True, "vertex_stats_cols": [AMOUNT_COLUMN], "batch_size": 5}
    expected = GraphFeaturePreprocessor(view=view, **params).fit_transform(table)[:, INPUT_COLUMN_COUNT:]

    scale = 30_000_000
    params |= {key: value * scale for key, value in params.items() if key.endswith(("_tw", "_window")) and value > 0}
    table[:, TIME_COLUMN] = 1_000 * START + table[:, TIME_COLUMN] * scale
    actual = GraphFeaturePreprocessor(view=view, **params).fit_transform(table)[:, INPUT_COLUMN_COUNT:]
    np.testing.assert_array_equal(actual, expected)
    batch_features = compute_batch_features(table, view, params, time_unit="ms")
    np.testing.assert_allclose(batch_features, expected, rtol=1e-6, atol=1e-6)


def to_frame(table):
    """Return `table` with text ids and accounts, time-zone-aware datetimes, a text column and a custom index."""
    frame = pd.DataFrame(table, 1_000 - np.arange(len(table)), ["id", "payer", "payee", "booked", "sum", "note"])
    return frame.assign(
        id="T" + frame["id"].astype(str),
        payer="A" + frame["payer"].astype(str),
        payee=("A" + frame["payee"].astype(str)).astype("category"),
        booked=pd.to_datetime(frame["booked"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo"),
        note="words",
    )


def test_dataframe_is_returned_with_named_features():
    _, params, table = generate_case(4)
    params["vertex_stats_cols"] = [TIME_COLUMN, AMOUNT_COLUMN]
    frame = to_frame(table)
    preprocessor = GraphFeaturePreprocessor(**params)
    actual = pd.concat([preprocessor.transform(frame[:100]), preprocessor.transform(frame[100:])])
    expected = transform_batches(GraphFeaturePreprocessor(**params), np.split(table, [100]))
    pd.testing.assert_frame_equal(actual.iloc[:, :INPUT_COLUMN_COUNT], frame)
    np.testing.assert_array_equal(actual.iloc[:, INPUT_COLUMN_COUNT:], expected[:, INPUT_COLUMN_COUNT:])
    expected_names = [*frame, *GfpSettings.from_params(params).columns]
    assert list(actual) == expected_names
    assert list(preprocessor.get_feature_names_out()) == expected_names


def test_dataframe_with_reordered_columns_raises():
    frame = to_frame(generate_case(4).table)
    preprocessor = GraphFeaturePreprocessor()
    preprocessor.transform(frame)
    with pytest.raises(AmlbaseError, match="have the columns"):
        preprocessor.transform(frame[["id", "payee", "payer", "booked", "sum", "note"]])


def test_clone_copies_the_settings_but_not_the_graph():
    table = generate_case(5).table
    original = GraphFeaturePreprocessor(view="past", fan_tw=200).fit(table).set_output(transform="pandas")
    cloned = clone(original)
    assert cloned.get_params() == original.get_params()
    assert cloned.transform(table[:1]).loc[0, "src_out_degree"] == 1


def test_preprocessor_works_in_a_pipeline():
    table = generate_case(5).table
    labels = table[:, AMOUNT_COLUMN] > 50
    preprocessor = GraphFeaturePreprocessor(view="past", fan_tw=200).set_output(transform="pandas")
    pipeline = make_pipeline(preprocessor, DecisionTreeClassifier(max_depth=1))
    pipeline.set_params(graphfeaturepreprocessor__fan_tw=9)
    assert pipeline.fit(table[:300], labels[:300]).score(table[300:], labels[300:]) > 0.95
    assert "'fan_tw': 9" in repr(pipeline[0])
    assert "GraphFeaturePreprocessor" in repr(pipeline)


@pytest.fixture
def one_edge_preprocessor():
    """A preprocessor whose graph has one edge, from account 1 to account 2."""
    return GraphFeaturePreprocessor(**BASELINE_PARAMS).fit(make_table((1, 2, 0, 1)))


def test_set_params_empties_the_graph(one_edge_preprocessor):
    assert get_out_degrees(one_edge_preprocessor.set_params({}), [[1, 1, 2, 1, 1]]) == [1]


@pytest.mark.parametrize(
    ("params", "error_class", "message"),
    [({"fan_window": 1}, KeyError, "Unsupported key: fan_window"), ({"fan_tw": -1}, AmlbaseError, "fan_tw")],
)
def test_invalid_set_params_keeps_the_graph(params, error_class, message, one_edge_preprocessor):
    with pytest.raises(error_class, match=message):
        one_edge_preprocessor.set_params(params)
    assert get_out_degrees(one_edge_preprocessor, [[1, 1, 2, 1, 1]]) == [2]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([1, 1, 2, 5, 1], "shape"),
        ([[1, 1, 2]], "shape"),
        ([[1, 1, 2, 5, 1, 1]], "6 columns"),
        ([[1, 1, 2, 5, 1], [2, 1, np.nan, 5, 1]], "Column 2 of row 1"),
        ([[1, 1, 2, 5, np.inf]], "Column 4 of row 0"),
        ([[1, 1, 2, 1e15, 1]], "Times must lie"),
        ([[1, "a", None, 5, 1]], "dst of row 0 is missing"),
        ([[1, "a", "b", "noon", 1]], "numbers or datetimes"),
    ],
)
def test_invalid_edges_raise_without_changing_the_state(rows, message, one_edge_preprocessor):
    expected_state = pickle.dumps(one_edge_preprocessor)
    with pytest.raises(AmlbaseError, match=message):
        one_edge_preprocessor.transform(rows)
    assert pickle.dumps(one_edge_preprocessor) == expected_state


def test_empty_call_returns_all_columns(one_edge_preprocessor):
    assert one_edge_preprocessor.transform(np.zeros((0, 5))).shape == (0, 78)


def test_cycle_limit_error_names_the_row():
    table = make_table(*zip(*generate_clique(20), strict=True))
    with pytest.raises(AmlbaseError, match=r"through row \d+.*cycle_work_limit=50000"):
        GraphFeaturePreprocessor(**BASELINE_PARAMS | {"cycle_work_limit": 50_000}).transform(table)
