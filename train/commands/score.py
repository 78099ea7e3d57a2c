"""The `score` command: an export, or external predictions beside its baselines, against the test labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np

from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import format_json
from amlbase.core.settings import Probability
from amlbase.ledger import Ledger
from amlbase.ledger.synth import is_demo_dataset
from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.paired import compute_paired_differences
from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report.caveats import list_caveats
from amlbase.scoring.report.page import SIGNATURE, render_html, render_markdown
from amlbase.scoring.report.tables import build_console_tables
from amlbase.scoring.results import Difference, Provenance, Results, to_json_dict
from amlbase.scoring.submissions.reader import read_submissions
from amlbase.train.config.paths import DEFAULT_OUTPUT_DIRECTORY, expand_paths, expand_user_path
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings
from amlbase.train.export.contents import Export
from amlbase.train.export.evaluation import EvaluationResult, evaluate_export, evaluate_predictions
from amlbase.train.export.generated_files import write_generated_text
from amlbase.train.export.layout import RESULTS_FILE
from amlbase.train.export.manifest import reload_dataset
from amlbase.train.export.predictions import iterate_predictions
from amlbase.train.export.reader import read_exports
from amlbase.train.stages.coresets import get_test_labels, load_provided_coreset
from amlbase.train.stages.dataset import PreparedDataset, load_dataset
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset
from amlbase.train.store.artifacts import FORMAT_VERSION
from amlbase.train.store.store import Store


@dataclass(frozen=True)
class ScoreConfig(DatasetCommandConfig):
    """The dataset is read only if the export in `out` lacks what the predictions need.

    Attributes:
        out: An export, or a directory of AMLworld-Compact's release.
        predictions: A file of probabilities, flags or a language model's answers. Several are one model's seeds.
        validation: For each of `predictions`, a file of validation probabilities, which chooses its threshold.
        name: The title of the predictions in the report.
        threshold: Replaces the threshold of `predictions` or, without them, every stored threshold.
        report: The report's directory. By default the export for its own scores, and otherwise one under `outputs/`.
        coreset: Without `out`, the coreset to score on: `auto` for the released one, or a directory.
    """

    data: DataSettings
    out: str | None = None
    predictions: str | list[str] | None = None
    validation: str | list[str] | None = None
    name: str | None = None
    threshold: Probability | None = None
    report: str | None = None
    coreset: str = "auto"

    def __post_init__(self) -> None:
        if self.predictions is None and (self.out is None or self.validation is not None or self.name is not None):
            raise AmlbaseError(
                "score needs out=DIRECTORY, an export, or predictions=FILE. validation= and name= require predictions="
            )


@dataclass(frozen=True)
class ScoreReport:
    """A written report, with the results of each dataset."""

    directory: Path
    results: list[Results]

    def format_summary(self) -> str:
        lines = []
        for results in self.results:
            label = f"{results.dataset} (demo dataset)" if results.provenance.stand_in else results.dataset
            tables = [f"\n{table.to_text()}" for table in build_console_tables(results)]
            caveats = list_caveats(results)
            lines += ["", label, *tables, *(["", *caveats] if caveats else [])]
        return "\n".join([*lines, "", f"Report: {self.directory / 'report.html'}"])


def score_predictions(config: ScoreConfig, load_raw: DatasetLoader = load_raw_dataset) -> ScoreReport:
    """Score the export's models, or `config.predictions` beside them, and write the report."""
    exports = read_exports(expand_user_path(config.out)) if config.out else []
    store = Store.from_user_path(config.data.store)
    if config.predictions is None:
        results = [score_export(export, store, config.threshold) for export in exports]
    else:
        results = [_score_submission(config, _select_export(exports, config.data), store, load_raw)]

    if config.report:
        directory = expand_user_path(config.report)
    elif config.predictions is None and config.threshold is None and exports[0].manifest:
        directory = exports[0].layout.root
    else:
        digest = compute_digest([dataset_results.configuration for dataset_results in results])
        directory = DEFAULT_OUTPUT_DIRECTORY / f"score-{digest[:8]}"
    return write_report(directory, results)


def score_export(export: Export, store: Store, threshold: float | None = None) -> Results:
    """Return the test results of an export's models. `threshold` replaces their stored thresholds."""
    results = evaluate_export(export, iterate_predictions(export, threshold), store).results
    return replace(results, examples=export.examples if threshold is None else None)


def write_report(directory: Path, results: list[Results]) -> ScoreReport:
    """Write results.json, report.html and report.md, which replace only an earlier, unedited report."""
    write_report_files(directory, results, render_html(results), render_markdown(results), SIGNATURE)
    return ScoreReport(directory, results)


def write_report_files(directory: Path, results: list[Results], html: str, markdown: str, signature: str) -> None:
    """Write a report's three files, which replace only unedited ones with the same `signature`."""
    content = {"about": signature, "format_version": FORMAT_VERSION, "datasets": list(map(to_json_dict, results))}
    for file_name, text in {RESULTS_FILE: format_json(content), "report.html": html, "report.md": markdown}.items():
        write_generated_text(directory / file_name, text, signature)


def _select_export(exports: list[Export], settings: DataSettings) -> Export | None:
    if len(exports) < 2:
        return exports[0] if exports else None
    for export in exports:
        if export.layout.dataset == settings.dataset.get("name"):
            return export
    names = " and ".join(export.layout.dataset for export in exports)
    raise AmlbaseError(f"out= holds {names}. Select the predictions' dataset, as in dataset=hi_small")


def _score_submission(config: ScoreConfig, export: Export | None, store: Store, load_raw: DatasetLoader) -> Results:
    assert config.predictions is not None
    paths = expand_paths("predictions", config.predictions)
    validation_paths = [] if config.validation is None else expand_paths("validation", config.validation)
    if export and export.manifest and export.ensemble:
        get_dataset = cache(partial(reload_dataset, export.manifest, config.data))
        threshold_rule = export.ensemble.rule
    else:
        get_dataset = cache(partial(load_dataset, config.data, load_raw))
        threshold_rule = "gap"
    ground_truth = export.ground_truth if export else _build_ground_truth(get_dataset(), config.coreset)
    load_test_rows = partial(_load_test_rows, get_dataset, ground_truth)
    seeds = read_submissions(
        paths, ground_truth, load_test_rows, config.threshold, validation_paths, threshold_rule, config.name
    )
    if export:
        results = _compare_with_export(seeds, export, store)
    else:
        training = get_dataset().training
        provenance = Provenance(stand_in=is_demo_dataset(training.rows), split=training.split.method)
        results = evaluate_predictions(ground_truth, [seeds], provenance, store).results
    notes = [*results.provenance.notes, f"{seeds[0].model} was made elsewhere, so the data visible to it is not known."]
    return replace(results, provenance=replace(results.provenance, source=", ".join(map(str, paths)), notes=notes))


def _build_ground_truth(dataset: PreparedDataset, coreset_choice: str) -> GroundTruth:
    coreset = load_provided_coreset(dataset, coreset_choice)  # first, since it raises for a file without labels
    return GroundTruth.from_split(dataset.raw.name, dataset.raw.ledger, dataset.training.split, coreset)


def _load_test_rows(get_dataset: Callable[[], PreparedDataset], ground_truth: GroundTruth) -> Ledger:
    if ground_truth.labels is None or not np.array_equal(get_test_labels(get_dataset()), ground_truth.labels):
        raise AmlbaseError(
            "Flags identified by transaction fields need this test set's dataset and split, as in dataset=hi_small"
        )
    dataset = get_dataset()
    ledger = dataset.raw.ledger
    return replace(ledger, transactions=ledger.transactions.take(dataset.training.split.test_rows))


def _compare_with_export(seeds: list[Prediction], export: Export, store: Store) -> Results:
    title = seeds[0].model
    if title in (ENSEMBLE, *export.members, *export.references):
        raise AmlbaseError(f"The export already has a model named {title}. Set another name=")
    predictions = chain([seeds], iterate_predictions(export))
    evaluation = evaluate_export(export, predictions, store, keep_outcomes=not seeds[0].is_coreset_only)
    return replace(evaluation.results, leads=_compute_differences(evaluation))


def _compute_differences(evaluation: EvaluationResult) -> dict[str, Difference] | None:
    """Return the first model's metrics minus each other model's, by that model's title."""
    (_, submitted_outcomes), *others = zip(evaluation.results.models, evaluation.outcomes, strict=True)
    baseline_outcomes = {model.model: outcomes for model, outcomes in others if outcomes}
    if submitted_outcomes is None or not baseline_outcomes:
        return None
    differences = compute_paired_differences(submitted_outcomes, list(baseline_outcomes.values()))
    return {title: -difference for title, difference in zip(baseline_outcomes, differences, strict=True)}
