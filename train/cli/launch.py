"""Running a command under Hydra, once or as a sweep, and turning an error into one message."""

import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from amlbase.train.cli.jobs import VISIBLE_DEVICES, assign_job_resources
from amlbase.train.cli.registry import COMMANDS
from amlbase.train.cli.sweep_monitor import USER_ERRORS, SweepRecords, format_error, monitor_sweep
from amlbase.train.cli.sweeps import count_jobs, get_job_directory, get_swept_overrides
from amlbase.train.config.compose import (
    CONFIG_PACKAGE,
    HYDRA_VERSION_BASE,
    compose_config,
    format_hydra_error,
    register_config,
)
from amlbase.train.config.schema import DatasetCommandConfig, get_key_defaults, make_unknown_key_error, parse_config
from amlbase.train.stages.loading import CachingDatasetLoader

# Their values are paths and names, in which Hydra's grammar would misread commas, brackets and accents.
TEXT_KEY_PATTERN = re.compile(
    r"data_dir|store|out|coreset|predictions|validation|report|input|history|to|member|baseline|results|name|complete_until|"
    r"dataset\.(name|path|patterns|accounts|time_format|unlabelled|negative_label|\w*columns\..*)"
)
FULL_ERROR_VARIABLE = "HYDRA_FULL_ERROR"


def launch_command(command_name: str, overrides: list[str]) -> int:
    """Run the command with the command line's `overrides` and Hydra flags, and return the exit status."""
    is_sweep = bool({"-m", "--multirun"} & set(overrides))
    overrides = [_quote_text_value(override, is_sweep) for override in overrides]
    try:
        config_name = register_config(command_name, COMMANDS[command_name].import_config_class())
        with _pass_arguments_to_hydra([f"amlbase {command_name}", *overrides]), monitor_sweep() as records:
            runner = JobRunner(command_name, overrides, records, os.environ.get(VISIBLE_DEVICES))
            runner.deferred_job = _compose_single_job(config_name, overrides)
            if runner.deferred_job is None:
                hydra_main = hydra.main(f"pkg://{CONFIG_PACKAGE}", config_name, version_base=HYDRA_VERSION_BASE)
                hydra_main(lambda config: runner.handle_hydra_job(config))()  # Hydra inspects a plain function
        runner.run_deferred_job()
    except (HydraException, OmegaConfBaseException) as error:
        print(f"error: {_format_config_error(command_name, error)}", file=sys.stderr)
        return 2
    except USER_ERRORS as error:
        print(format_error(error), file=sys.stderr)
        return 1
    return 0


@dataclass
class JobRunner:
    """Runs the jobs that Hydra composes for one command line. A launcher pickles it into each parallel job.

    Attributes:
        command_name: A key of COMMANDS.
        command_line: The overrides and flags.
        records: Where a sweep's jobs record their outcomes.
        parent_devices: CUDA_VISIBLE_DEVICES of the launching process.
        loader: Lets consecutive jobs in one process share their dataset.
        deferred_job: The config and overrides of a single job, which runs after Hydra has returned.
    """

    command_name: str
    command_line: list[str]
    records: SweepRecords
    parent_devices: str | None
    loader: CachingDatasetLoader = field(default_factory=CachingDatasetLoader)
    deferred_job: tuple[DictConfig, list[str]] | None = None

    def handle_hydra_job(self, config: DictConfig) -> None:
        """Run a job of a sweep. Defer a single job, or Hydra would add its own text to any error."""
        hydra_config: Any = HydraConfig.get()
        if hydra_config.mode != RunMode.MULTIRUN:
            self.deferred_job = (config, list(hydra_config.overrides.task))
            return
        swept_overrides = get_swept_overrides(self.command_line, hydra_config)
        label = " ".join(swept_overrides)
        with self.records.record_job(hydra_config.job.num, label) as validation:
            job_count = count_jobs(self.command_line, hydra_config)
            thread_count = assign_job_resources(hydra_config, job_count, self.parent_devices)
            values = _to_values(config)
            if "threads" in values:
                values["threads"] = values["threads"] or thread_count
            if COMMANDS[self.command_name].writes_to_out:
                values["out"] = get_job_directory(config, swept_overrides, hydra_config) or values["out"]
            experiment_keys = hydra_config.sweeper.get("params") or {}
            overrides = [item for item in hydra_config.overrides.task if item.partition("=")[0] not in experiment_keys]
            result = self._run_job(values, overrides, is_sweep=True, label=label)
            validation.update(getattr(result, "validation", {}))

    def run_deferred_job(self) -> None:
        """Run the single job that `handle_hydra_job` deferred, if there is one."""
        if self.deferred_job:
            config, overrides = self.deferred_job
            self._run_job(_to_values(config), overrides, is_sweep=False)

    def _run_job(self, values: dict[str, Any], overrides: Sequence[str], is_sweep: bool, label: str = "") -> Any:
        command = COMMANDS[self.command_name]
        function = command.import_function(is_sweep)
        if os.getcwd() not in sys.path:  # for the user's modules; last, so that they shadow no package
            sys.path.append(os.getcwd())
        user_keys = [override.lstrip("+~").partition("=")[0] for override in overrides]
        with _log_to_console(prefix=f"[{label}] " if label else ""):
            config = parse_config(self.command_name, command.import_config_class(), values, user_keys)
            result = (
                function(config, self.loader.load_raw) if isinstance(config, DatasetCommandConfig) else function(config)
            )
        if hasattr(result, "format_summary"):
            print(f"\n[{label}]{result.format_summary()}" if label else result.format_summary(), flush=True)
        return result


def _compose_single_job(config_name: str, overrides: list[str]) -> tuple[DictConfig, list[str]] | None:
    """Return the job of a command line that needs none of `hydra.main`, which composes every config twice."""
    if any(override.startswith("-") or "hydra" in override for override in overrides):
        return None
    try:
        config, hydra_config = compose_config(config_name, overrides)
    except HydraException:
        return None  # an experiment's sweep may accept these overrides, and otherwise `hydra.main` reports the error
    return None if hydra_config.mode == RunMode.MULTIRUN else (config, overrides)


def _to_values(config: DictConfig) -> Any:
    return OmegaConf.to_container(config, resolve=True)


@contextmanager
def _pass_arguments_to_hydra(arguments: list[str]) -> Iterator[None]:
    """`hydra.main` reads `sys.argv`, and prints its own traceback and exits unless HYDRA_FULL_ERROR is set."""
    caller_arguments = sys.argv
    caller_full_error = os.environ.get(FULL_ERROR_VARIABLE)
    sys.argv = arguments
    os.environ[FULL_ERROR_VARIABLE] = "1"
    try:
        yield
    finally:
        sys.argv = caller_arguments
        if caller_full_error is None:
            os.environ.pop(FULL_ERROR_VARIABLE, None)
        else:
            os.environ[FULL_ERROR_VARIABLE] = caller_full_error


@contextmanager
def _log_to_console(prefix: str) -> Iterator[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(prefix)s%(message)s", defaults={"prefix": prefix}))
    logger = logging.getLogger("amlbase")
    previous_handlers = logger.handlers
    previous_propagate = logger.propagate
    previous_level = logger.level
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = previous_handlers
        logger.propagate = previous_propagate
        logger.setLevel(previous_level)


def _quote_text_value(override: str, is_sweep: bool) -> str:
    key, _, value = override.partition("=")
    is_list = value.startswith("[") and value.endswith("]")
    uses_hydra_syntax = value == "null" or value.startswith(("'", '"')) or is_list or (is_sweep and "," in value)
    if uses_hydra_syntax or not TEXT_KEY_PATTERN.fullmatch(key.lstrip("+")):
        return override
    return f"{key}='" + value.replace("'", "\\'") + "'"


def _format_config_error(command_name: str, error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        return f"{error.override!r} is not of the form key=value or key=[a,b]"
    message = format_hydra_error(error)
    match = re.match(r"Could not override '([^'.]*)", message)
    if not match:
        return message
    valid_keys = get_key_defaults(COMMANDS[command_name].import_config_class())
    if match[1] not in valid_keys:
        return str(make_unknown_key_error(command_name, match[1], valid_keys))
    return f"{message} There is no such key, or its value has the wrong type. --cfg job lists the keys."
