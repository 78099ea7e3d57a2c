"""An export as a value, whether it was just built from runs or read from a directory."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.results import Example, Provenance, TrainingCurve
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.manifest import ExportManifest


class SeedOutputs(ABC):
    """The outputs of one model and seed. Arrays are in file order, and are loaded on demand to bound memory."""

    @abstractmethod
    def load_threshold(self) -> float | None:
        """Return the threshold chosen on validation, or None if none is stored."""

    @abstractmethod
    def load_test_scores(self) -> np.ndarray:
        """Return a probability per test row."""

    @abstractmethod
    def load_test_typologies(self) -> np.ndarray | None:
        """Return a predicted typology id per test row, or None if the model predicts none."""

    @abstractmethod
    def has_validation_scores(self) -> bool: ...

    @abstractmethod
    def load_validation_scores(self) -> np.ndarray:
        """Return a probability per validation row."""

    @abstractmethod
    def load_curve(self) -> TrainingCurve | None:
        """Return the training curve, or None if none is stored."""


OutputsByModel = Mapping[str, Mapping[int, SeedOutputs]]  # by title and then by seed, both sorted


@dataclass(frozen=True, eq=False)
class Export:
    """One dataset of an export, or of AMLworld-Compact's release.

    Attributes:
        layout: Where its files are.
        manifest: None for AMLworld-Compact's files.
        ground_truth: The test labels and the coreset.
        members: The trained models.
        references: The reference models.
        ensemble: None if the directory has no scoring metadata.
        has_validation_threshold: False if the ensemble has only AMLworld-Compact's threshold.
        examples: The ensemble's most confident true positives and errors, for the report.
    """

    layout: ExportLayout
    manifest: ExportManifest | None
    ground_truth: GroundTruth
    members: OutputsByModel
    references: OutputsByModel
    ensemble: Ensemble | None
    has_validation_threshold: bool
    examples: list[Example] | None

    @property
    def provenance(self) -> Provenance:
        if self.manifest:
            return self.manifest.provenance
        return Provenance(source=f"the files in {self.layout.root}; the data visible to them is not known")
