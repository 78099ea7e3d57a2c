"""Restoring an export's models and feature families. Only code that the user names in `trust=` is ever imported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from amlbase.core.code_hashing.traversal import get_dotted_name
from amlbase.core.errors import AmlbaseError
from amlbase.features.families.registry import FAMILY_FACTORIES, exclude_column_groups
from amlbase.features.family import FeatureContext, FeatureFamily
from amlbase.models import MODELS, Model
from amlbase.models.built_in import copy_for_job, get_weights_directory
from amlbase.models.scikit_learn.estimator import Estimator
from amlbase.scoring.ensemble import Ensemble
from amlbase.train.config.model_specs import ESTIMATOR_TYPE, create_built_in_model
from amlbase.train.config.settings import ComputeSettings
from amlbase.train.export.custom_families import make_columns_error
from amlbase.train.export.custom_models import ConstructorRecord, rebuild_model
from amlbase.train.export.layout import ExportLayout
from amlbase.train.export.manifest import ExportedModel, ExportManifest
from amlbase.train.export.reader import read_ensemble, read_feature_columns, read_seed_threshold
from amlbase.train.stages.fitting import create_job


@dataclass(frozen=True, eq=False)
class ModelRestorer:
    """Creates an export's models and families. `trusted` holds the user's classes, model instances and families."""

    layout: ExportLayout
    manifest: ExportManifest
    trusted: Sequence[Any]

    def select_ensemble(self, member_name: str | None, seed: int | None) -> Ensemble:
        """Return the export's ensemble, one model or one seed, with the validation threshold of exactly that."""
        members = {member.name: member for member in self.manifest.members}
        seeds = self.manifest.seeds
        if member_name not in (None, *members) or seed not in (None, *seeds):
            raise AmlbaseError(f"{self.layout.root} holds the members {list(members)} with the seeds {seeds}")
        ensemble = read_ensemble(self.layout)
        if member_name is not None:
            ensemble = Ensemble([members[member_name].title], seeds, members[member_name].threshold)
        if seed is None:
            return ensemble
        if len(ensemble.members) > 1:
            raise AmlbaseError(f"member_seed needs member=..., one of {list(members)}")
        return Ensemble(ensemble.members, [seed], read_seed_threshold(self.layout, ensemble.members[0], seed))

    def create_template(self, member: ExportedModel) -> Model:
        """Return the unfitted model, with the settings that it was trained with."""
        if member.kind in MODELS:
            return create_built_in_model(member.kind, member.settings)
        classes = [item if hasattr(item, "__qualname__") else type(item) for item in self.trusted]
        names = list(map(get_dotted_name, classes))
        if member.kind == ESTIMATOR_TYPE:
            return Estimator(None, trusted=names)
        if member.kind not in names:
            raise AmlbaseError(
                f"{member.title} is code that amlbase imports only when you name it. Add trust=[{member.kind}], "
                "or choose another member="
            )
        model_class = classes[names.index(member.kind)]
        record = member.constructor or ConstructorRecord.from_settings(model_class, member.settings)
        candidates = [item for item, name in zip(self.trusted, names, strict=True) if name == member.kind]
        return rebuild_model(member.title, candidates, record)

    def load_fitted_models(
        self, member: ExportedModel, template: Model, seeds: Sequence[int], compute: ComputeSettings, row_count: int
    ) -> list[Model]:
        """Return a copy of `template` with each seed's weights, on the device for `row_count` rows."""
        job = create_job(template, seeds[0], compute, row_count)
        models = [copy_for_job(template, replace(job, seed=seed)) for seed in seeds]
        for model in models:
            model.load(get_weights_directory(model, self.layout.get_weights_directory(member.title)))
        return models

    def create_families(
        self, member: ExportedModel, context: FeatureContext, excluded_groups: Sequence[str]
    ) -> list[FeatureFamily]:
        """Return the families that `member` reads. Raise AmlbaseError if one differs from that of training."""
        families = [self._create_family(name, context) for name in member.families]
        if member.has_all_columns:
            return families
        families = [exclude_column_groups(family, excluded_groups) for family in families]
        self._validate_unsigned_families(families)
        return families

    def _create_family(self, name: str, context: FeatureContext) -> FeatureFamily:
        custom_families = {item.name: item for item in self.trusted if isinstance(item, FeatureFamily)}
        if name not in FAMILY_FACTORIES and name not in custom_families:
            raise AmlbaseError(f"The models read your feature family {name}. Name it, as in trust=[package.FAMILY]")
        family = FAMILY_FACTORIES[name](context) if name in FAMILY_FACTORIES else custom_families[name]
        trained_version = self.manifest.provenance.families.get(name, 1)
        if trained_version != family.version:
            raise AmlbaseError(
                f"The models read version {trained_version} of the feature family {name}, not {family.version}"
            )
        if name in self.manifest.custom_families:
            self.manifest.custom_families[name].validate_family(family, context)
        return family

    def _validate_unsigned_families(self, families: Sequence[FeatureFamily]) -> None:
        """Released exports have no `FamilySignature`, but they list the columns of the run's families."""
        known_names = FAMILY_FACTORIES.keys() | self.manifest.custom_families.keys()
        unsigned_families = [family for family in families if family.name not in known_names]
        if not unsigned_families:
            return
        expected_columns = read_feature_columns(self.layout)
        if [column for family in families for column in family.columns] == expected_columns:
            return
        built_in_columns = {
            column for family in families if family.name in FAMILY_FACTORIES for column in family.columns
        }
        custom_columns = [column for column in expected_columns if column not in built_in_columns]
        changed_families = [family for family in unsigned_families if not set(family.columns) <= set(custom_columns)]
        raise make_columns_error((changed_families or unsigned_families)[0], custom_columns)
