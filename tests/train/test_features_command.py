"""The `features` command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.features import GFP_COLUMNS, gfp_signals
from amlbase.ledger import read_ledger
from amlbase.train.commands import features as features_command
from amlbase.train.config.compose import compose_values
from amlbase.train.config.schema import parse_config
from support.commands import get_file_overrides, run_command, run_expecting_error
from support.ledgers import read_csv_frame


def write_features(transactions_path, feature_set):
    """Call the command's function with `out=out`, and return the path of the Parquet file."""
    config_class = features_command.FeaturesConfig
    overrides = {"dataset": "file", "dataset.path": transactions_path, "features": feature_set, "out": "out"}
    values = compose_values("features", config_class, overrides)
    return features_command.write_features(parse_config("features", config_class, values))


@pytest.mark.parametrize("split", ["file", "time"])
def test_features_are_in_file_order(split, demo_files):
    directory = Path("a name, with [brackets]")
    run_command("features", *demo_files.overrides, f"split={split}", f"out={directory}")
    actual = pd.read_parquet(directory / "features.parquet")
    rows = read_ledger(demo_files.transactions).transactions
    expected = gfp_signals(rows.src, rows.dst, rows.time, rows.amount_received, device="cpu")
    assert actual.shape == (12_000, 80)
    np.testing.assert_array_equal(actual.row, np.arange(12_000))
    np.testing.assert_array_equal(actual[list(GFP_COLUMNS)], expected)


def test_output_is_not_reused_for_reordered_rows(demo_files, capsys):
    read_csv_frame(demo_files.transactions).sort_values("Timestamp", kind="stable").to_csv("X_Trans.csv", index=False)
    run_command("features", *get_file_overrides(demo_files.transactions), "out=out")
    assert "Set another out=" in run_expecting_error(capsys, "features", *get_file_overrides("X_Trans.csv"), "out=out")


def test_concurrent_command_output_is_not_overwritten(demo_files, monkeypatch):
    write_parquet = features_command._write_parquet
    committed_contents = []

    def write_after_concurrent_command(*arguments):
        monkeypatch.setattr(features_command, "_write_parquet", write_parquet)
        committed_contents.append(write_features(demo_files.transactions, "raw").read_bytes())
        write_parquet(*arguments)

    monkeypatch.setattr(features_command, "_write_parquet", write_after_concurrent_command)
    with pytest.raises(AmlbaseError, match="already exists"):
        write_features(demo_files.transactions, "gfp")
    assert [Path("out/features.parquet").read_bytes()] == committed_contents
