"""Reading a language model's answers."""

import json

import pytest

from amlbase.core.errors import AmlbaseError
from amlbase.scoring.submissions.answers import read_answers
from support.answers import format_batch_line

VERDICT = '{"rationale": "a {ring}", "suspicious_probability": 0.9, "typology": "Fan Out"}'
PROBABILITY_BY_CONTENT = {
    VERDICT: 0.9,
    f"Here it is:\n```json\n{VERDICT}\n```\nAnything else?": 0.9,
    f'<think>{VERDICT}</think>{{"suspicious_probability": 0.1}}': 0.1,
    f'{VERDICT} On reflection: {{"suspicious_probability": 0, "note": {{"suspicious_probability": 1}}}}': 0,
    '{"rationale": "two\nlines", "suspicious_probability": "75%"}': 0.75,
}
UNREADABLE_CONTENTS = [
    "Non-suspicious.",
    VERDICT[:-9],
    f"<think>{VERDICT}",
    None,
    *(f'{{"suspicious_probability": {value}}}' for value in (85, -0.1, "true", "null", "NaN", '"high"', "[1]")),
]


def write_lines(path, lines):
    path.write_text("\n".join(lines))
    return path


def format_error_line(row, **fields):
    return json.dumps({"custom_id": f"D/amlc_{row:05d}", "response": None, "error": None} | fields)


@pytest.fixture
def batch_path(tmp_path):
    return tmp_path / "answers.jsonl"


@pytest.fixture
def predictions_path(tmp_path):
    """A predictions file of five cases of dataset D, in reverse order."""
    verdicts = [True, 0, 1, None, "no"]
    records = [{"case_id": f"amlc_{row:05d}", "illicit": value, "typology": None} for row, value in enumerate(verdicts)]
    return write_lines(tmp_path / "seed_42.json", [json.dumps({"dataset": "D", "predictions": records[::-1]})])


def test_batch_output_is_read_in_any_order(batch_path):
    contents = [*PROBABILITY_BY_CONTENT, *UNREADABLE_CONTENTS]
    lines = [format_batch_line(f"D/amlc_{row:05d}", content) for row, content in enumerate(contents)]
    retried_failure = format_error_line(0, error={"code": "rate_limit"})
    truncated_line = lines[0][:50]
    write_lines(batch_path, [retried_failure, *lines[::-1], "", truncated_line])
    answers = read_answers(batch_path, "D", case_count=len(lines) + 2)
    unreadable_count = len(UNREADABLE_CONTENTS) + 2
    expected = [*PROBABILITY_BY_CONTENT.values(), *[0] * unreadable_count]
    assert answers.probabilities.tolist() == expected
    assert answers.flags.tolist() == [probability >= 0.5 for probability in expected]
    assert answers.typologies[:3].tolist() == [0, 0, -1]
    assert answers.unreadable_count == unreadable_count


def test_predictions_file_gives_flags_only(predictions_path):
    answers = read_answers(predictions_path, "D", case_count=5)
    assert answers.flags.tolist() == [True, False, True, False, False]
    assert answers.probabilities is None
    assert answers.typologies is None
    assert answers.unreadable_count == 2


def test_predictions_file_must_list_every_case(predictions_path):
    with pytest.raises(AmlbaseError, match="1 cases are missing, the first being amlc_00005"):
        read_answers(predictions_path, "D", case_count=6)


def test_predictions_file_of_other_dataset_is_rejected(predictions_path):
    with pytest.raises(AmlbaseError, match="for D, not for E"):
        read_answers(predictions_path, "E", case_count=5)


@pytest.mark.parametrize(
    ("file_name", "lines", "message"),
    [
        ("a.jsonl", [format_batch_line("E/amlc_00000", VERDICT)], "not one of the 3 cases of D"),
        ("a.jsonl", [format_batch_line("D/amlc_00003", VERDICT)], "not one of the 3 cases of D"),
        ("a.jsonl", [format_batch_line("D/amlc_00001", VERDICT)] * 2, "amlc_00001 is answered more than once"),
        ("a.jsonl", ['{"custom_id": "D/amlc_00000", "body": {}}'], "not its requests"),
        ("a.jsonl", [format_batch_line("D/amlc_00000", "Yes.")], "None has a JSON object with suspicious_probability"),
        ("a.json", [format_batch_line("D/amlc_00001", VERDICT)] * 2, "must end in .jsonl"),
        ("a.json", ["[1, 0]"], "not of the form"),
    ],
)
def test_invalid_answers_file_is_rejected(file_name, lines, message, tmp_path):
    with pytest.raises(AmlbaseError, match=message):
        read_answers(write_lines(tmp_path / file_name, lines), "D", case_count=3)


@pytest.mark.parametrize("finish_reason", ["length", "content_filter"])
def test_verdict_in_incomplete_answer_is_ignored(finish_reason, batch_path, caplog):
    incomplete_line = format_batch_line("D/amlc_00000", f"A draft: {VERDICT} But wait,", finish_reason)
    write_lines(batch_path, [incomplete_line, format_batch_line("D/amlc_00001", VERDICT)])
    answers = read_answers(batch_path, "D", case_count=2)
    assert answers.flags.tolist() == [False, True]
    assert answers.unreadable_count == 1
    assert f'1 requests failed or were truncated. The first: finish_reason="{finish_reason}"' in caplog.text


@pytest.mark.parametrize("finish_reason", ["length", "content_filter"])
def test_retry_replaces_incomplete_answer(finish_reason, batch_path):
    incomplete_line = format_batch_line("D/amlc_00000", f"A draft: {VERDICT} But wait,", finish_reason)
    write_lines(batch_path, [incomplete_line, format_batch_line("D/amlc_00000", '{"suspicious_probability": 0.2}')])
    assert read_answers(batch_path, "D", case_count=1).probabilities.tolist() == [0.2]


@pytest.mark.parametrize(
    ("first_line", "expected"),
    [
        (format_error_line(0, error={"code": "quota", "message": "No\ncredit"}), r"No\ncredit"),
        (format_error_line(0, error="No such model", response={"status_code": 404}), '404: "No such model"'),
        (format_error_line(0, response={"status_code": 400, "body": {"error": {"message": "Too long"}}}), "Too long"),
        (format_error_line(0, response={"body": {"object": "error", "message": "Too long"}}), "Too long"),
        (format_error_line(0, response={"status_code": 502, "body": "Bad gateway"}), "Bad gateway"),
        (json.dumps({"error": {"message": "Invalid key"}}), "Invalid key"),
        (format_batch_line("D/amlc_00000", VERDICT, "length"), "limit on output tokens"),
    ],
)
def test_file_of_server_errors_reports_first_error(first_line, expected, batch_path):
    write_lines(batch_path, [first_line, format_error_line(1, error="second")])
    with pytest.raises(AmlbaseError, match="2 requests failed") as raised:
        read_answers(batch_path, "D", case_count=2)
    message = str(raised.value)
    assert expected in message
    assert "second" not in message
    assert "not its requests" not in message
