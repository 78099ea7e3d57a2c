"""The commands and their help texts. This module imports no library, so that help is immediate."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Command:
    """A subcommand. Its module is imported only when it runs.

    Attributes:
        module: Its module within `amlbase.train.commands`.
        config_class: The name of its config dataclass.
        function: The name of the function that takes that config.
        description: One line of help.
        examples: Command lines for its help.
        sweep_function: The function that replaces `function` in a sweep.
        writes_to_out: Whether each job of a sweep needs its own directory within `out`.
        shows_data_keys: Whether its help lists the common data keys.
    """

    module: str
    config_class: str
    function: str
    description: str
    examples: tuple[str, ...]
    sweep_function: str | None = None
    writes_to_out: bool = False
    shows_data_keys: bool = False

    def import_config_class(self) -> Any:
        return self._import_attribute(self.config_class)

    def import_function(self, is_sweep: bool) -> Any:
        return self._import_attribute(self.sweep_function if is_sweep and self.sweep_function else self.function)

    def _import_attribute(self, name: str) -> Any:
        return resolve_name(f"amlbase.train.commands.{self.module}:{name}")


COMMANDS = {
    "run": Command(
        module="run",
        config_class="RunConfig",
        function="run_pipeline",
        sweep_function="run_sweep_job",
        description="Compute features, train models × seeds, export and score. With -m, report validation only.",
        examples=(
            "amlbase run",
            "amlbase run dataset=hi_small experiment=release",
            "amlbase run dataset=file dataset.path=X_Trans.csv dataset.patterns=X_Patterns.txt out=results",
            "amlbase run features=history model=pna seed=7",
            "amlbase run 'models=[xgboost,forest]' +forest._target_=sklearn.ensemble.RandomForestClassifier",
            "amlbase run -m model=xgboost xgboost.params.max_depth=6,9,12 out=depths",
        ),
        writes_to_out=True,
        shows_data_keys=True,
    ),
    "train": Command(
        module="train",
        config_class="TrainConfig",
        function="train_model",
        description="Train one model and seed, or a sweep with -m. Report validation metrics only.",
        examples=(
            "amlbase train model=xgboost seed=42",
            "amlbase train -m model=lightgbm,xgboost seed=42,123 hydra/launcher=joblib hydra.launcher.n_jobs=2",
        ),
        shows_data_keys=True,
    ),
    "features": Command(
        module="features",
        config_class="FeaturesConfig",
        function="write_features",
        description="Write the feature matrix as Parquet, with named columns and the row number.",
        examples=(
            "amlbase features dataset=hi_small out=features",
            "amlbase features view=published gfp.fan_tw=43200 'gfp.fan_bins=[2,4,8]'",
        ),
        writes_to_out=True,
        shows_data_keys=True,
    ),
    "export": Command(
        module="export",
        config_class="ExportConfig",
        function="export_runs",
        description="Write finished runs in the file tree that AMLworld-Compact's scorer reads.",
        examples=("amlbase export 'models=[xgboost]' 'seeds=[42,123]' out=results",),
        writes_to_out=True,
        shows_data_keys=True,
    ),
    "score": Command(
        module="score",
        config_class="ScoreConfig",
        function="score_predictions",
        description="Score an export, or external probabilities or flags, against the test labels. Write the report.",
        examples=(
            "amlbase score out=results",
            "amlbase score out=results predictions=mine.npy threshold=0.6",
            "amlbase score out=results 'predictions=[test_1.npy,test_2.npy]' 'validation=[val_1.npy,val_2.npy]'",
            "amlbase score dataset=hi_small predictions=flags.csv report=my-report",
        ),
    ),
    "compare": Command(
        module="compare",
        config_class="CompareConfig",
        function="compare_results",
        description="Tabulate exports or a sweep as .tex, .csv, .md or .html, with paired intervals.",
        examples=(
            "amlbase compare 'results=[results,other]' to=table.tex",
            "amlbase compare results=sweep baseline=XGBoost+GFP to=table.html",
        ),
    ),
    "backtest": Command(
        module="backtest.command",
        config_class="BacktestConfig",
        function="run_backtest",
        description="Retrain and test over rolling origins, and report the metrics of each period.",
        examples=(
            "amlbase backtest fold_count=6 out=backtest",
            "amlbase backtest dataset=file dataset.path=year.csv period=30d label_delay=7d alerts_per_day=50",
        ),
        writes_to_out=True,
        shows_data_keys=True,
    ),
    "sampling": Command(
        module="sampling",
        config_class="SamplingConfig",
        function="study_coreset_designs",
        description="Measure how well each coreset design estimates the metrics of a held-out model.",
        examples=("amlbase sampling out=results",),
    ),
    "predict": Command(
        module="predict.command",
        config_class="PredictConfig",
        function="write_predictions",
        description="Score a new transactions file, labeled or not, with an export's models.",
        examples=(
            "amlbase predict out=results input=today.csv history=last_week.csv to=flags.csv",
            "amlbase predict out=results input=today.csv 'history=days/*.csv' member=xgboost member_seed=42",
            "amlbase predict out=results input=first_day.csv history=none",
        ),
    ),
    "cases": Command(
        module="cases",
        config_class="CasesConfig",
        function="write_coreset_cases",
        description="Write an export's coreset as text for language models: tables, prompts and batch files.",
        examples=(
            "amlbase cases out=results llm=Qwen/Qwen3-8B tokens=8000",
            "amlbase score out=results predictions=answers.jsonl",
        ),
    ),
    "tune": Command(
        module="tune.command",
        config_class="TuneConfig",
        function="tune_model",
        description="Search a model's settings on validation, and write them as an experiment for run.",
        examples=(
            "amlbase tune model=xgboost trials=50 out=search",
            "amlbase run --config-dir search experiment=tuned_xgboost",
        ),
        writes_to_out=True,
        shows_data_keys=True,
    ),
    "synth": Command(
        module="synth",
        config_class="SynthConfig",
        function="write_demo_files",
        description="Write a demo dataset as *_Trans.csv, *_Patterns.txt and *_accounts.csv.",
        examples=("amlbase synth rows=1000000 seed=1 out=data",),
    ),
    "doctor": Command(
        module="doctor",
        config_class="DoctorConfig",
        function="diagnose_environment",
        description="Show which device each stage will use and why, and check the GPU against the CPU.",
        examples=("amlbase doctor",),
    ),
}
DATA_KEYS_HELP = """Keys for the data, default first:
  dataset     demo, hi_small, li_small, hi_medium, li_medium, hi_large, li_large, file
  experiment  none, best, table, networks, ablation, paper, release, release_full
  split       auto (time; file for HI-Small and LI-Small), time, file, day
  view        past, published
  features    auto (gfp for AMLworld, else history), gfp, history, raw
  scoring_delay, label_delay   unset, or durations such as 0, 1h or 7d
  device      auto, cpu, cuda
  data_dir, store   the directories of data files and of cached work
"""


def format_usage() -> str:
    """Return the help text that lists all commands."""
    lines = [f"  {name:9} {command.description}" for name, command in COMMANDS.items()]
    return "\n".join(["usage: amlbase COMMAND [key=value ...]", "", *lines, "", "amlbase COMMAND --help has examples."])


def format_command_usage(name: str) -> str:
    """Return the help text of the command `name`."""
    command = COMMANDS[name]
    examples = [f"  {line}" for line in command.examples]
    keys_help = f"{DATA_KEYS_HELP if command.shows_data_keys else ''}amlbase {name} --cfg job lists all its keys."
    return "\n".join([f"usage: amlbase {name} [key=value ...]", "", command.description, "", *examples, "", keys_help])
