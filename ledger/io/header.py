"""Mapping of the fields of a transaction to the columns of a table."""

import re
from collections.abc import Mapping, Sequence

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.dataset_schemas import DatasetSchema, find_dataset_schema
from amlbase.ledger.io.date_parts import DATE_PART_RANGES, MONTH_NAMES
from amlbase.ledger.io.frames import DATAFRAME_NAME
from amlbase.ledger.io.table import SourceTable, get_index_names, normalize_column_name

AMLWORLD_HEADER = {  # column names by field, in file order
    "time": "Timestamp",
    "from_bank": "From Bank",
    "from_account": "Account",
    "to_bank": "To Bank",
    "to_account": "Account",
    "amount_received": "Amount Received",
    "receiving_currency": "Receiving Currency",
    "amount_paid": "Amount Paid",
    "payment_currency": "Payment Currency",
    "payment_format": "Payment Format",
    "label": "Is Laundering",
}
# The payer's and the payee's field, by the name of the single field that may replace both.
PAIRED_FIELDS = {"amount": ("amount_paid", "amount_received"), "currency": ("payment_currency", "receiving_currency")}
INPUT_FIELDS = (*AMLWORLD_HEADER, *PAIRED_FIELDS, "date", "id")
DATE_PART_PREFIX = "date:"  # followed by its index, the field of each column after the first of a multi-column date
HOUR_PART_FIELD = f"{DATE_PART_PREFIX}{list(DATE_PART_RANGES).index('hour')}"
NO_HEADER_ADVICE = (
    "If the table has no header, set dataset.header=false and name the columns by their index from 0, "
    "as in dataset.columns.time=0"
)
_MONTH_PATTERN = f"({'|'.join(name[:3] for name in MONTH_NAMES)})[a-z]*+"
# A number, date or time, as opposed to a column name.
_DATA_VALUE_PATTERN = re.compile(rf"(?i)(?=\W*({_MONTH_PATTERN}\W+)?\d)([\d\W]|[tz]|utc|[ap]m|{_MONTH_PATTERN})+")
_FIELDS_BY_NORMALIZED_NAME = {
    **{normalize_column_name(name): field for field, name in AMLWORLD_HEADER.items()},
    # A column named "id" may identify an account instead of a transaction.
    **{normalize_column_name(field): field for field in INPUT_FIELDS if field != "id"},
    "account": "from_account",
    # The names that pandas, R and polars give the second "Account".
    **dict.fromkeys(("account1", "account2", "accountduplicated0"), "to_account"),
}


def count_known_names(header: Sequence[str], column_names: Mapping[str, str | list[str]]) -> int:
    """Return how many names of `header` are recognized or are among `column_names`, the user's names by field."""
    user_names = {normalize_column_name(name) for names in column_names.values() for name in to_name_list(names)}
    known_names = _get_fields_by_name(find_dataset_schema(header)).keys() | user_names
    return sum(normalize_column_name(name) in known_names for name in header)


def to_name_list(names: str | list[str]) -> list[str]:
    """Return a value of `dataset.columns` as a list of column names."""
    return [names] if isinstance(names, str) else names


def validate_header(table: SourceTable, column_indices: Mapping[str, int]) -> None:
    """Raise AmlbaseError if the header is a data row, which would otherwise be lost."""
    time_name = table.header[column_indices["time"]]
    if not _is_data_value(time_name):
        return
    names = [table.header[index].strip() for index in sorted(set(column_indices.values()))]
    if all(re.fullmatch(r"\d{1,3}", name) for name in names):  # pandas numbers the columns that have no name
        numbers = [int(name) for name in names]
        if table.name == DATAFRAME_NAME or numbers == sorted(set(numbers)):
            return
    raise AmlbaseError(f"{table.header_location}: {time_name!r} is a time, not a column name. {NO_HEADER_ADVICE}")


def locate_column(table: SourceTable, name: str, setting: str) -> int:
    """Return the index of the column `name`. Raise AmlbaseError with the key `setting` unless exactly one matches."""
    normalized_name = normalize_column_name(name)
    matches = [index for index, column in enumerate(table.header) if normalize_column_name(column) == normalized_name]
    if len(matches) > 1:  # "Amount" and "Amount ($)" are equal after normalization
        matches = [index for index in matches if table.header[index].strip() == name]
    if len(matches) != 1:
        advice = _get_header_advice(table) if setting.startswith("dataset.columns.") else ""
        raise AmlbaseError(
            f"{table.header_location}: {setting} needs one column {name!r} in {list(table.header)}{advice}"
        )
    return matches[0]


def locate_fields(
    table: SourceTable,
    column_names: Mapping[str, str | list[str]],
    needs_amount: bool = True,
    *,
    include_label: bool = True,
    dataset_schema: DatasetSchema | None = None,
) -> dict[str, int]:
    """Return column indices by field. A single `amount` or `currency` column becomes the payer's field.

    Args:
        table: The table whose header is searched.
        column_names: The user's column names by field, which take precedence over recognized names.
        needs_amount: Whether an amount is required, like the time and both accounts.
        include_label: Whether to locate the label column.
        dataset_schema: The public dataset whose names are recognized. By default it is detected from the header.

    Raises:
        AmlbaseError: If a required field has no column, or a field has several.
    """
    ignored_fields = set() if include_label else {"label"}
    column_indices = _locate_named_fields(table, column_names, ignored_fields)
    fields_by_name = _get_fields_by_name(dataset_schema or find_dataset_schema(table.header))
    column_indices |= _locate_recognized_fields(table, fields_by_name, column_indices, ignored_fields)

    has_clock_parts = HOUR_PART_FIELD in column_indices
    if has_clock_parts and "time" in column_names:
        raise AmlbaseError("dataset.columns.date lists an hour, so dataset.columns.time must not be set")
    if has_clock_parts or ("time" not in column_indices and "date" in column_indices):
        column_indices["time"] = column_indices.pop("date")
    for single_field, (payer_field, payee_field) in PAIRED_FIELDS.items():
        if single_field in column_indices:
            target_field = payee_field if payer_field in column_indices else payer_field
            column_indices.setdefault(target_field, column_indices.pop(single_field))
    _validate_required_fields(table, column_indices, needs_amount)
    return column_indices


def _locate_named_fields(
    table: SourceTable, column_names: Mapping[str, str | list[str]], ignored_fields: set[str]
) -> dict[str, int]:
    column_indices = {}
    for field, names in column_names.items():
        if field not in INPUT_FIELDS:
            raise AmlbaseError(f"dataset.columns.{field} is not a field. The fields are {', '.join(INPUT_FIELDS)}")
        if field in ignored_fields:
            continue
        for part_index, name in enumerate(_sort_date_parts(to_name_list(names))):
            key = f"{DATE_PART_PREFIX}{part_index}" if part_index else field
            column_indices[key] = locate_column(table, name, f"dataset.columns.{field}")
    return column_indices


def _locate_recognized_fields(
    table: SourceTable, fields_by_name: dict[str, str], named_indices: dict[str, int], ignored_fields: set[str]
) -> dict[str, int]:
    """Return column indices for the fields that `named_indices` lacks, among the columns that it does not use."""
    candidates: dict[str, list[int]] = {}
    for index, name in enumerate(table.header):
        field = fields_by_name.get(normalize_column_name(name))
        if field is not None and field not in ignored_fields and index not in named_indices.values():
            candidates.setdefault(field, []).append(index)
    has_payee = "to_account" in candidates or "to_account" in named_indices
    if len(candidates.get("from_account", ())) == 2 and not has_payee:
        candidates["from_account"], candidates["to_account"] = _disambiguate_accounts(table, candidates)

    column_indices = {}
    for field, indices in candidates.items():
        if field in named_indices:
            continue
        if len(indices) > 1:
            raise AmlbaseError(
                f"{table.header_location}: {len(indices)} columns could be {AMLWORLD_HEADER.get(field, field)!r}. "
                f"Name one with dataset.columns.{field}=NAME"
            )
        column_indices[field] = indices[0]
    return column_indices


def _disambiguate_accounts(table: SourceTable, candidates: dict[str, list[int]]) -> tuple[list[int], list[int]]:
    """Return the payer's and the payee's of two "Account" columns, which must both follow or precede their banks."""
    account_indices = candidates["from_account"]
    if "from_bank" not in candidates and "to_bank" not in candidates:
        return account_indices[:1], account_indices[1:]
    for offset in (1, -1):
        payer_indices = [index + offset for index in candidates.get("from_bank", ())]
        payee_indices = [index + offset for index in candidates.get("to_bank", ())]
        if payer_indices and payee_indices and sorted(payer_indices + payee_indices) == account_indices:
            return payer_indices, payee_indices
    raise AmlbaseError(
        f"{table.header_location}: the two 'Account' columns are ambiguous. Rename them to From Account and To Account"
    )


def _validate_required_fields(table: SourceTable, column_indices: dict[str, int], needs_amount: bool) -> None:
    required_fields = ["time", "from_account", "to_account"]
    if needs_amount and "amount_received" not in column_indices:
        required_fields.append("amount_paid")
    if "from_bank" in column_indices or "to_bank" in column_indices:
        required_fields += ["from_bank", "to_bank"]
    field = next((field for field in required_fields if field not in column_indices), None)
    if field is None:
        return
    if field == "amount_paid":
        advice = ". If there are no amounts, set dataset.columns.amount=null, which makes each amount 1"
    else:
        advice = _get_header_advice(table)
    raise AmlbaseError(
        f"{table.header_location}: no column for {field} (AMLworld's {AMLWORLD_HEADER[field]!r}) in "
        f"{list(table.header)}. Name it with dataset.columns.{field}=NAME{advice}"
    )


def _is_data_value(name: str) -> bool:
    return _DATA_VALUE_PATTERN.fullmatch(name) is not None


def _get_header_advice(table: SourceTable) -> str:
    is_data_row = any(map(_is_data_value, table.header)) and table.header != get_index_names(len(table.header))
    return f". {NO_HEADER_ADVICE}" if is_data_row else ""


def _sort_date_parts(names: list[str]) -> list[str]:
    """Return `names` from the year down if each contains its part's name, as "tx_month" does, or else unchanged."""
    sorted_names = []
    for part in list(DATE_PART_RANGES)[: len(names)]:
        matches = [name for name in names if part in normalize_column_name(name)]
        if len(matches) == 1:
            sorted_names += matches
    return sorted_names if sorted(sorted_names) == sorted(names) else names


def _get_fields_by_name(dataset_schema: DatasetSchema | None) -> dict[str, str]:
    return _FIELDS_BY_NORMALIZED_NAME | (dataset_schema.fields_by_normalized_name if dataset_schema else {})
