"""Dividing one machine's cores and GPUs among the parallel jobs of a sweep."""

import os
import tempfile
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from omegaconf import DictConfig

from amlbase.core.backend.hardware import VISIBLE_DEVICES, count_usable_cores, list_visible_gpus


def assign_job_resources(hydra: DictConfig, job_count: int, parent_devices: str | None) -> int:
    """Assign one GPU to this process, and return the number of threads that it may use.

    Args:
        hydra: The `hydra` node of this job's configuration.
        job_count: The number of jobs in the sweep.
        parent_devices: CUDA_VISIBLE_DEVICES of the process that launched the sweep, or None if it was unset.
    """
    launcher = hydra.launcher
    core_count = count_usable_cores()
    if "joblib" in launcher._target_:
        worker_count = launcher.n_jobs if launcher.n_jobs > 0 else max(core_count + 1 + launcher.n_jobs, 1)
        _claim_gpu(sweep_id=str(os.getppid()))
        return max(core_count // min(worker_count, job_count), 1)
    if launcher._target_.endswith("LocalLauncher"):  # it starts all jobs at once
        if launcher.gpus_per_node != 0:
            _assign_local_gpu(hydra.job.num, parent_devices)
        return min(launcher.cpus_per_task or max(core_count // job_count, 1), core_count)
    return min(launcher.get("cpus_per_task") or core_count, core_count)


def acquire_worker_slot(sweep_id: str) -> tuple[int, FileLock]:
    """Return the lowest slot index that no running worker of the sweep has locked, and the acquired lock."""
    slot = 0
    while True:
        lock = FileLock(Path(tempfile.gettempdir()) / f"amlbase-{os.getuid()}-{sweep_id}-{slot}.lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            slot += 1
        else:
            return slot, lock


def _assign_local_gpu(job_index: int, parent_devices: str | None) -> None:
    """Select one of the parent's GPUs. submitit's local executor sets CUDA_VISIBLE_DEVICES to range(gpus_per_node)."""
    os.environ.pop(VISIBLE_DEVICES, None)
    if parent_devices is not None:
        os.environ[VISIBLE_DEVICES] = parent_devices
    if gpus := list_visible_gpus():
        os.environ[VISIBLE_DEVICES] = gpus[job_index % len(gpus)]


@cache
def _claim_gpu(sweep_id: str) -> FileLock | None:
    """Select the GPU of this worker's slot. The cache keeps the lock, and so the GPU, for the worker's later jobs."""
    gpus = list_visible_gpus()
    if len(gpus) < 2:
        return None
    slot, lock = acquire_worker_slot(sweep_id)
    os.environ[VISIBLE_DEVICES] = gpus[slot % len(gpus)]
    return lock
