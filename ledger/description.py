"""The summary of a dataset that is logged before training, so that users can detect a misparsed file."""

import numpy as np
import pyarrow.compute as pc

from amlbase.ledger.periods import (
    DURATION_UNITS,
    format_date_range,
    format_period,
    format_time_span,
    has_calendar_dates,
)
from amlbase.ledger.splits import Split
from amlbase.ledger.transactions import HOUR, UNLABELED, Ledger, Transactions

REPORTED_HUB_COUNT = 3
MAX_PLAUSIBLE_HUB_FRACTION = 0.25  # of the rows at one account; AMLworld's largest hub has 3%
MIN_GAP_FRACTION = 0.02  # of the labeled rows; laundering occurs in bursts, so shorter gaps are normal
MIN_GAP_SPAN_FRACTION = 0.01  # of the time span; a batch of routine payments has many rows in a few minutes
MIN_EXPECTED_POSITIVES = 20  # in a gap, at the positive rate outside the gaps
MIN_GAP_TO_MEAN_RATIO = 5  # a gap's row count over the mean row count per positive
MAX_REPORTED_GAPS = 5


def describe_dataset(ledger: Ledger, split: Split, view: str = "past") -> list[str]:
    """Return log lines on the time range, the most active accounts, the class counts and suspect account ids."""
    transactions = ledger.transactions
    lines = [_describe_times(transactions.time, view), _describe_hubs(transactions)]
    if ledger.labels is not None:
        lines.append(_describe_class_counts(ledger.labels, split))
    return [*lines, *_describe_case_variants(transactions)]


def describe_label_gaps(ledger: Ledger, split: Split) -> list[str]:
    """Return a sentence for each long period that has labeled rows but no positive one, in time order."""
    if ledger.labels is None:
        return []
    is_positive = ledger.labels == 1
    positive_count = np.count_nonzero(is_positive)
    if not positive_count:
        return []
    time = ledger.transactions.time
    sorted_time = np.sort(time[ledger.labels != UNLABELED])
    positive_times = np.unique(time[is_positive])
    gap_starts = np.append(0, np.searchsorted(sorted_time, positive_times, side="right"))
    gap_stops = np.append(np.searchsorted(sorted_time, positive_times), len(sorted_time))
    row_counts = gap_stops - gap_starts

    has_many_rows = row_counts >= max(MIN_GAP_FRACTION * len(sorted_time), 1)
    # Gaps between sparse positives are all long, and are no evidence that the rate elsewhere is higher.
    is_outlier = has_many_rows & (row_counts * positive_count >= MIN_GAP_TO_MEAN_RATIO * len(sorted_time))
    expected_counts = row_counts * positive_count / (len(sorted_time) - row_counts[is_outlier].sum())
    durations = np.diff(positive_times, prepend=sorted_time[0], append=sorted_time[-1])
    has_long_duration = durations >= MIN_GAP_SPAN_FRACTION * durations.sum()
    gaps = np.flatnonzero(is_outlier & has_long_duration & (expected_counts >= MIN_EXPECTED_POSITIVES))
    largest_gaps = gaps[np.argsort(-row_counts[gaps], kind="stable")[:MAX_REPORTED_GAPS]]

    sentences = []
    for gap in np.sort(largest_gaps):
        first_time = int(sorted_time[gap_starts[gap]])
        last_time = int(sorted_time[gap_stops[gap] - 1])
        is_in_gap = ((time >= first_time) & (time <= last_time))[split.order]
        subset_names = [name for name, subset in split.subsets.items() if is_in_gap[subset].any()]
        location = f" in {' and '.join(subset_names)}" if subset_names else ""
        sentences.append(
            f"No row is labeled illicit {format_period(first_time, last_time, int(sorted_time[0]))} "
            f"({row_counts[gap]:,} rows{location}), where about {expected_counts[gap]:,.0f} are expected at the rate "
            "of the other periods. If that period was not reviewed, give its rows the label dataset.unlabelled."
        )
    if len(gaps) > MAX_REPORTED_GAPS:
        sentences.append(f"{len(gaps) - MAX_REPORTED_GAPS} shorter periods have no illicit row either.")
    return sentences


def _describe_times(time: np.ndarray, view: str) -> str:
    first_time = int(time.min())
    last_time = int(time.max())
    resolution = int(np.gcd.reduce(time - first_time))
    if resolution == 0:
        return "All rows have the same time" + (", so no row's features use another row" if view == "past" else "")
    line = f"The rows span {format_time_span(last_time - first_time)}"
    if has_calendar_dates(first_time):
        line += f", {format_date_range(first_time, last_time, 'D')}"
    line += f", in steps of {format_time_span(resolution)}"
    if view == "past" and resolution >= HOUR:
        step_name = next((name for name, seconds in DURATION_UNITS.items() if seconds == resolution), "step")
        line += f". A row's features use only earlier rows, so none of the same {step_name}"
    return line


def _describe_hubs(transactions: Transactions) -> str:
    account_count = len(transactions.accounts)
    non_loop_payees = transactions.dst[transactions.dst != transactions.src]
    degrees = np.bincount(transactions.src, minlength=account_count)
    degrees += np.bincount(non_loop_payees, minlength=account_count)
    hubs = np.argsort(-degrees, kind="stable")[:REPORTED_HUB_COUNT]
    names = [name.removeprefix("_") for name in transactions.accounts.take(hubs).to_pylist()]
    entries = [f"{name!r} {degrees[hub] / len(transactions):.1%}" for name, hub in zip(names, hubs, strict=True)]
    line = f"Most active accounts, by fraction of the rows: {', '.join(entries)}"
    if degrees[hubs[0]] > MAX_PLAUSIBLE_HUB_FRACTION * len(transactions):
        line += f". Check that {names[0]!r} is one account, and not a placeholder or an id that overflowed"
    return line


def _describe_class_counts(labels: np.ndarray, split: Split) -> str:
    entries = []
    for name, subset in split.subsets.items():
        rows = split.order[subset]
        entries.append(f"{np.count_nonzero(labels[rows] == 1):,} of {len(rows):,} in {name}")
    line = f"Illicit rows: {', '.join(entries)}"
    unlabeled_count = np.count_nonzero(labels == UNLABELED)
    if unlabeled_count:
        line += f". {unlabeled_count:,} unlabeled rows stay in the graph, and are excluded from training and metrics"
    return line


def _describe_case_variants(transactions: Transactions) -> list[str]:
    """Return a sentence if account ids differ only by case. They are not merged, since Base58 ids may do so."""
    uppercase_names = pc.ascii_upper(transactions.accounts)
    if uppercase_names.equals(transactions.accounts):
        return []
    variant_count = len(uppercase_names) - pc.count_distinct(uppercase_names).as_py()
    if not variant_count:
        return []
    return [
        f"{variant_count:,} account ids differ from another only by letter case, and are separate accounts. "
        "If they are the same accounts, convert the ids to one case"
    ]
