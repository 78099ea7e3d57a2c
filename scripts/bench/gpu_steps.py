"""The steps of scripts/gpu, by group."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bench.input_files import DEMO_SEED, InputFiles, get_demo_files

TEST_DIRECTORY = Path(__file__).parents[2] / "tests"
CLI_MODULE = "amlbase.train.cli"
CLI_REQUIREMENTS = ("hydra", "lightgbm", "xgboost", "msgspec", "matplotlib")
NETWORK_REQUIREMENTS = ("torch", "torch_geometric", "msgspec")
TEST_REQUIREMENTS = ("pytest", "hypothesis")
NETWORK_NAMES = ("PNA", "FraudGT", "GCPAL", "Multi-GIN+EU", "MEGA-PNA")
HI_SMALL_JOBS = ("view=published", "view=past", "experiment=paper coreset=auto", "experiment=best seeds=[42]")


class Step(NamedTuple):
    """One process, `python -m module *arguments`. It is skipped unless all `required_modules` are installed."""

    name: str
    module: str
    arguments: Sequence[str]
    required_modules: Sequence[str] = ()


def create_gfp_steps(row_count: int) -> list[Step]:
    """Return the checks and timings of the features, which need neither Hydra nor a model library."""
    return [
        Step("agreement with the CPU", "bench.gfp_on_gpu", ["agreement"]),
        Step("a second process", "bench.gfp_on_gpu", ["startup"]),
        Step("GFP and history features", "bench.gfp_on_gpu", ["speed", "--rows", str(row_count)]),
    ]


def create_test_steps() -> list[Step]:
    """Return the pytest runs of the tests that need a real GPU."""
    options = ["-m", "gpu", "-q", "-rs", "--skip-missing", "--disable-warnings"]
    kernel_tests = [str(TEST_DIRECTORY / name) for name in ("core", "features", "models")]
    return [
        Step("kernel tests", "pytest", [*options, *kernel_tests], TEST_REQUIREMENTS),
        Step("job tests", "pytest", [*options, str(TEST_DIRECTORY / "train")], TEST_REQUIREMENTS + CLI_REQUIREMENTS),
    ]


def create_network_steps(row_count: int) -> list[Step]:
    """Return the timings of building the graphs, of the neighbor loader, and of training one seed of each network."""
    options = ["--device", "cuda", "--rows", str(row_count)]
    arguments_by_name = {"graphs": ["graphs", *options], "the neighbor loader": ["loader", *options]}
    arguments_by_name |= {f"one seed of {name}": ["scale", *options, "--models", name] for name in NETWORK_NAMES}
    return [
        Step(name, "bench.networks", arguments, NETWORK_REQUIREMENTS) for name, arguments in arguments_by_name.items()
    ]


def create_demo_steps(row_count: int) -> list[Step]:
    """Return a step that generates a demo dataset, followed by the jobs on it."""
    generation = _create_command_step("generate the files", "synth", f"rows={row_count}", f"seed={DEMO_SEED}", "out=.")
    return [generation, *create_job_steps(get_demo_files(Path(), row_count), output_name="demo")]


def create_job_steps(files: InputFiles, output_name: str) -> list[Step]:
    """Return `run`, `predict`, `backtest` and two experiments on `files`, writing to `output_name` and beside it."""
    run = ["run", "device=cuda", *files.overrides]
    predict = ["predict", "device=cuda", f"input={files.transactions_path}"]
    steps = [
        _create_command_step("run", *run, f"out={output_name}"),
        _create_command_step("run another seed from the cached matrix", *run, "seeds=[1]", f"out={output_name}-again"),
        _create_command_step("predict", *predict, f"out={output_name}"),
    ]
    delays = "scoring_delay=1h", "label_delay=1d", "seeds=[42]", f"out={output_name}-backtest"
    steps.append(_create_command_step("backtest with both delays", "backtest", *run[1:], "fold_count=2", *delays))
    for experiment in ("release", "best"):
        overrides = f"experiment={experiment}", "seeds=[42]", f"out={output_name}-{experiment}"
        steps.append(_create_command_step(f"experiment={experiment}, one seed", *run, *overrides))
    return steps


def create_hi_small_steps(data_directory: Path, coreset_directory: Path | None) -> list[Step]:
    """Return the runs on the full HI-Small, each with its own store. Without `coreset_directory` a coreset is drawn."""
    coreset = coreset_directory.resolve() if coreset_directory else "draw"
    run = ["run", "device=cuda", "dataset=hi_small", f"data_dir={data_directory.resolve()}", f"coreset={coreset}"]
    return [
        _create_command_step(overrides, *run, *overrides.split(), f"store=hi-small-{index}")
        for index, overrides in enumerate(HI_SMALL_JOBS)
    ]


def _create_command_step(name: str, *arguments: str) -> Step:
    return Step(name, CLI_MODULE, arguments, CLI_REQUIREMENTS)
