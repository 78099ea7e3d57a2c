"""The `cases` command, from an export to the scores of a file of answers."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from support.answers import format_batch_line
from support.commands import get_file_overrides, load_results, run_expecting_error, run_in_directory
from support.exports import skip_charts
from support.ledgers import read_csv_frame

CASE_COLUMN_TYPES = {
    "case_id": "string",
    "center_edge_id": "string",
    "subset_index": "int64",
    "label": "int8",
    "illicit": "bool",
    "typology": "string",
    "typology_id": "int8",
    "ht_weight": "float64",
    "n_transactions": "int64",
    "n_tokens_approx": "int64",
    "typed_graph_text": "string",
}
PROMPT_COLUMN_TYPES = {
    "serialization_version": "string",
    "dataset": "string",
    "case_id": "string",
    "center_edge_id": "string",
    "subset_index": "int64",
    "ht_weight": "float64",
    "source_csv_row_zero_based": "int64",
    "target_source": "string",
    "target_destination": "string",
    "original_n_transactions": "int64",
    "n_transactions": "int64",
    "original_target_present": "bool",
    "removed_edge_ids": "list",
    "n_tokens_approx": "int64",
    "targeted_graph_text": "string",
    "evaluation_prompt": "string",
}
SHARD_FILE = "test-00000-of-00001.parquet"
PROMPTS_DIRECTORY = "extras/targeted_prompts_v1"


def read_json_lines(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [json.loads(line) for line in file]


def get_column_types(dataset):
    return [(name, getattr(feature, "dtype", "list")) for name, feature in dataset.features.items()]


@pytest.fixture(scope="module", params=["demo", "real"])
def hub_export(request, tmp_path_factory):
    """An export with cases, of a dataset named D."""
    is_demo = request.param == "demo"
    overrides = ["dataset.rows=8000"] if is_demo else get_file_overrides(*request.getfixturevalue("real_files"))
    overrides += ["dataset.name=D", "features=raw"]
    directory = tmp_path_factory.mktemp("hub_export")
    run_in_directory(directory, "train", *overrides, "model=xgboost", "seed=42")
    run_in_directory(directory, "export", *overrides, "models=[xgboost]", "seeds=[42]", "out=out")
    run_in_directory(directory, "cases", "out=out", "tokens=600", "examples=0")
    return directory / "out"


@pytest.fixture
def load_hub_dataset(hub_export, monkeypatch):
    """A function that opens a configuration of `hub_export` with Hugging Face's `datasets`, offline."""
    import datasets
    import huggingface_hub

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    return lambda name: datasets.load_dataset(
        str(hub_export), name, split="test", cache_dir=hub_export.parent / "cache"
    )


@pytest.fixture(scope="module")
def export(completed_run, tmp_path_factory):
    """A moved copy of the shared export, with cases."""
    directory = shutil.copytree(completed_run.out, tmp_path_factory.mktemp("cases") / "moved")
    run_in_directory(directory.parent, "cases", f"out={directory}", "tokens=1000", "llm=some/model")
    return directory


@pytest.fixture(scope="module")
def cases(export):
    return pd.read_parquet(export / "data/X" / SHARD_FILE)


@pytest.fixture(scope="module")
def prompts(export):
    return pd.read_parquet(export / PROMPTS_DIRECTORY / "X" / SHARD_FILE)


@pytest.fixture(scope="module")
def case_rows(export):
    """The file rows of each case. The last is its target."""
    mappings = read_json_lines(export / PROMPTS_DIRECTORY / "X_case_mapping.jsonl.gz")
    return [list(mapping["rows"].values()) for mapping in mappings]


@pytest.fixture(scope="module")
def batch_requests(export):
    return read_json_lines(export / "batch/X/few_shot.jsonl")


@pytest.fixture(scope="module")
def answers(cases):
    """Per case, whether a simulated language model answers yes, and whether its answer is truncated."""
    return pd.DataFrame({"is_yes": cases["illicit"] ^ (cases.index % 5 == 0), "is_truncated": cases.index % 11 == 0})


@pytest.fixture(scope="module")
def scored_answers(answers, batch_requests, export, tmp_path_factory):
    """The output of `score` on `answers` in reverse order, without the first case's."""
    lines = []
    for batch_request, answer in zip(batch_requests, answers.itertuples(), strict=True):
        content = json.dumps({"suspicious_probability": 0.8 if answer.is_yes else 0.2})
        lines.append(format_batch_line(batch_request["custom_id"], content[:9] if answer.is_truncated else content))
    directory = tmp_path_factory.mktemp("answers")
    (directory / "answers.jsonl").write_text("\n".join(reversed(lines[1:])))
    with skip_charts():
        return run_in_directory(directory, "score", f"out={export}", "predictions=answers.jsonl", "report=report")


@pytest.fixture(scope="module")
def replaced_cases(export, demo_files, tmp_path_factory):
    """A directory whose cases were replaced by zero-shot ones, read from a moved transactions file."""
    directory = tmp_path_factory.mktemp("replaced_cases")
    overrides = [f"out={export}", "to=cases"]
    run_in_directory(directory, "cases", *overrides, "tokens=500")
    shutil.copy(demo_files.transactions, directory / "moved.csv")
    run_in_directory(directory, "cases", *overrides, "tokens=1000", "examples=0", "dataset.path=moved.csv")
    return directory / "cases"


def test_hub_cases_have_released_columns(load_hub_dataset):
    assert get_column_types(load_hub_dataset("D")) == list(CASE_COLUMN_TYPES.items())


def test_hub_prompts_have_released_columns(load_hub_dataset):
    assert get_column_types(load_hub_dataset("D_prompts")) == list(PROMPT_COLUMN_TYPES.items())


def test_hub_cases_match_case_index(load_hub_dataset, hub_export):
    expected = pd.read_parquet(hub_export / "extras/D/case_index.parquet").rename(columns={"weight": "ht_weight"})
    actual = load_hub_dataset("D").to_pandas()[expected.columns].fillna("")
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_mapping_identifies_target_row(prompts, case_rows, demo_files):
    payers = read_csv_frame(demo_files.transactions)["Account"]
    for prompt, (*_, target_row) in zip(prompts.itertuples(), case_rows, strict=True):
        assert prompt.source_csv_row_zero_based == target_row
        assert prompt.target_source.endswith(payers[target_row])


def test_context_rows_precede_target(case_rows, demo_files):
    times = read_csv_frame(demo_files.transactions)["Timestamp"].to_numpy()
    for *context_rows, target_row in case_rows:
        assert (times[context_rows] < times[target_row]).all()


def test_prompt_ends_with_graph_text(prompts):
    assert all(prompt.evaluation_prompt.endswith(prompt.targeted_graph_text) for prompt in prompts.itertuples())


def test_prompt_omits_case_id(prompts):
    assert not prompts.evaluation_prompt.str.contains("amlc_").any()


def test_manifest_has_file_checksums(export):
    manifest = json.loads((export / PROMPTS_DIRECTORY / "manifest.json").read_text())
    for name, record in manifest["files"].items():
        assert hashlib.sha256((export / name).read_bytes()).hexdigest() == record["sha256"]


def test_requests_end_with_case_text(batch_requests, cases):
    actual = [batch_request["body"]["messages"][-1]["content"] for batch_request in batch_requests]
    assert actual == cases["typed_graph_text"].tolist()


def test_requests_are_few_shot_chat_completions(batch_requests):
    for batch_request in batch_requests:
        assert batch_request["url"] == "/v1/chat/completions"
        assert batch_request["body"]["model"] == "some/model"
        assert len(batch_request["body"]["messages"]) == 26


def test_answers_get_weighted_f1(scored_answers, answers, cases):
    flags = answers.is_yes & ~answers.is_truncated
    weights = cases["ht_weight"]
    expected = 2 * weights[flags & cases["illicit"]].sum() / (weights[flags].sum() + cases["illicit"].sum())
    model = load_results(scored_answers.directory / "report")["models"]["answers.jsonl"]
    assert model["mean"]["ht_weighted"]["f1"] == pytest.approx(expected)


def test_unreadable_answers_are_counted(scored_answers, answers):
    assert f"{answers.is_truncated.sum()} answers of answers.jsonl could not be read" in scored_answers.stdout


def test_rerun_replaces_cases(replaced_cases, export):
    assert (replaced_cases / "data/X" / SHARD_FILE).read_bytes() == (export / "data/X" / SHARD_FILE).read_bytes()


def test_rerun_removes_stale_batch_file(replaced_cases):
    assert [path.name for path in (replaced_cases / "batch/X").iterdir()] == ["zero_shot.jsonl"]


def test_rerun_does_not_overwrite_edited_file(replaced_cases, export, capsys):
    shutil.copytree(replaced_cases, "cases")
    Path("cases/README.md").write_text("edited")
    message = run_expecting_error(capsys, "cases", f"out={export}", "to=cases", "tokens=400")
    assert "README.md already exists" in message
    assert Path("cases/README.md").read_text() == "edited"
    assert Path("cases/data/X", SHARD_FILE).exists()


def test_reordered_transactions_are_rejected(export, demo_files, capsys):
    read_csv_frame(demo_files.transactions)[::-1].to_csv("reversed.csv", index=False)
    message = run_expecting_error(capsys, "cases", f"out={export}", "to=cases", "dataset.path=reversed.csv")
    assert "not the transactions" in message


def test_too_few_tokens_are_rejected(export, capsys):
    assert "tokens=5 is outside" in run_expecting_error(capsys, "cases", f"out={export}", "to=cases", "tokens=5")
