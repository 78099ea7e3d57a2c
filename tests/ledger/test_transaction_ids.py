"""The user's transaction ids, from `dataset.columns.id`."""

import pandas as pd
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import read_ledger

TABLE = pd.DataFrame(
    {
        "reference": ["007", "1e5", None],
        "time": ["2024-01-03", "2024-01-01", "2024-01-02"],
        "from_account": ["a", "b", "c"],
        "to_account": ["b", "c", "a"],
        "amount": [1.5, 2.5, 3.5],
    }
)


@pytest.fixture
def ledger_with_ids(tmp_path):
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    return read_ledger(tmp_path / "rows.csv", columns={"id": "reference"})


def test_ids_are_strings_in_file_order(ledger_with_ids):
    assert ledger_with_ids.ids.to_pylist() == ["007", "1e5", None]


def test_ids_do_not_change_digest(ledger_with_ids):
    assert ledger_with_ids.transactions.digest == read_ledger(TABLE).transactions.digest


def test_id_column_is_optional_in_later_file():
    training_schema = read_ledger(TABLE, columns={"id": "reference"}).schema
    assert read_ledger(TABLE.assign(reference=[7, 8, 9]), training_schema=training_schema).ids.to_pylist() == [
        "7",
        "8",
        "9",
    ]
    assert read_ledger(TABLE.drop(columns="reference"), training_schema=training_schema).ids is None


def test_id_column_cannot_be_a_feature():
    with pytest.raises(AmlbaseError, match="is the id column"):
        read_ledger(TABLE, columns={"id": "reference"}, extra=["reference"])
