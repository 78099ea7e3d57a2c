"""The structure of the project: its import graph, its declared dependencies and the contents of its wheel."""

import ast
import shutil
import subprocess
import sys
import tomllib
import zipfile
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import amlbase
from support.processes import run_in_subprocess

ROOT = Path(__file__).parents[1]
ALLOWED_IMPORTS = {
    "core": set(),
    "ledger": {"core"},
    "features": {"core", "ledger"},
    "scoring": {"core", "ledger"},
    "models": {"core", "ledger", "features", "scoring"},
    "train": {"core", "ledger", "features", "scoring", "models"},
}
TRAIN_LAYERS = ("config", "store", "stages", "export", "commands", "cli")
SOURCE_PATHS = [path for package in ALLOWED_IMPORTS for path in sorted((ROOT / package).rglob("*.py"))]
HYDRA_MODULES = {"hydra", "omegaconf"}
# They are not installed without a GPU, so `packages_distributions` cannot map them.
GPU_DISTRIBUTIONS = {
    "cudf": ["cudf-cu13"],
    "pylibcugraph": ["pylibcugraph-cu13"],
    "cupy": ["cupy-cuda13x"],
    "numba_cuda": ["numba-cuda"],
}


@cache
def scan_source(path):
    """Return the import statements and class definitions of a source file, at any depth."""
    nodes = ast.walk(ast.parse(path.read_text()))
    return [node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef)]


def list_imports(path):
    """Return the dotted names that a source file imports. `from a import b` gives a.b, even if b is not a module."""
    names = []
    for node in scan_source(path):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def list_directory_imports(directory):
    return [name for path in (ROOT / directory).rglob("*.py") for name in list_imports(path)]


def get_top_level_modules(names):
    return {name.partition(".")[0] for name in names}


def get_subpackages(names, package):
    """Return the direct children of `package` among the dotted `names`."""
    prefix = f"{package}."
    return get_top_level_modules(name.removeprefix(prefix) for name in names if name.startswith(prefix))


def get_module_name(path):
    return ".".join(("amlbase", *path.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__")


def assert_acyclic(graph):
    TopologicalSorter(graph).prepare()  # raises CycleError, which lists the cycle


@pytest.fixture(scope="module")
def module_graph():
    """The source files that each source file imports, also within functions."""
    paths = {get_module_name(path): path for path in SOURCE_PATHS}
    graph = {}
    for path in SOURCE_PATHS:
        modules = {name if name in paths else name.rpartition(".")[0] for name in list_imports(path)}
        graph[path] = {paths[module] for module in modules if module.startswith("amlbase.")}
    assert any(graph.values())
    return graph


@pytest.fixture(scope="module")
def project_metadata():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_module_imports_are_acyclic(module_graph):
    assert_acyclic(module_graph)


def test_directory_imports_are_acyclic(module_graph):
    """An `__init__` module may re-export its subpackages, so its imports are excluded."""
    graph = {path.parent: set() for path in module_graph}
    for path, imported_paths in module_graph.items():
        if path.stem != "__init__":
            graph[path.parent] |= {imported_path.parent for imported_path in imported_paths} - {path.parent}
    assert_acyclic(graph)


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_package_imports_only_allowed_packages(package):
    assert get_subpackages(list_directory_imports(package), "amlbase") <= ALLOWED_IMPORTS[package] | {package}


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_package_imports_no_forbidden_library(package):
    forbidden_modules = {"snapml"} if package == "train" else {"snapml", *HYDRA_MODULES}
    assert not get_top_level_modules(list_directory_imports(package)) & forbidden_modules


@pytest.mark.parametrize("layer", TRAIN_LAYERS[:-1])
def test_train_layer_imports_only_earlier_layers(layer):
    imported_layers = get_subpackages(list_directory_imports(f"train/{layer}"), "amlbase.train")
    assert imported_layers <= set(TRAIN_LAYERS[: TRAIN_LAYERS.index(layer) + 1])


def test_only_command_layers_import_hydra():
    paths = (
        path for path in (ROOT / "train").rglob("*.py") if get_top_level_modules(list_imports(path)) & HYDRA_MODULES
    )
    assert {path.relative_to(ROOT / "train").parts[0] for path in paths} == {"cli", "config", "commands"}


def test_class_names_are_unique():
    counts = Counter(node.name for path in SOURCE_PATHS for node in scan_source(path) if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_public_names_resolve():
    assert [getattr(amlbase, name).__name__ for name in amlbase.__all__] == list(amlbase.__all__)


def test_libraries_are_imported_lazily():
    code = "import sys, amlbase; assert 'numpy' not in sys.modules; amlbase.run; print(*sys.modules)"
    assert not {"torch", "lightgbm", "xgboost", "sklearn"} & set(run_in_subprocess(code).split())


def test_networks_import_without_optional_libraries():
    blocked_modules = ("hydra", "omegaconf", "lightgbm", "xgboost", "cudf", "pylibcugraph", "filelock", "kagglehub")
    network_modules = [f"amlbase.models.gnn.{name}.network" for name in ("multi_gnn", "gcpal", "fraudgt")]
    network_modules += ["amlbase.models.gnn.trainer", "amlbase.models.graph_tensors.neighbor_loader"]
    blocking_code = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))"
    run_in_subprocess(f"{blocking_code}; import {', '.join(network_modules)}")


def test_wheel_has_every_source_file_once(tmp_path):
    expected = {"amlbase/__init__.py", "amlbase/py.typed"}
    shutil.copytree(ROOT / "src/amlbase", tmp_path / "src/amlbase", symlinks=True)
    for package in (*ALLOWED_IMPORTS, "conf"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"amlbase/{path.relative_to(tmp_path)}" for path in (tmp_path / package).rglob("*.*")}
    for file_name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / file_name, tmp_path)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_every_imported_distribution_is_declared(project_metadata):
    requirements = chain(project_metadata["dependencies"], *project_metadata["optional-dependencies"].values())
    declared_names = {canonicalize_name(Requirement(requirement).name) for requirement in requirements}
    distributions = packages_distributions() | GPU_DISTRIBUTIONS
    modules = get_top_level_modules(name for path in SOURCE_PATHS for name in list_imports(path))
    for module in modules - sys.stdlib_module_names - {"amlbase"}:
        assert declared_names & set(map(canonicalize_name, distributions[module])), module


def test_constraints_pin_dependencies_within_bounds(project_metadata):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pinned_versions = dict(line.split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, project_metadata["dependencies"]):
        assert pinned_versions[requirement.name] in requirement.specifier
