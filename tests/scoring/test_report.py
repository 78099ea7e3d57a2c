"""The content and the order of the report, on synthetic results."""

from dataclasses import replace

import numpy as np
import pytest

from amlbase.core.serialization import convert_json
from amlbase.scoring.published import ENSEMBLE_AT_INHERITED, get_published_f1
from amlbase.scoring.report.caveats import MIN_VALIDATION_POSITIVES, list_caveats
from amlbase.scoring.report.page import render_html, render_markdown
from amlbase.scoring.report.tables import build_console_tables
from amlbase.scoring.results import Results, to_json_dict

IS_POSITIVE = np.arange(300) % 30 == 0


def get_console_rows(results, title):
    (table,) = (table for table in build_console_tables(results) if table.title == title)
    return table.rows


def list_console_models(results):
    return [model for model, *_ in get_console_rows(results, "Full test (%)")]


def test_overview_states_periods_rate_and_members(make_results):
    assert get_console_rows(make_results(["A", "B"]), "Overview") == [
        ["Training period", "1969-12-01 00:00 to 1969-12-24 23:00, 1,200 rows"],
        ["Validation period", "1969-12-25 00:00 to 1969-12-31 23:00, 300 rows"],
        ["Test period", "1970-01-01 00:00 to 1970-01-07 05:30, 300 rows"],
        ["Test positive rate", "3.3% (10 of 300 rows)"],
        ["Ensemble", "mean of the probabilities of A, B, over all seeds"],
    ]


def test_console_omits_table_of_drawn_coreset(make_results):
    assert [table.title for table in build_console_tables(make_results())] == ["Overview", "Full test (%)"]


@pytest.mark.parametrize(
    ("render", "time_series_title"), [(render_html, "Performance over time"), (render_markdown, "Performance per day")]
)
def test_report_starts_with_overview_and_defers_coreset(render, time_series_title, make_results):
    report = render([make_results(["A", "B"], stand_in=True)])
    sections = ["Overview", "demo dataset", "Full test", time_series_title, "Coreset, HT-weighted", "Provenance"]
    assert sorted(sections, key=report.index) == sections


def test_report_omits_unknown_periods_and_times(make_results):
    results = make_results(periods={})
    report = render_markdown([replace(results, models=[replace(model, over_time=None) for model in results.models])])
    assert "Test positive rate" in report
    assert "period" not in report
    assert "Performance" not in report


def test_time_series_survives_json_round_trip(make_results):
    results = make_results(scores=np.zeros(300))
    assert convert_json(to_json_dict(results), Results, "results").headline.over_time == results.headline.over_time


def test_ensemble_of_several_models_has_row(make_results):
    assert list_console_models(make_results(["A", "B"])) == ["A", "B", "ensemble"]


@pytest.mark.parametrize("seeds", [[0], [0, 1]])
def test_ensemble_of_single_model_has_no_row(seeds, make_results):
    results = make_results(seeds=seeds)
    assert list_console_models(results) == ["A"]
    assert "ensemble" not in render_markdown([results]).lower()


def test_single_model_keeps_inherited_threshold_row(make_results):
    results = make_results()
    inherited = replace(results.headline, model=ENSEMBLE_AT_INHERITED)
    assert list_console_models(replace(results, models=[*results.models, inherited])) == ["A", ENSEMBLE_AT_INHERITED]


def test_ensemble_has_row_if_its_member_has_no_result(make_results):
    results = make_results()
    assert list_console_models(replace(results, models=[results.headline])) == ["ensemble"]


def test_first_scoring_has_no_caveat(make_results):
    assert list_caveats(make_results()) == []


def test_repeated_scoring_is_reported(make_results):
    (caveat,) = list_caveats(replace(make_results(), configurations_scored=2))
    assert caveat.startswith("2 different configurations")


@pytest.mark.parametrize(
    ("scores", "validation_average_precision", "expected"),
    [
        (IS_POSITIVE * 0.9, 1.0, []),
        (np.full(300, 0.1), 0.04, []),
        (np.full(300, 0.1), 0.5, ["far below validation for A (3.3% against 50.0%)"]),
        (np.linspace(0, 0.4, 300) + 0.5 * ~IS_POSITIVE, None, ["below the positive rate of 3.3% for A (1.9%)"]),
    ],
)
def test_poor_generalization_gets_warning(scores, validation_average_precision, expected, make_results):
    caveats = list_caveats(make_results(scores=scores, validation_average_precision=validation_average_precision))
    warnings = [caveat for caveat in caveats if caveat.startswith("Warning")]
    assert len(warnings) == len(expected)
    assert all(text in warning for text, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize(
    ("true_positive_count", "expected"), [(MIN_VALIDATION_POSITIVES - 1, True), (MIN_VALIDATION_POSITIVES, False)]
)
def test_few_validation_positives_get_caveat(true_positive_count, expected, make_results):
    results = make_results()
    models = [
        replace(model, runs=[replace(run, validation_hits=true_positive_count) for run in model.runs])
        for model in results.models
    ]
    assert ("true positives in validation" in render_markdown([replace(results, models=models)])) is expected


def test_tail_is_mentioned_only_if_present(make_results):
    assert "the tail" in render_markdown([replace(make_results(), has_tail=True)])
    assert "tail" not in render_markdown([make_results()])


def test_truncated_feature_values_get_caveat(make_results):
    assert "1,200 values of the gfp features" in render_markdown([make_results(marked_cells={"gfp": 1_200})])


@pytest.mark.parametrize(("split", "expected"), [("file", "67.7"), ("time", "63.2")])
def test_published_f1_depends_on_split(split, expected):
    assert get_published_f1("HI-Small", split, "published", "gfp")["XGBoost+GFP"].startswith(expected)


def test_past_view_has_no_published_f1():
    assert not get_published_f1("HI-Small", "file", "past", "gfp")
