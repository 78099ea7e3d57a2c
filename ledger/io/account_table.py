"""The table with one row per account, and its join to the accounts of the transactions."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.account_ids import (
    PAYEE_SUFFIX,
    fold_address_case,
    normalize_account_numbers,
    normalize_banks,
    validate_account_ids,
)
from amlbase.ledger.io.feature_columns import read_feature_column
from amlbase.ledger.io.frames import TableSource, open_table
from amlbase.ledger.io.header import locate_column
from amlbase.ledger.io.missing_accounts import is_placeholder
from amlbase.ledger.io.table import DICTIONARY_STRING, SourceTable, normalize_column_name
from amlbase.ledger.io.values import InputColumn, create_input_columns
from amlbase.ledger.schema import ACCOUNT_COLUMN_PREFIX, ReadSchema
from amlbase.ledger.transactions import MISSING_ACCOUNT_PREFIX, OWNER, Transactions

log = logging.getLogger(__name__)


class DerivedColumn(NamedTuple):
    """A categorical feature whose value is the first group of `pattern` in the column `source_column`."""

    source_column: str
    pattern: str


AMLWORLD_ACCOUNTS_HEADER = ("Bank Name", "Bank ID", "Account Number", "Entity ID", "Entity Name")
AMLWORLD_DERIVED_COLUMNS = {
    "entity_type": DerivedColumn("Entity Name", r"^(.*?) *#\d+$"),  # "Sole Proprietorship #50438"
    "bank_country": DerivedColumn("Bank Name", r"^(.*) Bank *#\d+$"),  # "Portugal Bank #4507"
}
KEY_COLUMN_NAMES = {  # normalized, in order of precedence
    "account": ("accountnumber", "accountid", "account", "acctid", "nodeid", "id"),
    "bank": ("bankid", "bank"),
    OWNER: ("entityid", "ownerid", "owner", "customerid"),
}


def attach_account_table(
    transactions: Transactions, source: TableSource, schema: ReadSchema
) -> tuple[Transactions, ReadSchema]:
    """Return `transactions` with their `account_table`, and `schema` with the table's path and columns.

    Raises:
        AmlbaseError: If the table is invalid, has no usable column, or lacks one of `schema.account_fields`.
    """
    table = open_table(source, partial(_count_known_names, schema=schema))
    key_indices = _locate_keys(table, schema)
    derived_columns = AMLWORLD_DERIVED_COLUMNS if _has_amlworld_header(table) else {}
    feature_indices = _locate_features(table, schema, derived_columns, key_indices)
    used_indices = [*key_indices.values(), *feature_indices.values()]
    arrays = table.read_arrays(dict.fromkeys(used_indices, DICTIONARY_STRING))
    key_columns = create_input_columns(table, key_indices, arrays)

    features = {}
    is_categorical = dict(schema.is_categorical)
    for name, column in create_input_columns(table, feature_indices, arrays).items():
        is_derived = name in derived_columns
        if is_derived:
            column = _extract_group(column, derived_columns[name].pattern)
        features[name] = read_feature_column(column, name, ACCOUNT_COLUMN_PREFIX, schema, force_categorical=is_derived)
        is_categorical[ACCOUNT_COLUMN_PREFIX + name] = pa.types.is_dictionary(features[name].type)
    is_training = not schema.account_fields
    if OWNER in key_columns and (is_training or OWNER in schema.account_fields):
        features[OWNER] = _read_owners(key_columns[OWNER])

    unused_names = [name.strip() for index, name in enumerate(table.header) if index not in used_indices]
    ignored_names = [name for name in unused_names if name]
    _validate_feature_names(table, list(features), ignored_names, schema)
    _log_used_columns(table, list(features), ignored_names, is_training)
    table_rows = _join_accounts(transactions.accounts, table, key_columns, features, is_training)
    account_table = {name: values.take(table_rows) for name, values in features.items()}
    inferred_schema = replace(
        schema,
        accounts=str(Path(source).resolve()) if isinstance(source, str | Path) else None,
        account_fields=list(features),
        ignored_account_columns=ignored_names,
        is_categorical=is_categorical,
    )
    return replace(transactions, account_table=account_table), inferred_schema


def _count_known_names(header: Sequence[str], schema: ReadSchema) -> int:
    user_names = [*schema.account_columns.values(), *(schema.account_extra or ())]
    known_names = set(map(normalize_column_name, user_names)).union(*KEY_COLUMN_NAMES.values())
    return sum(normalize_column_name(name) in known_names for name in header)


def _has_amlworld_header(table: SourceTable) -> bool:
    names = set(map(normalize_column_name, table.header))
    return names.issuperset(map(normalize_column_name, AMLWORLD_ACCOUNTS_HEADER))


def _locate_keys(table: SourceTable, schema: ReadSchema) -> dict[str, int]:
    """Return the column index of the account, and those of the bank and the owner if the table has them."""
    key_indices = {}
    for field, name in schema.account_columns.items():
        if field not in KEY_COLUMN_NAMES:
            raise AmlbaseError(f"dataset.account_columns.{field} is not one of {', '.join(KEY_COLUMN_NAMES)}")
        key_indices[field] = locate_column(table, name, f"dataset.account_columns.{field}")
    header = [normalize_column_name(name) for name in table.header]
    for field, names in KEY_COLUMN_NAMES.items():
        indices = [header.index(name) for name in names if name in header]
        unused_indices = [index for index in indices if index not in key_indices.values()]
        if unused_indices:
            key_indices.setdefault(field, unused_indices[0])
    if "account" not in key_indices:
        raise AmlbaseError(
            f"{table.header_location}: no column for the account in {list(table.header)}. "
            "Name it with dataset.account_columns.account=NAME"
        )
    return key_indices


def _locate_features(
    table: SourceTable, schema: ReadSchema, derived_columns: Mapping[str, DerivedColumn], key_indices: Mapping[str, int]
) -> dict[str, int]:
    """Return the column index of each feature but the owner.

    Only derived columns are used by default: a status such as `is_mule`, set after an investigation, would leak labels.
    """
    if schema.account_fields:
        names = [name for name in schema.account_fields if name != OWNER]
    else:
        names = sorted(derived_columns) if schema.account_extra is None else schema.account_extra
    feature_indices = {}
    for name in names:
        column_name = derived_columns[name].source_column if name in derived_columns else name
        feature_indices[name] = locate_column(table, column_name, "dataset.account_extra")
    for name, index in feature_indices.items():
        if index in (key_indices["account"], key_indices.get(OWNER)):
            raise AmlbaseError(f"dataset.account_extra: {name!r} is an id, which must not be a feature")
    return feature_indices


def _extract_group(column: InputColumn, pattern: str) -> InputColumn:
    """Return a column of the first group of `pattern` in each cell, or "other" where it does not match."""
    codes, strings = column.dictionary_encoded
    groups = pc.replace_substring_regex(strings, pattern, r"\1")
    groups = pc.if_else(pc.match_substring_regex(strings, pattern), groups, "other")
    return InputColumn(pa.chunked_array([groups.take(codes)]), column.make_cell_error)


def _read_owners(column: InputColumn) -> pa.DictionaryArray:
    codes, strings = column.dictionary_encoded
    return pc.if_else(is_placeholder(strings), None, _normalize_ids(strings)).take(codes).dictionary_encode()


def _normalize_ids(ids: pa.Array) -> pa.Array:
    return fold_address_case(normalize_account_numbers(ids))


def _validate_feature_names(table: SourceTable, names: list[str], ignored_names: list[str], schema: ReadSchema) -> None:
    if not names:
        raise AmlbaseError(
            f"{table.header_location}: no column is used. Name those of {ignored_names} that were known before the "
            "transactions with dataset.account_extra=[A,B], or the owner with dataset.account_columns.owner=NAME"
        )
    for name in schema.account_fields:
        if name not in names:
            raise AmlbaseError(
                f"{table.header_location}: the model was trained with the account column {name!r}, which is missing"
            )


def _log_used_columns(table: SourceTable, names: list[str], ignored_names: list[str], is_training: bool) -> None:
    message = f"{table.name}: using the account columns {names}"
    if ignored_names:
        message += f", and ignoring {ignored_names}"
        if is_training:
            message += ". dataset.account_extra=[A,B] names the columns to use"
    log.info(message)


def _join_accounts(
    account_names: pa.Array,
    table: SourceTable,
    key_columns: Mapping[str, InputColumn],
    features: Mapping[str, pa.Array],
    is_training: bool,
) -> pa.Array:
    """Return for each of `account_names` its row in `table`, or null. The key has the bank if both sides have one."""
    account_column = key_columns["account"]
    validate_account_ids(account_column)
    number_codes, numbers = account_column.get_nonempty_strings()
    table_keys = _normalize_ids(numbers).take(number_codes)
    if "bank" in key_columns and not pc.starts_with(account_names[0], "_").as_py():
        bank_codes, banks = key_columns["bank"].get_nonempty_strings()
        table_keys = pc.binary_join_element_wise(normalize_banks(banks).take(bank_codes), table_keys, "_")
        ledger_keys = account_names
    else:
        ledger_keys = pc.replace_substring_regex(account_names, "^[^_]*_", "", max_replacements=1)
    _validate_duplicate_keys(account_column, table_keys, features)

    table_rows = pc.index_in(ledger_keys, table_keys)
    if table_rows.null_count == len(table_rows):
        message = (
            f"{table.name}: none of its accounts, such as {table_keys[0].as_py()!r}, is among those of the "
            f"transactions, such as {ledger_keys[0].as_py()!r}"
        )
        if is_training:
            raise AmlbaseError(message)
        log.warning(f"{message}. They are scored as new accounts")
        return table_rows
    is_generated = pc.or_(
        pc.ends_with(ledger_keys, PAYEE_SUFFIX), pc.match_substring(ledger_keys, MISSING_ACCOUNT_PREFIX)
    )
    unmatched_count = table_rows.null_count - is_generated.true_count
    if unmatched_count:
        log.info(f"{table.name}: {unmatched_count:,} of {len(table_rows):,} accounts have no row in this table")
    return table_rows


def _validate_duplicate_keys(account_column: InputColumn, keys: pa.Array, features: Mapping[str, pa.Array]) -> None:
    """Raise AmlbaseError if two rows have the same key and different features."""
    first_rows = pc.index_in(keys, keys).to_numpy()
    for feature in features.values():
        values = (feature.indices if pa.types.is_dictionary(feature.type) else feature).fill_null(-1).to_numpy()
        is_conflict = values != values[first_rows]
        if is_conflict.any():
            row = int(is_conflict.argmax())
            raise account_column.make_cell_error(row, f"{keys[row].as_py()!r} is listed again with other values")
