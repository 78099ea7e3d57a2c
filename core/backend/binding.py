"""Binding kernel source to a target: each function is copied with globals that refer to compiled helpers."""

import threading
from collections.abc import Callable, Mapping
from functools import cache
from types import FunctionType
from typing import Any

from amlbase.core.backend.source import Kernel
from amlbase.core.code_hashing.traversal import get_referenced_globals


class CallTreeCompiler:
    """Compiles a function, and every Python function that it calls directly or indirectly, for one target.

    Args:
        jit: The target's decorator for a helper function.
        primitives: The target's implementations of the primitives in `source`, by primitive.
        substitutes: The functions to compile in place of others, by original.
    """

    def __init__(
        self,
        jit: Callable[[FunctionType], Any],
        primitives: Mapping[Any, Any],
        substitutes: Mapping[Any, Any] | None = None,
    ) -> None:
        self._jit = jit
        self._compiled = dict(primitives)
        self._substitutes = substitutes or {}

    def compile_helper(self, function: Any) -> Any:
        """Return the dispatcher of `function` or its substitute, which is created once."""
        function = self._substitutes.get(function, function)
        if function not in self._compiled:
            self._compiled[function] = self._jit(self.bind_helpers(function))
        return self._compiled[function]

    def bind_helpers(self, function: Any) -> FunctionType:
        """Return an uncompiled copy of `function` that calls the compiled helpers."""
        helpers = {
            name: self.compile_helper(value)
            for name, value in get_referenced_globals(function).items()
            if isinstance(value, FunctionType)
        }
        return replace_globals(function, helpers)


def replace_globals(function: Any, replacements: Mapping[str, Any]) -> FunctionType:
    """Return a copy of `function`, without its defaults, whose globals are updated with `replacements`."""
    return FunctionType(function.__code__, function.__globals__ | dict(replacements), function.__name__)


def cache_per_kernel(compile_kernel: Callable[[Kernel], Any]) -> Callable[[Kernel], Any]:
    """Decorate like `functools.cache`, with a lock so that concurrent first calls return the same object."""
    compile_once = cache(compile_kernel)
    lock = threading.Lock()

    def get_compiled_kernel(kernel: Kernel) -> Any:
        with lock:
            return compile_once(kernel)

    return get_compiled_kernel
