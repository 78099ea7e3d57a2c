"""Rendering the DataFrame of `compare` as a table with one row per model and one span of columns per test set."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from amlbase.scoring.csv_escaping import BOOLEAN_CELL, NUMBER_CELL, TEXT_CELL, format_csv
from amlbase.scoring.report.blocks import (
    CaptionedSvg,
    Gallery,
    PageSection,
    estimate_left_margin,
    render_page,
    render_svg,
)
from amlbase.scoring.report.comparison import (
    METRICS,
    METRICS_ATTRIBUTE,
    PAIRED_METRICS,
    TEST_PERIODS_ATTRIBUTE,
    format_test_set_name,
)
from amlbase.scoring.report.latex import format_latex_table
from amlbase.scoring.report.text import MISSING_CELL, ColumnSpan, TextTable, format_interval, format_percent

SIGNATURE = "Written by amlbase compare"  # identifies files that a rerun may replace
MAX_TICK_LABEL_LENGTH = 45
COMPARISON_CHART_WIDTH_INCHES = 6
CHART_ROW_HEIGHT = 0.56  # of the distance between two models
ROW_KEY_COLUMNS = ["model", "settings"]
# The columns of each test set in a CSV file, with the pattern of their cells.
REQUIRED_CSV_COLUMNS = {
    **dict.fromkeys(("seeds", "precision", "recall"), NUMBER_CELL),
    **{metric + suffix: NUMBER_CELL for metric in PAIRED_METRICS for suffix in ("", "_sd")},
    **dict.fromkeys(("stand_in", "on_coreset"), BOOLEAN_CELL),
    "view": "(past|published)?",
}
CSV_COLUMNS = {
    **REQUIRED_CSV_COLUMNS,
    **{metric + suffix: NUMBER_CELL for metric in METRICS for suffix in ("", "_sd")},
    **{metric + suffix: NUMBER_CELL for metric in PAIRED_METRICS for suffix in ("_difference", "_lower", "_upper")},
    "is_baseline": BOOLEAN_CELL,
    "published_f1": TEXT_CELL,
}


def build_comparison_table(frame: pd.DataFrame) -> TextTable:
    """Return the result of `build_comparison_frame` in percent, with the best value of each metric in bold."""
    row_keys = list(dict.fromkeys(zip(frame.model, frame.settings, strict=True)))
    has_settings = frame.settings.any()
    header = ["Model", "Settings"] if has_settings else ["Model"]
    rows = [[model, settings or MISSING_CELL] if has_settings else [model] for model, settings in row_keys]
    spans = [ColumnSpan("", len(header))]
    bold_cells = set()
    metrics = frame.attrs[METRICS_ATTRIBUTE]
    for name, test_set in _split_by_test_set(frame):
        has_published = "published_f1" in test_set and test_set.published_f1.notna().any()
        cells_by_key = {
            (record["model"], record["settings"]): _format_cells(record, metrics, has_published)
            for record in test_set.to_dict("records")
        }
        headings = list(next(iter(cells_by_key.values())))
        for key, row in zip(row_keys, rows, strict=True):
            row.extend(cells_by_key.get(key, {}).get(heading, MISSING_CELL) for heading in headings)
        for metric in metrics:
            column_index = len(header) + headings.index(METRICS[metric].heading)
            bold_cells |= {(row_keys.index(key), column_index) for key in _find_best_rows(test_set, metric)}
        header += headings
        spans.append(ColumnSpan(_append_test_period(name, frame), len(headings)))
    return TextTable(
        title="Test metrics (%)",
        header=header,
        rows=rows,
        note=_format_note(frame),
        spans=spans,
        bold_cells=bold_cells,
    )


def format_comparison_latex(frame: pd.DataFrame) -> str:
    """Return a table environment that needs the booktabs package."""
    comment = rf"% {SIGNATURE}. It needs \usepackage{{booktabs}}."
    return f"{comment}\n{format_latex_table(build_comparison_table(frame))}"


def format_comparison_markdown(frame: pd.DataFrame) -> str:
    """Return the table as a Markdown document."""
    return f"<!-- {SIGNATURE} -->\n\n{build_comparison_table(frame).to_markdown()}\n"


def format_comparison_html(frame: pd.DataFrame) -> str:
    """Return a self-contained page with the table and one chart per test set."""
    charts = [
        CaptionedSvg(f"{_append_test_period(name, frame)}: mean ± SD over seeds", _render_chart(test_set))
        for name, test_set in _split_by_test_set(frame)
    ]
    return render_page([PageSection("Comparison", [build_comparison_table(frame), Gallery(charts)])], SIGNATURE)


def format_comparison_csv(frame: pd.DataFrame) -> str:
    """Return unrounded metrics from 0 to 1, in columns with names such as "HI-Small, split=time: f1"."""
    column_blocks = [
        test_set.set_index(ROW_KEY_COLUMNS).drop(columns=["dataset", "split", "source"]).add_prefix(f"{name}: ")
        for name, test_set in _split_by_test_set(frame)
    ]
    return format_csv(pd.concat(column_blocks, axis=1, sort=False).reset_index())


COMPARISON_FORMATTERS = {
    ".tex": format_comparison_latex,
    ".csv": format_comparison_csv,
    ".md": format_comparison_markdown,
    ".html": format_comparison_html,
}


def get_comparison_cell_patterns(header: list[str]) -> list[str] | None:
    """Return a regular expression per column if `format_comparison_csv` can write `header`, and otherwise None."""
    key_count = len(ROW_KEY_COLUMNS)
    matches = [re.fullmatch(r"(?s)(.+): ([\w.]+)", heading) for heading in header[key_count:]]
    columns = [match.groups() for match in matches if match]
    if header[:key_count] != ROW_KEY_COLUMNS or not matches or not all(matches):
        return None
    required_columns = {(test_set, name) for test_set, _ in columns for name in REQUIRED_CSV_COLUMNS}
    if not required_columns <= set(columns) or any(name not in CSV_COLUMNS for _, name in columns):
        return None
    return [TEXT_CELL] * key_count + [CSV_COLUMNS[name] for _, name in columns]


def _split_by_test_set(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    for (dataset, split), rows in frame.groupby(["dataset", "split"], sort=False):
        rows.attrs = frame.attrs
        yield format_test_set_name(str(dataset), str(split)), rows


def _append_test_period(test_set_name: str, frame: pd.DataFrame) -> str:
    period = frame.attrs.get(TEST_PERIODS_ATTRIBUTE, {}).get(test_set_name)
    return f"{test_set_name}, {period}" if period else test_set_name


def _format_cells(record: dict[str, Any], metrics: list[str], has_published: bool) -> dict[str, str]:
    """Return the cells of one row of the frame, by heading."""
    cells = {METRICS[metric].heading: _format_mean(record, metric) for metric in metrics}
    if "is_baseline" in record:
        paired_metrics = [metric for metric in metrics if metric in PAIRED_METRICS]
        cells |= {f"Δ{METRICS[metric].heading}": _format_difference(record, metric) for metric in paired_metrics}
    if has_published:
        cells["Published F1"] = record["published_f1"] if pd.notna(record["published_f1"]) else MISSING_CELL
    return cells


def _format_mean(record: dict[str, Any], metric: str) -> str:
    if pd.isna(record[metric]):
        return MISSING_CELL
    return format_percent(record[metric], record[f"{metric}_sd"] if record["seeds"] > 1 else None)


def _format_difference(record: dict[str, Any], metric: str) -> str:
    if pd.isna(record.get(f"{metric}_difference")):
        return "baseline" if record["is_baseline"] else MISSING_CELL
    return format_interval(record[f"{metric}_difference"], record[f"{metric}_lower"], record[f"{metric}_upper"])


def _find_best_rows(test_set: pd.DataFrame, metric: str) -> list[tuple[str, str]]:
    """Return the keys of the rows with the highest printed value, so that values that look equal are all bold."""
    printed_values = test_set[metric].astype(float).map(format_percent, na_action="ignore").astype(float)
    best_rows = test_set[printed_values == printed_values.max()]
    return list(zip(best_rows.model, best_rows.settings, strict=True))


def _format_note(frame: pd.DataFrame) -> str:
    sentences = ["Mean ± SD over seeds. AP is average precision."]
    if "is_baseline" in frame:
        sentences.append("Δ is the difference from the baseline, with a paired 95% interval over test rows and seeds.")
        if (frame.seeds == 1).any():
            sentences.append("For a single seed or an ensemble, the interval covers only the variance over rows.")
    if frame.on_coreset.any():
        sentences.append(f"Estimated on the coreset: {', '.join(frame.model[frame.on_coreset].unique())}.")
    has_look_ahead = frame.view == "published"
    if has_look_ahead.any():
        sentences.append(f"{'All' if has_look_ahead.all() else 'Some'} rows use view=published, which looks ahead.")
    if frame.stand_in.any():
        demo_names = ", ".join(frame.dataset[frame.stand_in].unique())
        sentences.append(f"Results on the demo dataset ({demo_names}) do not predict results on the AMLworld files.")
    return " ".join(sentences)


def _render_chart(test_set: pd.DataFrame) -> bytes:
    labels = [
        label if len(label) <= MAX_TICK_LABEL_LENGTH else f"{label[:MAX_TICK_LABEL_LENGTH]}…"
        for label in (test_set.model + " " + test_set.settings).str.strip()
    ]
    height_inches = 1.2 + 0.32 * len(test_set)
    return render_svg(
        partial(_plot_metrics, test_set, labels),
        size_inches=(COMPARISON_CHART_WIDTH_INCHES, height_inches),
        left_margin=estimate_left_margin(labels, COMPARISON_CHART_WIDTH_INCHES),
        bottom_margin=0.8 / height_inches,
    )


def _plot_metrics(test_set: pd.DataFrame, labels: list[str], axes: Axes) -> None:
    metrics = test_set.attrs[METRICS_ATTRIBUTE]
    for metric_index, metric in enumerate(metrics):
        offset = CHART_ROW_HEIGHT * ((metric_index + 0.5) / len(metrics) - 0.5)
        axes.errorbar(
            x=100 * test_set[metric].astype(float),
            y=[index + offset for index in range(len(test_set))],
            xerr=100 * test_set[f"{metric}_sd"].astype(float),
            fmt="o",
            markersize=4,
            capsize=2,
            label=METRICS[metric].heading,
        )
    axes.set_yticks(range(len(test_set)), labels)
    axes.set(xlabel="Percent", ylim=(len(test_set) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    axes.figure.legend(frameon=False, loc="lower right", ncols=2)
