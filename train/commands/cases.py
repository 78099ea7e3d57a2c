"""The `cases` command: an export's coreset as an evaluation set for language models."""

import logging
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from amlbase.core.atomic import STAGING_PREFIX, commit_files
from amlbase.core.checksums import compute_sha256
from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import convert_json, load_json
from amlbase.ledger import Ledger
from amlbase.scoring.coreset import INDICES_FILE, LABELS_FILE, WEIGHTS_FILE, format_case_id
from amlbase.scoring.submissions.answers import format_request_id
from amlbase.train.config.model_selection import Seed
from amlbase.train.config.paths import expand_user_path
from amlbase.train.config.schema import FileCommandConfig
from amlbase.train.config.settings import DataSettings
from amlbase.train.export.cases.files import (
    CASES_MANIFEST_FILE,
    CaseSettings,
    CaseTargets,
    get_batch_file_name,
    write_case_files,
)
from amlbase.train.export.layout import LOCK_FILE, ExportLayout
from amlbase.train.export.manifest import ExportManifest, read_export_manifest, reload_dataset
from amlbase.train.export.reader import read_ground_truth
from amlbase.train.stages.dataset import PreparedDataset

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CasesConfig(FileCommandConfig):
    """The keys of `cases`.

    Attributes:
        dataset: Only `path`, `patterns` and `accounts`, for files that have moved since the export.
        out: The export.
        to: The output directory. By default the export.
        tokens: The maximum length of a case, in estimated tokens.
        examples: The number of worked examples in a few-shot prompt.
        llm: The model name in the batch requests.
        seed: Seeds the choice of context rows and examples.
        data_dir: The directory of the AMLworld files.
        store: The store, which holds the demo dataset.
    """

    dataset: dict[str, Any]
    out: str
    to: str | None = None
    tokens: int = 4_000
    examples: int = 12
    llm: str = "MODEL"
    seed: Seed = 0
    data_dir: str = DataSettings.data_dir
    store: str = DataSettings.store


def write_coreset_cases(config: CasesConfig) -> Path:
    """Write the cases' tables, prompts and batch files, and return their directory."""
    export_directory = expand_user_path(config.out)
    directory = expand_user_path(config.to or config.out)
    manifest = read_export_manifest(export_directory)
    settings = CaseSettings(manifest.config["view"], config.tokens, config.examples, config.seed, config.llm)
    dataset = _reload_moved_dataset(manifest, config)
    targets = _build_targets(ExportLayout(export_directory, manifest.dataset), manifest, dataset.raw.ledger)
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / LOCK_FILE), tempfile.TemporaryDirectory(dir=directory, prefix=STAGING_PREFIX) as staging:
        cases = write_case_files(Path(staging), dataset.raw.ledger, dataset.training.split, targets, settings)
        _commit_cases(Path(staging), directory, manifest.dataset)
    mean_token_count = np.mean([case.token_count for case in cases])
    log.info(f"{len(cases):,} cases of {mean_token_count:,.0f} tokens on average, view={settings.view}: {directory}")
    return directory


def _reload_moved_dataset(manifest: ExportManifest, config: CasesConfig) -> PreparedDataset:
    """Read the dataset as the export did, but from any paths that `config` sets."""
    paths = {
        key: config.dataset[key] for key in ("path", "patterns", "accounts") if config.dataset.get(key) is not None
    }
    dataset = manifest.config["dataset"] | paths | ({"source": "file"} if "path" in paths else {})
    if dataset["source"] == "file" and not (dataset["path"] and expand_user_path(dataset["path"]).exists()):
        raise AmlbaseError("The export's transactions file was not found. Set dataset.path=...")
    if manifest.reading.get("account_fields") and dataset.get("accounts") is None:
        raise AmlbaseError("The export's account table was not found. Set dataset.accounts=...")
    return reload_dataset(manifest, DataSettings(dataset=dataset, data_dir=config.data_dir, store=config.store))


def _build_targets(layout: ExportLayout, manifest: ExportManifest, ledger: Ledger) -> CaseTargets:
    ground_truth = read_ground_truth(layout)
    coreset = ground_truth.coreset
    assert coreset is not None and ground_truth.file_rows is not None
    rows = ground_truth.file_rows[coreset.indices]
    if (
        ledger.transactions.digest != manifest.provenance.data_digest
        or ledger.labels is None
        or (ledger.labels[rows] != coreset.labels).any()
        or (ledger.typologies[rows] != ground_truth.coreset_typologies).any()
    ):
        raise AmlbaseError(f"These are not the transactions, labels and patterns from which {layout.root} was made")
    return CaseTargets(
        dataset=layout.dataset,
        case_ids=[format_case_id(index) for index in range(len(rows))],
        request_ids=[format_request_id(layout.dataset, index) for index in range(len(rows))],
        rows=rows,
        subset_index=coreset.indices,
        weights=coreset.weights,
        inputs=[layout.coreset_directory / name for name in (INDICES_FILE, WEIGHTS_FILE, LABELS_FILE)],
    )


def _commit_cases(staging_directory: Path, directory: Path, dataset: str) -> None:
    """Replace earlier cases, but no file that was edited or added."""
    manifest_path = directory / CASES_MANIFEST_FILE
    previous_files = {}
    if manifest_path.exists():
        previous_files = convert_json(load_json(manifest_path).get("files", {}), dict[str, dict], manifest_path)
        if not any(name.startswith(f"data/{dataset}/") for name in previous_files):
            raise AmlbaseError(f"{directory} holds the cases of another dataset. Set another to=")
    names = list(load_json(staging_directory / CASES_MANIFEST_FILE)["files"])
    replaced_names = [
        name for name in {*names, get_batch_file_name(dataset, few_shot=True)} if (directory / name).exists()
    ]
    for name in replaced_names:
        if compute_sha256(directory / name) != previous_files.get(name, {}).get("sha256"):
            raise AmlbaseError(
                f"{directory / name} already exists, and was edited or not generated by this command. Set another to="
            )
    for name in replaced_names:
        (directory / name).unlink()
    # With the manifest first, an interrupted commit leaves no file that it does not list.
    commit_files(staging_directory, directory, (CASES_MANIFEST_FILE, *names))
