"""The scripts of examples/, and the sweep that each one's docstring shows."""

import ast
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

import amlbase
from support.commands import run_command
from support.exports import skip_charts

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.fixture(params=sorted(EXAMPLES_DIRECTORY.glob("*.py")), ids=lambda path: path.stem)
def example_path(request, tmp_path, monkeypatch):
    """The path of an example, with an empty working directory from which `examples` can be imported."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("examples").symlink_to(EXAMPLES_DIRECTORY)
    return request.param


def test_example_uses_only_public_names(example_path):
    source = example_path.read_text()
    assert set(re.findall(r"amlbase\.(\w+)", source)) <= set(amlbase.__all__)
    assert "from amlbase" not in source


def test_example_prints_baseline_row(example_path, capsys):
    with skip_charts():
        runpy.run_path(str(example_path), run_name="__main__")
    assert "XGBoost+GFP" in capsys.readouterr().out


def test_documented_sweep_prints_two_distinct_rows(example_path, capsys):
    (command_line,) = re.findall("amlbase (.*)", ast.get_docstring(ast.parse(example_path.read_text())))
    run_command(*shlex.split(command_line), "dataset.rows=6000")
    _, _, first_row, second_row = capsys.readouterr().out.partition("Validation (%)")[2].strip().splitlines()
    assert first_row.split()[0] != second_row.split()[0]
