"""The keys of compiled kernels: digests of all code, constants and types that Numba compiles into one."""

import hashlib
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np

from amlbase.core.code_hashing.traversal import (
    SCALAR_TYPES,
    CodeDescriber,
    get_dotted_name,
    get_referenced_globals,
    get_referenced_names,
)


def compute_kernel_key(kernel: Any, *other_inputs: Any) -> str:
    """Return "NAME_DIGEST", where the digest covers the compiler and all that `kernel` and `other_inputs` reference."""
    compiler = sys.version_info[:2], numba.__version__, np.__version__, numba.config.BOUNDSCHECK
    return f"{kernel.__name__}_{_hash_repr(compiler, KernelDescriber().describe((kernel, *other_inputs)))}"


def compute_signature_digest(signature: Any, codegen: Any) -> str:
    """Return a digest of the Numba argument types in `signature` and of the processor that `codegen` targets."""
    return _hash_repr(_describe_numba_type(signature), codegen.magic_tuple())


class KernelDescriber(CodeDescriber):
    """Describes what Numba compiles into machine code. Numba treats every global as a constant."""

    def __init__(self) -> None:
        self._function_digests: dict[FunctionType, str] = {}

    def describe(self, value: Any) -> Any:
        """Add the number of a function's arguments, and a named tuple's fields, to the basic description."""
        if isinstance(value, SCALAR_TYPES):
            return value
        details = value.co_argcount if isinstance(value, CodeType) else getattr(value, "_fields", None)
        return details, super().describe(value)

    def describe_module(self, module_name: str) -> str:
        """Return the name. `describe_function` adds the constants that each function reads from the module."""
        return module_name

    def describe_function(self, function: FunctionType) -> str:
        """Return a digest of the function's name, code and referenced globals, which is computed once."""
        if function not in self._function_digests:
            name = get_dotted_name(function)
            self._function_digests[function] = name  # the description of a recursive reference
            referenced_globals = get_referenced_globals(function)
            modules = [value for value in referenced_globals.values() if isinstance(value, ModuleType)]
            constants = [_get_module_constants(module, function) for module in modules]
            description = self.describe((function.__code__, referenced_globals, constants))
            self._function_digests[function] = _hash_repr(name, description)
        return self._function_digests[function]

    def describe_object(self, value: Any) -> Any:
        """Return the repr of `value`, or the content of an array, whose repr may be abbreviated."""
        if isinstance(value, np.ndarray):
            return str(value.dtype), value.shape, value.tobytes().hex()
        return repr(value)


def _get_module_constants(module: ModuleType, function: FunctionType) -> list[Any]:
    """Return the numbers and tuples that `function` may read as attributes of `module`."""
    attributes = map(vars(module).get, get_referenced_names(function))
    return [value for value in attributes if isinstance(value, (int, float, tuple))]


def _describe_numba_type(numba_type: Any) -> Any:
    """Return the name of a type, with the field names of its named tuples, which Numba's name omits."""
    item_types = numba_type if isinstance(numba_type, tuple) else getattr(numba_type, "types", None)
    if item_types is None:
        return str(numba_type)
    tuple_class = getattr(numba_type, "instance_class", None)
    return tuple_class, getattr(tuple_class, "_fields", ()), [_describe_numba_type(item) for item in item_types]


def _hash_repr(*values: Any) -> str:
    """Unlike JSON, repr distinguishes a NumPy scalar from the equal Python number, as Numba does."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
