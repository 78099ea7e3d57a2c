"""The row and column labels of a comparison, on synthetic results."""

import json
from dataclasses import replace

import pandas as pd
import pytest

from amlbase.scoring.report.comparison import ComparisonEntry, build_comparison_frame
from amlbase.scoring.report.comparison_files import build_comparison_table
from amlbase.scoring.results import ModelProvenance

DEFAULT_DIRECTORIES = ["outputs/X-0a1b2c3d", "outputs/X-4e5f6a7b"]


def build_frame(results_by_source, prediction_digests=None):
    """Compare the exports. By default each has different predictions."""
    digests = prediction_digests or list(results_by_source)
    entries = [
        ComparisonEntry(source, results, model, digest)
        for (source, results), digest in zip(results_by_source.items(), digests, strict=True)
        for model in results.models
    ]
    return build_comparison_frame(entries)


def list_span_titles(frame):
    return [span.title for span in build_comparison_table(frame).spans[1:]]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"members": {"A": ModelProvenance(changed={"a.rounds": 9})}}, ["a.rounds=default", "a.rounds=9"]),
        ({"changed": {"without": "cycles"}}, ["without=default", "without=cycles"]),
        ({"view": "published"}, ["view=past", "view=published"]),
        ({"seeds": [1, 2]}, ["seeds=[0]", "seeds=[1,2]"]),
    ],
)
def test_rows_show_differing_setting(fields, expected, make_results):
    assert build_frame({"first": make_results(), "second": make_results(**fields)}).settings.tolist() == expected


def test_setting_without_effect_is_omitted(make_results):
    exports = {"first": make_results(), "second": make_results(changed={"without": "cycles"})}
    assert build_frame(exports, prediction_digests=["same", "same"]).settings.tolist() == [""]


def test_merged_row_is_labeled_beside_other_variant(make_results):
    exports = {name: make_results(changed={"without": name}) for name in ("a", "b", "c")}
    assert build_frame(exports, ["same", "same", "other"]).settings.tolist() == ["without=a", "without=c"]


def test_unknown_settings_are_not_called_default(make_results):
    exports = {"released": make_results(view=None), "past": make_results(), "ahead": make_results(view="published")}
    assert build_frame(exports).settings.tolist() == ["out=released", "view=past", "view=published"]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [(["runs/old", "runs/new"], ["out=old", "out=new"]), (["a/out", "b/out"], ["out=a/out", "out=b/out"])],
)
def test_rows_with_equal_settings_show_directory(sources, expected, make_results):
    assert build_frame({source: make_results() for source in sources}).settings.tolist() == expected


@pytest.mark.parametrize(
    ("second_time", "expected"),
    [
        ("2026-03-09T00:00:00+00:00", ["scored 2026-03-04", "scored 2026-03-09"]),
        ("2026-03-04T08:00:00+00:00", ["scored 2026-03-04 05:06", "scored 2026-03-04 08:00"]),
        ("2026-03-04T05:06:07+00:00", ["scored 2026-03-04 05:06:07 #1", "scored 2026-03-04 05:06:07 #2"]),
    ],
)
def test_rows_from_default_directories_show_date(second_time, expected, make_results):
    results = [make_results(), replace(make_results(), scored_at=second_time)]
    assert build_frame(dict(zip(DEFAULT_DIRECTORIES, results, strict=True))).settings.tolist() == expected


@pytest.mark.parametrize(("members", "expected"), [(["A"], ["A"]), (["A", "B"], ["A", "B", "ensemble"])])
def test_ensemble_row_needs_several_members(members, expected, make_results):
    assert build_frame({"out": make_results(members, seeds=[0, 1])}).model.tolist() == expected


def test_columns_show_dataset_split_and_dates(make_results):
    assert list_span_titles(build_frame({"out": make_results()})) == ["X, split=time, 1970-01-01 to 1970-01-07"]


def test_test_sets_of_one_split_are_named_by_dates(make_results):
    later = make_results(periods={"test": ["1970-02-01T00:00:00", "1970-02-03T00:00:00"]})
    frame = build_frame({"first": make_results(), "second": replace(later, test_part="other")})
    assert frame.dataset.tolist() == ["X (1970-01-01 to 1970-01-07)", "X (1970-02-01 to 1970-02-03)"]
    assert list_span_titles(frame) == [f"{dataset}, split=time" for dataset in frame.dataset]


def test_test_sets_without_dates_are_named_by_directory(make_results):
    results = make_results(periods={})
    frame = build_frame({"first": results, "second": replace(results, test_part="other")})
    assert list_span_titles(frame) == ["X (out=first), split=time", "X (out=second), split=time"]


def test_frame_attributes_are_json_serializable(make_results):
    """pandas stores them as JSON in a Parquet file."""
    attributes = build_frame({"out": make_results()}).attrs
    assert json.loads(json.dumps(attributes)) == attributes


def test_best_rows_are_bold_by_printed_value(make_results):
    frame = pd.concat([build_frame({"out": make_results()})] * 3, ignore_index=True)
    table = build_comparison_table(frame.assign(model=["a", "b", "c"], f1=[0.0021, 0.0024, 0.00241]))
    f1_index = table.header.index("F1")
    assert [cells[f1_index] for cells in table.rows] == ["0.21", "0.24", "0.24"]
    assert {row_index for row_index, column_index in table.bold_cells if column_index == f1_index} == {1, 2}
