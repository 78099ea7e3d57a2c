"""Conversion of an input column to validated values. Each distinct string is processed once, not once per row."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.io.table import WHITESPACE_CHARACTERS, SourceTable
from amlbase.ledger.transactions import UNLABELED

BOOLEAN_LABELS = dict.fromkeys(("0", "false", "f", "no", "n"), 0) | dict.fromkeys(("1", "true", "t", "yes", "y"), 1)
INVALID_LABEL = 2
NULL_STRINGS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-")  # in lowercase
CURRENCY_SYMBOL_PATTERN = r"[A-Z]{0,3}\p{Sc}|[A-Z]{3}"
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal separator
EMPTY_CELL_CAUSE = "the cell is empty"


@dataclass
class InputColumn:
    """One column of a table before validation. Its methods raise AmlbaseError at the first invalid cell.

    Attributes:
        values: One value per non-empty row.
        make_cell_error: Maps a row index and a cause to an error that names the file, line and column.
    """

    values: pa.ChunkedArray
    make_cell_error: Callable[[int, str], AmlbaseError]

    @cached_property
    def dictionary_encoded(self) -> tuple[np.ndarray, pa.Array]:
        """Each row's index into the distinct strings, and those strings, trimmed. Null becomes the empty string."""
        values = self.values
        if pa.types.is_nested(values.type):
            raise self.make_cell_error(0, "the cells contain lists or records, not scalar values")
        if pa.types.is_floating(values.type) and pc.all(pc.equal(pc.floor(values), values)).as_py():
            is_exact = pc.max(pc.abs(values)).as_py() < 2**53
            if is_exact:  # Arrow would format the id 8724731955.0 with an exponent
                values = values.cast(pa.int64())
        if values.null_count:
            values = values.cast(pa.string()).fill_null("")
        if not pa.types.is_dictionary(values.type):
            values = values.dictionary_encode()
        encoded = values.combine_chunks()
        return encoded.indices.to_numpy(), _trim_strings(encoded.dictionary.cast(pa.string()))

    def compact_strings(self) -> None:
        """Replace `values` with a view of `dictionary_encoded`, which frees the parsed strings."""
        self.values = pa.chunked_array([pa.DictionaryArray.from_arrays(*self.dictionary_encoded, safe=False)])

    @property
    def codes(self) -> np.ndarray:
        """Each row's index into `distinct_strings`."""
        return self.dictionary_encoded[0]

    @property
    def distinct_strings(self) -> pa.Array:
        """The dictionary of trimmed strings. It may have entries that no row uses, and equal ones after trimming."""
        return self.dictionary_encoded[1]

    @property
    def is_numeric(self) -> bool:
        """Whether the source or its parser has already typed the values as numbers."""
        return pa.types.is_floating(self.values.type) or pa.types.is_integer(self.values.type)

    @property
    def is_null_string(self) -> np.ndarray:
        """A mask of the `distinct_strings` that denote a missing value."""
        return np.asarray(pc.is_in(pc.utf8_lower(self.distinct_strings), pa.array(NULL_STRINGS)))

    def filter_rows(self, is_selected: np.ndarray) -> "InputColumn":
        """Return the rows of a mask, without unused dictionary entries. Errors still name the original rows."""
        values = self.values.filter(is_selected)
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        return InputColumn(values, lambda row, cause: self.make_cell_error(np.flatnonzero(is_selected)[row], cause))

    def validate_values(self, is_invalid: pa.Array | np.ndarray, cause: str, advice: str = "") -> None:
        """Raise AmlbaseError at the first row whose string is invalid.

        Args:
            is_invalid: A mask of `distinct_strings`.
            cause: The message, in which `{}` is replaced by the string. An empty cell is reported as such instead.
            advice: A suffix for the message, with its leading punctuation.
        """
        is_invalid = np.asarray(is_invalid)
        if not is_invalid.any():
            return
        is_invalid_row = is_invalid[self.codes]
        if is_invalid_row.any():
            row = int(is_invalid_row.argmax())
            string = self.distinct_strings[self.codes[row]].as_py()
            raise self.make_cell_error(
                row, (cause.replace("{}", repr(string)) if string else EMPTY_CELL_CAUSE) + advice
            )

    def get_nonempty_strings(self) -> tuple[np.ndarray, pa.Array]:
        """Return `dictionary_encoded`. Raise AmlbaseError if a cell is empty."""
        self.validate_values(pc.equal(self.distinct_strings, ""), EMPTY_CELL_CAUSE)
        return self.dictionary_encoded

    def to_strings(self) -> pa.Array:
        """Return each row's trimmed string, with null for an empty cell."""
        codes, strings = self.dictionary_encoded
        return pc.if_else(pc.equal(strings, ""), None, strings).take(codes)

    def parse_labels(self, unlabeled_value: str | None = None, advice: str = "") -> np.ndarray:
        """Return per row an int8: 0 or 1 for a Boolean value, and UNLABELED for `unlabeled_value`."""
        label_by_string = dict(BOOLEAN_LABELS)
        if unlabeled_value is not None:
            label_by_string[normalize_label(unlabeled_value)] = UNLABELED
        strings = self.distinct_strings.to_pylist()
        labels = np.array([label_by_string.get(normalize_label(string), INVALID_LABEL) for string in strings], np.int8)
        self.validate_values(labels == INVALID_LABEL, "{} is not 0 or 1", advice)
        return labels[self.codes]

    def parse_numbers(
        self,
        decimal_separator: str | None = None,
        advice: str = "",
        *,
        is_signed: bool = False,
        negative_advice: str = "",
    ) -> np.ndarray:
        """Return a finite float64 per row, which is non-negative unless `is_signed`.

        `decimal_separator` applies if the column is ambiguous. `advice` ends the error about a string that is no
        number, and `negative_advice` the error about a negative one.
        """
        if self.is_numeric:
            numbers = self.values.cast(pa.float64(), safe=False).to_numpy()
        else:
            _, strings = self.get_nonempty_strings()
            numbers = self.parse_number_strings(decimal_separator, np.zeros(len(strings), bool), advice)
        minimum = np.finfo(np.float64).min if is_signed else 0
        if numbers.min() >= minimum and numbers.max() < np.inf:
            return numbers
        row = int(np.argmin((numbers >= minimum) & (numbers < np.inf)))
        if not self.values[row].is_valid:
            raise self.make_cell_error(row, EMPTY_CELL_CAUSE)
        if not np.isfinite(numbers[row]):
            raise self.make_cell_error(row, f"{numbers[row]} is not finite")
        raise self.make_cell_error(row, f"{numbers[row]} is negative{negative_advice}")

    def parse_number_strings(
        self, decimal_separator: str | None, is_ignored: np.ndarray, advice: str = ""
    ) -> np.ndarray:
        """Return a float64 per row, parsed with the decimal separator that fits every row.

        `decimal_separator` applies if both fit. `is_ignored` is a mask of the `distinct_strings` that may be NaN.
        """
        candidates = self.candidate_numbers

        def rank_separator(separator: str) -> tuple[int, bool]:
            return np.isnan(candidates[separator])[self.codes].sum(), separator != decimal_separator

        best_separator, other_separator = sorted(candidates, key=rank_separator)
        numbers = candidates[best_separator]
        other_numbers = candidates[other_separator]
        self.validate_values(np.isnan(numbers) & ~is_ignored, "{} is not a finite number", advice)
        if best_separator != decimal_separator and not (np.isnan(other_numbers) & ~is_ignored)[self.codes].any():
            cause = "{} may contain a decimal or a thousands separator. Write numbers as 1234.50"
            self.validate_values((numbers != other_numbers) & ~is_ignored, cause)
        return numbers[self.codes]

    @cached_property
    def candidate_numbers(self) -> dict[str, np.ndarray]:
        """By decimal separator, the value of each of the `distinct_strings`, or NaN where it is no number."""
        strings = pc.replace_substring_regex(self.distinct_strings, "[ '\xa0\u202f\u2019]", "")
        # The Unicode minus sign, and the accounting notations (5) and 5-.
        strings = pc.replace_substring_regex(strings, "^(?:\u2212(.+)|\\((.+)\\)|(.+)-)$", r"-\1\2\3")
        symbol = f"(?:{CURRENCY_SYMBOL_PATTERN})"
        strings = pc.replace_substring_regex(strings, f"^([+-]?){symbol}|{symbol}$", r"\1")
        return {separator: _parse_decimals(strings, separator) for separator in THOUSANDS_SEPARATORS}

    def infer_decimal_separator(self) -> str | None:
        """Return the only decimal separator with which every row parses, or None if both or neither do."""
        if self.is_numeric:
            return None
        separators = [
            separator
            for separator, numbers in self.candidate_numbers.items()
            if not np.isnan(numbers)[self.codes].any()
        ]
        return separators[0] if len(separators) == 1 else None

    def validate_single_currency(self) -> None:
        """Raise AmlbaseError if the strings have different currency symbols."""
        if self.is_numeric:
            return
        codes, strings = self.dictionary_encoded
        symbols = pc.struct_field(pc.extract_regex(strings, f"(?P<symbol>{CURRENCY_SYMBOL_PATTERN})"), "symbol")
        has_symbol = np.asarray(symbols.is_valid())[codes]
        if has_symbol.any():
            first_symbol = symbols[codes[has_symbol.argmax()]].as_py()
            cause = f"{{}} is not in {first_symbol} like the amounts before it. Put the currency in a separate column"
            self.validate_values(pc.not_equal(symbols, first_symbol).fill_null(False), cause)


def create_input_columns(
    table: SourceTable, column_indices: Mapping[str, int], arrays: dict[int, pa.ChunkedArray]
) -> dict[str, InputColumn]:
    """Return the parsed `arrays` of `table` by field, without empty rows. Raise AmlbaseError if no row remains."""
    arrays = _drop_empty_rows(arrays)
    if len(next(iter(arrays.values()))) == 0:
        raise AmlbaseError(f"{table.name}: there are no rows below the header")

    def create_column(index: int) -> InputColumn:
        return InputColumn(arrays[index], lambda row, cause: table.make_cell_error(row, index, cause))

    return {field: create_column(index) for field, index in column_indices.items()}


def normalize_label(label: str) -> str:
    """Return `label` trimmed, in lowercase and without a zero fraction. A null string becomes the empty string."""
    label = re.sub(r"(?<=\d)[.,]0*$", "", label.strip().lower())
    return "" if label in NULL_STRINGS else label


def _parse_decimals(strings: pa.Array, decimal_separator: str) -> np.ndarray:
    thousands_separator = THOUSANDS_SEPARATORS[decimal_separator]
    integer_pattern = rf"(\d*|[1-9]\d{{0,2}}(\{thousands_separator}\d{{2,3}})*\{thousands_separator}\d{{3}})"
    is_number = pc.and_(
        pc.match_substring_regex(strings, rf"^[+-]?{integer_pattern}(\{decimal_separator}\d*)?([eE][+-]?\d+)?$"),
        pc.match_substring_regex(strings, r"^[^eE]*\d"),
    )
    normalized = pc.replace_substring(pc.replace_substring(strings, thousands_separator, ""), decimal_separator, ".")
    return pc.if_else(is_number, normalized, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def _drop_empty_rows(arrays: dict[int, pa.ChunkedArray]) -> dict[int, pa.ChunkedArray]:
    """Remove the rows without any value, which spreadsheets write as a line of delimiters."""
    if any(pa.types.is_floating(values.type) and values.null_count == 0 for values in arrays.values()):
        return arrays
    masks = (pc.not_equal(_trim_strings(values.cast(pa.string())), "").fill_null(False) for values in arrays.values())
    has_value = reduce(pc.or_, masks)
    return {index: values.filter(has_value) for index, values in arrays.items()}


def _trim_strings(strings: pa.Array) -> pa.Array:
    return pc.utf8_trim(strings, WHITESPACE_CHARACTERS)
