"""Custom models and feature families are tested for look-ahead under view=past."""

import json
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

import amlbase
from amlbase.features.family import FeatureContext
from amlbase.ledger import DAY, Ledger
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job, Range, SearchSpace
from amlbase.train.config.model_specs import parse_model_specs
from amlbase.train.export.migrations import release_0_2
from amlbase.train.stages.features import StoredFeatures, compute_family
from amlbase.train.stages.fitting import evaluate_fits, fit_model
from amlbase.train.stages.look_ahead import validate_model
from amlbase.train.stages.runs import compute_run_keys
from support.commands import run_command, run_expecting_error
from support.exports import create_result
from support.model_inputs import prepare_training_data

FAST_SETTINGS = {"seeds": [1], "references": False, "features": "raw"}
DATA_VARIANTS = ["time_split", "shuffled_test_rows", "unlabeled_rows"]


def count_payer_rows(rows, start_offset, stop_offset):
    """Count for each row its payer's rows with a time in [time + start_offset, time + stop_offset)."""
    keys = (rows.src.astype(np.int64) << 34) + rows.time
    sorted_keys = np.sort(keys)
    return np.searchsorted(sorted_keys, keys + stop_offset) - np.searchsorted(sorted_keys, keys + start_offset)


def count_earlier_rows(rows):
    return count_payer_rows(rows, -DAY, 0)


def count_preceding_ties(rows):
    return pd.DataFrame({"payer": rows.src, "time": rows.time}).groupby(["payer", "time"]).cumcount().to_numpy()


LEAKING_FEATURES = {
    "whole_graph": lambda rows: np.bincount(rows.src)[rows.src],
    "next_day": lambda rows: count_payer_rows(rows, 1, DAY),
    "same_timestamp": lambda rows: count_payer_rows(rows, -DAY, 1),
    "preceding_ties": count_preceding_ties,
    "scaled_by_all_rows": lambda rows: 9 * (rows.time - rows.time.min()) / np.ptp(rows.time),
}
LEAKING_FAMILIES = LEAKING_FEATURES | {"scaled_by_account_count": lambda rows: rows.amount_paid / len(rows.accounts)}


def to_probability(counts):
    return counts / (counts + 5)


@dataclass
class FeatureInPredict(amlbase.Model):
    compute_feature: object = count_earlier_rows

    def fit(self, data):
        pass

    def predict(self, data, rows):
        return to_probability(self.compute_feature(data.transactions)[rows])


class FeatureInFit(FeatureInPredict):
    def fit(self, data):
        self.values = self.compute_feature(data.transactions)

    def predict(self, data, rows):
        # Stacking fails for any other row count than that of `fit`.
        return to_probability(np.column_stack([self.values, data.features[:]])[rows, 0])


class FeatureInSharedCache(FeatureInPredict):
    def fit(self, data):
        self.rows = data.transactions

    def predict(self, data, rows):
        return to_probability(self.job.shared.once(self.compute_feature, self.rows)[rows])


class TreeOnFeature(FeatureInPredict):
    def fit(self, data):
        self.inputs = np.column_stack([self.compute_feature(data.transactions), data.features[:]])
        self.tree = DecisionTreeClassifier(min_samples_leaf=20, random_state=0)
        self.tree.fit(self.inputs[data.train], data.labels[data.train])

    def predict(self, data, rows):
        return self.tree.predict_proba(self.inputs[rows])[:, 1]


class BatchRounding(FeatureInPredict):
    def predict(self, data, rows):
        return super().predict(data, rows) * (1 - 1e-6 * ((rows.stop - rows.start) % 7))


class NoisyPredict(FeatureInPredict):
    def predict(self, data, rows):
        noise = np.random.default_rng([self.job.seed, len(data)]).random(rows.stop - rows.start)
        return 0.99 * super().predict(data, rows) + 0.01 * noise


class NoisyFit(FeatureInPredict):
    def fit(self, data):
        self.weights = np.random.default_rng(len(data)).random(8)

    def predict(self, data, rows):
        return super().predict(data, rows) * self.weights[data.transactions.payment_format[rows] % 8]


class PygDegree(FeatureInPredict):
    def predict(self, data, rows):
        payers, _ = data.to_pyg().edge_index
        return to_probability(payers.bincount()[payers[rows]].numpy())


@dataclass
class WholeGraph(amlbase.Model):
    power: float = 1.0

    def fit(self, data):
        pass

    def predict(self, data, rows):
        return to_probability(LEAKING_FEATURES["whole_graph"](data.transactions)[rows]) ** self.power

    def search_space(self):
        return SearchSpace({"power": Range(1.0, 2.0)})


@cache
def get_training_data(variant):
    """Return 6,000 demo rows with raw features, for one of DATA_VARIANTS."""
    ledger = generate_demo_ledger(6_000)
    if variant == "unlabeled_rows":
        labels = ledger.labels.copy()
        labels[::7] = -1
        ledger = replace(ledger, labels=labels)
    if variant == "shuffled_test_rows":
        order = np.argsort(ledger.transactions.time, kind="stable")
        np.random.default_rng(0).shuffle(order[4_800:])
        ledger = Ledger(ledger.transactions.take(order), ledger.labels[order], ledger.typologies[order])
    return prepare_training_data(ledger, "file" if variant == "shuffled_test_rows" else "time", features="raw")


def check_model(model, variant):
    """Fit `model`, run the look-ahead check, and return its test scores."""
    data = get_training_data(variant)
    (evaluation,) = evaluate_fits([fit_model(model, data, Job(seed=1))], data, "grid")
    validate_model(model, evaluation, data)
    return evaluation.test_scores


def check_family(compute_feature, rows):
    """Compute a family of one column as training does, with the look-ahead check, and return that column."""
    family = amlbase.FeatureFamily("F", ["f"], compute_feature)
    block, _ = compute_family(family, rows, FeatureContext("past", None, None), path=None, hide_ties=True)
    return block.to_host()[:, 0]


@pytest.fixture(scope="module")
def rows_with_rare_ties():
    """200,000 rows in which each payer has two consecutive rows. Only 20 of those pairs share a timestamp."""
    indices = np.arange(200_000)
    rows = get_training_data("time_split").transactions.take(np.zeros_like(indices))
    rows = replace(rows, src=indices // 2, dst=indices, time=indices * 10)
    tied_rows = np.random.default_rng(0).choice(len(indices) // 2, 20) * 2
    rows.time[tied_rows + 1] = rows.time[tied_rows]
    return rows


@pytest.fixture
def whole_graph_overrides(demo_files):
    return [*demo_files.overrides, "features=raw", f"+whole._target_={__name__}.WholeGraph", "store=store"]


@pytest.fixture
def unchecked_run(whole_graph_overrides):
    """Store a run of WholeGraph without the look-ahead check, as amlbase 0.2.0 did, and return its overrides."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for module in ("runs", "training"):
            monkeypatch.setattr(f"amlbase.train.stages.{module}.needs_look_ahead_check", lambda *_: False)
        run_command("train", *whole_graph_overrides, "model=whole", "seed=1")
    (manifest_path,) = Path("store").glob("runs/*/manifest.json")
    assert not json.loads(manifest_path.read_text())["is_look_ahead_checked"]
    return [*whole_graph_overrides, "models=[whole]", "seeds=[1]"]


@pytest.mark.parametrize("variant", DATA_VARIANTS)
@pytest.mark.parametrize("feature", LEAKING_FEATURES)
@pytest.mark.parametrize("model_class", [FeatureInPredict, FeatureInFit, FeatureInSharedCache])
def test_model_with_look_ahead_is_rejected(model_class, feature, variant):
    with pytest.raises(amlbase.AmlbaseError, match=r"looks ahead.*view=published"):
        check_model(model_class(LEAKING_FEATURES[feature]), variant)


@pytest.mark.parametrize("model_class", [TreeOnFeature, NoisyPredict, NoisyFit, PygDegree])
def test_indirect_or_noisy_look_ahead_is_rejected(model_class):
    with pytest.raises(amlbase.AmlbaseError, match="looks ahead"):
        check_model(model_class(LEAKING_FEATURES["whole_graph"]), "time_split")


@pytest.mark.parametrize("variant", DATA_VARIANTS)
@pytest.mark.parametrize(
    "model_class",
    [FeatureInPredict, FeatureInFit, FeatureInSharedCache, TreeOnFeature, BatchRounding, NoisyPredict, NoisyFit],
)
def test_model_without_look_ahead_passes(model_class, variant):
    assert np.ptp(check_model(model_class(), variant)) > 0  # constant scores would skip the check


@pytest.mark.parametrize("feature", LEAKING_FAMILIES)
def test_family_with_look_ahead_is_rejected(feature):
    with pytest.raises(amlbase.AmlbaseError, match=r"changes with later rows.*view=published"):
        check_family(LEAKING_FAMILIES[feature], get_training_data("shuffled_test_rows").transactions)


@pytest.mark.parametrize("feature", ["next_day", "same_timestamp", "preceding_ties"])
def test_family_with_rare_look_ahead_is_rejected(feature, rows_with_rare_ties):
    with pytest.raises(amlbase.AmlbaseError, match="changes with later rows"):
        check_family(LEAKING_FEATURES[feature], rows_with_rare_ties)


def test_family_without_look_ahead_passes(rows_with_rare_ties):
    expected = count_earlier_rows(rows_with_rare_ties)
    np.testing.assert_array_equal(check_family(count_earlier_rows, rows_with_rare_ties), expected)


def test_rejected_model_stores_no_run(demo_files):
    with pytest.raises(amlbase.AmlbaseError, match="view=published"):
        amlbase.run(demo_files.transactions, models=[WholeGraph()], store="store", **FAST_SETTINGS)
    assert not list(Path("store").glob("runs/*/*"))


def test_published_view_allows_look_ahead(demo_files):
    result = create_result(demo_files.transactions, models=[WholeGraph()], view="published", **FAST_SETTINGS)
    assert "WholeGraph" in result.table.index


def test_tune_rejects_look_ahead(whole_graph_overrides, capsys):
    assert "looks ahead" in run_expecting_error(capsys, "tune", *whole_graph_overrides, "model=whole", "trials=1")


def test_unchecked_run_can_be_exported(unchecked_run):
    run_command("export", *unchecked_run, "out=out")


def test_unchecked_run_is_not_reused_by_run(unchecked_run, capsys):
    assert "looks ahead" in run_expecting_error(capsys, "run", *unchecked_run)


@pytest.mark.parametrize(
    ("model", "settings", "is_changed"),
    [
        (GaussianNB(), {}, True),
        ("xgboost", {"features": amlbase.FeatureFamily("F", ["f"], count_earlier_rows)}, True),
        (DecisionTreeClassifier(), {}, False),
        (WholeGraph(), {"view": "published"}, False),
    ],
    ids=["scaled_classifier", "custom_family", "unscaled_classifier", "published_view"],
)
def test_only_affected_keys_differ_from_release_0_2(model, settings, is_changed, demo_files):
    dataset = amlbase.load(demo_files.transactions, **settings)._dataset.training
    (spec,) = parse_model_specs([model], {})
    current_keys = compute_run_keys(StoredFeatures(dataset), [spec], [1])
    released_keys = release_0_2._compute_released_keys(release_0_2.ReleasedFeatures(dataset), [1], spec)
    assert (current_keys != released_keys) == is_changed
