"""The alert table: each scored transaction with its probability and, if it is flagged, the reasons."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from amlbase.core.atomic import write_atomically
from amlbase.core.errors import AmlbaseError
from amlbase.ledger import TYPOLOGIES, UNTYPED, Transactions
from amlbase.ledger.io.table import PARQUET_SUFFIXES, WORKBOOK_SUFFIXES
from amlbase.scoring.csv_escaping import escape_formulas
from amlbase.train.commands.predict.reasons import LoadedModel, explain_alerts


def build_alert_table(
    models: Sequence[LoadedModel],
    scored_indices: np.ndarray,
    probabilities: np.ndarray,
    flags: np.ndarray,
    typologies: np.ndarray,
    is_pending: np.ndarray | None,
) -> pa.Table:
    """Return one row per scored transaction.

    Args:
        models: The ensemble's members.
        scored_indices: The scored rows' indices in the models' data.
        probabilities: One per scored row.
        flags: Whether each scored row is flagged.
        typologies: One id per flagged row.
        is_pending: Under a `scoring_delay`, the scored rows that get neither a probability nor a flag.
    """
    alert_indices = pa.array(np.cumsum(flags) - 1, mask=~flags)
    alert_columns = {
        "typology": pa.array(TYPOLOGIES).take(pa.array(typologies, mask=typologies == UNTYPED)),
        **explain_alerts(models, scored_indices[flags], int(scored_indices.min())),
    }
    score_columns = {
        "row": np.arange(len(scored_indices)),
        "probability": pa.array(probabilities, mask=is_pending),
        "flag": pa.array(flags.astype(np.int8), mask=is_pending),
    }
    return pa.table(
        score_columns
        | ({} if is_pending is None else {"pending": is_pending.astype(np.int8)})
        | {name: column.take(alert_indices) for name, column in alert_columns.items()}
        | _get_transaction_columns(models[0].data.transactions, scored_indices)
    )


def validate_output_path(path: Path) -> None:
    """Raise AmlbaseError if `write_alerts` would reject `path`."""
    if path.exists():  # a table has no signature by which to recognize an earlier output
        raise AmlbaseError(f"{path} already exists. Set another to=")
    if path.suffix.lower() in (*WORKBOOK_SUFFIXES, ".zip"):
        raise AmlbaseError(f"to={path}: predictions are written as .csv, .csv.gz or .parquet")


def write_alerts(table: pa.Table, path: Path) -> None:
    """Write a new Parquet or CSV file. In a CSV, text that a spreadsheet would evaluate is escaped."""
    suffix = path.suffix.lower()
    with write_atomically(path, can_replace=lambda _: False) as temporary_path:
        if suffix in PARQUET_SUFFIXES:
            pyarrow.parquet.write_table(table, temporary_path)
        else:
            with pa.output_stream(temporary_path, compression="gzip" if suffix == ".gz" else None) as stream:
                pyarrow.csv.write_csv(escape_formulas(table), stream)


def _get_transaction_columns(rows: Transactions, indices: np.ndarray) -> dict[str, pa.Array]:
    is_used = np.zeros(len(rows.accounts), bool)
    is_used[rows.src[indices]] = is_used[rows.dst[indices]] = True
    account_codes = np.cumsum(is_used, dtype=np.int32) - 1
    accounts = pc.replace_substring_regex(rows.accounts.filter(is_used), "^_", "")  # an account without a bank

    def decode_category(field: str) -> pa.Array:
        names = pa.array(rows.get_category_names(field), pa.string())
        return pa.DictionaryArray.from_arrays(getattr(rows, field)[indices], names)

    return {
        "time": pa.array(rows.time[indices].astype("datetime64[s]")),
        "payer": pa.DictionaryArray.from_arrays(account_codes[rows.src[indices]], accounts),
        "payee": pa.DictionaryArray.from_arrays(account_codes[rows.dst[indices]], accounts),
        "amount_paid": rows.amount_paid[indices],
        "payment_currency": decode_category("payment_currency"),
        "amount_received": rows.amount_received[indices],
        "receiving_currency": decode_category("receiving_currency"),
        "payment_format": decode_category("payment_format"),
    }
