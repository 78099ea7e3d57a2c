"""Describing a new export's data, models and provenance, for its manifest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.settings import diff_settings
from amlbase.features.families.registry import resolve_feature_set
from amlbase.features.family import FeatureFamily
from amlbase.features.time_scale import format_duration
from amlbase.ledger.synth import is_demo_dataset
from amlbase.models.built_in import get_traits
from amlbase.scoring.results import ModelProvenance, Provenance
from amlbase.train.config.model_specs import ESTIMATOR_TYPE, ModelSpec
from amlbase.train.config.settings import DataSettings, ExportSettings
from amlbase.train.export.accounts_reference import AccountsReference
from amlbase.train.export.custom_families import FamilySignature
from amlbase.train.export.custom_models import ConstructorRecord
from amlbase.train.export.input_profile import InputProfile
from amlbase.train.export.ledger_sketch import LedgerSketch
from amlbase.train.export.manifest import ExportedModel, ExportManifest
from amlbase.train.export.plan import ExportPlan
from amlbase.train.stages.dataset import SUBSET_NAMES, TrainingDataset
from amlbase.train.stages.ensembles import FittedEnsembles
from amlbase.train.stages.runs import RunsByModel, needs_look_ahead_check

REPORTED_SETTINGS = ("without", "time_origin", "gfp")  # the data settings for which Provenance has no field
LOCAL_SETTINGS = ("store", "data_dir")  # a reader of the export sets its own
VISIBLE_LABELS = "training, to fit; validation, to stop, to choose thresholds and to fit typology classifiers"
MATURED_LABELS = "; matured ones from before the test period, as features"


def build_manifest(plan: ExportPlan, runs: RunsByModel, ensembles: FittedEnsembles) -> ExportManifest:
    """Return the manifest of a new export."""
    return ExportManifest(
        key=plan.key,
        dataset=plan.dataset.raw.name,
        seeds=plan.seeds,
        provenance=_build_provenance(plan, runs, ensembles),
        encoding=asdict(plan.dataset.training.context.encoding),
        **describe_inputs(plan, ensembles),
    )


def describe_inputs(plan: ExportPlan, ensembles: FittedEnsembles) -> dict[str, Any]:
    """Return the manifest's fields that a rerun refreshes: files may have moved, and older exports lack some."""
    ledger = plan.dataset.raw.ledger
    training = plan.dataset.training
    config = {key: value for key, value in _to_json_settings(training).items() if key not in LOCAL_SETTINGS}
    accounts_path = ledger.schema.accounts
    if accounts_path and str(config["dataset"]["accounts"]).lower() != "true":  # true means the dataset's own download
        config["dataset"]["accounts"] = None
    return {
        "members": [_describe_model(plan, spec, ensembles) for spec in plan.specs],
        "config": config,
        "reading": asdict(replace(ledger.schema, accounts=None)),
        "accounts_table": accounts_path and AccountsReference.from_path(Path(accounts_path), plan.directory),
        "custom_families": {
            name: FamilySignature.from_family(family, training.context)
            for name, family in _collect_custom_families(plan).items()
        },
        "training_ledger": LedgerSketch.from_transactions(ledger.transactions),
        "input_profile": InputProfile.from_training_rows(
            training.rows.take(training.split.train), training.context.encoding
        ),
    }


def _to_json_settings(training: TrainingDataset) -> dict[str, Any]:
    settings = training.settings
    families = resolve_feature_set(settings.features)
    return {entry.name: getattr(settings, entry.name) for entry in fields(settings)} | {
        "dataset": {key: None if hasattr(value, "iloc") else value for key, value in settings.dataset.items()},
        "features": [family if isinstance(family, str) else family.name for family in families],
        "cuts": settings.cuts and [cut if isinstance(cut, float) else str(cut) for cut in settings.cuts],
        "split": training.split.method,
        "time_scale": format_duration(training.context.time_scale),
    }


def _collect_custom_families(plan: ExportPlan) -> dict[str, FeatureFamily]:
    """Return them with all their columns, as `trust=` provides them."""
    return {
        family.name: family
        for spec in plan.specs
        if spec.model.uses_features
        for family in resolve_feature_set(spec.model.features or plan.dataset.training.settings.features)
        if not isinstance(family, str)
    }


def _describe_model(plan: ExportPlan, spec: ModelSpec, ensembles: FittedEnsembles) -> ExportedModel:
    title = plan.titles[spec.name]
    is_custom = not spec.is_built_in and spec.model_type != ESTIMATOR_TYPE
    return ExportedModel(
        name=spec.name,
        title=title,
        kind=spec.model_type,
        settings=spec.settings,
        families=[family.name for family in plan.dataset.training.get_model_families(spec.model)],
        threshold=ensembles.by_title[title].threshold,
        has_all_columns=spec.model.features is not None,
        constructor=ConstructorRecord.from_model(spec.model) if is_custom else None,
    )


def describe_data(training: TrainingDataset, ensemble_method: str) -> Provenance:
    """Return the part of the provenance that the split and the settings determine."""
    view = training.context.view
    delays = training.settings.format_delays()
    config = _to_json_settings(training)
    times = {name: training.rows.time[getattr(training.split, name)] for name in SUBSET_NAMES}
    return Provenance(
        stand_in=is_demo_dataset(training.rows),
        split=training.split.method,
        view=view,
        features="+".join(config["features"]),
        time_scale=config["time_scale"],
        scoring_delay=delays.get("scoring_delay"),
        label_delay=delays.get("label_delay"),
        changed=diff_settings({key: config[key] for key in REPORTED_SETTINGS}, asdict(DataSettings()))
        | diff_settings({"ensemble": ensemble_method}, asdict(ExportSettings())),
        rows={name: len(subset_times) for name, subset_times in times.items()},
        periods={name: _format_period(subset_times) for name, subset_times in times.items()},
        training_rows_after_first_test_row=int((times["train"] > times["test"].min()).sum()),
        visible_transactions=_describe_visible_rows(view, delays.get("scoring_delay")),
        visible_labels=VISIBLE_LABELS + (MATURED_LABELS if "label_delay" in delays else ""),
    )


def describe_models(specs: Sequence[ModelSpec], titles: Mapping[str, str]) -> dict[str, ModelProvenance]:
    """Return each model's provenance by title. `titles` are by model name."""
    return {titles[spec.name]: _build_model_provenance(spec) for spec in specs}


def _build_provenance(plan: ExportPlan, runs: RunsByModel, ensembles: FittedEnsembles) -> Provenance:
    raw = plan.dataset.raw
    ledger = raw.ledger
    training = plan.dataset.training
    run_records = [run.record for spec in plan.specs for run in runs[spec.name]]
    model_families = [family for spec in plan.specs for family in training.get_model_families(spec.model)]
    families = {family.name: family for family in (*training.families, *model_families)}
    family_records = plan.features.get_records(list(families.values()))
    importances = [record.importance for record in run_records if record.importance]
    importance_sums: Counter[str] = sum(map(Counter, importances), Counter())
    coreset = plan.provided_coreset
    return replace(
        describe_data(training, plan.settings.ensemble),
        matched_pattern_rows=ledger.pattern_row_count - ledger.unmatched_pattern_row_count,
        unmatched_pattern_rows=ledger.unmatched_pattern_row_count,
        marked_cells={
            name: record.summary.marked_cells for name, record in family_records.items() if record.summary.marked_cells
        },
        notes=_list_notes(plan, runs) + ensembles.describe_missed_targets(),
        coreset="drawn" if coreset is None else "given",
        is_the_published_file=raw.is_download or bool(coreset and coreset.inherited_threshold),
        account_columns=ledger.schema.account_fields,
        ignored_account_columns=ledger.schema.ignored_account_columns,
        data_digest=ledger.transactions.digest,
        families={name: family.version for name, family in families.items()},
        versions=run_records[0].versions
        | {library: ", ".join(sorted(versions)) for library, versions in plan.runs_by_version.items()},
        members=describe_models(plan.specs, plan.titles),
        stages=[
            raw.timing,
            *(record.stage for record in family_records.values()),
            *(record.stage for record in run_records),
        ],
        importance={name: total / len(importances) for name, total in importance_sums.items()},
    )


def _describe_visible_rows(view: str, scoring_delay: str | None) -> str:
    if view != "past":
        return "later rows too, as published"
    later_rows = f", and rows up to {scoring_delay} after it as an unordered set" if scoring_delay else ""
    return f"each row and strictly earlier rows{later_rows}"


def _build_model_provenance(spec: ModelSpec) -> ModelProvenance:
    traits = get_traits(spec.model)
    return ModelProvenance(
        changed={f"{spec.name}.{key}": value for key, value in spec.changed_settings.items()},
        paper_name=traits.paper_name,
        departures=list(traits.departures),
        cite=["scikit-learn"] if spec.model_type == ESTIMATOR_TYPE else [],
    )


def _format_period(times: np.ndarray) -> list[str]:
    return [str(np.datetime64(int(bound), "s")) for bound in (times.min(), times.max())]


def _list_notes(plan: ExportPlan, runs: RunsByModel) -> list[str]:
    training = plan.dataset.training
    notes = []
    if unused_row_count := training.split.test_start - training.split.validation_stop:
        cause = (
            "get it after the test period starts" if training.context.label_delay else "follow the earliest test row"
        )
        notes.append(f"{unused_row_count:,} rows are not used as labels: they have none, or {cause}.")
    if scoring_delay := training.context.scoring_delay:
        test_times = training.rows.time[training.split.test]
        if cut_off_count := np.count_nonzero(test_times + scoring_delay > training.rows.time.max()):
            notes.append(f"The file ends within the scoring_delay of {cut_off_count:,} test rows.")
    for library, versions in plan.runs_by_version.items():
        if len(versions) > 1:
            notes.append(f"The runs were trained with different versions of {library}: {', '.join(sorted(versions))}.")
    unchecked_titles = [
        plan.titles[spec.name]
        for spec in plan.specs
        if needs_look_ahead_check(training, spec.model)
        and not all(run.record.is_look_ahead_checked for run in runs[spec.name])
    ]
    if unchecked_titles:
        notes.append(
            f"{', '.join(unchecked_titles)}: trained by an earlier amlbase, which neither checked for look-ahead "
            "nor noticed edits to indirectly imported helpers. `run` trains and checks it again."
        )
    return notes + plan.dataset.label_gap_notes
