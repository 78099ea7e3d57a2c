"""Reproducing the metrics, the strata and the files that AMLworld-Compact published, from its published counts."""

import json

import numpy as np
import pandas as pd
import pytest

from amlbase.core.checksums import compute_sha256
from amlbase.scoring.evaluation import compute_recall_by_typology, compute_weighted_metrics
from amlbase.scoring.intervals import StratifiedSample
from amlbase.scoring.metrics import ConfusionCounts
from amlbase.scoring.published import RELEASES
from amlbase.scoring.thresholds import THRESHOLD_GRID
from amlbase.train.commands.run import RunConfig
from amlbase.train.config.compose import compose_values
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.writer import write_seed_meta
from support.upstream import draw_coreset


@pytest.fixture
def read_vector(shared):
    """A function that returns the published table with the given name."""
    return lambda name: pd.read_csv(shared / f"release/data/{name}.csv", float_precision="round_trip")


def assert_metrics_match(expected, true_positives, false_positives, false_negatives):
    """Check `expected`, which is precision, recall and F1."""
    counts = ConfusionCounts(true_positives, false_positives, false_negatives)
    assert expected == pytest.approx((counts.precision, counts.recall, counts.f1), abs=1e-6)


def generate_test_set(strata):
    """Return labels and scores with the published numbers of rows, positives and hard negatives."""
    positive_count, hard_negative_count = strata.population[:2]
    row_count = strata.population.sum()
    scores = np.linspace(0.2, 0, row_count)
    scores[: positive_count + hard_negative_count] = 0.9
    return (np.arange(row_count) < positive_count).astype(int), scores


def test_member_metrics_at_validation_threshold(read_vector):
    for row in read_vector("member_metrics_validation_threshold").itertuples():
        assert_metrics_match((row.precision, row.recall, row.f1), row.tp, row.fp, row.fn)


def test_validation_thresholds_are_on_grid(read_vector):
    for row in read_vector("member_metrics_validation_threshold").itertuples():
        assert THRESHOLD_GRID[row.grid_index] == row.threshold


def test_member_metrics_at_test_threshold(read_vector):
    for row in read_vector("member_metrics_test_threshold").itertuples():
        assert_metrics_match((row.full_precision, row.full_recall, row.full_f1), row.tp, row.fp, row.fn)
        assert_metrics_match((row.ht_precision, row.full_recall, row.ht_f1), row.tp, row.ht_fp, row.fn)
        assert ConfusionCounts(row.tp, row.coreset_fp_rows, row.fn).precision == pytest.approx(row.unweighted_precision)


def test_ensemble_metrics(read_vector):
    for row in read_vector("ensemble_metrics").itertuples():
        assert_metrics_match((row.precision_pct / 100, row.recall_pct / 100, row.f1_pct / 100), row.tp, row.fp, row.fn)


def test_worst_case_intervals(read_vector):
    runs = read_vector("interval_vector")
    strata_by_dataset = read_vector("coreset_strata").set_index(["dataset", "stratum"])
    for _, run in runs.iterrows():
        strata = strata_by_dataset.loc[run.dataset]
        negative_strata = strata.drop("illicit")
        sample = StratifiedSample(
            population_sizes=negative_strata["population"].to_numpy(),
            sample_sizes=negative_strata["sample"].to_numpy(),
            flagged_counts=np.array([run[f"flagged_{name}"] for name in negative_strata.index]),
        )
        counts = ConfusionCounts(run.tp, run.ht_fp, strata.population.illicit - run.tp)
        actual = compute_weighted_metrics(counts, sample, run_count=(runs.dataset == run.dataset).sum())
        for field in ("fp_lower", "fp_upper", "fp_se", "f1_lower", "f1_upper"):
            assert getattr(actual, field) == pytest.approx(run[field], rel=1e-9)


@pytest.mark.parametrize("dataset", RELEASES)
def test_stratum_sizes(dataset, read_vector):
    strata = read_vector("coreset_strata").query("dataset == @dataset")
    coreset = draw_coreset(*generate_test_set(strata), RELEASES[dataset].threshold)
    assert np.bincount(coreset.strata, coreset.weights) == pytest.approx(strata.population.tolist())
    # Upstream assigns the remainder of the budget to random strata, which matters for LI-Small.
    tolerance = 1 if dataset == "LI-Small" else 0
    assert np.bincount(coreset.strata) == pytest.approx(strata["sample"].tolist(), abs=tolerance)


@pytest.mark.parametrize("dataset", RELEASES)
def test_quotas_in_budget_sweep(dataset, read_vector):
    labels, scores = generate_test_set(read_vector("coreset_strata").query("dataset == @dataset"))
    for step in read_vector("coreset_budget_sweep").query("dataset == @dataset")[:4].itertuples():
        _, hard_count, *easy_counts = np.bincount(draw_coreset(labels, scores, 0.48, step.benign_budget).strata)
        assert hard_count == step.n_hard
        assert hard_count + sum(easy_counts) == step.benign_budget


@pytest.mark.parametrize("dataset", RELEASES)
def test_test_row_count_equals_strata_total(dataset, read_vector):
    strata = read_vector("coreset_strata").query("dataset == @dataset")
    assert len(RELEASES[dataset].test_rows) == strata.population.sum()


def test_typology_recalls_sum_to_true_positives(read_vector):
    expected = read_vector("ensemble_metrics").set_index("dataset").query("ensemble == 'primary'").tp
    for dataset, rows in read_vector("test_typology_counts").groupby("dataset"):
        typologies = np.repeat(rows.typology_id, rows.n_test_illicit).to_numpy()
        flags = np.concatenate(
            [np.arange(row.n_test_illicit) < row.detected_by_primary_ensemble for row in rows.itertuples()]
        )
        recalls = compute_recall_by_typology(np.ones(len(flags)), typologies, flags)
        assert list(recalls) == rows.typology.tolist()
        assert sum(typology.rows * typology.recall for typology in recalls.values()) == pytest.approx(expected[dataset])


def test_seed_metadata_files_are_byte_identical(read_vector, tmp_path):
    for row in read_vector("seed_meta").itertuples():
        layout = ExportLayout(tmp_path, row.dataset)
        layout.get_weights_directory(row.method).mkdir(parents=True, exist_ok=True)
        write_seed_meta(layout, row.method, row.seed, row.threshold, row.val_f1)
        assert compute_sha256(layout.get_meta_path(row.method, row.seed)) == row.file_sha256


@pytest.mark.parametrize("dataset", RELEASES)
def test_checksums_match_released_files(dataset, read_vector):
    expected = read_vector("release_file_sha256").set_index("path").sha256
    release = RELEASES[dataset]
    assert release.test_labels_sha256 == expected[f"ml_baselines/test_probs/{dataset}/test_labels.npy"]
    assert "ht_subset_indices.npy" in release.coreset_sha256
    for file_name, actual in release.coreset_sha256.items():
        assert actual == expected[f"extras/{dataset}/{file_name}"]


@pytest.mark.parametrize("experiment", ["release", "release_full"])
@pytest.mark.parametrize(
    ("dataset_choice", "dataset"), [("hi_small", "HI-Small"), ("li_small", "LI-Small"), ("demo", "HI-Small")]
)
def test_release_experiment_has_tuned_parameters(experiment, dataset_choice, dataset, shared):
    config = compose_values("run", RunConfig, {"experiment": experiment, "dataset": dataset_choice})
    for title, model_settings in (("LightGBM", config["lightgbm"]), ("XGBoost", config["xgboost"])):
        for suffix, actual in (("", model_settings), ("_typology", model_settings["typology"])):
            search = json.loads((shared / f"release/data/tuned_params/{dataset}/{title}+GFP{suffix}.json").read_text())
            sampled_round_count = search["best_params"].pop("n_estimators")
            assert actual["rounds"] == search.get("actual_n_rounds", sampled_round_count)
            assert search["best_params"].items() <= actual["params"].items()
