"""The fourth stage: plan the runs that the store lacks, then fit, evaluate and save them. It reads no test label."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from amlbase.core.checksums import compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.models import Job, Model, SeedCache
from amlbase.models.built_in import get_traits
from amlbase.scoring.report.text import format_percent
from amlbase.scoring.results import TrainingCurve
from amlbase.train.config.model_specs import ModelSpec
from amlbase.train.config.settings import FitSettings
from amlbase.train.stages.features import StoredFeatures
from amlbase.train.stages.fitting import ModelEvaluation, create_job, evaluate_fits
from amlbase.train.stages.look_ahead import check_look_ahead_once
from amlbase.train.stages.operating_point import get_threshold_rule
from amlbase.train.stages.resource_limits import validate_row_count
from amlbase.train.stages.runs import (
    RUNS,
    RunKeys,
    RunRecord,
    RunsByModel,
    StoredRun,
    compute_data_key,
    find_missing_runs,
    needs_look_ahead_check,
    open_run,
    write_run,
)
from amlbase.train.stages.scheduler import ScheduledTask, TrainingTask, schedule_training_tasks
from amlbase.train.store.store import Store

log = logging.getLogger(__name__)


def validate_models(specs: Sequence[ModelSpec], settings: FitSettings) -> None:
    """Raise AmlbaseError for a setting or a missing package that would fail during training."""
    if settings.logger == "tensorboard" and find_spec("tensorboardX") is None:
        raise AmlbaseError("logger=tensorboard needs tensorboardX. Install amlbase with its tensorboard extra")
    for spec in specs:
        spec.model.check()


def train_runs(
    features: StoredFeatures,
    specs: Sequence[ModelSpec],
    keys: RunKeys,
    titles: Mapping[str, str],
    settings: FitSettings,
) -> RunsByModel:
    """Return the runs of `keys`, after training those that the store lacks. `titles` label the models in the log."""
    dataset = features.dataset
    threshold_rule = get_threshold_rule(settings, dataset)
    with ExitStack() as event_files:
        tasks = _plan_tasks(features, specs, keys, titles)
        if settings.logger == "tensorboard":
            tasks = [_attach_event_writer(task, dataset.store, event_files) for task in tasks]
        runs = {}
        planned_keys = {task.key for task in tasks}
        for (name, seed), key in keys.items():
            if key not in planned_keys:
                runs[key] = open_run(dataset, key, seed, threshold_rule)
                _log_run(_format_run_title(titles[name], seed), runs[key].record, is_new=False)
        with schedule_training_tasks(tasks, dataset.settings.thread_count) as groups:
            while groups:
                first_task = groups[0][0].task
                runs |= _complete_group(features, groups.popleft(), threshold_rule)
                if all(group[0].task.spec is not first_task.spec for group in groups):
                    first_task.job.shared.clear()
    return {spec.name: [runs[key] for (name, _), key in keys.items() if name == spec.name] for spec in specs}


def create_training_job(features: StoredFeatures, model: Model, seed: int) -> Job:
    """Return a job whose copies share one cache. Raise AmlbaseError if `model` would not fit in memory."""
    dataset = features.dataset
    column_count = sum(len(family.columns) for family in dataset.get_model_families(model))
    validate_row_count(len(dataset.rows), dataset.settings, model.bytes_per_row(column_count))
    cache = SeedCache(partial(_get_shared_directory, dataset.store, compute_data_key(features, model)))
    return replace(create_job(model, seed, dataset.settings, len(dataset.rows)), shared=cache)


def _plan_tasks(
    features: StoredFeatures, specs: Sequence[ModelSpec], keys: RunKeys, titles: Mapping[str, str]
) -> list[TrainingTask]:
    dataset = features.dataset
    missing_runs = find_missing_runs(dataset, keys)
    missing_names = {name for name, _ in missing_runs}
    pending_specs = {spec.name: spec for spec in specs if spec.name in missing_names}
    jobs = {name: create_training_job(features, spec.model, seed=0) for name, spec in pending_specs.items()}
    data = {
        name: features.build_training_data(dataset.get_model_families(spec.model))
        for name, spec in pending_specs.items()
    }
    tasks = []
    for name, seed in missing_runs:
        key = keys[name, seed]
        job = jobs[name].copy_with_new_curve(
            seed=seed, checkpoint=dataset.store.prepare_path("checkpoints", f"{key}.pt")
        )
        tasks.append(TrainingTask(pending_specs[name], data[name], job, key, _format_run_title(titles[name], seed)))
    return _move_cache_builders_first(features, tasks)


def _move_cache_builders_first(features: StoredFeatures, tasks: list[TrainingTask]) -> list[TrainingTask]:
    """The first task on some data builds the cache that the others wait for, so the slowest such task leads."""
    builders: dict[str, TrainingTask] = {}
    for task in sorted(tasks, key=lambda task: not get_traits(task.spec.model).has_slow_first_fit):
        builders.setdefault(compute_data_key(features, task.spec.model), task)
    return [*builders.values(), *(task for task in tasks if task not in builders.values())]


def _complete_group(features: StoredFeatures, group: list[ScheduledTask], threshold_rule: str) -> dict[str, StoredRun]:
    """Fit, evaluate and save seeds of one model, except those that another process stored meanwhile."""
    dataset = features.dataset
    with dataset.store.lock_artifacts(RUNS, [scheduled.task.key for scheduled in group]):
        pending = [scheduled for scheduled in group if not dataset.store.has_artifact(RUNS, scheduled.task.key)]
        fits = [scheduled.wait_for_fit() for scheduled in pending]
        evaluations = evaluate_fits(fits, group[0].task.data, threshold_rule) if fits else []
        for scheduled, evaluation in zip(pending, evaluations, strict=True):
            _save_run(features, scheduled.task, evaluation)
    new_keys = {scheduled.task.key for scheduled in pending}
    runs = {}
    for task, _ in group:
        assert task.job.checkpoint is not None
        task.job.checkpoint.unlink(missing_ok=True)
        runs[task.key] = open_run(dataset, task.key, task.job.seed, threshold_rule)
        _log_run(task.title, runs[task.key].record, is_new=task.key in new_keys)
    return runs


def _save_run(features: StoredFeatures, task: TrainingTask, evaluation: ModelEvaluation) -> None:
    needs_check = needs_look_ahead_check(features.dataset, task.spec.model)
    with features.dataset.store.create_artifact(RUNS, task.key) as artifact:
        write_run(artifact, task.spec, evaluation, task.data, task.title, is_look_ahead_checked=needs_check)
        if needs_check:  # after writing, since `predict` may change the model; an error discards the artifact
            check_look_ahead_once(features, task.spec, evaluation, task.data)


def _get_shared_directory(store: Store, data_key: str, name: str, settings: Any, build: Callable[[Path], None]) -> Path:
    return store.get_or_build("shared", f"{name}-{compute_digest(data_key, settings)}", build).directory


def _format_run_title(model_title: str, seed: int) -> str:
    return f"{model_title} seed {seed}"


def _log_run(title: str, record: RunRecord, is_new: bool) -> None:
    metrics = record.validation
    cost = f"{record.stage.seconds:.1f} s on {record.stage.device}" if is_new else "already trained"
    log.info(
        f"{title}: {'demo validation' if record.stand_in else 'validation'} F1 {format_percent(metrics.f1)}, "
        f"average precision {format_percent(metrics.average_precision)}, threshold {metrics.threshold:.3f} ({cost})"
    )
    if not metrics.flagged:
        log.warning(f"{title} flags nothing on validation: no threshold gives a true positive")


def _attach_event_writer(task: TrainingTask, store: Store, event_files: ExitStack) -> TrainingTask:
    from tensorboardX import SummaryWriter

    writer = event_files.enter_context(SummaryWriter(str(store.prepare_path("tensorboard", task.key))))
    return replace(task, job=replace(task.job, on_log=partial(_write_last_point, writer)))


def _write_last_point(writer: Any, curve: TrainingCurve) -> None:
    for tag, values in (("loss", curve.loss), (f"validation/{curve.metric.replace(' ', '_')}", curve.validation)):
        if values[-1] is not None:
            writer.add_scalar(tag, values[-1], curve.step[-1])
