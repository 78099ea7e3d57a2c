"""The work of one GPU task: the largest number of iterations that any loop of a kernel makes within a single task.

An iteration handles at most one row of a list, so this bounds the rows that one thread processes. Each kernel is
instrumented to count its iterations, and run on the CPU. A binary search counts as one iteration, as does a loop over a
record's fields.
"""

import ast
import inspect
from collections import defaultdict
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from amlbase.core.backend import Kernel, cpu, find_lower_bound
from amlbase.core.backend.binding import CallTreeCompiler, replace_globals

ITERATION_COUNTS = np.zeros(1_000, np.int64)  # per loop, in the running task
MAX_FIELD_COUNT = 32
kernel_body: Any = None  # replaced in each kernel's copy of `_run_tasks`


class LoopCount(NamedTuple):
    """A number of iterations within one task, and the loop's location as "function:line"."""

    iteration_count: int = 0
    location: str = ""


class LoopCounter:
    """Runs instrumented kernels, and keeps each one's largest `LoopCount` in `max_counts`, by kernel name."""

    def __init__(self) -> None:
        self.max_counts: dict[str, LoopCount] = defaultdict(LoopCount)

    def execute_kernel(self, kernel: Kernel, task_count: int, arguments: tuple) -> None:
        """Run a launch of the simulated GPU, in place of `support.gpu.driver.execute_kernel`."""
        run_tasks, locations = _compile_instrumented(kernel)
        launch_counts = np.zeros(len(locations), np.int64)
        run_tasks(task_count, arguments, ITERATION_COUNTS[: len(locations)], launch_counts)
        name = kernel.__name__
        self.max_counts[name] = max([self.max_counts[name], *map(LoopCount, launch_counts.tolist(), locations)])


@intrinsic
def count_iteration(typing_context: Any, loop_index: Any) -> Any:
    """Increment `ITERATION_COUNTS[loop_index]` through its address, since Numba makes global arrays read-only."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        counters = builder.inttoptr(cgutils.intp_t(ITERATION_COUNTS.ctypes.data), cgutils.intp_t.as_pointer())
        counter = builder.gep(counters, values)
        builder.store(builder.add(builder.load(counter), cgutils.intp_t(1)), counter)

    return types.void(types.intp), generate_code


def _run_tasks(task_count: int, arguments: tuple, current_counts: np.ndarray, max_counts: np.ndarray) -> None:
    for task in range(task_count - 1, -1, -1):
        for loop_index in range(len(current_counts)):
            current_counts[loop_index] = 0
        kernel_body(task, *arguments)
        for loop_index in range(len(current_counts)):
            max_counts[loop_index] = max(max_counts[loop_index], current_counts[loop_index])


def _is_loop_over_fields(loop: ast.For, function: Any) -> bool:
    """Return whether the loop's range is short and depends only on constants."""
    constants = {name: value for name, value in function.__globals__.items() if name.isupper()}
    try:
        return len(eval(ast.unparse(loop.iter), constants)) <= MAX_FIELD_COUNT
    except NameError:
        return False


@cache
def _compile_instrumented(kernel: Kernel) -> tuple[Any, list[str]]:
    """Return a dispatcher of `_run_tasks` for `kernel`, and the location of each counted loop."""
    locations: list[str] = []

    def jit_with_counters(function: Any) -> Any:
        if function.__code__ is find_lower_bound.__code__:
            return cpu.jit_helper(function)
        tree = ast.parse(inspect.getsource(function))
        for node in ast.walk(tree):
            if isinstance(node, ast.While) or (isinstance(node, ast.For) and not _is_loop_over_fields(node, function)):
                node.body.insert(0, ast.parse(f"count_iteration({len(locations)})").body[0])
                locations.append(f"{function.__name__}:{function.__code__.co_firstlineno + node.lineno - 1}")
        namespace = function.__globals__ | {"count_iteration": count_iteration}
        exec(compile(tree, function.__name__, "exec"), namespace)
        return cpu.jit_helper(namespace[function.__name__])

    instrumented_kernel = CallTreeCompiler(jit_with_counters, cpu.PRIMITIVES).compile_helper(kernel)
    return cpu.jit_entry_point(replace_globals(_run_tasks, {"kernel_body": instrumented_kernel})), locations
