"""Determining the threshold for submitted probabilities: the user's value, or one selected on validation scores."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import load_probabilities
from amlbase.ledger import TrainingLabels
from amlbase.scoring.evaluation import USER_THRESHOLD_RULE, Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.submissions.matching import NO_MATCH, find_indices, scatter_values, validate_matches
from amlbase.scoring.submissions.table import PredictionTable
from amlbase.scoring.thresholds import describe_rule, evaluate_validation


@dataclass(frozen=True)
class ThresholdSource:
    """The user's options for one file's threshold. At most one of `threshold` and `validation_path` is set."""

    threshold: float | None
    validation_path: Path | None
    rule: str  # the rule of `evaluate_validation`

    @property
    def is_specified(self) -> bool:
        return self.threshold is not None or self.validation_path is not None

    def build_prediction(
        self, path: Path, probabilities: np.ndarray, ground_truth: GroundTruth, has_validation_rows: bool = False
    ) -> Prediction:
        """Return the `probabilities` that were read from `path`, with their threshold.

        If `has_validation_rows` is set, `path` itself is the default source of validation scores. Raise AmlbaseError
        if there is neither a threshold nor such a source.
        """
        if self.threshold is not None:
            return Prediction(
                model=path.name,
                seed=None,
                probabilities=probabilities,
                threshold=self.threshold,
                threshold_rule=USER_THRESHOLD_RULE,
            )
        validation_path = self.validation_path or (path if has_validation_rows else None)
        if validation_path is None:
            raise AmlbaseError(
                f"{path} contains probabilities, which need a threshold. Set threshold= to the value that you selected "
                "on validation, or validation= to a file with your scores for the validation rows"
            )
        labels = ground_truth.validation_labels
        if labels is None:
            raise AmlbaseError("This export has no validation labels. Set threshold=, or export it again")
        validation_scores = _read_validation_scores(validation_path, ground_truth)
        # The two sets often have the same row count, so the length does not reveal this mistake.
        if np.array_equal(validation_scores, probabilities) and np.ptp(validation_scores):
            raise AmlbaseError(f"{validation_path} contains the scores of the test rows, not of the validation rows")
        validation = evaluate_validation(TrainingLabels(labels, labels, 0), validation_scores, self.rule)
        return Prediction(
            model=path.name,
            seed=None,
            probabilities=probabilities,
            threshold=validation.threshold,
            threshold_rule=describe_rule(self.rule),
            validation_true_positives=validation.true_positive_count,
            validation_average_precision=validation.average_precision,
        )


def _read_validation_scores(path: Path, ground_truth: GroundTruth) -> np.ndarray:
    """Return one score per validation row, from an array for those rows or for all rows, or from a table by row."""
    validation_rows = ground_truth.validation_rows
    assert validation_rows is not None
    row_count = len(validation_rows)
    if path.suffix.lower() == ".npy":
        scores = load_probabilities(path)
        if len(scores) not in (row_count, ground_truth.file_row_count):
            raise AmlbaseError(f"{path} has {len(scores):,} elements, but the validation set has {row_count:,} rows")
        return scores if len(scores) == row_count else scores[validation_rows]
    table = PredictionTable.from_file(path)
    if not table.columns.keys() >= {"row", "probability"}:
        raise AmlbaseError(f"{path}: a table of validation scores needs the columns row and probability")
    scores = table.parse_probabilities()
    is_selected = table.select_dataset(ground_truth.dataset)
    indices = np.where(is_selected, find_indices(validation_rows, table.parse_file_rows()), NO_MATCH)
    validate_matches(path.name, indices, row_count, lambda index: f"validation row {validation_rows[index]}")
    return scatter_values(scores, indices, row_count, fill_value=0)
