"""The input files of the benchmarks: generated demo datasets and AMLworld's files."""

import argparse
from pathlib import Path
from typing import NamedTuple

from bench.measure import measure_command

DEMO_SEED = 7


class InputFiles(NamedTuple):
    """A transactions file and its patterns file. `split` is the split method, or None for the default."""

    transactions_path: Path
    patterns_path: Path
    split: str | None = None

    @property
    def overrides(self) -> list[str]:
        """The command-line arguments that select these files."""
        overrides = ["dataset=file", f"dataset.path={self.transactions_path}", f"dataset.patterns={self.patterns_path}"]
        return [*overrides, f"split={self.split}"] if self.split else overrides


def get_demo_files(directory: Path, row_count: int, seed: int = DEMO_SEED) -> InputFiles:
    """Return the paths that `amlbase synth` writes in `directory`."""
    prefix = f"Stand-in-{row_count}-{seed}"
    return InputFiles(directory / f"{prefix}_Trans.csv", directory / f"{prefix}_Patterns.txt")


def generate_demo_files(directory: Path, row_count: int, seed: int = DEMO_SEED) -> InputFiles:
    """Write a demo dataset to `directory`, and return its paths."""
    measure_command(directory, "synth", f"rows={row_count}", f"seed={seed}", "out=.")
    return get_demo_files(directory, row_count, seed)


def parse_sources(parser: argparse.ArgumentParser) -> tuple[list[int | Path], argparse.Namespace]:
    """Add --rows and --real to `parser`, and return their values for `prepare_input_files` and all parsed options."""
    parser.add_argument("--rows", type=int, nargs="*", default=[50_000], help="the sizes of the demo datasets")
    parser.add_argument("--real", type=Path, nargs="*", default=[], help="AMLworld transactions files")
    options = parser.parse_args()
    return [*options.rows, *map(Path.resolve, options.real)], options


def prepare_input_files(directory: Path, source: int | Path) -> InputFiles:
    """Return a new demo dataset of `source` rows, or the AMLworld `*_Trans.csv` at `source` with its patterns."""
    if isinstance(source, int):
        return generate_demo_files(directory, source)
    return InputFiles(source, Path(str(source).replace("Trans.csv", "Patterns.txt")), split="time")
