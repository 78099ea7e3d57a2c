"""How the time and peak memory of `run` grow with the number of rows."""

import argparse
import tempfile
from pathlib import Path

from bench.input_files import DEMO_SEED, generate_demo_files
from bench.measure import HI_SMALL_ROWS, ResourceUsage, measure_command

WARM_UP_ROW_COUNT = 20_000


def measure_run(row_count: int, seed: int, overrides: list[str]) -> ResourceUsage:
    """Return the usage of one run, from file to report, on a demo dataset of this size and seed."""
    with tempfile.TemporaryDirectory() as directory:
        files = generate_demo_files(Path(directory), row_count, seed)
        return measure_command(Path(directory), "run", *files.overrides, "device=cpu", *overrides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="keys of `run`, such as experiment=best")
    parser.add_argument("--rows", type=int, nargs="+", default=[HI_SMALL_ROWS, 10 * HI_SMALL_ROWS])
    parser.add_argument("--seed", type=int, default=DEMO_SEED, help="the seed of the demo dataset")
    options = parser.parse_args()
    measure_run(WARM_UP_ROW_COUNT, options.seed, options.overrides)  # fills the kernel cache
    first_seconds = None
    for row_count in options.rows:
        usage = measure_run(row_count, options.seed, options.overrides)
        first_seconds = first_seconds or usage.seconds
        print(f"{row_count:>12,} rows: {usage}; {usage.seconds / first_seconds:.1f} × the first", flush=True)


if __name__ == "__main__":
    main()
