"""Compiled kernels on disk, with one file per kernel, combination of argument types and processor.

Numba's cache misses edits to a helper in another file, fails where it cannot write, and has an index that two processes
can corrupt. Here a file's name is a digest of all inputs of the compilation, so no index or invalidation is needed.
"""

import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import NullCache
from numba.core.serialize import dumps
from tqdm import tqdm

from amlbase.core.atomic import write_atomically
from amlbase.core.backend.cache_keys import compute_signature_digest
from amlbase.core.errors import AmlbaseError


class KernelCache(NullCache):
    """A replacement for the cache of a Numba dispatcher.

    Args:
        kernel_key: The result of `compute_kernel_key`.
        serialize: Converts a compilation result to picklable data.
        deserialize: Takes the target context and that data, and returns the compilation result.
    """

    def __init__(
        self, kernel_key: str, serialize: Callable[[Any], Any], deserialize: Callable[[Any, Any], Any]
    ) -> None:
        self._kernel_key = kernel_key
        self._serialize = serialize
        self._deserialize = deserialize

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached result for these argument types. On a miss, show a status line and return None."""
        content = read_cache_file(self._get_file_name(signature, context.codegen()))
        with suppress(EOFError, pickle.UnpicklingError):  # the file is missing or truncated
            return self._deserialize(context, pickle.loads(content))
        kernel_name = self._kernel_key.rpartition("_")[0]
        self._status_line = tqdm(
            desc=f"compiling {kernel_name} (first run only)", bar_format="{desc}", leave=False, disable=None
        )
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Store the result that Numba compiled after a miss, and clear the status line."""
        self._status_line.close()
        write_cache_file(self._get_file_name(signature, compiled.codegen), dumps(self._serialize(compiled)))

    def _get_file_name(self, signature: Any, codegen: Any) -> str:
        return f"{self._kernel_key}_{compute_signature_digest(signature, codegen)}.kernel"


def read_cache_file(name: str) -> bytes:
    """Return the file's content from the first cache directory that has it, or b"" if none does."""
    for directory in iterate_cache_directories():
        with suppress(OSError):
            return (directory / name).read_bytes()
    return b""


def write_cache_file(name: str, content: bytes) -> None:
    """Write the file to the first writable cache directory. If there is none, later processes repeat the work."""
    for directory in iterate_cache_directories():
        with suppress(OSError, AmlbaseError):
            with write_atomically(directory / name) as temporary_path:
                temporary_path.write_bytes(content)
            return


def iterate_cache_directories() -> Iterator[Path]:
    """Yield the cache directories in order of preference. If NUMBA_CACHE_DIR is set, the only one is inside it."""
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        yield Path(configured_directory) / "amlbase"
        return
    yield Path(__file__).parent / "__pycache__"
    yield Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "amlbase" / "kernels"
    with suppress(OSError):
        temporary_directory = Path(tempfile.gettempdir()) / f"amlbase-kernels-{os.getuid()}"
        temporary_directory.mkdir(mode=0o700, exist_ok=True)
        status = temporary_directory.lstat()
        # Its files are executed, so no other user may be able to add any.
        if status.st_uid == os.getuid() and not status.st_mode & 0o077:
            yield temporary_directory
