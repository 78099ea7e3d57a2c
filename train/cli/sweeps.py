"""The overrides that distinguish a sweep's jobs, and each job's output directory."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from amlbase.core.checksums import compute_digest
from amlbase.train.config.paths import DEFAULT_OUTPUT_DIRECTORY, expand_user_path

MAX_DIRECTORY_NAME_LENGTH = 100
TIMESTAMP_LENGTH = len("2000-01-01_00-00-00")  # the start of the name of hydra.sweep.dir


def get_swept_overrides(command_line: Sequence[str], hydra_config: DictConfig) -> list[str]:
    """Return this job's `key=value` for each key that the sweep varies."""
    parsed_overrides = OverridesParser.create().parse_overrides(_select_overrides(command_line))
    swept_keys = {override.key_or_group for override in parsed_overrides if override.is_sweep_override()}
    swept_keys |= {key.lstrip("+") for key in hydra_config.sweeper.get("params") or {}}
    job_overrides = [override.lstrip("+") for override in hydra_config.overrides.task]
    return [override for override in job_overrides if override.partition("=")[0] in swept_keys]


def count_jobs(command_line: Sequence[str], hydra_config: DictConfig) -> int:
    """Return the size of the sweep. The command line replaces an experiment's values of the same key."""
    experiment_overrides = [f"{key}={values}" for key, values in (hydra_config.sweeper.get("params") or {}).items()]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    overrides = parser.parse_overrides(experiment_overrides + _select_overrides(command_line))
    latest_overrides = {override.get_key_element(): override for override in overrides}.values()
    return math.prod(
        len(list(override.sweep_string_iterator())) for override in latest_overrides if override.is_discrete_sweep()
    )


def get_job_directory(config: DictConfig, swept_overrides: Sequence[str], hydra_config: DictConfig) -> str | None:
    """Return a directory within `out`, named for the swept values, or None if `out` already differs by job."""
    is_out_swept = any(override.startswith("out=") for override in swept_overrides)
    if not swept_overrides or is_out_swept or OmegaConf.is_interpolation(config, "out"):
        return None
    # Without = or a comma, the name is valid within a list on the command line.
    name = "+".join(re.sub(r"[^\w.-]+", "_", override.replace("=", "-")).strip("_") for override in swept_overrides)
    if len(name) > MAX_DIRECTORY_NAME_LENGTH or "/" in "".join(swept_overrides):
        name = f"{name[-MAX_DIRECTORY_NAME_LENGTH:]}-{compute_digest(swept_overrides)[:6]}"
    default_root = DEFAULT_OUTPUT_DIRECTORY / f"sweep-{Path(hydra_config.sweep.dir).name[:TIMESTAMP_LENGTH]}"
    return str((expand_user_path(config.out) if config.out else default_root) / name)


def _select_overrides(command_line: Sequence[str]) -> list[str]:
    return [argument for argument in command_line if "=" in argument and not argument.startswith("-")]
