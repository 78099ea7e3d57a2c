"""CSV output whose text a spreadsheet does not evaluate as a formula, and patterns of the cells that pandas writes."""

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

if TYPE_CHECKING:
    import pandas as pd

FORMULA_PREFIX = r"^\s*[=+\-@]"  # a spreadsheet evaluates such a cell, unless an apostrophe precedes it
NEGATIVE_NUMBER = r"^-\d[\d.]*(e[+-]\d+)?$"

# Each of these also matches an empty cell.
NUMBER_CELL = r"(-?\d+(\.\d+)?(e[+-]\d+)?)?"
BOOLEAN_CELL = "(True|False)?"
TEXT_CELL = "(?s).*"


def escape_formulas(table: pa.Table) -> pa.Table:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate, except negative numbers."""
    return pa.table([_escape_array(column.combine_chunks()) for column in table.columns], table.column_names)


def format_csv(frame: "pd.DataFrame") -> str:
    """Return `frame` as CSV without its index. Strings and column names are escaped as by `escape_formulas`."""
    return frame.rename(columns=_escape_value).map(_escape_value).to_csv(index=False, lineterminator="\n")


def _escape_value(value: object) -> object:
    return _escape_array(pa.array([value]))[0].as_py() if isinstance(value, str) else value


def _escape_array(values: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(values.type):
        return pa.DictionaryArray.from_arrays(values.indices, _escape_array(values.dictionary))
    if values.type not in (pa.string(), pa.large_string()):
        return values
    escaped = pc.replace_substring_regex(values, f"({FORMULA_PREFIX})", r"'\1")
    return pc.if_else(pc.match_substring_regex(values, NEGATIVE_NUMBER), values, escaped)
