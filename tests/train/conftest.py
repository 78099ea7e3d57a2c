from dataclasses import dataclass
from pathlib import Path

import pytest

from support.commands import FOUR_MODELS, get_file_overrides, run_command
from support.ledgers import write_demo_files


@dataclass(frozen=True)
class DemoFiles:
    transactions: Path
    patterns: Path
    overrides: list[str]  # select these files


@dataclass(frozen=True)
class CompletedRun:
    out: Path
    store: Path
    overrides: list[str]  # of the dataset, the models and the seeds
    data_overrides: list[str]


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def demo_files(tmp_path_factory):
    transactions, patterns = write_demo_files(tmp_path_factory.mktemp("data"), 12_000)
    return DemoFiles(transactions, patterns, get_file_overrides(transactions, patterns))


@pytest.fixture(scope="session")
def completed_run(demo_files, tmp_path_factory):
    """Four models with two seeds each, exported and scored. A test copies the directories before it changes them."""
    directory = tmp_path_factory.mktemp("completed_run")
    overrides = [*demo_files.overrides, FOUR_MODELS, "seeds=[42,123]"]
    run_command("run", *overrides, f"store={directory / 'store'}", f"out={directory / 'out'}")
    return CompletedRun(directory / "out", directory / "store", overrides, demo_files.overrides)
