"""The GPU parser on the simulated GPU, where pandas substitutes for cuDF."""

import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import read_ledger
from support.ledgers import AMOUNT_PAID_COLUMN, CSV_EDITS, assert_same_ledger, save_csv_rows

pytestmark = pytest.mark.usefixtures("gpu")

ROW_CORRUPTIONS = {
    "missing field": lambda row: row[:-1],
    "extra field": lambda row: [*row, "9"],
    "invalid amount": lambda row: [*row[:AMOUNT_PAID_COLUMN], "x", *row[AMOUNT_PAID_COLUMN + 1 :]],
}


def test_parser_preserves_cupy_memory_pool(demo_paths, gpu):
    read_ledger(*demo_paths, use_cudf=True)
    assert gpu.get_call_devices("cudf.read_csv") == {"cuda"}
    assert gpu.is_pooled


def test_gpu_ledger_equals_cpu_ledger(demo_paths, reference_ledger):
    actual = read_ledger(*demo_paths, use_cudf=True)
    assert actual.parser_device == "cuda"
    assert_same_ledger(actual, reference_ledger)


@pytest.mark.parametrize("edit", CSV_EDITS)
def test_edited_file_gives_same_ledger(edit, csv_rows, patterns_path, reference_ledger, tmp_path):
    path = save_csv_rows(CSV_EDITS[edit](csv_rows), tmp_path / "t.csv")
    assert_same_ledger(read_ledger(path, patterns_path, use_cudf=True), reference_ledger)


@pytest.mark.parametrize("corruption", ROW_CORRUPTIONS)
def test_invalid_row_raises_cpu_parser_error(corruption, csv_rows, tmp_path):
    csv_rows[50] = ROW_CORRUPTIONS[corruption](csv_rows[50])
    with pytest.raises(AmlbaseError, match="line 51"):
        read_ledger(save_csv_rows(csv_rows, tmp_path / "t.csv"), use_cudf=True)
