"""Finding the rows whose `scoring_delay` has not passed, and which `predict` therefore cannot score yet."""

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.features.time_scale import format_duration
from amlbase.train.commands.predict.lookback import GAP_TOLERANCE
from amlbase.train.export.ledger_sketch import LedgerSketch


def parse_complete_until(text: str | None) -> int | None:
    """Return the epoch second of the key `complete_until`. Raise AmlbaseError unless it is an ISO 8601 time."""
    if text is None:
        return None
    error = AmlbaseError(f"complete_until={text} is not a time such as 2022-09-08 or 2022-09-08T23:59")
    try:
        time = np.datetime64(text.strip().replace("/", "-"), "s")
    except ValueError as cause:
        raise error from cause
    if np.isnat(time):
        raise error
    return int(time.astype(np.int64))


def find_pending_rows(
    scored_times: np.ndarray,
    all_times: np.ndarray,
    scoring_delay: int,
    sketch: LedgerSketch | None,
    complete_until: int | None,
) -> np.ndarray:
    """Return a mask of the `scored_times` whose window, up to `scoring_delay` seconds later, may lack rows.

    Args:
        scored_times: The times of the rows to score.
        all_times: The times of those rows and of the history.
        scoring_delay: The export's delay in seconds.
        sketch: The training ledger's sketch. A longer gap than it has ends the covered period, like the last row.
        complete_until: The time up to which the user states that no row is missing. It replaces those inferences.
    """
    if complete_until is not None:
        return scored_times + scoring_delay > complete_until
    times = np.unique(all_times)
    max_gap = GAP_TOLERANCE * max(sketch.max_gap_seconds, sketch.max_final_gap_seconds) if sketch else np.inf
    period_ends = times[np.append(np.diff(times) > max_gap, True)]
    return scored_times + scoring_delay > period_ends[np.searchsorted(period_ends, scored_times)]


def describe_pending_rows(is_pending: np.ndarray, scoring_delay: int) -> list[str]:
    """Return a sentence if a row is pending."""
    if not is_pending.any():
        return []
    return [
        f"{is_pending.sum():,} rows are pending and have no probability, because the input does not cover the "
        f"scoring_delay={format_duration(scoring_delay)} after them. Score them again with later rows or, if none are "
        "missing, set complete_until=TIME."
    ]
