"""Transaction data: parsing, validation, splits, downloads and the demo dataset."""

from amlbase.core.errors import AmlbaseError
from amlbase.ledger.description import describe_dataset, describe_label_gaps
from amlbase.ledger.io.reader import read_ledger
from amlbase.ledger.schema import ReadSchema
from amlbase.ledger.splits import Split, TrainingLabels, split_rows
from amlbase.ledger.transactions import (
    DAY,
    HOUR,
    MAX_AMOUNT,
    MAX_ROWS,
    TYPOLOGIES,
    UNLABELED,
    UNTYPED,
    Ledger,
    Transactions,
)

__all__ = [
    "DAY",
    "HOUR",
    "MAX_AMOUNT",
    "MAX_ROWS",
    "TYPOLOGIES",
    "UNLABELED",
    "UNTYPED",
    "AmlbaseError",
    "Ledger",
    "ReadSchema",
    "Split",
    "TrainingLabels",
    "Transactions",
    "describe_dataset",
    "describe_label_gaps",
    "read_ledger",
    "split_rows",
]
