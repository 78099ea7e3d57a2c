"""The `export` command: finished runs to the file tree of AMLworld-Compact's scorer. It trains nothing."""

import logging
from dataclasses import dataclass
from pathlib import Path

from amlbase.train.config.model_selection import ModelSelection
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings, ExportSettings, FitSettings
from amlbase.train.export.migrations import format_1, release_0_2
from amlbase.train.export.plan import plan_export, validate_output_directory
from amlbase.train.export.writer import save_export
from amlbase.train.stages.dataset import load_dataset
from amlbase.train.stages.ensembles import fit_ensembles
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset
from amlbase.train.stages.operating_point import get_threshold_rule
from amlbase.train.stages.references import create_reference_specs
from amlbase.train.stages.runs import RunsByModel, compute_run_keys, find_missing_runs, open_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportConfig(DatasetCommandConfig):
    data: DataSettings
    selection: ModelSelection
    fit: FitSettings
    export: ExportSettings


def export_runs(config: ExportConfig, load_raw: DatasetLoader = load_raw_dataset) -> Path:
    """Export the store's runs for these settings, also those of a released version, and return the directory."""
    specs = config.selection.specs
    seeds = config.selection.selected_seeds
    dataset = load_dataset(config.data, load_raw)
    features = StoredFeatures(dataset.training)
    keys = compute_run_keys(features, specs, seeds)
    if find_missing_runs(dataset.training, keys):
        arguments = dataset, config.data, specs, seeds
        released_runs = release_0_2.find_runs(*arguments) or format_1.find_runs(*arguments)
        if released_runs:
            log.info("These runs were stored by an earlier amlbase, so they are exported with its split and defaults")
            dataset, specs, keys = released_runs
            features = StoredFeatures(dataset.training)
    threshold_rule = get_threshold_rule(config.fit, dataset.training)
    plan = plan_export(dataset, features, specs, keys, threshold_rule, config.export)
    runs = open_runs(dataset.training, keys, threshold_rule)
    validate_output_directory(plan)
    reference_runs = _open_reference_runs(features, seeds[0], threshold_rule) if config.export.references else {}
    labels = dataset.training.training_labels
    ensembles = fit_ensembles(labels, specs, plan.titles, runs, config.export.ensemble, threshold_rule)
    save_export(plan, runs, reference_runs, ensembles)
    return plan.directory


def _open_reference_runs(features: StoredFeatures, seed: int, threshold_rule: str) -> RunsByModel:
    """`run` trains the reference models and `train` does not, so the store may have none."""
    for specs in (create_reference_specs(), release_0_2.create_reference_specs()):
        keys = compute_run_keys(features, specs, [seed])
        if not find_missing_runs(features.dataset, keys):
            return open_runs(features.dataset, keys, threshold_rule)
    return {}
