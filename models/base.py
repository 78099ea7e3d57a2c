"""The interface that built-in and custom models implement, and the search space that `tune` reads from it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.matrix import RowSelection
from amlbase.models.data import Inputs, TrainingData
from amlbase.models.job import Job
from amlbase.scoring.thresholds import ValidationMetrics


class Range(NamedTuple):
    """The inclusive bounds of a tuned setting. It takes integer values if both bounds are integers.

    Attributes:
        low: The lower bound.
        high: The upper bound.
        log: Whether values are sampled on a logarithmic scale.
    """

    low: float
    high: float
    log: bool = False


Domain = Range | list[Any]  # the values of a tuned setting; a list holds its choices


@dataclass(frozen=True)
class SearchSpace:
    """The domains that `tune` searches, by setting name. A nested setting has a dotted name.

    Attributes:
        detector: The domains of the binary classifier, which is tuned for validation F1.
        typology: The domains of the typology classifier, which is tuned for validation macro-F1.
        first_trials: The values of the trials that start the search, each in the key order of `detector`.
    """

    detector: Mapping[str, Domain]
    typology: Mapping[str, Domain] = field(default_factory=dict)
    first_trials: Sequence[Sequence[float]] = ()


class Model(ABC):
    """The base class of all models. A subclass implements `fit` and `predict`; the other methods are optional.

    An instance holds its settings as dataclass fields or attributes, and each seed fits a copy of it. No method
    receives a test label.

    Attributes:
        job: The seed, device and thread count of this copy. It is set before `fit` or `load`.
        validation: The validation metrics of this copy. They are set before `save`.
        features: The feature set that this model reads. None selects the run's feature set.
    """

    job: Job
    validation: ValidationMetrics

    features: str | None = None

    @abstractmethod
    def fit(self, data: TrainingData) -> None:
        """Train on `data.labels[data.train]`. Use `data.labels[data.validation]` for early stopping or selection."""

    @abstractmethod
    def predict(self, data: Inputs, rows: slice) -> np.ndarray:
        """Return the probability that each of the `rows` of `data` is illicit, with shape (row_count,)."""

    def fit_typologies(self, data: TrainingData) -> None:  # noqa: B027
        """Train the classifier behind `typologies`. It is called after `fit`."""

    def typologies(self, data: Inputs, rows: RowSelection) -> np.ndarray | None:
        """Return an index into `amlbase.ledger.TYPOLOGIES` for each of the `rows`, including licit ones.

        Return None if the model does not predict typologies.
        """
        return None

    def contributions(self, data: Inputs, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return each feature's contribution to the log-odds of the `rows`, as a (row_count,) array by feature name."""
        return {}

    def importance(self, data: Inputs) -> dict[str, float]:
        """Return the importance of each feature by name, as fractions that sum to 1."""
        return {}

    def save(self, directory: Path) -> None:  # noqa: B027
        """Write the state that `load` needs to `directory`, in formats that cannot execute code."""

    def load(self, directory: Path) -> None:
        """Restore the state that `save` wrote. A model that does not implement both cannot score new files."""
        raise AmlbaseError(f"{self.title} does not implement save and load, so it cannot score new transactions")

    @property
    def title(self) -> str:
        """The model's name in tables, and the name of its directory in an export."""
        return type(self).__name__

    @property
    def uses_features(self) -> bool:
        """Whether the model reads `data.features`. If not, no features are computed and that matrix is empty."""
        return True

    def bytes_per_row(self, column_count: int) -> int:
        """Return the peak host memory per row. A job that would exceed the available memory fails before it starts."""
        return 0

    def search_space(self) -> SearchSpace | Mapping[str, Any] | None:
        """Return the values that `tune` searches, by setting name, or None if the model cannot be tuned.

        A value is a list of choices, `(low, high)`, or `(low, high, "log")` for a logarithmic scale. Integer bounds
        give integers.
        """
        return None

    def why_no_gpu(self) -> str | None:
        """Return the reason that the model cannot train on this machine's GPU, or None if it can."""
        return "it has no GPU implementation"

    def check(self) -> None:  # noqa: B027
        """Raise AmlbaseError for an invalid setting or a missing package. It is called before any model trains."""

    def free_memory(self) -> None:  # noqa: B027
        """Release the data that the last `predict` cached."""
