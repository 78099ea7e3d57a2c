"""Writing an export to its directory. Another configuration's export is never overwritten."""

import logging
import shutil
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from filelock import FileLock

from amlbase.core.atomic import write_atomically
from amlbase.core.serialization import format_json, save_json
from amlbase.ledger import TYPOLOGIES
from amlbase.scoring.coreset import CONSTRUCTION_PROBABILITIES_FILE, format_case_id
from amlbase.scoring.csv_escaping import escape_formulas
from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.published import INHERITED_RULE
from amlbase.scoring.report.text import format_settings
from amlbase.scoring.results import to_json_dict
from amlbase.scoring.thresholds import describe_rule
from amlbase.train.export.builder import NewExport, TrainedSeed, build_export
from amlbase.train.export.contents import Export
from amlbase.train.export.layout import (
    CORESET_FEATURES_FILE,
    CORESET_TYPOLOGIES_FILE,
    ENSEMBLE_PROBABILITIES_FILE,
    EXAMPLES_FILE,
    FILE_METADATA_FILE,
    LOCK_FILE,
    TEST_IDS_FILE,
    TEST_LABELS_FILE,
    TEST_TYPOLOGIES_FILE,
    ExportLayout,
)
from amlbase.train.export.metadata import describe_inputs
from amlbase.train.export.plan import ExportPlan, validate_output_directory
from amlbase.train.export.reader import read_export
from amlbase.train.export.upstream import write_upstream_files
from amlbase.train.stages.ensembles import FittedEnsembles
from amlbase.train.stages.runs import WEIGHTS_DIRECTORY, RunsByModel
from amlbase.train.store.artifacts import MANIFEST_FILE, finish_commit, read_manifest, stage_artifact

log = logging.getLogger(__name__)


def save_export(plan: ExportPlan, runs: RunsByModel, reference_runs: RunsByModel, ensembles: FittedEnsembles) -> Export:
    """Build and write the plan's export, and return it.

    If it already exists, its files are kept and are what is returned. Only its manifest's paths are refreshed.
    """
    export: Export
    plan.directory.mkdir(parents=True, exist_ok=True)
    with FileLock(plan.directory / LOCK_FILE):
        finish_commit(plan.directory)
        if manifest := validate_output_directory(plan):
            _update_manifest(plan.directory, describe_inputs(plan, ensembles))
            export = read_export(ExportLayout(plan.directory, manifest.dataset), manifest)
        else:
            export = build_export(plan, runs, reference_runs, ensembles)
            with stage_artifact(plan.directory) as artifact:
                _write_files(export, replace(export.layout, root=artifact.directory))
                artifact.manifest = asdict(export.manifest)
    log.info(f"Export: {plan.directory}")
    return export


def write_seed_meta(layout: ExportLayout, member: str, seed: int, threshold: float, validation_f1: float) -> None:
    """Write a seed's meta file, byte for byte as AMLworld-Compact does."""
    meta = {"method": member, "dataset": layout.dataset, "seed": seed, "threshold": threshold, "val_f1": validation_f1}
    save_json(layout.get_meta_path(member, seed), meta, end="")


def _update_manifest(directory: Path, changes: dict[str, Any]) -> None:
    content = read_manifest(directory)
    text = format_json(content | msgspec.to_builtins(changes))
    if text != format_json(content):
        with write_atomically(directory / MANIFEST_FILE) as temporary_path:
            temporary_path.write_text(text, "utf-8")


def _write_files(export: NewExport, layout: ExportLayout) -> None:
    _write_ground_truth(export, layout)
    for member, seeds in export.members.items():
        _write_member(layout, member, seeds)
    for member, seeds in export.references.items():
        _write_member(layout.reference_layout, member, seeds)
    save_json(layout.test_directory / EXAMPLES_FILE, {"examples": list(map(to_json_dict, export.examples))})
    _write_coreset(export, layout)
    _write_ensembles(export, layout)
    write_upstream_files(export, layout.root)


def _write_ground_truth(export: NewExport, layout: ExportLayout) -> None:
    ground_truth = export.ground_truth
    assert ground_truth.labels is not None and ground_truth.typologies is not None
    _save_array(layout.test_directory / TEST_LABELS_FILE, ground_truth.labels.astype(np.int64))
    _save_array(layout.test_directory / TEST_TYPOLOGIES_FILE, ground_truth.typologies.astype(np.int64))
    for field_name, path in layout.optional_ground_truth_paths.items():
        _save_array(path, getattr(ground_truth, field_name))
    save_json(layout.test_directory / FILE_METADATA_FILE, {"rows": ground_truth.file_row_count})
    if export.transaction_ids is not None:
        table = pa.table({"row": ground_truth.file_rows, "id": export.transaction_ids.take(ground_truth.file_rows)})
        pyarrow.parquet.write_table(table, layout.test_directory / TEST_IDS_FILE)


def _write_member(layout: ExportLayout, member: str, seeds: Mapping[int, TrainedSeed]) -> None:
    weights_directory = layout.get_weights_directory(member)
    weights_directory.mkdir(parents=True, exist_ok=True)
    for seed, outputs in seeds.items():
        _save_array(layout.get_test_scores_path(member, seed), outputs.load_test_scores())
        _save_array(layout.get_validation_scores_path(member, seed), outputs.load_validation_scores())
        if (typologies := outputs.load_test_typologies()) is not None:
            _save_array(layout.get_typologies_path(member, seed), typologies.astype(np.int64))
        if (curve := outputs.load_curve()) is not None:
            curve.save(layout.get_curve_path(member, seed))
        if (outputs.run.directory / WEIGHTS_DIRECTORY).exists():
            shutil.copytree(outputs.run.directory / WEIGHTS_DIRECTORY, weights_directory, dirs_exist_ok=True)
        validation = outputs.run.record.validation
        write_seed_meta(layout, member, seed, validation.threshold, validation.f1)


def _write_coreset(export: NewExport, layout: ExportLayout) -> None:
    coreset = export.coreset
    ground_truth = export.ground_truth
    directory = layout.coreset_directory
    assert ground_truth.coreset_typologies is not None and ground_truth.file_rows is not None
    typologies = ground_truth.coreset_typologies.astype(np.int64)
    file_rows = ground_truth.file_rows[coreset.indices]
    _save_array(directory / CORESET_TYPOLOGIES_FILE, typologies)
    coreset.save(directory)
    np.savez(
        directory / CORESET_FEATURES_FILE,
        features=export.coreset_features,
        columns=export.feature_columns,
        subset_index=coreset.indices,
    )
    cases = pa.table(
        {
            "case_id": [format_case_id(index) for index in range(len(file_rows))],
            "center_edge_id": [f"e_{row}" for row in file_rows],
            "label": coreset.labels,
            "typology": np.array([*TYPOLOGIES, ""])[typologies],
            "subset_index": coreset.indices,
            "weight": coreset.weights,
        }
    )
    if export.transaction_ids is not None:
        cases = cases.append_column("id", export.transaction_ids.take(file_rows))
    pyarrow.parquet.write_table(cases, directory / "case_index.parquet")
    escape_formulas(cases).to_pandas().to_csv(directory / "case_index.csv", index=False)


def _write_ensembles(export: NewExport, layout: ExportLayout) -> None:
    """Write each model's and each ensemble's probabilities on the coreset, and the scoring metadata."""
    ensemble = export.ensemble
    provenance = export.provenance
    titles = {member.name: member.title for member in export.manifest.members}
    ensembles = {f"{name}_probs_coreset.npy": Ensemble([title], ensemble.seeds) for name, title in titles.items()}
    ensembles[ENSEMBLE_PROBABILITIES_FILE] = ensemble
    protocol = {"view": provenance.view} | provenance.delays
    has_inherited_threshold = export.coreset.inherited_threshold is not None
    metadata: dict[str, Any] = {
        "dataset": layout.dataset,
        "evaluation": {
            "file": ENSEMBLE_PROBABILITIES_FILE,
            "members": ensemble.members,
            "seeds": ensemble.seeds,
            "aggregation": ensemble.aggregation,
            "threshold": export.scorer_threshold,
            "threshold_provenance": INHERITED_RULE if has_inherited_threshold else describe_rule(ensemble.rule),
            "training_split": f"the training part of split={provenance.split}, with {format_settings(protocol)}",
            "validation_threshold": ensemble.threshold,
            "rule": ensemble.rule,
            "weights": ensemble.weights,
            "intercept": ensemble.intercept,
            "voters": ensemble.voters,
        },
    }
    if "gcpal" in titles:  # AMLworld-Compact calls its boosters and GCPAL together the construction ensemble
        construction = Ensemble(list(dict.fromkeys([*ensemble.members, titles["gcpal"]])), ensemble.seeds)
        ensembles[CONSTRUCTION_PROBABILITIES_FILE] = construction
        metadata["construction"] = {
            "file": CONSTRUCTION_PROBABILITIES_FILE,
            "members": construction.members,
            "seeds": construction.seeds,
            "threshold": export.scorer_threshold,
            "frozen": True,
            "note": "These retrained models did not draw the coreset, whose rows and weights are fixed.",
        }

    def load_coreset_scores(member: str, seed: int) -> np.ndarray:
        return export.members[member][seed].load_test_scores()[export.coreset.indices]

    for file_name, file_ensemble in ensembles.items():
        _save_array(layout.coreset_directory / file_name, file_ensemble.combine_scores(load_coreset_scores))
    save_json(layout.scoring_metadata_path, metadata | {"stand_in": provenance.stand_in})


def _save_array(path: Path, array: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
