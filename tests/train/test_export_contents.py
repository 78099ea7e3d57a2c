"""The names, dtypes and row order of an export's files."""

import numpy as np
import pandas as pd
import pytest
import torch

from amlbase.ledger import read_ledger
from support.commands import load_arrays

SCORE_DTYPES = {"LightGBM+GFP": np.float64, "XGBoost+GFP": np.float32, "GCPAL+GFP": np.float32, "PNA": np.float32}
SEEDS = (42, 123)
TEST_START = 9_600


@pytest.fixture(scope="module")
def ledger(demo_files):
    return read_ledger(demo_files.transactions, demo_files.patterns)


@pytest.fixture(scope="module")
def full_arrays(completed_run):
    """The arrays of the full test set."""
    return load_arrays(completed_run.out / "ml_baselines/test_probs/X")


@pytest.fixture(scope="module")
def coreset_arrays(completed_run):
    return load_arrays(completed_run.out / "extras/X")


@pytest.fixture(scope="module")
def coreset_rows(full_arrays, coreset_arrays):
    """The coreset's rows in the transactions file."""
    return full_arrays["test_rows.npy"][coreset_arrays["ht_subset_indices.npy"]]


@pytest.fixture
def case_index(completed_run):
    return pd.read_csv(completed_run.out / "extras/X/case_index.csv", float_precision="round_trip")


@pytest.fixture
def load_gcpal_file(completed_run):
    directory = completed_run.out / "ml_baselines/weights/X/GCPAL+GFP"
    return lambda file_name: torch.load(directory / file_name, weights_only=True)


def test_test_rows_are_latest_rows_in_file_order(full_arrays, ledger):
    expected = np.sort(np.argsort(ledger.transactions.time, kind="stable")[TEST_START:])
    np.testing.assert_array_equal(full_arrays["test_rows.npy"], expected)


@pytest.mark.parametrize("field", ["labels", "typologies"])
def test_full_ground_truth_matches_file(field, full_arrays, ledger):
    expected = getattr(ledger, field)[full_arrays["test_rows.npy"]].astype(np.int64)
    np.testing.assert_array_equal(full_arrays[f"test_{field}.npy"], expected, strict=True)


@pytest.mark.parametrize("field", ["labels", "typologies"])
def test_coreset_ground_truth_matches_file(field, coreset_arrays, coreset_rows, ledger):
    expected = getattr(ledger, field)[coreset_rows].astype(np.int64)
    np.testing.assert_array_equal(coreset_arrays[f"{field}.npy"], expected, strict=True)


@pytest.mark.parametrize(("member", "dtype"), SCORE_DTYPES.items())
def test_scores_have_released_dtype(member, dtype, full_arrays):
    assert full_arrays[f"{member}/seed_42.npy"].dtype == dtype


@pytest.mark.parametrize("member", SCORE_DTYPES)
def test_seeds_give_different_scores(member, full_arrays):
    assert not np.array_equal(full_arrays[f"{member}/seed_42.npy"], full_arrays[f"{member}/seed_123.npy"])


@pytest.mark.parametrize("member", SCORE_DTYPES)
def test_every_row_has_predicted_typology(member, full_arrays):
    typologies = full_arrays[f"{member}/seed_42_typ.npy"]
    assert typologies.dtype == np.int64
    assert typologies.min() >= 0


@pytest.mark.parametrize(
    ("ensemble_name", "members"),
    [("ensemble", ["LightGBM+GFP", "XGBoost+GFP"]), ("construction", ["LightGBM+GFP", "XGBoost+GFP", "GCPAL+GFP"])],
)
def test_coreset_scores_are_mean_of_members(ensemble_name, members, full_arrays, coreset_arrays):
    scores = np.stack([full_arrays[f"{member}/seed_{seed}.npy"] for member in members for seed in SEEDS])
    expected = scores.mean(axis=0)[coreset_arrays["ht_subset_indices.npy"]]
    np.testing.assert_array_equal(coreset_arrays[f"{ensemble_name}_probs_coreset.npy"], expected, strict=True)


def test_case_index_has_released_columns(case_index):
    assert list(case_index) == ["case_id", "center_edge_id", "label", "typology", "subset_index", "weight"]


def test_case_index_matches_coreset(case_index, coreset_arrays, coreset_rows):
    assert case_index.case_id[12] == "amlc_00012"
    assert case_index.center_edge_id[12] == f"e_{coreset_rows[12]}"
    np.testing.assert_array_equal(case_index.weight, coreset_arrays["ht_weights.npy"])


def test_coreset_features_are_in_coreset_order(completed_run, coreset_rows, ledger):
    with np.load(completed_run.out / "extras/X/features_gfp.npz") as arrays:
        actual = arrays["features"][:, arrays["columns"].tolist().index("amount_paid")]
    np.testing.assert_array_equal(actual, ledger.transactions.amount_paid[coreset_rows].astype(np.float32))


def test_gcpal_checkpoint_has_released_keys(load_gcpal_file):
    # The release's columns without the optional statistics, the recurrence columns and the edge attributes.
    feature_count = (84 - 32) + 6 + 14
    expected = {"seed": 42, "feat_dim": feature_count, "hidden_dim": 128, "num_layers": 2}
    checkpoint = load_gcpal_file("finetuned_seed_42.pt")
    assert {key: checkpoint[key] for key in expected} == expected


def test_gcpal_state_dicts_have_same_modules(load_gcpal_file):
    pretrained_state = load_gcpal_file("pretrained_encoder.pt")
    assert load_gcpal_file("finetuned_seed_42.pt")["model_state_dict"].keys() == pretrained_state.keys()
    assert {name.split(".")[0] for name in pretrained_state} == {"mean", "spread", "encoder", "projector", "classifier"}
