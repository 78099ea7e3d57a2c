"""amlbase's GraphFeaturePreprocessor compared with Snap ML's, per call on a full window. It fails if they differ."""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import snapml

from amlbase.core.backend import count_usable_cores
from amlbase.features import GraphFeaturePreprocessor, gfp_signals
from amlbase.ledger import DAY
from amlbase.ledger.synth import generate_demo_ledger
from bench.input_files import DEMO_SEED
from bench.measure import time_call
from support.snap_ml import assert_matches_snap_ml, to_snap_ml_params

BATCH_SIZE = 128
INPUT_COLUMN_COUNT = 5
EDGE_ID, SOURCE, TARGET, TIMESTAMP, AMOUNT = range(INPUT_COLUMN_COUNT)
REPEAT_COUNT = 3
REPLAY_COUNT = 10
REPLAY_SECONDS = 5 * DAY
MEASUREMENTS = ["baseline", "defaults", "file", "one-call", "long"]


def generate_tables(row_count: int, seed: int) -> dict[str, np.ndarray]:
    """Return a demo dataset as Snap ML's (row_count, 5) input, in "file" order and in "time" order."""
    rows = generate_demo_ledger(row_count, seed=seed).transactions
    table = np.column_stack([np.arange(len(rows)), rows.src, rows.dst, rows.time, rows.amount_received])
    return {"file": table, "time": table[np.argsort(rows.time, kind="stable")]}


def time_batches(preprocessor: Any, table: np.ndarray, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Transform `table` in batches, and return the seconds of each call and the features of all rows."""
    durations = []
    outputs = []
    for start_row in range(0, len(table), batch_size):
        batch = table[start_row : start_row + batch_size]
        start_time = time.perf_counter()
        outputs.append(preprocessor.transform(batch))
        durations.append(time.perf_counter() - start_time)
    return np.array(durations), np.vstack(outputs)[:, INPUT_COLUMN_COUNT:]


def format_speed(durations: np.ndarray, row_count: int) -> str:
    """Return the throughput and the 99th percentile of the latency of calls that took `durations` seconds."""
    return f"{row_count / durations.sum():9,.0f} rows/s, p99 {1e3 * np.quantile(durations, 0.99):6.2f} ms"


def compare_with_snap_ml(title: str, table: np.ndarray, params: dict, row_counts: dict[int, int]) -> None:
    """Fill both windows with the first half of `table`. Then time the next `row_counts[batch_size]` rows per size."""
    preprocessor = GraphFeaturePreprocessor()
    snap_ml_preprocessor = snapml.GraphFeaturePreprocessor()
    preprocessor.transform(table[:BATCH_SIZE], batch_size=1)  # loads the kernels
    next_row = len(table) // 2
    for implementation in (preprocessor, snap_ml_preprocessor):
        implementation.set_params(params | {"num_threads": count_usable_cores()})
        for start_row in range(0, next_row, BATCH_SIZE):
            implementation.partial_fit(table[start_row : min(start_row + BATCH_SIZE, next_row)])
    for batch_size, row_count in row_counts.items():
        segment = table[next_row : next_row + row_count]
        next_row += row_count
        durations, actual = time_batches(preprocessor, segment, batch_size)
        snap_ml_durations, expected = time_batches(snap_ml_preprocessor, segment, batch_size)
        assert_matches_snap_ml(actual, expected, preprocessor.get_params())
        speedup = snap_ml_durations.sum() / durations.sum()
        print(
            f"{title:30}{batch_size:4} per call: amlbase {format_speed(durations, len(segment))}; "
            f"Snap ML {format_speed(snap_ml_durations, len(segment))}; {speedup:5.1f} ×",
            flush=True,
        )


def report_single_call(tables: dict[str, np.ndarray], params: dict) -> None:
    """Print the time of one `fit_transform` of a whole table, and that of `gfp_signals` on the same rows."""
    for view, order in (("published", "file"), ("published", "time"), ("past", "time")):
        table = tables[order]
        preprocessor = GraphFeaturePreprocessor(view=view, device="cpu", **params)
        seconds = time_call(partial(preprocessor.fit_transform, table, batch_size=BATCH_SIZE), REPEAT_COUNT)[0]
        columns = [np.ascontiguousarray(table[:, column], np.int64) for column in (SOURCE, TARGET, TIMESTAMP)]
        batch_seconds = time_call(partial(gfp_signals, *columns, table[:, AMOUNT].copy(), view, "cpu"), REPEAT_COUNT)[0]
        print(
            f"one call, {view}, {order} order: {seconds:.2f} s; gfp_signals {batch_seconds:.2f} s; "
            f"{seconds / batch_seconds:.2f} ×"
        )


def report_long_stream(table: np.ndarray, params: dict, view: str) -> None:
    """Replay the start of `table` with ever later timestamps, and print the time per row and the process's memory."""
    preprocessor = GraphFeaturePreprocessor(view=view, **params)
    id_offset = len(table)
    table = table[table[:, TIMESTAMP] < table[0, TIMESTAMP] + REPLAY_SECONDS]  # a copy
    preprocessor.transform(table[:BATCH_SIZE])  # loads the kernels
    preprocessor.set_params()  # clears the graph
    for replay in range(1, REPLAY_COUNT + 1):
        start_time = time.perf_counter()
        for start_row in range(0, len(table), BATCH_SIZE):
            preprocessor.transform(table[start_row : start_row + BATCH_SIZE])
        microseconds = 1e6 * (time.perf_counter() - start_time) / len(table)
        if replay in (1, 2, REPLAY_COUNT):
            resident_mb = psutil.Process().memory_info().rss / 1e6
            usage = f"{microseconds:.2f} µs per row, {resident_mb:,.0f} MB resident"
            print(f"{view}, {replay * len(table):,} rows: {usage}", flush=True)
        table[:, EDGE_ID] += id_offset
        table[:, TIMESTAMP] += REPLAY_SECONDS
    report_save_and_load(preprocessor, table[:1])


def report_save_and_load(preprocessor: GraphFeaturePreprocessor, next_rows: np.ndarray) -> None:
    """Print the time to save the state, and the time to load it and transform `next_rows`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "state.npz"
        save_seconds, _ = time_call(lambda: preprocessor.save(path))
        load_seconds, _ = time_call(lambda: GraphFeaturePreprocessor.load(path).transform(next_rows))
        print(f"  {path.stat().st_size / 1e6:.0f} MB saved in {save_seconds:.2f} s; resumed in {load_seconds:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--seed", type=int, default=DEMO_SEED)
    parser.add_argument(
        "--timed-rows", type=int, default=500_000, help="enough to include a rebuild of amlbase's index"
    )
    parser.add_argument("--measurements", nargs="+", default=MEASUREMENTS, choices=MEASUREMENTS)
    options = parser.parse_args()
    tables = generate_tables(options.rows, options.seed)
    baseline_params = to_snap_ml_params({"num_threads": count_usable_cores()})
    row_counts = {BATCH_SIZE: options.timed_rows}
    if "baseline" in options.measurements:
        single_row_counts = {1: options.timed_rows // 10}
        compare_with_snap_ml("baseline, time order", tables["time"], baseline_params, row_counts | single_row_counts)
    if "defaults" in options.measurements:
        compare_with_snap_ml("Snap ML defaults, time order", tables["time"], {}, row_counts)
        compare_with_snap_ml("Snap ML defaults, file order", tables["file"], {}, row_counts)
    if "file" in options.measurements:
        compare_with_snap_ml("baseline, file order", tables["file"], baseline_params, row_counts)
    if "one-call" in options.measurements:
        report_single_call(tables, baseline_params)
    if "long" in options.measurements:
        for view in ("published", "past"):
            report_long_stream(tables["time"], baseline_params, view)


if __name__ == "__main__":
    main()
