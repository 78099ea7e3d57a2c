"""The formatting of metrics, and the escaping of CSV cells."""

import pandas as pd
import pytest

from amlbase.scoring.csv_escaping import format_csv
from amlbase.scoring.report.text import ColumnSpan, TextTable, format_interval, format_percent


@pytest.mark.parametrize(
    ("fractions", "expected"),
    [
        ((0.0024,), "0.24"),
        ((0.00002449,), "0.0024"),
        ((0.00999,), "1.0"),
        ((0.6724,), "67.2"),
        ((0,), "0.0"),
        ((1e-17,), "0.0"),
        ((0.0024, 0.0003), "0.24 ± 0.03"),
        ((0.6724, 0.0031), "67.2 ± 0.3"),
    ],
)
def test_percentages_have_two_significant_digits(fractions, expected):
    assert format_percent(*fractions) == expected


def test_small_differences_have_two_significant_digits():
    assert format_interval(0.0024, -0.00031, 0.052) == "+0.24 (−0.031 to +5.2)"


def test_span_titles_align_with_their_first_column():
    spans = [ColumnSpan("", 1), ColumnSpan("a long title", 2), ColumnSpan("b", 1)]
    table = TextTable(title="T", header=["Model", "F1", "AP", "F1"], rows=[["M", "1", "2", "3"]], spans=spans)
    assert table.to_text().splitlines() == [
        "T",
        "       a long title  b",
        "Model  F1  AP        F1",
        "M      1   2         3",
    ]


def test_csv_escapes_formulas_but_not_numbers():
    frame = pd.DataFrame({"=name": ["@a", " +b", "-c", "-1.5"], "value": [-1, 2, 3, 4]})
    assert format_csv(frame) == "'=name,value\n'@a,-1\n' +b,2\n'-c,3\n-1.5,4\n"
