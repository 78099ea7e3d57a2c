"""Dividing one machine's cores and GPU among training tasks."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from threading import Event
from typing import NamedTuple

from amlbase.models import Job, TrainingData
from amlbase.models.built_in import get_traits
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.stages.fitting import ModelFit, fit_model


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """One seed of one model to fit. `key` is its run's store key, and `title` labels its log lines."""

    spec: ModelSpec
    data: TrainingData
    job: Job
    key: str
    title: str


class ScheduledTask(NamedTuple):
    """A task with the future of its fit in a worker thread, or with None if the caller's thread fits it."""

    task: TrainingTask
    future: Future[ModelFit] | None = None

    def wait_for_fit(self) -> ModelFit:
        return _fit_task(self.task) if self.future is None else self.future.result()


@contextmanager
def schedule_training_tasks(tasks: Sequence[TrainingTask], thread_count: int) -> Iterator[deque[list[ScheduledTask]]]:
    """Start the tasks that support a parallel fit, and yield all tasks in groups, in the order to wait for them.

    The GPU's tasks come first, one per group, and run while the workers fit. Each model's parallel tasks then form one
    group, so that its seeds score the rows together. Every other task comes last, alone and with all threads.

    Parallel seeds never synchronize, as the threads of one fit do at every tree split. So they use the cores better,
    and keep their speed on a busy machine. An exception in the block interrupts the workers.
    """
    gpu_tasks = [task for task in tasks if task.job.device == "cuda"]
    cpu_tasks = [task for task in tasks if task not in gpu_tasks]
    parallel_tasks = [task for task in cpu_tasks if get_traits(task.spec.model).supports_parallel_fit]
    if not gpu_tasks and len(parallel_tasks) < 2:
        parallel_tasks = []
    serial_tasks = [task for task in cpu_tasks if task not in parallel_tasks]

    pool_thread_count = max(thread_count - bool(gpu_tasks), 1)
    worker_count = max(min(len(parallel_tasks), pool_thread_count), 1)
    threads_per_worker = pool_thread_count // worker_count
    gpu_thread_count = max(thread_count - worker_count * threads_per_worker, 1) if parallel_tasks else thread_count
    interrupted = Event()
    with ThreadPoolExecutor(worker_count) as pool:
        try:
            groups = deque([ScheduledTask(_assign_threads(task, gpu_thread_count, interrupted))] for task in gpu_tasks)
            groups += _submit_tasks(
                pool, [_assign_threads(task, threads_per_worker, interrupted) for task in parallel_tasks]
            )
            groups += ([ScheduledTask(task)] for task in serial_tasks)
            yield groups
        except BaseException:
            interrupted.set()
            pool.shutdown(cancel_futures=True)
            raise


def _assign_threads(task: TrainingTask, thread_count: int, interrupted: Event) -> TrainingTask:
    return replace(task, job=replace(task.job, threads=thread_count, interrupted=interrupted))


def _submit_tasks(pool: ThreadPoolExecutor, tasks: Sequence[TrainingTask]) -> list[list[ScheduledTask]]:
    """Return one group per model, ordered by its last submitted seed, which is the order in which they complete."""
    groups: dict[ModelSpec, list[ScheduledTask]] = {}
    for task in tasks:
        groups[task.spec] = [*groups.pop(task.spec, []), ScheduledTask(task, pool.submit(_fit_task, task))]
    return list(groups.values())


def _fit_task(task: TrainingTask) -> ModelFit:
    return fit_model(task.spec.model, task.data, task.job)
