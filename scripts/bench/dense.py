"""The GFP features on graphs with too many cycles to count: the time, and the rate of rows with a truncated count.

It first times a sparse random graph of increasing size, with the windows of `time_scale=auto`.
"""

import argparse
import time
from functools import partial

import numpy as np

from amlbase import AmlbaseError
from amlbase.features import GFP_COLUMNS, gfp_signals
from bench.measure import time_call
from support.dense_graphs import SHAPES, generate_sparse_graph

PATTERN_COLUMN_COUNT = GFP_COLUMNS.index("src_out_fan")
SPARSE_ROW_COUNTS = (20_000, 60_000, 200_000)
REPEAT_COUNT = 3


def find_truncated_rows(features: np.ndarray) -> np.ndarray:
    """Return a mask of the rows in which a pattern search exceeded its work limit."""
    return (features[:, :PATTERN_COLUMN_COUNT] < 0).any(axis=1)


def try_published_view(edges: tuple) -> bool:
    """Return whether the published view, which never truncates a count, finishes within its work limit."""
    try:
        gfp_signals(*edges, view="published", device="cpu")
    except AmlbaseError:
        return False
    return True


def report_sparse_graph(row_count: int) -> None:
    """Print the past view's wall-clock and CPU time on a sparse graph, and the number of truncated rows."""
    edges, params = generate_sparse_graph(row_count)
    start_time = time.process_time()
    seconds, features = time_call(partial(gfp_signals, *edges, device="cpu", params=params), REPEAT_COUNT)
    cpu_seconds = (time.process_time() - start_time) / REPEAT_COUNT
    print(
        f"sparse     {row_count:,} rows: past {seconds:.2f} s, {cpu_seconds:.2f} CPU s, "
        f"{find_truncated_rows(features).sum()} rows truncated"
    )


def report_dense_graph(name: str, edges: tuple) -> None:
    """Print the time and the outcome of both views."""
    past_seconds, features = time_call(partial(gfp_signals, *edges, device="cpu"))
    published_seconds, is_complete = time_call(partial(try_published_view, edges))
    print(
        f"{name:10} past {past_seconds:.1f} s, {find_truncated_rows(features).mean():.0%} of rows truncated; "
        f"published {'finishes' if is_complete else 'stops'} after {published_seconds:.1f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="?", choices=["all", "sparse"], default="all")
    options = parser.parse_args()
    gfp_signals(*SHAPES["dense"](0.2), device="cpu")  # loads the kernels
    for row_count in SPARSE_ROW_COUNTS:
        report_sparse_graph(row_count)
    if options.graphs == "all":
        for name, generate_edges in SHAPES.items():
            report_dense_graph(name, generate_edges())


if __name__ == "__main__":
    main()
