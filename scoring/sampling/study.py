"""The sampling study: how accurately each design estimates the metrics of a model that did not influence the draw."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from amlbase.core.errors import AmlbaseError
from amlbase.scoring.ensemble import average_probabilities
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.intervals import StratifiedSample
from amlbase.scoring.metrics import compute_f1, compute_precision
from amlbase.scoring.report.blocks import CaptionedSvg, Gallery, NoteList, PageSection, render_page, render_svg
from amlbase.scoring.report.text import TextTable, format_percent
from amlbase.scoring.sampling.designs import (
    BUDGET_MULTIPLIERS,
    DEFAULT_DRAW_COUNT,
    PredictionsByModel,
    SamplingDesign,
    SeedAverage,
    build_difficulty_design,
    build_hard_negative_design,
    build_ranked_design,
    build_uniform_design,
    compute_sampling_weights,
)

SIGNATURE = "Written by amlbase sampling"  # identifies files that a rerun may replace


def run_sampling_study(
    ground_truth: GroundTruth, predictions_by_model: PredictionsByModel, draw_count: int = DEFAULT_DRAW_COUNT
) -> pd.DataFrame:
    """Hold out each model in turn, and evaluate it on `draw_count` coresets that are designed from the others.

    Return one row per held-out model, budget, sampler and metric, with the columns of summary.csv. Raise AmlbaseError
    if fewer than two models have predictions for the full test set.
    """
    if len(predictions_by_model) < 2 or ground_truth.labels is None:
        raise AmlbaseError(
            "The sampling study holds out one model at a time, so it needs full test predictions of two or more models"
        )
    is_negative = ground_truth.labels == 0
    positive_count = int(ground_truth.labels.sum())
    averages = {name: SeedAverage.from_predictions(predictions) for name, predictions in predictions_by_model.items()}
    rng = np.random.default_rng(0)
    rows = []
    for held_out, predictions in predictions_by_model.items():
        flags = np.stack([prediction.flags for prediction in predictions])
        negative_flags = flags[:, is_negative]
        true_positives = flags[:, ~is_negative].sum(axis=1)
        false_positives = negative_flags.sum(axis=1)
        other_models = [average for name, average in averages.items() if name != held_out]
        for multiplier, sampler, design in _build_designs(ground_truth, other_models):
            sample = _simulate_draws(design, negative_flags, draw_count, rng)
            keys = {"held_out": held_out, "multiplier": multiplier, "budget": design.quotas.sum(), "sampler": sampler}
            rows += [keys | row for row in _summarize_errors(sample, true_positives, false_positives, positive_count)]
    return pd.DataFrame(rows)


def build_study_table(study: pd.DataFrame) -> TextTable:
    """Return the F1 rows of a result of `run_sampling_study`, in percent."""
    rows = [
        [
            row["held_out"],
            f"{row['budget']:,}",
            row["sampler"],
            *(format_percent(row[column], min_decimals=2) for column in ("truth", "rmse", "mean_width95")),
            format_percent(row["coverage95"]),
        ]
        for row in study[study.metric == "f1"].to_dict("records")
    ]
    return TextTable(
        title="F1 estimated on coresets designed from the other models (%)",
        header=["Held out", "Licit rows", "Sampler", "F1", "RMSE", "Worst-case width", "Worst-case coverage"],
        rows=rows,
        note="hard_terciles_ht is AMLworld-Compact's design. New exports use ranked_ht.",
    )


def render_study_page(study: pd.DataFrame, dataset: str, notes: list[str]) -> str:
    """Return an HTML page with `notes`, a chart per held-out model and the table of `study`."""
    charts = [
        CaptionedSvg(f"{name}, held out", render_svg(partial(_plot_rmse, rows)))
        for name, rows in study[study.metric == "f1"].groupby("held_out", sort=False)
    ]
    section = PageSection(f"{dataset}: sampling study", [NoteList(notes), Gallery(charts), build_study_table(study)])
    return render_page([section], SIGNATURE)


def _build_designs(
    ground_truth: GroundTruth, models: Sequence[SeedAverage]
) -> Iterator[tuple[int, str, SamplingDesign]]:
    """Yield the budget multiplier, the sampler's name and its design. The first three names are AMLworld-Compact's."""
    assert ground_truth.labels is not None
    negative_scores = average_probabilities(model.probabilities for model in models)[ground_truth.labels == 0]
    threshold = float(np.mean([model.threshold for model in models]))
    sampling_weights = compute_sampling_weights(ground_truth, models)
    for multiplier in BUDGET_MULTIPLIERS:
        budget = multiplier * int(ground_truth.labels.sum())
        yield multiplier, "uniform_ht", build_uniform_design(len(negative_scores), budget)
        yield multiplier, "difficulty_ht", build_difficulty_design(negative_scores, budget)
        yield multiplier, "hard_terciles_ht", build_hard_negative_design(negative_scores, threshold, budget)
        yield multiplier, "ranked_ht", build_ranked_design(sampling_weights, budget)


def _simulate_draws(
    design: SamplingDesign, negative_flags: np.ndarray, draw_count: int, rng: np.random.Generator
) -> StratifiedSample:
    """Return a sample whose flagged counts have shape (draw_count, seed_count, stratum_count).

    `negative_flags` has shape (seed_count, negative_count). Rows that the same seeds flag are exchangeable, so it
    suffices to draw the number of rows with each flag pattern.
    """
    flagged_rows = np.flatnonzero(negative_flags.any(axis=0))
    flag_patterns, pattern_indices = np.unique(negative_flags[:, flagged_rows].T, axis=0, return_inverse=True)
    stratum_sizes = design.stratum_sizes
    flagged_counts = []
    for stratum, (size, quota) in enumerate(zip(stratum_sizes, design.quotas, strict=True)):
        is_in_stratum = design.strata[flagged_rows] == stratum
        pattern_counts = np.bincount(pattern_indices[is_in_stratum], minlength=len(flag_patterns))
        unflagged_count = size - pattern_counts.sum()
        drawn_counts = rng.multivariate_hypergeometric(np.append(pattern_counts, unflagged_count), quota, draw_count)
        flagged_counts.append(drawn_counts[:, :-1] @ flag_patterns)
    return StratifiedSample(
        population_sizes=stratum_sizes, sample_sizes=design.quotas, flagged_counts=np.stack(flagged_counts, axis=-1)
    )


def _summarize_errors(
    sample: StratifiedSample, true_positives: np.ndarray, false_positives: np.ndarray, positive_count: int
) -> Iterator[dict[str, Any]]:
    """Yield the error statistics of each metric's mean over seeds. Both arrays hold exact counts, one per seed.

    Recall is omitted: it is exact, because a coreset holds every positive row.
    """
    metric_functions = {
        "fp": lambda counts: counts,
        "precision": lambda counts: compute_precision(true_positives, counts),
        "f1": lambda counts: compute_f1(true_positives, counts, positive_count - true_positives),
    }
    bounds = sample.compute_worst_case_bounds(run_count=len(true_positives))
    for metric, compute_metric in metric_functions.items():
        true_value = compute_metric(false_positives).mean()
        estimates = compute_metric(sample.estimate).mean(axis=1)
        errors = estimates - true_value
        lower, upper = np.sort([compute_metric(bound).mean(axis=1) for bound in bounds], axis=0)
        yield {
            "metric": metric,
            "truth": true_value,
            "mean_estimate": estimates.mean(),
            "signed_bias": errors.mean(),
            "mae": np.abs(errors).mean(),
            "rmse": np.sqrt((errors**2).mean()),
            "sd": estimates.std(ddof=1),
            "coverage95": ((lower <= true_value) & (true_value <= upper)).mean(),
            "mean_width95": (upper - lower).mean(),
        }


def _plot_rmse(rows: pd.DataFrame, axes: Axes) -> None:
    for sampler, points in rows.groupby("sampler", sort=False):
        axes.plot(points.budget, 100 * points.rmse, "o-", label=sampler)
    axes.set(xlabel="Licit rows in the coreset", ylabel="RMSE of F1 (percentage points)", ylim=(0, None))
    axes.legend(frameon=False)
