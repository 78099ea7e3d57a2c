"""The time and peak memory of each command as a new process, with the compiled kernels cached."""

import argparse
import tempfile
from pathlib import Path

from bench.input_files import InputFiles, parse_sources, prepare_input_files
from bench.measure import HI_SMALL_ROWS, measure_command


def create_commands(files: InputFiles, row_count: int, device: str) -> dict[str, list[str]]:
    """Return the arguments of each command by name. They must run in this order. `synth` writes `row_count` rows."""
    device_override = f"device={device}"
    overrides = [*files.overrides, device_override]
    return {
        "--help": ["--help"],
        "doctor": ["doctor", device_override],
        "synth": ["synth", f"rows={row_count}"],
        "features": ["features", *overrides, "store=features"],
        "run": ["run", *overrides, "out=run"],
        "run again": ["run", *overrides, "out=run"],
        "train, one more seed": ["train", *overrides, "model=xgboost", "seed=1"],
        "export": ["export", *overrides, "out=export"],
        "score": ["score", "out=export"],
        "compare": ["compare", "results=run", "baseline=XGBoost+GFP"],
        "sampling": ["sampling", "out=run"],
        "cases": ["cases", "out=run"],
        "tune, 3 trials": ["tune", *overrides, "model=xgboost", "trials=3"],
        "predict, 10 models": ["predict", "out=run", f"input={files.transactions_path}", device_override],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    sources, options = parse_sources(parser)
    for source in sources:
        with tempfile.TemporaryDirectory() as directory:
            files = prepare_input_files(Path(directory), source)
            row_count = source if isinstance(source, int) else HI_SMALL_ROWS
            print(files.transactions_path.name)
            for name, arguments in create_commands(files, row_count, options.device).items():
                print(f"  {name:22}{measure_command(Path(directory), *arguments)}", flush=True)


if __name__ == "__main__":
    main()
