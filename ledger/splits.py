"""Training, validation and test sets, and the separation of test labels from everything that learns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from amlbase.core.checksums import compute_array_digest
from amlbase.core.errors import AmlbaseError
from amlbase.ledger.periods import format_date_range, format_period, format_time_span
from amlbase.ledger.transactions import DAY, HOUR, MINUTE, UNLABELED, Ledger

SplitMethod = Literal["file", "time", "day"]
SPLIT_METHODS = get_args(SplitMethod)
TRAIN_FRACTION = 0.6
VALIDATION_FRACTION = 0.2
TEST_FRACTION = 0.2


@dataclass(frozen=True, eq=False)
class Split:
    """A permutation of a file's rows in which the training, validation and test sets are slices.

    Rows from `validation_stop` to `test_start` are in no set: they stay in the graph, and are not used as labels.

    Attributes:
        method: One of SPLIT_METHODS.
        order: The row indices in the file, of shape (row_count,). The other fields and the slices index this array.
        cuts_hint: The result of `propose_cuts`, for the error about a set that lacks a class.
    """

    method: str
    order: np.ndarray
    validation_start: int
    validation_stop: int
    test_start: int
    cuts_hint: str = ""

    @property
    def train(self) -> slice:
        return slice(0, self.validation_start)

    @property
    def validation(self) -> slice:
        return slice(self.validation_start, self.validation_stop)

    @property
    def test(self) -> slice:
        return slice(self.test_start, len(self.order))

    @property
    def subsets(self) -> dict[str, slice]:
        """The three slices, by their name in messages."""
        return {"training": self.train, "validation": self.validation, "test": self.test}

    @property
    def inverse_order(self) -> np.ndarray:
        """For each row of the file, its index in `order`."""
        indices = np.empty_like(self.order)
        indices[self.order] = np.arange(len(indices))
        return indices

    @property
    def test_order(self) -> np.ndarray:
        """The permutation that sorts the test set into file order, which is the order of an export."""
        return np.argsort(self.order[self.test], kind="stable")

    @property
    def test_rows(self) -> np.ndarray:
        """The test rows' indices in the file, as ascending int64."""
        return np.sort(self.order[self.test]).astype(np.int64)


@dataclass(frozen=True, eq=False)
class TrainingLabels:
    """All labels that a model, a stopping rule or a threshold may use.

    The arrays are in the order of the split, and end with the validation set.
    """

    labels: np.ndarray
    typologies: np.ndarray
    validation_start: int

    @classmethod
    def from_split(cls, ledger: Ledger, split: Split) -> "TrainingLabels":
        """Copy the training and validation labels of `ledger`, which must have labels."""
        assert ledger.labels is not None
        rows = split.order[: split.validation_stop]
        return cls(ledger.labels[rows], ledger.typologies[rows], split.validation_start)

    @property
    def train(self) -> slice:
        return slice(0, self.validation_start)

    @property
    def validation(self) -> slice:
        return slice(self.validation_start, len(self.labels))

    @property
    def digest(self) -> str:
        return compute_array_digest(self.labels, self.typologies, np.array([self.validation_start]))


def split_rows(
    time: np.ndarray,
    method: str,
    view: str = "past",
    cuts: Sequence[float | str] | None = None,
    is_labeled: np.ndarray | None = None,
    label_delay: int | None = None,
) -> Split:
    """Divide the labeled rows 60/20/20, or at `cuts`. Raise AmlbaseError for an invalid setting.

    Args:
        time: The time of each row in seconds, in file order.
        method: "file" for file order, "time" for time order, or "day" for time order with boundaries at midnight.
        view: With "past", the "file" method uses no label that is dated after the earliest test row.
        cuts: For "time": two fractions of the labeled rows, or the dates on which validation and test start.
        is_labeled: A mask of the labeled rows. By default all are.
        label_delay: The seconds after its row at which a label exists. Training and validation then have only labels
            that exist at the earliest test row's time, in the same ratio as without it.
    """
    if method not in SPLIT_METHODS:
        raise AmlbaseError(f"split={method} is not one of {', '.join(SPLIT_METHODS)}")
    if cuts is not None and method != "time":
        raise AmlbaseError(f"cuts={cuts} requires split=time, not split={method}")
    rows = np.arange(len(time), dtype=np.int32)
    labeled_rows = rows if is_labeled is None else rows[is_labeled]
    excluded_rows = rows[:0] if is_labeled is None else rows[~is_labeled]
    if len(excluded_rows) and view != "past":
        raise AmlbaseError("view=published requires a label for every row, as in the papers' datasets. Use view=past")

    if method != "file":
        labeled_rows = _sort_by_time(labeled_rows, time)
    if method == "day":
        validation_start, test_start = _find_day_boundaries(time[labeled_rows])
    elif cuts is not None:
        validation_start, test_start = _resolve_cuts(time[labeled_rows], cuts)
    else:
        validation_start, test_start = compute_default_boundaries(len(labeled_rows))
    development_rows = labeled_rows[:test_start]
    test_rows = labeled_rows[test_start:]

    if ((method == "file" and view == "past") or label_delay) and len(test_rows):
        is_late = time[development_rows] > int(time[test_rows].min()) - (label_delay or 0)
        if label_delay and is_late.all():
            raise AmlbaseError(
                f"label_delay of {format_time_span(label_delay)} leaves no label to train on: the rows before the "
                f"test period run {format_date_range(int(time[labeled_rows].min()), int(time[test_rows].min()), 's')}"
            )
        excluded_rows = np.concatenate([development_rows[is_late], excluded_rows])
        development_rows = _sort_by_time(development_rows[~is_late], time)
        if is_late.any() and method == "file":
            validation_start = int(len(development_rows) * TRAIN_FRACTION / (TRAIN_FRACTION + VALIDATION_FRACTION))
        elif is_late.any():
            validation_start = len(development_rows) * validation_start // test_start
    order = np.concatenate([development_rows, _sort_by_time(excluded_rows, time), test_rows])
    return Split(
        method=method,
        order=order,
        validation_start=validation_start,
        validation_stop=len(development_rows),
        test_start=len(order) - len(test_rows),
    )


def get_known_labels(ledger: Ledger, split: Split) -> np.ndarray | None:
    """Return a label per row in the split's order, UNLABELED from the earliest test row's time on."""
    if ledger.labels is None:
        return None
    time = ledger.transactions.time[split.order]
    is_known = time < time[split.test].min(initial=np.iinfo(np.int64).max)
    return np.where(is_known, ledger.labels[split.order], UNLABELED).astype(np.int8)


def compute_default_boundaries(row_count: int) -> tuple[int, int]:
    """Return the indices at which validation and test start in a 60/20/20 split."""
    return int(row_count * TRAIN_FRACTION), int(row_count * (TRAIN_FRACTION + VALIDATION_FRACTION))


def validate_both_classes(labels: np.ndarray, subset_name: str, split: Split, time: np.ndarray) -> None:
    """Raise AmlbaseError with the likely cause if `labels`, those of one set, lack a class. `time` covers all rows."""
    if _has_both_classes(labels):
        return
    missing_class = "licit" if labels.any() else "illicit"
    message = f"The {subset_name} set of split={split.method} has no {missing_class} rows among its {len(labels):,}."
    minute_count = int(np.ptp(time)) // MINUTE + 1
    if minute_count * MINUTE <= HOUR:
        message += (
            f" The file covers only {minute_count} minutes. The first rows of an AMLworld file are one 30-minute "
            "simulation step with almost no laundering, so use the complete file."
        )
    elif split.method == "file" and subset_name != "test" and split.validation_stop < split.test_start:
        message += " With view=past, rows dated after the earliest test row are not used as labels. Use split=time."
    elif split.cuts_hint:
        message += f" {split.cuts_hint}"
    raise AmlbaseError(message)


def propose_cuts(ledger: Ledger, split: Split) -> str:
    """Return sentences with cuts that give every set both classes, or why none do. Return "" if `split` does."""
    if ledger.labels is None:
        return ""
    if all(_has_both_classes(ledger.labels[split.order[subset]]) for subset in split.subsets.values()):
        return ""
    time = ledger.transactions.time
    order = _sort_by_time(np.flatnonzero(ledger.labels != UNLABELED), time)
    labels = ledger.labels[order]
    minority_label = int(2 * np.count_nonzero(labels) <= len(labels))
    minority_indices = np.flatnonzero(labels == minority_label)
    minority_count = len(minority_indices)
    class_name = "illicit" if minority_label else "licit"
    if minority_count < len(split.subsets):
        return (
            f"Each of the three sets needs one, and the file has {minority_count} {class_name} rows. Check its labels."
        )
    first_time, last_time = time[order[minority_indices[[0, -1]]]].tolist()
    summary = f"The {minority_count:,} {class_name} rows run {format_period(first_time, last_time, int(time.min()))}."
    cuts = _find_cuts(labels, minority_indices)
    if cuts is None:
        return f"{summary} The classes overlap too little in time for a split by time to evaluate a model."
    method_override = "" if split.method == "time" else "split=time "
    return f"{summary} With {method_override}cuts=[{cuts[0]},{cuts[1]}] every set has both classes."


def _has_both_classes(labels: np.ndarray) -> bool:
    return bool(labels.any() and not labels.all())


def _find_cuts(labels: np.ndarray, minority_indices: np.ndarray) -> list[float] | None:
    """Return the cuts of fewest digits that divide the minority class about 60/20/20. `labels` are in time order."""
    minority_count = len(minority_indices)
    validation_rank, test_rank = compute_default_boundaries(minority_count)
    validation_rank = min(validation_rank, minority_count - 2)
    ranks = np.array([validation_rank, max(test_rank, validation_rank + 1)])
    target_counts = np.diff([0, *ranks, minority_count])
    lower_bounds = minority_indices[ranks - 1] + 1
    upper_bounds = minority_indices[ranks]
    # The midpoints tolerate the most rounding. The widest validation set is the likeliest to have the other class.
    candidates = ((lower_bounds + upper_bounds) // 2, (lower_bounds[0], upper_bounds[1]))
    for candidate, decimal_count in itertools.product(candidates, range(2, 12)):
        cuts = [round((int(index) + 0.5) / len(labels), decimal_count) for index in candidate]
        boundaries = [int(len(labels) * cut) for cut in cuts]
        counts = np.diff([0, *np.searchsorted(minority_indices, boundaries), minority_count])
        if (2 * counts >= target_counts).all() and all(map(_has_both_classes, np.split(labels, boundaries))):
            return cuts
    return None


def _sort_by_time(rows: np.ndarray, time: np.ndarray) -> np.ndarray:
    return rows[np.argsort(time[rows], kind="stable")]


def _resolve_cuts(sorted_time: np.ndarray, cuts: Sequence[float | str]) -> tuple[int, int]:
    """Return the indices in `sorted_time` at which validation and test start."""
    usage = (
        f"cuts={cuts} must be two increasing fractions, as in [0.7,0.85], or two dates, as in [2022-09-06,2022-09-08]"
    )
    if isinstance(cuts, str) or not isinstance(cuts, Sequence) or len(cuts) != 2:
        raise AmlbaseError(usage)
    row_count = len(sorted_time)
    if all(isinstance(cut, float | int) for cut in cuts):
        validation_cut, test_cut = map(float, cuts)
        if not 0 < validation_cut < test_cut < 1:
            raise AmlbaseError(usage)
        return int(row_count * validation_cut), int(row_count * test_cut)
    try:
        dates = np.array([str(cut).replace("/", "-") for cut in cuts], "datetime64[s]")
    except ValueError as error:
        raise AmlbaseError(usage) from error
    validation_start, test_start = np.searchsorted(sorted_time, dates.astype(np.int64)).tolist()
    if not 0 < validation_start < test_start < row_count:
        date_range = format_date_range(int(sorted_time[0]), int(sorted_time[-1]), "s")
        raise AmlbaseError(f"cuts={cuts} leaves a set without rows. The labeled rows run {date_range}")
    return validation_start, test_start


def _find_day_boundaries(sorted_time: np.ndarray) -> tuple[int, int]:
    """Return the indices of the two midnights that minimize the maximum relative deviation from 60/20/20."""
    midnight_indices = np.cumsum(np.unique(sorted_time // DAY, return_counts=True)[1])[:-1]
    if len(midnight_indices) < 2:
        raise AmlbaseError(f"split=day needs rows on three days, and the file has {len(midnight_indices) + 1}")
    row_count = len(sorted_time)
    target_fractions = (TRAIN_FRACTION, VALIDATION_FRACTION, TEST_FRACTION)
    candidates = []
    for day, validation_start in enumerate(midnight_indices[:-1]):
        test_starts = midnight_indices[day + 1 :]
        sizes = np.broadcast_arrays(validation_start, test_starts - validation_start, row_count - test_starts)
        deviations = np.abs(np.stack(sizes, axis=1) / row_count / target_fractions - 1).max(axis=1)
        candidates.append((deviations.min(), int(validation_start), int(test_starts[deviations.argmin()])))
    _, best_validation_start, best_test_start = min(candidates)
    return best_validation_start, best_test_start
