"""Tables of edges in Snap ML's column order, random parameters for them, and the comparison of two outputs."""

from typing import NamedTuple

import numpy as np

from amlbase.features import GfpSettings, gfp_signals
from amlbase.features.gfp_settings import (
    AMOUNT_COLUMN,
    MAX,
    MEDIAN,
    MIN,
    PATTERN_FAMILIES,
    SNAP_ML_COLUMNS,
    SRC_COLUMN,
    VERTEX_STATISTICS,
)
from support.graphs import START

EXTRA_COLUMN = len(SNAP_ML_COLUMNS)
INPUT_COLUMN_COUNT = EXTRA_COLUMN + 1
STREAM_DURATION = 1_000
ALL_STATISTICS = list(range(len(VERTEX_STATISTICS)))


def generate_stream(rng, row_count, max_delay):
    """Return a table with one extra column, which has hubs, ties, parallel edges and self-loops.

    It is in time order if `max_delay` is 0. Otherwise each timestamp is increased by up to that, and 1% by much more.
    """
    account_count = 5 + row_count // 5
    src, dst = (rng.random((2, row_count)) ** rng.choice([1, 1.5], (2, 1)) * account_count).astype(int)
    time = np.sort(rng.integers(0, STREAM_DURATION, row_count))
    time -= time % rng.choice([1, 20])
    if max_delay:
        time += rng.integers(0, max_delay, row_count)
        time += (rng.random(row_count) < 0.01) * rng.integers(0, STREAM_DURATION // 3, row_count)
    time += rng.choice([1, START])  # Snap ML misses some temporal cycles next to an edge at time 0
    ids = rng.permutation(row_count) if rng.random() < 0.5 else np.arange(row_count)
    amount = np.round(rng.lognormal(4, 1, row_count), 2)
    extra = rng.integers(-5, 5, row_count)
    return np.column_stack([ids, 7 * src - 20, 7 * dst - 20, time, amount, extra])


def generate_params(rng, row_count, has_order_statistics=True):
    """Return random values for all of Snap ML's parameters, for a stream from `generate_stream`."""

    def sample_subset(values, min_size=1):
        return rng.choice(values, rng.integers(min_size, len(values) + 1), replace=False).tolist()

    statistics = [index for index in ALL_STATISTICS if has_order_statistics or index not in (MIN, MAX, MEDIAN)]
    params = {
        "num_threads": 1,
        "time_window": int(rng.choice([-1, 60, 200, 300])),
        "max_no_edges": int(rng.choice([-1, -1, row_count // 6 + 1, row_count])),
        "vertex_stats": bool(rng.random() < 0.9),
        "vertex_stats_tw": int(rng.choice([40, 150, 5_000, 5_000])),
        "vertex_stats_cols": sample_subset(range(INPUT_COLUMN_COUNT), min_size=0),
        "vertex_stats_feats": sample_subset(statistics, min_size=4),
        "lc-cycle_len": int(rng.integers(2, 8)),
    }
    enabled_families = sample_subset(list(PATTERN_FAMILIES), min_size=3)
    for family in PATTERN_FAMILIES:
        params[family] = family in enabled_families
        params[f"{family}_bins"] = sorted(sample_subset(range(2, 7)))
        params[f"{family}_tw"] = int(rng.choice([50, 200, 300]))
    return params


class StreamCase(NamedTuple):
    """Random parameters and a random stream, with the generator that drew them."""

    rng: np.random.Generator
    params: dict
    table: np.ndarray


def generate_case(seed, max_delay=0, row_count=400):
    """Return the results of `generate_params` and `generate_stream` for one seed."""
    rng = np.random.default_rng(seed)
    return StreamCase(rng, generate_params(rng, row_count), generate_stream(rng, row_count, max_delay))


def split_randomly(rng, table, max_batch_size):
    """Split `table` into consecutive batches of 1 to `max_batch_size` rows."""
    ends = np.cumsum(rng.integers(1, max_batch_size + 1, len(table)))
    return np.split(table, ends[ends < len(table)])


def transform_batches(preprocessor, batches):
    """Return the concatenated outputs of one `transform` call per batch."""
    return np.vstack([preprocessor.transform(batch) for batch in batches])


def compute_batch_features(table, view, params, time_unit="s"):
    """Return the result of `gfp_signals` for the edges in `table`."""
    edges = table.T[SRC_COLUMN : AMOUNT_COLUMN + 1]
    return gfp_signals(*edges, view, "cpu", params, extra=table[:, EXTRA_COLUMN:], time_unit=time_unit)


def assert_outputs_close(actual, expected, params, ignored_suffixes=()):
    """Assert equal input columns and counts, and close statistics unless their names end in `ignored_suffixes`."""
    settings = GfpSettings.from_params(params)
    assert actual.shape == expected.shape
    exact = [*range(INPUT_COLUMN_COUNT), *(INPUT_COLUMN_COUNT + index for index in settings.count_column_indices)]
    np.testing.assert_array_equal(actual[:, exact], expected[:, exact])
    compared = [
        index for index, name in enumerate(settings.columns, INPUT_COLUMN_COUNT) if not name.endswith(ignored_suffixes)
    ]
    np.testing.assert_allclose(actual[:, compared], expected[:, compared], rtol=1e-6, atol=1e-5)
