"""Descriptions of arbitrary objects: the user's classes and functions by their code, and installed ones by name."""

import sys
from collections.abc import Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from amlbase.core.checksums import compute_file_checksum
from amlbase.core.code_hashing.dependencies import (
    DESCRIBED_SPECIAL_METHODS,
    DependencyCollector,
    find_pickled_user_definitions,
)
from amlbase.core.code_hashing.modules import (
    get_module_file,
    get_package_name,
    is_identified_by_name,
    is_installed,
    is_user_definition,
)
from amlbase.core.code_hashing.traversal import (
    SCALAR_TYPES,
    CodeDescriber,
    get_closure_values,
    get_dotted_name,
    get_referenced_globals,
)

REPEATED_VALUE = "..."


class UserCodeDescriber(CodeDescriber):
    """Describes objects as JSON values, and collects the indirect dependencies that a description omits.

    Args:
        released_names: The dotted name to record for a top-level class or function of amlbase, by its current name.
    """

    def __init__(self, released_names: Mapping[str, str]) -> None:
        self.dependencies = DependencyCollector()
        self._released_names = released_names
        # By id: the values that enclose the current one, and the user's definitions among their earlier items.
        self._described: dict[int, Any] = {}

    def describe(self, value: Any) -> Any:
        """Return the description of `value`, or REPEATED_VALUE if it contains itself or is a repeated definition."""
        if isinstance(value, SCALAR_TYPES):
            return value
        outer_described = self._described
        if id(value) in outer_described:
            return REPEATED_VALUE
        self.dependencies.visit(value)
        self._described = outer_described | {id(value): value}
        description = super().describe(value)
        self._described = outer_described
        if is_user_definition(value):
            outer_described[id(value)] = value  # later items of the same container do not repeat its description
        return description

    def describe_dependencies(self) -> list[Any]:
        """Return the descriptions of the indirect dependencies of all that was described, and of theirs in turn."""
        descriptions = []
        for dependency in self.dependencies.iterate_dependencies():
            self._described = {}
            descriptions.append(self.describe(dependency))
        return descriptions

    def describe_module(self, module_name: str) -> Any:
        """Return the module's name and, outside amlbase and the standard library, its version and file checksum."""
        if is_identified_by_name(module_name):
            return module_name
        version = getattr(sys.modules.get(get_package_name(module_name)), "__version__", "")
        path = get_module_file(module_name) or ""
        has_source = path.endswith(".py") and Path(path).is_file()
        return [module_name, str(version), compute_file_checksum(Path(path)) if has_source else None]

    def describe_function(self, function: FunctionType) -> Any:
        """Return an installed function's name, or a user function's code, defaults, closure and globals."""
        if is_installed(function.__module__):
            return self._describe_installed_definition(function)
        defaults = function.__defaults__, function.__kwdefaults__
        references = get_closure_values(function), get_referenced_globals(function)
        return self.describe((function.__code__, *defaults, *references))

    def describe_object(self, value: Any) -> Any:
        """Return the description of a class, or of an instance's class and its parameters or attributes."""
        if isinstance(value, type):
            return self._describe_class(value)
        if hasattr(value, "get_params"):
            return self.describe((type(value), value.get_params(deep=False)))
        if hasattr(value, "__wrapped__"):
            return self.describe(value.__wrapped__)
        module_name = type(value).__module__
        if not is_installed(module_name) or module_name.startswith("amlbase."):
            return self.describe((type(value), getattr(value, "__dict__", None)))
        return self._describe_library_object(value)

    def _describe_class(self, described_class: type) -> Any:
        if is_installed(described_class.__module__):
            return self._describe_installed_definition(described_class)
        members = {
            name: _unwrap_descriptor(member)
            for name, member in vars(described_class).items()
            if not name.startswith(("__", "_abc_")) or name in DESCRIBED_SPECIAL_METHODS
        }
        return self.describe((described_class.__qualname__, described_class.__bases__, members))

    def _describe_installed_definition(self, definition: type | FunctionType) -> list[Any]:
        name, dot, nested_name = definition.__qualname__.partition(".")
        if get_package_name(definition.__module__) == "amlbase" and name in self._released_names:
            released_name = self._released_names[name]
            return [released_name + dot + nested_name, released_name.rpartition(".")[0]]
        return [get_dotted_name(definition), self.describe_module(definition.__module__)]

    def _describe_library_object(self, value: Any) -> str:
        """Hash the pickle of `value`. It refers to functions and classes by name, so the user's become dependencies."""
        import joblib

        try:
            digest = joblib.hash(value)
            references = find_pickled_user_definitions(value)
        except Exception:  # pickling a lock, an open file or a lambda may raise any exception
            digest = get_dotted_name(type(value))
            references = [vars(value)] if getattr(value, "__dict__", None) else []
        self.dependencies.add_unvisited(references)
        return digest


def _unwrap_descriptor(member: Any) -> Any:
    """Return the function of a property, cached property, partial, class method or static method; else `member`."""
    return getattr(member, "fget", None) or getattr(member, "func", None) or getattr(member, "__func__", member)
