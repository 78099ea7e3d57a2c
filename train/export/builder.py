"""Building a new export's value from finished runs."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from amlbase.ledger import UNTYPED
from amlbase.scoring.coreset import Coreset
from amlbase.scoring.ensemble import Ensemble
from amlbase.scoring.ground_truth import GroundTruth
from amlbase.scoring.report.drawings import select_examples
from amlbase.scoring.results import Example, TrainingCurve
from amlbase.scoring.sampling.designs import draw_export_coreset
from amlbase.train.export.cases import extract_case_rows
from amlbase.train.export.contents import Export, SeedOutputs
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.manifest import ExportManifest
from amlbase.train.export.metadata import build_manifest
from amlbase.train.export.plan import ExportPlan
from amlbase.train.export.predictions import load_member_predictions
from amlbase.train.stages.coresets import get_or_draw_coreset
from amlbase.train.stages.ensembles import FittedEnsembles
from amlbase.train.stages.runs import CURVE_FILE, RunsByModel, StoredRun


@dataclass(frozen=True, eq=False)
class TrainedSeed(SeedOutputs):
    """A run in the store. The two permutations take its arrays from the split's order to file order."""

    run: StoredRun
    validation_order: np.ndarray
    test_order: np.ndarray

    def load_threshold(self) -> float:
        return self.run.record.validation.threshold

    def load_test_scores(self) -> np.ndarray:
        return self.run.load_test_scores()[self.test_order]

    def load_test_typologies(self) -> np.ndarray | None:
        typologies = self.run.load_test_typologies()
        return typologies[self.test_order] if (typologies != UNTYPED).any() else None

    def has_validation_scores(self) -> bool:
        return True

    def load_validation_scores(self) -> np.ndarray:
        return self.run.load_validation_scores()[self.validation_order]

    def load_curve(self) -> TrainingCurve | None:
        path = self.run.directory / CURVE_FILE
        return TrainingCurve.load(path) if path.exists() else None


TrainedSeedsByModel = Mapping[str, Mapping[int, TrainedSeed]]


@dataclass(frozen=True, eq=False)
class NewExport(Export):
    """An export that has every part, and the values that only writing needs.

    Attributes:
        coreset: The coreset of `ground_truth`.
        coreset_features: The features of the coreset's rows.
        feature_columns: Their column names.
        transaction_ids: The user's id of each row of the file, if there is an id column.
    """

    manifest: ExportManifest
    members: TrainedSeedsByModel
    references: TrainedSeedsByModel
    ensemble: Ensemble
    examples: list[Example]
    coreset: Coreset
    coreset_features: np.ndarray
    feature_columns: list[str]
    transaction_ids: pa.Array | None

    @property
    def scorer_threshold(self) -> float:
        """The threshold that AMLworld-Compact's scorer applies to the ensemble."""
        inherited_threshold = self.coreset.inherited_threshold
        return self.ensemble.threshold if inherited_threshold is None else inherited_threshold


def build_export(
    plan: ExportPlan, runs: RunsByModel, reference_runs: RunsByModel, ensembles: FittedEnsembles
) -> NewExport:
    """Return the export of `runs`. Without a provided coreset, the store's is used, or drawn from their scores."""
    raw = plan.dataset.raw
    training = plan.dataset.training
    split = training.split
    validation_order = np.argsort(split.order[split.validation], kind="stable")
    wrap_run = partial(TrainedSeed, validation_order=validation_order, test_order=split.test_order)
    members = _index_runs({plan.titles[spec.name]: runs[spec.name] for spec in plan.specs}, wrap_run)

    with ThreadPoolExecutor(1) as pool:  # both scan the whole ledger
        pending_ground_truth = pool.submit(GroundTruth.from_split, raw.name, raw.ledger, split)
        manifest = build_manifest(plan, runs, ensembles)
    ground_truth = pending_ground_truth.result()
    coreset = plan.provided_coreset or get_or_draw_coreset(
        plan.dataset, lambda: draw_export_coreset(load_member_predictions(members), ground_truth)
    )
    assert ground_truth.typologies is not None
    ensemble = ensembles.combined
    scores = ensemble.combine_scores(lambda member, seed: members[member][seed].load_test_scores())
    find_case_rows = partial(extract_case_rows, raw.ledger.transactions, view=training.context.view)
    matrix = plan.features.open_matrix(training.families)
    return NewExport(
        layout=ExportLayout(plan.directory, raw.name),
        manifest=manifest,
        ground_truth=replace(
            ground_truth, coreset=coreset, coreset_typologies=ground_truth.typologies[coreset.indices]
        ),
        members=members,
        references=_index_runs(reference_runs, wrap_run),
        ensemble=ensemble,
        has_validation_threshold=True,
        examples=select_examples(raw.ledger, ground_truth, scores, ensemble.threshold, find_case_rows),
        coreset=coreset,
        coreset_features=matrix[split.test_start + split.test_order[coreset.indices]],
        feature_columns=list(matrix.columns),
        transaction_ids=raw.ledger.ids,
    )


def _index_runs(
    runs_by_title: Mapping[str, list[StoredRun]], wrap_run: Callable[[StoredRun], TrainedSeed]
) -> TrainedSeedsByModel:
    return {
        title: {run.seed: wrap_run(run) for run in sorted(runs_by_title[title], key=lambda run: run.seed)}
        for title in sorted(runs_by_title)
    }
