"""Conversion of the amount columns to non-negative values within the range of the float32 features."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from amlbase.ledger.io.header import PAIRED_FIELDS
from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.schema import ReadSchema
from amlbase.ledger.transactions import MAX_AMOUNT

log = logging.getLogger(__name__)

WEI_SCALE = 1e-18
MIN_WEI_MEDIAN = 1e9  # distinguishes a column in wei from an ordinary one with a corrupt value
NEGATIVE_AMOUNT_ADVICE = (
    ". Set dataset.negative_amounts=reverse if the payee pays the payer in such rows, as in a refund, "
    "or dataset.negative_amounts=absolute to drop the sign"
)


@dataclass(frozen=True, eq=False)
class ParsedAmounts:
    """The amounts of each row, from 0 to MAX_AMOUNT, with the settings that were set or inferred for them."""

    paid: np.ndarray
    received: np.ndarray
    is_reversed: np.ndarray | None  # the rows in which the payee pays; None unless `negative_amounts` is "reverse"
    decimal_separator: str | None
    scale: float | None


def read_amounts(columns: Mapping[str, InputColumn], row_count: int, schema: ReadSchema) -> ParsedAmounts:
    """Parse, scale and validate the amounts. One column gives both of a row's amounts, and without any both are 1."""
    amount_columns = [columns[field] for field in PAIRED_FIELDS["amount"] if field in columns]
    if not amount_columns:
        ones = np.ones(row_count)
        return ParsedAmounts(
            paid=ones, received=ones, is_reversed=None, decimal_separator=schema.decimal_mark, scale=schema.amount_scale
        )
    inferred_separators = (column.infer_decimal_separator() for column in amount_columns)
    decimal_separator = next(filter(None, inferred_separators), schema.decimal_mark)
    is_signed = schema.negative_amounts != "error"
    amounts = [
        column.parse_numbers(decimal_separator, is_signed=is_signed, negative_advice=NEGATIVE_AMOUNT_ADVICE)
        for column in amount_columns
    ]
    is_reversed = None
    if schema.negative_amounts == "reverse":
        is_reversed = _find_reversed_rows(amount_columns[0], paid=amounts[0], received=amounts[-1])
    if is_signed:
        amounts = [np.abs(values) for values in amounts]
    scale = schema.amount_scale or _infer_scale(amounts)
    if scale != 1:
        amounts = [values * scale for values in amounts]

    has_currency_column = any(field in columns for field in PAIRED_FIELDS["currency"])
    for column, values in zip(amount_columns, amounts, strict=True):
        _validate_magnitude(column, values, scale)
        if not has_currency_column:
            column.validate_single_currency()
    return ParsedAmounts(
        paid=amounts[0], received=amounts[-1], is_reversed=is_reversed, decimal_separator=decimal_separator, scale=scale
    )


def _find_reversed_rows(paid_column: InputColumn, paid: np.ndarray, received: np.ndarray) -> np.ndarray:
    is_reversed = (paid < 0) | (received < 0)
    has_mixed_signs = is_reversed & ((paid > 0) | (received > 0))
    if has_mixed_signs.any():
        row = int(has_mixed_signs.argmax())
        raise paid_column.make_cell_error(
            row,
            f"the amounts paid and received, {paid[row]:g} and {received[row]:g}, differ in sign, so the "
            "sign is not a direction. Set dataset.negative_amounts=absolute",
        )
    return is_reversed


def _infer_scale(amounts: list[np.ndarray]) -> float:
    """Return WEI_SCALE for integers whose maximum exceeds MAX_AMOUNT and whose median is large, and otherwise 1."""
    if max(values.max() for values in amounts) <= MAX_AMOUNT:
        return 1.0
    values = np.concatenate(amounts)
    if (values != np.floor(values)).any() or np.median(values[values > 0]) < MIN_WEI_MEDIAN:
        return 1.0
    log.info(f"The amounts are integers up to {values.max():.3g}, so they are read as wei: dataset.amount_scale=1e-18")
    return WEI_SCALE


def _validate_magnitude(column: InputColumn, scaled_amounts: np.ndarray, scale: float) -> None:
    if scaled_amounts.max() > MAX_AMOUNT:
        row = int(np.argmax(scaled_amounts > MAX_AMOUNT))
        raise column.make_cell_error(
            row,
            f"{scaled_amounts[row] / scale:g} exceeds the limit of {MAX_AMOUNT / scale:g}. Correct the row, or train "
            f"with a dataset.amount_scale below {scale:g}, by which every amount is multiplied",
        )
