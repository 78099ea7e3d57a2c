"""Training, exporting and predicting with the user's classifiers, models and feature families."""

import json
import shutil
import sys
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.metrics import f1_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import amlbase
from amlbase.ledger.synth import generate_demo_ledger
from amlbase.models import Job
from amlbase.models.built_in import copy_for_job
from amlbase.models.scikit_learn.estimator import Estimator
from amlbase.train.config.fingerprint import compute_fingerprint
from support.commands import load_arrays, load_results, run_command, run_expecting_error
from support.exports import create_result, skip_charts
from support.model_inputs import prepare_training_data

FAST_SETTINGS = {"seeds": [1], "references": False, "features": "raw"}
TEST_SCORES_DIRECTORY = "ml_baselines/test_probs/X"
FOREST_NAME = "a_b & c%"  # characters that are special in HTML and LaTeX
CLASSIFIERS = {
    FOREST_NAME: RandomForestClassifier(5, random_state=0),
    "boosted": HistGradientBoostingClassifier(max_iter=5),
    "margins": make_pipeline(QuantileTransformer(n_quantiles=10), LinearSVC()),
    "unweighted": KNeighborsClassifier(),
}
MODULE_PATH = Path("custom.py")
IMPORT_MARKER_PATH = Path("imported")
MODULE_SOURCE = """
from pathlib import Path
import numpy as np
import amlbase

Path("imported").touch()
CENTS = amlbase.FeatureFamily("Cents", ["cents"], lambda rows: rows.amount_paid % 1)

class Large(amlbase.Model):
    def __init__(self, power=1):
        self.power = power
    def fit(self, data):
        self.scale = np.median(data.transactions.amount_paid[data.train]) * self.job.seed
    def predict(self, data, rows):
        return np.tanh(data.transactions.amount_paid[rows] / self.scale / 99) ** self.power
    def save(self, directory):
        np.save(directory / "scale.npy", self.scale)
    def load(self, directory):
        self.scale = np.load(directory / "scale.npy")
"""


class OutOfRangeModel(amlbase.Model):
    def fit(self, data):
        pass

    def predict(self, data, rows):
        return np.full(rows.stop - rows.start, 7.0)


@contextmanager
def provide_custom_module():
    """Write the module `custom` to the working directory. On exit, unload it and restore `sys.path`."""
    MODULE_PATH.write_text(MODULE_SOURCE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", list(sys.path))
        monkeypatch.setattr(sys, "dont_write_bytecode", True)  # an edit within a second would not invalidate it
        try:
            yield
        finally:
            sys.modules.pop("custom", None)


@pytest.fixture
def custom_module():
    with provide_custom_module():
        yield


@pytest.fixture(scope="module")
def custom_export(demo_files, tmp_path_factory):
    """An export of the model and the feature family in the module `custom`."""
    directory = tmp_path_factory.mktemp("custom_export")
    overrides = [*demo_files.overrides, "+large._target_=custom.Large", "+large.power=2", "features=[raw,custom.CENTS]"]
    with chdir(directory), provide_custom_module():
        run_command("train", "-m", *overrides, "model=large", "seed=1,2")
        run_command("export", *overrides, "models=[large]", "seeds=[1,2]", "out=out")
    return directory / "out"


@pytest.fixture
def predict_arguments(custom_export, custom_module, demo_files):
    return ["predict", f"out={custom_export}", f"input={demo_files.transactions}", "to=scores.csv"]


@pytest.fixture
def train_custom_model(custom_module, demo_files, capsys):
    """A function that imports `custom` again, runs `train`, and returns whether the model was fitted."""

    def train_model(*overrides):
        sys.modules.pop("custom", None)
        model_overrides = ["features=raw", "model=large", "+large._target_=custom.Large"]
        run_command("train", *demo_files.overrides, *model_overrides, *overrides)
        return "already trained" not in capsys.readouterr().err

    assert train_model()
    return train_model


@pytest.fixture(scope="module")
def classifier_result(demo_files, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("classifiers")):
        settings = FAST_SETTINGS | {"seeds": [1, 2], "out": Path("out").resolve()}
        return amlbase.run(demo_files.transactions, models=CLASSIFIERS, **settings)


@pytest.fixture(scope="module")
def classifier_arrays(classifier_result):
    return load_arrays(classifier_result.folder / TEST_SCORES_DIRECTORY)


@pytest.fixture(scope="module")
def xgboost_export(demo_files, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("xgboost_classifier")):
        models = [XGBClassifier(n_estimators=2)]
        return create_result(demo_files.transactions, models=models, **FAST_SETTINGS).folder.resolve()


def compute_notebook_fingerprint(factor=2, constant=1, setting=0):
    """Return the fingerprint of an instance of a class that has no source file."""
    namespace = {"__name__": "notebook"}
    exec(
        f"CONSTANT = {constant}\n"
        f"def scale(): return CONSTANT * {factor}\n"
        "class NotebookModel:\n"
        "    def fit(self): return scale()",
        namespace,
    )
    model = namespace["NotebookModel"]()
    model.setting = setting
    return compute_fingerprint(model)


def test_result_table_lists_each_classifier(classifier_result):
    assert set(classifier_result.table.index) == {*CLASSIFIERS, "ensemble"}


@pytest.mark.usefixtures("classifier_result")
def test_passed_classifier_stays_unfitted():
    assert not hasattr(CLASSIFIERS["boosted"], "n_iter_")


def test_export_holds_no_pickle(classifier_result):
    assert not list(classifier_result.folder.rglob("*.p*kl*"))


def test_seed_overrides_random_state(classifier_arrays):
    first_scores = classifier_arrays[f"{FOREST_NAME}/seed_1.npy"]
    assert not np.array_equal(first_scores, classifier_arrays[f"{FOREST_NAME}/seed_2.npy"])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_predict_reproduces_classifier_results(name, classifier_result, classifier_arrays, demo_files):
    predictions = amlbase.predict(classifier_result, demo_files.transactions, member=name, member_seed=2)
    actual = predictions.iloc[classifier_arrays["test_rows.npy"]]
    np.testing.assert_allclose(actual.probability, classifier_arrays[f"{name}/seed_2.npy"], rtol=1e-6)
    _, second_run = load_results(classifier_result.folder)["models"][name]["runs"]
    expected_f1 = second_run["figures"]["full"]["f1"]
    assert f1_score(classifier_arrays["test_labels.npy"], actual.flag) == pytest.approx(expected_f1)


def test_classifier_trains_on_weighted_sample():
    data = prepare_training_data(generate_demo_ledger(120_000), features="raw")
    training_row_count = 72_000
    model = copy_for_job(Estimator(GaussianNB()), Job(0))
    model.fit(data)
    negative_weight, positive_weight = model.classifier.class_count_
    assert positive_weight == data.labels[data.train].sum()
    assert negative_weight == pytest.approx(training_row_count, rel=0.03)
    assert negative_weight + positive_weight != training_row_count


def test_model_receives_no_test_label(demo_files):
    fit_inputs = []

    class RecordingModel(amlbase.Model):
        def fit(self, data):
            fit_inputs.append(data)

        def predict(self, data, rows):
            return np.zeros(rows.stop - rows.start)

    create_result(demo_files.transactions, models=[RecordingModel()], **FAST_SETTINGS)
    (data,) = fit_inputs
    expected_fields = {"transactions", "features", "encoding", "view", "time_scale", "training_labels", "test_start"}
    assert set(vars(data)) == expected_fields
    assert len(data.labels) == len(data.training_labels.typologies) == 9_600
    assert data.labels.base is None  # a view would give access to the test labels
    assert data.to_pyg().y[data.test].unique().tolist() == [-1]


@pytest.mark.usefixtures("custom_module")
def test_score_imports_no_custom_code(custom_export):
    shutil.copytree(custom_export, "out")
    with skip_charts():
        run_command("score", "out=out")
    assert not IMPORT_MARKER_PATH.exists()


def test_untrusted_model_is_not_imported(predict_arguments, capsys):
    assert "trust=[custom.Large]" in run_expecting_error(capsys, *predict_arguments)
    assert not IMPORT_MARKER_PATH.exists()


def test_untrusted_family_is_rejected(predict_arguments, capsys):
    assert "your feature family Cents" in run_expecting_error(capsys, *predict_arguments, "trust=[custom.Large]")


def test_trusted_code_reproduces_test_scores(predict_arguments, custom_export):
    run_command(*predict_arguments, "trust=[custom.Large,custom.CENTS]", "member_seed=2")
    exported_arrays = load_arrays(custom_export / TEST_SCORES_DIRECTORY)
    actual = pd.read_csv("scores.csv").probability[exported_arrays["test_rows.npy"]]
    np.testing.assert_allclose(actual, exported_arrays["large/seed_2.npy"])


def test_provenance_records_custom_code(custom_export):
    provenance = json.loads((custom_export / "manifest.json").read_text())["provenance"]
    assert provenance["families"] == {"raw": 1, "Cents": 1}
    assert provenance["members"]["large"]["changed"] == {"large.power": 2}


def test_untrusted_third_party_classifier_is_rejected(xgboost_export, demo_files):
    with pytest.raises(amlbase.AmlbaseError, match=r"trust=\[xgboost.core.Booster,xgboost.sklearn.XGBClassifier\]"):
        amlbase.predict(xgboost_export, demo_files.transactions)


def test_trusted_third_party_classifier_is_loaded(xgboost_export, demo_files):
    predictions = amlbase.predict(xgboost_export, demo_files.transactions, trust=[XGBClassifier, "xgboost.Booster"])
    assert len(predictions) == 12_000


def test_unchanged_model_is_not_retrained(train_custom_model):
    assert not train_custom_model()


def test_changed_argument_retrains_model(train_custom_model):
    assert train_custom_model("+large.power=3")


def test_added_comment_does_not_retrain_model(train_custom_model):
    MODULE_PATH.write_text(f"# A comment.\n{MODULE_SOURCE}")
    assert not train_custom_model()


def test_changed_code_retrains_model(train_custom_model):
    MODULE_PATH.write_text(MODULE_SOURCE.replace("/ 99", "/ 98"))
    assert train_custom_model()


def test_notebook_fingerprint_is_reproducible():
    assert compute_notebook_fingerprint() == compute_notebook_fingerprint()


def test_notebook_fingerprint_covers_dependencies():
    variants = [{}, {"factor": 3}, {"constant": 2}, {"setting": 1}]
    assert len({compute_notebook_fingerprint(**variant) for variant in variants}) == len(variants)


def test_classifier_fingerprint_covers_parameters():
    assert compute_fingerprint(RandomForestClassifier(5)) != compute_fingerprint(RandomForestClassifier(6))


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda rows: rows.amount_paid / rows.amount_paid.max(), "changes with later rows"),
        (lambda rows: np.zeros((len(rows), 2)), "returned the shape"),
        (lambda rows: np.full(len(rows), np.inf), "infinite"),
        (lambda rows: rows.amount_paid, "must return a probability"),
    ],
    ids=["family_look_ahead", "family_shape", "family_infinity", "model_range"],
)
def test_invalid_custom_output_is_rejected(compute, message, demo_files):
    settings = FAST_SETTINGS | {"features": amlbase.FeatureFamily("F", ["f"], compute)}
    with pytest.raises(amlbase.AmlbaseError, match=message):
        amlbase.run(demo_files.transactions, models=[OutOfRangeModel()], **settings)
