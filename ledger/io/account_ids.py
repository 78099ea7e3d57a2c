"""Normalization of account numbers and banks, and their encoding as vertex ids."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.ledger.io.categories import encode_strings
from amlbase.ledger.io.values import InputColumn

ACCOUNT_FIELDS = ("from_account", "to_account")
BANK_FIELDS = ("from_bank", "to_bank")
PAYEE_SUFFIX = " (payee)"  # ends the name of a payee in a bipartite graph
# A hexadecimal address or a UUID.
ADDRESS_PATTERN = r"(?i)^((0x|\\x)[0-9a-f]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$"


def encode_accounts(columns: Mapping[str, InputColumn], row_count: int) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """Return the int32 ids of each row's payer and payee, and the names "BANK_NUMBER" that they index.

    The same number at two banks is two accounts.
    """
    for field in ACCOUNT_FIELDS:
        validate_account_ids(columns[field])
    endpoint_ids, number_names = encode_strings(columns, ACCOUNT_FIELDS, row_count, normalize_account_numbers)
    endpoint_ids, number_names = _merge_address_variants(endpoint_ids, number_names)
    endpoint_banks, bank_names = encode_strings(columns, BANK_FIELDS, row_count, normalize_banks)

    # Nearly every number has one bank, so its first bank keeps the number's id, and only the exceptions are sorted.
    primary_banks = np.full(len(number_names), len(bank_names), np.int32)
    for ids, banks in zip(endpoint_ids, endpoint_banks, strict=True):
        np.minimum.at(primary_banks, ids, banks)
    exception_rows = []
    exception_keys = []
    for ids, banks in zip(endpoint_ids, endpoint_banks, strict=True):
        rows = np.flatnonzero(primary_banks[ids] != banks)
        exception_rows.append(rows)
        exception_keys.append(ids[rows].astype(np.int64) << 32 | banks[rows])
    distinct_keys = np.unique(np.concatenate(exception_keys))
    for ids, rows, keys in zip(endpoint_ids, exception_rows, exception_keys, strict=True):
        ids[rows] = len(number_names) + np.searchsorted(distinct_keys, keys)

    names = pc.binary_join_element_wise(
        bank_names.take(np.concatenate([primary_banks, distinct_keys & 0xFFFFFFFF])),
        pa.concat_arrays([number_names, number_names.take(distinct_keys >> 32)]),
        "_",
    )
    src, dst = endpoint_ids
    return src, dst, names


def separate_payees(src: np.ndarray, dst: np.ndarray, names: pa.Array) -> tuple[np.ndarray, np.ndarray, pa.Array]:
    """Return `src`, `dst` and `names` for a bipartite graph: all payers, then all payees with PAYEE_SUFFIX."""
    payers, src = np.unique(src, return_inverse=True)
    payees, dst = np.unique(dst, return_inverse=True)
    payee_names = pc.binary_join_element_wise(names.take(payees), PAYEE_SUFFIX, "")
    names = pa.concat_arrays([names.take(payers), payee_names])
    return src.astype(np.int32), (len(payers) + dst).astype(np.int32), names


def validate_account_ids(column: InputColumn) -> None:
    """Raise AmlbaseError at an id in scientific notation, whose last digits are lost."""
    column.validate_values(
        pc.match_substring_regex(column.distinct_strings, r"^\d([.,]\d+)?[eE]\+\d+$"),
        "a spreadsheet converted this account id to the number {}. Import the original with that column as text",
    )


def normalize_account_numbers(numbers: pa.Array) -> pa.Array:
    """Return `numbers` without a ".0" suffix, and in uppercase if hexadecimal. In any other id, case may matter."""
    if pc.any(pc.ends_with(numbers, ".0")).as_py():  # pandas writes integers so if the column has a missing value
        numbers = pc.replace_substring_regex(numbers, r"^(\d+)\.0$", r"\1")
    uppercase = pc.ascii_upper(numbers)
    if uppercase.equals(numbers):
        return numbers
    return pc.if_else(pc.match_substring_regex(uppercase, "^[0-9A-F]+$"), uppercase, numbers)


def normalize_banks(banks: pa.Array) -> pa.Array:
    """Return `banks` in uppercase, without leading zeros, and without "_", which ends the bank in an account name."""
    banks = pc.replace_substring(pc.utf8_upper(banks), "_", " ")
    return pc.replace_substring_regex(banks, r"^0*(\d+?)(\.0)?$", r"\1")


def fold_address_case(ids: pa.Array) -> pa.Array:
    """Return `ids` with hexadecimal addresses and UUIDs in lowercase. Ethereum uses the case as a checksum."""
    is_address = pc.match_substring_regex(ids, ADDRESS_PATTERN)
    return pc.if_else(is_address, pc.ascii_lower(ids), ids) if is_address.true_count else ids


def _merge_address_variants(endpoint_ids: list[np.ndarray], names: pa.Array) -> tuple[list[np.ndarray], pa.Array]:
    """Return `endpoint_ids` and `names` with one entry per address.

    The ids, which are hashed into store keys, change only if the file has some address in two letter cases.
    """
    folded_names = fold_address_case(names)
    if folded_names is names:
        return endpoint_ids, names
    distinct_names = pc.unique(folded_names)
    if len(distinct_names) == len(names):
        return endpoint_ids, folded_names
    distinct_names = distinct_names.sort()
    merged_ids = pc.index_in(folded_names, distinct_names).to_numpy()
    return [merged_ids[ids] for ids in endpoint_ids], distinct_names
