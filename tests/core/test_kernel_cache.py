"""Later processes reuse a compiled kernel, but never after a change to the code that it references."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType

import numpy as np
import pytest

from amlbase.core.backend import cache, get_backend, to_host
from amlbase.core.backend.cache_keys import compute_kernel_key
from support.processes import run_in_subprocess

KERNEL_SOURCE = """
from collections import namedtuple
Pair = namedtuple("Pair", "left right")
STEP, UNUSED = 3, 0
def scale_value(value):
    return value * STEP
def unreferenced():
    return 1
def fill_array(task, pair, out):
    out[task] = scale_value(task) + pair.left
"""
KERNEL_OUTPUT = [1, 4, 7]
LAUNCH_SCRIPT = """
import numba.core.event, numpy as np, custom_kernels
from amlbase.core.backend import to_host
from support.gpu import simulate_gpu
with simulate_gpu() as gpu, numba.core.event.install_recorder("numba:compile") as compilations:
    out = gpu.backend.xp.zeros(3, np.int64)
    gpu.backend.launch_kernel(custom_kernels.fill_array, 3, custom_kernels.Pair(1, 2), out)
    print(to_host(out).tolist(), len(gpu.linked_kernels), bool(compilations.buffer))
"""
CONSTANTS_SOURCE = """
import collections, types, numpy as np
limits = types.ModuleType("limits")
limits.MAX_COUNT = 8
TABLE = np.zeros(5_000)
SCALE = 0.5
BOUNDS = collections.namedtuple("Bounds", "low high")(0, 1)
def first(): return 1
def second(): return 2
selected = first
def kernel(task): return first() + second() + selected() + limits.MAX_COUNT + TABLE[task] + SCALE + BOUNDS.low
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty kernel cache."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    return tmp_path / "amlbase"


def create_module(source=KERNEL_SOURCE):
    module = ModuleType("custom_kernels")
    exec(source, vars(module))
    return module


def run_kernel(module, monkeypatch, backend=None):
    """Return the output of the module's kernel for three tasks, by default on the CPU."""
    backend = backend or get_backend("cpu")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    out = backend.xp.zeros(3, np.int64)
    backend.launch_kernel(module.fill_array, 3, module.Pair(1, 2), out)
    return to_host(out).tolist()


@pytest.mark.parametrize(
    ("old_text", "new_text", "expected_output", "expected_file_count"),
    [
        ("= 3, 0", "= 4, 0", [1, 5, 9], 2),
        ("value * STEP", "value + STEP", [4, 5, 6], 2),
        ("left right", "right left", [2, 5, 8], 2),
        ("= 3, 0", "= 3, 1", KERNEL_OUTPUT, 1),
        ("    return 1", "\n\n    return 2", KERNEL_OUTPUT, 1),
    ],
)
def test_only_referenced_edits_recompile(
    old_text, new_text, expected_output, expected_file_count, cache_directory, monkeypatch
):
    assert run_kernel(create_module(), monkeypatch) == KERNEL_OUTPUT
    assert run_kernel(create_module(KERNEL_SOURCE.replace(old_text, new_text)), monkeypatch) == expected_output
    assert len(list(cache_directory.iterdir())) == expected_file_count


@pytest.mark.parametrize(
    "edit",
    [
        "limits.MAX_COUNT = 9",
        "TABLE[2_500] = 1",
        "TABLE = TABLE.astype(np.float32)",
        "SCALE = np.float32(0.5)",
        "BOUNDS = collections.namedtuple('Bounds', 'high low')(0, 1)",
        "selected = second",
    ],
)
def test_key_covers_referenced_globals(edit):
    original, unchanged, edited = (
        compute_kernel_key(create_module(CONSTANTS_SOURCE + text).kernel) for text in ("", "", edit)
    )
    assert original == unchanged != edited


def test_second_process_neither_compiles_nor_links(gpu, cache_directory, tmp_path):
    (tmp_path / "custom_kernels.py").write_text(KERNEL_SOURCE)
    assert run_in_subprocess(LAUNCH_SCRIPT, tmp_path) == f"{KERNEL_OUTPUT} 1 True"
    assert run_in_subprocess(LAUNCH_SCRIPT, tmp_path) == f"{KERNEL_OUTPUT} 0 False"


def test_concurrent_launches_link_once(gpu, cache_directory, monkeypatch):
    module = create_module()
    backend = gpu.backend
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda _: run_kernel(module, monkeypatch, backend), range(8)))
    assert outputs == [KERNEL_OUTPUT] * 8
    assert len(gpu.linked_kernels) == 1


def test_truncated_file_is_recompiled(cache_directory, monkeypatch):
    run_kernel(create_module(), monkeypatch)
    (path,) = cache_directory.iterdir()
    path.write_bytes(path.read_bytes()[:200])
    assert run_kernel(create_module(), monkeypatch) == KERNEL_OUTPUT
    assert path.stat().st_size > 200


@pytest.mark.parametrize("has_temporary_directory", [True, False])
def test_kernel_runs_with_read_only_directories(has_temporary_directory, tmp_path, monkeypatch):
    unwritable_path = tmp_path / "file"
    unwritable_path.touch()  # even root cannot create a directory inside a file
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(unwritable_path))
    monkeypatch.setattr(cache, "__file__", str(unwritable_path / "cache.py"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if has_temporary_directory else unwritable_path))
    assert run_kernel(create_module(), monkeypatch) == KERNEL_OUTPUT
    assert len(list(tmp_path.glob("*/*.kernel"))) == has_temporary_directory


def test_world_writable_temporary_directory_is_not_used(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    directory = tmp_path / f"amlbase-kernels-{os.getuid()}"
    assert directory in list(cache.iterate_cache_directories())
    directory.chmod(0o777)
    assert directory not in list(cache.iterate_cache_directories())
