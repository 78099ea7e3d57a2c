"""Reading a validated ledger from a table of transactions, an optional patterns file and an optional account table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.account_table import attach_account_table
from amlbase.ledger.io.assemble import assemble_with_schema, read_time_columns
from amlbase.ledger.io.column_selection import OPTIONAL_FIELD_PREFIXES, select_columns, validate_column_count
from amlbase.ledger.io.cudf_parser import parse_on_gpu
from amlbase.ledger.io.dataset_schemas import DatasetSchema, find_dataset_schema
from amlbase.ledger.io.date_parts import join_date_parts
from amlbase.ledger.io.feature_columns import validate_categorical_names, validate_no_row_numbers
from amlbase.ledger.io.file_table import FileTable
from amlbase.ledger.io.frames import TableSource, open_table
from amlbase.ledger.io.header import AMLWORLD_HEADER, DATE_PART_PREFIX, count_known_names, validate_header
from amlbase.ledger.io.labels import read_labels
from amlbase.ledger.io.patterns import attach_patterns
from amlbase.ledger.io.table import DICTIONARY_STRING, SourceTable
from amlbase.ledger.io.values import InputColumn, create_input_columns
from amlbase.ledger.schema import AMLWORLD, ColumnNames, ReadSchema
from amlbase.ledger.transactions import UNTYPED, Ledger, Transactions

RowSelector = Callable[[np.ndarray], np.ndarray]


def read_ledger(
    source: TableSource,
    patterns: str | Path | None = None,
    *,
    columns: Mapping[str, str | int | Sequence[str | int] | None] | None = None,
    header: bool | None = None,
    time_format: str | None = None,
    amount_scale: float | None = None,
    negative_amounts: str | None = None,
    missing_accounts: str | None = None,
    negative_label: object = None,
    unlabelled: object = None,
    bipartite: bool | None = None,
    extra: Sequence[str] | None = None,
    categorical: Sequence[str] | None = None,
    accounts: TableSource | None = None,
    account_columns: Mapping[str, str | None] | None = None,
    account_extra: Sequence[str] | None = None,
    labels: bool = True,
    training_schema: ReadSchema | None = None,
    use_cudf: bool = False,
    select_rows: RowSelector | None = None,
) -> Ledger:
    """Return the transactions and labels of `source`, in its row order.

    Args:
        source: A DataFrame, an Arrow stream, or the path of a CSV (optionally gzip or zip), Parquet or Excel file.
        patterns: The path of AMLworld's patterns file, which gives the typologies.
        columns: The column name of each field that is not recognized, as in {"time": "booked_at"}.
            "date" may list a year, a month and a day column. {"amount": None} accepts a table without amounts.
        header: With False, the first line is a data row, and the columns are named by their index from 0.
        time_format: A strptime pattern, or the unit of a step count, such as "days".
        amount_scale: The factor for every amount. By default 1, or 1e-18 for amounts in wei.
        negative_amounts: "error" (default), "reverse" (the payee pays the payer) or "absolute".
        missing_accounts: "error" (default), or "unique" for a new account per empty cell or placeholder.
        negative_label: The label of negative rows. Every other label is then positive.
        unlabelled: The value in the label column of unlabeled rows; "" for empty cells.
        bipartite: Whether a payer and a payee with the same id are separate accounts.
        extra: Additional columns to use as features.
        categorical: The extra and account columns whose numbers are category codes.
        accounts: A table with one row per account.
        account_columns: Its column names for the fields `account`, `bank` and `owner`.
        account_extra: Its columns to use as features; by default only those of AMLworld's account table.
        labels: With False, the label column is ignored.
        training_schema: The training ledger's `schema`. It supplies the unset settings and the fields to read.
        use_cudf: Whether to parse the file on the GPU, if cuDF is installed and supports it.
        select_rows: Takes every row's time in epoch seconds, and returns a mask of the rows to read, which must not be
            empty. In the other rows, only the times are validated.

    Raises:
        AmlbaseError: If a setting, the header or a cell is invalid. The message has the file, line and column.
    """
    schema = (training_schema or ReadSchema()).apply_settings(
        columns=columns,
        header=header,
        time_format=time_format,
        amount_scale=amount_scale,
        negative_amounts=negative_amounts,
        missing_accounts=missing_accounts,
        negative_label=negative_label,
        unlabelled=unlabelled,
        bipartite=bipartite,
        extra=extra,
        categorical=categorical,
        account_columns=account_columns,
        account_extra=account_extra,
    )
    is_training = training_schema is None
    if not is_training and schema.amount_scale is None:  # only the training file may determine the unit
        schema = replace(schema, amount_scale=1.0)
    column_overrides = ReadSchema().apply_settings(columns=columns).columns

    table = open_table(source, partial(count_known_names, column_names=schema.columns), schema.header)
    ledger = _parse_table(table, schema, column_overrides, select_rows, include_label=labels, use_cudf=use_cudf)
    pa.default_memory_pool().release_unused()
    if is_training:
        validate_no_row_numbers(ledger.transactions)
    transactions, schema = _add_accounts(ledger.transactions, accounts, ledger.schema)
    validate_categorical_names(transactions, schema.categorical)
    ledger = replace(ledger, transactions=transactions, schema=schema)
    return ledger if patterns is None else attach_patterns(ledger, Path(patterns))


def read_fields(table: SourceTable, column_indices: Mapping[str, int]) -> dict[str, InputColumn]:
    """Return the columns of `table` by field, without empty rows. `column_indices` maps each field to its column."""
    return create_input_columns(table, column_indices, table.read_arrays(_get_column_types(column_indices)))


def _parse_table(
    table: SourceTable,
    schema: ReadSchema,
    column_overrides: ColumnNames,
    select_rows: RowSelector | None,
    *,
    include_label: bool,
    use_cudf: bool,
) -> Ledger:
    """Return the ledger of `table`, without typologies and account table. The input columns are freed on return."""
    dataset_schema = find_dataset_schema(table.header, schema.layout)
    column_indices = select_columns(table, schema, column_overrides, dataset_schema, include_label)
    if schema.header:
        validate_header(table, column_indices)
    elif schema.column_count is None:
        schema = replace(schema, column_count=len(table.header))
    elif not column_overrides:
        validate_column_count(table, schema, column_indices)
    schema = _record_fields(schema, table, column_indices, dataset_schema)

    column_types = _get_column_types(column_indices, schema.decimal_mark)
    gpu_arrays = parse_on_gpu(table, column_types) if use_cudf and isinstance(table, FileTable) else None
    columns = create_input_columns(table, column_indices, gpu_arrays or table.read_arrays(column_types))
    date_parts = [columns.pop(field) for field in column_indices if field.startswith(DATE_PART_PREFIX)]
    if date_parts:
        year_field = "date" if "date" in columns else "time"
        columns[year_field] = join_date_parts([columns[year_field], *date_parts])
    time_unit = dataset_schema.time_unit if dataset_schema else None
    if select_rows:
        columns = _filter_by_time(columns, schema, time_unit, select_rows)
    ids = columns.pop("id").to_strings() if "id" in columns else None
    transactions, schema = assemble_with_schema(columns, schema, time_unit)
    return Ledger(
        transactions=transactions,
        labels=read_labels(columns["label"], schema) if "label" in columns else None,
        typologies=np.full(len(transactions), UNTYPED, np.int8),
        parser_device="cuda" if gpu_arrays else "cpu",
        schema=schema,
        ids=ids,
    )


def _filter_by_time(
    columns: dict[str, InputColumn], schema: ReadSchema, default_time_unit: str | None, select_rows: RowSelector
) -> dict[str, InputColumn]:
    """Return the selected rows with parsed times, since those rows alone may leave the time format ambiguous."""
    times, _ = read_time_columns(columns, schema, default_time_unit)
    time_column = replace(columns["time"], values=pa.chunked_array([times.astype("datetime64[s]")]))
    is_selected = select_rows(times)
    columns = columns | {"time": time_column}
    return {field: column.filter_rows(is_selected) for field, column in columns.items() if field != "date"}


def _record_fields(
    schema: ReadSchema, table: SourceTable, column_indices: Mapping[str, int], dataset_schema: DatasetSchema | None
) -> ReadSchema:
    """Return `schema` with the `fields` and the `layout` of `table`."""
    names_by_field = {
        field: table.header[index].strip()
        for field, index in column_indices.items()
        if not field.startswith(OPTIONAL_FIELD_PREFIXES)
    }
    layout = None
    if dataset_schema is not None:
        layout = dataset_schema.name
    elif schema.columns.keys() <= {"id"} and names_by_field.keys() >= AMLWORLD_HEADER.keys() - {"label"}:
        layout = AMLWORLD
    fields = schema.fields | names_by_field
    if "label" not in column_indices:
        fields.pop("label", None)
    return replace(schema, fields=fields, layout=layout)


def _add_accounts(
    transactions: Transactions, source: TableSource | None, schema: ReadSchema
) -> tuple[Transactions, ReadSchema]:
    """Attach the account table `source`, or else that of the training ledger, if there is one."""
    if source is not None:
        return attach_account_table(transactions, source, schema)
    if schema.accounts:
        if not Path(schema.accounts).is_file():
            raise AmlbaseError(f"The model's account table {schema.accounts} does not exist. Set dataset.accounts=FILE")
        return attach_account_table(transactions, schema.accounts, schema)
    if schema.account_fields:
        raise AmlbaseError("The model was trained with an account table. Set dataset.accounts=FILE")
    return transactions, schema


def _get_column_types(
    column_indices: Mapping[str, int], decimal_separator: str | None = None
) -> dict[int, pa.DataType]:
    """Return the type as which a CSV parser reads each column, by index."""
    column_types = {}
    for field, index in column_indices.items():
        if field.startswith("amount") or field == "probability":
            column_types[index] = pa.string() if decimal_separator == "," else pa.float64()
        elif field.endswith("account") or field == "id":
            column_types[index] = pa.string()  # ids repeat too rarely within a block to gain from a dictionary
        else:
            column_types[index] = DICTIONARY_STRING
    return column_types
