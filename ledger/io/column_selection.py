"""Selection of the columns to read, and their consistency between a model's training file and a later file."""

from collections.abc import Mapping

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.dataset_schemas import DatasetSchema
from amlbase.ledger.io.header import locate_column, locate_fields, to_name_list
from amlbase.ledger.io.table import SourceTable, normalize_column_name
from amlbase.ledger.schema import EXTRA_PREFIX, ColumnNames, ReadSchema

OPTIONAL_FIELD_PREFIXES = ("date", "id")  # of the fields that a later file may lack, besides the label
NON_FEATURE_FIELDS = ("label", "id", "time", "date", "from_account", "to_account")


def select_columns(
    table: SourceTable,
    schema: ReadSchema,
    column_overrides: ColumnNames,
    dataset_schema: DatasetSchema | None,
    include_label: bool,
) -> dict[str, int]:
    """Return column indices by field. If `schema` is that of a training file, only its fields and optional ones.

    `column_overrides` are the entries of `schema.columns` that were set for this file. Raise AmlbaseError if a required
    column is missing.
    """
    header_names = {normalize_column_name(name) for name in table.header}
    # A name that only the training file had is no error if the field is recognized under another name.
    column_names = {
        field: names
        for field, names in schema.columns.items()
        if field in column_overrides or header_names.issuperset(map(normalize_column_name, to_name_list(names)))
    }
    column_indices = locate_fields(
        table, column_names, schema.requires_amounts, include_label=include_label, dataset_schema=dataset_schema
    )
    is_training = not schema.fields
    for name in schema.extra:
        if is_training or normalize_column_name(name) in header_names:
            column_indices[EXTRA_PREFIX + name] = _locate_extra_column(table, name, column_indices)
    if is_training:
        return column_indices

    # If the training file's time of day is missing, the date must not silently replace it.
    is_date_used_as_time = "date" in column_names and "date" not in column_overrides and "date" not in column_indices
    date_names = {normalize_column_name(name) for name in to_name_list(column_names.get("date", []))}
    is_clock_missing = is_date_used_as_time and normalize_column_name(schema.fields["time"]) not in date_names
    for field, name in schema.fields.items():
        if (field not in column_indices and field != "label") or (field == "time" and is_clock_missing):
            raise _make_missing_column_error(table, field, name)
    return {
        field: index
        for field, index in column_indices.items()
        if field in schema.fields or field.startswith(("label", *OPTIONAL_FIELD_PREFIXES))
    }


def validate_column_count(table: SourceTable, schema: ReadSchema, column_indices: Mapping[str, int]) -> None:
    """Raise AmlbaseError if the indices of a training file without a header may select other columns of `table`."""
    assert schema.column_count is not None
    column_count = len(table.header)
    if column_count == schema.column_count:
        return
    if column_count == schema.column_count - 1 and max(column_indices.values()) < int(schema.fields.get("label", -1)):
        return  # only the label is missing, and it follows every column that is read
    raise AmlbaseError(
        f"{table.name} has {column_count} columns and the training file had {schema.column_count}, so their "
        "indices may differ. Keep every column, or set the indices with dataset.columns.FIELD=INDEX"
    )


def _locate_extra_column(table: SourceTable, name: str, column_indices: Mapping[str, int]) -> int:
    index = locate_column(table, name, "dataset.extra")
    for field in NON_FEATURE_FIELDS:
        if column_indices.get(field) == index:
            raise AmlbaseError(f"dataset.extra: {name!r} is the {field} column, which must not be a feature")
    return index


def _make_missing_column_error(table: SourceTable, field: str, name: str) -> AmlbaseError:
    advice = "" if field.startswith(EXTRA_PREFIX) else f". If it has another name, set dataset.columns.{field}=NAME"
    return AmlbaseError(
        f"{table.header_location}: the model was trained on the column {name!r}, "
        f"which is not among {list(table.header)}{advice}"
    )
