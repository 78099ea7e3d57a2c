"""Importance sampling of training batches and of validation rows."""

import math
from typing import NamedTuple

import numpy as np

from amlbase.models.gnn.schedule import TrainingSchedule

ILLICIT_BATCH_FRACTION = 0.25
UNIFORM_DRAW_FRACTION = 0.3  # of the licit draws; the others are proportional to the latest scores
# A validation sample includes the highest-scored licit rows with certainty. These two give their number.
TOP_LICIT_ROWS_PER_ILLICIT_ROW = 4
MIN_TOP_LICIT_ROWS = 1_000
# The CPU rescores the highest-scored rows at this interval, to find the current hard negatives.
RESCORING_INTERVAL = 3  # in epochs
FIRST_RESCORED_FRACTION = 0.1
RESCORED_FRACTION_DECAY = 0.3  # per rescoring, because the scores become more selective
MIN_RESCORED_ROW_COUNT = 50_000


class EpochBatches(NamedTuple):
    """The batches of one epoch. Each array has shape (step_count, batch_size)."""

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray  # of each row's loss


def count_epoch_steps(row_count: int, illicit_count: int, schedule: TrainingSchedule, is_on_gpu: bool) -> int:
    """Return the steps that draw each illicit row `draws_per_illicit_row` times, within the schedule's bounds.

    An epoch is at most one pass over the `row_count` training rows, which shortens it where illicit rows are common.
    """
    illicit_draw_count = round(ILLICIT_BATCH_FRACTION * schedule.batch_size)
    step_count = min(
        math.ceil(schedule.draws_per_illicit_row * illicit_count / illicit_draw_count),
        math.ceil(row_count / schedule.batch_size),
        schedule.gpu_max_steps if is_on_gpu else schedule.max_steps,
    )
    return max(schedule.min_steps, step_count)


def count_rescored_rows(row_count: int, epoch: int, is_on_gpu: bool) -> int:
    """Return how many of the `row_count` training and validation rows are scored after `epoch`."""
    if is_on_gpu or epoch == 0:
        return row_count
    rescoring_index, offset = divmod(epoch, RESCORING_INTERVAL)
    if offset != RESCORING_INTERVAL - 1:
        return 0
    fraction = FIRST_RESCORED_FRACTION * RESCORED_FRACTION_DECAY**rescoring_index
    return min(row_count, max(MIN_RESCORED_ROW_COUNT, int(fraction * row_count)))


def sample_batches(
    labels: np.ndarray, scores: np.ndarray | None, schedule: TrainingSchedule, is_on_gpu: bool, rng: np.random.Generator
) -> EpochBatches:
    """Draw one epoch's batches from the training rows, which have these `labels`.

    Illicit rows and hard negatives (licit rows with high `scores`) are oversampled and down-weighted, so that each
    batch estimates the loss over all rows. The first epoch has no `scores`. It weights the classes as they are drawn,
    which reveals the hard negatives quickly. A GPU has more licit rows in each batch, which lowers the variance of the
    estimate.
    """
    illicit_rows = np.flatnonzero(labels == 1)
    licit_rows = np.flatnonzero(labels == 0)
    batch_size = max(schedule.gpu_batch_size, schedule.batch_size) if is_on_gpu else schedule.batch_size
    illicit_draw_count = round(ILLICIT_BATCH_FRACTION * schedule.batch_size)
    licit_draw_count = batch_size - illicit_draw_count
    step_count = count_epoch_steps(len(labels), len(illicit_rows), schedule, is_on_gpu)

    probabilities = np.ones(len(licit_rows)) if scores is None else scores[licit_rows].astype(np.float64) + 1e-12
    uniform_probability = UNIFORM_DRAW_FRACTION / len(licit_rows)
    probabilities = uniform_probability + (1 - UNIFORM_DRAW_FRACTION) * probabilities / probabilities.sum()
    licit_draws = rng.choice(len(licit_rows), (step_count, licit_draw_count), p=probabilities)
    licit_weights = 1 / (probabilities[licit_draws] * licit_draw_count * len(illicit_rows) * schedule.illicit_weight)
    if scores is None:
        max_weight = (1 - ILLICIT_BATCH_FRACTION) / ILLICIT_BATCH_FRACTION / licit_draw_count
        licit_weights = np.minimum(licit_weights, max_weight)

    rows = np.hstack([rng.choice(illicit_rows, (step_count, illicit_draw_count)), licit_rows[licit_draws]])
    weights = np.hstack([np.full((step_count, illicit_draw_count), 1 / illicit_draw_count), licit_weights])
    return EpochBatches(
        rows=rows.astype(np.int32), labels=labels[rows].astype(np.int64), weights=weights.astype(np.float32)
    )


def sample_validation_rows(labels: np.ndarray, scores: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return indices into `labels`, and weights, whose average precision estimates that of all the rows.

    The sample has every illicit row and the licit rows with the highest `scores`. Below those, the inclusion
    probability decreases with the rank.
    """
    licit_rows = np.flatnonzero(labels == 0)
    top_count = max(MIN_TOP_LICIT_ROWS, TOP_LICIT_ROWS_PER_ILLICIT_ROW * (len(labels) - len(licit_rows)))
    ranked_rows = licit_rows[np.argsort(-scores[licit_rows])]
    inclusion_probability = np.ones(len(labels))
    inclusion_probability[ranked_rows] = np.minimum(1, top_count / np.arange(1, len(licit_rows) + 1)) ** 1.5
    rows = np.flatnonzero(np.random.default_rng(seed).random(len(labels)) < inclusion_probability)
    return rows, 1 / inclusion_probability[rows]
