"""The records of an evaluation and its provenance.

Every field name is a key of results.json or of an export's manifest, so none may be renamed. Metrics run from 0 to 1.
"""

import csv
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from amlbase.core.errors import AmlbaseError
from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.metrics import ConfusionCounts
from amlbase.scoring.published import ENSEMBLE, ENSEMBLE_AT_INHERITED

Role = Literal["reference", "member", "ensemble", "submitted"]  # "member" is any model that an export trained


@dataclass(frozen=True)
class StageTiming:
    """The wall-clock time of one pipeline stage."""

    stage: str
    device: str
    seconds: float


@dataclass(frozen=True)
class ModelProvenance:
    """How one model of an export was configured, and how it relates to its paper."""

    changed: dict[str, Any] = field(default_factory=dict)  # non-default settings, by dotted key
    paper_name: str | None = None  # the variant's name in the literature, such as Multi-PNA+EU
    departures: list[str] = field(default_factory=list)  # deviations from that paper
    cite: list[str] = field(default_factory=list)  # keys of CITATIONS or full references, beyond those its name implies


@dataclass(frozen=True)
class Provenance:
    """How an export was produced. For external predictions, little more than `source` is set."""

    stand_in: bool = False  # whether the data is the demo dataset
    source: str | None = None  # the files that external predictions were read from
    split: str | None = None
    view: str | None = None
    features: str | None = None
    time_scale: str | None = None  # a duration in command-line syntax, such as 30d
    scoring_delay: str | None = None  # likewise
    label_delay: str | None = None
    changed: dict[str, Any] = field(default_factory=dict)  # non-default settings that apply to all models
    rows: dict[str, int] = field(default_factory=dict)  # the row count of "train", "validation" and "test"
    periods: dict[str, list[str]] = field(default_factory=dict)  # each subset's first and last time, in ISO 8601
    training_rows_after_first_test_row: int | None = None
    visible_transactions: str | None = None
    visible_labels: str | None = None
    matched_pattern_rows: int | None = None
    unmatched_pattern_rows: int | None = None
    marked_cells: dict[str, int] = field(default_factory=dict)  # values with a truncated search, by feature family
    notes: list[str] = field(default_factory=list)  # caveats about the data, as sentences
    coreset: str | None = None  # "drawn", or "given" if the user provided it
    is_the_published_file: bool = False
    data_digest: str | None = None
    families: dict[str, int | str] = field(default_factory=dict)  # the version of each feature family
    versions: dict[str, str] = field(default_factory=dict)  # by library
    members: dict[str, ModelProvenance] = field(default_factory=dict)  # by model title
    stages: list[StageTiming] = field(default_factory=list)
    importance: dict[str, float] = field(default_factory=dict)  # each feature's fraction of the split gain
    account_columns: list[str] = field(default_factory=list)  # the columns of the account table used as features
    ignored_account_columns: list[str] = field(default_factory=list)

    @property
    def delays(self) -> dict[str, str]:
        """The delays that are set, by key."""
        delays = {"scoring_delay": self.scoring_delay, "label_delay": self.label_delay}
        return {key: value for key, value in delays.items() if value}

    def get_model(self, title: str) -> ModelProvenance:
        """Return the provenance of the model with this title, or an empty one if none is recorded."""
        return self.members.get(title, ModelProvenance())


@dataclass
class TrainingCurve:
    """The training loss and the validation metric at each round or epoch. Either may be None at a step."""

    metric: str  # the name of the metric in `validation`
    step: list[int] = field(default_factory=list)
    loss: list[float | None] = field(default_factory=list)
    validation: list[float | None] = field(default_factory=list)

    def add_point(self, step: int, loss: float | None, validation: float | None) -> None:
        """Append one step. Non-finite values become None, since JSON cannot represent them."""
        self.step.append(step)
        self.loss.append(_to_finite_or_none(loss))
        self.validation.append(_to_finite_or_none(validation))

    def save(self, path: Path) -> None:
        """Write a CSV file with one row per step."""
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(("step", "loss", "validation", "metric"))
            writer.writerows((*point, self.metric) for point in zip(self.step, self.loss, self.validation, strict=True))

    @classmethod
    def load(cls, path: Path) -> "TrainingCurve":
        """Read what `save` wrote. Raise AmlbaseError if the file is missing or corrupt."""
        curve = cls(metric="")
        try:
            with path.open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file):
                    curve.metric = row["metric"]
                    curve.add_point(int(row["step"]), float(row["loss"] or "nan"), float(row["validation"] or "nan"))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise AmlbaseError(f"{path} is missing or corrupt: {error}") from error
        return curve


@dataclass(frozen=True)
class DetectionMetrics:
    """Confusion counts and metrics at one threshold, with the bounds of a 95% interval where one applies."""

    tp: float
    fp: float
    fn: float
    precision: float
    recall: float
    f1: float
    f1_lower: float | None = None
    f1_upper: float | None = None
    precision_lower: float | None = None
    precision_upper: float | None = None
    fp_lower: float | None = None
    fp_upper: float | None = None
    fp_se: float | None = None  # the standard error of `fp`

    @classmethod
    def from_counts(cls, counts: ConfusionCounts) -> "DetectionMetrics":
        """Return the point estimates, without intervals."""
        return cls(
            tp=counts.true_positives,
            fp=counts.false_positives,
            fn=counts.false_negatives,
            precision=counts.precision,
            recall=counts.recall,
            f1=counts.f1,
        )


@dataclass(frozen=True)
class TypologyRecall:
    """The number of positive rows of one typology, and the fraction of them that is flagged."""

    rows: float
    recall: float


@dataclass
class Metrics:
    """The test metrics of a run, or their mean or SD over seeds. A field is None if its inputs are unavailable."""

    full: DetectionMetrics | None = None  # on all test rows, with a bootstrap interval
    without_tail: DetectionMetrics | None = None
    average_precision: float | None = None
    roc_auc: float | None = None
    recall_at_fpr: dict[str, float] | None = None  # by false-positive rate, as in "0.001"
    by_account: DetectionMetrics | None = None  # an account is positive, or flagged, if one of its test rows is
    ht_weighted: DetectionMetrics | None = None  # on the coreset with its weights, with the worst-case interval
    unweighted: DetectionMetrics | None = None  # on the coreset without weights
    budgets: dict[str, DetectionMetrics] | None = None  # by the number of top-scored rows that are flagged
    recall_by_typology: dict[str, TypologyRecall] | None = None
    typology_macro_f1: float | None = None
    conditional_typology_macro_f1: float | None = None  # over flagged rows only

    def get_value(self, *path: str) -> float | None:
        """Follow the attribute names and dict keys in `path`. Return None if a value on the way is missing."""
        value: Any = self
        for name in path:
            if value is None:
                return None
            value = value.get(name) if isinstance(value, dict) else getattr(value, name)
        return value

    @property
    def detection(self) -> DetectionMetrics:
        """The metrics on the full test set if available, and otherwise the coreset's estimate."""
        metrics = self.full or self.ht_weighted
        assert metrics is not None
        return metrics


@dataclass(frozen=True)
class MetricsOverTime:
    """One model's metrics at its thresholds in consecutive bins of the test period, as means over seeds.

    Each list has one element per bin. Unmatched flags have no time, and are not counted.
    """

    bin_width: str  # such as "hour", "day" or "week"
    bin_starts: list[str]  # in ISO 8601
    row_counts: list[int]
    positive_counts: list[int]
    precision: list[float | None]  # None where no seed flags a row
    recall: list[float | None]  # None where no row is positive
    f1: list[float | None]  # None where no row is positive


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """A subsample of the curve's points, by ascending recall."""

    precision: list[float]
    recall: list[float]


@dataclass(frozen=True)
class Calibration:
    """The row count, mean probability and positive rate of each non-empty probability bin."""

    rows: list[int]
    predicted: list[float]
    observed: list[float]


@dataclass
class RunResult:
    """The evaluation of one seed of one model."""

    seed: int | None
    threshold: float
    threshold_rule: str
    matching_rule: str
    flagged: int  # the number of flagged rows
    unmatched_flags: int  # the number of flags that identify no single test row
    figures: Metrics
    validation_hits: int | None = None  # the number of true positives on the validation set
    unreadable_answers: int | None = None  # the number of cases without a readable answer
    curve: PrecisionRecallCurve | None = None
    calibration: Calibration | None = None
    training: TrainingCurve | None = None
    typology_confusion: list[list[int]] | None = None  # see `compute_typology_confusion`
    validation_average_precision: float | None = None


@dataclass(frozen=True)
class ModelResult:
    """The evaluation of one model over its seeds."""

    model: str
    mean: Metrics
    sd: Metrics  # the population standard deviation
    runs: list[RunResult]
    role: Role = "member"
    over_time: MetricsOverTime | None = None  # needs the test rows' times and a prediction for each row


@dataclass(frozen=True)
class Interval:
    """A point estimate with its 95% confidence bounds."""

    estimate: float
    lower: float
    upper: float

    def __neg__(self) -> "Interval":
        return Interval(estimate=-self.estimate, lower=-self.upper, upper=-self.lower)


@dataclass(frozen=True)
class Difference:
    """One model's metrics minus another's on the same test rows."""

    f1: Interval
    average_precision: Interval | None = None  # None if either model has only flags

    def __neg__(self) -> "Difference":
        return Difference(f1=-self.f1, average_precision=self.average_precision and -self.average_precision)


@dataclass(frozen=True)
class Example:
    """A test row and its neighborhood as an edge list, the row itself first. Accounts are renumbered from 0."""

    kind: str  # "Hit" (true positive), "False alarm" (false positive) or "Miss" (false negative)
    row: int  # the index in the file
    probability: float
    src: list[int]
    dst: list[int]
    illicit: list[bool]
    typology: str | None = None


@dataclass(frozen=True)
class Results:
    """One dataset's entry in results.json."""

    scored_at: str  # in ISO 8601
    dataset: str
    configuration: str  # a digest of all probabilities and thresholds
    configurations_scored: int  # the number of distinct configurations scored on this test set, including this one
    provenance: Provenance
    published: dict[str, str]  # the published F1 with its source, by model
    models: list[ModelResult]
    test_part: str | None = None  # a digest of the test labels
    has_tail: bool = False
    ensemble: Ensemble | None = None
    examples: list[Example] | None = None  # of the ensemble at its validation threshold
    leads: dict[str, Difference] | None = None  # the submitted model minus each baseline
    positive_rate: float | None = None  # of the test rows; it is the average precision of a constant score

    @property
    def headline(self) -> ModelResult:
        """The primary result: the submitted model if there is one, else the ensemble, else the first model."""
        return min(self.models, key=lambda model: (model.role != "submitted", model.model != ENSEMBLE))

    @property
    def sole_ensemble_member(self) -> ModelResult | None:
        """The result of the ensemble's only member. None if it has several, or if that model has no result."""
        members = self.ensemble.members if self.ensemble else []
        return next((model for model in self.models if [model.model] == members), None)

    @property
    def displayed_models(self) -> list[ModelResult]:
        """The models that tables list, which excludes an ensemble of a single model."""
        return [model for model in self.models if model.model != ENSEMBLE or self.sole_ensemble_member is None]

    @property
    def distinct_models(self) -> list[ModelResult]:
        """`displayed_models` without the ensemble at its second threshold, unless that is the only model."""
        return [model for model in self.displayed_models if model.model != ENSEMBLE_AT_INHERITED] or self.models


def to_json_dict(record: Any) -> dict[str, Any]:
    """Return a dataclass as a JSON object without the fields that are None, except for an ensemble's `seed`."""
    return asdict(
        record, dict_factory=lambda items: {key: value for key, value in items if value is not None or key == "seed"}
    )


def _to_finite_or_none(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
