"""The caveats and warnings that a reader needs in order to interpret a report's metrics."""

from collections.abc import Iterator
from statistics import fmean

from amlbase.scoring.report.text import format_percent
from amlbase.scoring.results import Provenance, Results

MIN_VALIDATION_POSITIVES = 20  # with fewer true positives, one row changes validation F1 by percentage points
MIN_TEST_TO_VALIDATION_RATIO = 0.5  # of average precision; a lower ratio gets a warning


def list_caveats(results: Results) -> list[str]:
    """Return the sentences that apply to `results`. A first scoring of real data normally has none."""
    caveats = [
        *describe_data_caveats(results.provenance),
        *_describe_poor_generalization(results),
        *_describe_low_support(results),
        *_describe_missing_flags(results),
    ]
    if results.configurations_scored > 1:
        caveats.append(
            f"{results.configurations_scored} different configurations have been scored on this test set, including "
            "this one. Selecting among them by test metrics overestimates performance."
        )
    return caveats


def describe_delays(scoring_delay: str | None = None, label_delay: str | None = None) -> Iterator[str]:
    """Yield a sentence for each delay that is set. The values are durations such as "0s" or "7d"."""
    if scoring_delay:
        later_rows = "" if scoring_delay == "0s" else f" and of up to {scoring_delay} later"
        yield f"scoring_delay={scoring_delay}: a row's features also use the rows of its own timestamp{later_rows}."
    if label_delay:
        yield f"label_delay={label_delay}: a label is a feature that long after its row, unless it is a test label."


def describe_data_caveats(provenance: Provenance) -> Iterator[str]:
    """Yield the caveats that concern the data and the protocol, whatever the metrics."""
    if provenance.stand_in:
        yield "These results are for the demo dataset, and do not predict results on the AMLworld files."
    if provenance.view == "published":
        yield "view=published looks ahead: a row's features can depend on later rows."
    yield from describe_delays(**provenance.delays)
    if overlap_count := provenance.training_rows_after_first_test_row:
        yield f"The periods overlap: {overlap_count:,} training rows are dated after the earliest test row."
    if provenance.unmatched_pattern_rows:
        yield f"{provenance.unmatched_pattern_rows:,} pattern rows matched no transaction."
    truncated_counts = {family: count for family, count in provenance.marked_cells.items() if count}
    if truncated_counts:
        yield (
            f"{sum(truncated_counts.values()):,} values of the {' and '.join(truncated_counts)} features are marked as "
            "truncated, because the graph is too dense for an exact count within the search budget."
        )
    yield from provenance.notes


def _describe_poor_generalization(results: Results) -> Iterator[str]:
    """Name the models whose test average precision is below the positive rate, or far below validation."""
    below_positive_rate = []
    below_validation = []
    for model in results.distinct_models:
        test_value = model.mean.average_precision
        if model.role == "reference" or test_value is None:
            continue
        # A constant score equals the positive rate up to rounding.
        if results.positive_rate and test_value < results.positive_rate * (1 - 1e-9):
            below_positive_rate.append(f"{model.model} ({format_percent(test_value)}%)")
        validation_values = [value for run in model.runs if (value := run.validation_average_precision) is not None]
        if validation_values and test_value < MIN_TEST_TO_VALIDATION_RATIO * fmean(validation_values):
            below_validation.append(
                f"{model.model} ({format_percent(test_value)}% against {format_percent(fmean(validation_values))}%)"
            )
    if below_positive_rate:
        yield (
            f"Warning: test average precision is below the positive rate of {format_percent(results.positive_rate)}% "
            f"for {', '.join(below_positive_rate)}. That is no better than a random ranking."
        )
    if below_validation:
        yield (
            f"Warning: test average precision is far below validation for {', '.join(below_validation)}. "
            "Check whether the positive rate, the labeling or a column's meaning changes in the test period."
        )


def _describe_low_support(results: Results) -> Iterator[str]:
    """Name the models whose threshold flags fewer than `MIN_VALIDATION_POSITIVES` positive validation rows."""
    low_support_counts = {}
    for model in results.displayed_models:
        counts = [run.validation_hits for run in model.runs if run.validation_hits is not None]
        if model.role != "reference" and counts and min(counts) < MIN_VALIDATION_POSITIVES:
            low_support_counts[model.model] = min(counts)
    if low_support_counts:
        yield (
            f"The thresholds of {', '.join(low_support_counts)} depend on as few as {min(low_support_counts.values())} "
            "true positives in validation, so average precision is more reliable than F1."
        )


def _describe_missing_flags(results: Results) -> Iterator[str]:
    """Report runs without flags, flags that match no row, and answers that could not be parsed."""
    for model in results.displayed_models:
        empty_run_count = sum(run.flagged == 0 for run in model.runs)
        if empty_run_count and model.role != "reference":
            yield f"{model.model} flags nothing in {empty_run_count} of {len(model.runs)} runs."
        if unmatched_count := sum(run.unmatched_flags for run in model.runs):
            yield f"{unmatched_count:,} flags of {model.model} match no single test row, and count as false positives."
        if unreadable_count := sum(run.unreadable_answers or 0 for run in model.runs):
            yield f"{unreadable_count:,} answers of {model.model} could not be read, and count as not flagged."
