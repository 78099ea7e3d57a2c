"""The CPU backend: kernels compiled by Numba, run on a thread pool."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import psutil
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.compiler import CompileResult
from numba.extending import intrinsic

from amlbase.core.backend import source
from amlbase.core.backend.base import Backend
from amlbase.core.backend.binding import CallTreeCompiler, cache_per_kernel, replace_globals
from amlbase.core.backend.cache import KernelCache
from amlbase.core.backend.cache_keys import compute_kernel_key
from amlbase.core.backend.indexing import UnsignedIndexPass
from amlbase.core.backend.inlining import InlinedHelperCompiler
from amlbase.core.backend.source import Array, Kernel

MIN_ROWS_PER_RANGE = 8_192  # less work than this does not amortize its transfer to a thread
RANGES_PER_THREAD = 16  # for load balancing: hubs make task ranges of equal length unequal work

# Kernels never allocate. Without Numba's runtime, passing an array costs no atomic reference count.
jit_entry_point = partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
jit_helper = jit_entry_point(forceinline=True, no_cpython_wrapper=True, pipeline_class=InlinedHelperCompiler)
kernel_body: Any = None  # replaced in each kernel's copy of `_run_task_range`


class CpuBackend(Backend):
    """Stores NumPy arrays, and divides each launch into ranges of tasks for `thread_count` threads."""

    name = "cpu"
    xp = np
    cache_block_row_count = 1 << 16

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self.worker_count = thread_count * RANGES_PER_THREAD

    def launch_kernel(self, kernel: Kernel, task_count: int, *arguments: Any, task_cost: int = 1) -> None:
        run_tasks = compile_kernel(kernel)
        range_count = min(task_count, task_count * task_cost // MIN_ROWS_PER_RANGE, self.worker_count)
        if range_count < 2 or self.thread_count == 1:
            run_tasks(0, task_count, arguments)
            return

        def run_range(index: int) -> None:
            run_tasks(task_count * index // range_count, task_count * (index + 1) // range_count, arguments)

        list(_get_kernel_pool(self.thread_count, os.getpid()).map(run_range, range(range_count)))

    def run_concurrently(self, *functions: Callable[[], Any], row_count: int) -> list[Any]:
        if row_count < 2 * MIN_ROWS_PER_RANGE:
            return super().run_concurrently(*functions, row_count=row_count)
        with ThreadPoolExecutor(self.thread_count) as pool:
            return list(pool.map(lambda function: function(), functions))

    def get_free_bytes(self) -> int:
        return psutil.virtual_memory().available

    def sort_keys(self, keys: Array) -> tuple[Array, Array]:
        key_count = int(keys.max(initial=0)) + 1
        return self.group_keys(keys, key_count)[:2] if key_count <= len(keys) else super().sort_keys(keys)

    def group_keys(self, keys: Array, key_count: int) -> tuple[Array, Array, Array]:
        keys = np.ascontiguousarray(keys, np.int32).view()
        keys.flags.writeable = False  # so that one compiled signature serves all inputs
        sorted_keys = np.empty(len(keys), np.int32)
        order = np.empty(len(keys), np.int32)
        offsets = np.zeros(key_count + 2, np.int32)
        compile_kernel(_sort_by_counting)(0, 1, (keys, offsets, sorted_keys, order))
        return sorted_keys, order, offsets[:-1]


def _sort_by_counting(_: int, keys: Array, offsets: Array, sorted_keys: Array, order: Array) -> None:
    """A single task. `offsets[key + 1]` advances from the start of the key's group to its end, the next key's start."""
    for index in range(len(keys)):
        offsets[keys[index] + 2] += 1
    for key in range(2, len(offsets)):
        offsets[key] += offsets[key - 1]
    for index in range(len(keys)):
        rank = offsets[keys[index] + 1]
        offsets[keys[index] + 1] = rank + 1
        order[rank] = index
    for rank in range(len(keys)):
        sorted_keys[rank] = keys[order[rank]]


@cache
def _get_kernel_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Starting many threads costs more than a short kernel. `process_id` gives a forked process threads of its own."""
    return ThreadPoolExecutor(thread_count)


@cache_per_kernel
def compile_kernel(kernel: Kernel) -> Any:
    """Return a dispatcher that takes (start_task, end_task, arguments) and runs `kernel` for that range of tasks."""
    entry_point = replace_globals(_run_task_range, {"kernel_body": _kernel_compiler.compile_helper(kernel)})
    return _create_dispatcher(entry_point, kernel, _run_task_range)


def compile_function(function: Any, substitutes: Mapping[Any, Any]) -> Any:
    """Return a dispatcher with the signature of `function`. See `compile_host_function`."""
    entry_point = CallTreeCompiler(jit_helper, PRIMITIVES, substitutes).bind_helpers(function)
    return _create_dispatcher(entry_point, function, *substitutes.items())


def _run_task_range(start_task: int, end_task: int, arguments: tuple) -> None:
    for task in range(start_task, end_task):
        kernel_body(task, *arguments)


def _create_dispatcher(entry_point: Any, *key_inputs: Any) -> Any:
    """Return a dispatcher of `entry_point` that is cached on disk under a key of `key_inputs`."""
    pipeline = InlinedHelperCompiler, UnsignedIndexPass.run_pass
    compiler_inputs = jit_entry_point.keywords, pipeline, *PRIMITIVE_DEFINITIONS.values()
    # Loaded code is looked up by its symbol, which Numba derives from this name.
    entry_point.__qualname__ = compute_kernel_key(*key_inputs, *compiler_inputs)
    dispatcher = jit_entry_point(entry_point)
    dispatcher._cache = KernelCache(entry_point.__qualname__, CompileResult._reduce, _deserialize_result)
    return dispatcher


def _deserialize_result(context: Any, state: tuple) -> CompileResult:
    return CompileResult._rebuild(context, *state)


def _emit_element_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit the address of `matrix[row, column]`, which are the first three of an intrinsic's `values`."""
    matrix, row, column = values[:3]
    matrix_type, row_type, column_type = signature.args[:3]
    indices = [context.cast(builder, row, row_type, types.intp), context.cast(builder, column, column_type, types.intp)]
    array = context.make_array(matrix_type)(context, builder, matrix)
    return cgutils.get_item_pointer(context, builder, matrix_type, array, indices)


def _define_atomic_add(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Return the signature and the code generator of `source.atomic_add` for these Numba types."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        increment = context.cast(builder, values[-1], value, matrix.dtype)
        operation = "fadd" if isinstance(matrix.dtype, types.Float) else "add"
        builder.atomic_rmw(
            operation, _emit_element_pointer(context, builder, signature, values), increment, "monotonic"
        )

    return types.void(matrix, row, column, value), generate_code


def _define_prefetch(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return the signature and the code generator of `source.prefetch` for these Numba types."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        address = builder.bitcast(_emit_element_pointer(context, builder, signature, values), cgutils.voidptr_t)
        write_access = cgutils.int32_t(1)
        highest_locality = cgutils.int32_t(3)
        data_cache = cgutils.int32_t(1)
        builder.call(function, [address, write_access, highest_locality, data_cache])

    return types.void(matrix, row, column), generate_code


def _define_select_value(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Return the signature and the code generator of `source.select_value`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result = builder.select(*values)
        result.set_metadata("unpredictable", builder.module.add_metadata([]))  # or LLVM turns it into a branch
        return result

    return types.int64(types.boolean, types.int64, types.int64), generate_code


PRIMITIVE_DEFINITIONS = {
    source.atomic_add: _define_atomic_add,
    source.prefetch: _define_prefetch,
    source.select_value: _define_select_value,
}
PRIMITIVES = {primitive: intrinsic(define) for primitive, define in PRIMITIVE_DEFINITIONS.items()}
_kernel_compiler = CallTreeCompiler(jit_helper, PRIMITIVES)
