"""Recording a custom feature family's columns and behavior, so that `predict` detects a changed family."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from amlbase.core.backend import get_backend
from amlbase.core.errors import AmlbaseError
from amlbase.features.encoding import ColumnCoding
from amlbase.features.family import FeatureContext, FeatureFamily
from amlbase.features.matrix import compute_columns
from amlbase.ledger import Transactions
from amlbase.ledger.transactions import OWNER

# Stored checksums depend on these constants and on `_build_probe_rows`.
PROBE_ROW_COUNT = 512
PROBE_ACCOUNT_COUNT = 31
PROBE_START_TIME = 1_600_000_000
CHECKSUM_TOLERANCE = 1e-5  # relative to the larger of a column's two sums
CHANGED_FAMILY_REMEDY = "Pass the family as it was in training in trust=, or train again"


class _ColumnChecksum(NamedTuple):
    """The sums are of the logarithms of the values, weighted by row index so that they depend on the row order."""

    missing_count: float
    signed_sum: float
    absolute_sum: float

    def is_close_to(self, expected: Self) -> bool:
        tolerance = CHECKSUM_TOLERANCE * max(abs(expected.signed_sum), abs(expected.absolute_sum))
        tolerances = _ColumnChecksum(missing_count=0, signed_sum=tolerance, absolute_sum=tolerance)
        return np.allclose(self, expected, rtol=0, atol=np.array(tolerances))


@dataclass(frozen=True)
class FamilySignature:
    """A custom family's columns and checksums of its values, as an export's manifest stores them.

    Attributes:
        columns: The column names, in order.
        checksums: The fields of a `_ColumnChecksum` per column, computed on generated probe rows. None if the family
            fails on those rows or is not deterministic.
    """

    columns: list[str]
    checksums: list[list[float]] | None

    @classmethod
    def from_family(cls, family: FeatureFamily, context: FeatureContext) -> Self:
        """Compute `family` on the probe rows twice, and keep the checksums if both results are equal."""
        checksums = _compute_checksums(family, context)
        is_deterministic = checksums == _compute_checksums(family, context)
        return cls(list(family.columns), checksums if is_deterministic else None)

    def validate_family(self, family: FeatureFamily, context: FeatureContext) -> None:
        """Raise AmlbaseError if `family` has other columns or values than it had in training."""
        if list(family.columns) != self.columns:
            raise make_columns_error(family, self.columns)
        if self.checksums is None:
            return
        actual_checksums = _compute_checksums(family, context)
        for index, stored_checksum in enumerate(self.checksums):
            expected = _ColumnChecksum(*stored_checksum)
            if actual_checksums is None or not _ColumnChecksum(*actual_checksums[index]).is_close_to(expected):
                raise AmlbaseError(
                    f"The feature family {family.name} computes other values for its column {self.columns[index]} "
                    f"than in training. {CHANGED_FAMILY_REMEDY}"
                )


def make_columns_error(family: FeatureFamily, expected_columns: list[str]) -> AmlbaseError:
    """Return the error for a family whose columns are not the `expected_columns` of training."""
    return AmlbaseError(
        f"The feature family {family.name} has the columns {list(family.columns)}, but the models were trained on "
        f"{expected_columns}. {CHANGED_FAMILY_REMEDY}"
    )


def _compute_checksums(family: FeatureFamily, context: FeatureContext) -> list[list[float]] | None:
    """Return the fields of a `_ColumnChecksum` per column, or None if `family` raises on the probe rows."""
    rows = _build_probe_rows(context)
    try:
        values = compute_columns(family, rows, get_backend("cpu")).to_host().astype(np.float64)
    except Exception:  # a family may look up the user's accounts, and raise any exception for unknown ones
        return None
    row_weights = np.linspace(1, 2, len(rows))[:, None]
    absolute_terms = np.log1p(np.abs(np.nan_to_num(values))) * row_weights
    signed_terms = np.where(values < 0, -absolute_terms, absolute_terms)
    return np.stack([np.isnan(values), signed_terms, absolute_terms], axis=2).sum(axis=0).tolist()


def _build_probe_rows(context: FeatureContext) -> Transactions:
    """Return rows with the training schema, from integer arithmetic alone, which no library version changes."""
    encoding = context.encoding
    index = np.arange(PROBE_ROW_COUNT)
    amounts = (1 + index**2 % 997) * 10.0 ** (index % 7) / 100
    is_conversion = index % 5 == 0
    currencies = tuple(encoding.categories["payment_currency"])
    formats = tuple(encoding.categories["payment_format"])
    account_table = {
        name: _build_probe_column(coding, PROBE_ACCOUNT_COUNT) for name, coding in encoding.accounts.items()
    }
    if encoding.has_owners:
        account_table[OWNER] = _build_probe_column(ColumnCoding(list("abcdefg")), PROBE_ACCOUNT_COUNT)
    return Transactions(
        src=(index**2 % 509 % PROBE_ACCOUNT_COUNT).astype(np.int32),
        dst=(index**3 % 503 % PROBE_ACCOUNT_COUNT).astype(np.int32),
        time=PROBE_START_TIME + index**2 * context.time_scale // 8_191,
        amount_paid=amounts,
        amount_received=amounts * (1 + is_conversion),
        payment_currency=(index % len(currencies)).astype(np.int16),
        receiving_currency=((index + is_conversion) % len(currencies)).astype(np.int16),
        payment_format=(index // 3 % len(formats)).astype(np.int16),
        accounts=pa.array([f"{number % 3}_{number}" for number in range(PROBE_ACCOUNT_COUNT)]),
        currencies=currencies,
        formats=formats,
        extra={name: _build_probe_column(coding, PROBE_ROW_COUNT) for name, coding in encoding.extra.items()},
        account_table=account_table,
    )


def _build_probe_column(coding: ColumnCoding, row_count: int) -> pa.Array:
    """Return numbers on the scale of the training median, or the training categories in rotation."""
    index = np.arange(row_count, dtype=np.int32)
    if coding.categories is None:
        return pa.array(coding.median * (index % 9) / 4 + index % 2)
    categories = coding.categories or [""]
    return pa.DictionaryArray.from_arrays(index % len(categories), categories)
