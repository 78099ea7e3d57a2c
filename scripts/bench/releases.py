"""This source tree against a checkout of another release, in alternating processes. It prints median times."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench.input_files import InputFiles, prepare_input_files
from bench.measure import REPEAT_COUNT, measure_command

WARM_UP_ROW_COUNT = 60_000
JOBS = ("families", "run", "predict", "predict-call", "best")
# Both scripts time a second call, so that the libraries and kernels are loaded.
FAMILIES_SCRIPT = """
import sys, timeit
from amlbase.features import gfp_signals
from amlbase.ledger import read_ledger
rows = read_ledger(sys.argv[1]).transactions
edges = rows.src, rows.dst, rows.time, rows.amount_received
params = {"lc-cycle": False, "vertex_stats": False}
print(timeit.repeat(lambda: gfp_signals(*edges, "published", "cpu", params), number=1, repeat=2)[-1])
"""
PREDICT_SCRIPT = """
import gc, sys, timeit, amlbase
call = lambda: amlbase.predict("run", sys.argv[1], history=sys.argv[2], device="cpu")
print(timeit.repeat(call, gc.enable, number=1, repeat=2)[-1])
"""


def split_last_percent(path: Path, directory: Path) -> tuple[Path, Path]:
    """Write the latest 1% of an AMLworld file's rows and the earlier ones, and return the two paths."""
    header, *lines = path.read_text().splitlines(keepends=True)
    lines.sort(key=lambda line: line.partition(",")[0])
    input_start = len(lines) * 99 // 100
    (directory / "input.csv").write_text("".join([header, *lines[input_start:]]))
    (directory / "history.csv").write_text("".join([header, *lines[:input_start]]))
    return directory / "input.csv", directory / "history.csv"


def create_jobs(
    checkout: Path, directory: Path, files: InputFiles, predict_paths: tuple[Path, Path]
) -> dict[str, Callable[[], float]]:
    """Return, by name, a function that runs a job with the source of `checkout`. Predicting needs `run` first."""
    directory.mkdir()
    environment = {"PYTHONPATH": str(checkout.resolve() / "src")}

    def time_command(output_name: str, *arguments: str) -> float:
        for name in ("store", output_name):
            shutil.rmtree(directory / name, ignore_errors=True)
        (directory / "alerts.csv").unlink(missing_ok=True)
        return measure_command(directory, *arguments, "device=cpu", **environment).seconds

    def time_script(script: str, *paths: Path) -> float:
        command = [sys.executable, "-W", "ignore", "-c", script, *paths]
        return float(subprocess.check_output(command, cwd=directory, env=os.environ | environment))

    input_path, history_path = predict_paths
    predict = "predict", "out=run", f"input={input_path}", f"history={history_path}", "to=alerts.csv"
    return {
        "families": lambda: time_script(FAMILIES_SCRIPT, files.transactions_path),
        "run": lambda: time_command("run", "run", *files.overrides, "out=run"),
        "predict": lambda: time_command("store", *predict),
        "predict-call": lambda: time_script(PREDICT_SCRIPT, *predict_paths),
        "best": lambda: time_command("best", "run", *files.overrides, "experiment=best", "seed=42", "out=best"),
    }


def compare_checkouts(baseline: Path, source: int | Path, job_names: list[str], repeat_count: int) -> list[str]:
    """Return one line per job, for a demo dataset of `source` rows or the AMLworld file at `source`."""
    lines = []
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        files = prepare_input_files(directory, source)
        predict_paths = split_last_percent(files.transactions_path, directory)
        baseline_jobs = create_jobs(baseline, directory / "baseline", files, predict_paths)
        current_jobs = create_jobs(Path(__file__).parents[2], directory / "current", files, predict_paths)
        for job in job_names:
            times = [(baseline_jobs[job](), current_jobs[job]()) for _ in range(repeat_count)]
            baseline_seconds, seconds = map(median, zip(*times, strict=True))
            pairs = ", ".join(f"{first:.2f} and {second:.2f}" for first, second in times)
            lines.append(
                f"{job:13}{baseline_seconds:7.2f} s{seconds:7.2f} s{baseline_seconds / seconds:6.2f} × ({pairs})"
            )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path, help="a checkout, as from `git worktree add`")
    parser.add_argument("file", type=Path, help="an AMLworld transactions file")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    options = parser.parse_args()
    compare_checkouts(options.baseline, WARM_UP_ROW_COUNT, options.jobs, repeat_count=1)  # fills the kernel caches
    print(*compare_checkouts(options.baseline, options.file.resolve(), options.jobs, REPEAT_COUNT), sep="\n")


if __name__ == "__main__":
    main()
