"""Reading an export, or AMLworld-Compact's release, from a directory."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import convert_json, load_array, load_json, load_probabilities
from amlbase.ledger import TYPOLOGIES, UNTYPED
from amlbase.scoring.coreset import Coreset
from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.published import RELEASES
from amlbase.scoring.results import Example, TrainingCurve
from amlbase.scoring.thresholds import is_valid_rule
from amlbase.train.export.contents import Export, OutputsByModel, SeedOutputs
from amlbase.train.export.layout import (
    CORESET_FEATURES_FILE,
    CORESET_TYPOLOGIES_FILE,
    EXAMPLES_FILE,
    FILE_METADATA_FILE,
    TEST_LABELS_FILE,
    TEST_TYPOLOGIES_FILE,
    ExportLayout,
)
from amlbase.train.export.manifest import ExportManifest, read_export_manifest
from amlbase.train.store.artifacts import MANIFEST_FILE


@dataclass(frozen=True, eq=False)
class ExportedSeed(SeedOutputs):
    """One seed's files in an export. Each array is validated against the lengths of `ground_truth`."""

    layout: ExportLayout
    ground_truth: GroundTruth
    member: str
    seed: int

    def load_threshold(self) -> float | None:
        has_threshold = self.layout.get_meta_path(self.member, self.seed).exists()
        return read_seed_threshold(self.layout, self.member, self.seed) if has_threshold else None

    def load_test_scores(self) -> np.ndarray:
        assert self.ground_truth.labels is not None
        path = self.layout.get_test_scores_path(self.member, self.seed)
        return load_probabilities(path, len(self.ground_truth.labels))

    def load_test_typologies(self) -> np.ndarray | None:
        assert self.ground_truth.labels is not None
        return _read_typologies(self.layout.get_typologies_path(self.member, self.seed), len(self.ground_truth.labels))

    def has_validation_scores(self) -> bool:
        return self.layout.get_validation_scores_path(self.member, self.seed).exists()

    def load_validation_scores(self) -> np.ndarray:
        assert self.ground_truth.validation_labels is not None
        path = self.layout.get_validation_scores_path(self.member, self.seed)
        return load_probabilities(path, len(self.ground_truth.validation_labels))

    def load_curve(self) -> TrainingCurve | None:
        path = self.layout.get_curve_path(self.member, self.seed)
        return TrainingCurve.load(path) if path.exists() else None


def read_exports(directory: Path) -> list[Export]:
    """Return each dataset in `directory`. An export has one, and AMLworld-Compact's release has several."""
    manifest = read_export_manifest(directory) if (directory / MANIFEST_FILE).exists() else None
    layouts = ExportLayout.find_all(directory)
    if not layouts:
        raise AmlbaseError(
            f"{directory} holds no export: it has neither extras/ nor ml_baselines/. Run `amlbase export` first"
        )
    return [read_export(layout, manifest) for layout in layouts]


def read_export(layout: ExportLayout, manifest: ExportManifest | None) -> Export:
    """Return the dataset of `layout`, whose `manifest` the caller has read."""
    ground_truth = read_ground_truth(layout)
    if manifest and ground_truth.file_row_count is None:  # format 1 lacks it, but its three subsets hold every row
        ground_truth = replace(ground_truth, file_row_count=sum(manifest.provenance.rows.values()))
    has_ensemble = layout.scoring_metadata_path.exists()
    return Export(
        layout=layout,
        manifest=manifest,
        ground_truth=ground_truth,
        members=_find_outputs(layout, ground_truth),
        references=_find_outputs(layout.reference_layout, ground_truth),
        ensemble=read_ensemble(layout) if has_ensemble else None,
        has_validation_threshold=has_ensemble and "validation_threshold" in _read_evaluation_metadata(layout),
        examples=_read_examples(layout.test_directory / EXAMPLES_FILE),
    )


def read_ground_truth(layout: ExportLayout) -> GroundTruth:
    """Return the labels and the coreset. A directory with only a coreset has no labels for the other test rows."""
    coreset = None
    coreset_typologies = None
    if layout.coreset_directory.is_dir():
        coreset = Coreset.load(layout.coreset_directory)
        coreset_typologies = _read_typologies(layout.coreset_directory / CORESET_TYPOLOGIES_FILE, len(coreset.labels))
    if not layout.test_directory.is_dir():
        return GroundTruth(layout.dataset, None, None, coreset, coreset_typologies)
    labels = load_probabilities(layout.test_directory / TEST_LABELS_FILE).astype(np.int8)
    if coreset:
        coreset.validate_labels(labels, layout.coreset_directory)
    optional_fields: dict[str, Any] = {
        name: load_array(path, "fib", len(labels) if path.parent == layout.test_directory else None)
        for name, path in layout.optional_ground_truth_paths.items()
        if path.exists()
    }
    metadata_path = layout.test_directory / FILE_METADATA_FILE
    if metadata_path.exists():
        optional_fields["file_row_count"] = convert_json(load_json(metadata_path).get("rows"), int, metadata_path)
    release = RELEASES.get(layout.dataset)
    if release and len(labels) == len(release.test_rows):
        optional_fields.setdefault("file_rows", np.array(release.test_rows))
    typologies = _read_typologies(layout.test_directory / TEST_TYPOLOGIES_FILE, len(labels))
    return GroundTruth(layout.dataset, labels, typologies, coreset, coreset_typologies, **optional_fields)


def read_ensemble(layout: ExportLayout) -> Ensemble:
    """Return the ensemble at its validation threshold or, for AMLworld-Compact's files, at their threshold."""
    path = layout.scoring_metadata_path
    evaluation = _read_evaluation_metadata(layout)
    threshold = _validate_threshold(evaluation.get("threshold"), path, "evaluation.threshold")
    if "validation_threshold" in evaluation:
        threshold = _validate_threshold(evaluation["validation_threshold"], path, "evaluation.validation_threshold")
    defaults = {"members": [], "seeds": [], "rule": "grid"}
    ensemble = convert_json(defaults | evaluation | {"threshold": threshold}, Ensemble, path)
    if not is_valid_rule(ensemble.rule) or len(ensemble.weights or ensemble.members) != len(ensemble.members):
        raise AmlbaseError(f"{path} is corrupt: its rule is unknown, or its weights do not match its members")
    if not set(ensemble.voters or ()) <= set(ensemble.members):
        raise AmlbaseError(f"{path} is corrupt: its voters are not among its members")
    return ensemble


def read_seed_threshold(layout: ExportLayout, member: str, seed: int) -> float:
    """Return one seed's validation threshold."""
    path = layout.get_meta_path(member, seed)
    return _validate_threshold(load_json(path).get("threshold"), path, "threshold")


def read_feature_columns(layout: ExportLayout) -> list[str]:
    """Return the column names of the run's feature families."""
    with np.load(layout.coreset_directory / CORESET_FEATURES_FILE) as arrays:
        return arrays["columns"].tolist()


def _find_outputs(layout: ExportLayout, ground_truth: GroundTruth) -> OutputsByModel:
    seeds_by_member: dict[str, list[int]] = {}
    for path in layout.test_directory.glob("*/seed_*.npy"):
        if match := re.fullmatch(r"seed_(\d+)", path.stem):
            seeds_by_member.setdefault(path.parent.name, []).append(int(match[1]))
    return {
        member: {seed: ExportedSeed(layout, ground_truth, member, seed) for seed in sorted(seeds)}
        for member, seeds in sorted(seeds_by_member.items())
    }


def _read_evaluation_metadata(layout: ExportLayout) -> dict[str, Any]:
    path = layout.scoring_metadata_path
    return convert_json(load_json(path).get("evaluation", {}), dict, path)


def _read_examples(path: Path) -> list[Example] | None:
    return convert_json(load_json(path).get("examples"), list[Example], path) if path.exists() else None


def _read_typologies(path: Path, row_count: int) -> np.ndarray | None:
    if not path.exists():
        return None
    typologies = load_array(path, "iu", row_count)
    if typologies.min() < UNTYPED or typologies.max() >= len(TYPOLOGIES):
        raise AmlbaseError(f"{path} is corrupt: typology ids must be from {UNTYPED} to {len(TYPOLOGIES) - 1}")
    return typologies.astype(np.int8)


def _validate_threshold(value: Any, path: Path, key: str) -> float:
    if not isinstance(value, float | int) or not 0 <= value <= 1:
        raise AmlbaseError(f"{path} is corrupt: {key} is not a number from 0 to 1")
    return float(value)
