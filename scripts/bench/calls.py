"""The time of each Python call, in a process that has already imported the libraries and loaded the kernels."""

import argparse
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path

import pandas as pd

import amlbase
from bench.input_files import InputFiles, parse_sources, prepare_input_files
from bench.measure import time_call

WARM_UP_ROW_COUNT = 10_000


def create_calls(files: InputFiles) -> dict[str, Callable]:
    """Return the calls by name. They must run in this order, since each reuses what the earlier ones stored."""
    path = files.transactions_path
    frame = pd.read_csv(path)
    data = amlbase.load(path, patterns=str(files.patterns_path), split="time", device="cpu")
    return {
        "load, a path": lambda: amlbase.load(path, device="cpu"),
        "load, a DataFrame": lambda: amlbase.load(frame, device="cpu"),
        "to_frame, with the features": data.to_frame,
        "to_frame again": data.to_frame,
        "to_pyg": data.to_pyg,
        "run": lambda: amlbase.run(data, out="run"),
        "run again": lambda: amlbase.run(data, out="run"),
        "predict, a DataFrame": lambda: amlbase.predict("run", frame, device="cpu"),
        "predict, the last 1% with history": lambda: predict_latest_rows(frame),
        "compare": lambda: amlbase.compare("run", baseline="XGBoost+GFP"),
    }


def predict_latest_rows(frame: pd.DataFrame) -> None:
    """Score the last 1% of the rows, with the earlier rows as their history."""
    is_latest = frame.Timestamp >= frame.Timestamp.iloc[len(frame) * 99 // 100]
    amlbase.predict("run", frame[is_latest], history=frame[~is_latest], device="cpu")


def time_calls(source: int | Path) -> dict[str, float]:
    """Return the seconds of each call by name, starting from an empty store."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        calls = create_calls(prepare_input_files(Path(directory), source))
        return {name: time_call(call)[0] for name, call in calls.items()}


def main() -> None:
    sources, _ = parse_sources(argparse.ArgumentParser(description=__doc__))
    time_calls(WARM_UP_ROW_COUNT)
    for source in sources:
        print(source)
        for name, seconds in time_calls(source).items():
            print(f"  {name:36}{seconds:6.2f} s", flush=True)


if __name__ == "__main__":
    main()
