"""The settings of supervised training, which every architecture has under `schedule`."""

from dataclasses import dataclass
from typing import Annotated

import msgspec

from amlbase.core.settings import PositiveFloat, PositiveInt

BatchSize = Annotated[int, msgspec.Meta(ge=8)]


@dataclass
class TrainingSchedule:
    """The length and the rates of training. An epoch is a series of steps on sampled rows, followed by validation.

    Attributes:
        epochs: The maximum number of epochs, over which the learning rate follows a cosine to zero.
        patience: Early stopping: the number of epochs without a higher validation average precision after which
            training ends.
        batch_size: The number of rows per step on the CPU. A quarter of them are illicit.
        draws_per_illicit_row: How often an epoch samples each illicit training row, on average. It determines the
            number of steps per epoch, up to one pass over the training rows.
        min_steps: The minimum number of steps per epoch.
        learning_rate: Adam's initial learning rate.
        illicit_weight: The weight of an illicit row in the cross-entropy, where a licit row has weight 1.
        gpu_batch_size: The size to which a GPU fills each batch with additional licit rows.
        max_steps: The maximum number of steps per epoch on the CPU, unless `min_steps` is larger.
        gpu_max_steps: The same on a GPU.
    """

    epochs: PositiveInt
    patience: PositiveInt
    batch_size: BatchSize
    draws_per_illicit_row: PositiveFloat
    min_steps: PositiveInt
    learning_rate: PositiveFloat
    illicit_weight: PositiveFloat
    gpu_batch_size: BatchSize = 4096
    max_steps: PositiveInt = 1_000
    gpu_max_steps: PositiveInt = 8_000
