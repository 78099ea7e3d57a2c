"""The `sampling` command: how well each coreset design estimates the metrics of a held-out model."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import pandas as pd

from amlbase.scoring.csv_escaping import NUMBER_CELL, TEXT_CELL, format_csv
from amlbase.scoring.report.caveats import list_caveats
from amlbase.scoring.sampling.designs import DEFAULT_DRAW_COUNT
from amlbase.scoring.sampling.study import SIGNATURE, build_study_table, render_study_page, run_sampling_study
from amlbase.train.config.paths import expand_user_path
from amlbase.train.config.schema import CommandConfig
from amlbase.train.config.settings import DataSettings
from amlbase.train.export.evaluation import evaluate_export
from amlbase.train.export.generated_files import write_generated_csv, write_generated_text
from amlbase.train.export.predictions import iterate_predictions, load_member_predictions
from amlbase.train.export.reader import read_exports
from amlbase.train.store.store import Store

LEGACY_COLUMNS = ["likely_coverage95", "likely_width95"]  # the last two of a summary.csv that a released version wrote


@dataclass(frozen=True)
class SamplingConfig(CommandConfig):
    """The keys of `sampling`.

    Attributes:
        out: An export, or a directory of AMLworld-Compact's release.
        draws: The number of coresets drawn for each design and budget.
        report: Where each dataset gets a directory with summary.csv and report.html. By default `out/sampling`.
        store: Where the scoring is recorded.
    """

    out: str
    draws: Annotated[int, msgspec.Meta(ge=2, le=20_000)] = DEFAULT_DRAW_COUNT
    report: str | None = None
    store: str = DataSettings.store


@dataclass(frozen=True, eq=False)
class SamplingResult:
    """Each dataset's study, by its output directory."""

    studies: dict[Path, pd.DataFrame]

    def format_summary(self) -> str:
        """Show the smallest budget, which is that of an export's coreset."""
        return "\n".join(
            f"\n{build_study_table(study[study.multiplier == study.multiplier.min()]).to_text()}\n\n"
            f"All budgets, with a plot: {directory / 'report.html'}"
            for directory, study in self.studies.items()
        )


def study_coreset_designs(config: SamplingConfig) -> SamplingResult:
    """Run the study on each dataset of the export, and write its summary and report."""
    export_directory = expand_user_path(config.out)
    root = expand_user_path(config.report) if config.report else export_directory / "sampling"
    studies = {}
    for export in read_exports(export_directory):
        dataset = export.layout.dataset
        directory = root / dataset
        study = run_sampling_study(export.ground_truth, load_member_predictions(export.members), config.draws)
        # The study shows test metrics, so it is recorded as a scoring of the export.
        results = evaluate_export(export, iterate_predictions(export), Store.from_user_path(config.store)).results
        write_generated_csv(directory / "summary.csv", format_csv(study), partial(_get_cell_patterns, study))
        page = render_study_page(study, dataset, list_caveats(results))
        write_generated_text(directory / "report.html", page, SIGNATURE)
        studies[directory] = study
    return SamplingResult(studies)


def _get_cell_patterns(study: pd.DataFrame, header: list[str]) -> list[str] | None:
    if header not in ([*study.columns], [*study.columns, *LEGACY_COLUMNS]):
        return None
    text_columns = study.select_dtypes(exclude="number").columns
    return [TEXT_CELL if name in text_columns else NUMBER_CELL for name in header]
