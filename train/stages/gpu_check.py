"""Comparing a GPU's results with the CPU's, in `doctor` and automatically in the first run on each GPU."""

import logging
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import get_backend, get_gpu_name, to_host, translate_gpu_errors
from amlbase.core.checksums import compute_digest
from amlbase.core.code_hashing.modules import compute_source_checksums
from amlbase.core.errors import AmlbaseError
from amlbase.core.versions import GPU_LIBRARIES, LIBRARIES, get_library_versions
from amlbase.features import GfpSettings
from amlbase.features.encoding import Encoding
from amlbase.features.families.registry import create_families
from amlbase.features.family import FeatureContext
from amlbase.features.matrix import compute_columns
from amlbase.ledger import Ledger, Transactions, read_ledger
from amlbase.ledger.synth import generate_demo_ledger, write_demo_dataset

log = logging.getLogger(__name__)

CHECKED_PACKAGES = ("amlbase.core.backend", "amlbase.features")  # an edit to one of these repeats the check
CHECK_ROW_COUNT = 30_000
# Every 25th row is redirected to a dense cluster of accounts, so that the graph has many cycles.
CLUSTER_ROW_STEP = 25
CLUSTER_ACCOUNT_COUNT = 48
FLOAT_TOLERANCE = 1e-5  # relative and absolute; counts must be equal


class TimedFeatures(NamedTuple):
    """A feature matrix on the host, with its column names and the time to compute it."""

    values: np.ndarray
    columns: list[str]
    seconds: float


@cache
def check_gpu_once(feature_set: str) -> None:
    """Run `compare_with_cpu`, unless it has passed with this GPU, these library versions and this source code.

    A passed check is recorded as a file in the kernel cache.
    """
    from amlbase.core.backend.cache import read_cache_file, write_cache_file  # Numba is slow to import

    with translate_gpu_errors("cuda", "comparing it with the CPU"):
        checksums = [compute_source_checksums(package) for package in CHECKED_PACKAGES]
        digest = compute_digest(get_gpu_name(), get_library_versions(LIBRARIES + GPU_LIBRARIES), checksums)
        file_name = f"{feature_set}_{digest}.checked"
        if not read_cache_file(file_name):
            log.info("First use of this GPU: compiling the kernels, and comparing their results with the CPU's")
            write_cache_file(file_name, "\n".join(compare_with_cpu("cuda", feature_set)).encode())


def compare_with_cpu(device: str, feature_set: str = "history") -> list[str]:
    """Compute features from a generated file on `device` and on the CPU, and return one report line per comparison.

    The past view uses `feature_set`, and the published view "gfp". Raise AmlbaseError at the first mismatch.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "check.csv"
        write_demo_dataset(_generate_cyclic_ledger(), path, path.with_suffix(".txt"))
        expected = read_ledger(path, use_cudf=False)
        actual = read_ledger(path, use_cudf=device == "cuda")
    return [
        _compare_ledgers(actual, expected),
        _compare_components(expected.transactions, device),
        _compare_features(expected.transactions, device, "past", feature_set),
        _compare_features(expected.transactions, device, "published", "gfp"),
    ]


def _generate_cyclic_ledger() -> Ledger:
    ledger = generate_demo_ledger(CHECK_ROW_COUNT, seed=0)
    src = ledger.transactions.src.copy()
    dst = ledger.transactions.dst.copy()
    redirected = slice(None, None, CLUSTER_ROW_STEP)
    rng = np.random.default_rng(0)
    src[redirected], dst[redirected] = rng.integers(0, CLUSTER_ACCOUNT_COUNT, (2, len(src[redirected])))
    return replace(ledger, transactions=replace(ledger.transactions, src=src, dst=dst))


def _compare_ledgers(actual: Ledger, expected: Ledger) -> str:
    has_equal_labels = np.array_equal(actual.labels, expected.labels)  # type: ignore[arg-type]
    if actual.transactions.digest != expected.transactions.digest or not has_equal_labels:
        raise _make_mismatch_error("the parsed file")
    return f"reader on {actual.parser_device}: agrees"


def _compare_components(transactions: Transactions, device: str) -> str:
    """The GPU may give several components one label, but it must not split any."""
    expected = _label_components(transactions, "cpu")
    actual = _label_components(transactions, device)
    if len(set(zip(expected, actual, strict=True))) != len(set(expected)):
        raise _make_mismatch_error("the strongly connected components")
    return "components: agree"


def _label_components(transactions: Transactions, device: str) -> list[int]:
    backend = get_backend(device)
    src = backend.to_device(transactions.src)
    dst = backend.to_device(transactions.dst)
    return to_host(backend.label_components(src, dst, len(transactions.accounts))).tolist()


def _compare_features(transactions: Transactions, device: str, view: str, feature_set: str) -> str:
    settings = GfpSettings.from_params()
    context = FeatureContext(view, Encoding.from_training_rows(transactions), settings, device="cpu")
    expected = _compute_features(transactions, feature_set, context)
    actual = _compute_features(transactions, feature_set, replace(context, device=device))
    for index, column in enumerate(expected.columns):
        tolerance = 0 if index in settings.count_column_indices else FLOAT_TOLERANCE
        if not np.allclose(actual.values[:, index], expected.values[:, index], tolerance, tolerance, equal_nan=True):
            raise _make_mismatch_error(f"the column {column} of view={view}")
    return f"view={view}: agrees; cpu {expected.seconds:.2f} s, gpu {actual.seconds:.2f} s, including compilation"


def _compute_features(transactions: Transactions, feature_set: str, context: FeatureContext) -> TimedFeatures:
    start_time = time.perf_counter()
    blocks = [
        compute_columns(family, transactions, context.backend) for family in create_families(feature_set, context)
    ]
    return TimedFeatures(
        values=np.hstack([block.to_host() for block in blocks]),
        columns=[name for block in blocks for name in block.names],
        seconds=time.perf_counter() - start_time,
    )


def _make_mismatch_error(subject: str) -> AmlbaseError:
    return AmlbaseError(
        f"The GPU and the CPU disagree on {subject}. Use device=cpu, and report the output of `amlbase doctor`"
    )
