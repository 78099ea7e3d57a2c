"""An evaluation set on disk, in the layout of AMLworld-Compact, with its prompts as batch request files."""

import glob
import gzip
import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from amlbase.core.checksums import compute_sha256
from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import save_json
from amlbase.ledger import TYPOLOGIES, UNTYPED, Ledger, Split, TrainingLabels, Transactions
from amlbase.train.export.cases.checks import check_case
from amlbase.train.export.cases.prompts import PromptTemplate
from amlbase.train.export.cases.text import SERIALIZATION_VERSION, Case, build_cases, estimate_token_count

PROMPTS_DIRECTORY = "extras/targeted_prompts_v1"
CASES_MANIFEST_FILE = f"{PROMPTS_DIRECTORY}/manifest.json"
SHARD_FILE = "test-00000-of-00001.parquet"
CASES_PER_ROW_GROUP = 100
DATASET_CARD = """\
---
configs:
- config_name: {case_config}
  data_files: [{{split: test, path: {case_table}}}]
- config_name: {prompt_config}
  data_files: [{{split: test, path: {prompt_table}}}]
---

# Cases

{case_count:,} test transactions, each with the transactions around it as text (`view={view}`). Open them with
`datasets.load_dataset(DIRECTORY, CONFIG_NAME, split="test")`.

Weight each case by `ht_weight` to estimate metrics for the whole test set.

Show a model only `typed_graph_text` or `evaluation_prompt`. The ids, row indices and weights leak the label.
"""


@dataclass(frozen=True)
class CaseSettings:
    """The settings of an evaluation set. The field names are keys of its manifest.

    Attributes:
        view: "past" or "published".
        tokens: The maximum token count of a case.
        examples: The number of few-shot examples.
        seed: The seed of the tie breaking, the choice of examples and the batch requests.
        llm: The model name in the batch requests.
    """

    view: str
    tokens: int
    examples: int
    seed: int
    llm: str


@dataclass(frozen=True, eq=False)
class CaseTargets:
    """The coreset whose rows become cases. The lists and arrays, except `inputs`, have one entry per case.

    Attributes:
        dataset: The dataset's name.
        case_ids: The ids in the tables.
        request_ids: The ids in the batch request files.
        rows: The row indices in the transaction file.
        subset_index: The row indices in the test set.
        weights: The Horvitz-Thompson weights.
        inputs: The files from which the coreset was read.
    """

    dataset: str
    case_ids: list[str]
    request_ids: list[str]
    rows: np.ndarray
    subset_index: np.ndarray
    weights: np.ndarray
    inputs: list[Path]


def write_case_files(
    directory: Path, ledger: Ledger, split: Split, targets: CaseTargets, settings: CaseSettings
) -> list[Case]:
    """Write the evaluation set into the empty `directory`, and return its cases. The manifest lists every other file.

    Raises:
        AmlbaseError: If a setting is out of range, a case fails a check, or `targets.inputs` change meanwhile.
    """
    rows = ledger.transactions
    input_records = {path.name: _describe_file(path) for path in targets.inputs}
    template = PromptTemplate.from_training_rows(
        rows, split, TrainingLabels.from_split(ledger, split), settings.view, settings.examples, settings.seed
    )
    cases = build_cases(rows, targets.rows, settings.view, settings.tokens, settings.seed)
    check_table = _validate_cases(rows, targets, cases, settings)
    prompt_table = _build_prompt_table(rows, targets, cases, template)
    schema = [{"name": column.name, "type": str(column.type)} for column in prompt_table.schema]

    case_table_file = f"data/{targets.dataset}/{SHARD_FILE}"
    prompt_table_file = f"{PROMPTS_DIRECTORY}/{targets.dataset}/{SHARD_FILE}"
    mapping_file = f"{PROMPTS_DIRECTORY}/{targets.dataset}_case_mapping.jsonl.gz"
    _write_parquet(directory / case_table_file, _build_case_table(ledger, targets, cases))
    _write_parquet(directory / prompt_table_file, prompt_table)
    _write_mapping(directory / mapping_file, rows, targets, cases)
    _write_batch_requests(directory, targets, cases, template, settings)
    pyarrow.csv.write_csv(
        check_table.add_column(0, "case_id", [targets.case_ids]), directory / PROMPTS_DIRECTORY / "cases.csv"
    )
    save_json(directory / PROMPTS_DIRECTORY / "schema.json", schema)
    card = DATASET_CARD.format(
        case_count=len(cases),
        view=settings.view,
        case_config=json.dumps(targets.dataset),
        case_table=json.dumps(glob.escape(case_table_file)),
        prompt_config=json.dumps(f"{targets.dataset}_prompts"),
        prompt_table=json.dumps(glob.escape(prompt_table_file)),
    )
    (directory / "README.md").write_text(card, "utf-8")
    if input_records != {path.name: _describe_file(path) for path in targets.inputs}:
        raise AmlbaseError(f"The coreset's files ({', '.join(input_records)}) changed while the cases were written")

    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    file_records = {path.relative_to(directory).as_posix(): _describe_file(path) for path in paths}
    dataset_record = {
        "dataset": targets.dataset,
        "cases": len(cases),
        "targets_restored": 0,
        "checks_passed": dict.fromkeys(check_table.column_names, len(cases)),
        "input_provenance": input_records,
        "transactions_digest": rows.digest,
        "example_rows": template.example_rows,
        "output": {"path": prompt_table_file.removeprefix(f"{PROMPTS_DIRECTORY}/"), **file_records[prompt_table_file]},
        "mapping": {"path": mapping_file.removeprefix(f"{PROMPTS_DIRECTORY}/"), **file_records[mapping_file]},
    }
    manifest = {
        "serialization_version": SERIALIZATION_VERSION,
        "status": "complete",
        "total_cases": len(cases),
        "schema": schema,
        "note": "Ids count within each case, and times from its target. The mapping leads back to the rows.",
        "settings": asdict(settings),
        "datasets": [dataset_record],
        "files": file_records,
    }
    save_json(directory / CASES_MANIFEST_FILE, manifest)
    return cases


def get_batch_file_name(dataset: str, few_shot: bool) -> str:
    """Return the path of a batch request file, relative to the evaluation set's directory."""
    return f"batch/{dataset}/{'few' if few_shot else 'zero'}_shot.jsonl"


def _validate_cases(rows: Transactions, targets: CaseTargets, cases: list[Case], settings: CaseSettings) -> pa.Table:
    """Return a table with one row per case and one column per check. Raise AmlbaseError if any check fails."""
    table = pa.Table.from_pylist([check_case(case, rows, settings.view, settings.tokens) for case in cases])
    for check_name in table.column_names:
        failed_index = table[check_name].index(False).as_py()
        if failed_index >= 0:
            case_id = targets.case_ids[failed_index]
            raise AmlbaseError(f"Case {case_id} fails the check {check_name}. Please report this as a bug")
    return table


def _build_case_table(ledger: Ledger, targets: CaseTargets, cases: list[Case]) -> pa.Table:
    assert ledger.labels is not None
    labels = ledger.labels[targets.rows]
    typologies = ledger.typologies[targets.rows]
    return pa.table(
        {
            **_build_id_columns(targets),
            "label": labels.astype(np.int8),
            "illicit": labels == 1,
            "typology": pa.array(TYPOLOGIES).take(pa.array(typologies, mask=typologies == UNTYPED)),
            "typology_id": typologies.astype(np.int8),
            "ht_weight": targets.weights,
            "n_transactions": [len(case.rows) for case in cases],
            "n_tokens_approx": [case.token_count for case in cases],
            "typed_graph_text": [case.text for case in cases],
        }
    )


def _build_prompt_table(
    rows: Transactions, targets: CaseTargets, cases: list[Case], template: PromptTemplate
) -> pa.Table:
    """AMLworld-Compact records its repairs in this table. These cases need none, so those columns are constant."""
    row_counts = [len(case.rows) for case in cases]
    prompts = [template.format_prompt(case.text) for case in cases]
    return pa.table(
        {
            "serialization_version": [SERIALIZATION_VERSION] * len(cases),
            "dataset": [targets.dataset] * len(cases),
            **_build_id_columns(targets),
            "ht_weight": targets.weights,
            "source_csv_row_zero_based": targets.rows.astype(np.int64),
            "target_source": rows.accounts.take(rows.src[targets.rows]),
            "target_destination": rows.accounts.take(rows.dst[targets.rows]),
            "original_n_transactions": row_counts,
            "n_transactions": row_counts,
            "original_target_present": [case.target in case.rows for case in cases],
            "removed_edge_ids": pa.array([[]] * len(cases), pa.list_(pa.string())),
            "n_tokens_approx": [estimate_token_count(prompt) for prompt in prompts],
            "targeted_graph_text": [case.text for case in cases],
            "evaluation_prompt": prompts,
        }
    )


def _build_id_columns(targets: CaseTargets) -> dict[str, Any]:
    return {
        "case_id": targets.case_ids,
        "center_edge_id": [f"e_{row}" for row in targets.rows],
        "subset_index": targets.subset_index.astype(np.int64),
    }


def _write_parquet(path: Path, table: pa.Table) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(table, path, compression="zstd", row_group_size=CASES_PER_ROW_GROUP)
    if not pyarrow.parquet.ParquetFile(path).read().equals(table):
        raise AmlbaseError(f"{path} differs from the table that was written to it")


def _write_mapping(path: Path, rows: Transactions, targets: CaseTargets, cases: list[Case]) -> None:
    """Write per case the file rows and account names behind its ids, as gzipped JSON lines."""
    records = (
        {
            "case_id": case_id,
            "rows": {f"e_{number}": row for number, row in enumerate(case.rows, 1)},
            "accounts": {
                f"acct_{number}": name for number, name in enumerate(rows.accounts.take(case.accounts).to_pylist(), 1)
            },
            "text_sha256": hashlib.sha256(case.text.encode()).hexdigest(),
        }
        for case_id, case in zip(targets.case_ids, cases, strict=True)
    )
    with gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) as file:
        file.writelines(_encode_json_lines(records))


def _write_batch_requests(
    directory: Path, targets: CaseTargets, cases: list[Case], template: PromptTemplate, settings: CaseSettings
) -> None:
    """Write the zero-shot requests in OpenAI's batch format, and the few-shot ones if there are examples."""
    for few_shot in (False, True) if settings.examples else (False,):
        requests = (
            {
                "custom_id": request_id,
                "method": "POST",
                "url": "/v1/chat/completions",
                "body": {
                    "model": settings.llm,
                    "messages": template.build_messages(case.text, few_shot),
                    "seed": settings.seed,
                },
            }
            for request_id, case in zip(targets.request_ids, cases, strict=True)
        )
        path = directory / get_batch_file_name(targets.dataset, few_shot)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(_encode_json_lines(requests))


def _encode_json_lines(records: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    return (f"{json.dumps(record)}\n".encode() for record in records)


def _describe_file(path: Path) -> dict[str, Any]:
    return {"sha256": compute_sha256(path), "bytes": path.stat().st_size}
