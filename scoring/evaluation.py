"""Evaluating a model's predictions against the test labels."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from amlbase.core.backend import count_usable_cores
from amlbase.core.serialization import convert_json
from amlbase.ledger import TYPOLOGIES, UNTYPED
from amlbase.scoring.coreset import Coreset
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.intervals import StratifiedSample, compute_bootstrap_f1_interval
from amlbase.scoring.metrics import (
    NOT_FLAGGED,
    UNTYPED_NAME,
    ConfusionCounts,
    apply_threshold,
    compute_macro_f1,
    compute_precision_recall_curve,
    compute_roc_metrics,
    compute_typology_confusion,
    count_outcomes_at_budgets,
    integrate_precision,
    mark_accounts,
)
from amlbase.scoring.over_time import compute_metrics_over_time
from amlbase.scoring.results import (
    Calibration,
    DetectionMetrics,
    Metrics,
    ModelResult,
    PrecisionRecallCurve,
    Role,
    RunResult,
    TrainingCurve,
    TypologyRecall,
    to_json_dict,
)

POSITION_MATCHING_RULE = "by index in the test set"
USER_THRESHOLD_RULE = "set by the user"
MAX_CURVE_POINT_COUNT = 120
CALIBRATION_BIN_EDGES = np.array([0.003, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])
REVIEW_BUDGET_COUNT = 5


@dataclass(frozen=True, eq=False)
class Prediction:
    """The test predictions of one run, which is one seed of one model."""

    model: str
    seed: int | None
    probabilities: np.ndarray  # one per test row, or one per coreset row if `is_coreset_only`
    threshold: float
    threshold_rule: str  # how `threshold` was selected, for the report
    typologies: np.ndarray | None = None  # predicted ids, aligned with `probabilities`
    is_coreset_only: bool = False
    is_ranked: bool = True  # False if `probabilities` only encodes flags
    matching_rule: str = POSITION_MATCHING_RULE  # how predictions were matched to test rows, for the report
    unmatched_flag_count: int = 0  # flags that identify no single test row; each is a false positive
    role: Role = "member"
    validation_true_positives: int | None = None
    unreadable_answer_count: int | None = None  # of a language model
    training_curve: TrainingCurve | None = None
    validation_average_precision: float | None = None

    @property
    def flags(self) -> np.ndarray:
        return apply_threshold(self.probabilities, self.threshold)


def evaluate_model(ground_truth: GroundTruth, predictions: Sequence[Prediction]) -> ModelResult:
    """Return the metrics of each of one model's seeds, and their mean and population standard deviation."""
    first = predictions[0]
    with ThreadPoolExecutor(count_usable_cores()) as pool:  # NumPy's sorts release the GIL
        runs = list(pool.map(partial(_evaluate_run, ground_truth, run_count=len(predictions)), predictions))
    metrics_by_run = [to_json_dict(run.figures) for run in runs]
    over_time = None
    if ground_truth.times is not None and ground_truth.labels is not None and not first.is_coreset_only:
        flags_by_seed = (prediction.flags for prediction in predictions)
        over_time = compute_metrics_over_time(ground_truth.times, ground_truth.labels, flags_by_seed)
    return ModelResult(
        model=first.model,
        mean=convert_json(_aggregate_runs(metrics_by_run, np.mean), Metrics, first.model),
        sd=convert_json(_aggregate_runs(metrics_by_run, np.std), Metrics, first.model),
        runs=runs,
        role=first.role,
        over_time=over_time,
    )


def compute_weighted_metrics(
    counts: ConfusionCounts, sample: StratifiedSample, run_count: int, unmatched_flag_count: int = 0
) -> DetectionMetrics:
    """Return the metrics of a coreset's weighted `counts`, with worst-case intervals that hold for `run_count` runs.

    `unmatched_flag_count` false positives are included in `counts` but not in `sample`, and have no sampling error.
    """
    lower, upper = sample.compute_worst_case_bounds(run_count)
    best_case = replace(counts, false_positives=float(lower) + unmatched_flag_count)
    worst_case = replace(counts, false_positives=float(upper) + unmatched_flag_count)
    return replace(
        DetectionMetrics.from_counts(counts),
        f1_lower=worst_case.f1,
        f1_upper=best_case.f1,
        precision_lower=worst_case.precision,
        precision_upper=best_case.precision,
        fp_lower=best_case.false_positives,
        fp_upper=worst_case.false_positives,
        fp_se=float(sample.variance**0.5),
    )


def compute_recall_by_typology(
    labels: np.ndarray, typologies: np.ndarray, flags: np.ndarray
) -> dict[str, TypologyRecall]:
    """Return recall by typology name, for the typologies that have a positive row, and last for untyped rows."""
    positive_typologies = typologies[labels == 1]
    positive_flags = flags[labels == 1]
    recalls = {}
    for typology, name in (*enumerate(TYPOLOGIES), (UNTYPED, UNTYPED_NAME)):
        typology_flags = positive_flags[positive_typologies == typology]
        if len(typology_flags):
            recalls[name] = TypologyRecall(rows=len(typology_flags), recall=float(typology_flags.mean()))
    return recalls


def _evaluate_run(ground_truth: GroundTruth, prediction: Prediction, run_count: int) -> RunResult:
    flags = prediction.flags
    coreset = ground_truth.coreset
    run = RunResult(
        seed=prediction.seed,
        threshold=prediction.threshold,
        threshold_rule=prediction.threshold_rule,
        matching_rule=prediction.matching_rule,
        flagged=int(flags.sum()),
        unmatched_flags=prediction.unmatched_flag_count,
        figures=Metrics(),
        validation_hits=prediction.validation_true_positives,
        unreadable_answers=prediction.unreadable_answer_count,
        training=prediction.training_curve,
        validation_average_precision=prediction.validation_average_precision,
    )
    if prediction.is_coreset_only:
        assert coreset is not None
        labels = coreset.labels
        typologies = ground_truth.coreset_typologies
        weights = coreset.weights
    else:
        assert ground_truth.labels is not None
        labels = ground_truth.labels
        typologies = ground_truth.typologies
        weights = None
        _add_full_test_metrics(run, labels, flags, ground_truth.is_in_tail)
        if ground_truth.payers is not None and ground_truth.payees is not None:
            mark = partial(mark_accounts, ground_truth.payers, ground_truth.payees)
            run.figures.by_account = DetectionMetrics.from_counts(_count_outcomes(run, mark(labels == 1), mark(flags)))
        if prediction.is_ranked and labels.any() and not labels.all():
            run.figures.roc_auc, recalls = compute_roc_metrics(labels, prediction.probabilities)
            run.figures.recall_at_fpr = {str(rate): recall for rate, recall in recalls.items()}
        if prediction.is_ranked:
            run.figures.budgets = _compute_budget_metrics(labels, prediction.probabilities)
            if prediction.role in ("ensemble", "submitted"):
                run.calibration = _compute_calibration(labels, prediction.probabilities)
    if prediction.is_ranked:
        _add_ranking_metrics(run, labels, prediction.probabilities, weights)
    if coreset is not None:
        _add_coreset_metrics(run, coreset, flags if prediction.is_coreset_only else flags[coreset.indices], run_count)
    if typologies is not None:
        run.figures.recall_by_typology = compute_recall_by_typology(labels, typologies, flags)
        if prediction.typologies is not None and (typologies != UNTYPED).any():
            _add_typology_metrics(run, compute_typology_confusion(typologies, prediction.typologies, flags))
    return run


def _count_outcomes(
    run: RunResult, labels: np.ndarray, flags: np.ndarray, weights: np.ndarray | None = None
) -> ConfusionCounts:
    """Return the confusion counts, with the unmatched flags of `run` added to the false positives."""
    counts = ConfusionCounts.from_flags(labels, flags, weights)
    return replace(counts, false_positives=counts.false_positives + run.unmatched_flags)


def _add_full_test_metrics(
    run: RunResult, labels: np.ndarray, flags: np.ndarray, is_in_tail: np.ndarray | None
) -> None:
    counts = _count_outcomes(run, labels, flags)
    lower, upper = compute_bootstrap_f1_interval(counts, len(labels))
    run.figures.full = replace(DetectionMetrics.from_counts(counts), f1_lower=lower, f1_upper=upper)
    if is_in_tail is not None:
        counts_without_tail = _count_outcomes(run, labels[~is_in_tail], flags[~is_in_tail])
        run.figures.without_tail = DetectionMetrics.from_counts(counts_without_tail)


def _add_ranking_metrics(
    run: RunResult, labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
) -> None:
    precision, recall = compute_precision_recall_curve(labels, probabilities, weights)
    run.figures.average_precision = integrate_precision(precision, recall)
    indices = np.unique(np.linspace(0, len(recall) - 1, min(MAX_CURVE_POINT_COUNT, len(recall))).astype(int))
    run.curve = PrecisionRecallCurve(
        precision=precision[indices].round(4).tolist(), recall=recall[indices].round(4).tolist()
    )


def _add_coreset_metrics(run: RunResult, coreset: Coreset, coreset_flags: np.ndarray, run_count: int) -> None:
    run.figures.ht_weighted = compute_weighted_metrics(
        counts=_count_outcomes(run, coreset.labels, coreset_flags, coreset.weights),
        sample=StratifiedSample.from_coreset(coreset, coreset_flags),
        run_count=run_count,
        unmatched_flag_count=run.unmatched_flags,
    )
    run.figures.unweighted = DetectionMetrics.from_counts(_count_outcomes(run, coreset.labels, coreset_flags))


def _add_typology_metrics(run: RunResult, confusion: np.ndarray) -> None:
    run.figures.typology_macro_f1 = compute_macro_f1(confusion)
    run.figures.conditional_typology_macro_f1 = compute_macro_f1(confusion[:, :NOT_FLAGGED])
    run.typology_confusion = confusion.tolist()


def _compute_budget_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, DetectionMetrics]:
    """Return metrics at the largest budgets among 1, 3, 10, 30, ... that are at most five times the positive count."""
    max_budget = min(len(labels), max(10, 5 * int(labels.sum())))
    candidates = [digit * 10**exponent for exponent in range(9) for digit in (1, 3)]
    budgets = [budget for budget in candidates if budget <= max_budget][-REVIEW_BUDGET_COUNT:]
    counts_by_budget = count_outcomes_at_budgets(labels, probabilities, budgets)
    return {str(budget): DetectionMetrics.from_counts(counts) for budget, counts in counts_by_budget.items()}


def _compute_calibration(labels: np.ndarray, probabilities: np.ndarray) -> Calibration:
    bin_indices = np.digitize(probabilities, CALIBRATION_BIN_EDGES)
    row_counts = np.bincount(bin_indices)
    is_nonempty = row_counts > 0
    return Calibration(
        rows=row_counts[is_nonempty].tolist(),
        predicted=(np.bincount(bin_indices, probabilities)[is_nonempty] / row_counts[is_nonempty]).tolist(),
        observed=(np.bincount(bin_indices, labels)[is_nonempty] / row_counts[is_nonempty]).tolist(),
    )


def _aggregate_runs(values: list[Any], aggregate: Callable[[list[float]], Any]) -> Any:
    """Apply `aggregate` to each number of the runs' nested dicts. A key that any run lacks is omitted."""
    if not isinstance(values[0], dict):
        return float(aggregate(values))
    common_keys = [key for key in values[0] if all(key in value for value in values)]
    return {key: _aggregate_runs([value[key] for value in values], aggregate) for key in common_keys}
