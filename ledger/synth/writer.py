"""Writing the demo dataset as a transactions file and a patterns file in AMLworld's formats."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from amlbase.core.progress import iterate_with_progress
from amlbase.ledger.io.header import AMLWORLD_HEADER
from amlbase.ledger.synth.generate import DEMO_START_TIME
from amlbase.ledger.synth.population import CURRENCIES, PAYMENT_FORMATS
from amlbase.ledger.transactions import MINUTE, TYPOLOGIES, UNTYPED, Ledger

ROWS_PER_WRITE = 500_000
CSV_ROW_OPTIONS = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")


def write_demo_dataset(ledger: Ledger, transactions_path: Path, patterns_path: Path) -> None:
    """Write `ledger`, a result of `generate_demo_ledger`, to both paths."""
    name_parts = pc.split_pattern(ledger.transactions.accounts, "_")
    banks = pc.binary_join_element_wise("0", pc.list_element(name_parts, 0), "")
    account_numbers = pc.list_element(name_parts, 1)
    minutes = np.arange(DEMO_START_TIME, ledger.transactions.time.max() + MINUTE, MINUTE).astype("datetime64[s]")
    timestamps = pc.strftime(pa.array(minutes), "%Y/%m/%d %H:%M")
    currencies = pa.array(list(CURRENCIES))
    payment_formats = pa.array(PAYMENT_FORMATS)

    def build_table(rows: slice | np.ndarray) -> pa.Table:
        assert ledger.labels is not None
        transactions = ledger.transactions.take(rows)
        columns = {
            "time": timestamps.take((transactions.time - DEMO_START_TIME) // MINUTE),
            "from_bank": banks.take(transactions.src),
            "from_account": account_numbers.take(transactions.src),
            "to_bank": banks.take(transactions.dst),
            "to_account": account_numbers.take(transactions.dst),
            "amount_received": transactions.amount_received,
            "receiving_currency": currencies.take(transactions.receiving_currency),
            "amount_paid": transactions.amount_paid,
            "payment_currency": currencies.take(transactions.payment_currency),
            "payment_format": payment_formats.take(transactions.payment_format),
            "label": ledger.labels[rows],
        }
        return pa.table(columns).select(list(AMLWORLD_HEADER))

    with transactions_path.open("wb") as file:
        file.write(f"{','.join(AMLWORLD_HEADER.values())}\n".encode())
        for start in iterate_with_progress(range(0, len(ledger), ROWS_PER_WRITE), "Writing the demo dataset", "block"):
            pyarrow.csv.write_csv(build_table(slice(start, start + ROWS_PER_WRITE)), file, CSV_ROW_OPTIONS)

    typed_rows = np.flatnonzero(ledger.typologies != UNTYPED)
    instance_starts = np.flatnonzero(np.diff(ledger.pattern_ids[typed_rows])) + 1
    with patterns_path.open("wb") as file:
        for instance_rows in np.split(typed_rows, instance_starts):
            typology_name = TYPOLOGIES[ledger.typologies[instance_rows[0]]].upper()
            file.write(f"BEGIN LAUNDERING ATTEMPT - {typology_name}\n".encode())
            pyarrow.csv.write_csv(build_table(instance_rows), file, CSV_ROW_OPTIONS)
            file.write(f"END LAUNDERING ATTEMPT - {typology_name}\n\n".encode())
