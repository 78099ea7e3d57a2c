"""The search spaces of networks and custom models, and the pruning of their trials."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

import amlbase
from amlbase.core.serialization import load_json
from amlbase.models import MODELS, Range
from amlbase.train.cli import main
from amlbase.train.commands.tune.search import FIRST_PRUNED_EPOCH, UNPRUNED_TRIAL_COUNT
from amlbase.train.commands.tune.space import get_search_space
from amlbase.train.config.model_specs import ModelSpec
from support.commands import FAST_OVERRIDES, run_command, run_in_directory
from support.exports import skip_charts

EPOCH_COUNT = 8
TRIAL_COUNT = 9
MODULE_SOURCE = f"""
from dataclasses import dataclass
import numpy as np
import amlbase

@dataclass
class Decaying(amlbase.Model):
    rate: float = 0.5
    depth: int = 2
    metric: str | None = "average precision"
    search_space = {{"rate": (0.01, 1.0, "log"), "depth": (1, 3)}}
    uses_features = False

    def fit(self, data):
        for _ in range({EPOCH_COUNT}):
            self.job.log(1.0, self.rate, self.metric)

    def predict(self, data, rows):
        return np.tanh(data.transactions.amount_paid[rows] / 1e6)
"""


@dataclass
class Tunable(amlbase.Model):
    width: int = 4

    def fit(self, data):
        pass

    def predict(self, data, rows):
        return np.zeros(rows.stop - rows.start)


@pytest.fixture
def custom_overrides(demo_files, monkeypatch):
    Path("decaying.py").write_text(MODULE_SOURCE)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield [*demo_files.overrides, "model=decaying", "+decaying._target_=decaying.Decaying", "out=search"]
    sys.modules.pop("decaying", None)


def parse_search_space(declared):
    model = Tunable()
    model.search_space = declared
    return get_search_space(ModelSpec.from_model("tunable", model))


def load_trials():
    return [load_json(path) for path in Path("store/trials").glob("*/manifest.json")]


@pytest.mark.parametrize("name", MODELS)
def test_every_built_in_model_has_search_space(name):
    assert get_search_space(ModelSpec.from_model(name, MODELS[name]())).detector


def test_run_uses_tuned_network_settings(demo_files):
    run_command("tune", *demo_files.overrides, "model=gin", "gin.width=8", "trials=2", "out=search")
    assert {trial["values"]["schedule.learning_rate"] for trial in load_trials()} > {0.0062}  # the default is tried
    overrides = [*FAST_OVERRIDES, *demo_files.overrides, "experiment=tuned_gin", "seeds=[1]", "out=out"]
    with skip_charts():
        assert main(["run", "--config-dir", "search", *overrides]) == 0
    trials = load_trials()
    best_values = [trial["values"] for trial in trials if trial["f1"] == max(trial["f1"] for trial in trials)]
    settings = OmegaConf.load("out/manifest.json").members[0].settings
    assert {key: OmegaConf.select(settings, key) for key in best_values[0]} in best_values


def test_poor_trials_are_pruned_and_resume_identically(custom_overrides):
    first_output = run_in_directory(Path.cwd(), "tune", *custom_overrides, f"trials={TRIAL_COUNT}")
    trials = load_trials()
    pruned = [trial for trial in trials if trial["f1"] is None]
    finished = [trial for trial in trials if trial["f1"] is not None]
    assert pruned
    assert len(finished) >= UNPRUNED_TRIAL_COUNT
    assert {len(trial["precisions"]) for trial in pruned} == {FIRST_PRUNED_EPOCH}
    assert {len(trial["precisions"]) for trial in finished} == {EPOCH_COUNT}
    assert max(trials, key=lambda trial: trial["values"]["rate"]) in finished
    assert all(0.01 <= trial["values"]["rate"] <= 1 and trial["values"]["depth"] in (1, 2, 3) for trial in trials)

    second_output = run_in_directory(Path.cwd(), "tune", *custom_overrides, f"trials={TRIAL_COUNT}")
    first_lines, second_lines = (
        [line for line in output.stderr.splitlines() if " trial " in line] for output in (first_output, second_output)
    )
    assert second_lines == first_lines
    assert len(load_trials()) == TRIAL_COUNT


def test_unnamed_metric_is_never_pruned(custom_overrides):
    run_command("tune", *custom_overrides, "+decaying.metric=null", f"trials={TRIAL_COUNT}")
    assert [trial["f1"] is None for trial in load_trials()] == [False] * TRIAL_COUNT


@pytest.mark.parametrize(
    ("domain", "expected"),
    [([8, 16], [8, 16]), ((1, 9), Range(1, 9)), ((0.1, 1.0, "log"), Range(0.1, 1.0, log=True))],
)
def test_dict_and_method_give_same_domain(domain, expected):
    assert parse_search_space({"width": domain}).detector == {"width": expected}
    assert parse_search_space(lambda: {"width": domain}).detector == {"width": expected}


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (None, "needs a search_space"),
        ({}, "needs a search_space"),
        ({"depth": [1, 2]}, "has the key 'depth'"),
        *(({"width": domain}, "must be a list") for domain in (3, [], (9, 1), (0, 1, "log"), ("a", "b"), (1, 2, 3))),
    ],
)
def test_invalid_search_space_is_rejected(declared, message):
    with pytest.raises(amlbase.AmlbaseError, match=message):
        parse_search_space(declared)
