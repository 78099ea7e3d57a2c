"""Scoring predictions against the test labels. Every scoring is recorded in the store."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from amlbase.core.checksums import compute_array_digest, compute_digest
from amlbase.core.errors import AmlbaseError
from amlbase.core.serialization import save_json
from amlbase.features.families.registry import ABSOLUTE_TIME
from amlbase.scoring.evaluation import Prediction, evaluate_model
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.paired import RunOutcomes
from amlbase.scoring.published import get_published_f1
from amlbase.scoring.results import ModelProvenance, Provenance, Results, StageTiming
from amlbase.train.export.contents import Export
from amlbase.train.store.artifacts import FORMAT_VERSION
from amlbase.train.store.store import Store

# Results that change only these settings, or exclude only absolute times, are still shown beside the published ones.
UNSPECIFIED_IN_PAPERS = {"ensemble", "time_origin", "gfp.vertex_stats_feats"}


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The results of one scoring. The lists have an entry for each of `results.models`.

    Attributes:
        results: The metrics and their provenance.
        digests: Of each model's probabilities and thresholds.
        outcomes: What paired comparisons need, if they were requested and the model scores every test row.
    """

    results: Results
    digests: list[str]
    outcomes: list[list[RunOutcomes] | None]


def evaluate_export(
    export: Export, predictions: Iterable[list[Prediction]], store: Store, keep_outcomes: bool = False
) -> EvaluationResult:
    """Call `evaluate_predictions` with an export's labels, and add its ensemble and the comparable published F1."""
    evaluation = evaluate_predictions(export.ground_truth, predictions, export.provenance, store, keep_outcomes)
    results = replace(evaluation.results, published=_match_published_f1(evaluation.results), ensemble=export.ensemble)
    return replace(evaluation, results=results)


def evaluate_predictions(
    ground_truth: GroundTruth,
    predictions: Iterable[list[Prediction]],
    provenance: Provenance,
    store: Store,
    keep_outcomes: bool = False,
) -> EvaluationResult:
    """Score each model's seeds, holding one model's probabilities at a time, and record the scoring in `store`."""
    started_at = time.perf_counter()
    model_results = []
    seed_digests = []
    outcomes: list[list[RunOutcomes] | None] = []
    for seeds in predictions:
        model_results.append(evaluate_model(ground_truth, seeds))
        seed_digests.append([(compute_array_digest(seed.probabilities), seed.threshold) for seed in seeds])
        can_pair = keep_outcomes and not seeds[0].is_coreset_only
        outcomes.append([RunOutcomes.from_prediction(ground_truth, seed) for seed in seeds] if can_pair else None)
    if not model_results:
        raise AmlbaseError(f"There are no predictions to score for {ground_truth.dataset}")
    configuration = compute_digest([digest for digests in seed_digests for digest in digests])
    test_digest = _compute_test_digest(ground_truth)
    scored_at = datetime.now(UTC)
    configuration_count = _record_scoring(store, ground_truth.dataset, test_digest, configuration, scored_at)
    timing = StageTiming("score", "cpu", time.perf_counter() - started_at)
    results = Results(
        scored_at=scored_at.isoformat(timespec="seconds"),
        dataset=ground_truth.dataset,
        configuration=configuration,
        configurations_scored=configuration_count,
        provenance=replace(provenance, stages=[*provenance.stages, timing]),
        published={},
        models=model_results,
        test_part=test_digest,
        has_tail=ground_truth.has_tail,
        positive_rate=ground_truth.positive_rate,
    )
    return EvaluationResult(results, list(map(compute_digest, seed_digests)), outcomes)


def _record_scoring(store: Store, dataset: str, test_digest: str, configuration: str, scored_at: datetime) -> int:
    """Return how many distinct configurations have been scored on this test set, this one included."""
    path = store.prepare_path(f"scorings/{test_digest}", f"{configuration}_{scored_at:%Y%m%dT%H%M%S%f}.json")
    record = {"scored_at": scored_at.isoformat(timespec="seconds"), "dataset": dataset, "configuration": configuration}
    save_json(path, {"format_version": FORMAT_VERSION, **record})
    return len({record_path.name.partition("_")[0] for record_path in path.parent.glob("*.json")})


def _compute_test_digest(ground_truth: GroundTruth) -> str:
    """Digest the row count and the indices of the positives. A coreset holds all positives, so it gives the same."""
    if ground_truth.labels is not None:
        return compute_digest(len(ground_truth.labels), compute_array_digest(np.flatnonzero(ground_truth.labels)))
    coreset = ground_truth.coreset
    assert coreset is not None
    return compute_digest(round(coreset.weights.sum()), compute_array_digest(coreset.indices[coreset.labels == 1]))


def _match_published_f1(results: Results) -> dict[str, str]:
    """Return the published F1 by model title, if the data and the settings are those of the papers."""
    provenance = results.provenance
    changed_keys = {key for key, value in provenance.changed.items() if (key, value) != ("without", ABSOLUTE_TIME)}
    if not (provenance.is_the_published_file and changed_keys <= UNSPECIFIED_IN_PAPERS):
        return {}
    published_f1 = get_published_f1(results.dataset, provenance.split, provenance.view, provenance.features)
    titles = (model.model for model in results.models if model.role != "submitted")
    paper_names = {title: provenance.members.get(title, ModelProvenance()).paper_name or title for title in titles}
    return {title: published_f1[name] for title, name in paper_names.items() if name in published_f1}
