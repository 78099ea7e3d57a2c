"""The `compare` command: one table over any exports, sweeps and reports of `score`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import convert_json, load_json
from amlbase.scoring.report.comparison import METRICS, PAIRED_METRICS, ComparisonEntry, build_comparison_frame
from amlbase.scoring.report.comparison_files import (
    COMPARISON_FORMATTERS,
    SIGNATURE,
    build_comparison_table,
    get_comparison_cell_patterns,
)
from amlbase.scoring.results import Results
from amlbase.train.config.paths import expand_paths, expand_user_path
from amlbase.train.config.schema import CommandConfig
from amlbase.train.config.settings import DataSettings
from amlbase.train.export.evaluation import evaluate_export
from amlbase.train.export.generated_files import write_generated_csv, write_generated_text
from amlbase.train.export.layout import RESULTS_FILE, ExportLayout
from amlbase.train.export.predictions import iterate_predictions
from amlbase.train.export.reader import read_exports
from amlbase.train.store.store import Store

MAX_SEARCH_DEPTH = 2  # directory levels, enough for a directory of sweeps


@dataclass(frozen=True)
class CompareConfig(CommandConfig):
    """The keys of `compare`.

    Attributes:
        results: Exports, reports of `score`, directories that hold those, or wildcards.
        to: A .tex, .csv, .md or .html file for the table.
        baseline: The row from which every other row gets its difference, with a paired 95% interval.
        metrics: The metrics to show, from f1, precision, recall, average_precision, roc_auc, recall_at_fpr_0.0001,
            recall_at_fpr_0.001, recall_at_fpr_0.01, f1_without_tail, account_precision, account_recall, account_f1,
            typology_macro_f1 and conditional_typology_macro_f1.
        store: Where the scorings are recorded.
    """

    results: str | list[str]
    to: str | None = None
    baseline: str | None = None
    metrics: str | list[str] = field(default_factory=lambda: list(PAIRED_METRICS))
    store: str = DataSettings.store

    def __post_init__(self) -> None:
        if self.to and Path(self.to).suffix.lower() not in COMPARISON_FORMATTERS:
            raise AmlbaseError(f"to={self.to} must end in one of {', '.join(COMPARISON_FORMATTERS)}")
        if not self.metric_names or not set(self.metric_names) <= METRICS.keys():
            raise AmlbaseError(f"metrics={self.metrics} must list some of {', '.join(METRICS)}")

    @property
    def metric_names(self) -> list[str]:
        names = [self.metrics] if isinstance(self.metrics, str) else self.metrics
        return list(dict.fromkeys(name.lower() for name in names))


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """A row per model and test set, and the file that the table was written to."""

    frame: pd.DataFrame
    output_path: Path | None

    def format_summary(self) -> str:
        table = build_comparison_table(self.frame)
        path_lines = [f"Table: {self.output_path}"] if self.output_path else []
        return "\n\n".join([f"\n{table.to_text()}", table.note, *path_lines])


def compare_results(config: CompareConfig) -> ComparisonResult:
    """Score each export, read each report, and write one table of them."""
    directories: dict[Path, Path] = {}  # by resolved path, so that each counts once
    for root in expand_paths("results", config.results):
        result_directories = list(_find_result_directories(root, MAX_SEARCH_DEPTH))
        if not result_directories:
            raise AmlbaseError(f"{root} is not an export or a report of `score`, and holds none")
        directories |= {directory.resolve(): directory for directory in result_directories}
    store = Store.from_user_path(config.store)
    entries: list[ComparisonEntry] = []
    for directory in directories.values():
        if ExportLayout.find_all(directory):
            entries += _score_export_entries(directory, store, keep_outcomes=config.baseline is not None)
        else:
            entries += _read_report_entries(directory)
    frame = build_comparison_frame(entries, config.baseline, config.metric_names)
    output_path = expand_user_path(config.to) if config.to else None
    if output_path:
        _write_table(frame, output_path)
    return ComparisonResult(frame, output_path)


def _find_result_directories(directory: Path, max_depth: int) -> Iterator[Path]:
    if ExportLayout.find_all(directory) or (directory / RESULTS_FILE).is_file():
        yield directory
    elif max_depth and directory.is_dir():
        for child in sorted(directory.glob("[!.]*")):
            yield from _find_result_directories(child, max_depth - 1)


def _score_export_entries(directory: Path, store: Store, keep_outcomes: bool) -> Iterator[ComparisonEntry]:
    created_at = _read_scoring_time(directory)
    for export in read_exports(directory):
        evaluation = evaluate_export(export, iterate_predictions(export), store, keep_outcomes)
        results = evaluation.results
        for model, digest, outcomes in zip(results.models, evaluation.digests, evaluation.outcomes, strict=True):
            yield ComparisonEntry(str(directory), results, model, digest, outcomes, created_at=created_at)


def _read_scoring_time(directory: Path) -> str | None:
    """Return when an export's report was written, which labels it better than the time of this comparison."""
    if not (directory / RESULTS_FILE).is_file():
        return None
    return datetime.fromtimestamp((directory / RESULTS_FILE).stat().st_mtime, UTC).isoformat(timespec="seconds")


def _read_report_entries(directory: Path) -> Iterator[ComparisonEntry]:
    """A report holds only metrics, so its models cannot be paired."""
    path = directory / RESULTS_FILE
    for results in convert_json(load_json(path).get("datasets"), list[Results], path):
        submitted_models = [model for model in results.models if model.role == "submitted"]
        for model in submitted_models or results.models:
            yield ComparisonEntry(str(directory), results, model, results.configuration)


def _write_table(frame: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    text = COMPARISON_FORMATTERS[suffix](frame)
    if suffix == ".csv":
        write_generated_csv(path, text, get_comparison_cell_patterns)
    else:
        write_generated_text(path, text, SIGNATURE)
