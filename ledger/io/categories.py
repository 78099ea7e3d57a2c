"""Encoding of string columns as integer codes that depend on neither the row order nor the parser."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.ledger.io.values import InputColumn

MAX_DISTINCT_NAME_COUNT = np.iinfo(np.int16).max


def normalize_categories(strings: pa.Array) -> pa.Array:
    """Return `strings` in lowercase, with single spaces and without a trailing period."""
    strings = pc.replace_substring_regex(pc.utf8_lower(strings), r"\s+", " ")
    return pc.replace_substring_regex(strings, r"\b\.$", "")


def encode_categories(
    columns: Mapping[str, InputColumn], fields: tuple[str, ...], row_count: int
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Return int16 codes for each of `fields`, and the normalized names that they index. See `encode_strings`."""
    codes_by_field, names = encode_strings(columns, fields, row_count, normalize_categories)
    if len(names) > MAX_DISTINCT_NAME_COUNT:
        cause = f"{len(names):,} distinct values; the limit is {MAX_DISTINCT_NAME_COUNT:,}"
        raise columns[fields[0]].make_cell_error(0, cause)
    return [codes.astype(np.int16) for codes in codes_by_field], tuple(names.to_pylist())


def encode_strings(
    columns: Mapping[str, InputColumn],
    fields: tuple[str, ...],
    row_count: int,
    normalize_strings: Callable[[pa.Array], pa.Array],
) -> tuple[list[np.ndarray], pa.Array]:
    """Return int32 codes for each of `fields`, and the sorted, normalized names that all of them index.

    A field without a column repeats the first field that has one. If none has, the only name is the empty string.
    Raise AmlbaseError at an empty cell.
    """
    present_fields = [field for field in fields if field in columns]
    if not present_fields:
        return [np.zeros(row_count, np.int32) for _ in fields], pa.array([""])
    field_columns = [columns.get(field, columns[present_fields[0]]) for field in fields]
    dictionaries = [column.get_nonempty_strings()[1] for column in field_columns]
    merged = pa.concat_arrays(dictionaries).dictionary_encode()
    is_ascii = pc.all(pc.string_is_ascii(merged.dictionary)).as_py()
    normalized = normalize_strings(merged.dictionary if is_ascii else pc.utf8_normalize(merged.dictionary, "NFKC"))

    is_used = pc.not_equal(normalized, "")  # a dropped empty row leaves "" in the dictionary
    ranks = pc.rank(pc.if_else(is_used, normalized, None), tiebreaker="dense").to_numpy().astype(np.int32) - 1
    index_by_rank = np.zeros(ranks.max() + 1, np.int64)
    index_by_rank[ranks] = np.arange(len(ranks))
    names = normalized.take(index_by_rank)

    dictionary_ends = np.cumsum([len(dictionary) for dictionary in dictionaries])
    rank_tables = np.split(ranks[merged.indices.to_numpy()], dictionary_ends[:-1])
    codes_by_field = [table.take(column.codes) for table, column in zip(rank_tables, field_columns, strict=True)]
    return codes_by_field, names.filter(pc.not_equal(names, ""))
