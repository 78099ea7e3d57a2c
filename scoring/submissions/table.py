"""Reading a table of predictions: locating its columns by name, and parsing their values."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import TYPOLOGIES, UNTYPED
from amlbase.ledger.io.frames import open_table
from amlbase.ledger.io.header import count_known_names, locate_fields
from amlbase.ledger.io.reader import read_fields
from amlbase.ledger.io.table import normalize_column_name
from amlbase.ledger.io.values import InputColumn

# The normalized column names of each field.
PREDICTION_COLUMN_NAMES = {
    "case_id": ("caseid",),
    "row": ("row", "rownumber"),
    "dataset": ("dataset",),
    "probability": ("probability", "prob", "proba", "score"),
    "flag": ("flag", "flagged", "prediction", "pred", "predicted"),
    "illicit": ("illicit",),
    "typology": ("typology", "predictedtypology"),
}
PREDICTION_FIELD_BY_NAME = {name: field for field, names in PREDICTION_COLUMN_NAMES.items() for name in names}
TYPOLOGY_ID_BY_TEXT = (
    {normalize_column_name(name): index for index, name in enumerate(TYPOLOGIES)}
    | {str(index): index for index in range(len(TYPOLOGIES))}
    | dict.fromkeys(("", "none", "untyped"), UNTYPED)
)
INVALID_TYPOLOGY = -2


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """The columns of a predictions file, by field. Its methods return one element per table row, in the file's order.

    The fields are keys of `PREDICTION_COLUMN_NAMES`, and transaction fields if there is no `case_id` or `row`.
    """

    path: Path
    columns: dict[str, InputColumn]

    @classmethod
    def from_file(cls, path: Path) -> "PredictionTable":
        """Read `path`. Raise AmlbaseError if its header does not identify the rows and the predictions."""
        table = open_table(path, _count_recognized_names)
        header = list(table.header)
        prediction_indices = _locate_prediction_fields(path, header)
        if prediction_indices.keys() & {"case_id", "row"}:
            indices = prediction_indices
        elif count_known_names(table.header, {}):
            indices = prediction_indices | locate_fields(table, {}, needs_amount=False)
        else:
            raise AmlbaseError(f"{path}: no case_id or row column, and no transaction fields, in {header}")
        if not indices.keys() & {"probability", "flag"}:
            # Such a table lists flagged rows, unless an unrecognized column may hold the predictions.
            used_indices = {index for field, index in indices.items() if field != "label"}
            unused_names = [name for index, name in enumerate(header) if index not in used_indices and name.strip()]
            if unused_names:
                raise AmlbaseError(
                    f"{path} has no column named flag or probability. Rename a column, "
                    f"or remove {unused_names} if every listed row is flagged"
                )
        return cls(path, read_fields(table, indices))

    @property
    def row_count(self) -> int:
        return len(next(iter(self.columns.values())).values)

    def select_dataset(self, dataset: str) -> np.ndarray:
        """Return the mask of the rows that belong to `dataset`, which is all rows without a dataset column.

        Case ids repeat across datasets, so a table that covers several needs that column.
        """
        if "dataset" not in self.columns:
            return np.ones(self.row_count, bool)
        codes, dictionary = self.columns["dataset"].get_nonempty_strings()
        names = dictionary.to_pylist()
        is_selected = np.array([normalize_column_name(name) == normalize_column_name(dataset) for name in names])[codes]
        if not is_selected.any():
            raise AmlbaseError(f"{self.path} has no row for {dataset}, only for {', '.join(names[:5])}")
        return is_selected

    def parse_case_indices(self) -> np.ndarray:
        """Return the coreset index in each case id."""
        return self._parse_integers("case_id", r"(?i)^amlc_\d{1,9}$", "{} is not a case id like amlc_00012")

    def parse_file_rows(self) -> np.ndarray:
        """Return the `row` column, which holds indices into the transactions file."""
        return self._parse_integers("row", r"^\d{1,10}$", "{} is not a row number")

    def parse_probabilities(self) -> np.ndarray:
        """Return the probability column. Raise AmlbaseError for a value outside [0, 1]."""
        column = self.columns["probability"]
        values = column.parse_numbers()
        if values.max() > 1:
            raise column.make_cell_error(int(values.argmax()), f"{values.max()} is not a probability from 0 to 1")
        return values

    def parse_flags(self) -> np.ndarray:
        """Return the flag column as booleans. Without that column, every row is flagged."""
        return self.columns["flag"].parse_labels() == 1 if "flag" in self.columns else np.ones(self.row_count, bool)

    def parse_typologies(self) -> np.ndarray | None:
        """Return the ids of the typology column, which holds names or ids, or None without that column."""
        if "typology" not in self.columns:
            return None
        codes, dictionary = self.columns["typology"].dictionary_encoded
        # Normalization would remove the minus sign of UNTYPED.
        texts = ["" if text == str(UNTYPED) else normalize_column_name(text) for text in dictionary.to_pylist()]
        ids = np.array([TYPOLOGY_ID_BY_TEXT.get(text, INVALID_TYPOLOGY) for text in texts])
        self.columns["typology"].validate_values(ids == INVALID_TYPOLOGY, f"{{}} is not one of {', '.join(TYPOLOGIES)}")
        return ids[codes]

    def _parse_integers(self, field: str, pattern: str, error_template: str) -> np.ndarray:
        """Return the digits of each value as an integer. Raise AmlbaseError if a value does not match `pattern`."""
        codes, dictionary = self.columns[field].get_nonempty_strings()
        is_valid = pc.match_substring_regex(dictionary, pattern)
        self.columns[field].validate_values(pc.invert(is_valid), error_template)
        digits = pc.replace_substring_regex(pc.if_else(is_valid, dictionary, "0"), r"\D", "")
        return digits.cast("int64").to_numpy()[codes]


def _locate_prediction_fields(path: Path, header: list[str]) -> dict[str, int]:
    """Return the column index of each prediction field. A column named illicit is the flag if there is no other."""
    normalized_names = [normalize_column_name(name) for name in header]
    fields = [PREDICTION_FIELD_BY_NAME.get(name) for name in normalized_names]
    repeated_fields = [field for field, count in Counter(fields).items() if field and count > 1]
    if repeated_fields:
        raise AmlbaseError(f"{path}: more than one column matches the field {repeated_fields[0]}, in {header}")
    indices = {field: index for index, field in enumerate(fields) if field}
    illicit_index = indices.pop("illicit", None)
    if illicit_index is not None and not indices.keys() & {"probability", "flag"}:
        if "typedgraphtext" in normalized_names:
            raise AmlbaseError(f"{path} is a table of cases, whose illicit column holds the labels. Add a flag column")
        indices["flag"] = illicit_index
    return indices


def _count_recognized_names(header: Sequence[str]) -> int:
    prediction_name_count = sum(normalize_column_name(name) in PREDICTION_FIELD_BY_NAME for name in header)
    return count_known_names(header, {}) + prediction_name_count
