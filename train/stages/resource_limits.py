"""Rejecting a job at once if it would run out of memory or disk. docs/performance.md gives the measurements."""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path

import psutil

from amlbase.core.errors import AmlbaseError
from amlbase.features.families.registry import PEAK_BYTES_PER_ROW_BY_FEATURE_SET
from amlbase.ledger import MAX_ROWS
from amlbase.train.config.settings import DataSettings

BASE_BYTES = 500_000_000
PIPELINE_BYTES_PER_ROW = 170  # the peaks of reading, of the GFP features and of exporting are similar
# Chunks and training samples grow with the input up to MAX_WORKING_ROW_COUNT rows, and no further.
WORKING_BYTES_PER_ROW = 200
MAX_WORKING_ROW_COUNT = 5_000_000
PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


def validate_row_count(row_count: int, settings: DataSettings, model_bytes_per_row: int = 0) -> None:
    """Raise AmlbaseError if the peak of the reader, the features or the model would exceed the memory limit."""
    if row_count > MAX_ROWS:
        raise AmlbaseError(f"About {row_count:,} rows exceed the limit of {MAX_ROWS:,}")
    family_names = (family for family in settings.get_feature_choices() if isinstance(family, str))
    family_bytes_per_row = (PEAK_BYTES_PER_ROW_BY_FEATURE_SET.get(name, 0) for name in family_names)
    peak_bytes_per_row = max(PIPELINE_BYTES_PER_ROW, model_bytes_per_row, *family_bytes_per_row)
    working_bytes = WORKING_BYTES_PER_ROW * min(row_count, MAX_WORKING_ROW_COUNT)
    validate_memory(BASE_BYTES + working_bytes + row_count * peak_bytes_per_row, f"About {row_count:,} rows")


def validate_memory(required_bytes: float, subject: str) -> None:
    """Raise AmlbaseError, starting with `subject`, if the machine or its cgroup has under `required_bytes`."""
    machine_bytes = psutil.virtual_memory().total
    cgroup_bytes = min(read_cgroup_limits(), default=math.inf)
    limit_bytes = min(machine_bytes, cgroup_bytes)
    if required_bytes > limit_bytes:
        limit_source = "this job's or container's limit is" if cgroup_bytes < machine_bytes else "this machine has"
        raise AmlbaseError(
            f"{subject} would take {_format_size(required_bytes)} of memory, "
            f"and {limit_source} {_format_size(limit_bytes)}"
        )


def validate_disk_space(required_bytes: float, directory: Path, subject: str) -> None:
    """Raise AmlbaseError, starting with `subject`, if the disk of `directory` has under `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise AmlbaseError(
            f"{subject} would take {_format_size(required_bytes)} in {directory}, "
            f"whose disk has {_format_size(free_bytes)} free"
        )


def read_cgroup_limits() -> Iterator[int]:
    """Yield the memory limits, in bytes, of this process's cgroup and its ancestors. Slurm limits an ancestor."""
    if not PROCESS_CGROUP_FILE.exists():
        return
    for line in PROCESS_CGROUP_FILE.read_text().splitlines():
        _, controllers, group_path = line.split(":", 2)
        is_version_2 = not controllers
        if not is_version_2 and "memory" not in controllers.split(","):
            continue
        group = Path(group_path.lstrip("/"))
        for ancestor in (group, *group.parents):
            path = CGROUP_ROOT / controllers / ancestor / ("memory.max" if is_version_2 else "memory.limit_in_bytes")
            if path.exists() and (limit := path.read_text().strip()).isdigit():
                yield int(limit)


def _format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.2f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"
