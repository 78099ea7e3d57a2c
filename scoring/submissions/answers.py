"""Reading a language model's answers: batch output in OpenAI's format, or AMLworld-Compact's predictions JSON."""

import json
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from amlbase.core.errors import AmlbaseError
from amlbase.ledger import UNTYPED
from amlbase.ledger.io.patterns import TYPOLOGY_BY_NAME
from amlbase.ledger.io.table import normalize_column_name, open_text
from amlbase.scoring.coreset import format_case_id

log = logging.getLogger(__name__)

PROMPT_THRESHOLD = 0.5  # the prompts state that a case is flagged from this probability
# Values of finish_reason after which the content is incomplete, so that a verdict in it may be a draft.
INCOMPLETE_FINISH_REASONS = ("length", "max_tokens", "model_length", "content_filter", "abort", "error")
MAX_SERVER_ERROR_LENGTH = 500
MAX_REQUEST_DATASET_LENGTH = 48  # some services limit custom_id to 64 characters
LENIENT_JSON_DECODER = json.JSONDecoder(strict=False)  # models put raw line breaks into strings


@dataclass(frozen=True, eq=False)
class CaseAnswers:
    """A model's answers, with one array element per coreset row. A case without a readable answer is not flagged."""

    probabilities: np.ndarray | None  # None if the file holds only flags
    flags: np.ndarray
    typologies: np.ndarray | None  # None if no answer names a typology
    unreadable_count: int


class _AnswerRecord(NamedTuple):
    """One record of an answers file. `case_id` and `typology` are unvalidated JSON values."""

    case_id: Any
    probability: float | None  # None if it cannot be parsed
    typology: Any = None
    failure: str | None = None  # why the server returned no complete answer


def format_request_id(dataset: str, coreset_row: int) -> str:
    """Return a batch request's `custom_id`. It includes the dataset, because case ids repeat across datasets."""
    return f"{dataset[:MAX_REQUEST_DATASET_LENGTH]}/{format_case_id(coreset_row)}"


def is_answers_file(path: Path) -> bool:
    """Return whether the suffix of `path` is one that `read_answers` accepts."""
    return path.suffix.lower() in (".jsonl", ".json")


def read_answers(path: Path, dataset: str, case_count: int) -> CaseAnswers:
    """Read batch output (.jsonl) or a predictions file (.json) for the `case_count` cases of `dataset`.

    Raise AmlbaseError if a case is unknown, answered twice or missing from a .json file, or if no answer is readable.
    """
    is_batch = path.suffix.lower() == ".jsonl"
    records = list(_read_batch_records(path) if is_batch else _read_prediction_records(path, dataset))
    row_by_id = {
        case_id: row for row in range(case_count) for case_id in (format_case_id(row), format_request_id(dataset, row))
    }
    probabilities = np.full(case_count, np.nan)
    typologies = np.full(case_count, UNTYPED, np.int8)
    is_listed = np.zeros(case_count, bool)
    for record in records:
        if record.case_id is None and record.failure:
            continue
        row = row_by_id.get(str(record.case_id))
        if row is None:
            raise AmlbaseError(f"{path}: {record.case_id!r} is not one of the {case_count:,} cases of {dataset}")
        is_listed[row] = True
        if record.probability is not None:  # a failed request may be followed by its retry
            if not np.isnan(probabilities[row]):
                raise AmlbaseError(f"{path}: {format_case_id(row)} is answered more than once")
            probabilities[row] = record.probability
            typologies[row] = TYPOLOGY_BY_NAME.get(normalize_column_name(str(record.typology)), UNTYPED)

    # Hosted services omit failed requests from batch output, so only a predictions file must be complete.
    if not is_batch and not is_listed.all():
        first_missing = format_case_id(int(is_listed.argmin()))
        raise AmlbaseError(f"{path}: {(~is_listed).sum():,} cases are missing, the first being {first_missing}")

    is_unreadable = np.isnan(probabilities)
    answered_ids = {case_id for case_id, row in row_by_id.items() if not is_unreadable[row]}
    failure_summary = _summarize_failures([record for record in records if str(record.case_id) not in answered_ids])
    if is_unreadable.all():
        expected_field = "a JSON object with suspicious_probability" if is_batch else "illicit: true or false"
        reason = f"None has {expected_field}" if records else "Pass the batch's output, not its requests"
        raise AmlbaseError(f"{path} contains no readable answer. {failure_summary or reason}")
    if failure_summary:
        log.warning(f"{path}: {failure_summary}")

    probabilities = np.nan_to_num(probabilities)
    return CaseAnswers(
        probabilities=probabilities if is_batch else None,
        flags=probabilities >= PROMPT_THRESHOLD,
        typologies=typologies if (typologies != UNTYPED).any() else None,
        unreadable_count=int(is_unreadable.sum()),
    )


def _summarize_failures(records: list[_AnswerRecord]) -> str | None:
    failures = [record.failure for record in records if record.failure]
    return f"{len(failures):,} requests failed or were truncated. The first: {failures[0]}" if failures else None


def _read_batch_records(path: Path) -> Iterator[_AnswerRecord]:
    with open_text(path) as lines:
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue  # its case is counted as unreadable
            case_id = _get_nested(record, "custom_id")
            if failure := _describe_failure(record):
                yield _AnswerRecord(case_id, probability=None, failure=failure)
            elif case_id is not None and "response" in record:
                content = _get_nested(record, "response", "body", "choices", 0, "message", "content")
                verdict = _parse_last_verdict(content) if isinstance(content, str) else {}
                probability = _parse_probability(verdict.get("suspicious_probability"))
                yield _AnswerRecord(case_id, probability, verdict.get("typology"))


def _describe_failure(record: Any) -> str | None:
    """Return the server's error, or the reason that the completion is incomplete. None if the request succeeded."""
    body = _get_nested(record, "response", "body")
    status_code = _get_nested(record, "response", "status_code")
    error = _get_nested(record, "error") or _get_nested(body, "error")
    has_error_status = isinstance(status_code, int) and status_code >= 400
    if error or has_error_status or _get_nested(body, "object") == "error":
        # JSON encoding keeps line breaks and terminal escape sequences in the server's text out of the message.
        details = json.dumps(error or body)[:MAX_SERVER_ERROR_LENGTH]
        return f"server error {status_code}: {details}" if has_error_status else f"server error: {details}"
    finish_reason = _get_nested(body, "choices", 0, "finish_reason")
    if finish_reason in INCOMPLETE_FINISH_REASONS:
        remedy = ". Raise the server's limit on output tokens, or lower tokens= of `amlbase cases`"
        return f'finish_reason="{finish_reason}"{remedy if finish_reason == "length" else ""}'
    return None


def _get_nested(value: Any, *keys: str | int) -> Any:
    """Return value[keys[0]][keys[1]]..., or None if the JSON has another structure."""
    try:
        return reduce(getitem, keys, value)
    except (KeyError, IndexError, TypeError):
        return None


def _parse_last_verdict(content: str) -> dict[str, Any]:
    """Return the last top-level JSON object with a probability, or {}. Prose and <think> blocks are ignored."""
    text = content.rpartition("</think>")[-1].partition("<think>")[0]
    verdict: dict[str, Any] = {}
    parsed_end = 0
    for object_start in re.finditer(r'\{\s*"', text):
        if object_start.start() >= parsed_end:
            try:
                candidate, parsed_end = LENIENT_JSON_DECODER.raw_decode(text, object_start.start())
            except (ValueError, RecursionError):
                continue
            if "suspicious_probability" in candidate:
                verdict = candidate
    return verdict


def _parse_probability(value: Any) -> float | None:
    """Return a number or a percentage such as "75%" as a float from 0 to 1, and anything else as None."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return None
    return number if 0 <= number <= 1 else None


def _read_prediction_records(path: Path, dataset: str) -> Iterator[_AnswerRecord]:
    try:
        with open_text(path) as lines:
            content = json.loads("".join(lines))
    except json.JSONDecodeError as error:
        raise AmlbaseError(f"{path} is not JSON ({error}). The name of a batch output must end in .jsonl") from error
    records = _get_nested(content, "predictions")
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise AmlbaseError(f'{path} is not of the form {{"predictions": [{{"case_id": ..., "illicit": ...}}, ...]}}')
    if content.get("dataset", dataset) != dataset:
        raise AmlbaseError(f"{path} contains predictions for {content['dataset']}, not for {dataset}")
    for record in records:
        verdict = record.get("illicit")
        probability = float(verdict) if verdict in (0, 1) else None
        yield _AnswerRecord(record.get("case_id"), probability, record.get("typology"))
