"""Edge lists, as (src, dst, time, amount), that stress the cycle searches. Tests and benchmarks share them."""

from functools import partial
from types import SimpleNamespace

import numpy as np

from amlbase.features.gfp_settings import complete_params
from amlbase.features.time_scale import estimate_time_scale
from amlbase.ledger import DAY


def generate_uniform_graph(row_count, scale=1):
    """Return `row_count` uniformly random edges among 1,000 accounts over five days. `scale` multiplies both counts."""
    rng = np.random.default_rng(0)
    row_count = int(row_count * scale)
    src, dst = rng.integers(0, int(1_000 * scale), (2, row_count))
    return _add_times_and_amounts(rng, src, dst, rng.integers(0, 5, row_count))


def generate_daily_clique(scale=1):
    """Return twelve accounts that pay one another on each of ten days, among `20_000 * scale` sparse edges."""
    rng = np.random.default_rng(0)
    row_count = int(20_000 * scale)
    clique = np.array([(src, dst, day) for src in range(12) for dst in range(12) if src != dst for day in range(10)])
    background = rng.integers([12, 12, 0], [row_count, row_count, 10], (row_count, 3))
    return _add_times_and_amounts(rng, *np.vstack([clique, background]).T)


def generate_exchange_graph(scale=1):
    """Return `20_000 * scale` edges over five days, of which 90% have one of three exchanges as an endpoint."""
    rng = np.random.default_rng(0)
    row_count = int(20_000 * scale)
    endpoints = rng.integers(3, row_count // 10, (2, row_count))
    exchange_rows = np.flatnonzero(rng.random(row_count) < 0.9)
    exchanges = rng.integers(0, 3, len(exchange_rows))
    endpoints[rng.integers(0, 2, len(exchange_rows)), exchange_rows] = exchanges
    return _add_times_and_amounts(rng, *endpoints, rng.integers(0, 5, row_count))


def generate_sparse_graph(row_count):
    """Return ten rows per account over ten days, and the GFP parameters of `time_scale=auto` for the first 60%."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(0, row_count // 10, (2, row_count))
    edges = _add_times_and_amounts(rng, src, dst, rng.integers(0, 10, row_count))
    src, dst, time, _ = (column[: row_count * 6 // 10] for column in edges)
    time_scale = estimate_time_scale(SimpleNamespace(src=src, dst=dst, time=time))
    return edges, complete_params(time_scale=time_scale)


def _add_times_and_amounts(rng, src, dst, day):
    """Return the edges in time order, each with a random time within its `day` and a random amount."""
    time = day * DAY + rng.integers(0, DAY, len(src))
    order = time.argsort()
    return src[order], dst[order], time[order], rng.integers(1, 10_000, len(src)).astype(float)


# Each generator takes an optional scale.
SHAPES = {
    "dense": partial(generate_uniform_graph, 20_000),
    "denser": partial(generate_uniform_graph, 200_000),
    "clique": generate_daily_clique,
    "exchanges": generate_exchange_graph,
}
