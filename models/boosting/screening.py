"""Column screening: on large data, a booster trains only on the columns that a small model found most useful.

The cost of a tree is proportional to the column count, and most of the gain is in a few columns.
"""

import math
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from amlbase.core.backend import to_host
from amlbase.features.matrix import Matrix
from amlbase.ledger import TrainingLabels
from amlbase.models.boosting.sampling import ImportanceSample
from amlbase.models.boosting.xgboost_adapter import XgBoostAdapter
from amlbase.models.job import Job

ColumnFraction = Annotated[float, msgspec.Meta(gt=0, le=1)]
MIN_RETAINED_COLUMN_COUNT = 40
MIN_SCREENING_ROW_COUNT = 50_000  # of the sample; on fewer rows, screening saves less time than it takes
MIN_SCREENING_POSITIVE_COUNT = 500  # with fewer, the ranking is noise
SCREENING_ROUND_COUNT = 20
SCREENING_PARAMS = {"max_depth": 6, "learning_rate": 0.3, "max_bin": 64, "max_delta_step": 3.0, "reg_lambda": 5.0}
GAINS_FILE = "gains.npy"


def select_columns(
    matrix: Matrix, labels: TrainingLabels, sample: ImportanceSample, column_share: float, cache_key: Any, job: Job
) -> tuple[int, ...] | None:
    """Return the ascending indices of the most useful `column_share` of the columns, or None for all of them.

    `sample` is of the training rows. `cache_key` holds whatever determines it and `matrix`, besides the job's data.
    """
    sample_labels = labels.labels[sample.rows]
    retained_count = max(math.ceil(column_share * len(matrix.columns)), MIN_RETAINED_COLUMN_COUNT)
    is_large = len(sample.rows) >= MIN_SCREENING_ROW_COUNT and sample_labels.sum() >= MIN_SCREENING_POSITIVE_COUNT
    if retained_count >= len(matrix.columns) or not is_large:
        return None

    def save_gains(directory: Path) -> None:
        adapter = XgBoostAdapter("cpu", job.threads)  # always the CPU, so that the result does not depend on the device
        dataset = adapter.create_dataset(to_host(matrix[sample.rows]), sample_labels, sample.weights, SCREENING_PARAMS)
        booster = adapter.train_booster(dataset, SCREENING_ROUND_COUNT, SCREENING_PARAMS)
        np.save(directory / GAINS_FILE, adapter.get_total_gains(booster.native_booster))

    gains = np.load(job.shared.get_directory("screening", (labels.digest, cache_key), save_gains) / GAINS_FILE)
    return tuple(sorted(np.argsort(-gains, kind="stable")[:retained_count].tolist()))
