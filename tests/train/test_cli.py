"""The command line: help, process setup, and the errors for invalid keys and values."""

from importlib.metadata import version
from pathlib import Path

import pytest

from amlbase.train.cli import main
from amlbase.train.cli.registry import COMMANDS
from support.commands import run_expecting_error
from support.processes import run_in_subprocess


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(command, capsys):
    assert main([command, "--help"]) == 0
    assert f"  amlbase {command}" in capsys.readouterr().out


def test_help_does_not_import_numpy():
    code = "import sys; from amlbase.train.cli import main; main(['--help']); print('numpy' in sys.modules)"
    assert run_in_subprocess(code).endswith("False")


def test_version_is_package_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"amlbase {version('amlbase')}\n"


@pytest.mark.parametrize(("module_name", "is_skipped"), [("triton", False), ("another", True)])
def test_final_collection_is_skipped_without_triton(module_name, is_skipped):
    # The stub replaces the launcher, whose imports take seconds and do not affect the exit handler.
    code = f"""if True:
        import atexit, gc, sys, types
        from amlbase.train.cli import main
        initial_count = gc.get_freeze_count()
        atexit.register(lambda: print(gc.get_freeze_count() > initial_count))
        sys.modules["amlbase.train.cli.launch"] = types.SimpleNamespace(launch_command=lambda *_: 0)
        sys.modules["{module_name}"] = sys
        sys.argv = ["amlbase", "synth"]
        main()"""
    assert run_in_subprocess(code) == str(is_skipped)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("veiw=past", "veiw"),
        ("+veiw=past", "veiw"),
        ("view=future", "view=future is not one of past, published"),
        ("dataset=hi_tiny", "hi_small"),
        ("experiment=nope", "release"),
        ("models=[catboost]", "catboost is not one of"),
        ("models=xgboost", "models"),
        ("seeds=[1,1]", "no duplicates"),
        ("seed=many", "seed"),
        ("seed=1,2", "multirun"),
        ("xgboost.rounds=0", "xgboost.rounds=0: Expected int >= 1"),
        ("+xgboost.params.max_dept=3", "max_dept"),
        ("+lightgbm.params.num_leafs=3", "num_leafs"),
        ("xgboost.params.subsample=7", "subsample"),
        ("lightgbm.params.num_leaves=1", "num_leaves"),
        ("+xgboost.typology.params.max_dept=3", "typology.params"),
        ("+xgboost.round=3", "no key xgboost.round"),
        ("trials=3", "run takes no key trials"),
        ("gfp.fan_tw=-3", "fan_tw"),
        ("dataset=file", "needs dataset.path"),
        pytest.param(f"out='{__file__}/below'", "is a file, and an export needs a directory", id="out below a file"),
        ("coreset=nowhere", "coreset=nowhere is not"),
    ],
)
def test_invalid_override_fails_before_training(override, message, capsys):
    size_overrides = [] if override.startswith("dataset") else ["dataset.rows=5000"]
    assert message in run_expecting_error(capsys, "run", override, *size_overrides)
    assert not Path("store/runs").exists()


def test_invalid_typology_key_fails_before_loading(capsys):
    assert "num_leafs" in run_expecting_error(capsys, "train", "model=pna", "+pna.typology.params.num_leafs=3")
    assert not Path("store").exists()


@pytest.mark.parametrize(
    "command_line",
    [
        "train seeds=[1]",
        "features experiment=best models=[pna]",
        "synth split=time",
        "predict +store=x",
        "doctor out=x",
    ],
)
def test_key_of_another_command_is_rejected(command_line, capsys):
    command, *overrides = command_line.split()
    assert f"{command} takes no key" in run_expecting_error(capsys, command, *overrides)
