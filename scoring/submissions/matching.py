"""Matching the rows of a prediction table to the test rows. A prediction counts only if it identifies a single row.

Each `match_by_*` function takes a prediction in the table's order, and returns it in the order of the test set or of
the coreset.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import UNTYPED, Ledger
from amlbase.ledger.io.assemble import assemble_transactions
from amlbase.ledger.transactions import ROW_FIELDS
from amlbase.scoring.coreset import format_case_id
from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.submissions.table import PredictionTable

CASE_MATCHING_RULE = "by dataset and case_id"
ROW_MATCHING_RULE = "by row number in the file"
NO_MATCH = -1
UNLISTED_SCORE = -1  # for rows that a list of flags omits; it is below every threshold
MAX_LISTED_ROW_COUNT = 8  # in an error message


def get_case_count(ground_truth: GroundTruth) -> int:
    """Return the number of coreset rows. Raise AmlbaseError if there is no coreset."""
    if ground_truth.coreset is None:
        raise AmlbaseError("Case ids need a coreset. Set out= to the export or the released directory of the cases")
    return len(ground_truth.coreset.labels)


def match_by_case_id(
    raw_prediction: Prediction, table: PredictionTable, is_selected: np.ndarray, ground_truth: GroundTruth
) -> Prediction:
    """Match the table rows in the mask `is_selected` to the coreset. Every case must occur exactly once."""
    case_count = get_case_count(ground_truth)
    case_indices = table.parse_case_indices()
    is_unknown = is_selected & (case_indices >= case_count)
    if is_unknown.any():
        raise table.columns["case_id"].make_cell_error(
            int(is_unknown.argmax()), f"{ground_truth.dataset} has only {case_count:,} cases, from {format_case_id(0)}"
        )
    indices = np.where(is_selected, case_indices, NO_MATCH)
    validate_matches(raw_prediction.model, indices, case_count, format_case_id)
    prediction = _reorder_prediction(raw_prediction, indices, case_count)
    return replace(prediction, is_coreset_only=True, matching_rule=CASE_MATCHING_RULE)


def match_by_file_row(
    raw_prediction: Prediction, file_rows: np.ndarray, is_selected: np.ndarray, ground_truth: GroundTruth
) -> Prediction:
    """Match by `file_rows`, the table's indices into the transactions file.

    Training and validation rows are ignored, and a flag beyond the end of the file is unmatched. Only a table whose
    rows are all flagged may omit test rows.
    """
    test_rows = ground_truth.file_rows
    if test_rows is None:
        raise AmlbaseError(
            "This export does not store the row numbers of its test set. Use a case_id column or an array"
        )
    indices = np.where(is_selected, find_indices(test_rows, file_rows), NO_MATCH)
    if (indices == NO_MATCH).all():
        raise AmlbaseError(
            f"{raw_prediction.model} lists no test row. Rows are numbered from 0 in the whole file, "
            f"and the first test row is {test_rows[0]}"
        )
    validate_matches(
        raw_prediction.model,
        indices,
        len(test_rows),
        lambda index: f"row {test_rows[index]}",
        allow_missing=not raw_prediction.is_ranked and bool(raw_prediction.probabilities.all()),
    )
    is_out_of_range = file_rows >= (ground_truth.file_row_count or test_rows[-1] + 1)
    return replace(
        _reorder_prediction(raw_prediction, indices, len(test_rows)),
        matching_rule=ROW_MATCHING_RULE,
        unmatched_flag_count=int((is_selected & is_out_of_range & raw_prediction.flags).sum()),
    )


def match_by_transaction_fields(
    raw_prediction: Prediction, table: PredictionTable, is_selected: np.ndarray, test_ledger: Ledger
) -> Prediction:
    """Match the flagged rows by the transaction fields that `table` has. The result holds flags and no ranking."""
    test_transactions = test_ledger.transactions
    has_banks = not pc.all(pc.starts_with(test_transactions.accounts, "_")).as_py()
    if has_banks and "from_bank" not in table.columns:
        raise AmlbaseError(
            f"{raw_prediction.model} needs From Bank and To Bank columns, because the dataset identifies an account "
            "by its bank and its number"
        )
    fields = tuple(field for field in ROW_FIELDS if field in ("src", "dst") or field in table.columns)
    flagged_rows = np.flatnonzero(is_selected & raw_prediction.flags)
    flagged_transactions = assemble_transactions(table.columns, test_ledger.schema).take(flagged_rows)
    matches = test_transactions.find_matching_rows(flagged_transactions, fields)
    indices = np.full(table.row_count, NO_MATCH)
    indices[flagged_rows] = [rows[0] if len(rows) == 1 else NO_MATCH for rows in matches]
    validate_matches(
        raw_prediction.model, indices, len(test_transactions), lambda index: f"test row {index}", allow_missing=True
    )
    flag_list = replace(raw_prediction, probabilities=np.ones(table.row_count), is_ranked=False)
    return replace(
        _reorder_prediction(flag_list, indices, len(test_transactions)),
        matching_rule=f"by {', '.join(fields)}; a flag that matches no test row, or several, is a false positive",
        unmatched_flag_count=int((indices[flagged_rows] == NO_MATCH).sum()),
    )


def find_indices(sorted_values: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return the index of each query in `sorted_values`, or `NO_MATCH`."""
    indices = np.minimum(np.searchsorted(sorted_values, queries), len(sorted_values) - 1)
    return np.where(sorted_values[indices] == queries, indices, NO_MATCH)


def validate_matches(
    source: str, indices: np.ndarray, row_count: int, format_row: Callable[[int], str], allow_missing: bool = False
) -> None:
    """Raise AmlbaseError if `indices` repeats one of `row_count` rows, or omits one unless `allow_missing` is set.

    The message names `source`, and the first such rows through `format_row`.
    """
    match_counts = np.bincount(indices[indices != NO_MATCH], minlength=row_count)
    rows_by_problem = {"duplicated": np.flatnonzero(match_counts > 1)}
    if not allow_missing:
        rows_by_problem["missing"] = np.flatnonzero(match_counts == 0)
    descriptions = []
    for problem, rows in rows_by_problem.items():
        if len(rows):
            names = ", ".join(map(format_row, rows[:MAX_LISTED_ROW_COUNT]))
            descriptions.append(
                f"{len(rows):,} {problem} ({names}{', ...' if len(rows) > MAX_LISTED_ROW_COUNT else ''})"
            )
    if descriptions:
        raise AmlbaseError(f"{source}: {' and '.join(descriptions)}")


def scatter_values(values: np.ndarray, indices: np.ndarray, row_count: int, fill_value: float) -> np.ndarray:
    """Return `row_count` elements: each of `values` at its index unless that is `NO_MATCH`, and else `fill_value`."""
    is_matched = indices != NO_MATCH
    scattered = np.full(row_count, fill_value, values.dtype)
    scattered[indices[is_matched]] = values[is_matched]
    return scattered


def _reorder_prediction(prediction: Prediction, indices: np.ndarray, row_count: int) -> Prediction:
    typologies = prediction.typologies
    return replace(
        prediction,
        probabilities=scatter_values(prediction.probabilities, indices, row_count, UNLISTED_SCORE),
        typologies=None if typologies is None else scatter_values(typologies, indices, row_count, UNTYPED),
    )
