"""The first stage of `Stacked`: one XGBoost booster per fold, which scores the fold that it did not train on."""

import json
import shutil
from pathlib import Path

import numpy as np

from amlbase.core.backend import Backend
from amlbase.core.serialization import load_json
from amlbase.features.matrix import Matrix, split_row_blocks
from amlbase.ledger import HOUR, Transactions
from amlbase.models.boosting.sampling import ImportanceSample
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.data import Inputs, TrainingData

FOLD_COUNT = 3
BLOCKS_PER_TIME_SCALE = 6
NO_TIME_BLOCKS = 0  # the value of `block_seconds` that assigns folds by a hash of each row
MAX_FOLD_FRACTION = 0.7  # of the training rows, and of the illicit ones
FOLD_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
FILE_PREFIX = "first_stage"
FOLDS_FILE = f"{FILE_PREFIX}.json"


def choose_block_seconds(data: TrainingData) -> int:
    """Return the length of the time blocks that are assigned to folds round-robin, or `NO_TIME_BLOCKS`.

    Blocks keep a burst of similar rows in one fold. A block is no shorter than the median step between distinct
    timestamps. If one fold would still hold most rows, as when all laundering has one date, no blocks are used.
    """
    training_rows = data.transactions.take(data.train)
    time_steps = np.diff(np.sort(training_rows.time))
    time_steps = time_steps[time_steps > 0]
    median_step = int(np.median(time_steps)) if len(time_steps) else 1
    block_seconds = max(data.time_scale // BLOCKS_PER_TIME_SCALE, median_step)
    folds = assign_folds(training_rows, block_seconds)
    illicit_folds = folds[data.labels[data.train] == 1]
    largest_fraction = max(np.bincount(subset).max() / len(subset) for subset in (folds, illicit_folds))
    return block_seconds if largest_fraction <= MAX_FOLD_FRACTION else NO_TIME_BLOCKS


def assign_folds(transactions: Transactions, block_seconds: int) -> np.ndarray:
    """Return the int8 fold index of each row, which depends on no other row.

    Under `NO_TIME_BLOCKS` it is a hash of the row's time and amount.
    """
    if block_seconds != NO_TIME_BLOCKS:
        return (transactions.time // block_seconds % FOLD_COUNT).astype(np.int8)
    hashes = transactions.time.astype(np.uint64)
    for word in (np.uint64(0), transactions.amount_paid.view(np.uint64), np.uint64(0)):
        hashes = (hashes ^ word ^ (hashes >> np.uint64(32))) * FOLD_HASH_MULTIPLIER
    return ((hashes >> np.uint64(32)) % np.uint64(FOLD_COUNT)).astype(np.int8)


def train_first_stage(
    directory: Path,
    data: TrainingData,
    matrix: Matrix,
    sample: ImportanceSample,
    columns: tuple[int, ...] | None,
    adapter: XgBoostAdapter,
    round_count: int,
    params: dict,
) -> None:
    """Train one booster per fold on the other folds' rows of `sample`, and write them to `directory`.

    `matrix` is `data.features`, read onto the device where `adapter` bins it. `columns` is from `select_columns`.
    """
    block_seconds = choose_block_seconds(data)
    folds = assign_folds(data.transactions.take(sample.rows), block_seconds)
    features = adapter.select_columns(matrix[sample.rows], columns) if columns else matrix[sample.rows]
    for fold in range(FOLD_COUNT):
        # Rows with the same time and amount share a fold. If it holds the whole sample, its booster trains on it.
        indices = np.flatnonzero((folds != fold) | (folds == fold).all())
        labels = data.labels[sample.rows[indices]]
        training_set = adapter.create_dataset(features[indices], labels, sample.weights[indices], params)
        booster = adapter.train_booster(training_set, round_count, params)
        if columns:
            booster = adapter.restore_columns(booster, columns, len(matrix.columns))
        booster.save(_get_booster_path(directory, fold))
    (directory / FOLDS_FILE).write_text(json.dumps({"block_seconds": block_seconds}))


def predict_out_of_fold(directory: Path, data: Inputs, backend: Backend) -> np.ndarray:
    """Return a float32 probability for every row, from the booster in `directory` that excluded the row's fold."""
    # Stored format 1 has no FOLDS_FILE. Its blocks are 4 hours long, and its second stage splits on the last bits of
    # XGBoost's probabilities, which `TreePredictor` rounds differently.
    is_format_1 = not (directory / FOLDS_FILE).exists()
    block_seconds = 4 * HOUR if is_format_1 else load_json(directory / FOLDS_FILE)["block_seconds"]

    folds = assign_folds(data.transactions, block_seconds)
    scores = np.empty(len(data), np.float32)
    adapter = XgBoostAdapter()
    for fold in range(FOLD_COUNT):
        booster = adapter.load_booster(_get_booster_path(directory, fold))
        for rows in split_row_blocks(np.flatnonzero(folds == fold)):
            if is_format_1:
                scores[rows] = adapter.predict_probabilities(booster.native_booster, data.features[rows])
            else:
                scores[rows] = booster.predict(data.features, rows, backend)
    return scores


def copy_first_stage(source_directory: Path, target_directory: Path) -> None:
    """Copy the files that `train_first_stage` wrote to the existing `target_directory`."""
    for path in source_directory.glob(f"{FILE_PREFIX}*"):
        shutil.copyfile(path, target_directory / path.name)


def _get_booster_path(directory: Path, fold: int) -> Path:
    return directory / f"{FILE_PREFIX}_{fold}{XgBoostAdapter.file_suffix}"
