"""The GPUs and threads that each job of a parallel sweep gets, and how its failures are reported."""

import json
import os
import sys
from typing import NamedTuple

import pytest
from hydra import initialize_config_module
from omegaconf import OmegaConf

from amlbase.core.backend import count_usable_cores
from amlbase.train.cli import jobs, main
from amlbase.train.cli.sweeps import count_jobs
from support.commands import start_command

# It records its job's resources. Seed 13 then fails, and seed 14 runs until the test has read that failure.
RECORDING_MODULE = """
import json, os, pathlib, time, numpy, amlbase

class Recorder(amlbase.Model):
    uses_features = False

    def fit(self, data):
        resources = {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "thread_count": self.job.threads}
        pathlib.Path(f"job_{self.job.seed}.json").write_text(json.dumps(resources))
        if self.job.seed == 13:
            raise ValueError("a bug in the model")
        deadline = time.monotonic() + 120
        while not pathlib.Path("failure_seen").exists():
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.1)

    def predict(self, data, rows):
        return numpy.zeros(rows.stop - rows.start)
"""
MODEL_ERROR = "ValueError: a bug in the model"
LOCAL_LAUNCHER = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"


class RecordedSweep(NamedTuple):
    exit_status: int
    lines: list[str]  # of stdout and stderr
    job_resources: list[dict]  # in the order of the seeds


def run_recording_sweep(demo_files, directory, launcher, seeds):
    """Run a sweep of Recorder with the GPUs 2 and 3 visible."""
    (directory / "recorder.py").write_text(RECORDING_MODULE)
    overrides = [*demo_files.overrides, "model=recorder", "+recorder._target_=recorder.Recorder", "threads=null"]
    overrides += [f"seed={seeds}", f"hydra/launcher={launcher}"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "2,3", "PYTHONPATH": os.pathsep.join(sys.path)}
    lines = []
    with start_command("train", "-m", *overrides, env=environment, cwd=directory) as process:
        for line in process.stdout:
            lines.append(line.removesuffix("\n"))
            if lines[-1] == MODEL_ERROR:
                (directory / "failure_seen").touch()
    job_resources = [json.loads(path.read_text()) for path in sorted(directory.glob("job_*.json"))]
    return RecordedSweep(process.returncode, lines, job_resources)


def create_joblib_config(worker_count):
    return OmegaConf.create({"launcher": {"_target_": "joblib", "n_jobs": worker_count}})


@pytest.fixture(scope="module")
def submitit_sweep(demo_files, tmp_path_factory):
    return run_recording_sweep(demo_files, tmp_path_factory.mktemp("submitit"), "submitit_local", seeds="13,14")


@pytest.fixture(scope="module")
def single_joblib_job(demo_files, tmp_path_factory):
    return run_recording_sweep(demo_files, tmp_path_factory.mktemp("joblib"), "joblib", seeds="13")


@pytest.fixture
def joblib_worker(monkeypatch):
    """Make this process a worker that has claimed no GPU, on a machine with 16 cores."""
    monkeypatch.setattr(jobs, "count_usable_cores", lambda: 16)
    jobs._claim_gpu.cache_clear()
    yield
    jobs._claim_gpu.cache_clear()


def test_submitit_failure_is_printed_while_jobs_run(submitit_sweep):
    assert MODEL_ERROR in submitit_sweep.lines
    *_, table_header, table_row, last_line = submitit_sweep.lines
    assert table_header.startswith("Overrides")
    assert table_row.startswith("seed=14")
    assert last_line == "error: 1 of 2 jobs failed: seed=13"
    assert submitit_sweep.exit_status == 1


def test_submitit_jobs_divide_gpus_and_cores(submitit_sweep):
    thread_count = max(count_usable_cores() // 2, 1)
    assert submitit_sweep.job_resources == [{"gpus": gpu, "thread_count": thread_count} for gpu in ("2", "3")]


def test_joblib_failure_is_reported(single_joblib_job):
    assert single_joblib_job.lines[-2:] == [MODEL_ERROR, "error: 1 of 1 jobs failed: job 0"]
    assert single_joblib_job.exit_status == 1


def test_single_joblib_job_gets_all_cores(single_joblib_job):
    assert single_joblib_job.job_resources == [{"gpus": "2", "thread_count": count_usable_cores()}]


def test_slurm_launcher_requests_one_gpu(capsys):
    assert main(["train", "--cfg=hydra", "hydra/launcher=slurm"]) == 0
    assert "gpus_per_node: 1" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("gpus_per_node", "parent_devices", "expected"),
    [(None, "2,3", ["2", "3", "2"]), (1, "2,3", ["2", "3", "2"]), (1, "", ["", "", ""]), (0, "2,3", ["", "", ""])],
)
def test_submitit_jobs_rotate_through_parent_gpus(gpus_per_node, parent_devices, expected, monkeypatch):
    launcher = {"_target_": LOCAL_LAUNCHER, "gpus_per_node": gpus_per_node, "cpus_per_task": None}
    job_count = 3
    actual = []
    for job_index in range(job_count):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0" if gpus_per_node else "")  # as submitit sets it
        config = OmegaConf.create({"launcher": launcher, "job": {"num": job_index}})
        jobs.assign_job_resources(config, job_count, parent_devices)
        actual.append(os.environ["CUDA_VISIBLE_DEVICES"])
    assert actual == expected


@pytest.mark.usefixtures("joblib_worker")
@pytest.mark.parametrize(("n_jobs", "job_count", "expected"), [(-1, 2, 8), (-1, 40, 1), (8, 4, 4), (2, 40, 8)])
def test_joblib_threads_follow_concurrent_job_count(n_jobs, job_count, expected, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert jobs.assign_job_resources(create_joblib_config(n_jobs), job_count, parent_devices="") == expected


@pytest.mark.usefixtures("joblib_worker")
def test_second_joblib_worker_gets_second_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    first_slot, first_worker_lock = jobs.acquire_worker_slot(str(os.getppid()))
    thread_count = jobs.assign_job_resources(create_joblib_config(5), job_count=20, parent_devices="4,6")
    first_worker_lock.release()
    assert first_slot == 0
    assert thread_count == 3
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "6"


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [([], 3), (["-m", "seed=range(1,5)", "models=[a,b]"], 12), (["without=fan", "dataset=glob(hi_*)"], 3)],
)
def test_job_count_combines_experiment_with_overrides(overrides, expected):
    config = OmegaConf.create({"sweeper": {"params": {"without": "null,fan,raw"}}})
    with initialize_config_module("amlbase.conf", version_base="1.3"):
        assert count_jobs(overrides, config) == expected
