"""The third stage: compute each feature family once, into the store or for one command."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from amlbase.core.backend import Array, translate_gpu_errors
from amlbase.core.checksums import compute_digest
from amlbase.core.serialization import convert_json
from amlbase.features.families.registry import FAMILY_FACTORIES
from amlbase.features.family import FeatureContext, FeatureFamily
from amlbase.features.look_ahead import LOOK_AHEAD_CHECK, validate_family
from amlbase.features.matrix import ColumnBlock, ColumnSummary, Matrix, compute_columns, summarize_columns
from amlbase.ledger import Transactions
from amlbase.models import Inputs, TrainingData
from amlbase.scoring.results import StageTiming
from amlbase.train.config.fingerprint import compute_fingerprint
from amlbase.train.stages.dataset import TrainingDataset
from amlbase.train.stages.resource_limits import validate_disk_space

log = logging.getLogger(__name__)

MATRIX_FILE = "matrix.npy"
FLOAT32_BYTES = 4
MAX_FAMILY_BYTES_IN_MEMORY = 1 << 28  # a larger family of `TemporaryFeatures` goes to a file


@dataclass(frozen=True)
class FamilyRecord:
    """The manifest of a stored feature family."""

    stage: StageTiming
    summary: ColumnSummary


class StoredFeatures:
    """A dataset's feature families in the store. They stay open, so that one copy on the GPU serves every model."""

    def __init__(self, dataset: TrainingDataset) -> None:
        self.dataset = dataset
        self._family_keys: dict[str, str] = {}
        self._open_families: dict[str, tuple[ColumnBlock, FamilyRecord]] = {}
        self._device_arrays: dict[str, Array] = {}

    def compute_key(self, families: Sequence[FeatureFamily]) -> str:
        """Return a digest of all that determines the values of `families`, without computing them."""
        return compute_digest([self.compute_family_key(family) for family in families])

    def open_matrix(self, families: Sequence[FeatureFamily]) -> Matrix:
        """Return the columns of `families`, computing those that the store lacks."""
        return Matrix(tuple(map(self.open_block, families)))

    def get_records(self, families: Sequence[FeatureFamily]) -> dict[str, FamilyRecord]:
        """Return each family's record by name, computing those that the store lacks."""
        return {family.name: self._open_family(family)[1] for family in families}

    def build_training_data(self, families: Sequence[FeatureFamily]) -> TrainingData:
        """Return the input of a model that reads `families`."""
        dataset = self.dataset
        return TrainingData(
            training_labels=dataset.training_labels,  # first, so that invalid labels cost no feature computation
            transactions=dataset.rows,
            features=self.open_matrix(families),
            encoding=dataset.context.encoding,
            view=dataset.context.view,
            time_scale=dataset.context.time_scale,
            test_start=dataset.split.test_start,
        )

    def compute_code_digest(self, family: FeatureFamily) -> str:
        """Return the part of a custom family's key that covers its code."""
        digest = compute_fingerprint(family.compute)
        return compute_digest(digest, LOOK_AHEAD_CHECK) if self.dataset.context.view == "past" else digest

    def open_block(self, family: FeatureFamily) -> ColumnBlock:
        """Return one family's columns, computing them if the store lacks them."""
        return self._open_family(family)[0]

    def compute_family_key(self, family: FeatureFamily) -> str:
        """Return one family's key in the store."""
        schema_digest = compute_digest(family.name, family.columns)
        if schema_digest not in self._family_keys:
            context = self.dataset.context
            self._family_keys[schema_digest] = compute_digest(
                schema_digest,
                family.version,
                family.settings,
                None if family.name in FAMILY_FACTORIES else self.compute_code_digest(family),
                self.dataset.rows.digest,
                (context.view, context.encoding, context.time_scale),
            )
        return self._family_keys[schema_digest]

    def _open_family(self, family: FeatureFamily) -> tuple[ColumnBlock, FamilyRecord]:
        key = self.compute_family_key(family)
        if key not in self._open_families:
            artifact = self.dataset.store.get_or_build("matrices", key, partial(self._build_family, family, key))
            block = ColumnBlock(family.columns, artifact.directory / MATRIX_FILE, self._device_arrays.pop(key, None))
            self._open_families[key] = (block, convert_json(artifact.manifest, FamilyRecord, artifact.directory))
        return self._open_families[key]

    def _build_family(self, family: FeatureFamily, key: str, directory: Path) -> dict[str, Any]:
        dataset = self.dataset
        block, record = compute_family(family, dataset.rows, dataset.context, directory / MATRIX_FILE, hide_ties=True)
        self._device_arrays[key] = block.device_array
        return asdict(record)


class TemporaryFeatures:
    """Computes each family of `rows` once, in memory or, if it is large, in `directory`. See `compute_family`."""

    def __init__(self, rows: Transactions, context: FeatureContext, directory: Path, hide_ties: bool = False) -> None:
        self.rows = rows
        self.context = context
        self.directory = directory
        self.hide_ties = hide_ties
        self._blocks: dict[str, tuple[str, ColumnBlock]] = {}  # by schema digest, with the settings' digest

    def build_inputs(self, families: Sequence[FeatureFamily]) -> Inputs:
        """Return the input of a model that reads `families`."""
        matrix = Matrix(tuple(map(self.get_block, families)))
        return Inputs(self.rows, matrix, self.context.encoding, self.context.view, self.context.time_scale)

    def get_block(self, family: FeatureFamily) -> ColumnBlock:
        """Return the family's columns. They replace those of the same family with other settings."""
        key = compute_digest(family.name, family.columns)
        settings_digest = compute_digest(family.settings) if family.name in FAMILY_FACTORIES else ""
        if key not in self._blocks or self._blocks[key][0] != settings_digest:
            self._blocks.pop(key, None)
            is_small = FLOAT32_BYTES * len(self.rows) * len(family.columns) <= MAX_FAMILY_BYTES_IN_MEMORY
            path = self.directory / f"{key}.npy"
            path.unlink(missing_ok=True)
            block, record = compute_family(family, self.rows, self.context, None if is_small else path, self.hide_ties)
            if truncated_count := record.summary.marked_cells:
                log.info(f"{truncated_count:,} values of the {family.name} features are -1: their search was truncated")
            self._blocks[key] = (settings_digest, block)
        return self._blocks[key][1]


def compute_family(
    family: FeatureFamily, rows: Transactions, context: FeatureContext, path: Path | None, hide_ties: bool = False
) -> tuple[ColumnBlock, FamilyRecord]:
    """Compute a family's columns into the file `path`, or into memory if that is None.

    Under `view=past` a custom family must not read later rows. With `hide_ties`, as for training, it must not read rows
    of the same timestamp either. Exports of amlbase 0.2.0 may hold families that do, and must still predict.
    """
    started_at = time.perf_counter()
    if path is not None:
        validate_disk_space(FLOAT32_BYTES * len(rows) * len(family.columns), path.parent, "The features")
    with translate_gpu_errors(context.device, f"computing the {family.name} features"):
        block = compute_columns(family, rows, context.backend, path)
        if context.view == "past" and family.name not in FAMILY_FACTORIES:
            validate_family(family, rows, block, context.backend, hide_ties)
    summary = summarize_columns(family, block, context.threads)
    timing = StageTiming(f"features: {family.name}", context.device, time.perf_counter() - started_at)
    log.info(
        f"Features: {family.name}, {len(family.columns)} columns, view={context.view}, "
        f"in {timing.seconds:.1f} s on {timing.device}"
    )
    return block, FamilyRecord(timing, summary)
