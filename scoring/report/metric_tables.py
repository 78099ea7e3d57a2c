"""The report's tables of test metrics, with one row per model. A table has no rows if no model has its metrics."""

from collections.abc import Callable, Mapping

from amlbase.scoring.metrics import FALSE_POSITIVE_RATES, UNTYPED_NAME
from amlbase.scoring.report.text import MISSING_CELL, TextTable, format_interval, format_percent
from amlbase.scoring.results import DetectionMetrics, Interval, ModelResult, Results

CellFormatter = Callable[[ModelResult], str]


def build_primary_tables(results: Results) -> list[TextTable]:
    """Return the tables that precede the charts."""
    return [
        build_full_test_table(results),
        build_difference_table(results),
        _build_budget_table(results),
        _build_ranking_table(results),
        _build_account_table(results),
    ]


def build_secondary_tables(results: Results) -> list[TextTable]:
    """Return the tables that follow the charts."""
    return [
        _build_typology_table(results),
        _build_typology_recall_table(results),
        build_coreset_table(results),
        _build_run_table(results),
    ]


def build_full_test_table(results: Results) -> TextTable:
    """Return the metrics over all test rows, beside the published F1 where that is comparable."""
    columns = _create_detection_columns("full") | {"Average precision": _create_metric_column("average_precision")}
    notes = ["Mean ± SD over seeds."]
    if results.has_tail:
        columns["F1 without the tail"] = _create_metric_column("without_tail", "f1")
        notes.append("The tail is the last days of the file, which have few rows and a high positive rate.")
    columns["F1, 95% bootstrap"] = lambda model: _format_f1_bounds(model.mean.full)
    if results.published:
        columns["Published F1"] = lambda model: results.published.get(model.model, MISSING_CELL)
    if any(model.role == "reference" for model in results.models):
        notes.append("Reference rows are small models without graph features, and are not part of the ensemble.")
    return _build_model_table(results, "Full test (%)", columns, " ".join(notes))


def build_difference_table(results: Results) -> TextTable:
    """Return the submitted model's paired difference from each baseline."""
    displayed_names = {model.model for model in results.displayed_models}
    return TextTable(
        title="Submitted model minus each baseline",
        header=["Baseline", "F1", "Average precision"],
        rows=[
            [name, _format_difference(difference.f1), _format_difference(difference.average_precision)]
            for name, difference in (results.leads or {}).items()
            if name in displayed_names
        ],
        note="In percentage points, with paired 95% intervals over test rows and seeds.",
    )


def build_coreset_table(results: Results) -> TextTable:
    """Return the coreset's weighted estimates and its unweighted metrics."""
    columns = _create_detection_columns("ht_weighted") | {
        "Unweighted precision": _create_metric_column("unweighted", "precision"),
        "Unweighted F1": _create_metric_column("unweighted", "f1"),
        "F1, 95% worst case": lambda model: _format_f1_bounds(model.mean.ht_weighted),
    }
    note = (
        "The coreset holds every positive test row and a sample of the negatives, with Horvitz-Thompson (HT) weights. "
        "The interval is valid for any distribution of false positives among the unsampled rows."
    )
    return _build_model_table(results, "Coreset, HT-weighted (%)", columns, note)


def format_model_label(model: ModelResult, results: Results) -> str:
    """Return the model's name, followed by "(reference)" or by its name in the literature if that differs."""
    if model.role == "reference":
        return f"{model.model} (reference)"
    paper_name = results.provenance.get_model(model.model).paper_name
    if paper_name and not model.model.startswith(paper_name):
        return f"{model.model} ({paper_name})"
    return model.model


def format_seed_average(model: ModelResult) -> str:
    """Return the name under which the report shows an ensemble whose only member is `model`."""
    return model.model if len(model.runs) == 1 else f"{model.model}, mean probability of {len(model.runs)} seeds"


def has_typologies(model: ModelResult) -> bool:
    """Return whether any positive row that `model` was evaluated on has a typology."""
    return bool((model.mean.recall_by_typology or {}).keys() - {UNTYPED_NAME})


def _build_budget_table(results: Results) -> TextTable:
    budgets = next((model.mean.budgets for model in results.models if model.mean.budgets), {})
    rows = []
    for model in results.distinct_models:
        if model.mean.budgets:
            metrics_by_budget = [model.mean.budgets[budget] for budget in budgets]
            cells = [
                f"{format_percent(metrics.precision)} / {format_percent(metrics.recall)}"
                for metrics in metrics_by_budget
            ]
            rows.append([format_model_label(model, results), *cells])
    return TextTable(
        title="At a review budget (%)",
        header=["Model", *(f"Top {int(budget):,}" for budget in budgets)],
        rows=rows,
        note="Precision / recall if that number of top-scored test rows is reviewed. Mean over seeds.",
    )


def _build_ranking_table(results: Results) -> TextTable:
    columns = {"ROC-AUC": _create_metric_column("roc_auc")} | {
        f"Recall at {100 * rate:g}% FPR": _create_metric_column("recall_at_fpr", str(rate))
        for rate in FALSE_POSITIVE_RATES
    }
    note = "The false-positive rate (FPR) is the fraction of the negative test rows that is flagged."
    return _build_model_table(results, "At a false-positive rate (%)", columns, note)


def _build_account_table(results: Results) -> TextTable:
    note = (
        "An account is positive if it pays or receives a positive test row, and flagged if it does so in a flagged one."
    )
    return _build_model_table(results, "Per account (%)", _create_detection_columns("by_account"), note)


def _build_typology_table(results: Results) -> TextTable:
    columns = {
        "Macro-F1": _create_metric_column("typology_macro_f1"),
        "Conditional macro-F1": _create_metric_column("conditional_typology_macro_f1"),
    }
    note = "Macro-F1 counts a false negative as misclassified, as the dataset card does. Conditional macro-F1 omits it."
    return _build_model_table(results, "Typology (%)", columns, note)


def _build_typology_recall_table(results: Results) -> TextTable:
    recalls = results.headline.mean.recall_by_typology if has_typologies(results.headline) else None
    columns = {
        f"{typology} ({recall.rows:,.0f})": _create_metric_column("recall_by_typology", typology, "recall")
        for typology, recall in (recalls or {}).items()
    }
    note = "The number of positive test rows is in parentheses."
    return _build_model_table(results, "Recall by typology (%)", columns, note)


def _build_run_table(results: Results) -> TextTable:
    rows = [
        [
            model.model,
            MISSING_CELL if run.seed is None else str(run.seed),
            f"{run.threshold:.3g}",
            f"{run.flagged:,}",
            format_percent(run.figures.detection.f1),
        ]
        for model in results.displayed_models
        for run in model.runs
    ]
    return TextTable(title="Runs", header=["Model", "Seed", "Threshold", "Flagged rows", "F1 (%)"], rows=rows)


def _build_model_table(results: Results, title: str, columns: Mapping[str, CellFormatter], note: str) -> TextTable:
    """Return a table with a row for each displayed model that has a value in the first of `columns`."""
    rows = []
    for model in results.displayed_models:
        cells = [format_cell(model) for format_cell in columns.values()]
        if cells and cells[0] != MISSING_CELL:
            rows.append([format_model_label(model, results), *cells])
    return TextTable(title=title, header=["Model", *columns], rows=rows, note=note)


def _create_detection_columns(field: str) -> dict[str, CellFormatter]:
    return {heading: _create_metric_column(field, heading.lower()) for heading in ("Precision", "Recall", "F1")}


def _create_metric_column(*path: str) -> CellFormatter:
    """Return a formatter for the mean of the metric at `path`, with its SD if the model has several seeds."""
    return lambda model: format_percent(
        model.mean.get_value(*path), model.sd.get_value(*path) if len(model.runs) > 1 else None
    )


def _format_f1_bounds(metrics: DetectionMetrics | None) -> str:
    return f"{format_percent(metrics.f1_lower)} to {format_percent(metrics.f1_upper)}" if metrics else MISSING_CELL


def _format_difference(interval: Interval | None) -> str:
    return format_interval(interval.estimate, interval.lower, interval.upper) if interval else MISSING_CELL
