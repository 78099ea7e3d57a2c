"""Assembly of validated transactions from input columns."""

from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from amlbase.ledger.io.account_ids import encode_accounts, separate_payees
from amlbase.ledger.io.amounts import read_amounts
from amlbase.ledger.io.categories import encode_categories
from amlbase.ledger.io.feature_columns import read_feature_column
from amlbase.ledger.io.header import PAIRED_FIELDS
from amlbase.ledger.io.missing_accounts import fill_missing_accounts, split_missing_account
from amlbase.ledger.io.times import read_times
from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.schema import EXTRA_PREFIX, ReadSchema
from amlbase.ledger.transactions import Transactions


def assemble_transactions(columns: Mapping[str, InputColumn], schema: ReadSchema | None = None) -> Transactions:
    """Return the transactions of `columns`, which are keyed by field. Raise AmlbaseError at an invalid cell."""
    transactions, _ = assemble_with_schema(columns, schema or ReadSchema())
    return transactions


def assemble_with_schema(
    columns: Mapping[str, InputColumn], schema: ReadSchema, default_time_unit: str | None = None
) -> tuple[Transactions, ReadSchema]:
    """Return the transactions, and `schema` with the inferred time format, amount format and column types.

    `default_time_unit` is the unit of times that are step counts, unless `schema.time_format` is set.
    """
    row_count = len(columns["time"].values)
    with ThreadPoolExecutor(pa.cpu_count()) as executor:  # Arrow and NumPy release the GIL
        _compact_string_columns(columns, executor)
        filled_columns = fill_missing_accounts(columns, schema.missing_accounts)
        columns = {**columns, **filled_columns}
        accounts_future = executor.submit(encode_accounts, columns, row_count)
        time, time_format = read_time_columns(columns, schema, default_time_unit)
        amounts = read_amounts(columns, row_count, schema)
        currency_codes, currencies = encode_categories(columns, PAIRED_FIELDS["currency"], row_count)
        [payment_format], formats = encode_categories(columns, ("payment_format",), row_count)
        extra = {
            name: read_feature_column(columns[EXTRA_PREFIX + name], name, EXTRA_PREFIX, schema)
            for name in schema.extra
            if EXTRA_PREFIX + name in columns
        }
        src, dst, accounts = accounts_future.result()
    if schema.bipartite:
        src, dst, accounts = separate_payees(src, dst, accounts)
    payment_currency, receiving_currency = currency_codes
    transactions = Transactions(
        src=src,
        dst=dst,
        time=time,
        amount_paid=amounts.paid,
        amount_received=amounts.received,
        payment_currency=payment_currency,
        receiving_currency=receiving_currency,
        payment_format=payment_format,
        accounts=accounts,
        currencies=currencies,
        formats=formats,
        extra=extra,
    )
    if filled_columns:
        transactions = split_missing_account(transactions)
    # After `separate_payees`, so that a refund goes from the same merchant to the same customer.
    if amounts.is_reversed is not None:
        transactions = _reverse_rows(transactions, amounts.is_reversed)

    is_categorical = {EXTRA_PREFIX + name: pa.types.is_dictionary(values.type) for name, values in extra.items()}
    inferred_schema = replace(
        schema,
        time_spelling=time_format,
        decimal_mark=amounts.decimal_separator,
        amount_scale=amounts.scale,
        is_categorical=schema.is_categorical | is_categorical,
    )
    return transactions, inferred_schema


def read_time_columns(
    columns: Mapping[str, InputColumn], schema: ReadSchema, default_unit: str | None
) -> tuple[np.ndarray, str]:
    """Return `read_times` of the time column and the optional date column."""
    return read_times(
        columns["time"],
        schema.time_format,
        date_column=columns.get("date"),
        default_unit=default_unit,
        training_time_format=schema.time_spelling,
    )


def _compact_string_columns(columns: Mapping[str, InputColumn], executor: Executor) -> None:
    """Dictionary-encode the columns that are always read as strings, in parallel and largest first."""
    possibly_typed_prefixes = ("amount", "time", "date", EXTRA_PREFIX)
    string_columns = [column for field, column in columns.items() if not field.startswith(possibly_typed_prefixes)]
    string_columns.sort(key=lambda column: -column.values.nbytes)
    list(executor.map(InputColumn.compact_strings, string_columns))
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse the memory that Arrow's allocator retains


def _reverse_rows(transactions: Transactions, is_reversed: np.ndarray) -> Transactions:
    """Return `transactions` with the payer's and the payee's fields swapped where `is_reversed`."""
    arrays: dict = {}
    for payer_field, payee_field in (("src", "dst"), *PAIRED_FIELDS.values()):
        payer_values = getattr(transactions, payer_field)
        payee_values = getattr(transactions, payee_field)
        arrays[payer_field] = np.where(is_reversed, payee_values, payer_values)
        arrays[payee_field] = np.where(is_reversed, payer_values, payee_values)
    return replace(transactions, **arrays)
