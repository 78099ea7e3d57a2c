"""The parse options and the inferred schema of a file. A model saves them, to parse later files in the same way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pandas.api.types import is_list_like

from amlbase.core.errors import AmlbaseError

AMLWORLD = "AMLworld"  # the `layout` of a file with AMLworld's columns
EXTRA_PREFIX = "extra:"  # starts the key of an extra column in `fields` and `is_categorical`
ACCOUNT_COLUMN_PREFIX = "account:"  # starts the key of an account table's column in `is_categorical`
AUTO_AMOUNT_COLUMN = "auto"  # the default of `columns.amount`, where null means that there are no amounts
SETTING_CHOICES = {"negative_amounts": ("error", "reverse", "absolute"), "missing_accounts": ("error", "unique")}
ColumnNames = dict[str, str | list[str]]  # by field; only `date` may have a list


@dataclass(frozen=True)
class ReadSchema:
    """The settings of `read_ledger`, and what it inferred. The field names are JSON keys of an export's manifest."""

    # The settings, which `read_ledger` documents.
    columns: ColumnNames = field(default_factory=dict)
    time_format: str | None = None
    unlabelled: str | None = None
    bipartite: bool = False
    extra: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    accounts: str | None = None  # an absolute path; None also for a DataFrame
    account_columns: dict[str, str] = field(default_factory=dict)
    account_extra: list[str] | None = None
    header: bool = True
    requires_amounts: bool = True  # False after `columns.amount=null`; a recognized amount column is still read
    amount_scale: float | None = None  # inferred from the training file if not set
    negative_amounts: str = "error"
    missing_accounts: str = "error"
    negative_label: str | None = None

    # The inferred schema.
    layout: str | None = None  # the name of the public dataset whose columns the file has
    fields: dict[str, str] = field(default_factory=dict)  # column names by field; empty until a file has been read
    time_spelling: str | None = None  # the time format that was parsed
    decimal_mark: str | None = None  # the decimal separator of the amounts, "." or ","
    account_fields: list[str] = field(default_factory=list)  # the keys of `Transactions.account_table`
    ignored_account_columns: list[str] = field(default_factory=list)  # the account table's unused columns
    column_count: int | None = None  # only for a file without a header
    is_categorical: dict[str, bool] = field(default_factory=dict)  # for each extra and account column

    def apply_settings(self, **settings: Any) -> Self:
        """Return a copy with the `settings` that are not None. Mappings are merged with the current ones.

        Raises:
            AmlbaseError: If a value is invalid for its key.
        """
        changes = {key: self._convert_setting(key, value) for key, value in settings.items() if value is not None}
        if "columns" in changes and settings["columns"].get("amount", AUTO_AMOUNT_COLUMN) is None:
            changes["requires_amounts"] = False
        return replace(self, **changes)

    def _convert_setting(self, key: str, value: Any) -> Any:
        if key in ("columns", "account_columns"):
            return getattr(self, key) | _normalize_column_names(key, value)
        if key in ("extra", "categorical", "account_extra"):
            names = list(dict.fromkeys(_to_string_list(value)))
            # The configuration's empty defaults must not erase the columns that a model was trained on.
            return getattr(self, key) if self.fields and not names else names
        if key in ("bipartite", "header"):
            if not isinstance(value, bool):
                raise AmlbaseError(f"dataset.{key}={value} is neither true nor false")
            return value or (key == "bipartite" and self.bipartite)  # nor may its default of false
        if key in SETTING_CHOICES:
            if value not in SETTING_CHOICES[key]:
                raise AmlbaseError(f"dataset.{key}={value} is not one of {', '.join(SETTING_CHOICES[key])}")
            return value
        if key == "amount_scale":
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
                raise AmlbaseError(f"dataset.amount_scale={value} must be a positive number, such as 1e-18")
            return float(value)
        return str(value)


def _normalize_column_names(key: str, names_by_field: Any) -> ColumnNames:
    """Return the column names that the setting `dataset.{key}` sets, as strings."""
    if not isinstance(names_by_field, Mapping):
        raise AmlbaseError(f"dataset.{key} must be a mapping from fields to column names, not {names_by_field!r}")
    column_names: ColumnNames = {}
    for field_name, value in names_by_field.items():
        names = _to_string_list(value)
        if value is None or (field_name == "amount" and names == [AUTO_AMOUNT_COLUMN]):
            continue
        is_date_list = field_name == "date" and 3 <= len(set(names)) == len(names) <= 6
        if len(names) != 1 and not is_date_list:
            raise AmlbaseError(
                f"dataset.{key}.{field_name}={names} must name one column. Only dataset.columns.date takes a list: "
                "year, month and day, and optionally hour, minute and second"
            )
        column_names[field_name] = names if is_date_list else names[0]
    return column_names


def _to_string_list(value: Any) -> list[str]:
    return [str(item) for item in value] if is_list_like(value) else [str(value)]
