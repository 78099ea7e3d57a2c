"""What an export will contain and where it will be written. Planning validates both, so that no training is wasted."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from amlbase.core.checksums import compute_array_digest, compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.scoring.coreset import Coreset
from amlbase.train.config.model_specs import ModelSpec, get_model_titles
from amlbase.train.config.paths import DEFAULT_OUTPUT_DIRECTORY, expand_user_path
from amlbase.train.config.settings import ExportSettings
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.library_versions import RunsByVersion, group_runs_by_version, validate_same_versions
from amlbase.train.export.manifest import ExportManifest, read_export_manifest
from amlbase.train.stages.coresets import load_provided_coreset
from amlbase.train.stages.dataset import PreparedDataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.runs import RunKeys
from amlbase.train.store.artifacts import MANIFEST_FILE, has_pending_commit


@dataclass(frozen=True, eq=False)
class ExportPlan:
    """One configuration's export, before its runs exist.

    Attributes:
        dataset: The dataset, with its test labels.
        features: Its features.
        specs: The models.
        titles: Each model's title, by name.
        seeds: The seeds of every model.
        settings: The export's config keys.
        provided_coreset: None if a coreset is to be drawn.
        runs_by_version: The runs, by the versions of their training libraries.
        key: A digest of everything that determines the export's arrays.
        directory: The output directory.
    """

    dataset: PreparedDataset
    features: StoredFeatures
    specs: Sequence[ModelSpec]
    titles: dict[str, str]
    seeds: list[int]
    settings: ExportSettings
    provided_coreset: Coreset | None
    runs_by_version: RunsByVersion
    key: str
    directory: Path


def plan_export(
    dataset: PreparedDataset,
    features: StoredFeatures,
    specs: Sequence[ModelSpec],
    run_keys: RunKeys,
    threshold_rule: str,
    settings: ExportSettings,
) -> ExportPlan:
    """Return the plan for exporting the runs of `run_keys`.

    It reads the test labels only to validate the coreset and to compute the key. No model receives the plan.

    Raises:
        AmlbaseError: If the coreset does not match the test rows, or the runs mix library versions.
    """
    ledger = dataset.raw.ledger
    training = dataset.training
    titles = get_model_titles(specs, training.settings.features)
    coreset = load_provided_coreset(dataset, settings.coreset)
    runs_by_version = group_runs_by_version(training.store, specs, run_keys)
    if not settings.mixed_versions:
        validate_same_versions(training.store, runs_by_version)
    assert ledger.labels is not None
    runs_by_name = sorted(run_keys.items(), key=lambda item: item[0][0])  # stable, so the seeds keep their order
    key = compute_digest(
        dataset.raw.name,
        features.compute_key(training.families),
        [(name, titles[name], run_key) for (name, _), run_key in runs_by_name],
        compute_array_digest(training.split.order, ledger.labels, ledger.typologies, ledger.pattern_ids),
        coreset and (compute_array_digest(coreset.indices, coreset.weights), coreset.inherited_threshold),
        (threshold_rule, settings.ensemble, settings.references),
        *dataset.raw.compute_id_digests(),
    )
    default_directory = DEFAULT_OUTPUT_DIRECTORY / f"{dataset.raw.name}-{key[:8]}"
    return ExportPlan(
        dataset=dataset,
        features=features,
        specs=specs,
        titles=titles,
        seeds=list(dict.fromkeys(seed for _, seed in run_keys)),
        settings=settings,
        provided_coreset=coreset,
        runs_by_version=runs_by_version,
        key=key,
        directory=expand_user_path(settings.out) if settings.out else default_directory,
    )


def validate_output_directory(plan: ExportPlan) -> ExportManifest | None:
    """Return the manifest if the plan's export already exists. Raise AmlbaseError if it would overwrite other files."""
    directory = plan.directory
    if file_path := next((path for path in (directory, *directory.parents) if path.is_file()), None):
        raise AmlbaseError(f"{file_path} is a file, and an export needs a directory. Set another out=")
    if not (directory / MANIFEST_FILE).exists():
        if ExportLayout.find_all(directory) and not has_pending_commit(directory):
            raise AmlbaseError(f"{directory} holds baselines that amlbase did not write. Set another out=")
        return None
    manifest = read_export_manifest(directory)
    if manifest.key != plan.key:
        raise AmlbaseError(f"{directory} holds an export made with other data or settings. Set another out=")
    return manifest
