"""Edge lists for tests, as (src, dst, time, amount), and the comparison of their GFP features."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from amlbase.features import GFP_COLUMNS, GfpSettings
from amlbase.ledger import HOUR
from amlbase.ledger.transactions import ROW_FIELDS, Transactions

START = 1_661_990_400  # the first timestamp: 1 September 2022, as in AMLworld
# Indices into the default GFP columns.
COUNT_COLUMNS = GfpSettings.from_params().count_column_indices
PATTERN_COLUMNS = slice(0, GFP_COLUMNS.index("src_out_fan"))
SCATTER_GATHER_COLUMNS = slice(GFP_COLUMNS.index("scatter_gather_2"), GFP_COLUMNS.index("temporal_cycle_2"))
CYCLE_COLUMNS = slice(SCATTER_GATHER_COLUMNS.stop, PATTERN_COLUMNS.stop)  # temporal and length-constrained
STATISTIC_COLUMNS = slice(PATTERN_COLUMNS.stop, len(GFP_COLUMNS))


def generate_random_graph(seed, row_count=None):
    """Return `row_count` edges that form every pattern, with ties, parallel edges, self-loops and out-of-order rows."""
    rng = np.random.default_rng(seed)
    row_count = row_count or int(rng.integers(20, 200))
    hour_count = rng.choice([12, 40, 100])
    # About two edges a day per vertex. In a much denser graph, brute force cannot enumerate the cycles.
    vertex_count = 4 + int(row_count * min(24 / hour_count, 1) / rng.uniform(2, 2.8))
    src, dst = rng.integers(0, vertex_count, (2, row_count))
    time = np.sort(rng.integers(0, hour_count, row_count)) * HOUR
    if seed % 2:  # a wide scatter-gather, which rarely occurs at random
        start = rng.integers(0, row_count - 8)
        src[start : start + 8] = [0, 0, 0, 0, 1, 2, 3, 4]
        dst[start : start + 8] = [1, 2, 3, 4, 5, 5, 5, 5]
    time += (rng.random(row_count) < rng.choice([0, 0.05, 1])) * rng.integers(0, 40, row_count) * HOUR
    amount = np.where(rng.random(row_count) < 0.3, 56.78, np.round(rng.lognormal(5, 4, row_count), 2))
    return src, dst, START + time, amount


def generate_disordered_stream(seed, row_count=60_000, day_count=6, ahead_fraction=0.001):
    """Return `row_count` edges with a hub, shuffled within half hours, so that Snap ML sorts its queue repeatedly.

    `ahead_fraction` of them is dated up to four days into the future.
    """
    rng = np.random.default_rng(seed)
    src, dst = (rng.random((2, row_count)) ** [[3], [1]] * row_count // 10).astype(int)
    time = np.arange(row_count) * day_count * 48 // row_count * 1_800 + rng.integers(0, 30, row_count) * 60
    time += (rng.random(row_count) < ahead_fraction) * rng.integers(0, 96, row_count) * HOUR
    return src, dst, START + time, rng.integers(1, 10_000, row_count).astype(float)


def generate_cycle(length):
    """Return one cycle of `length` edges, a minute apart."""
    vertices = np.arange(length)
    return vertices, np.roll(vertices, -1), START + 60 * vertices, np.ones(length)


def generate_clique(vertex_count):
    """Return one edge for each ordered pair of distinct vertices, a second apart."""
    src, dst = np.nonzero(1 - np.eye(vertex_count))
    return src, dst, START + np.arange(len(src)), np.ones(len(src))


def get_edges(transactions):
    """Return the edge list of `transactions`."""
    return transactions.src, transactions.dst, transactions.time, transactions.amount_received


def get_feature(features, name):
    """Return the column `name` of a matrix, or of one row, that ends with the default GFP columns."""
    return features[..., GFP_COLUMNS.index(name) - len(GFP_COLUMNS)]


def assert_same_features(actual, expected):
    """Assert that two matrices of the default GFP columns have equal counts, and agree to float32 precision."""
    np.testing.assert_array_equal(actual[:, COUNT_COLUMNS], expected[:, COUNT_COLUMNS])
    np.testing.assert_allclose(actual, expected, rtol=2e-6, atol=1e-6)


def to_transactions(src, dst, time, amount, formats=None):
    """Return the edges as transactions in one currency. `formats` holds 0 for "ach", the default, and 1 for "cash"."""
    zeros = np.zeros(len(src), np.int16)
    accounts = pa.array([f"1_{vertex}" for vertex in range(max(src.max(), dst.max()) + 1)])
    formats = zeros if formats is None else formats.astype(np.int16)
    endpoints = src.astype(np.int32), dst.astype(np.int32)
    return Transactions(*endpoints, time, amount, amount, zeros, zeros, formats, accounts, ("euro",), ("ach", "cash"))


def shuffle_rows(transactions, seed=0):
    """Return `transactions` in a random order, and that order."""
    order = np.random.default_rng(seed).permutation(len(transactions))
    return transactions.take(order), order


def scramble_future_rows(transactions, seed=0):
    """Return `transactions` with every field randomized after the median time, and the mask of the unchanged rows."""
    rng = np.random.default_rng(seed)
    is_unchanged = transactions.time <= np.median(transactions.time)
    fields = {}
    for name in ROW_FIELDS:
        values = getattr(transactions, name)
        fields[name] = np.where(is_unchanged, values, rng.permutation(values))
    fields["time"] = transactions.time + ~is_unchanged * rng.integers(0, 999, len(transactions))
    return replace(transactions, **fields), is_unchanged
