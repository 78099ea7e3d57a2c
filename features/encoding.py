"""The six raw attributes, and the parameters that are fitted on the training rows in order to encode any row."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from amlbase.core.backend import Array, Backend
from amlbase.ledger import Transactions
from amlbase.ledger.transactions import CATEGORY_FIELDS, OWNER

RAW_COLUMNS = (
    "amount_paid",
    "amount_received",
    "payment_currency",
    "receiving_currency",
    "currencies_differ",
    "payment_format",
)
UNSEEN_CATEGORY_CODE = -1
MISSING_CATEGORY_CODE = -2
NO_CATEGORY_ID = 0
MIN_CATEGORY_OCCURRENCES = 5  # a rarer category would almost identify its row or account
MAX_CATEGORY_COUNT = 1_000


@dataclass(frozen=True)
class ColumnCoding:
    """The conversion of an extra or account column to numbers without NaN, which not every model accepts.

    Attributes:
        categories: The coded values, most frequent first. None for a numeric column.
        median: The replacement for a missing number.
        has_gaps: Whether numbers were missing in training. A second column then indicates the missing ones.
    """

    categories: list[str] | None = None
    median: float = 0.0
    has_gaps: bool = False

    @classmethod
    def from_training_values(cls, values: pa.Array) -> "ColumnCoding":
        """Fit the coding of a float array, or of a dictionary array of categories. Either may have nulls."""
        non_null_values = values.drop_null()
        if not pa.types.is_dictionary(values.type):
            median = float(np.median(non_null_values)) if len(non_null_values) else 0.0
            return cls(median=median, has_gaps=len(non_null_values) < len(values))
        dictionary = non_null_values.dictionary
        counts = np.bincount(non_null_values.indices.to_numpy(), minlength=len(dictionary))
        frequent_codes = np.flatnonzero(counts >= MIN_CATEGORY_OCCURRENCES)
        ranking = sorted(zip(-counts[frequent_codes], dictionary.take(frequent_codes).to_pylist(), strict=True))
        return cls(categories=[name for _, name in ranking[:MAX_CATEGORY_COUNT]])

    @property
    def is_categorical(self) -> bool:
        """Whether the column holds categories and not numbers."""
        return self.categories is not None

    @property
    def suffixes(self) -> tuple[str, ...]:
        """The name suffix of each column that `encode_values` returns."""
        return ("", "_missing") if self.has_gaps else ("",)

    def encode_values(self, values: pa.Array, backend: Backend) -> list[Array]:
        """Return one array of `len(values)` numbers per suffix, on the backend's device."""
        if self.categories is not None:
            codes = _find_codes(self.categories, values.dictionary.to_pylist())
            codes = np.append(codes, np.float32(MISSING_CATEGORY_CODE))
            indices = values.indices.fill_null(len(codes) - 1).to_numpy()
            return [backend.to_device(codes)[backend.to_device(indices)]]
        columns = [values.fill_null(self.median)]
        if self.has_gaps:
            columns.append(values.is_null())
        return [backend.to_device(column.to_numpy(zero_copy_only=False)) for column in columns]


@dataclass(frozen=True)
class Encoding:
    """Everything that is fitted on the training rows in order to turn a row into numbers.

    Attributes:
        categories: For each of CATEGORY_FIELDS, its values in order of first appearance.
        rates: The value of each currency in units of the most frequent one.
        extra: The coding of each column of `dataset.extra`.
        accounts: The coding of each column of the account table, except the owner.
        has_owners: Whether the account table has an owner column.
    """

    categories: dict[str, list[str]]
    rates: dict[str, float]
    extra: dict[str, ColumnCoding] = field(default_factory=dict)
    accounts: dict[str, ColumnCoding] = field(default_factory=dict)
    has_owners: bool = False

    def __post_init__(self) -> None:
        for field_name in ("extra", "accounts"):  # codings that were read from JSON are dicts
            codings = {
                name: ColumnCoding(**coding) if isinstance(coding, dict) else coding
                for name, coding in getattr(self, field_name).items()
            }
            object.__setattr__(self, field_name, codings)

    @classmethod
    def from_training_rows(cls, training: Transactions) -> "Encoding":
        """Fit the encoding on the rows `training`, and on the accounts that occur in them."""
        return cls(
            categories={name: _list_categories(training, name) for name in CATEGORY_FIELDS},
            rates=_estimate_exchange_rates(training),
            extra={name: ColumnCoding.from_training_values(values) for name, values in training.extra.items()},
            accounts=_fit_account_codings(training),
            has_owners=OWNER in training.account_table,
        )

    def encode_category(self, rows: Transactions, field_name: str, backend: Backend) -> Array:
        """Return on the backend's device each row's code for one of CATEGORY_FIELDS, or UNSEEN_CATEGORY_CODE."""
        codes = _find_codes(self.categories[field_name], rows.get_category_names(field_name))
        return backend.to_device(codes).take(backend.to_device(getattr(rows, field_name)))

    def encode_raw_columns(self, rows: Transactions, backend: Backend) -> Array:
        """Return the RAW_COLUMNS as a float32 (row_count, 6) array on the backend's device."""
        output = backend.xp.empty((len(rows), len(RAW_COLUMNS)), np.float32)
        for name in ("amount_paid", "amount_received"):
            output[:, RAW_COLUMNS.index(name)] = backend.to_device(getattr(rows, name))
        for name in CATEGORY_FIELDS:
            output[:, RAW_COLUMNS.index(name)] = self.encode_category(rows, name, backend)
        is_conversion = backend.to_device(rows.payment_currency) != backend.to_device(rows.receiving_currency)
        output[:, RAW_COLUMNS.index("currencies_differ")] = is_conversion
        return output

    def convert_amounts(self, rows: Transactions, backend: Backend) -> Array:
        """Return the amounts paid in the most frequent currency, on the backend's device.

        A currency without a rate, because no training row converts it, counts at face value.
        """
        rates = backend.to_device(np.array([self.rates.get(name, 1.0) for name in rows.currencies]))
        return backend.to_device(rows.amount_paid) * rates[backend.to_device(rows.payment_currency)]


def get_category_ids(backend: Backend, categories: pa.Array) -> Array:
    """Return ids that are equal for equal values, or NO_CATEGORY_ID. They depend on the file, so are not features."""
    return backend.to_device(categories.indices.fill_null(-1).to_numpy().astype(np.int32, copy=False) + 1)


def _find_codes(categories: Sequence[str], names: Sequence[str]) -> np.ndarray:
    """Return the index of each of `names` in `categories`, or UNSEEN_CATEGORY_CODE, as float32."""
    codes = {name: code for code, name in enumerate(categories)}
    return np.array([codes.get(name, UNSEEN_CATEGORY_CODE) for name in names], np.float32)


def _list_categories(rows: Transactions, field_name: str) -> list[str]:
    """Return the values of the field that occur in `rows`, in order of first appearance."""
    names = rows.get_category_names(field_name)
    first_rows = np.full(len(names), len(rows))
    np.minimum.at(first_rows, getattr(rows, field_name), np.arange(len(rows)))
    return [names[code] for code in first_rows.argsort() if first_rows[code] < len(rows)]


def _fit_account_codings(rows: Transactions) -> dict[str, ColumnCoding]:
    columns = {name: values for name, values in rows.account_table.items() if name != OWNER}
    if not columns:
        return {}
    is_active = np.zeros(len(rows.accounts), bool)
    is_active[rows.src] = True
    is_active[rows.dst] = True
    return {name: ColumnCoding.from_training_values(values.filter(is_active)) for name, values in columns.items()}


def _estimate_exchange_rates(rows: Transactions) -> dict[str, float]:
    """Search outward from the most frequent currency. A rate is the median over conversions to those with a rate."""
    rates = np.full(len(rows.currencies), np.nan)
    if len(rows):
        rates[np.bincount(rows.payment_currency).argmax()] = 1.0
    conversions = rows.take(np.flatnonzero(rows.payment_currency != rows.receiving_currency))
    conversions = conversions.take((conversions.amount_paid > 0) & (conversions.amount_received > 0))
    # Each conversion gives two quotes: the price of either currency in the other.
    base_currencies = np.concatenate([conversions.payment_currency, conversions.receiving_currency])
    quote_currencies = np.concatenate([conversions.receiving_currency, conversions.payment_currency])
    prices = np.concatenate(
        [conversions.amount_received / conversions.amount_paid, conversions.amount_paid / conversions.amount_received]
    )
    while (is_usable := np.isnan(rates[base_currencies]) & ~np.isnan(rates[quote_currencies])).any():
        for currency in np.unique(base_currencies[is_usable]):
            is_quote = is_usable & (base_currencies == currency)
            rates[currency] = np.median(prices[is_quote] * rates[quote_currencies[is_quote]])
    return {name: float(rate) for name, rate in zip(rows.currencies, rates, strict=True) if not np.isnan(rate)}
