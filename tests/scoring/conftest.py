"""A factory for the results of a small, synthetic export."""

from dataclasses import replace

import numpy as np
import pytest

from amlbase.ledger import HOUR
from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.evaluation import Prediction, evaluate_model
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.results import Provenance, Results
from amlbase.scoring.sampling.designs import build_uniform_design

LABELS = (np.arange(300) % 30 == 0).astype(np.int8)
PROVENANCE = Provenance(
    split="time",
    view="past",
    rows={"train": 1_200, "validation": 300, "test": 300},
    periods={
        "train": ["1969-12-01T00:00:00", "1969-12-24T23:00:00"],
        "validation": ["1969-12-25T00:00:00", "1969-12-31T23:00:00"],
        "test": ["1970-01-01T00:00:00", "1970-01-07T05:30:00"],
    },
)


@pytest.fixture(scope="session")
def ground_truth():
    """300 test rows over seven days, of which 10 are positive."""
    coreset = build_uniform_design(290, budget=50).draw_coreset(LABELS)
    return GroundTruth(dataset="X", labels=LABELS, typologies=None, coreset=coreset, times=np.arange(300) * HOUR // 2)


@pytest.fixture(scope="session")
def make_results(ground_truth):
    """A function that evaluates the named models and their ensemble, which all have the same `scores`.

    Its other keyword arguments replace fields of the provenance.
    """

    def evaluate(names=("A",), scores=0.9 * LABELS, seeds=(0,), validation_average_precision=None, **fields):
        prediction = Prediction(
            model="ensemble",
            seed=None,
            probabilities=scores,
            threshold=0.5,
            threshold_rule="",
            role="ensemble",
            validation_average_precision=validation_average_precision,
        )
        models = [[replace(prediction, model=name, seed=seed, role="member") for seed in seeds] for name in names]
        return Results(
            scored_at="2026-03-04T05:06:07+00:00",
            dataset="X",
            configuration="0123456789abcdef",
            configurations_scored=1,
            provenance=replace(PROVENANCE, **fields),
            published={},
            models=[evaluate_model(ground_truth, predictions) for predictions in (*models, [prediction])],
            test_part="fedcba9876543210",
            ensemble=Ensemble(members=list(names), seeds=list(seeds)),
            positive_rate=ground_truth.positive_rate,
        )

    return evaluate
