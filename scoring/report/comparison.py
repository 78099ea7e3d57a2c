"""The DataFrame of `compare`: the models of several exports, with their paired differences from a baseline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args

import pandas as pd

from amlbase.core.errors import AmlbaseError
from amlbase.scoring.metrics import FALSE_POSITIVE_RATES
from amlbase.scoring.paired import compute_paired_differences
from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.comparison_entries import ComparisonEntry, describe_sources, group_entries, label_entries
from amlbase.scoring.report.text import format_period
from amlbase.scoring.results import Difference, Role


class ComparedMetric(NamedTuple):
    """A column's heading, and the argument of `Metrics.get_value` that gives its value."""

    heading: str
    path: tuple[str, ...]


METRICS = {
    "f1": ComparedMetric("F1", ("detection", "f1")),
    "precision": ComparedMetric("Precision", ("detection", "precision")),
    "recall": ComparedMetric("Recall", ("detection", "recall")),
    "average_precision": ComparedMetric("AP", ("average_precision",)),
    "roc_auc": ComparedMetric("ROC-AUC", ("roc_auc",)),
    **{
        f"recall_at_fpr_{rate}": ComparedMetric(f"Recall at {100 * rate:g}% FPR", ("recall_at_fpr", str(rate)))
        for rate in FALSE_POSITIVE_RATES
    },
    "f1_without_tail": ComparedMetric("F1 without the tail", ("without_tail", "f1")),
    "account_precision": ComparedMetric("Account precision", ("by_account", "precision")),
    "account_recall": ComparedMetric("Account recall", ("by_account", "recall")),
    "account_f1": ComparedMetric("Account F1", ("by_account", "f1")),
    "typology_macro_f1": ComparedMetric("Typology macro-F1", ("typology_macro_f1",)),
    "conditional_typology_macro_f1": ComparedMetric("Conditional macro-F1", ("conditional_typology_macro_f1",)),
}
PAIRED_METRICS = ("f1", "average_precision")  # every frame has them, and only they have paired intervals
METRICS_ATTRIBUTE = "metrics"  # key of `DataFrame.attrs`; lists the metrics that tables show
ROLE_ORDER = get_args(Role)
TEST_PERIODS_ATTRIBUTE = "test_periods"  # key of `DataFrame.attrs`; maps `format_test_set_name` values to dates


class _TestSetLabel(NamedTuple):
    dataset: str
    split: str
    period: str  # empty if unknown, or if it is part of `dataset`


def build_comparison_frame(
    entries: Sequence[ComparisonEntry], baseline: str | None = None, metrics: Sequence[str] = PAIRED_METRICS
) -> pd.DataFrame:
    """Return one row per model and test set. Metrics run from 0 to 1, and columns that end in `_sd` are over seeds.

    `metrics` are keys of METRICS. With `baseline`, the other rows get their paired differences from it. Raise
    AmlbaseError unless it identifies exactly one row on each test set.
    """
    sorted_entries = sorted(label_entries(entries), key=lambda entry: ROLE_ORDER.index(entry.model.role))
    test_sets = group_entries(sorted_entries, lambda entry: entry.test_set_digest)
    labels = _label_test_sets(test_sets)
    rows = []
    for test_set, label in zip(test_sets, labels, strict=True):
        differences = _compute_difference_columns(test_set, baseline, label.dataset) if baseline else {}
        rows += [_build_row(entry, label, metrics) | differences.get(entry, {}) for entry in test_set]
    frame = pd.DataFrame(rows)
    frame.attrs[METRICS_ATTRIBUTE] = list(metrics)
    frame.attrs[TEST_PERIODS_ATTRIBUTE] = {
        format_test_set_name(label.dataset, label.split): label.period for label in labels if label.period
    }
    return frame.drop(columns="published_f1") if frame.published_f1.isna().all() else frame


def format_test_set_name(dataset: str, split: str) -> str:
    """Return a unique name from a row's `dataset` and `split` columns, such as "HI-Small, split=time"."""
    return f"{dataset}, split={split}" if split else dataset


def _label_test_sets(test_sets: list[list[ComparisonEntry]]) -> list[_TestSetLabel]:
    """Return labels whose `dataset` and `split` are unique, by appending dates or sources to repeated dataset names."""
    labels = [_label_test_set(entries) for entries in test_sets]
    names = [(label.dataset, label.split) for label in labels]
    for name in {name for name in names if names.count(name) > 1}:
        indices = [index for index, other in enumerate(names) if other == name]
        periods = [labels[index].period for index in indices]
        has_distinct_periods = all(periods) and len(set(periods)) == len(periods)
        suffixes = periods if has_distinct_periods else describe_sources([test_sets[index][0] for index in indices])
        for index, suffix in zip(indices, suffixes, strict=True):
            dataset, split, period = labels[index]
            labels[index] = _TestSetLabel(f"{dataset} ({suffix})", split, "" if has_distinct_periods else period)
    return labels


def _label_test_set(entries: list[ComparisonEntry]) -> _TestSetLabel:
    provenances = [entry.results.provenance for entry in entries]
    # Two split methods can give the same test set if the file is in time order.
    splits = dict.fromkeys(provenance.split for provenance in provenances if provenance.split)
    bounds = next((provenance.periods["test"] for provenance in provenances if "test" in provenance.periods), [])
    return _TestSetLabel(entries[0].results.dataset, " or ".join(splits), format_period(bounds, "day"))


def _build_row(entry: ComparisonEntry, test_set_label: _TestSetLabel, metrics: Sequence[str]) -> dict[str, Any]:
    model = entry.model
    metric_columns = {
        metric + suffix: values.get_value(*METRICS[metric].path)
        for metric in (*PAIRED_METRICS, *metrics)
        for suffix, values in (("", model.mean), ("_sd", model.sd))
    }
    return {
        "model": entry.name,
        "settings": entry.settings,
        "dataset": test_set_label.dataset,
        "split": test_set_label.split,
        "seeds": len(model.runs),
        "precision": model.mean.detection.precision,
        "recall": model.mean.detection.recall,
        **metric_columns,
        "published_f1": entry.results.published.get(model.model),
        "view": entry.export_settings.get("view"),
        "stand_in": entry.results.provenance.stand_in,
        "on_coreset": model.mean.full is None,
        "source": entry.source,
    }


def _compute_difference_columns(
    entries: list[ComparisonEntry], baseline: str, dataset: str
) -> dict[ComparisonEntry, dict[str, Any]]:
    """Return `is_baseline` for each entry of one test set, and the differences for those that can be paired."""
    baseline_entry = _find_baseline(entries, baseline, dataset)
    outcomes = {entry: entry.outcomes for entry in entries if entry.outcomes}
    baseline_outcomes = outcomes.pop(baseline_entry)
    differences = compute_paired_differences(baseline_outcomes, list(outcomes.values()))
    columns: dict[ComparisonEntry, dict[str, Any]] = {
        entry: {"is_baseline": entry is baseline_entry} for entry in entries
    }
    for entry, difference in zip(outcomes, differences, strict=True):
        columns[entry] |= _flatten_difference(difference)
    return columns


def _flatten_difference(difference: Difference) -> dict[str, float]:
    columns = {}
    for metric in PAIRED_METRICS:
        if interval := getattr(difference, metric):
            columns[f"{metric}_difference"] = interval.estimate
            columns[f"{metric}_lower"] = interval.lower
            columns[f"{metric}_upper"] = interval.upper
    return columns


def _find_baseline(entries: list[ComparisonEntry], baseline: str, dataset: str) -> ComparisonEntry:
    """Match `baseline` to a row's label, its model's name, that name up to a plus sign, or its directory."""
    candidates = [entry for entry in entries if entry.outcomes]
    members = [entry for entry in candidates if entry.model.role == "member"]
    in_directory = [entry for entry in candidates if Path(entry.source) == Path(baseline)]
    query = baseline.casefold()
    matches_by_priority = (
        [entry for entry in candidates if entry.label.casefold() == query],
        [entry for entry in candidates if entry.model.model.casefold() == query],
        [entry for entry in members if entry.model.model.casefold().partition("+")[0] == query],
        [entry for entry in in_directory if entry.model.model == ENSEMBLE],
        [entry for entry in in_directory if entry.model is entry.results.sole_ensemble_member],
        [entry for entry in in_directory if entry.model.role == "member"],
    )
    matches = next(filter(None, matches_by_priority), [])
    if len(matches) > 1:
        raise AmlbaseError(f"baseline={baseline} matches several rows: {'; '.join(entry.label for entry in matches)}")
    if not matches:
        choices = "; ".join(entry.label for entry in candidates) or "none, since no model covers every test row"
        raise AmlbaseError(
            f"baseline={baseline} was not scored on the test set of {entries[0].source} ({dataset}), "
            f"and different test sets cannot be paired. Valid baselines there: {choices}"
        )
    return matches[0]
