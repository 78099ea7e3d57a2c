"""The CUDA build of the GFP features: in Numba's interpreter, on the simulated GPU, and on a real one if present."""

import numpy as np
import pytest

from amlbase.core.backend import get_backend
from amlbase.features import GFP_COLUMNS, gfp_signals
from amlbase.ledger.synth import generate_demo_ledger
from support.cuda_checks import compare_cases_with_cpu, create_gfp_cases
from support.graphs import assert_same_features, generate_disordered_stream
from support.processes import run_in_subprocess

# The interpreter starts a thread per task, and label propagation along a cycle needs quadratically many tasks.
INTERPRETER_SCRIPT = """
from support.cuda_checks import compare_cases_with_cpu, create_gfp_cases, create_interpreted_backend
print(compare_cases_with_cpu(create_interpreted_backend(), create_gfp_cases(cycle_length=36, cycle_batch_size=24)))
"""
FREE_BYTES = {"one chunk": 80 << 30, "several chunks": 9_000_000, "schedule on the host": 5_000_000}
PATTERN_COLUMN_COUNT = GFP_COLUMNS.index("src_out_fan")


def test_interpreted_cuda_matches_cpu():
    pytest.importorskip("numba_cuda")
    assert run_in_subprocess(INTERPRETER_SCRIPT, NUMBA_ENABLE_CUDASIM=1) == str(len(create_gfp_cases()))


@pytest.mark.parametrize("free_bytes", FREE_BYTES.values(), ids=FREE_BYTES)
@pytest.mark.parametrize("view", ["past", "published"])
def test_simulated_gpu_matches_cpu_at_any_memory_size(view, free_bytes, gpu):
    gpu.free_bytes = free_bytes
    edges = generate_disordered_stream(0, row_count=30_000)
    assert_same_features(gfp_signals(*edges, view=view, device="cuda"), gfp_signals(*edges, view=view, device="cpu"))
    assert gpu.launch_counts["find_cycles"]


def test_small_graphs_match_cpu_on_every_device(device):
    cases = create_gfp_cases()
    assert compare_cases_with_cpu(get_backend(device), cases) == len(cases)


@pytest.mark.gpu
@pytest.mark.parametrize("view", ["past", "published"])
def test_real_gpu_matches_cpu_on_long_streams(view):
    transactions = generate_demo_ledger(1_000_000).transactions
    demo_edges = transactions.src, transactions.dst, transactions.time, transactions.amount_received
    for edges in (demo_edges, generate_disordered_stream(0)):
        actual = gfp_signals(*edges, view=view, device="cuda")
        assert_same_features(actual, gfp_signals(*edges, view=view, device="cpu"))
        assert np.count_nonzero(actual[:, :PATTERN_COLUMN_COUNT])
