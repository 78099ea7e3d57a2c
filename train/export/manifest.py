"""An export's manifest: everything needed to score new rows as its models scored the test set."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from amlbase.core.errors import AmlbaseError, CorruptArtifactError
from amlbase.core.serialization import convert_json
from amlbase.core.settings import convert_settings
from amlbase.ledger.transactions import OWNER
from amlbase.scoring.results import Provenance
from amlbase.train.config.paths import expand_user_path
from amlbase.train.config.settings import ComputeSettings, DataSettings
from amlbase.train.export.accounts_reference import AccountsReference
from amlbase.train.export.custom_families import FamilySignature
from amlbase.train.export.custom_models import ConstructorRecord
from amlbase.train.export.input_profile import InputProfile
from amlbase.train.export.ledger_sketch import LedgerSketch
from amlbase.train.export.migrations import format_1, release_0_2
from amlbase.train.stages.dataset import PreparedDataset, load_dataset
from amlbase.train.store.artifacts import MANIFEST_FILE, verify_artifact


@dataclass(frozen=True)
class ExportedModel:
    """A model's entry in the manifest. The field names are JSON keys.

    Attributes:
        name: Its name in `models=`.
        title: The name of its directories.
        kind: Its `ModelSpec.model_type`.
        settings: Its `ModelSpec.settings`.
        families: The feature families that it reads, in order.
        threshold: The validation threshold of its mean over seeds.
        has_all_columns: Whether it has its own feature set, to which `without` does not apply.
        constructor: How to rebuild a custom model.
    """

    name: str
    title: str
    kind: str
    settings: dict[str, Any]
    families: list[str]
    threshold: float
    has_all_columns: bool = False
    constructor: ConstructorRecord | None = None


@dataclass(frozen=True)
class ExportManifest:
    """The field names are JSON keys. Exports of released versions lack those that have a default.

    Attributes:
        key: A digest of the data and settings, by which a rerun recognizes its export.
        dataset: The dataset's name.
        members: The models.
        seeds: The seeds of every model.
        provenance: What the report says about the data and the models.
        config: The `DataSettings`, with the split method and the time scale resolved.
        encoding: The `Encoding`.
        reading: The `ReadSchema` of the training file.
        accounts_table: Where the account table is.
        custom_families: What each custom feature family computed.
        training_ledger: The training file's period and accounts.
        input_profile: The distribution of the training rows' columns, with which `predict` compares its input.
    """

    key: str
    dataset: str
    members: list[ExportedModel]
    seeds: list[int]
    provenance: Provenance
    config: dict[str, Any]
    encoding: dict[str, Any]
    reading: dict[str, Any]
    accounts_table: AccountsReference | None = None
    custom_families: dict[str, FamilySignature] = field(default_factory=dict)
    training_ledger: LedgerSketch | None = None
    input_profile: InputProfile | None = None

    def to_data_settings(self, compute: ComputeSettings, **overrides: Any) -> DataSettings:
        """Return the recorded settings with `features=raw`, since custom families are imported only if trusted."""
        local_settings = {"device": compute.device, "threads": compute.threads, "features": "raw"}
        return convert_settings(DataSettings, self.config | local_settings | overrides)


def read_export_manifest(directory: Path) -> ExportManifest:
    """Return the manifest of the export in `directory`, after verifying every file's checksum."""
    if not (directory / MANIFEST_FILE).exists():
        raise AmlbaseError(f"{directory} is not an export: it has no {MANIFEST_FILE}. `amlbase run out=...` writes one")
    try:
        content = verify_artifact(directory)
    except CorruptArtifactError as error:
        raise CorruptArtifactError(f"{error}. Export again to another out=") from error
    if content["format_version"] == 1:
        try:
            content = format_1.upgrade_manifest(content)
        except (KeyError, TypeError) as error:
            raise CorruptArtifactError(f"{directory / MANIFEST_FILE} is not an export's: it has no {error}") from error
    manifest = convert_json(content, ExportManifest, directory / MANIFEST_FILE)
    members = [
        replace(member, settings=release_0_2.add_missing_settings(member.kind, member.settings))
        for member in manifest.members
    ]
    return _resolve_accounts_path(replace(manifest, members=members), directory)


def reload_dataset(manifest: ExportManifest, settings: DataSettings) -> PreparedDataset:
    """Return an export's dataset, split as it was. `settings.dataset` locates it, unless that is the demo dataset."""
    overrides: dict[str, Any] = {"store": settings.store, "data_dir": settings.data_dir, "without": None}
    if settings.dataset["source"] != "stand-in":
        overrides["dataset"] = dict(settings.dataset)
        if account_fields := manifest.reading.get("account_fields"):  # 0.2.0 used all columns by default
            overrides["dataset"]["account_extra"] = [name for name in account_fields if name != OWNER]
    return load_dataset(manifest.to_data_settings(ComputeSettings(device="cpu"), **overrides))


def _resolve_accounts_path(manifest: ExportManifest, directory: Path) -> ExportManifest:
    """Fill in the path of the account table, if the table is found. Otherwise the reader asks for it."""
    if manifest.accounts_table is None:
        return manifest
    dataset = manifest.config["dataset"]
    transactions_path = expand_user_path(dataset["path"]) if dataset.get("path") else None
    path = manifest.accounts_table.find_table(directory, transactions_path)
    if path is None:
        return manifest
    config = manifest.config | {"dataset": dataset | {"accounts": dataset.get("accounts") or str(path)}}
    return replace(manifest, config=config, reading=manifest.reading | {"accounts": str(path)})
