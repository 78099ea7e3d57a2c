"""The report's charts of ranking quality, calibration, typologies, feature importance and training."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from amlbase.ledger import TYPOLOGIES
from amlbase.scoring.intervals import compute_wilson_intervals
from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.blocks import CaptionedSvg, estimate_left_margin, render_svg
from amlbase.scoring.report.metric_tables import format_seed_average, has_typologies
from amlbase.scoring.results import Calibration, ModelResult, Results, TrainingCurve

TOP_FEATURE_COUNT = 15
CALIBRATION_TICKS = [0, 0.01, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]


def render_charts(results: Results) -> Iterator[CaptionedSvg]:
    """Yield each chart for which `results` has the data."""
    models = results.distinct_models
    ranked_models = [model for model in models if model.runs[0].curve]
    if ranked_models:
        svg = render_svg(partial(_plot_precision_recall, ranked_models))
        yield CaptionedSvg("Precision-recall curves, one per seed", svg)
    if len(models) > 1:
        left_margin = estimate_left_margin(model.model for model in models)
        yield CaptionedSvg("F1 by seed", render_svg(partial(_plot_f1_by_seed, models), left_margin=left_margin))
    yield from _render_primary_model_charts(results)
    importance = dict(sorted(results.provenance.importance.items(), key=lambda item: item[1])[-TOP_FEATURE_COUNT:])
    if importance:
        svg = render_svg(partial(_plot_importance, importance), left_margin=estimate_left_margin(importance))
        yield CaptionedSvg("Feature importance in the boosters", svg)
    if results.headline.role != "submitted":
        for model in models:
            curves = [run.training for run in model.runs if run.training]
            if model.role == "member" and any(curve.step for curve in curves):
                svg = render_svg(partial(_plot_training_curves, curves))
                yield CaptionedSvg(f"Training: {model.model}, one line per seed", svg)


def _render_primary_model_charts(results: Results) -> Iterator[CaptionedSvg]:
    model = results.headline
    run = model.runs[0]
    name = model.model
    if name == ENSEMBLE and results.sole_ensemble_member:
        name = format_seed_average(results.sole_ensemble_member)
    if run.calibration:
        yield CaptionedSvg(f"Calibration: {name}", render_svg(partial(_plot_calibration, run.calibration)))
    if has_typologies(model):
        svg = render_svg(partial(_plot_recall_by_typology, model), left_margin=0.2)
        yield CaptionedSvg(f"Recall by typology: {name}", svg)
    if run.typology_confusion:
        plot = partial(_plot_typology_confusion, np.array(run.typology_confusion))
        svg = render_svg(plot, left_margin=0.2, bottom_margin=0.24)
        yield CaptionedSvg(f"True (rows) and predicted (columns) typology: {name}", svg)


def _plot_precision_recall(models: list[ModelResult], axes: Axes) -> None:
    for model_index, model in enumerate(models):
        style: dict[str, Any] = {"color": f"C{model_index}", "linewidth": 1.8 if len(model.runs) == 1 else 0.7}
        if model.role == "reference":
            style |= {"linestyle": ":", "linewidth": 1.2}
        for run_index, run in enumerate(model.runs):
            if run.curve:
                # Without the space, Matplotlib would omit a name that starts with an underscore from the legend.
                label = f" {model.model}" if run_index == 0 else None
                axes.plot(run.curve.recall, run.curve.precision, label=label, **style)
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.legend(frameon=False, loc="best")


def _plot_f1_by_seed(models: list[ModelResult], axes: Axes) -> None:
    for index, model in enumerate(models):
        axes.plot([100 * run.figures.detection.f1 for run in model.runs], [index] * len(model.runs), "o", alpha=0.6)
    axes.set_yticks(range(len(models)), [model.model for model in models])
    axes.set(xlabel="F1 (%)", ylim=(len(models) - 0.5, -0.5))


def _plot_calibration(calibration: Calibration, axes: Axes) -> None:
    lower, upper = compute_wilson_intervals(np.array(calibration.observed), np.array(calibration.rows))
    axes.plot([0, 1], [0, 1], color="gray", linewidth=0.8, linestyle="--", label="Perfect calibration")
    axes.vlines(calibration.predicted, lower, upper, color="C0", alpha=0.4)
    label = "Binned test rows, with 95% Wilson intervals"
    axes.plot(calibration.predicted, calibration.observed, "o-", color="C0", markersize=4, label=label)
    # Square-root scales separate the many small probabilities.
    scale_functions = (lambda values: np.sqrt(np.maximum(values, 0)), np.square)
    axes.set_xscale("function", functions=scale_functions)
    axes.set_yscale("function", functions=scale_functions)
    axes.set(xlabel="Mean probability", ylabel="Positive rate", xlim=(0, 1.03), ylim=(0, 1.03))
    axes.set(xticks=CALIBRATION_TICKS, yticks=CALIBRATION_TICKS)
    axes.legend(frameon=False, loc="upper left")


def _plot_recall_by_typology(model: ModelResult, axes: Axes) -> None:
    recalls = model.mean.recall_by_typology or {}
    axes.barh(list(recalls), [100 * typology.recall for typology in recalls.values()])
    axes.set(xlabel="Recall (%)", xlim=(0, 100), ylim=(len(recalls) - 0.5, -0.5))


def _plot_typology_confusion(confusion: np.ndarray, axes: Axes) -> None:
    row_fractions = confusion / np.maximum(confusion.sum(axis=1, keepdims=True), 1)
    axes.pcolormesh(row_fractions, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*confusion.nonzero(), strict=True):
        color = "white" if row_fractions[row, column] > 0.55 else "black"
        axes.text(column + 0.5, row + 0.5, str(confusion[row, column]), ha="center", va="center", color=color)
    axes.set_xticks(np.arange(confusion.shape[1]) + 0.5, [*TYPOLOGIES, "not flagged"], rotation=40, ha="right")
    axes.set_yticks(np.arange(len(confusion)) + 0.5, TYPOLOGIES)
    axes.invert_yaxis()


def _plot_importance(importance: dict[str, float], axes: Axes) -> None:
    axes.barh(list(importance), [100 * fraction for fraction in importance.values()])
    axes.set(xlabel="Fraction of the total split gain (%)")


def _plot_training_curves(curves: list[TrainingCurve], loss_axes: Axes) -> None:
    validation_axes = loss_axes.twinx()
    validation_axes.spines.right.set_visible(True)
    loss_axes.figure.subplots_adjust(right=0.87)
    for curve in curves:
        _plot_available_points(curve.step, curve.loss, "C0", loss_axes)
        _plot_available_points(curve.step, curve.validation, "C1", validation_axes)
    loss_axes.set_ylabel("Training loss", color="C0")
    validation_axes.set_ylabel(f"Validation {curves[0].metric}", color="C1")
    loss_axes.set(xlabel="Round or epoch")
    loss_axes.locator_params(axis="x", integer=True)


def _plot_available_points(steps: list[int], values: list[float | None], color: str, axes: Axes) -> None:
    """Draw one connected line through the values that are not None."""
    value_array = np.array(values, float)
    is_available = np.isfinite(value_array)
    axes.plot(np.array(steps)[is_available], value_array[is_available], color=color, linewidth=0.9)
