"""The features of `experiment=paper`, and the models of `experiment=table` and `experiment=networks`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.core.serialization import load_json
from amlbase.features import GfpSettings, gfp_signals
from amlbase.ledger import read_ledger
from support.commands import NETWORK_OVERRIDES, run_command, run_in_directory
from support.exports import create_export, skip_charts

PAPER_GFP_PARAMS = {"vertex_stats_feats": [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]}
INDEX_COLUMN_COUNT = 3  # row, part and label
RAW_COLUMN_COUNT = 6


@pytest.fixture(scope="module")
def table_provenance(demo_files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("table")
    with skip_charts():
        run_in_directory(directory, "run", *demo_files.overrides, "experiment=table", "seeds=[42]", "out=out")
    return load_json(directory / "out/manifest.json")["provenance"]


def test_paper_features_exclude_absolute_times(demo_files):
    rows = read_ledger(demo_files.transactions).transactions
    order = np.argsort(rows.time, kind="stable")
    rows = rows.take(order)
    relative_times = rows.time - rows.time[0]
    values = gfp_signals(rows.src, rows.dst, relative_times, rows.amount_received, "published", "cpu", PAPER_GFP_PARAMS)
    expected = pd.DataFrame(values, columns=GfpSettings.from_params(PAPER_GFP_PARAMS).columns, index=order).sort_index()
    expected = expected.drop(columns=expected.filter(regex="time_(mean|sum|min|max)").columns)
    assert expected.src_out_time_var.any()

    actual = amlbase.load(demo_files.transactions, experiment="paper").to_frame()
    np.testing.assert_array_equal(actual.iloc[:, INDEX_COLUMN_COUNT:-RAW_COLUMN_COUNT], expected)


def test_predict_uses_training_time_origin(demo_files):
    create_export(*demo_files.overrides, "experiment=paper", "models=[xgboost]", "seeds=[42]", "out=out")
    directory = Path("out/ml_baselines/test_probs/X")
    actual = amlbase.predict("out", demo_files.transactions).probability[np.load(directory / "test_rows.npy")]
    np.testing.assert_allclose(actual, np.load(directory / "XGBoost+GFP/seed_42.npy"), atol=1e-6)


def test_paper_experiment_accepts_raw_features(demo_files):
    frame = amlbase.load(demo_files.transactions, experiment="paper", features="raw").to_frame()
    assert len(frame.columns) == INDEX_COLUMN_COUNT + RAW_COLUMN_COUNT


def test_table_has_seven_published_models(table_provenance):
    names = {member["paper_name"] or title for title, member in table_provenance["members"].items()}
    assert names == {"GIN", "GIN+EU", "PNA", "LightGBM", "XGBoost", "LightGBM+GFP", "XGBoost+GFP"}


def test_table_uses_published_protocol(table_provenance):
    assert table_provenance["split"] == "time"
    assert table_provenance["view"] == "published"


def test_table_records_deviations_from_paper(table_provenance):
    assert table_provenance["members"]["Plain-PNA"]["departures"]


def test_networks_experiment_has_every_row_of_its_table(skipped_charts):
    variant_names = ("gin_eu", "plain_pna", "multi_gin_eu", "mega_pna")
    overrides = [f"+{name}.{override}" for name in variant_names for override in NETWORK_OVERRIDES]
    run_command("run", "experiment=networks", "dataset.rows=6000", "seeds=[42]", *overrides, "out=out")
    all_rows = amlbase.compare("out")
    is_ensemble = all_rows.model.str.startswith("ensemble")
    assert not all_rows[is_ensemble].to_csv().count("mega_pna.")  # the members' titles tell these ensembles apart
    table = all_rows[~is_ensemble]
    default_titles = {"PNA", "FraudGT", "GCPAL+GFP"}
    variant_titles = {"GIN", "GIN+EU", "Plain-PNA", "Multi-GIN+EU", "MEGA-PNA"}
    assert table.model.str.partition(" (")[0].groupby(table.view).agg(set).to_dict() == {
        "past": default_titles,
        "published": default_titles | variant_titles,
    }
    assert set(table.split) == {"day"}
