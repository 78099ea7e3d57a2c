"""The labels and the metadata of the test rows, against which predictions are evaluated."""

from dataclasses import dataclass

import numpy as np

from amlbase.ledger import DAY, Ledger, Split
from amlbase.scoring.coreset import Coreset
from amlbase.scoring.sampling_covariates import compute_account_illicit_rates, compute_naive_bayes_scores

# A day with less than this fraction of the median row's daily volume is sparse. AMLworld's tail has under 0.1%.
MIN_REGULAR_DAY_FRACTION = 0.05
MIN_TAIL_POSITIVE_RATE = 0.3  # AMLworld's tails have 60%
MIN_TAIL_RATE_RATIO = 5  # of the positive rate in the tail to that before it
# A connected component of positive test rows is split if it exceeds both of these limits.
MAX_COMPONENT_FRACTION = 0.1
MAX_COMPONENT_SIZE = 50


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The labels of one test set. Arrays are in file order, and have one element per test row unless named otherwise.

    A field is None if the export lacks it. A directory with only a coreset has no `labels`.
    """

    dataset: str
    labels: np.ndarray | None
    typologies: np.ndarray | None
    coreset: Coreset | None = None
    coreset_typologies: np.ndarray | None = None
    file_rows: np.ndarray | None = None  # each test row's index in the file
    is_in_tail: np.ndarray | None = None  # see `find_tail_rows`
    groups: np.ndarray | None = None  # see `assign_resampling_groups`
    file_row_count: int | None = None
    validation_labels: np.ndarray | None = None
    validation_rows: np.ndarray | None = None  # each validation row's index in the file
    # The next three are derived from labels, and are used only to draw coresets.
    basic_naive_bayes_score: np.ndarray | None = None
    naive_bayes_score: np.ndarray | None = None
    account_illicit_rate: np.ndarray | None = None
    times: np.ndarray | None = None  # in epoch seconds; released exports lack this and the next two
    payers: np.ndarray | None = None  # account ids, which are indices and not names
    payees: np.ndarray | None = None

    @classmethod
    def from_split(cls, dataset: str, ledger: Ledger, split: Split, coreset: Coreset | None = None) -> "GroundTruth":
        """Compute every field from a labeled `ledger`. `dataset` is the name that reports show."""
        assert ledger.labels is not None
        transactions = ledger.transactions
        test_rows = np.sort(split.order[split.test]).astype(np.int64)
        validation_rows = np.sort(split.order[split.validation]).astype(np.int64)
        labels = ledger.labels[test_rows]
        typologies = ledger.typologies[test_rows]
        is_in_tail = find_tail_rows(transactions.time)[test_rows]
        groups = assign_resampling_groups(
            transactions.src[test_rows], transactions.dst[test_rows], labels, ledger.pattern_ids[test_rows]
        )
        basic_naive_bayes_score, naive_bayes_score = compute_naive_bayes_scores(transactions, test_rows, labels)
        return cls(
            dataset=dataset,
            labels=labels,
            typologies=typologies,
            coreset=coreset,
            coreset_typologies=typologies[coreset.indices] if coreset else None,
            file_rows=test_rows,
            is_in_tail=is_in_tail,
            groups=groups,
            file_row_count=len(ledger),
            validation_labels=ledger.labels[validation_rows],
            validation_rows=validation_rows,
            basic_naive_bayes_score=basic_naive_bayes_score,
            naive_bayes_score=naive_bayes_score,
            account_illicit_rate=compute_account_illicit_rates(transactions, test_rows, ledger.labels),
            times=transactions.time[test_rows],
            payers=transactions.src[test_rows],
            payees=transactions.dst[test_rows],
        )

    @property
    def positive_rate(self) -> float:
        """The fraction of test rows that are positive."""
        if self.labels is not None:
            return float(self.labels.mean())
        assert self.coreset is not None
        # A coreset holds every positive row, and its weights sum to the row count.
        return float(self.coreset.labels.sum() / self.coreset.weights.sum())

    @property
    def has_tail(self) -> bool:
        """Whether the test set ends with sparse days whose rows are largely positive, as AMLworld's does."""
        if self.labels is None or self.is_in_tail is None or self.is_in_tail.all() or not self.is_in_tail.any():
            return False
        tail_rate = self.labels[self.is_in_tail].mean()
        regular_rate = self.labels[~self.is_in_tail].mean()
        return bool(tail_rate >= max(MIN_TAIL_POSITIVE_RATE, MIN_TAIL_RATE_RATIO * regular_rate))


def find_tail_rows(times: np.ndarray) -> np.ndarray:
    """Return the mask of the rows dated after the last day of regular volume. `times` is in epoch seconds.

    In AMLworld, the date alone predicts the label of these rows.
    """
    day_indices = times // DAY - times.min() // DAY
    daily_counts = np.bincount(day_indices)
    regular_days = np.flatnonzero(daily_counts >= MIN_REGULAR_DAY_FRACTION * np.median(daily_counts[day_indices]))
    return day_indices > regular_days[-1]


def assign_resampling_groups(
    src: np.ndarray, dst: np.ndarray, labels: np.ndarray, pattern_ids: np.ndarray
) -> np.ndarray:
    """Return a group id from 0 for each row, such that statistically dependent rows share a group.

    Positive rows are grouped by pattern instance, or by connected component where `pattern_ids` is -1. Negative rows
    are grouped by payer and payee, since a recurring payment repeats its false positive.
    """
    from scipy.sparse import coo_array  # slow to import, and only an export needs it
    from scipy.sparse.csgraph import connected_components

    account_count = int(max(src.max(), dst.max())) + 1
    group_keys = src.astype(np.int64) * account_count + dst

    patternless_rows = np.flatnonzero((labels == 1) & (pattern_ids < 0))
    payers = src[patternless_rows]
    payees = dst[patternless_rows]
    graph = coo_array((np.ones(len(patternless_rows)), (payers, payees)), shape=(account_count, account_count))
    _, account_components = connected_components(graph, directed=False)
    components = account_components[payers]
    # A high-degree payee joins unrelated frauds into one component, which would leave too few groups to resample.
    is_oversized = np.bincount(components)[components] > max(MAX_COMPONENT_SIZE, MAX_COMPONENT_FRACTION * labels.sum())
    group_keys[patternless_rows] = -1 - np.where(is_oversized, account_count + payers, components)

    has_pattern = pattern_ids >= 0
    group_keys[has_pattern] = account_count**2 + pattern_ids[has_pattern].astype(np.int64)
    return np.unique(group_keys, return_inverse=True)[1].astype(np.int32)
