"""The `backtest` command: train on the rows before each origin, test on the period after it, and write one report."""

import logging
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from amlbase.core.atomic import write_atomically
from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import PositiveInt
from amlbase.features.time_scale import parse_duration
from amlbase.scoring.ensemble import EnsembleMethod
from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.published import ENSEMBLE
from amlbase.scoring.report import backtest as backtest_report
from amlbase.scoring.results import Results
from amlbase.scoring.thresholds import describe_rule
from amlbase.train.commands.backtest.folds import FoldFeatures, plan_folds, prepare_fold
from amlbase.train.commands.score import write_report_files
from amlbase.train.config.model_selection import ModelSelection
from amlbase.train.config.model_specs import get_model_titles
from amlbase.train.config.paths import DEFAULT_OUTPUT_DIRECTORY, expand_user_path
from amlbase.train.config.schema import DatasetCommandConfig
from amlbase.train.config.settings import DataSettings, FitSettings
from amlbase.train.export.evaluation import evaluate_predictions
from amlbase.train.export.metadata import describe_data, describe_models
from amlbase.train.stages.dataset import PreparedDataset
from amlbase.train.stages.ensembles import FittedEnsembles, fit_ensembles
from amlbase.train.stages.features import TemporaryFeatures
from amlbase.train.stages.loading import DatasetLoader, load_raw_dataset
from amlbase.train.stages.operating_point import get_threshold_rule
from amlbase.train.stages.runs import StoredRun, compute_run_keys
from amlbase.train.stages.training import train_runs, validate_models
from amlbase.train.store.artifacts import FORMAT_VERSION

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

PREDICTIONS_FILE = "predictions.parquet"


@dataclass(frozen=True)
class BacktestConfig(DatasetCommandConfig):
    """The keys of `backtest`. Its folds replace `split` and `cuts`, and it requires `view=past`.

    Attributes:
        fold_count: The number of consecutive test periods. The models are retrained before each.
        period: The duration of each test period, such as `30d`, counted back from the last labeled row. By default
            the periods divide the later half of the labeled rows evenly.
        ensemble: `mean` averages the boosters. `weighted` combines all models, with weights fitted on validation.
        out: The report's directory. By default one under `outputs/`, named for the predictions.
    """

    data: DataSettings
    selection: ModelSelection
    fit: FitSettings
    fold_count: PositiveInt = 6
    period: str | int | None = None
    ensemble: EnsembleMethod = "mean"
    out: str | None = None

    def __post_init__(self) -> None:
        if self.data.view != "past" or self.data.cuts is not None or self.data.split not in ("auto", "time"):
            raise AmlbaseError("backtest divides the rows by time itself, so it takes no split, cuts or view=published")
        if self.period is not None:
            parse_duration(self.period, "period")


@dataclass(frozen=True, repr=False)
class BacktestResult:
    """What `backtest` returns: the report's directory, and the test results and `cuts` of each fold."""

    folder: Path
    folds: list[backtest_report.FoldResults]

    @property
    def table(self) -> "pd.DataFrame":
        """A row per fold and model, with its `cuts`, its test period and its metrics from 0 to 1."""
        return backtest_report.build_fold_frame(self.folds)

    @property
    def predictions(self) -> "pd.DataFrame":
        """A row per tested transaction, in input order, with its fold and the ensemble's probability and flag."""
        return pyarrow.parquet.read_table(self.folder / PREDICTIONS_FILE).to_pandas()

    def format_summary(self) -> str:
        return f"\n{backtest_report.format_console_summary(self.folds)}\n\nReport: {self.folder / 'report.html'}"

    def __repr__(self) -> str:
        return self.format_summary().strip()


def run_backtest(config: BacktestConfig, load_raw: DatasetLoader = load_raw_dataset) -> BacktestResult:
    """Train and score every fold with the first fold's time scale, and write the report. Runs are kept in the store."""
    validate_models(config.selection.specs, config.fit)
    raw = load_raw(config.data)
    file_rows = np.argsort(raw.ledger.transactions.time, kind="stable")
    raw = replace(raw, ledger=raw.ledger.take(file_rows))
    folds = plan_folds(raw.ledger, config.fold_count, None if config.period is None else parse_duration(config.period))
    rows = raw.ledger.transactions
    settings = config.data
    fold_results = []
    tables = []
    with tempfile.TemporaryDirectory(prefix="amlbase-") as scratch_directory:
        shared = None
        for number, fold in enumerate(folds, start=1):
            fold_name = f"Fold {number} of {len(folds)}, cuts=[{','.join(fold.cuts)}]"
            log.info(fold_name)
            try:
                dataset = prepare_fold(raw, fold, settings)
                context = dataset.training.context
                shared = shared or TemporaryFeatures(rows, context, Path(scratch_directory), hide_ties=True)
                results, prediction = _run_fold(config, dataset, FoldFeatures(dataset.training, shared))
            except AmlbaseError as error:
                raise AmlbaseError(f"{fold_name}: {error}") from error
            settings = replace(settings, time_scale=context.time_scale)
            fold_results.append(backtest_report.FoldResults(fold.cuts, results))
            tables.append(_build_prediction_table(dataset, file_rows, number, prediction))

    digest = compute_digest([fold.results.configuration for fold in fold_results])
    default_directory = DEFAULT_OUTPUT_DIRECTORY / f"{raw.name}-backtest-{digest[:8]}"
    directory = expand_user_path(config.out) if config.out else default_directory
    _write_outputs(directory, fold_results, pa.concat_tables(tables).sort_by("row"))
    return BacktestResult(directory, fold_results)


def _run_fold(config: BacktestConfig, dataset: PreparedDataset, features: FoldFeatures) -> tuple[Results, Prediction]:
    """Return the fold's test results, and its ensemble's prediction in the order of the split."""
    training = dataset.training
    specs = config.selection.specs
    titles = get_model_titles(specs, training.settings.features)
    rule = get_threshold_rule(config.fit, training)
    keys = compute_run_keys(features, specs, config.selection.selected_seeds)
    runs = train_runs(features, specs, keys, titles, config.fit)
    ensembles = fit_ensembles(training.training_labels, specs, titles, runs, config.ensemble, rule)
    predictions = list(_iterate_predictions({titles[name]: seeds for name, seeds in runs.items()}, ensembles))

    labels = dataset.raw.ledger.labels
    assert labels is not None
    test_rows = training.rows.take(training.split.test)
    ground_truth = GroundTruth(
        dataset=dataset.raw.name,
        labels=labels[training.split.order[training.split.test]],
        typologies=None,
        times=test_rows.time,
        payers=test_rows.src,
        payees=test_rows.dst,
    )
    notes = ensembles.describe_missed_targets()
    provenance = replace(describe_data(training, config.ensemble), members=describe_models(specs, titles), notes=notes)
    results = evaluate_predictions(ground_truth, predictions, provenance, training.store).results
    return replace(results, ensemble=ensembles.combined), predictions[-1][0]


def _iterate_predictions(runs: dict[str, list[StoredRun]], ensembles: FittedEnsembles) -> Iterator[list[Prediction]]:
    """Yield the seeds of each model in `runs`, which are by title, and last the ensemble."""
    ensemble = ensembles.combined
    rule = describe_rule(ensemble.rule)
    scores = {(title, run.seed): run.load_test_scores() for title, seeds in runs.items() for run in seeds}
    for title, seeds in runs.items():
        yield [
            Prediction(title, run.seed, scores[title, run.seed], run.record.validation.threshold, rule) for run in seeds
        ]
    probabilities = ensemble.combine_scores(lambda title, seed: scores[title, seed])
    yield [Prediction(ENSEMBLE, None, probabilities, ensemble.threshold, rule, role="ensemble")]


def _build_prediction_table(
    dataset: PreparedDataset, file_rows: np.ndarray, fold_number: int, prediction: Prediction
) -> pa.Table:
    rows = dataset.training.split.order[dataset.training.split.test]
    ids = dataset.raw.ledger.ids
    return pa.table(
        {
            "row": file_rows[rows],
            **({} if ids is None else {"id": ids.take(rows)}),
            "fold": np.full(len(rows), fold_number, np.int32),
            "probability": prediction.probabilities,
            "flag": prediction.flags.astype(np.int8),
        }
    )


def _write_outputs(directory: Path, folds: list[backtest_report.FoldResults], predictions: pa.Table) -> None:
    """Replace only the files of an earlier backtest."""
    signature = backtest_report.SIGNATURE
    html = backtest_report.render_html(folds)
    markdown = backtest_report.render_markdown(folds)
    write_report_files(directory, [fold.results for fold in folds], html, markdown, signature)

    def is_generated(path: Path) -> bool:
        try:
            return (pyarrow.parquet.read_schema(path).metadata or {}).get(b"about") == signature.encode()
        except pa.ArrowInvalid:
            return False

    metadata = {"about": signature, "format_version": str(FORMAT_VERSION)} | folds[0].results.provenance.delays
    with write_atomically(directory / PREDICTIONS_FILE, is_generated) as temporary_path:
        pyarrow.parquet.write_table(predictions.replace_schema_metadata(metadata), temporary_path)
