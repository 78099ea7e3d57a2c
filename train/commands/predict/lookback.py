"""The lookback window that a model reads before each row, and the check that `predict` has the rows in it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.features.families.table_columns import DIGITS, OWNER_LONG_WINDOW
from amlbase.features.family import FeatureContext
from amlbase.features.history.accounts import MAX_HISTORY_AGE, MAX_TIME_CONSTANT
from amlbase.features.history.label_history import LABEL_HISTORY, MAX_LABEL_WINDOW
from amlbase.features.history.peers import PEERS
from amlbase.features.history.scoring_window import SCORING_WINDOW
from amlbase.features.time_scale import format_duration
from amlbase.ledger import DAY, Transactions
from amlbase.models import Model
from amlbase.models.boosting.booster import Booster
from amlbase.models.boosting.stacked import Stacked
from amlbase.models.scikit_learn.estimator import Estimator
from amlbase.train.export.ledger_sketch import LedgerSketch, has_shared_accounts

NEGLIGIBLE_GAP = 1 / 16  # in time scales: the longest burst that a feature describes
GAP_TOLERANCE = 1.5  # a factor on the ledger's longest gap, such as a night or a weekend
LOCAL_GAP_TOLERANCE = 12  # a factor on the mean of the adjacent gaps, which Poisson arrivals rarely exceed
LOCAL_GAP_COUNT = 9  # the number of adjacent gaps on each side
MIN_ROW_FRACTION = 0.5  # of the ledger's rows in the lookback window
MIN_SAMPLE_COUNT = 8  # fewer sampled rows do not estimate that fraction
MIN_ACCOUNT_COUNT = 50  # a smaller input may consist of accounts that were idle throughout the history
# The median row is checked besides the earliest, or one backdated row would hide that the others have no history.
CHECKED_TIME_QUANTILES = (0, 0.5)
COLD_START_REMEDY = "To score the input without earlier rows, set history=none"


class Lookback(NamedTuple):
    """The seconds of history that a feature family requires, and whether it reads nothing before them."""

    seconds: int
    is_bound: bool


def get_lookback_seconds(models: Sequence[Model], family_names: Collection[str], context: FeatureContext) -> int:
    """Return the duration of history that the models and their families require before a row, or 0 if they need none.

    Features with an unbounded window, such as those of the `habits` family, also use any earlier rows.
    """
    model_seconds = [get_model_lookback(model, context.time_scale) for model in models]
    return max(model_seconds + [get_family_lookback(name, context).seconds for name in family_names])


def validate_history(
    input_rows: Transactions,
    history_rows: Transactions | None,
    training_sketch: LedgerSketch | None,
    lookback_seconds: int,
    time_scale: int,
) -> None:
    """Raise AmlbaseError if `input_rows` continue a ledger whose rows in the lookback window are in neither table.

    Args:
        input_rows: The rows to score.
        history_rows: The rows of `history=`, or None.
        training_sketch: The sketch of the training ledger, or None for a released export. If the input does not share
            its accounts, the continued ledger is `history_rows`, provided that the input shares theirs.
        lookback_seconds: The result of `get_lookback_seconds`.
        time_scale: The run's time scale in seconds.
    """
    if not lookback_seconds:
        return
    if training_sketch is not None and training_sketch.has_accounts_of(input_rows):
        sketch = training_sketch
        if history_rows is not None:
            _validate_shared_accounts(input_rows, history_rows, sketch)
    elif history_rows is not None and has_shared_accounts(input_rows, _find_shared_accounts(input_rows, history_rows)):
        sketch = LedgerSketch.from_transactions(history_rows)
    else:
        return
    times = np.sort(input_rows.time if history_rows is None else np.concatenate([history_rows.time, input_rows.time]))
    for row_time in map(int, np.quantile(input_rows.time, CHECKED_TIME_QUANTILES, method="lower")):
        start_time = max(row_time - lookback_seconds, sketch.start_time)
        description = _describe_missing_rows(times, start_time, row_time, sketch, NEGLIGIBLE_GAP * time_scale)
        if description:
            cause = "no history= was given" if history_rows is None else "history= is incomplete"
            raise AmlbaseError(
                f"The input continues an earlier ledger, but {cause}: {description}. The models read the "
                f"{format_duration(lookback_seconds)} before each row, so set history= to a file, list, wildcard or "
                f"directory with all transactions since {_format_time(start_time)}. {COLD_START_REMEDY}"
            )


def get_family_lookback(family_name: str, context: FeatureContext) -> Lookback:
    """Return the history that one feature family requires."""
    time_scale = context.time_scale
    encoding = context.encoding
    has_categories = any(coding.is_categorical for coding in encoding.extra.values())
    bounds = {
        **dict.fromkeys(("amount", "raw", "row_extra", DIGITS, SCORING_WINDOW), 0),
        **({} if has_categories else {"extra": 0}),
        "accounts": OWNER_LONG_WINDOW * time_scale if encoding.has_owners else 0,
        "gfp": context.gfp.max_past_window if context.view == "past" else context.gfp.queue_window,
    }
    if family_name in bounds:
        return Lookback(bounds[family_name], is_bound=True)
    minimums = {
        **dict.fromkeys(("history", "habits", PEERS), MAX_TIME_CONSTANT * time_scale),
        LABEL_HISTORY: (context.label_delay or 0) + int(MAX_LABEL_WINDOW * time_scale),
    }
    return Lookback(minimums.get(family_name, time_scale), is_bound=False)


def get_model_lookback(model: Model, time_scale: int) -> int:
    """Return the seconds of history that `model` requires besides its features, or 0 if it reads only those."""
    if isinstance(model, Stacked):
        return MAX_TIME_CONSTANT * time_scale
    if isinstance(model, Booster | Estimator):
        return 0
    return MAX_HISTORY_AGE * time_scale  # networks and custom models read the transactions themselves


def _describe_missing_rows(
    times: np.ndarray, start_time: int, stop_time: int, sketch: LedgerSketch, negligible_seconds: float
) -> str | None:
    """Describe the sketched ledger's rows in [start_time, stop_time) that the sorted `times` lack, or return None."""
    if stop_time - start_time <= negligible_seconds:
        return None
    start_index, stop_index = np.searchsorted(times, (start_time, stop_time))
    if stop_index == 0:
        return f"there is no row before {_format_time(stop_time)}"
    previous_time = times[start_index - 1] if start_index else start_time - 1
    boundaries = np.append(previous_time, times[start_index : stop_index + 1])
    gap_starts = boundaries[:-1]
    gap_stops = boundaries[1:]
    clipped_starts = np.maximum(gap_starts + 1, start_time)
    tolerance_seconds = max(GAP_TOLERANCE * sketch.max_gap_seconds, negligible_seconds)
    is_long = (gap_stops - gap_starts > tolerance_seconds) & (gap_stops - clipped_starts > negligible_seconds)
    # Within the ledger's period, a gap lacks rows only if the ledger has rows in it. A ledger may also end sparsely.
    skips_rows = sketch.count_samples(clipped_starts, gap_stops) > 0
    idle_end_time = sketch.end_time + max(tolerance_seconds, sketch.max_final_gap_seconds)
    for index in np.flatnonzero(is_long & (skips_rows | (gap_stops > idle_end_time)))[::-1]:
        if skips_rows[index] or not _is_low_traffic_gap(times, start_index + index):
            return f"there is no row between {_format_time(gap_starts[index])} and {_format_time(gap_stops[index])}"
    sample_count = int(sketch.count_samples(start_time, stop_time))
    expected_count = (sample_count - 1) * sketch.rows_per_sample
    actual_count = stop_index - start_index
    if sample_count >= MIN_SAMPLE_COUNT and actual_count < MIN_ROW_FRACTION * expected_count:
        return f"there are {actual_count:,} of its about {expected_count:,} rows just before {_format_time(stop_time)}"
    return None


def _is_low_traffic_gap(times: np.ndarray, index: int) -> bool:
    """Return whether the gap before `times[index]` is under a day, and comparable to the gaps on either side."""
    if index == 0:
        return False
    gap_seconds = times[index] - times[index - 1]
    preceding_gaps = np.diff(times[max(index - 1 - LOCAL_GAP_COUNT, 0) : index])
    following_gaps = np.diff(times[index : index + 1 + LOCAL_GAP_COUNT])
    return gap_seconds < DAY and any(
        len(gaps) > 1 and gap_seconds <= LOCAL_GAP_TOLERANCE * gaps.mean() for gaps in (preceding_gaps, following_gaps)
    )


def _validate_shared_accounts(input_rows: Transactions, history_rows: Transactions, sketch: LedgerSketch) -> None:
    """Raise AmlbaseError if `history_rows` lack the accounts of `input_rows`, which continue the sketched ledger."""
    is_shared = _find_shared_accounts(input_rows, history_rows)
    if has_shared_accounts(input_rows, is_shared):
        return
    is_disjoint = len(is_shared) >= MIN_ACCOUNT_COUNT and not is_shared.any()
    if is_disjoint or not sketch.has_accounts_of(history_rows):
        raise AmlbaseError(
            f"The input continues the training ledger, but history= has only {is_shared.sum():,} of its "
            f"{len(is_shared):,} accounts. Set history= to the rows of these accounts, with the same ids. "
            f"{COLD_START_REMEDY}"
        )


def _find_shared_accounts(input_rows: Transactions, history_rows: Transactions) -> np.ndarray:
    """Return a mask of the `input_rows.accounts` that are also accounts of `history_rows`."""
    return np.asarray(pc.is_in(input_rows.accounts, history_rows.accounts))


def _format_time(epoch_seconds: int) -> str:
    return str(np.datetime64(int(epoch_seconds), "s"))
