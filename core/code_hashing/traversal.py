"""The traversal of containers, code objects and the globals that a function references."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

from amlbase.core.checksums import compute_array_digest, compute_digest

SCALAR_TYPES = (NoneType, str, int, float)


class CodeDescriber(ABC):
    """Converts a value to nested lists of scalars that are equal in every process until the value or its code changes.

    Code is read from memory, since a notebook has no file and a file may have changed since it was imported.
    Stored run keys are digests of these descriptions, so their format must not change.
    """

    def describe(self, value: Any) -> Any:
        """Return the description of `value`. Every nested value passes through this method."""
        if isinstance(value, SCALAR_TYPES):
            return value
        if isinstance(value, (list, tuple)):
            return [self.describe(item) for item in value]
        if isinstance(value, (set, frozenset)):
            return sorted(compute_digest(self.describe(item)) for item in value)
        if isinstance(value, dict):
            return [[self.describe(key), self.describe(item)] for key, item in value.items()]
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            return compute_array_digest(value)
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
        if isinstance(value, partial):
            return self.describe((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.describe((value.__func__, value.__self__))
        if isinstance(value, ModuleType):
            return self.describe_module(value.__name__)
        if isinstance(value, FunctionType):
            return self.describe_function(value)
        return self.describe_object(value)

    @abstractmethod
    def describe_module(self, module_name: str) -> Any:
        """Return the description of an imported module."""

    @abstractmethod
    def describe_function(self, function: FunctionType) -> Any:
        """Return the description of a function that is written in Python."""

    @abstractmethod
    def describe_object(self, value: Any) -> Any:
        """Return the description of a class, or of an instance of a type that `describe` does not traverse."""


def get_dotted_name(definition: Any) -> str:
    """Return the module and qualified name of a class or function, such as "package.module.Class"."""
    return f"{definition.__module__}.{definition.__qualname__}"


def iterate_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the code of the functions, classes and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_code(constant)


def get_referenced_names(function: FunctionType) -> list[str]:
    """Return the global and attribute names in the code of `function`, nested code included."""
    return [name for code in iterate_code(function.__code__) for name in code.co_names]


def get_referenced_globals(function: FunctionType) -> dict[str, Any]:
    """Return the globals of `function` whose names occur in its code, in order of first occurrence."""
    return {name: function.__globals__[name] for name in get_referenced_names(function) if name in function.__globals__}


def get_closure_values(function: FunctionType) -> list[Any]:
    """Return the values of the free variables of `function`, in the order of `co_freevars`."""
    return [cell.cell_contents for cell in function.__closure__ or ()]
