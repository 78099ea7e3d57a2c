"""`amlbase.load`, `amlbase.run` and `amlbase.predict`."""

import logging
import os
import sys
from pathlib import Path

import hydra
import numpy as np
import pandas as pd
import pytest
from omegaconf import OmegaConf

import amlbase
from amlbase.features import GFP_COLUMNS
from support.commands import assert_same_arrays, load_arrays, load_results, run_command, run_in_directory
from support.exports import skip_charts
from support.ledgers import read_csv_frame

FAST_SETTINGS = {"threads": 1, **{name: {"rounds": 12, "typology": {"rounds": 3}} for name in ("lightgbm", "xgboost")}}
SINGLE_RUN_SETTINGS = {"models": ["xgboost"], "seeds": [42], "references": False, **FAST_SETTINGS}


def run_single_model(data, **keys):
    with skip_charts():
        return amlbase.run(data, **SINGLE_RUN_SETTINGS | keys)


def get_process_state():
    """Return the global state that a library call must not change."""
    loggers = (logging.getLogger(), logging.getLogger("amlbase"))
    return {
        "working_directory": os.getcwd(),
        "arguments": list(sys.argv),
        "import_path": list(sys.path),
        "environment": {name: value for name, value in os.environ.items() if "OMP" in name or "HYDRA" in name},
        "loggers": [(logger.level, list(logger.handlers), logger.propagate) for logger in loggers],
        "hydra_config": hydra.compose("app"),
    }


@pytest.fixture(scope="module")
def transactions(demo_files):
    return read_csv_frame(demo_files.transactions)


@pytest.fixture(scope="module", params=["none", "release"])
def experiment(request):
    return request.param


@pytest.fixture(scope="module")
def cli_export(experiment, demo_files, tmp_path_factory):
    overrides = [*demo_files.overrides, f"experiment={experiment}", "seeds=[1,2]", "references=true", "out=out"]
    with skip_charts():
        return run_in_directory(tmp_path_factory.mktemp("cli"), "run", *overrides).directory / "out"


@pytest.fixture(scope="module")
def api_result(experiment, transactions, demo_files, tmp_path_factory):
    """The configuration of `cli_export`, run on a DataFrame with a separate store."""
    directory = tmp_path_factory.mktemp("api")
    data = amlbase.load(
        transactions, name="X", patterns=demo_files.patterns, experiment=experiment, store=directory / "store"
    )
    with skip_charts():
        return amlbase.run(data, seeds=range(1, 3), out=directory / "out", **FAST_SETTINGS)


@pytest.fixture(scope="module")
def shuffled_transactions(transactions):
    return transactions.sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def shuffled_data(shuffled_transactions, tmp_path_factory):
    return amlbase.load(shuffled_transactions, store=tmp_path_factory.mktemp("shuffled"))


@pytest.fixture(scope="module")
def frame(shuffled_data):
    return shuffled_data.to_frame()


@pytest.fixture(scope="module")
def graph(shuffled_data):
    return shuffled_data.to_pyg()


@pytest.fixture(scope="module")
def renamed_transactions(transactions):
    names = {
        "Timestamp": "booked",
        "Account": "a",
        "Account.1": "b",
        "Amount Paid": "sum",
        "Is Laundering": "confirmed",
    }
    return transactions[list(names)].rename(columns=names)


@pytest.fixture(scope="module")
def renamed_result(renamed_transactions, tmp_path_factory):
    directory = tmp_path_factory.mktemp("renamed")
    columns = {"time": "booked", "from_account": "a", "to_account": "b", "amount": "sum", "label": "confirmed"}
    return run_single_model(
        renamed_transactions, columns=columns, cuts=[0.5, 0.75], store=directory / "store", out=directory / "out"
    )


def test_run_gives_command_line_arrays(api_result, cli_export):
    assert_same_arrays(load_arrays(api_result.folder), load_arrays(cli_export))


def test_predict_gives_command_line_table(api_result, cli_export, transactions, demo_files):
    run_command("predict", f"out={cli_export}", f"input={demo_files.transactions}", "to=expected.parquet")
    expected = pd.read_parquet("expected.parquet").drop(columns="time")
    pd.testing.assert_frame_equal(amlbase.predict(api_result, transactions).drop(columns="time"), expected)


def test_result_table_matches_results_file(api_result, cli_export):
    expected = load_results(cli_export)["models"]
    assert list(api_result.table.index) == list(expected)
    assert api_result.table.f1["ensemble"] == expected["ensemble"]["mean"]["full"]["f1"]


def test_frame_has_named_feature_columns(frame):
    assert list(frame)[:76] == ["row", "part", "label", *GFP_COLUMNS]


def test_frame_is_in_input_order(frame, shuffled_transactions):
    np.testing.assert_array_equal(frame.amount_paid, shuffled_transactions["Amount Paid"].astype(np.float32))


def test_frame_is_split_by_time(frame, shuffled_transactions):
    assert frame.part.value_counts().to_dict() == {"train": 7_200, "validation": 2_400, "test": 2_400}
    is_test = (frame.part == "test").to_numpy()
    assert shuffled_transactions.Timestamp[is_test].min() >= shuffled_transactions.Timestamp[~is_test].max()


def test_frame_hides_test_labels(frame, shuffled_transactions):
    expected = np.where(frame.part == "test", -1, shuffled_transactions["Is Laundering"])
    np.testing.assert_array_equal(frame.label.fillna(-1), expected)


def test_graph_is_valid(graph):
    assert graph.validate()


def test_graph_matches_frame(graph, frame):
    np.testing.assert_array_equal(graph.y, frame.label.fillna(-1))
    np.testing.assert_array_equal(graph.edge_attr, frame.drop(columns=["row", "part", "label"]))


@pytest.mark.parametrize(
    ("mask_name", "subset"), [("train_mask", "train"), ("val_mask", "validation"), ("test_mask", "test")]
)
def test_graph_mask_matches_subset(mask_name, subset, graph, frame):
    np.testing.assert_array_equal(graph[mask_name], frame.part == subset)


def test_graph_times_are_epoch_seconds(graph, shuffled_transactions):
    expected = pd.to_datetime(shuffled_transactions.Timestamp).dt.as_unit("s").astype(int)
    np.testing.assert_array_equal(graph.time, expected)


def test_graph_has_one_node_per_payer(graph, shuffled_transactions):
    payers = shuffled_transactions.Account
    assert len(set(zip(graph.edge_index[0].tolist(), payers, strict=True))) == payers.nunique()


def test_cuts_set_subset_sizes(renamed_result):
    assert renamed_result.results.provenance.rows == {"train": 6_000, "validation": 3_000, "test": 3_000}


def test_predict_uses_training_column_names(renamed_result, renamed_transactions):
    is_new = renamed_transactions.booked >= "2022/09/08"
    new_transactions = renamed_transactions[is_new].drop(columns="confirmed")
    actual = amlbase.predict(renamed_result.folder, new_transactions, history=renamed_transactions[~is_new])
    expected = amlbase.predict(renamed_result, renamed_transactions)[is_new]
    np.testing.assert_array_equal(actual.probability, expected.probability)


def test_predict_accepts_numpy_threshold(renamed_result, renamed_transactions):
    assert amlbase.predict(renamed_result, renamed_transactions[:50], threshold=np.float32(0)).flag.all()


def test_result_repr_is_summary(renamed_result):
    assert "Full test (%)" in repr(renamed_result)


def test_numpy_and_pandas_values_equal_builtin_values(transactions):
    table = transactions.assign(noise=np.random.default_rng(0).random(len(transactions)))
    builtin_keys = {"seeds": [0, 1], "extra": ["noise"], "cuts": [0.5, 0.75], "time_scale": "2d", "xgboost.rounds": 4}
    library_keys = {
        "seeds": np.arange(2),
        "extra": table.columns[-1:],
        "cuts": np.array([0.5, 0.75]),
        "time_scale": pd.Timedelta(days=2),
        "xgboost.rounds": np.int64(4),
    }
    assert run_single_model(table, **library_keys).folder == run_single_model(table, **builtin_keys).folder


def test_loaded_data_ignores_later_edits(transactions):
    table = transactions.copy()
    data = amlbase.load(table)
    expected = run_single_model(table).folder
    table.loc[:, "Amount Paid"] = 1.0
    assert run_single_model(data).folder == expected


def test_run_inside_hydra_app_has_no_side_effects(demo_files, monkeypatch, capfd):
    results = []

    @hydra.main(config_path=str(Path.cwd()), config_name="app", version_base="1.3")
    def run_app(config):
        expected_state = get_process_state()
        results.append(amlbase.run(demo_files.transactions, experiment="paper", **config.amlbase))
        assert get_process_state() == expected_state

    OmegaConf.save({"amlbase": SINGLE_RUN_SETTINGS}, "app.yaml")
    monkeypatch.setattr(sys, "argv", ["app", "hydra/job_logging=none", "hydra/hydra_logging=none"])
    run_app()
    assert results[0].results.provenance.view == "published"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("source", "message"), [("HI-Small", "nor one of the datasets demo"), (3, "not int")])
def test_invalid_source_is_rejected(source, message):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.load(source)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"veiw": "past"}, "run takes no key veiw"),
        ({"xgboost": {"round": 3}}, "no key xgboost.round"),
        ({"models": "xgboost"}, "models must be a list"),
        ({"models": [3]}, "neither a scikit-learn classifier"),
        ({"models": {"../up": "xgboost"}}, "cannot name a model"),
        ({"model": "pna", "models": ["xgboost"]}, "either model or models"),
        ({"seeds": [1.5]}, "seeds"),
        ({"experiment": "nope"}, "release"),
        ({"cuts": [0.9, 0.5]}, "two increasing fractions"),
        ({"without": "fans"}, "without=fans names no column"),
    ],
)
def test_invalid_keys_are_rejected(keys, message, demo_files):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.run(demo_files.transactions, **keys)
