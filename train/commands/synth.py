"""The `synth` command: a demo dataset's files, in AMLworld's layout."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path

from amlbase.core.atomic import STAGING_PREFIX, commit_files
from amlbase.core.errors import AmlbaseError
from amlbase.ledger.downloads.amlworld import get_accounts_file_name, get_file_names
from amlbase.ledger.synth import write_demo_account_table
from amlbase.train.config.model_selection import Seed
from amlbase.train.config.paths import expand_user_path
from amlbase.train.config.schema import CommandConfig
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.demo_dataset import generate_demo_files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SynthConfig(CommandConfig):
    """The keys of `synth`.

    Attributes:
        rows: The number of transactions.
        seed: The generator's seed.
        out: The output directory. By default `data_dir`.
        data_dir: The directory of data files.
    """

    rows: int = 200_000
    seed: Seed = 42
    out: str | None = None
    data_dir: str = DataSettings.data_dir


def write_demo_files(config: SynthConfig) -> None:
    """Write the transactions file, the patterns file and the account table. No existing file is replaced."""
    directory = expand_user_path(config.out or config.data_dir)
    name = f"Stand-in-{config.rows}-{config.seed}"
    transactions_name, patterns_name = get_file_names(name)
    accounts_name = get_accounts_file_name(name)
    file_names = (transactions_name, patterns_name, accounts_name)
    for file_name in file_names:
        if (directory / file_name).exists():
            raise AmlbaseError(f"{directory / file_name} already exists. Set another out=")
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=STAGING_PREFIX) as staging_name:
        staging_directory = Path(staging_name)
        transactions = generate_demo_files(config.rows, config.seed, staging_directory, name)
        write_demo_account_table(transactions, staging_directory / accounts_name, config.seed)
        commit_files(staging_directory, directory, file_names, can_replace=lambda _: False)
    log.info(
        f"Wrote a demo dataset. Use it with: dataset=file dataset.path={directory / transactions_name} "
        f"dataset.patterns={directory / patterns_name}"
    )
