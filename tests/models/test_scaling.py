"""Scale-sensitive scikit-learn classifiers work on features whose squares overflow float32."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from amlbase.core.errors import AmlbaseError
from amlbase.features.matrix import ColumnBlock, Matrix
from amlbase.ledger import TrainingLabels
from amlbase.models import Job, TrainingData
from amlbase.models.built_in import copy_for_job
from amlbase.models.scikit_learn.estimator import Estimator

ROW_COUNT = 600
TRAINING_ROW_COUNT = 400


@pytest.fixture
def data():
    """One informative column, one with missing values and a range of 30 orders of magnitude, and a constant one."""
    rng = np.random.default_rng(0)
    labels = (rng.random(ROW_COUNT) < 0.2).astype(np.int8)
    informative_column = 4 * labels + rng.random(ROW_COUNT)
    wide_range_column = 10 ** rng.uniform(0, 30, ROW_COUNT)
    wide_range_column[::9] = np.nan
    features = np.column_stack([informative_column, wide_range_column, np.zeros(ROW_COUNT)]).astype(np.float32)
    return TrainingData(
        transactions=None,
        features=Matrix((ColumnBlock("abc", features),)),
        encoding=None,
        view="past",
        time_scale=1,
        training_labels=TrainingLabels(labels, labels, TRAINING_ROW_COUNT),
        test_start=ROW_COUNT,
    )


def fit_estimator(classifier, data):
    model = copy_for_job(Estimator(classifier), Job(0))
    model.fit(data)
    return model


def load_estimator(directory):
    model = Estimator(None)
    model.load(directory)
    return model


@pytest.mark.parametrize(
    "classifier",
    [
        GaussianNB(),
        LogisticRegression(),
        SVC(),
        KNeighborsClassifier(),
        MLPClassifier(8, learning_rate_init=0.1),
        LinearDiscriminantAnalysis(),
        make_pipeline(StandardScaler(), GaussianNB()),
    ],
    ids=lambda classifier: type(classifier).__name__,
)
def test_scale_sensitive_classifier_ranks_rows(classifier, data):
    scores = fit_estimator(classifier, data).predict(data, data.validation)
    assert average_precision_score(data.labels[data.validation], scores) > 0.99


def test_model_saved_without_scaler_gets_unscaled_features(data, tmp_path):
    data = replace(data, features=Matrix((ColumnBlock("a", data.features[:][:, :1]),)))
    classifier = LogisticRegression().fit(data.features[data.train], data.labels[data.train])
    Estimator(classifier).save(tmp_path)  # the files of amlbase 0.2.0, which had no scaler
    expected = classifier.predict_proba(data.features[data.validation])[:, 1]
    np.testing.assert_array_equal(load_estimator(tmp_path).predict(data, data.validation), expected)


def test_saved_scaler_depends_only_on_training_rows(data, tmp_path):
    expected = fit_estimator(LogisticRegression(), data).predict(data, data.validation)
    modified_features = data.features[:].copy()
    modified_features[data.validation] *= 1000
    modified_data = replace(data, features=Matrix((ColumnBlock("abc", modified_features),)))
    fit_estimator(LogisticRegression(), modified_data).save(tmp_path)
    np.testing.assert_array_equal(load_estimator(tmp_path).predict(data, data.validation), expected)


@pytest.mark.parametrize(
    "classifier",
    [
        ExtraTreesClassifier(3),
        make_pipeline(FunctionTransformer(np.nan_to_num), FunctionTransformer(np.log1p), GaussianNB()),
    ],
    ids=["trees", "unit-dependent transformer"],
)
def test_exempt_classifier_gets_unscaled_features(classifier, data):
    model = fit_estimator(classifier, data)
    expected = model.classifier.predict_proba(data.features[data.validation])[:, 1]
    np.testing.assert_array_equal(model.predict(data, data.validation), expected)


def test_estimator_rejects_sampling_rate_of_zero():
    with pytest.raises(AmlbaseError, match="easy_share=0"):
        Estimator(GaussianNB(), easy_share=0)
