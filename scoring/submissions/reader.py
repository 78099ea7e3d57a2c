"""Reading external predictions from an array, a table or a language model's answers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import load_probabilities
from amlbase.ledger import Ledger
from amlbase.scoring.evaluation import Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.submissions.answers import PROMPT_THRESHOLD, is_answers_file, read_answers
from amlbase.scoring.submissions.matching import (
    CASE_MATCHING_RULE,
    get_case_count,
    match_by_case_id,
    match_by_file_row,
    match_by_transaction_fields,
)
from amlbase.scoring.submissions.table import PredictionTable
from amlbase.scoring.submissions.threshold_source import ThresholdSource


def read_submissions(
    paths: Sequence[Path],
    ground_truth: GroundTruth,
    load_test_ledger: Callable[[], Ledger],
    threshold: float | None = None,
    validation_paths: Sequence[Path] = (),
    rule: str = "gap",
    name: str | None = None,
) -> list[Prediction]:
    """Read each of `paths` as one seed of a model, and match it to the test rows.

    Args:
        load_test_ledger: Returns the test rows. It is called only for a table that is keyed by transaction fields.
        threshold: The threshold for every file's probabilities.
        validation_paths: Alternatively, one file of validation scores per path, from which `rule` selects a threshold.
        name: The model's name. By default it is derived from the file names.
    """
    if validation_paths and threshold is not None:
        raise AmlbaseError("Set threshold=, or validation= to select it, but not both")
    if validation_paths and len(validation_paths) != len(paths):
        raise AmlbaseError(f"{len(paths)} prediction files need as many validation files, not {len(validation_paths)}")
    if len({path.resolve() for path in paths}) < len(paths):
        raise AmlbaseError("predictions= lists a file twice. Each file must be a different seed of the model")
    model = name or _infer_model_name(paths)
    predictions = []
    for path, validation_path in zip_longest(paths, validation_paths):
        threshold_source = ThresholdSource(threshold=threshold, validation_path=validation_path, rule=rule)
        if path.suffix.lower() == ".npy":
            prediction = _read_array(path, ground_truth, threshold_source)
        elif is_answers_file(path):
            prediction = _read_answers_file(path, ground_truth, threshold_source)
        else:
            prediction = _read_table(path, ground_truth, threshold_source, load_test_ledger)
        predictions.append(replace(prediction, model=model, seed=_infer_seed(path), role="submitted"))
    if len({prediction.is_coreset_only for prediction in predictions}) > 1:
        raise AmlbaseError("The files of predictions= must either all cover the test set or all cover the coreset")
    return predictions


def _infer_model_name(paths: Sequence[Path]) -> str:
    """Return a single file's name, or else the first stem without its seed suffix, or else its directory's name."""
    if len(paths) == 1:
        return paths[0].name
    return re.sub(r"(?i)[\W_]*(seed)?[\W_]*\d*$", "", paths[0].stem) or paths[0].resolve().parent.name


def _infer_seed(path: Path) -> int | None:
    match = re.search(r"seed\D?(\d+)", path.name, re.IGNORECASE)
    return int(match[1]) if match else None


def _read_array(path: Path, ground_truth: GroundTruth, threshold_source: ThresholdSource) -> Prediction:
    """Read one value per row of the file, of the test set or of the coreset. An array of 0 and 1 holds flags."""
    values = load_probabilities(path)
    covers_file = len(values) == ground_truth.file_row_count and ground_truth.file_rows is not None
    if covers_file:
        values = values[ground_truth.file_rows]
    test_row_count = None if ground_truth.labels is None else len(ground_truth.labels)
    case_count = None if ground_truth.coreset is None else len(ground_truth.coreset.labels)
    if len(values) not in (test_row_count, case_count):
        expected = " or ".join(f"{count:,}" for count in (test_row_count, case_count) if count is not None)
        raise AmlbaseError(f"{path} has {len(values):,} elements. Expected {expected}: one per test or coreset row")
    if np.isin(values, (0, 1)).all():
        prediction = _build_flag_prediction(path, values)
    else:
        prediction = threshold_source.build_prediction(path, values, ground_truth, has_validation_rows=covers_file)
    return replace(prediction, is_coreset_only=len(values) != test_row_count)


def _read_answers_file(path: Path, ground_truth: GroundTruth, threshold_source: ThresholdSource) -> Prediction:
    answers = read_answers(path, ground_truth.dataset, get_case_count(ground_truth))
    if answers.probabilities is None:
        prediction = _build_flag_prediction(path, answers.flags)
    elif threshold_source.is_specified:
        prediction = threshold_source.build_prediction(path, answers.probabilities, ground_truth)
    else:
        prediction = Prediction(
            model=path.name,
            seed=None,
            probabilities=answers.probabilities,
            threshold=PROMPT_THRESHOLD,
            threshold_rule="stated in the prompts",
        )
    return replace(
        prediction,
        typologies=answers.typologies,
        is_coreset_only=True,
        matching_rule=CASE_MATCHING_RULE,
        unreadable_answer_count=answers.unreadable_count,
    )


def _read_table(
    path: Path, ground_truth: GroundTruth, threshold_source: ThresholdSource, load_test_ledger: Callable[[], Ledger]
) -> Prediction:
    table = PredictionTable.from_file(path)
    is_selected = table.select_dataset(ground_truth.dataset)
    if "case_id" in table.columns:
        raw_prediction = _parse_table_prediction(table, ground_truth, threshold_source)
        return match_by_case_id(raw_prediction, table, is_selected, ground_truth)
    if "row" in table.columns:
        file_rows = table.parse_file_rows()
        validation_rows = ground_truth.validation_rows
        has_validation_rows = validation_rows is not None and np.isin(validation_rows, file_rows[is_selected]).all()
        raw_prediction = _parse_table_prediction(table, ground_truth, threshold_source, bool(has_validation_rows))
        return match_by_file_row(raw_prediction, file_rows, is_selected, ground_truth)
    raw_prediction = _parse_table_prediction(table, ground_truth, threshold_source)
    return match_by_transaction_fields(raw_prediction, table, is_selected, load_test_ledger())


def _parse_table_prediction(
    table: PredictionTable,
    ground_truth: GroundTruth,
    threshold_source: ThresholdSource,
    has_validation_rows: bool = False,
) -> Prediction:
    """Return the prediction in the table's row order. Flags take precedence unless the user specifies a threshold."""
    typologies = table.parse_typologies()
    has_probabilities = "probability" in table.columns
    if has_probabilities and (threshold_source.is_specified or "flag" not in table.columns):
        probabilities = table.parse_probabilities()
        prediction = threshold_source.build_prediction(table.path, probabilities, ground_truth, has_validation_rows)
        return replace(prediction, typologies=typologies)
    flags = table.parse_flags()
    if has_probabilities and "row" in table.columns and flags.any() and not flags.all():
        # If a threshold explains the flags, as in the output of `predict`, the ranking can be evaluated too.
        scores = table.columns["probability"].parse_numbers()
        if scores[~flags].max() < scores[flags].min() and scores.max() <= 1:
            return Prediction(
                model=table.path.name,
                seed=None,
                probabilities=scores,
                threshold=scores[flags].min(),
                threshold_rule="implied by the file's flags",
                typologies=typologies,
            )
    return replace(_build_flag_prediction(table.path, flags), typologies=typologies)


def _build_flag_prediction(path: Path, flags: np.ndarray) -> Prediction:
    return Prediction(
        model=path.name,
        seed=None,
        probabilities=flags.astype(float),
        threshold=0.5,
        threshold_rule="none: the file contains flags",
        is_ranked=False,
    )
