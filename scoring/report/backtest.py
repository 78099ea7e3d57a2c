"""The report of `backtest`: each model's metrics by test period."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.blocks import (
    CaptionedSvg,
    Gallery,
    NoteList,
    PageBlock,
    PageSection,
    render_markdown_page,
    render_page,
    render_svg,
)
from amlbase.scoring.report.caveats import describe_data_caveats
from amlbase.scoring.report.text import TextTable, format_percent, format_period, format_settings, format_timestamp
from amlbase.scoring.results import ModelResult, Results

if TYPE_CHECKING:
    import pandas as pd

SIGNATURE = "Written by amlbase backtest"  # identifies files that a rerun may replace
MAX_FOLD_TICK_COUNT = 6
# By column name: the heading, and the argument of `Metrics.get_value`.
FOLD_METRICS = {
    "precision": ("Precision", ("full", "precision")),
    "recall": ("Recall", ("full", "recall")),
    "f1": ("F1", ("full", "f1")),
    "average_precision": ("Average precision", ("average_precision",)),
    "roc_auc": ("ROC-AUC", ("roc_auc",)),
    "account_precision": ("Account precision", ("by_account", "precision")),
    "account_recall": ("Account recall", ("by_account", "recall")),
}
CHARTED_METRICS = ("f1", "average_precision")
FOLD_NOTE = (
    "The models are retrained and thresholded before each period, on earlier rows only. A single model's metrics are "
    "means over its seeds. A period without positives has no metrics."
)


class FoldResults(NamedTuple):
    """One fold's `cuts`, as dates, and its test results."""

    cuts: list[str]
    results: Results

    @property
    def row_count(self) -> int:
        return self.results.provenance.rows["test"]

    @property
    def positive_count(self) -> int:
        return round((self.results.positive_rate or 0) * self.row_count)

    @property
    def ensemble(self) -> ModelResult:
        return self.results.headline

    def get_metric(self, model: ModelResult, metric: str) -> float | None:
        """Return the mean over seeds of a key of FOLD_METRICS, or None if the period has no positive."""
        return model.mean.get_value(*FOLD_METRICS[metric][1]) if self.positive_count else None


def build_fold_frame(folds: Sequence[FoldResults]) -> "pd.DataFrame":
    """Return a row per fold and model, the ensemble included."""
    import pandas as pd

    rows = [
        {
            "fold": number,
            "model": model.model,
            "cuts": fold.cuts,
            "test_start": pd.Timestamp(fold.results.provenance.periods["test"][0]),
            "test_end": pd.Timestamp(fold.results.provenance.periods["test"][1]),
            "rows": fold.row_count,
            "positives": fold.positive_count,
            "alerts": np.mean([run.flagged for run in model.runs]),
            **{metric: fold.get_metric(model, metric) for metric in FOLD_METRICS},
        }
        for number, fold in enumerate(folds, start=1)
        for model in fold.results.models
    ]
    return pd.DataFrame(rows)


def format_console_summary(folds: Sequence[FoldResults]) -> str:
    """Return the two main tables and the caveats."""
    tables = [_build_period_table(folds).to_text(), _build_model_table(folds).to_text()]
    return "\n\n".join([*tables, "\n".join(_list_caveats(folds))]).rstrip()


def render_html(folds: Sequence[FoldResults]) -> str:
    """Return report.html."""
    return render_page([_build_section(folds)], SIGNATURE)


def render_markdown(folds: Sequence[FoldResults]) -> str:
    """Return report.md, which has the content of report.html without the images."""
    return render_markdown_page([_build_section(folds)], SIGNATURE)


def _build_section(folds: Sequence[FoldResults]) -> PageSection:
    blocks: list[PageBlock] = [
        NoteList(_list_caveats(folds)),
        _build_period_table(folds),
        Gallery(_render_images(folds)),
        _build_model_table(folds),
        _build_cuts_table(folds),
    ]
    return PageSection(f"{folds[0].results.dataset}: backtest", blocks)


def _list_caveats(folds: Sequence[FoldResults]) -> list[str]:
    provenances = [fold.results.provenance for fold in folds]
    fold_notes = [f"Fold {number}: {note}" for number, entry in enumerate(provenances, start=1) for note in entry.notes]
    return [*describe_data_caveats(replace(provenances[0], notes=[])), *fold_notes]


def _build_period_table(folds: Sequence[FoldResults]) -> TextTable:
    rows = [
        [
            str(number),
            format_period(fold.results.provenance.periods["test"]),
            f"{fold.row_count:,}",
            f"{fold.positive_count:,}",
            f"{fold.ensemble.runs[0].flagged:,}",
            *(format_percent(fold.get_metric(fold.ensemble, metric)) for metric in FOLD_METRICS),
        ]
        for number, fold in enumerate(folds, start=1)
    ]
    headings = [heading for heading, _ in FOLD_METRICS.values()]
    sole_member = folds[0].results.sole_ensemble_member
    title = f"By test period: {sole_member.model if sole_member else ENSEMBLE} (%)"
    return TextTable(title, ["Fold", "Period", "Rows", "Positives", "Alerts", *headings], rows, FOLD_NOTE)


def _build_model_table(folds: Sequence[FoldResults]) -> TextTable:
    def format_mean(values: np.ndarray) -> str:
        values = values[~np.isnan(values)]
        return format_percent(values.mean(), values.std()) if len(values) else format_percent(None)

    rows = [
        [model.model, *(format_mean(_get_series(folds, model.model, metric)) for metric in FOLD_METRICS)]
        for model in folds[0].results.displayed_models
    ]
    header = ["Model", *(heading for heading, _ in FOLD_METRICS.values())]
    return TextTable("Over all periods (%)", header, rows, "Mean ± SD over the periods that have positives.")


def _build_cuts_table(folds: Sequence[FoldResults]) -> TextTable:
    rows = [
        [
            str(number),
            f"[{','.join(fold.cuts)}]",
            *(f"{fold.results.provenance.rows[subset]:,}" for subset in ("train", "validation")),
            f"{fold.ensemble.runs[0].threshold:.3g}",
        ]
        for number, fold in enumerate(folds, start=1)
    ]
    provenance = folds[0].results.provenance
    settings = {"features": provenance.features, "time_scale": provenance.time_scale} | provenance.delays
    for changed in (provenance.changed, *(model.changed for model in provenance.members.values())):
        settings |= changed
    note = (
        f"Every fold has {format_settings(settings)}. With those keys and a fold's cuts, amlbase run gives the same "
        f"probabilities. Threshold: {folds[-1].ensemble.runs[0].threshold_rule}."
    )
    return TextTable("Folds", ["Fold", "cuts", "Training rows", "Validation rows", "Threshold"], rows, note)


def _get_series(folds: Sequence[FoldResults], model_name: str, metric: str) -> np.ndarray:
    """Return a model's metric in each fold, NaN where it is undefined."""
    values = [
        fold.get_metric(model, metric) for fold in folds for model in fold.results.models if model.model == model_name
    ]
    return np.array(values, float)


def _render_images(folds: Sequence[FoldResults]) -> Iterator[CaptionedSvg]:
    for metric in CHARTED_METRICS:
        svg = render_svg(partial(_plot_series, folds, metric), bottom_margin=0.17)
        yield CaptionedSvg(f"{FOLD_METRICS[metric][0]} by test period", svg)


def _plot_series(folds: Sequence[FoldResults], metric: str, axes: Axes) -> None:
    for model in folds[0].results.displayed_models:
        line_width = 2 if model.model == ENSEMBLE else 1
        values = 100 * _get_series(folds, model.model, metric)
        axes.plot(values, "o-", linewidth=line_width, markersize=2 + line_width, label=model.model)
    labels = [format_timestamp(fold.cuts[1]).replace(" ", "\n") for fold in folds]
    step = -(-len(labels) // MAX_FOLD_TICK_COUNT)
    axes.set_xticks(range(0, len(labels), step), labels[::step], fontsize=7.5)
    axes.set(xlabel="Start of the period", ylabel="Percent", ylim=(-2, 102), xlim=(-0.5, len(labels) - 0.5))
    axes.legend(frameon=False)
