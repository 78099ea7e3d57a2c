"""A feature family: named columns, a version, and the function that computes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from amlbase.core.backend import Array, Backend, get_backend
from amlbase.features.encoding import Encoding
from amlbase.features.gfp_settings import GfpSettings
from amlbase.ledger import DAY, Transactions

# Pairs of ascending row indices and their (row_count, column_count) values. Every row occurs in exactly one pair.
RowBlocks = Iterator[tuple[Array, Array]]


@dataclass(frozen=True)
class FeatureFamily:
    """A group of feature columns that are computed and cached together.

    Attributes:
        name: The name that `without=` takes and that results list.
        columns: The column names.
        compute: Takes all rows, without labels, and returns a (row_count, column_count) array in the same row order.
            A family that is too large for memory yields `RowBlocks` instead.
        version: Part of the cache key. Increment it when a change alters the values.
        settings: Everything else that determines the values, as JSON values or dataclasses.
        markable: The indices of the columns in which a negative value marks a search that exceeded its work limit.
    """

    name: str
    columns: Sequence[str]
    compute: Callable[[Transactions], Array | RowBlocks]
    version: int = 1
    settings: Any = None
    markable: Sequence[int] = ()


@dataclass(frozen=True)
class FeatureContext:
    """The inputs of a built-in family's factory. Each is set by the user or fitted on the training rows.

    Attributes:
        view: "past" or "published".
        encoding: The category codes, exchange rates and column codings.
        gfp: The settings of the GFP features.
        time_scale: The number of seconds that replaces one day in the papers' windows.
        device: "cpu" or "cuda".
        threads: The CPU thread count. The default is all usable cores.
        time_origin: The epoch second from which the published view's time statistics count.
        scoring_delay: The seconds of later rows that a row may see, or None for strictly earlier rows.
        label_delay: The seconds after its row at which a label exists, or None if labels are no features.
        known_labels: One per row, UNLABELED for every test row. None means that no row has a label.
        omitted_families: The families that feature sets leave out, as in the release that stored a run.
    """

    view: str
    encoding: Encoding
    gfp: GfpSettings
    time_scale: int = DAY
    device: str = "cpu"
    threads: int | None = None
    time_origin: int = 0
    scoring_delay: int | None = None
    label_delay: int | None = None
    known_labels: np.ndarray | None = field(default=None, compare=False)
    omitted_families: tuple[str, ...] = ()

    @property
    def backend(self) -> Backend:
        """The backend for `device` and `threads`."""
        return get_backend(self.device, self.threads)
