"""The features on a GPU: agreement with the CPU, the startup time of a second process, and speed."""

import argparse
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numba.core import event

from amlbase.core.backend import get_backend
from amlbase.features import GfpSettings, gfp_signals
from amlbase.features.encoding import Encoding
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext
from amlbase.ledger import Transactions
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.train.stages.gpu_check import CHECK_ROW_COUNT, compare_with_cpu
from bench.input_files import DEMO_SEED
from bench.measure import HI_SMALL_ROWS, time_call

SETTINGS = GfpSettings.from_params()
ENCODING_ROW_COUNT = 100_000
TIMED_FAMILIES = (("gfp", "past"), ("gfp", "published"), ("raw", "past"), ("history", "past"), ("habits", "past"))


def prepare_family_call(family_name: str, view: str, transactions: Transactions, device: str) -> Callable[[], None]:
    """Return a function that computes a feature family and waits for the device, without copying it to the host."""
    encoding = Encoding.from_training_rows(transactions.take(slice(ENCODING_ROW_COUNT)))
    family = FAMILY_FACTORIES[family_name](FeatureContext(view, encoding, SETTINGS, device=device))

    def compute_family() -> None:
        values = family.compute(transactions)
        if isinstance(values, Iterator):
            deque(values, maxlen=0)  # exhausts the iterator
        get_backend(device).xp.zeros(1).tolist()  # synchronizes with a GPU

    return compute_family


def report_startup() -> None:
    """Print the time of this process's first call. Exit with an error unless `agreement` has cached its kernels."""
    rows = generate_demo_ledger(CHECK_ROW_COUNT).transactions
    with event.install_recorder("numba:compile") as compilations:
        seconds, _ = time_call(partial(gfp_signals, rows.src, rows.dst, rows.time, rows.amount_received, device="cuda"))
    if compilations.buffer:
        raise SystemExit("A second process compiled kernels again")
    print(f"{seconds:.2f} s for the first call, without compilation")


def report_speed(row_count: int) -> None:
    """Assert that both devices compute the same GFP counts, and print the time of each family on both."""
    rows = generate_demo_ledger(row_count, seed=DEMO_SEED).transactions
    edges = rows.src, rows.dst, rows.time, rows.amount_received
    for view in ("past", "published"):
        actual = gfp_signals(*edges, view, "cuda")[:, SETTINGS.count_column_indices]
        expected = gfp_signals(*edges, view, "cpu")[:, SETTINGS.count_column_indices]
        np.testing.assert_array_equal(actual, expected)
    for name, view in TIMED_FAMILIES:
        gpu_seconds, _ = time_call(prepare_family_call(name, view, rows, "cuda"), repeat_count=3)
        cpu_seconds, _ = time_call(prepare_family_call(name, view, rows, "cpu"), repeat_count=2)
        print(f"{name}, view={view}, {row_count:,} rows: GPU {gpu_seconds:.3f} s, CPU {cpu_seconds:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["agreement", "startup", "speed"], nargs="?", default="speed")
    parser.add_argument("--rows", type=int, default=HI_SMALL_ROWS, help="the size of the demo dataset, for `speed`")
    options = parser.parse_args()
    if options.measurement == "agreement":
        print(*compare_with_cpu("cuda"), sep="\n")
    elif options.measurement == "startup":
        report_startup()
    else:
        report_speed(options.rows)


if __name__ == "__main__":
    main()
