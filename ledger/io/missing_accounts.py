"""Empty cells and placeholders in the account columns, as `dataset.missing_accounts` handles them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.ledger.io.account_ids import ACCOUNT_FIELDS, BANK_FIELDS
from amlbase.ledger.io.values import InputColumn
from amlbase.ledger.transactions import MISSING_ACCOUNT_PREFIX, Transactions

# Only punctuation, or a word for a missing value in any letter case and brackets. 0 is an ordinary id.
PLACEHOLDER_PATTERN = (
    r"(?i)^[\s\pP\pS]*"
    r"(n[/.]?a|nan|nat|null|none|nil|0x|\\n|blank|empty|missing"
    r"|unknown|undefined|not[ _](available|applicable|provided))?"
    r"[\s\pP<>]*$"
)
MISSING_ACCOUNT_ADVICE = ". Set dataset.missing_accounts=unique to give each such row a separate account"


def is_placeholder(ids: pa.Array) -> np.ndarray:
    """Return a mask of the `ids` that are empty or denote a missing value."""
    return np.asarray(pc.match_substring_regex(ids, PLACEHOLDER_PATTERN))


def fill_missing_accounts(columns: Mapping[str, InputColumn], policy: str) -> dict[str, InputColumn]:
    """Return the account and bank columns that have a missing account, with MISSING_ACCOUNT_PREFIX in those rows.

    If any is returned, `split_missing_account` must follow. If `policy` is "error", raise AmlbaseError instead.
    """
    filled_columns = {}
    for account_field, bank_field in zip(ACCOUNT_FIELDS, BANK_FIELDS, strict=True):
        account_column = columns[account_field]
        is_missing = is_placeholder(account_column.distinct_strings)
        if policy == "error":
            account_column.validate_values(is_missing, "{} is a placeholder, not an account", MISSING_ACCOUNT_ADVICE)
            continue
        is_missing_row = is_missing[account_column.codes]
        if not is_missing_row.any():
            continue
        for field in columns.keys() & {account_field, bank_field}:
            codes, strings = columns[field].dictionary_encoded
            values = pc.if_else(is_missing_row, MISSING_ACCOUNT_PREFIX, strings.take(codes))
            filled_columns[field] = InputColumn(pa.chunked_array([values]), columns[field].make_cell_error)
    return filled_columns


def split_missing_account(transactions: Transactions) -> Transactions:
    """Return `transactions` with a new account for each use of the one that `fill_missing_accounts` inserted.

    The new names derive from the row's values, so a row that is in two files has the same accounts in both.
    """
    is_missing = np.asarray(pc.match_substring(transactions.accounts, MISSING_ACCOUNT_PREFIX))
    endpoints = np.stack([transactions.src, transactions.dst])
    endpoint_indices, rows = np.nonzero(is_missing[endpoints])
    counterparties = transactions.accounts.take(endpoints[1 - endpoint_indices, rows])
    keys = pd.DataFrame({"endpoint": endpoint_indices, "counterparty": counterparties.to_pandas()})
    keys = keys.assign(time=transactions.time[rows], amount=transactions.amount_paid[rows])
    hashes = pd.util.hash_pandas_object(keys, index=False)
    occurrences = hashes.groupby(hashes, sort=False).cumcount()
    suffixes = [pa.array(values).cast(pa.string()) for values in (hashes, occurrences)]
    new_names = pc.binary_join_element_wise(f"_{MISSING_ACCOUNT_PREFIX}", *suffixes, " ")
    sorted_new_names = new_names.sort()

    compacted_ids = np.cumsum(~is_missing, dtype=np.int32) - 1
    endpoints = compacted_ids[endpoints]
    first_new_id = np.count_nonzero(~is_missing)
    endpoints[endpoint_indices, rows] = first_new_id + pc.index_in(new_names, sorted_new_names).to_numpy()
    src, dst = endpoints
    accounts = pa.concat_arrays([transactions.accounts.filter(~is_missing), sorted_new_names])
    return replace(transactions, src=src, dst=dst, accounts=accounts)
