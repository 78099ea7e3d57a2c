"""An export's outputs as thresholded predictions, ready for scoring."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from amlbase.core.serialization import load_probabilities
from amlbase.scoring.ensemble import Ensemble, vote_typologies
from amlbase.scoring.evaluation import USER_THRESHOLD_RULE, Prediction
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.metrics import apply_threshold, compute_average_precision
from amlbase.scoring.published import ENSEMBLE, ENSEMBLE_AT_INHERITED, INHERITED_RULE
from amlbase.scoring.results import Role
from amlbase.scoring.sampling.designs import PredictionsByModel
from amlbase.scoring.thresholds import describe_rule
from amlbase.train.export.contents import Export, OutputsByModel, SeedOutputs
from amlbase.train.export.layout import ENSEMBLE_PROBABILITIES_FILE

log = logging.getLogger(__name__)


def iterate_predictions(export: Export, threshold: float | None = None) -> Iterator[list[Prediction]]:
    """Yield the seeds of each member, then the ensemble, then each reference model.

    `threshold` replaces the stored thresholds.
    """
    stored_rule = describe_rule(export.ensemble.rule if export.ensemble else "grid")
    rule = stored_rule if threshold is None else USER_THRESHOLD_RULE
    yield from _iterate_models(export.members, export.ground_truth, threshold, rule, "member")
    if export.ensemble:
        for prediction in _iterate_ensemble(export, export.ensemble, threshold, rule):
            yield [prediction]
    yield from _iterate_models(export.references, export.ground_truth, threshold, rule, "reference")


def load_member_predictions(members: OutputsByModel) -> PredictionsByModel:
    """Return the test scores and thresholds of each member that has thresholds, from which coresets are drawn."""
    return {
        title: [
            Prediction(title, seed, outputs.load_test_scores(), thresholds[seed], threshold_rule="")
            for seed, outputs in outputs_by_seed.items()
        ]
        for title, outputs_by_seed in members.items()
        if (thresholds := _load_thresholds(title, outputs_by_seed))
    }


def _load_thresholds(title: str, outputs_by_seed: Mapping[int, SeedOutputs]) -> dict[int, float] | None:
    thresholds = {}
    for seed, outputs in outputs_by_seed.items():
        if (threshold := outputs.load_threshold()) is None:
            log.warning(f"{title} has no stored validation threshold. Set threshold=... to score it")
            return None
        thresholds[seed] = threshold
    return thresholds


def _iterate_models(
    models: OutputsByModel, ground_truth: GroundTruth, threshold: float | None, rule: str, role: Role
) -> Iterator[list[Prediction]]:
    for title, outputs_by_seed in models.items():
        if threshold is not None:
            thresholds = dict.fromkeys(outputs_by_seed, threshold)
        elif not (thresholds := _load_thresholds(title, outputs_by_seed) or {}):
            continue
        predictions = []
        for seed, outputs in outputs_by_seed.items():
            prediction = Prediction(
                model=title,
                seed=seed,
                probabilities=outputs.load_test_scores(),
                threshold=thresholds[seed],
                threshold_rule=rule,
                typologies=outputs.load_test_typologies(),
                role=role,
                training_curve=outputs.load_curve(),
            )
            predictions.append(_add_validation_metrics(prediction, models, ground_truth, Ensemble([title], [seed])))
        yield predictions


def _iterate_ensemble(export: Export, ensemble: Ensemble, threshold: float | None, rule: str) -> Iterator[Prediction]:
    """Yield the ensemble at its validation threshold or at `threshold`, and at an inherited threshold."""
    ground_truth = export.ground_truth
    coreset = ground_truth.coreset
    assert coreset is not None
    has_all_outputs = bool(ensemble.members and ensemble.seeds) and all(
        seed in export.members.get(member, ()) for member in ensemble.members for seed in ensemble.seeds
    )
    if has_all_outputs:
        scores = ensemble.combine_scores(lambda member, seed: export.members[member][seed].load_test_scores())
    else:
        scores = load_probabilities(export.layout.coreset_directory / ENSEMBLE_PROBABILITIES_FILE, len(coreset.labels))
    prediction = Prediction(
        model=ENSEMBLE,
        seed=None,
        probabilities=scores,
        threshold=ensemble.threshold if threshold is None else threshold,
        threshold_rule=rule,
        typologies=_vote_on_typologies(export.members, ensemble) if has_all_outputs else None,
        is_coreset_only=not has_all_outputs,
        role="ensemble",
    )
    if threshold is not None or export.has_validation_threshold:
        yield (
            _add_validation_metrics(prediction, export.members, ground_truth, ensemble)
            if has_all_outputs
            else prediction
        )
    inherited_threshold = coreset.inherited_threshold
    is_duplicate = export.has_validation_threshold and inherited_threshold == ensemble.threshold
    if threshold is None and inherited_threshold is not None and not is_duplicate:
        yield replace(
            prediction, model=ENSEMBLE_AT_INHERITED, threshold=inherited_threshold, threshold_rule=INHERITED_RULE
        )


def _vote_on_typologies(members: OutputsByModel, ensemble: Ensemble) -> np.ndarray | None:
    votes = []
    for member in ensemble.voters or ensemble.members:
        seed_typologies = (members[member][seed].load_test_typologies() for seed in ensemble.seeds)
        if member_votes := [typologies for typologies in seed_typologies if typologies is not None]:
            votes.append(member_votes)
    return vote_typologies(votes) if votes else None


def _add_validation_metrics(
    prediction: Prediction, models: OutputsByModel, ground_truth: GroundTruth, ensemble: Ensemble
) -> Prediction:
    """Return `prediction` unchanged if the export lacks the validation scores of `ensemble`."""
    labels = ground_truth.validation_labels
    outputs = [models[member][seed] for member in ensemble.members for seed in ensemble.seeds]
    if labels is None or not all(seed_outputs.has_validation_scores() for seed_outputs in outputs):
        return prediction
    scores = ensemble.combine_scores(lambda member, seed: models[member][seed].load_validation_scores())
    prediction = replace(prediction, validation_average_precision=compute_average_precision(labels, scores))
    if prediction.threshold_rule == USER_THRESHOLD_RULE:
        return prediction
    true_positive_count = int(apply_threshold(scores[labels == 1], prediction.threshold).sum())
    return replace(prediction, validation_true_positives=true_positive_count)
