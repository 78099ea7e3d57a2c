"""The runtime context of one fit: its seed, device and threads, and the cache that a model's seeds share."""

import os
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from threading import Event, Lock
from types import ModuleType
from typing import Any, TypeVar

from amlbase.core.backend import Backend, get_backend
from amlbase.scoring.results import TrainingCurve

T = TypeVar("T")
DirectoryWriter = Callable[[Path], None]  # writes files into an empty directory
OPENMP_SPIN_COUNT = 3_000
AVERAGE_PRECISION = "average precision"  # the default metric of a training curve


class SeedCache:
    """A thread-safe cache of results that all seeds of one model share. It is cleared after the last seed.

    Args:
        store: A function that implements `get_directory` with persistent directories. By default they are temporary.
    """

    def __init__(self, store: Callable[[str, Any, DirectoryWriter], Path] | None = None) -> None:
        self._store = store
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Return `function(*arguments)`, computing it on the first call only. It must not depend on the seed."""
        return self._get_or_compute((function, arguments), lambda: function(*arguments))

    def get_directory(self, name: str, settings: Any, build: DirectoryWriter) -> Path:
        """Return the directory for `name` and `settings`, calling `build` to fill it if it does not exist.

        With a store, all processes that train on the same data share the directory.
        """
        if self._store:
            return self._store(name, settings, build)
        directory = self._get_or_compute((name, repr(settings)), lambda: _build_temporary_directory(build))
        return Path(directory.name)

    def clear(self) -> None:
        """Release the cached results and delete the temporary directories."""
        self._results.clear()

    def _get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                self._results[key] = compute()
            return self._results[key]


def _build_temporary_directory(build: DirectoryWriter) -> tempfile.TemporaryDirectory:
    """The directory exists until the returned object is garbage-collected."""
    directory = tempfile.TemporaryDirectory(prefix="amlbase-")
    build(Path(directory.name))
    return directory


@dataclass
class Job:
    """The seed and the compute resources of one copy of a model, which reads them as `self.job`.

    A model reports back through two methods: `log` extends `curve`, and `record_device` corrects `device`.

    Attributes:
        seed: The seed of all random draws of this fit.
        device: "cpu" or "cuda". Before `fit` it is the requested device, and afterwards the device that was used.
        threads: The number of CPU threads that the model may use.
        shared: The cache that this job shares with the other seeds of the model.
        checkpoint: A file path that persists after an interrupted run, from which the fit may resume.
        kernel_device: The device of amlbase's kernels. It may be "cuda" although the model trains on the CPU.
        kernel_thread_count: The thread count of those kernels; None means `threads`. It may exceed `threads`, because
            their results do not depend on it.
        curve: The training curve.
        on_log: A callback that receives `curve` after each call of `log`.
        interrupted: Once this event is set, `log` raises KeyboardInterrupt. Ctrl-C reaches only the main thread.
    """

    seed: int
    device: str = "cpu"
    threads: int = 1
    shared: SeedCache = field(default_factory=SeedCache)
    checkpoint: Path | None = None
    kernel_device: str = "cpu"
    kernel_thread_count: int | None = None
    curve: TrainingCurve = field(default_factory=lambda: TrainingCurve(AVERAGE_PRECISION))
    on_log: Callable[[TrainingCurve], None] | None = None
    interrupted: Event = field(default_factory=Event)

    @property
    def backend(self) -> Backend:
        """The backend that runs amlbase's kernels."""
        return get_backend(self.kernel_device, self.kernel_thread_count or self.threads)

    def copy_with_new_curve(self, **changes: Any) -> "Job":
        """Return a copy with an empty training curve and the field values in `changes`."""
        return replace(self, curve=TrainingCurve(self.curve.metric), **changes)

    def log(self, loss: float | None, validation: float | None, metric: str | None = None) -> None:
        """Append the training loss and the validation metric of one round or epoch to the training curve.

        `metric` is the name of the validation metric. None keeps the current name. If it is "average
        precision", `tune` can prune a poor trial by raising an exception here.
        """
        if self.interrupted.is_set():
            raise KeyboardInterrupt
        self.curve.metric = metric or self.curve.metric
        self.curve.add_point(
            len(self.curve.step) + 1,
            None if loss is None else float(loss),
            None if validation is None else float(validation),
        )
        if self.on_log:
            self.on_log(self.curve)

    def record_device(self, device: str) -> None:
        """Record that the model trained on `device` instead of the requested one, so that the run reports it."""
        self.device = device


@contextmanager
def limit_openmp_spin_count() -> Iterator[None]:
    """Limit the busy-waiting of OpenMP threads in libraries that are first imported within the block.

    By default a thread spins for milliseconds, so on a busy machine it takes the core from the thread that it waits
    for. GNU OpenMP reads the variable once, when it is loaded, so the environment is restored after the block.
    A spin count or wait policy that the user has set takes precedence.
    """
    if "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ:
        yield
        return
    os.environ["GOMP_SPINCOUNT"] = str(OPENMP_SPIN_COUNT)
    try:
        yield
    finally:
        os.environ.pop("GOMP_SPINCOUNT", None)


@cache
def import_openmp_library(name: str) -> ModuleType:
    """Import the module `name` under `limit_openmp_spin_count`, and return it."""
    with limit_openmp_spin_count():
        return import_module(name)
