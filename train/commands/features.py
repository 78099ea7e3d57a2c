"""The `features` command: the feature matrix as a Parquet file."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from amlbase.core.atomic import write_atomically
from amlbase.core.checksums import compute_array_digest, compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.core.progress import iterate_with_progress
from amlbase.features.matrix import Matrix, split_row_blocks
from amlbase.train.config.paths import DEFAULT_OUTPUT_DIRECTORY, expand_user_path
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.dataset import load_dataset
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.loading import DatasetLoader, RawDataset, load_raw_dataset
from amlbase.train.stages.resource_limits import validate_disk_space
from amlbase.train.store.artifacts import FORMAT_VERSION

log = logging.getLogger(__name__)

METADATA_KEY = b"amlbase_key"
COMPRESSED_BYTES_PER_VALUE = 2
TRANSPOSE_ROW_COUNT = 512  # a tile that stays in the processor's cache


@dataclass(frozen=True)
class FeaturesConfig(DatasetCommandConfig):
    """The keys of `features`.

    Attributes:
        out: The directory of features.parquet. By default one under `outputs/`, named for the configuration.
    """

    data: DataSettings
    out: str | None = None


def write_features(config: FeaturesConfig, load_raw: DatasetLoader = load_raw_dataset) -> Path:
    """Write the features in file order, unless the same file exists, and return its path."""
    dataset = load_dataset(config.data, load_raw)
    features = StoredFeatures(dataset.training)
    key = compute_parquet_key(dataset.raw, features)
    default_directory = DEFAULT_OUTPUT_DIRECTORY / f"{dataset.raw.name}-features-{key[:8]}"
    path = (expand_user_path(config.out) if config.out else default_directory) / "features.parquet"
    if not path.exists():
        with write_atomically(path, lambda existing_path: _read_key(existing_path) == key) as temporary_path:
            _write_parquet(features, dataset.raw.ledger.ids, key, temporary_path)
    elif _read_key(path) != key:
        raise AmlbaseError(f"{path} exists, and was not made with these data and settings. Set another out=")
    log.info(f"Features: {path}")
    return path


def compute_parquet_key(raw: RawDataset, features: StoredFeatures) -> str:
    """Return a digest of the features, the file order and the transaction ids."""
    training = features.dataset
    order_digest = compute_array_digest(training.split.order)
    return compute_digest(features.compute_key(training.families), order_digest, *raw.compute_id_digests())


def _write_parquet(features: StoredFeatures, ids: pa.Array | None, key: str, path: Path) -> None:
    training = features.dataset
    matrix = features.open_matrix(training.families)
    row_count = len(training.rows)
    validate_disk_space(COMPRESSED_BYTES_PER_VALUE * row_count * len(matrix.columns), path.parent, "The Parquet file")
    inverse_order = training.split.inverse_order
    id_fields = [] if ids is None else [("id", ids.type)]
    schema = pa.schema(
        [("row", pa.int64()), *id_fields, *((name, pa.float32()) for name in matrix.columns)],
        metadata={METADATA_KEY: key, "format_version": str(FORMAT_VERSION), "view": training.context.view}
        | training.settings.format_delays(),
    )
    options = {"use_dictionary": False, "write_statistics": ["row"], "compression": "lz4"}
    with pyarrow.parquet.ParquetWriter(path, schema, **options) as writer, ThreadPoolExecutor(1) as pool:
        pending_write: Future | None = None
        for block in iterate_with_progress(split_row_blocks(slice(0, row_count)), "Writing Parquet", "block"):
            id_columns = [] if ids is None else [ids[block]]
            feature_columns = _read_columns(matrix, inverse_order[block])  # while the previous block is being written
            table = pa.table([np.arange(block.start, block.stop), *id_columns, *feature_columns], schema=schema)
            if pending_write:
                pending_write.result()
            pending_write = pool.submit(writer.write_table, table)
        if pending_write:
            pending_write.result()


def _read_columns(matrix: Matrix, rows: np.ndarray) -> list[np.ndarray]:
    """Return one contiguous array per column."""
    columns: list[np.ndarray] = []
    for values in matrix.read_column_blocks(rows):
        transposed = np.empty(values.shape[::-1], np.float32)
        for tile in split_row_blocks(slice(0, len(values)), TRANSPOSE_ROW_COUNT):
            transposed[:, tile] = values[tile].T
        columns.extend(transposed)
    return columns


def _read_key(path: Path) -> str | None:
    try:
        return (pyarrow.parquet.read_schema(path).metadata or {}).get(METADATA_KEY, b"").decode()
    except (OSError, pa.ArrowInvalid):
        return None
