"""Parsing the patterns file, and matching its rows to transactions."""

import numpy as np
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import read_ledger
from amlbase.ledger.synth import generate_demo_ledger
from support.ledgers import AMOUNT_PAID_COLUMN, assert_same_ledger, save_csv_rows, write_demo_files

PATTERNS_EDITS = {
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "title and lowercase": lambda text: "Patterns of September\n\n" + text.lower(),
    "semicolons": lambda text: text.replace(",", ";").replace("\n\n", "\n;;;;;;;;;;\n"),
    "typology details": lambda text: text.replace("ATTEMPT - FAN-OUT", "ATTEMPT - FAN-OUT:  Max 16-degree Fan-Out"),
}


@pytest.mark.parametrize("edit", PATTERNS_EDITS)
def test_edited_patterns_file_gives_same_ledger(edit, transactions_path, patterns_path, reference_ledger, tmp_path):
    (tmp_path / "p.txt").write_bytes(PATTERNS_EDITS[edit](patterns_path.read_text()).encode())
    assert_same_ledger(read_ledger(transactions_path, tmp_path / "p.txt"), reference_ledger)


def test_pattern_row_matches_one_equal_transaction(csv_rows, patterns_path, reference_ledger, tmp_path):
    header, *rows = csv_rows
    duplicated_row, modified_row = np.flatnonzero(reference_ledger.typologies >= 0)[:2]
    rows[modified_row][AMOUNT_PAID_COLUMN] = "1.23"
    actual = read_ledger(save_csv_rows([header, *rows, rows[duplicated_row]], tmp_path / "t.csv"), patterns_path)
    assert (actual.typologies[[duplicated_row, modified_row, -1]] >= 0).tolist() == [True, False, False]
    assert actual.unmatched_pattern_row_count == 1


def test_bipartite_ledger_matches_patterns(demo_paths, reference_ledger):
    np.testing.assert_array_equal(read_ledger(*demo_paths, bipartite=True).typologies, reference_ledger.typologies)


def test_pattern_ids_are_block_indices(patterns_path, reference_ledger):
    expected_sizes = [block.count("\n") - 1 for block in patterns_path.read_text().strip().split("\n\n")]
    pattern_ids = reference_ledger.pattern_ids
    assert np.bincount(pattern_ids[pattern_ids >= 0]).tolist() == expected_sizes
    np.testing.assert_array_equal(pattern_ids, generate_demo_ledger(2_000).pattern_ids)


def test_no_row_has_pattern_id_without_patterns_file(transactions_path):
    assert (read_ledger(transactions_path).pattern_ids == -1).all()


@pytest.mark.parametrize(
    ("corrupt_text", "expected_message"),
    [
        (lambda text: text[: text.rindex("END")], "truncated inside a block"),
        (lambda text: text.replace("CYCLE", "SPIRAL"), "'SPIRAL' is not one of the typologies"),
        (lambda text: text.replace(",1\n", "\n", 1), "line 2: a row needs 11 fields"),
        (lambda text: text.partition("\n")[2], "line 1: a row outside"),
        (lambda text: "", "not a patterns file"),
    ],
)
def test_corrupt_patterns_file_raises(corrupt_text, expected_message, transactions_path, patterns_path, tmp_path):
    (tmp_path / "p.txt").write_text(corrupt_text(patterns_path.read_text()))
    with pytest.raises(AmlbaseError, match=rf"p\.txt.*{expected_message}"):
        read_ledger(transactions_path, tmp_path / "p.txt")


def test_patterns_of_another_dataset_raise(transactions_path, tmp_path):
    _, other_patterns_path = write_demo_files(tmp_path, seed=1)
    with pytest.raises(AmlbaseError, match=r"X_Patterns\.txt: none of its .* another dataset"):
        read_ledger(transactions_path, other_patterns_path)
