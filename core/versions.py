"""The installed versions, for provenance and bug reports."""

import platform
from importlib import metadata

LIBRARIES = ("amlbase", "numpy", "numba", "pyarrow", "scikit-learn", "lightgbm", "xgboost", "torch", "torch_geometric")
GPU_LIBRARIES = (
    "numba-cuda",
    *(f"{name}{cuda}" for cuda in (12, 13) for name in ("cudf-cu", "pylibcugraph-cu", "xgboost-cu", "nvidia-nccl-cu")),
    "cupy-cuda12x",
    "cupy-cuda13x",
)


def get_library_versions(packages: tuple[str, ...] = LIBRARIES) -> dict[str, str]:
    """Return the versions of Python and of those distributions in `packages` that are installed, by name."""
    versions = {name: installed.version for name in packages for installed in metadata.distributions(name=name)}
    return {"python": platform.python_version()} | versions
