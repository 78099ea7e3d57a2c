"""The first stage: locate, download or generate a dataset's files, and read them."""

import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from amlbase.core.backend import resolve_device, translate_gpu_errors
from amlbase.core.checksums import compute_array_digest
from amlbase.core.errors import AmlbaseError
from amlbase.ledger import Ledger, read_ledger
from amlbase.ledger.downloads.amlworld import (
    FILE_BYTES_PER_ROW,
    ROW_COUNTS,
    fetch_amlworld,
    fetch_file,
    get_accounts_file_name,
    get_file_names,
)
from amlbase.ledger.io.table import estimate_row_count
from amlbase.scoring.results import StageTiming
from amlbase.train.config.paths import expand_user_path
from amlbase.train.config.settings import DataSettings
from amlbase.train.stages.demo_dataset import get_or_generate_demo_files
from amlbase.train.stages.gpu_check import check_gpu_once
from amlbase.train.stages.resource_limits import validate_disk_space, validate_row_count
from amlbase.train.store.store import Store

log = logging.getLogger(__name__)

LOCATION_KEYS = ("source", "name", "path", "patterns", "rows", "seed")  # the other dataset keys go to the reader
FILE_SUFFIX_PATTERN = re.compile(r"(_trans)?(\.(csv|tsv|txt|parquet|pq|xlsx|xlsm|xls|ods|gz|zip))*$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class RawDataset:
    """A dataset as it was read, with all its labels. `is_download` marks a published AMLworld file."""

    name: str
    ledger: Ledger
    timing: StageTiming
    is_download: bool

    def compute_id_digests(self) -> list[str]:
        """Return the transaction ids' part of an output's key. It is empty without ids, as in released keys."""
        if self.ledger.ids is None:
            return []
        ids = self.ledger.ids.fill_null("").cast(pa.large_string())
        separator = pa.scalar("\0", pa.large_string())
        text = pc.binary_join(pa.LargeListArray.from_arrays([0, len(ids)], ids), separator)[0]
        return [compute_array_digest(np.frombuffer(text.as_buffer(), np.uint8))]


DatasetLoader = Callable[[DataSettings], RawDataset]


class CachingDatasetLoader:
    """Keeps the last dataset for the next job of a sweep. It lives for one command line, since files may change."""

    def __init__(self) -> None:
        self._key: tuple | None = None
        self._dataset: RawDataset | None = None

    def load_raw(self, settings: DataSettings) -> RawDataset:
        """Return the last dataset if `settings` name the same one, and otherwise `load_raw_dataset(settings)`."""
        key = (settings.dataset, settings.data_dir, settings.store, settings.device)
        if self._dataset is None or key != self._key:
            self._dataset = None  # before the next is read, so that memory holds only one
            self._dataset = load_raw_dataset(settings)
            self._key = key
        return self._dataset


def load_raw_dataset(settings: DataSettings) -> RawDataset:
    """Read the dataset that `settings.dataset` names, after downloading or generating its files if necessary."""
    dataset = settings.dataset
    name = get_dataset_name(dataset)
    source = dataset.get("path")
    patterns_path = dataset.get("patterns")
    if dataset["source"] == "amlworld":
        _validate_download_size(name, settings)
        source, patterns_path = fetch_amlworld(name, settings.data_directory)
        accounts = str(dataset.get("accounts")).lower()
        if accounts in ("true", "false"):
            accounts_path = fetch_file(source.with_name(get_accounts_file_name(name))) if accounts == "true" else None
            settings = replace(settings, dataset=dataset | {"accounts": accounts_path})
    elif dataset["source"] == "stand-in":
        store = Store.from_user_path(settings.store)
        source, patterns_path = get_or_generate_demo_files(store, dataset["rows"], dataset["seed"], name)
    started_at = time.perf_counter()
    ledger = read_table(source, settings, patterns_path and expand_user_path(patterns_path))
    timing = StageTiming("read", ledger.parser_device, time.perf_counter() - started_at)
    layout = f", read as {ledger.schema.layout}" if ledger.schema.layout and not ledger.is_amlworld else ""
    log.info(f"{name}: {len(ledger):,} rows, {len(ledger.transactions.accounts):,} accounts{layout}")
    return RawDataset(name, ledger, timing, is_download=dataset["source"] == "amlworld")


def read_table(source: Any, settings: DataSettings, patterns_path: Path | None = None, **options: Any) -> Ledger:
    """Call `read_ledger` on a path or a DataFrame with the dataset keys and `options`, if it fits in memory."""
    options |= {key: value for key, value in settings.dataset.items() if key not in LOCATION_KEYS}
    if isinstance(options.get("accounts"), str):
        options["accounts"] = expand_user_path(options["accounts"])
    if isinstance(source, str | Path):
        source = expand_user_path(source)
        row_count = estimate_row_count(source) if source.is_file() else 0
    else:
        row_count = len(source) if hasattr(source, "__len__") else 0  # the reader rejects other objects
    device = validate_resources(row_count, settings)
    with translate_gpu_errors(device, "reading the file"):
        ledger = read_ledger(source, patterns_path, use_cudf=device == "cuda", **options)
    validate_row_count(len(ledger), settings)
    return ledger


def validate_resources(row_count: int, settings: DataSettings) -> str:
    """Return the device for `row_count` rows. Raise AmlbaseError if they exceed memory or the GPU fails its check."""
    validate_row_count(row_count, settings)
    device = resolve_device(settings.device, row_count)
    if device == "cuda":
        check_gpu_once("history" if "history" in settings.get_feature_choices() else "gfp")
    return device


def get_dataset_name(dataset: dict[str, Any]) -> str:
    """Return `dataset.name`, or else the file's name without `_Trans` and its suffixes, as a safe directory name."""
    source = dataset.get("path")
    if dataset["source"] == "file" and source is None:
        raise AmlbaseError("dataset=file needs dataset.path=...")
    file_name = Path(source).name if isinstance(source, str | Path) else ""
    name = dataset.get("name") or FILE_SUFFIX_PATTERN.sub("", file_name)
    return Path(str(name)).name.strip(". ") or "data"


def _validate_download_size(name: str, settings: DataSettings) -> None:
    data_directory = settings.data_directory
    file_name = get_file_names(name)[0]
    if name in ROW_COUNTS and not (data_directory / file_name).exists():
        validate_row_count(ROW_COUNTS[name], settings)
        data_directory.mkdir(parents=True, exist_ok=True)
        partial_bytes = sum(path.stat().st_size for path in data_directory.glob(f".{file_name}*"))
        validate_disk_space(FILE_BYTES_PER_ROW * ROW_COUNTS[name] - partial_bytes, data_directory, file_name)
