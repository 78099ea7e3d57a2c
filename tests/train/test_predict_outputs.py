"""Transaction ids, the DataFrame index and the reasons in the outputs."""

import shutil

import numpy as np
import pandas as pd
import pytest

import amlbase
from amlbase.train.commands.predict.reasons import REASON_COUNT
from support.commands import get_file_overrides, run_command
from support.exports import create_result
from support.payments import SINGLE_RUN_SETTINGS, generate_payments

PAYMENTS = generate_payments()
# The ids look like spreadsheet formulas, and the rows are shuffled.
PAYMENTS_WITH_IDS = PAYMENTS.assign(reference=PAYMENTS.index.map("=T{:04d}".format)).sample(frac=1, random_state=0)
IDS = PAYMENTS_WITH_IDS.reference.to_numpy()
ID_COLUMNS = {"id": "reference"}
RAW_SETTINGS = SINGLE_RUN_SETTINGS | {"features": "raw"}
REASON_COLUMNS = [f"signal_{rank}" for rank in range(1, REASON_COUNT + 1)]


@pytest.fixture(scope="module")
def data_with_ids(tmp_path_factory):
    return amlbase.load(PAYMENTS_WITH_IDS, columns=ID_COLUMNS, store=tmp_path_factory.mktemp("store"))


@pytest.fixture(scope="module")
def export(data_with_ids, tmp_path_factory):
    return create_result(data_with_ids, out=tmp_path_factory.mktemp("ids") / "out", **RAW_SETTINGS).folder


@pytest.fixture(scope="module")
def exported_test_ids(export):
    return pd.read_parquet(export / "ml_baselines/test_probs/data/test_ids.parquet").id


@pytest.fixture(scope="module")
def stacked_alerts(tmp_path_factory):
    """The rows that a stacked model flags, at a time scale of ten days."""
    directory = tmp_path_factory.mktemp("stacked")
    settings = SINGLE_RUN_SETTINGS | {
        "models": ["stacked"],
        "stacked": {"rounds": 12, "typology": {"rounds": 0}, "params": {"colsample_bytree": 0.1}},  # varied reasons
        "store": directory / "store",
        "out": directory / "out",
    }
    result = create_result(PAYMENTS, features="history", time_scale="10d", **settings)
    alerts = amlbase.predict(result, PAYMENTS).query("flag == 1")
    assert len(alerts) > 20
    return alerts


def test_predictions_have_ids(export):
    assert amlbase.predict(export, PAYMENTS_WITH_IDS, to="flags.csv").id.tolist() == IDS.tolist()
    assert pd.read_csv("flags.csv").id.tolist() == ("'" + IDS).tolist()


def test_feature_frame_has_ids(data_with_ids):
    assert data_with_ids.to_frame().id.tolist() == IDS.tolist()


def test_feature_file_has_ids():
    PAYMENTS_WITH_IDS.to_csv("payments.csv", index=False)
    overrides = [*get_file_overrides("payments.csv"), "dataset.columns.id=reference", "features=raw"]
    run_command("features", *overrides, "out=features")
    assert pd.read_parquet("features/features.parquet").id.tolist() == IDS.tolist()


def test_export_has_ids_of_test_rows(export, exported_test_ids):
    test_rows = np.load(export / "ml_baselines/test_probs/data/test_rows.npy")
    assert exported_test_ids.tolist() == IDS[test_rows].tolist()


def test_case_index_has_ids(export, exported_test_ids):
    cases = pd.read_parquet(export / "extras/data/case_index.parquet")
    assert cases.id.tolist() == exported_test_ids[cases.subset_index].tolist()
    assert pd.read_csv(export / "extras/data/case_index.csv").id.tolist() == ("'" + cases.id).tolist()


def test_export_is_not_reused_for_other_ids(export):
    shutil.copytree(export, "out")
    with pytest.raises(amlbase.AmlbaseError, match="other data or settings"):
        amlbase.run(PAYMENTS_WITH_IDS.assign(reference=IDS[::-1]), columns=ID_COLUMNS, out="out", **RAW_SETTINGS)


def test_scores_can_be_assigned_to_the_input_frame():
    result = create_result(PAYMENTS, **RAW_SETTINGS)
    expected = amlbase.predict(result, PAYMENTS).probability
    frame = PAYMENTS[::-3].reindex([-1, *PAYMENTS.index[::-3]])  # the reader skips the empty first row
    frame["score"] = amlbase.predict(result, frame).probability
    np.testing.assert_array_equal(frame.score, [np.nan, *expected[::-3]])


def test_reasons_have_distinct_values(stacked_alerts):
    values = stacked_alerts[[f"{column}_value" for column in REASON_COLUMNS]]
    assert (values.nunique(axis=1) == REASON_COUNT).all()


def test_first_stage_score_is_not_a_reason(stacked_alerts):
    assert "first_stage_score" not in set(stacked_alerts[REASON_COLUMNS].stack())


def test_reason_durations_follow_the_time_scale(stacked_alerts):
    feature_names = stacked_alerts[REASON_COLUMNS].stack()
    durations = set(feature_names.str.extract(r"_([\d.]+[dhms])$", expand=False).dropna())
    assert durations
    assert durations <= {"2.5d", "10d", "40d", "50d", "320d"}
