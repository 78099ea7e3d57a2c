"""Modules as inputs of a cache key: which are the user's, which a function imports, and their source checksums."""

import dis
import site
import sys
import sysconfig
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from amlbase.core.checksums import compute_file_checksum
from amlbase.core.code_hashing.traversal import iterate_code

INSTALL_DIRECTORIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
SITE_DIRECTORIES = (*INSTALL_DIRECTORIES, *site.getsitepackages(), site.getusersitepackages())


def get_package_name(module_name: str) -> str:
    """Return the top-level package of a dotted module name."""
    return module_name.partition(".")[0]


def get_module_file(module_name: str) -> str | None:
    """Return the path of a module's file, or None if the module has none or is not imported."""
    return getattr(sys.modules.get(module_name), "__file__", None)


def is_identified_by_name(module_name: str) -> bool:
    """Return whether a module is in amlbase or the standard library, whose upgrades must not change a key."""
    package_name = get_package_name(module_name)
    return package_name == "amlbase" or package_name in sys.stdlib_module_names


def is_installed(module_name: str) -> bool:
    """Return whether an imported module is in amlbase, the standard library or a package of this environment."""
    return is_identified_by_name(module_name) or (get_module_file(module_name) or "").startswith(INSTALL_DIRECTORIES)


def is_user_module(module_name: str) -> bool:
    """Return whether a module's top-level package is outside the site directories. It need not be imported."""
    package_name = get_package_name(module_name)
    if package_name == "amlbase":
        return False
    if sys.modules.get(package_name):
        namespace = vars(sys.modules[package_name])
        locations = [namespace.get("__file__"), *namespace.get("__path__", ())]
    elif spec := find_spec(package_name):
        locations = [spec.origin if spec.has_location else None, *(spec.submodule_search_locations or ())]
    else:
        return False
    if not any(locations):
        return package_name not in sys.stdlib_module_names
    return not any(location.startswith(SITE_DIRECTORIES) for location in locations if location)


def is_user_definition(value: Any) -> bool:
    """Return whether `value` is a class or a Python function from a module that is not installed."""
    return isinstance(value, type | FunctionType) and not is_installed(value.__module__ or "builtins")


def compute_source_checksums(module_name: str) -> list[str]:
    """Return the checksums of all `.py` files of an imported package, in path order, or of a single module's file."""
    directories = getattr(sys.modules[module_name], "__path__", ())
    paths = [path for directory in directories for path in sorted(Path(directory).rglob("*.py"))]
    return [compute_file_checksum(path) for path in paths or [Path(get_module_file(module_name) or "")]]


def import_user_modules(function: FunctionType) -> Iterator[ModuleType]:
    """Import and yield the user's modules that import statements in `function` name, with their parent packages."""
    for module_name, attributes in _iterate_import_statements(function.__code__):
        yield from _import_with_parents(module_name, attributes, function.__globals__.get("__package__"))


def _iterate_import_statements(code: CodeType) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each import statement's module name, with its leading dots, and the attributes after `from ... import`."""
    for nested_code in iterate_code(code):
        instructions = [item for item in dis.get_instructions(nested_code) if item.opname != "EXTENDED_ARG"]
        for index, instruction in enumerate(instructions):
            if instruction.opname == "IMPORT_NAME":
                level = instructions[index - 2].argval
                attributes = instructions[index - 1].argval
                yield "." * level + instruction.argval, attributes or ()


def _import_with_parents(module_name: str, attributes: tuple[str, ...], anchor: str | None) -> Iterator[ModuleType]:
    """Yield nothing unless the module is the user's. A relative `module_name` starts at the package `anchor`."""
    try:
        absolute_name = resolve_name(module_name, anchor)
        if not is_user_module(absolute_name):
            return
        components = absolute_name.split(".")
        for length in range(1, len(components) + 1):
            yield import_module(".".join(components[:length]))
        __import__(absolute_name, fromlist=attributes)  # loads the attributes that are submodules
    except ImportError:  # an optional import; a required one fails again when the function runs
        return
