"""The look-ahead check of custom code: a row's values must not change when the rows outside its view are hidden."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from amlbase.core.backend import Backend
from amlbase.core.errors import AmlbaseError
from amlbase.features.family import FeatureFamily
from amlbase.features.matrix import ColumnBlock, compute_columns, split_row_blocks
from amlbase.ledger import Transactions

LOOK_AHEAD_CHECK = "look-ahead check 1"  # in the cache keys of checked artifacts, so that no unchecked one is reused
LOOK_AHEAD_REMEDY = (
    "Under view=past it may use only the row itself and strictly earlier rows. Change it, or set view=published"
)
TIE_SEARCH_ROW_COUNT = 50_000
FAMILY_CUTOFF_FRACTIONS = (0.05, 0.5, 0.9)
FAMILY_RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCE = 1e-5  # as a fraction of the values' magnitude


@dataclass(frozen=True, eq=False)
class TimePrefix:
    """The rows up to a cutoff time, each at its original index, since custom code may keep arrays by row index.

    Hidden rows after the last visible row are dropped. The others get a visible row's content, and a timestamp
    of at most one second after the cutoff.

    Attributes:
        source_rows: Per index, the row whose content it holds.
        is_visible: Per index, whether it holds its original row.
        time: Per index, its timestamp.
    """

    source_rows: np.ndarray
    is_visible: np.ndarray
    time: np.ndarray

    @classmethod
    def from_cutoff(
        cls, rows: Transactions, cutoff_row: int, hide_ties: bool = True, fixed_row_count: int = 0
    ) -> "TimePrefix":
        """Return the prefix that shows `cutoff_row`, all strictly earlier rows and the first `fixed_row_count` rows.

        With `hide_ties`, other rows of its timestamp are hidden, except half of those that precede it and share no
        account with it.
        """
        generator = np.random.default_rng(cutoff_row)
        cutoff_time = rows.time[cutoff_row]
        is_visible = rows.time <= cutoff_time
        if hide_ties:
            ties = np.flatnonzero(rows.time == cutoff_time)
            accounts = [rows.src[cutoff_row], rows.dst[cutoff_row]]
            is_related = np.isin(rows.src[ties], accounts) | np.isin(rows.dst[ties], accounts)
            is_visible[ties] = (ties < cutoff_row) & ~is_related & (generator.random(len(ties)) < 0.5)
            is_visible[cutoff_row] = True
        is_visible[:fixed_row_count] = True
        visible_rows = np.flatnonzero(is_visible)
        is_visible = is_visible[: visible_rows[-1] + 1]
        source_rows = np.arange(len(is_visible))
        source_rows[~is_visible] = generator.choice(visible_rows, len(is_visible) - len(visible_rows))
        time = rows.time[: len(is_visible)]
        time = np.where(is_visible, time, np.minimum(time, cutoff_time + 1))
        return cls(source_rows=source_rows, is_visible=is_visible, time=time)

    def __len__(self) -> int:
        return len(self.source_rows)

    def select_transactions(self, rows: Transactions) -> Transactions:
        """Return the prefix's version of `rows`, the transactions from which it was built."""
        return replace(rows.take(self.source_rows), time=self.time)


def find_tied_rows(rows: Transactions, start: int) -> list[int]:
    """Return rows from `start` on that follow a related row of the same timestamp, to serve as cutoffs.

    There is one for each relation that occurs: same pair, same payer, same payee, payee that pays, and any tie.
    """
    import pandas as pd  # slow to import, and only this check needs it

    window = slice(start, start + TIE_SEARCH_ROW_COUNT)
    frame = pd.DataFrame({"time": rows.time[window], "src": rows.src[window], "dst": rows.dst[window]})
    masks = [frame.duplicated(["time", *key]).to_numpy() for key in (["src", "dst"], ["src"], ["dst"])]
    first_receipts = frame.reset_index().groupby(["time", "dst"])["index"].min()
    payer_first_receipts = first_receipts.reindex(pd.MultiIndex.from_frame(frame[["time", "src"]]))
    masks.append(payer_first_receipts.to_numpy() < frame.index)
    if not np.any(masks):
        masks = [frame.duplicated("time").to_numpy()]
    return list(dict.fromkeys(start + int(mask.argmax()) for mask in masks if mask.any()))


def validate_family(
    family: FeatureFamily, rows: Transactions, columns: ColumnBlock, backend: Backend, hide_ties: bool
) -> None:
    """Raise AmlbaseError unless time prefixes of `rows` reproduce `columns`, the family's values on all rows."""
    path = columns.values.with_name(f"prefix-{columns.values.name}") if isinstance(columns.values, Path) else None
    for cutoff_row in _choose_cutoff_rows(rows, hide_ties):
        prefix = TimePrefix.from_cutoff(rows, cutoff_row, hide_ties)
        prefix_rows = prefix.select_transactions(rows)
        if hide_ties:
            prefix_rows = _add_unused_accounts(prefix_rows)
        _compare_columns(family, columns, compute_columns(family, prefix_rows, backend, path), prefix)
    if path is not None:
        path.unlink()


def _choose_cutoff_rows(rows: Transactions, hide_ties: bool) -> list[int]:
    """Return the rows at fixed quantiles of time and, with `hide_ties`, those of the first search that finds ties."""
    time_order = np.argsort(rows.time, kind="stable")
    ranks = [int(fraction * len(rows)) for fraction in FAMILY_CUTOFF_FRACTIONS]
    cutoff_rows = time_order[ranks].tolist()
    if hide_ties:
        cutoff_rows += next(filter(None, (find_tied_rows(rows, start) for start in (*ranks, 0))), [])
    return sorted(set(cutoff_rows))


def _add_unused_accounts(rows: Transactions) -> Transactions:
    """Change `len(accounts)`, which later rows determine too. Removing accounts would renumber the others."""
    added_count = len(rows.accounts) // 100 + 1
    names = pa.array([f"_unused account {index}" for index in range(added_count)], rows.accounts.type)
    indices = np.arange(len(rows.accounts) + added_count) % len(rows.accounts)
    table = {name: values.take(indices) for name, values in rows.account_table.items()}
    return replace(rows, accounts=pa.concat_arrays([rows.accounts, names]), account_table=table)


def _compare_columns(
    family: FeatureFamily, full_columns: ColumnBlock, prefix_columns: ColumnBlock, prefix: TimePrefix
) -> None:
    for row_block in split_row_blocks(slice(0, len(prefix))):
        indices = row_block.start + np.flatnonzero(prefix.is_visible[row_block])
        expected = full_columns.to_host()[indices]
        actual = prefix_columns.to_host()[indices]
        magnitude = np.nansum(np.abs(expected), axis=0, dtype=np.float64) / max(len(indices), 1)
        is_equal = np.isclose(actual, expected, rtol=FAMILY_RELATIVE_TOLERANCE, atol=0, equal_nan=True)
        is_equal |= np.abs(actual - expected) <= ABSOLUTE_TOLERANCE * magnitude
        if not is_equal.all():
            row, column = np.argwhere(~is_equal)[0]
            raise AmlbaseError(
                f"The column {family.columns[column]} of the feature family {family.name} changes with later rows, "
                f"with other rows of the same timestamp or with len(accounts): a value of {expected[row, column]:.6g} "
                f"became {actual[row, column]:.6g}. {LOOK_AHEAD_REMEDY}"
            )
