"""The report's tables on what was evaluated and how: the overview at the top, and the provenance at the end."""

from amlbase.scoring.citations import collect_citations
from amlbase.scoring.report.metric_tables import format_model_label, format_seed_average
from amlbase.scoring.report.text import MISSING_CELL, TextTable, format_percent, format_period, format_settings
from amlbase.scoring.results import Results, to_json_dict

PERIOD_LABELS = {"train": "Training period", "validation": "Validation period", "test": "Test period"}
# The stored keys whose names are not the standard terms.
PROVENANCE_LABELS = {
    "stand_in": "demo dataset",
    "changed": "changed settings",
    "marked_cells": "truncated feature values",
    "families": "feature families",
}
SEPARATELY_SHOWN_KEYS = ("periods", "stages", "importance", "members", "notes")


def build_overview_table(results: Results) -> TextTable:
    """Return the periods with their row counts, the positive rate and the ensemble's members, where they are known."""
    provenance = results.provenance
    rows = []
    for subset, label in PERIOD_LABELS.items():
        if subset in provenance.periods:
            row_count_text = f", {provenance.rows[subset]:,} rows" if subset in provenance.rows else ""
            rows.append([label, format_period(provenance.periods[subset]) + row_count_text])
    if results.positive_rate is not None:
        text = f"{format_percent(results.positive_rate)}%"
        if test_row_count := provenance.rows.get("test"):
            text += f" ({round(results.positive_rate * test_row_count):,} of {test_row_count:,} rows)"
        rows.append(["Test positive rate", text])
    if results.sole_ensemble_member:
        rows.append(["Prediction model", format_seed_average(results.sole_ensemble_member)])
    elif results.ensemble and results.ensemble.members:
        rows.append(["Ensemble", results.ensemble.aggregation])
    return TextTable(title="Overview", header=[], rows=rows)


def build_provenance_tables(results: Results) -> list[TextTable]:
    """Return the model variants, stage timings, selection rules, provenance fields and citations. Some may be empty."""
    return [
        _build_variant_table(results),
        TextTable(
            title="Time and device",
            header=["Stage", "Device", "Seconds"],
            rows=[[timing.stage, timing.device, f"{timing.seconds:.1f}"] for timing in results.provenance.stages],
        ),
        TextTable(
            title="Threshold selection and row matching",
            header=["Model", "Threshold", "Matching"],
            rows=[
                [model.model, model.runs[0].threshold_rule, model.runs[0].matching_rule]
                for model in results.displayed_models
            ],
        ),
        _build_field_table(results),
        _build_citation_table(results),
    ]


def _build_variant_table(results: Results) -> TextTable:
    rows = []
    for title, model in results.provenance.members.items():
        cells = [model.paper_name, format_settings(model.changed), " ".join(model.departures)]
        if any(cells):
            rows.append([title, *(cell or MISSING_CELL for cell in cells)])
    header = ["Model", "Name in the literature", "Changed settings", "Deviations from the paper"]
    return TextTable(title="Model variants", header=header, rows=rows)


def _build_field_table(results: Results) -> TextTable:
    fields = {"scored_at": results.scored_at, "configurations_scored": results.configurations_scored}
    rows = [
        [
            PROVENANCE_LABELS.get(key, key.replace("_", " ")),
            format_settings(value) if isinstance(value, dict) else str(value),
        ]
        for key, value in (fields | to_json_dict(results.provenance)).items()
        if key not in SEPARATELY_SHOWN_KEYS and value not in ({}, [])
    ]
    return TextTable(title="Provenance", header=["Field", "Value"], rows=rows)


def _build_citation_table(results: Results) -> TextTable:
    citations_by_model = {
        format_model_label(model, results): results.provenance.get_model(model.model).cite
        for model in results.models
        if model.role == "member"
    }
    subjects_by_reference = collect_citations(results.dataset, citations_by_model)
    rows = [[reference, ", ".join(subjects)] for reference, subjects in subjects_by_reference.items()]
    return TextTable(title="Works to cite", header=["Reference", "Cited for"], rows=rows)
