"""The outcomes of a sweep's jobs: each failure when it occurs, and the validation table at the end.

Hydra raises only the first failure, after the last job, and then skips its end-of-sweep callbacks. So each job catches
its own exception and records its outcome in a file, which the parent reads even if the job ran on another machine.
"""

import sys
import traceback
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event
from typing import Any, Literal, NamedTuple

from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from amlbase.core.atomic import write_atomically
from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import convert_json, load_json, save_json
from amlbase.scoring.report.text import TextTable, format_percent
from amlbase.scoring.thresholds import ValidationMetrics

USER_ERRORS = (AmlbaseError, OSError, MemoryError, OmegaConfBaseException)  # printed without a traceback
POLL_INTERVAL_SECONDS = 1.0
JobStatus = Literal["finished", "failed"]  # the prefix of an outcome's file name


@dataclass(frozen=True)
class JobOutcome:
    """The result of one job of a sweep.

    Attributes:
        label: The job's swept overrides, or its index if there are none.
        validation: The validation metrics by model title. It is empty for a failed job.
        error: The output of `format_error` if the job failed.
    """

    label: str
    validation: dict[str, ValidationMetrics]
    error: str | None = None

    def print_error(self) -> None:
        """Write `error` to stderr, prefixed with `label`."""
        print(f"[{self.label}] {self.error}", file=sys.stderr, flush=True)


@dataclass
class SweepRecords:
    """The outcome files of one sweep.

    Launchers pickle this into their workers, after `SweepStartCallback` has set `directory`. Outside a sweep,
    `directory` stays None.
    """

    directory: Path | None = None

    @contextmanager
    def record_job(self, job_index: int, label: str) -> Iterator[dict[str, ValidationMetrics]]:
        """Yield a dict for the job's validation metrics. An exception is printed and recorded instead of raised."""
        assert self.directory is not None
        outcome = JobOutcome(label or f"job {job_index}", validation={})
        try:
            yield outcome.validation
        except Exception as error:
            outcome = JobOutcome(outcome.label, validation={}, error=format_error(error))
            outcome.print_error()
        status: JobStatus = "failed" if outcome.error else "finished"
        path = self.directory / f"{status}-{job_index:06}.json"
        with write_atomically(path) as temporary_path:
            save_json(temporary_path, asdict(outcome))

    def list_paths(self, status: JobStatus) -> list[Path]:
        """Return the outcome files of the jobs with `status`, ordered by job index."""
        return sorted(self.directory.glob(f"{status}-*.json")) if self.directory else []

    def load_outcomes(self, status: JobStatus) -> list[JobOutcome]:
        """Return the outcomes of the jobs with `status`, ordered by job index."""
        return [_load_outcome(path) for path in self.list_paths(status)]


class _MonitorState(NamedTuple):
    records: SweepRecords
    exit_stack: ExitStack  # closed when the sweep ends


class _ValidationRow(NamedTuple):
    job_label: str
    model_title: str
    metrics: ValidationMetrics


_ACTIVE_MONITOR: ContextVar[_MonitorState] = ContextVar("active_monitor")


class SweepStartCallback(Callback):
    """Connects a starting sweep to the enclosing `monitor_sweep`.

    Hydra instantiates it from conf/config.yaml, so it receives the monitor's state through a context variable.
    """

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Set the directory of the outcome files and, under submitit, start polling it for failures."""
        records, exit_stack = _ACTIVE_MONITOR.get()
        # The suffix excludes the outcomes of an earlier sweep with the same hydra.sweep.dir.
        records.directory = Path(config.hydra.sweep.dir).absolute() / f"outcomes-{uuid.uuid4().hex[:8]}"
        if "submitit" in config.hydra.launcher._target_:  # it redirects the output of its jobs to log files
            exit_stack.enter_context(_relay_failures(records))


@contextmanager
def monitor_sweep() -> Iterator[SweepRecords]:
    """Yield the records for a sweep's jobs.

    On exit, also after an interrupt, print the validation table. Raise AmlbaseError if a job failed.
    """
    records = SweepRecords()
    try:
        with ExitStack() as exit_stack:
            token = _ACTIVE_MONITOR.set(_MonitorState(records, exit_stack))
            exit_stack.callback(_ACTIVE_MONITOR.reset, token)
            yield records
    finally:
        finished_outcomes = records.load_outcomes("finished")
        _print_validation_table(finished_outcomes)
    failed_labels = [outcome.label for outcome in records.load_outcomes("failed")]
    if failed_labels:
        job_count = len(failed_labels) + len(finished_outcomes)
        raise AmlbaseError(f"{len(failed_labels)} of {job_count} jobs failed: {'; '.join(failed_labels)}")


def format_error(error: Exception) -> str:
    """Return the message of one of USER_ERRORS, and the traceback of any other exception."""
    if isinstance(error, USER_ERRORS):
        return f"error: {str(error) or 'out of memory'}"  # a MemoryError usually has no message
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def _relay_failures(records: SweepRecords) -> Iterator[None]:
    """Print each recorded failure once, from a background thread."""
    stop_event = Event()

    def poll_failures() -> None:
        printed_paths: set[Path] = set()
        is_stopped = False
        while not is_stopped:  # the last iteration follows the stop, so that no failure is missed
            is_stopped = stop_event.wait(POLL_INTERVAL_SECONDS)
            for path in sorted(set(records.list_paths("failed")) - printed_paths):
                _load_outcome(path).print_error()
                printed_paths.add(path)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(poll_failures)
        try:
            yield
        finally:
            stop_event.set()
    future.result()


def _load_outcome(path: Path) -> JobOutcome:
    return convert_json(load_json(path), JobOutcome, path)


def _print_validation_table(outcomes: list[JobOutcome]) -> None:
    rows = [
        _ValidationRow(outcome.label, title, metrics)
        for outcome in outcomes
        for title, metrics in outcome.validation.items()
    ]
    if not rows:
        return
    rows.sort(key=lambda row: -row.metrics.average_precision)
    header = ["Overrides", "Model", "F1", "Average precision"]
    formatted_rows = [
        [row.job_label, row.model_title, format_percent(row.metrics.f1), format_percent(row.metrics.average_precision)]
        for row in rows
    ]
    table = TextTable("Validation (%), best average precision first", header, formatted_rows)
    print(f"\n{table.to_text()}", flush=True)
