"""`predict` uses a custom model or feature family only as it was in training."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import amlbase
from support.exports import create_result
from support.payments import SINGLE_RUN_SETTINGS, generate_payments

PAYMENTS = generate_payments()
FAMILY = amlbase.FeatureFamily(
    "Parts", ["units", "cents"], lambda rows: np.stack(np.divmod(rows.amount_paid, 1), axis=1)
)


class AmountPower(amlbase.Model):
    """JSON cannot hold `transform`, and `halved_scale` has no attribute of its name."""

    def __init__(self, power=1, bounds=(0, 1), transform=np.tanh, halved_scale=500):
        assert isinstance(bounds, tuple)
        self.power = power
        self.bounds = bounds
        self.transform = transform
        self.scale = 2 * halved_scale

    def fit(self, data):
        pass

    def predict(self, data, rows):
        return np.clip(self.transform(data.transactions.amount_paid[rows] / self.scale) ** self.power, *self.bounds)

    def load(self, directory):
        pass


CUSTOM_MODELS = {
    "defaults": AmountPower(),
    "numpy": AmountPower(power=np.float32(0.3), bounds=(np.float64(0.1), np.int64(1))),
    "function": AmountPower(power=2, transform=np.arctan),
    "renamed": AmountPower(power=3, halved_scale=50),
}


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    directory = tmp_path_factory.mktemp("custom_code")
    settings = SINGLE_RUN_SETTINGS | {"models": {"xgboost": "xgboost"} | CUSTOM_MODELS}
    return create_result(PAYMENTS, features=FAMILY, store=directory / "store", out=directory / "out", **settings).folder


@pytest.fixture(scope="module")
def released_export(export, tmp_path_factory):
    """A copy of `export` without constructor records and family signatures, which released versions did not write."""
    directory = shutil.copytree(export, tmp_path_factory.mktemp("released") / "out")
    manifest_path = directory / "manifest.json"
    manifest = json.loads(manifest_path.read_text())
    del manifest["custom_families"]
    for member in manifest["members"]:
        del member["constructor"]
    manifest_path.write_text(json.dumps(manifest))
    return directory


def assert_reproduces_test_scores(export, member, trust):
    scores_directory = export / "ml_baselines/test_probs/data"
    test_rows = np.load(scores_directory / "test_rows.npy")
    actual = amlbase.predict(export, PAYMENTS, member=member, trust=trust).probability[test_rows]
    np.testing.assert_allclose(actual, np.load(scores_directory / member / "seed_1.npy"), rtol=1e-6)


@pytest.mark.parametrize("member", ["defaults", "numpy"])
def test_class_is_rebuilt_with_training_arguments(export, member):
    assert_reproduces_test_scores(export, member, trust=[AmountPower, FAMILY])


@pytest.mark.parametrize(("member", "attribute"), [("function", "transform"), ("renamed", "scale")])
def test_class_with_unrecorded_argument_is_rejected(export, member, attribute):
    with pytest.raises(amlbase.AmlbaseError, match=f"could not record {attribute}.*pass an instance"):
        amlbase.predict(export, PAYMENTS, member=member, trust=[AmountPower, FAMILY])


@pytest.mark.parametrize("member", ["function", "renamed"])
def test_instance_supplies_unrecorded_argument(export, member):
    assert_reproduces_test_scores(export, member, trust=[*CUSTOM_MODELS.values(), FAMILY])


def test_instance_with_other_arguments_is_rejected(export):
    with pytest.raises(amlbase.AmlbaseError, match=r"trained with power=1, but .* has power=7"):
        amlbase.predict(export, PAYMENTS, member="defaults", trust=[AmountPower(power=7), FAMILY])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"columns": ["cents", "units"]}, "has the columns"),
        ({"columns": ["units"], "compute": lambda rows: rows.amount_paid // 1}, "has the columns"),
        ({"compute": lambda rows: FAMILY.compute(rows)[:, ::-1]}, "other values for its column units"),
        ({"compute": lambda rows: FAMILY.compute(rows) * [1, 100]}, "other values for its column cents"),
    ],
    ids=["swapped_names", "removed_column", "swapped_values", "scaled_values"],
)
def test_changed_family_is_rejected(export, changes, message):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.predict(export, PAYMENTS, member="xgboost", trust=[replace(FAMILY, **changes)])


def test_refactored_family_is_accepted(export):
    refactored_family = replace(FAMILY, compute=lambda rows: np.c_[rows.amount_paid // 1, rows.amount_paid % 1])
    assert_reproduces_test_scores(export, "xgboost", trust=[refactored_family])


@pytest.mark.parametrize(
    ("member", "trust"), [("xgboost", [FAMILY]), ("function", [CUSTOM_MODELS["function"], FAMILY])]
)
def test_released_export_reproduces_test_scores(released_export, member, trust):
    assert_reproduces_test_scores(released_export, member, trust)


def test_released_export_rejects_changed_columns(released_export):
    changed_family = replace(FAMILY, columns=["cents", "units"])
    with pytest.raises(amlbase.AmlbaseError, match="has the columns"):
        amlbase.predict(released_export, PAYMENTS, member="xgboost", trust=[changed_family])


def test_released_export_rejects_unrecorded_argument(released_export):
    with pytest.raises(amlbase.AmlbaseError, match="could not record transform"):
        amlbase.predict(released_export, PAYMENTS, member="function", trust=[AmountPower, FAMILY])
