"""The groups of config keys that several commands share. A model's settings are the fields of its class."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from amlbase.core.backend import Device, count_usable_cores
from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import PositiveFloat, PositiveInt
from amlbase.features.families.registry import FeatureChoice, resolve_feature_set
from amlbase.features.gfp_settings import DEFAULT_GFP_PARAMS, GfpSettings
from amlbase.features.time_scale import format_duration, parse_delay, parse_duration
from amlbase.ledger.splits import SplitMethod
from amlbase.scoring.ensemble import EnsembleMethod
from amlbase.train.config.paths import expand_user_path


@dataclass(frozen=True)
class ComputeSettings:
    """Where the work runs. No stored artifact's key depends on it.

    Attributes:
        device: `auto` uses a GPU if there is one and the input has at least 200,000 rows.
        threads: The CPU thread count. By default all usable cores, divided among the parallel jobs of a sweep.
    """

    device: Device = "auto"
    threads: PositiveInt | None = None

    @property
    def thread_count(self) -> int:
        return self.threads or count_usable_cores()


@dataclass(frozen=True)
class DataSettings(ComputeSettings):
    """Which rows are read, how they are split, and which features are computed.

    Attributes:
        dataset: `demo`, `file`, or an AMLworld dataset such as `hi_small`. Its nested keys say how it is read.
        data_dir: The directory of the AMLworld files. Missing ones are downloaded into it.
        store: The directory of cached features and finished runs, which all configurations share.
        split: How rows are divided into training, validation and test. `auto` is `file` where a released coreset
            fixes the test rows, and otherwise `time`.
        cuts: The two boundaries of `split=time`, as fractions of the labeled rows or as dates.
        view: `past` limits a row's inputs to that row and strictly earlier rows. `published` looks ahead, as the
            papers do.
        scoring_delay: How long after its timestamp a row is scored, such as `0` or `1h`. It then also sees the rows up
            to that time, as an unordered set. By default it sees only strictly earlier rows.
        label_delay: How long after its row a label exists, such as `7d`. Nothing is fitted on a label that does not
            exist when the test period starts, and matured labels become features.
        features: A feature set such as `gfp`, `history` or `raw`, a custom family's dotted name, or a list of those.
            `auto` is `gfp` for AMLworld's columns and under `view=published`, and otherwise `history`.
        without: Columns, families or column groups to exclude.
        time_scale: The duration that replaces the papers' one day in every window, such as `30d`. `auto` is one day
            on AMLworld, and is otherwise selected on the training and validation rows.
        time_origin: The epoch second from which `view=published` counts times, or `first_row`.
        gfp: The Graph Feature Preprocessor's parameters, under Snap ML's names.
    """

    dataset: dict[str, Any] = field(default_factory=dict)
    data_dir: str = "data"
    store: str = "store"
    split: Literal["auto", SplitMethod] = "auto"
    cuts: Any = None
    view: Literal["past", "published"] = "past"
    scoring_delay: str | float | None = None
    label_delay: str | float | None = None
    features: Any = "auto"
    without: str | list[str] | None = None
    time_scale: str | int = "auto"
    time_origin: str | int = 0
    gfp: dict[str, Any] = field(default_factory=DEFAULT_GFP_PARAMS.copy)

    def __post_init__(self) -> None:
        self.get_feature_choices()
        if self.format_delays() and self.view != "past":
            raise AmlbaseError("scoring_delay and label_delay require view=past, since view=published looks ahead")
        GfpSettings.from_params(self.gfp)
        if isinstance(self.time_origin, str) and self.time_origin != "first_row":
            raise AmlbaseError(f"time_origin={self.time_origin} must be first_row or a number of epoch seconds")
        if self.time_scale != "auto":
            parse_duration(self.time_scale)

    def get_feature_choices(self) -> list[FeatureChoice]:
        """Return the feature sets and custom families. Until the file is read, `auto` counts as the smaller set."""
        return resolve_feature_set("gfp" if self.features == "auto" else self.features)

    @property
    def scoring_delay_seconds(self) -> int | None:
        return parse_delay(self.scoring_delay, "scoring_delay")

    @property
    def label_delay_seconds(self) -> int | None:
        return parse_delay(self.label_delay, "label_delay")

    def format_delays(self) -> dict[str, str]:
        """Return the delays that are set, by key, in their canonical spelling."""
        seconds = {"scoring_delay": self.scoring_delay_seconds, "label_delay": self.label_delay_seconds}
        return {key: format_duration(value) for key, value in seconds.items() if value is not None}

    @property
    def excluded_groups(self) -> list[str]:
        return [self.without] if isinstance(self.without, str) else self.without or []

    @property
    def data_directory(self) -> Path:
        return expand_user_path(self.data_dir)


@dataclass(frozen=True)
class FitSettings:
    """How every model is trained and thresholded.

    Attributes:
        threshold_rule: How the threshold of highest validation F1 is chosen. `gap` takes the midpoint between two
            adjacent scores, and `grid` takes a value of AMLworld-Compact's grid.
        alerts_per_day: Chooses the threshold that flags at most this many validation rows per day instead.
        target_precision: Chooses the threshold with the highest validation recall at this precision instead.
        logger: `tensorboard` also writes each training curve as event files.
    """

    threshold_rule: Literal["gap", "grid"] = "gap"
    alerts_per_day: PositiveFloat | None = None
    target_precision: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    logger: Literal["none", "tensorboard"] = "none"

    def __post_init__(self) -> None:
        if self.alerts_per_day and self.target_precision:
            raise AmlbaseError("Set either alerts_per_day or target_precision, not both")


@dataclass(frozen=True)
class ExportSettings:
    """Where an export is written, and what it contains.

    Attributes:
        out: The export's directory. By default one under `outputs/`, named for the configuration.
        coreset: `auto` takes the released coreset if it fits the test rows, and otherwise draws one. `draw` always
            draws. Any other value is a directory that holds a coreset.
        ensemble: `mean` averages the boosters. `weighted` combines all models, with weights fitted on validation.
        references: Whether to include the two reference models: a booster on the raw columns, and the amount alone.
        mixed_versions: Whether the runs may come from different versions of their training library.
    """

    out: str | None = None
    coreset: str = "auto"
    ensemble: EnsembleMethod = "mean"
    references: bool = True
    mixed_versions: bool = False
