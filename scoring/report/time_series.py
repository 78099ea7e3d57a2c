"""The report's charts and table of performance over the test period."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.blocks import CaptionedSvg, Gallery, render_svg
from amlbase.scoring.report.text import TextTable, format_percent, format_timestamp
from amlbase.scoring.results import MetricsOverTime, Results

MAX_TICK_COUNT = 6
TIMESTAMP_PRECISION_BY_BIN_WIDTH = {"day": "day", "week": "day", "month": "month", "year": "year"}
SERIES_NOTE = (
    "Each bin is evaluated at the threshold of the full test set, and is labeled by its start. Mean over seeds. "
    "Recall and F1 are undefined in a bin without positives, and precision in a bin without flags."
)


def build_time_series_gallery(results: Results) -> Gallery | None:
    """Return charts of the primary model's metrics and of the row counts per bin, or None if times are unknown."""
    selection = _select_series(results)
    if selection is None:
        return None
    return Gallery(images=_render_images(*selection), title="Performance over time", note=SERIES_NOTE)


def build_time_series_table(results: Results) -> TextTable | None:
    """Return the values in the charts of `build_time_series_gallery`, or None if times are unknown."""
    selection = _select_series(results)
    if selection is None:
        return None
    model_name, series = selection
    rows = [
        [
            label,
            f"{series.row_counts[index]:,}",
            f"{series.positive_counts[index]:,}",
            *(format_percent(values[index]) for values in (series.precision, series.recall, series.f1)),
        ]
        for index, label in enumerate(_format_bin_labels(series))
    ]
    return TextTable(
        title=f"Performance per {series.bin_width}: {model_name} (%)",
        header=["Start", "Rows", "Positives", "Precision", "Recall", "F1"],
        rows=rows,
        note=SERIES_NOTE,
    )


def _select_series(results: Results) -> tuple[str, MetricsOverTime] | None:
    """Return the name and the series of the submitted model, else of the ensemble, else of the first model."""
    preferred_models = (
        results.headline if results.headline.role == "submitted" else None,
        results.sole_ensemble_member,
        *(model for model in results.models if model.model == ENSEMBLE),
        *results.models,
    )
    return next(((model.model, model.over_time) for model in preferred_models if model and model.over_time), None)


def _render_images(model_name: str, series: MetricsOverTime) -> Iterator[CaptionedSvg]:
    yield CaptionedSvg(f"Metrics per {series.bin_width}: {model_name}", render_svg(partial(_plot_metrics, series)))
    yield CaptionedSvg(
        f"Test rows and positives per {series.bin_width}", render_svg(partial(_plot_counts, series), left_margin=0.14)
    )


def _plot_metrics(series: MetricsOverTime, axes: Axes) -> None:
    lines = (("F1", series.f1, 2), ("Precision", series.precision, 0.9), ("Recall", series.recall, 0.9))
    for label, values, line_width in lines:
        axes.plot(100 * np.array(values, float), "o-", linewidth=line_width, markersize=2 + line_width, label=label)
    axes.set(ylabel="Percent", ylim=(-2, 114), yticks=range(0, 101, 20))  # the legend is above 100
    axes.legend(frameon=False, loc="upper left", ncols=len(lines), borderpad=0)
    _set_time_axis(series, axes)


def _plot_counts(series: MetricsOverTime, axes: Axes) -> None:
    axes.bar(range(len(series.row_counts)), series.row_counts, color="0.8")
    axes.set_ylabel("Rows (bars)")
    positive_axes = axes.twinx()
    positive_axes.plot(series.positive_counts, "o-", color="C3", markersize=3)
    positive_axes.set_ylabel("Positives (line)", color="C3")
    positive_axes.set_ylim(bottom=0)
    positive_axes.locator_params(axis="y", integer=True)
    positive_axes.spines.right.set_visible(True)
    axes.figure.subplots_adjust(right=0.88)
    _set_time_axis(series, axes)


def _set_time_axis(series: MetricsOverTime, axes: Axes) -> None:
    labels = [label.replace(" ", "\n") for label in _format_bin_labels(series)]
    step = math.ceil(len(labels) / MAX_TICK_COUNT)
    axes.set_xticks(range(0, len(labels), step), labels[::step], fontsize=7.5)
    axes.set_xlim(-0.6, len(labels) - 0.4)


def _format_bin_labels(series: MetricsOverTime) -> list[str]:
    precision = TIMESTAMP_PRECISION_BY_BIN_WIDTH.get(series.bin_width, "minute")
    return [format_timestamp(start, precision) for start in series.bin_starts]
