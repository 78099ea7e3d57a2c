import gc
import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from amlbase.core.backend import get_cuda_unavailable_reason
from support.gpu import simulate_gpu

# Snap ML has no wheel for Python 3.13.
collect_ignore_glob = ["*_against_snap_ml.py"] if sys.version_info >= (3, 13) else []

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help="skip the test files that import a missing package")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    match = report.failed and re.search(r"No module named '(?!amlbase|support)\S+'", str(report.longrepr))
    if match and collector.config.getoption("skip_missing"):
        report.outcome = "skipped"
        report.longrepr = (str(collector.path), 0, match[0])
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker("simulated_gpu")
        # A file's tests share fixtures. These also share kernels, which two workers would both compile.
        uses_stream_kernels = item.path.parent.name == "features" or item.path.name == "test_docs.py"
        group = "features" if uses_stream_kernels else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


def pytest_collection_finish():
    gc.freeze()  # otherwise every garbage collection traverses all the imported libraries
    gc.set_threshold(200_000)  # Numba and OmegaConf allocate many objects, which would trigger constant collections


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := get_cuda_unavailable_reason()):
        pytest.skip(reason)


@pytest.fixture
def gpu():
    """A simulated GPU for the duration of the test. `support.gpu` describes it."""
    with simulate_gpu() as simulated_gpu:
        yield simulated_gpu


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("simulated", marks=pytest.mark.simulated_gpu),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request):
    """Run a test on the CPU, on the simulated GPU and on a real one. The value is "cpu" or "cuda"."""
    if request.param == "simulated":
        request.getfixturevalue("gpu")
    return "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture
def skipped_charts():
    from support.exports import skip_charts  # it imports Hydra, which a plain GPU machine lacks

    with skip_charts():
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of real AMLworld rows and the release's test vectors."""
    if not os.environ.get("AMLBASE_SHARED"):
        pytest.skip("AMLBASE_SHARED is not set")
    return Path(os.environ["AMLBASE_SHARED"]).resolve()


@pytest.fixture(scope="session")
def real_files(shared):
    return shared / "amlworld/HI-Small_illicit_subgraph_36595.csv", shared / "amlworld/HI-Small_Patterns.txt"
