"""The reference models of a report: cheap baselines that show what the features add to a row's own columns."""

from dataclasses import asdict

from amlbase.core.settings import convert_settings, merge_settings
from amlbase.models.boosting.reference import ReferenceBooster
from amlbase.models.boosting.xgboost_inputs import MAX_ISOLATED_VALUE_COUNT
from amlbase.train.config.model_specs import ModelSpec, get_default_settings

REFERENCE_MODEL_TYPE = "xgboost"
QUANTILE_BIN_COUNT = 256
REFERENCE_SETTINGS = {
    "rounds": 60,
    "patience": 20,
    "keep_best_round": True,
    "params": {
        "max_depth": 6,
        "learning_rate": 0.2,
        "colsample_bytree": 1.0,
        "max_bin": QUANTILE_BIN_COUNT + 2 * MAX_ISOLATED_VALUE_COUNT,
    },
    "typology": {"rounds": 0},
}
REFERENCE_FEATURE_SETS = {"Raw columns": "row", "Amount alone": "amount"}


def create_reference_specs() -> list[ModelSpec]:
    """Return the reference models. `ModelSpec.from_model` would fingerprint their class as a custom one."""
    specs = []
    for name, feature_set in REFERENCE_FEATURE_SETS.items():
        overrides = REFERENCE_SETTINGS | {"features": feature_set}
        model = convert_settings(
            ReferenceBooster, merge_settings(get_default_settings(REFERENCE_MODEL_TYPE), overrides)
        )
        identity = (f"reference-{model.version}", asdict(model))
        specs.append(ModelSpec(name, REFERENCE_MODEL_TYPE, model, identity, is_titled_by_name=True))
    return specs
