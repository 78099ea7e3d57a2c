"""Jobs that would exceed the memory or the disk are rejected before they start."""

import shutil
from pathlib import Path

import psutil
import pytest

from amlbase.ledger.downloads import amlworld
from amlbase.train.stages import resource_limits
from support.commands import run_expecting_error


@pytest.fixture
def one_megabyte_limit(monkeypatch):
    monkeypatch.setattr(resource_limits, "read_cgroup_limits", lambda: [10**6])


@pytest.mark.parametrize(
    ("cgroup_line", "limit_path"),
    [
        pytest.param("0::/job/step", Path("job/memory.max"), id="version 2"),
        pytest.param("4:memory:/job/step", Path("memory/job/memory.limit_in_bytes"), id="version 1"),
    ],
)
def test_memory_limit_is_read_from_ancestor_cgroup(cgroup_line, limit_path, monkeypatch):
    limit_path.parent.mkdir(parents=True)
    limit_path.write_text("123\n")
    Path("memory.max").write_text("max\n")
    Path("cgroup").write_text(f"3:cpu:/other\n{cgroup_line}\n")
    monkeypatch.setattr(resource_limits, "PROCESS_CGROUP_FILE", Path("cgroup"))
    monkeypatch.setattr(resource_limits, "CGROUP_ROOT", Path())
    assert list(resource_limits.read_cgroup_limits()) == [123]


def test_run_reports_memory_estimate(one_megabyte_limit, demo_files, capsys):
    message = run_expecting_error(capsys, "run", *demo_files.overrides)
    assert "MB of memory, and this job's or container's limit is 1.0 MB" in message


def test_synth_reports_memory_estimate(one_megabyte_limit, capsys):
    assert "GB of memory" in run_expecting_error(capsys, "synth", "rows=100000000")


@pytest.mark.parametrize(
    ("memory_bytes", "free_disk_bytes", "message"),
    [pytest.param(16e9, 1e12, "of memory", id="memory"), pytest.param(1e12, 10e9, "whose disk has", id="disk")],
)
def test_limits_are_checked_before_download(memory_bytes, free_disk_bytes, message, capsys, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=memory_bytes)
    disk_usage = shutil.disk_usage(".")._replace(free=free_disk_bytes)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk_usage)
    monkeypatch.setattr(resource_limits, "read_cgroup_limits", list)
    monkeypatch.setattr(amlworld, "_download_with_lock", lambda path: pytest.fail("the download started"))
    assert message in run_expecting_error(capsys, "run", "dataset=hi_large")
