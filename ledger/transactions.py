"""Transactions in memory. Labels are stored separately, so that code can receive transactions without them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.core.checksums import compute_array_digest
from amlbase.ledger.schema import AMLWORLD, ReadSchema

TYPOLOGIES = ("fan-out", "fan-in", "cycle", "scatter-gather", "gather-scatter", "stack", "bipartite", "random")
UNTYPED = -1  # the typology of a row outside every pattern instance
NO_PATTERN = -1  # the pattern id of such a row
UNLABELED = -1
OWNER = "owner"  # the only column of the account table that is an id, and therefore no feature
MISSING_ACCOUNT_PREFIX = "(missing account)"  # starts the number of an account generated for a missing value
MINUTE = 60
HOUR = 60 * MINUTE
DAY = 24 * HOUR
COMMON_YEAR = 365 * DAY
MAX_ROWS = 500_000_000  # keeps every index, copies included, within 31 bits
MAX_AMOUNT = 1e18  # its square, a variance, still fits the float32 feature matrix
CATEGORY_FIELDS = ("payment_currency", "receiving_currency", "payment_format")
ROW_FIELDS = ("src", "dst", "time", "amount_paid", "amount_received", *CATEGORY_FIELDS)


@dataclass(frozen=True, eq=False)
class Transactions:
    """A table of transactions. Each NumPy array has shape (row_count,).

    Attributes:
        src: The payer, as an int32 index into `accounts`.
        dst: The payee, as an int32 index into `accounts`.
        time: Seconds since the epoch, as int64.
        amount_paid: Non-negative float64, in the payment currency.
        amount_received: Non-negative float64, in the receiving currency.
        payment_currency: An int16 index into `currencies`.
        receiving_currency: An int16 index into `currencies`.
        payment_format: An int16 index into `formats`.
        accounts: Names of the form "BANK_NUMBER". The bank has no leading zeros, and may be empty.
        currencies: Lowercase names.
        formats: Lowercase names.
        extra: Columns with one entry per row: float64 for numbers, dictionary arrays for categories, null if missing.
        account_table: Columns with one entry per account, typed like `extra`.
    """

    src: np.ndarray
    dst: np.ndarray
    time: np.ndarray
    amount_paid: np.ndarray
    amount_received: np.ndarray
    payment_currency: np.ndarray
    receiving_currency: np.ndarray
    payment_format: np.ndarray
    accounts: pa.Array
    currencies: tuple[str, ...]
    formats: tuple[str, ...]
    extra: dict[str, pa.Array] = field(default_factory=dict)
    account_table: dict[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.src)

    def take(self, rows: np.ndarray | slice) -> Self:
        """Return the rows that indices, a mask or a slice select. All accounts and category names are retained."""
        arrays = {name: getattr(self, name)[rows] for name in ROW_FIELDS}
        if self.extra and not isinstance(rows, slice):
            indices = np.arange(len(self))[rows]  # Arrow accepts neither masks nor negative indices
            extra = {name: values.take(indices) for name, values in self.extra.items()}
        else:
            extra = {name: values[rows] for name, values in self.extra.items()}
        return replace(self, **arrays, extra=extra)

    def get_category_names(self, category_field: str) -> tuple[str, ...]:
        """Return the names that the codes of `category_field`, one of CATEGORY_FIELDS, index."""
        return self.formats if category_field == "payment_format" else self.currencies

    @cached_property
    def digest(self) -> str:
        """A digest of the parsed values, which is equal for two files that format the same rows differently."""
        category_names = np.array([*self.currencies, "", *self.formats])
        arrays = [category_names, *(getattr(self, name) for name in ROW_FIELDS)]
        for name, values in [*self.extra.items(), *self.account_table.items()]:
            arrays.append(np.array([name, "extra" if values is self.extra.get(name) else "account"]))
            if pa.types.is_dictionary(values.type):
                arrays.append(np.frombuffer("\n".join(values.dictionary.to_pylist()).encode(), np.uint8))
                values = values.indices
            arrays.append(values.to_numpy(zero_copy_only=False))
        return compute_array_digest(*arrays)

    def recode_rows(self, other: "Transactions") -> "Transactions":
        """Return `other` with the account and category codes of `self`. New names get the next unused codes."""
        accounts, account_ids = _extend_names(self.accounts, other.accounts)
        currencies, currency_ids = _extend_names(pa.array(self.currencies), pa.array(other.currencies))
        formats, format_ids = _extend_names(pa.array(self.formats), pa.array(other.formats))
        new_account_count = len(accounts) - len(self.accounts)
        new_account_indices = np.argsort(account_ids)[len(account_ids) - new_account_count :]
        account_table = {
            name: _concatenate_arrays(values, other.account_table[name].take(new_account_indices))
            for name, values in self.account_table.items()
            if name in other.account_table
        }
        return replace(
            other,
            account_table=account_table,
            src=account_ids[other.src],
            dst=account_ids[other.dst],
            payment_currency=currency_ids.astype(np.int16)[other.payment_currency],
            receiving_currency=currency_ids.astype(np.int16)[other.receiving_currency],
            payment_format=format_ids.astype(np.int16)[other.payment_format],
            accounts=accounts,
            currencies=tuple(currencies.to_pylist()),
            formats=tuple(formats.to_pylist()),
        )

    def append_rows(self, other: "Transactions") -> "Transactions":
        """Return the rows of `self` followed by those of `other`, with the codes of `self`."""
        # An account generated for a missing value belongs to one row, even if both tables have equal rows.
        is_missing = pc.starts_with(other.accounts, f"_{MISSING_ACCOUNT_PREFIX}")
        if is_missing.true_count:
            is_duplicate = pc.and_(is_missing, pc.is_in(other.accounts, self.accounts))
            unique_names = pc.binary_join_element_wise(other.accounts, str(len(self.accounts)), " ")
            other = replace(other, accounts=pc.if_else(is_duplicate, unique_names, other.accounts))
        other = self.recode_rows(other)
        arrays: dict = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in ROW_FIELDS}
        extra = {name: _concatenate_arrays(self.extra[name], values) for name, values in other.extra.items()}
        return replace(other, **arrays, extra=extra)

    def find_matching_rows(self, other: "Transactions", fields: tuple[str, ...] = ROW_FIELDS) -> list[list[int]]:
        """Return, for each row of `other`, the indices of the rows of `self` that equal it in `fields`.

        `fields` must include "src" and "dst".
        """
        other = self.recode_rows(other)
        is_payer, is_payee = np.zeros((2, len(other.accounts)), bool)
        is_payer[other.src] = True
        is_payee[other.dst] = True
        candidate_rows = np.flatnonzero(is_payer[self.src] & is_payee[self.dst])
        candidate_keys = zip(*(getattr(self, name)[candidate_rows].tolist() for name in fields), strict=True)
        query_keys = list(zip(*(getattr(other, name).tolist() for name in fields), strict=True))
        matches: dict[tuple, list[int]] = {key: [] for key in query_keys}
        for row, key in zip(candidate_rows.tolist(), candidate_keys, strict=True):
            if key in matches:
                matches[key].append(row)
        return [matches[key] for key in query_keys]


@dataclass(frozen=True, eq=False)
class Ledger:
    """The transactions of a file in file order, with their labels and metadata.

    Attributes:
        labels: Per row, int8 0 (licit), 1 (illicit) or UNLABELED. None if no label column was read.
        typologies: Per row, an int8 index into TYPOLOGIES. UNTYPED for licit rows and rows in no pattern instance.
        parser_device: "cuda" if cuDF parsed the file, and otherwise "cpu".
        pattern_row_count: The number of rows in the patterns file.
        unmatched_pattern_row_count: The number of those that match no transaction.
        schema: The parse options and the inferred schema.
        optional_pattern_ids: The value of `pattern_ids`, or None without a patterns file.
        ids: Per row, the string in the column `dataset.columns.id`, or null if it is empty.
    """

    transactions: Transactions
    labels: np.ndarray | None
    typologies: np.ndarray
    parser_device: str = "cpu"
    pattern_row_count: int = 0
    unmatched_pattern_row_count: int = 0
    schema: ReadSchema = field(default_factory=ReadSchema)
    optional_pattern_ids: np.ndarray | None = None
    ids: pa.Array | None = None

    def __len__(self) -> int:
        return len(self.transactions)

    def take(self, rows: np.ndarray | slice) -> Self:
        """Return the rows that indices or a slice select, with their labels, patterns and ids."""
        indices = np.arange(len(self))[rows]
        return replace(
            self,
            transactions=self.transactions.take(rows),
            labels=None if self.labels is None else self.labels[rows],
            typologies=self.typologies[rows],
            optional_pattern_ids=None if self.optional_pattern_ids is None else self.optional_pattern_ids[rows],
            ids=None if self.ids is None else self.ids.take(indices),
        )

    @property
    def pattern_ids(self) -> np.ndarray:
        """Per row, the int32 index of its pattern instance in the patterns file, or NO_PATTERN."""
        if self.optional_pattern_ids is None:
            return np.full(len(self), NO_PATTERN, np.int32)
        return self.optional_pattern_ids

    @property
    def is_amlworld(self) -> bool:
        """Whether the file has AMLworld's columns, in any container, order or letter case."""
        return self.schema.layout == AMLWORLD


def _concatenate_arrays(first: pa.Array, second: pa.Array) -> pa.Array:
    return pa.chunked_array([first, second]).combine_chunks()


def _extend_names(base_names: pa.Array, names: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return `base_names` followed by the new ones among `names`, and the index of each of `names` in that array.

    Neither argument has duplicates.
    """
    # The hash table is of `names`, which are usually far fewer.
    matches = pc.index_in(base_names, names).fill_null(len(names)).to_numpy()
    indices = np.full(len(names) + 1, -1, np.int32)
    indices[matches] = np.arange(len(base_names))
    is_new = indices[:-1] < 0
    indices[:-1][is_new] = len(base_names) + np.arange(is_new.sum())
    return pa.concat_arrays([base_names, names.filter(is_new)]), indices[:-1]
