"""Comparisons of a CUDA backend with the CPU's, on graphs that are small enough for Numba's CUDA interpreter."""

from threading import Thread
from typing import NamedTuple

import numpy as np

from amlbase.core.backend import get_backend
from amlbase.features import GFP_COLUMNS, GfpSettings
from amlbase.features.gfp.batch import write_gfp_features
from amlbase.features.gfp.inputs import open_validated_edges
from support.graphs import assert_same_features, generate_cycle, generate_random_graph

CYCLE_COLUMNS = [index for index, name in enumerate(GFP_COLUMNS) if "cycle" in name]


class GfpCase(NamedTuple):
    """The edges (src, dst, time, amount) and the options of one comparison."""

    edges: tuple
    view: str
    batch_size: int = 128
    chunk_row_count: int | None = None


def create_gfp_cases(cycle_length=200, cycle_batch_size=128):
    """Return cases for both views. The cycle must overflow the initial search stacks and span two batches."""
    return [
        GfpCase(generate_cycle(cycle_length), "past"),
        GfpCase(generate_cycle(cycle_length), "published", batch_size=cycle_batch_size),
        GfpCase(generate_random_graph(1, 90), "past", chunk_row_count=30),
        GfpCase(generate_random_graph(3, 90), "published", batch_size=7, chunk_row_count=30),
        GfpCase(generate_random_graph(4, 60), "published"),
    ]


def compare_cases_with_cpu(backend, cases):
    """Assert that `backend` computes the CPU's features for each case, and return the number of cases."""
    for case in cases:
        expected = _compute_features(get_backend("cpu"), case)
        assert_same_features(_compute_features(backend, case), expected)
        assert expected[:, CYCLE_COLUMNS].any()
    return len(cases)


def create_interpreted_backend():
    """Return a CUDA backend that runs its kernels as Python on NumPy arrays, with bounds checks.

    It requires NUMBA_ENABLE_CUDASIM=1, and it patches modules permanently, so call it in a subprocess.
    """
    from numba.cuda.simulator.kernel import BlockThread

    from amlbase.core.backend import cuda

    def run_to_completion(thread):
        """The simulator's polling would starve the threads, and no task waits for another."""
        Thread.start(thread)
        thread.join()

    BlockThread.start = run_to_completion
    cuda.THREADS_PER_BLOCK = 8
    cuda.MIN_GRID_BLOCKS = 1

    class InterpretedBackend(cuda.CudaBackend):
        xp = np
        worker_count = 16
        has_cugraph = False

        def __init__(self):
            """Skip the import of CuPy."""

        def get_free_bytes(self):
            return 1 << 40

    return InterpretedBackend()


def _compute_features(backend, case):
    settings = GfpSettings.from_params({"batch_size": case.batch_size})
    src, *_ = case.edges
    features = np.zeros((len(src), len(GFP_COLUMNS)), np.float32)
    with open_validated_edges(*case.edges) as (edges, time_origin):
        write_gfp_features(
            backend, edges, time_origin, case.view, settings, features, chunk_row_count=case.chunk_row_count
        )
    return features
