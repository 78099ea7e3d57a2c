"""The context of a stage on a GPU: cached memory is released first, and a library's error becomes an AmlbaseError."""

import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from amlbase.core.errors import AmlbaseError

GPU_MODULE_PATTERN = re.compile(
    r"(cupy|cupy_backends|cupyx|cuda|numba\.cuda|numba_cuda|cudf|pylibcudf|pylibcugraph|rmm)\b"
)
# torch and the boosters raise the same exception types on both devices, so only the message identifies a GPU error.
GPU_MESSAGE_PATTERN = re.compile(r"CUDA|cuda[A-Z]|CUBLAS|CUSPARSE|cuDNN|NCCL|\.cuh?:\d")
OUT_OF_MEMORY_PATTERN = re.compile(r"out.?of.?memory|bad_alloc", re.IGNORECASE)


@contextmanager
def translate_gpu_errors(device: str, activity: str) -> Iterator[None]:
    """Call `release_gpu_memory`, run the block, and raise a one-line AmlbaseError if a GPU library fails in it.

    Args:
        device: The device that the block uses. Unless it is "cuda", this context has no effect.
        activity: The words after "The GPU failed while", such as "computing the features".
    """
    if device != "cuda":
        yield
        return
    try:
        release_gpu_memory()
        yield
    except AmlbaseError:
        raise
    except Exception as error:
        if not _is_gpu_error(error):
            raise
        is_out_of_memory = isinstance(error, MemoryError) or OUT_OF_MEMORY_PATTERN.search(str(error))
        failure = "ran out of memory" if is_out_of_memory else "failed"
        raise AmlbaseError(
            f"The GPU {failure} while {activity}. Use device=cpu. Original error: {summarize_error(error)}"
        ) from error


def release_gpu_memory() -> None:
    """Return the free blocks in CuPy's and torch's memory pools to the driver, so that other libraries can use them."""
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


def summarize_error(error: Exception) -> str:
    """Return the first line of the message that contains a word, or the name of the exception's class."""
    return next((line for line in str(error).splitlines() if re.search(r"\w", line)), type(error).__name__)


def _is_gpu_error(error: Exception) -> bool:
    innermost_frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    module_names = type(error).__module__, innermost_frame.f_globals.get("__name__", "")
    return any(map(GPU_MODULE_PATTERN.match, module_names)) or bool(GPU_MESSAGE_PATTERN.search(str(error)))
