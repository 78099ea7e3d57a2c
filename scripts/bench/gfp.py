"""`gfp_signals` compared with Snap ML, with the same input and thread count. It fails if their features differ."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.csv

from amlbase.core.backend import count_usable_cores
from amlbase.features import gfp_signals
from amlbase.features.gfp_settings import PATTERN_FAMILIES
from amlbase.ledger import Transactions, read_ledger
from bench.input_files import DEMO_SEED, generate_demo_files
from bench.measure import HI_SMALL_ROWS, REPEAT_COUNT, measure_command, time_call
from support.snap_ml import assert_matches_snap_ml, compute_snap_ml_features

FAMILY_SWITCHES = (*PATTERN_FAMILIES, "vertex_stats")
STARTUP_ROW_COUNT = 5_000


def compare_with_snap_ml(title: str, edges: list[np.ndarray], params: dict, include_past_view: bool = False) -> float:
    """Print the times of both implementations for the edges (src, dst, time, amount), and return Snap ML's seconds."""
    params = params | {"num_threads": count_usable_cores()}
    compute_features = partial(gfp_signals, *edges, device="cpu", params=params)
    durations = [time_call(partial(compute_features, view="published"))[0] for _ in range(REPEAT_COUNT)]
    snap_ml_seconds, expected = time_call(partial(compute_snap_ml_features, *edges, params))
    assert_matches_snap_ml(compute_features(view="published"), expected, params)
    print(
        f"  {title:28}amlbase {median(durations):7.3f} s   Snap ML {snap_ml_seconds:8.2f} s   "
        f"{snap_ml_seconds / median(durations):6.1f} ×   slowest of {REPEAT_COUNT} calls {max(durations):.3f} s",
        flush=True,
    )
    if include_past_view:
        seconds, _ = time_call(partial(compute_features, view="past"), REPEAT_COUNT)
        print(f"  {'past':28}amlbase {seconds:7.3f} s   {'':18}   {snap_ml_seconds / seconds:6.1f} ×", flush=True)
    return snap_ml_seconds


def report_reading(path: Path) -> Transactions:
    """Print the time of `read_ledger` and of pyarrow's parser alone, and return the transactions."""
    read_seconds, ledger = time_call(partial(read_ledger, path), REPEAT_COUNT)
    parse_seconds = time_call(partial(pyarrow.csv.read_csv, path), REPEAT_COUNT)[0]
    print(f"  read_ledger {read_seconds:.3f} s, pyarrow {parse_seconds:.3f} s: {read_seconds / parse_seconds:.1f} ×")
    return ledger.transactions


def report_file(path: Path, orders: list[str], include_families: bool = False) -> None:
    """Print the comparisons for a transactions file in each row order, optionally also for each family alone."""
    print(path.name)
    transactions = report_reading(path)
    for order in orders:
        rows = transactions if order == "file" else transactions.take(np.argsort(transactions.time, kind="stable"))
        edges = [rows.src, rows.dst, rows.time, rows.amount_received]
        snap_ml_seconds = compare_with_snap_ml(
            f"published, {order} order", edges, {}, include_past_view=order == "time"
        )
        with tempfile.TemporaryDirectory() as directory:
            overrides = "dataset=file", f"dataset.path={path}", f"split={order}", "view=published", "device=cpu"
            usage = measure_command(Path(directory), "features", *overrides)
        speedup = snap_ml_seconds / usage.seconds
        print(f"    amlbase features, CSV to Parquet: {usage}; {speedup:.1f} × Snap ML's call", flush=True)
        if include_families:
            for family in FAMILY_SWITCHES:
                compare_with_snap_ml(f"  {family} alone", edges, {name: name == family for name in FAMILY_SWITCHES})


def report_startup(directory: Path, seed: int) -> None:
    """Print the usage of `amlbase features` on a small file, with an empty kernel cache and then with a filled one."""
    files = generate_demo_files(directory, STARTUP_ROW_COUNT, seed)
    for name in ("first", "later"):
        arguments = "features", *files.overrides, f"store={name}", f"out={name}"
        usage = measure_command(directory, *arguments, NUMBA_CACHE_DIR=str(directory))
        print(f"{name} start, {STARTUP_ROW_COUNT:,} rows: {usage}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[50_000, 500_000, HI_SMALL_ROWS])
    parser.add_argument("--seed", type=int, default=DEMO_SEED)
    parser.add_argument("--orders", nargs="+", default=["file", "time"], help="Snap ML is slowest in time order")
    parser.add_argument("--families-at", type=int, default=500_000, help="the row count at which each family is timed")
    parser.add_argument("--real", type=Path, nargs="*", default=[], help="transactions files")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        report_startup(Path(directory), options.seed)
        for path in options.real:
            report_file(path.resolve(), options.orders)
        for row_count in options.rows:
            files = generate_demo_files(Path(directory), row_count, options.seed)
            report_file(files.transactions_path, options.orders, include_families=row_count == options.families_at)


if __name__ == "__main__":
    main()
