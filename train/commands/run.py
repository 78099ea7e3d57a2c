"""The `run` command: load, compute features, train, export and score. Each stage reuses what the store has."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from amlbase.ledger import describe_dataset
from amlbase.scoring.results import Results
from amlbase.train.commands.score import ScoreReport, score_export, write_report
from amlbase.train.commands.train import ValidationResult
from amlbase.train.config.model_selection import ModelSelection
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings, ExportSettings, FitSettings
from amlbase.train.export.contents import Export
from amlbase.train.export.plan import plan_export, validate_output_directory
from amlbase.train.export.writer import save_export
from amlbase.train.stages.dataset import PreparedDataset, load_dataset
from amlbase.train.stages.ensembles import FittedEnsembles, fit_ensembles
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset
from amlbase.train.stages.operating_point import get_threshold_rule
from amlbase.train.stages.references import create_reference_specs
from amlbase.train.stages.runs import compute_run_keys
from amlbase.train.stages.training import train_runs, validate_models
from amlbase.train.store.store import Store

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

MAX_LOGGED_COLUMN_COUNT = 8


@dataclass(frozen=True)
class RunConfig(DatasetCommandConfig):
    data: DataSettings
    selection: ModelSelection
    fit: FitSettings
    export: ExportSettings


@dataclass(frozen=True, repr=False)
class Result(ValidationResult):
    """What `run` returns. `validation` has the metrics of each model's mean over its seeds, and of the ensemble."""

    report: ScoreReport

    @property
    def folder(self) -> Path:
        """The export's directory."""
        return self.report.directory

    @property
    def results(self) -> Results:
        """The contents of results.json."""
        return self.report.results[0]

    @property
    def table(self) -> "pd.DataFrame":
        """A row per model, reference model and ensemble: test metrics from 0 to 1, with their SD over seeds."""
        import pandas as pd

        rows = {}
        for model in self.results.models:
            row: dict[str, object] = {"role": model.role, "seeds": len(model.runs)}
            for suffix, metrics in (("", model.mean), ("_sd", model.sd)):
                row |= {name + suffix: getattr(metrics.full, name) for name in ("precision", "recall", "f1")}
                row["average_precision" + suffix] = metrics.average_precision
            rows[model.model] = row
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    def format_summary(self) -> str:
        return self.report.format_summary()

    def __repr__(self) -> str:
        return self.format_summary().strip()


def run_pipeline(config: RunConfig, load_raw: DatasetLoader = load_raw_dataset) -> Result:
    """Train and export every model and seed, score the export, and write its report."""
    export, ensembles = _train_and_export(config, load_raw)
    results = score_export(export, Store.from_user_path(config.data.store))
    return Result(ensembles.validation, write_report(export.layout.root, [results]))


def run_sweep_job(config: RunConfig, load_raw: DatasetLoader = load_raw_dataset) -> ValidationResult:
    """Train and export without scoring: a sweep selects among candidates, so it computes no test metric."""
    _, ensembles = _train_and_export(config, load_raw)
    return ValidationResult(ensembles.validation)


def _train_and_export(config: RunConfig, load_raw: DatasetLoader) -> tuple[Export, FittedEnsembles]:
    specs = config.selection.specs
    seeds = config.selection.selected_seeds
    validate_models(specs, config.fit)
    dataset = load_dataset(config.data, load_raw)
    features = StoredFeatures(dataset.training)
    threshold_rule = get_threshold_rule(config.fit, dataset.training)
    run_keys = compute_run_keys(features, specs, seeds)
    plan = plan_export(dataset, features, specs, run_keys, threshold_rule, config.export)
    validate_output_directory(plan)
    _log_dataset(dataset, features)

    references = create_reference_specs() if config.export.references else []
    runs = train_runs(
        features,
        specs=[*specs, *references],
        keys={**run_keys, **compute_run_keys(features, references, seeds[:1])},
        titles=plan.titles | {spec.name: f"{spec.name} (reference)" for spec in references},
        settings=config.fit,
    )
    labels = dataset.training.training_labels
    ensembles = fit_ensembles(labels, specs, plan.titles, runs, config.export.ensemble, threshold_rule)
    reference_runs = {spec.name: runs[spec.name] for spec in references}
    return save_export(plan, runs, reference_runs, ensembles), ensembles


def _log_dataset(dataset: PreparedDataset, features: StoredFeatures) -> None:
    training = dataset.training
    for line in describe_dataset(dataset.raw.ledger, training.split, training.context.view) + dataset.label_gap_notes:
        log.info(line)
    records = features.get_records(training.families).values()
    if names := [name for record in records for name in record.summary.constant_columns]:
        ellipsis = ", ..." if len(names) > MAX_LOGGED_COLUMN_COUNT else ""
        log.info(f"{len(names)} feature columns are constant: {', '.join(names[:MAX_LOGGED_COLUMN_COUNT])}{ellipsis}")
