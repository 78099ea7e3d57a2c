"""The `predict` command: an export's models on new transactions."""

import logging
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from amlbase.core.backend import resolve_device, translate_gpu_errors
from amlbase.core.settings import Probability, convert_settings
from amlbase.features.encoding import Encoding
from amlbase.features.history.scoring_window import SCORING_WINDOW
from amlbase.features.time_scale import parse_duration
from amlbase.ledger import Transactions
from amlbase.scoring.ensemble import Ensemble, vote_typologies
from amlbase.scoring.metrics import apply_threshold
from amlbase.scoring.report.caveats import describe_delays
from amlbase.scoring.results import Provenance
from amlbase.train.commands.predict.accounts import group_by_account
from amlbase.train.commands.predict.alerts import build_alert_table, validate_output_path, write_alerts
from amlbase.train.commands.predict.coverage import describe_pending_rows, find_pending_rows, parse_complete_until
from amlbase.train.commands.predict.drift import describe_alert_rate
from amlbase.train.commands.predict.inputs import InputReader
from amlbase.train.commands.predict.reasons import LoadedModel
from amlbase.train.commands.predict.restore import ModelRestorer
from amlbase.train.config.model_specs import import_object
from amlbase.train.config.paths import expand_user_path
from amlbase.train.config.schema import FileCommandConfig
from amlbase.train.config.settings import ComputeSettings, DataSettings
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.manifest import read_export_manifest
from amlbase.train.stages.dataset import create_feature_context
from amlbase.train.stages.features import TemporaryFeatures
from amlbase.train.stages.fitting import predict_probabilities, predict_typologies
from amlbase.train.stages.resource_limits import validate_row_count

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PredictConfig(FileCommandConfig):
    """The keys of `predict`.

    Attributes:
        out: The export.
        input: The transactions to score. Their labels, if they have any, are ignored.
        to: A new .csv, .csv.gz or .parquet file. On the command line, by default `INPUT_predictions.csv`.
        dataset: How to read `input` and `history`, where they differ from the training file.
        history: Earlier transactions, which the models read but do not score: a file, a wildcard, a directory or a
            list of those. `none` scores the input without earlier rows.
        member: One model's name, in place of the ensemble.
        member_seed: One seed of that model.
        threshold: Replaces the validation threshold.
        level: `account` writes one row per account, with its flagged transactions, instead of one per transaction.
        complete_until: Under a `scoring_delay`, the time up to which the input and the history lack no row. By default
            that of their last row. Rows whose delay ends later are pending, and get no probability.
        trust: The dotted names of the custom classes and feature families that may be imported.
    """

    compute: ComputeSettings
    out: str
    input: Any
    to: str | None = None
    dataset: dict[str, Any] = field(default_factory=dict)
    history: Any = None
    member: str | None = None
    member_seed: int | None = None
    threshold: Probability | None = None
    level: Literal["transaction", "account"] = "transaction"
    complete_until: str | None = None
    trust: Any = field(default_factory=list)


class Alerts(NamedTuple):
    """The alert table, and a sentence for each reason to doubt it: drift from training, or pending rows."""

    table: pa.Table
    warnings: list[str]


def write_predictions(config: PredictConfig) -> Path:
    """Score the file `config.input`, write the alert table, and return its path."""
    input_name = Path(convert_settings(str, config.input, "input")).name
    output_path = expand_user_path(config.to or f"{input_name.partition('.')[0]}_predictions.csv")
    compute_predictions(replace(config, to=str(output_path)))
    log.info(f"Predictions: {output_path}")
    return output_path


def compute_predictions(config: PredictConfig) -> Alerts:
    """Return the alert table of `config.input`, a path or a DataFrame. It is also written if `config.to` is set."""
    if config.to:
        validate_output_path(expand_user_path(config.to))
    complete_until = parse_complete_until(config.complete_until)
    export_directory = expand_user_path(config.out)
    manifest = read_export_manifest(export_directory)
    restorer = ModelRestorer(ExportLayout(export_directory, manifest.dataset), manifest, _import_trusted(config.trust))
    ensemble = restorer.select_ensemble(config.member, config.member_seed)
    if config.threshold is not None:
        ensemble = replace(ensemble, threshold=config.threshold)
    members_by_title = {member.title: member for member in manifest.members}
    members = [members_by_title[title] for title in ensemble.members]
    templates = [restorer.create_template(member) for member in members]
    family_names = {name for member in members for name in member.families}

    settings = manifest.to_data_settings(config.compute)
    reader = InputReader(manifest, replace(settings, dataset=config.dataset))
    ledger = reader.read_ledger(config.input)
    encoding = Encoding(**manifest.encoding)
    context = create_feature_context(settings, encoding, parse_duration(settings.time_scale), len(ledger), None)
    history, labels = reader.read_needed_history(config.history, ledger.transactions, templates, family_names, context)
    rows, order = _order_rows(ledger.transactions, history, settings)
    scored_indices = np.argsort(order, kind="stable")[-len(ledger) :]
    known_labels = None if labels is None else labels[order]
    context = replace(context, device=resolve_device(settings.device, len(rows)), known_labels=known_labels)
    member_families = [restorer.create_families(member, context, settings.excluded_groups) for member in members]
    warnings = manifest.input_profile.describe_drift(ledger.transactions, encoding) if manifest.input_profile else []
    is_pending = None
    if SCORING_WINDOW in family_names and context.scoring_delay is not None:
        times = ledger.transactions.time
        is_pending = find_pending_rows(
            times, rows.time, context.scoring_delay, manifest.training_ledger, complete_until
        )
        warnings += describe_pending_rows(is_pending, context.scoring_delay)
    ids = ledger.ids
    del ledger, history  # `rows` is a copy

    with tempfile.TemporaryDirectory(prefix="amlbase-") as scratch_directory:
        features = TemporaryFeatures(rows, context, Path(scratch_directory))
        models = {}
        for member, template, families in zip(members, templates, member_families, strict=True):
            column_count = sum(len(family.columns) for family in families)
            validate_row_count(len(rows), settings, template.bytes_per_row(column_count))
            data = features.build_inputs(families)
            fitted_models = restorer.load_fitted_models(member, template, ensemble.seeds, config.compute, len(rows))
            models[member.title] = LoadedModel(fitted_models, data)
        with translate_gpu_errors(context.device, "scoring the rows"):
            table = _score_rows(models, ensemble, scored_indices, is_pending)
    if ids is not None:
        table = table.add_column(1, "id", ids)
    flags = table["flag"].drop_null().to_numpy()
    warnings += describe_alert_rate(flags, ensemble, restorer.layout)
    _log_outcome(flags, ensemble.threshold, manifest.provenance, warnings)
    table = group_by_account(table) if config.level == "account" else table
    if config.to:
        write_alerts(table, expand_user_path(config.to))
    return Alerts(table, warnings)


def _import_trusted(trust: Any) -> list[Any]:
    items = trust if isinstance(trust, list | tuple) else [trust]
    return [import_object(item) if isinstance(item, str) else item for item in items]


def _log_outcome(flags: np.ndarray, threshold: float, provenance: Provenance, warnings: list[str]) -> None:
    caveats = ["The models were trained on a demo dataset."] if provenance.stand_in else []
    summary = f"Flagged {flags.sum():,} of {len(flags):,} rows at threshold {threshold:.3f}."
    log.info(" ".join([summary, *caveats, *describe_delays(**provenance.delays)]))
    for warning in warnings:
        log.warning(f"Warning: {warning}")


def _order_rows(
    scored_rows: Transactions, history: Transactions | None, settings: DataSettings
) -> tuple[Transactions, np.ndarray]:
    """Return all rows in the order in which the models read them, and that permutation of the history and the input."""
    rows = scored_rows if history is None else history.append_rows(scored_rows)
    keeps_file_order = settings.split == "file" and settings.view == "published"
    order = np.arange(len(rows)) if keeps_file_order else np.argsort(rows.time, kind="stable")
    return rows.take(order), order


def _score_rows(
    models: dict[str, LoadedModel], ensemble: Ensemble, scored_indices: np.ndarray, is_pending: np.ndarray | None
) -> pa.Table:
    start_index = int(scored_indices.min())
    scores = {}
    for title, (fitted_models, data) in models.items():
        seed_scores = predict_probabilities(fitted_models, data, slice(start_index, len(data)))
        scores[title] = dict(zip(ensemble.seeds, seed_scores, strict=True))
        fitted_models[-1].free_memory()
    probabilities = ensemble.combine_scores(lambda title, seed: scores[title].pop(seed))[scored_indices - start_index]
    flags = apply_threshold(probabilities, ensemble.threshold)
    if is_pending is not None:
        flags &= ~is_pending
    voters = ensemble.voters or ensemble.members
    typologies = vote_typologies([predict_typologies(*models[title], scored_indices[flags]) for title in voters])
    return build_alert_table(list(models.values()), scored_indices, probabilities, flags, typologies, is_pending)
