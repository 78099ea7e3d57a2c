"""Fingerprints: digests of a custom model's or function's parameters and code, so that an edit changes its key."""

import logging
from types import FunctionType
from typing import Any
from uuid import uuid4

from amlbase.core.checksums import compute_digest
from amlbase.core.code_hashing.modules import (
    compute_source_checksums,
    get_package_name,
    is_identified_by_name,
    is_installed,
)
from amlbase.core.code_hashing.user_code import UserCodeDescriber
from amlbase.models import Model

log = logging.getLogger(__name__)

# A fingerprint includes the dotted name of each class and function of amlbase that the custom code references. The
# public ones are recorded under the modules of release 0.2.0, so that moving one does not orphan stored runs.
RELEASED_MODULES = {
    "amlbase.features.family": ("FeatureFamily",),
    "amlbase.features.gfp.settings": ("GfpSettings",),
    "amlbase.features.gfp.signals": ("gfp_signals",),
    "amlbase.features.gfp.stream.preprocessor": ("GraphFeaturePreprocessor",),
    "amlbase.ledger.errors": ("AmlbaseError",),
    "amlbase.ledger.reader": ("read_ledger",),
    "amlbase.ledger.splits": ("Split", "split_rows"),
    "amlbase.ledger.transactions": ("Ledger", "Transactions"),
    "amlbase.models.base": ("Model", "Range", "SearchSpace"),
    "amlbase.models.boosting.boosters": ("LightGbm", "XgBoost"),
    "amlbase.models.boosting.stacked": ("Stacked",),
    "amlbase.models.data": ("Inputs", "TrainingData"),
    "amlbase.models.estimator": ("Estimator",),
    "amlbase.models.gnn.model": ("Gcpal", "Gin", "Pna"),
    "amlbase.models.job": ("Job",),
    "amlbase.train.api": ("compare", "load", "predict", "run"),
}
RELEASED_NAMES = {name: f"{module}.{name}" for module, names in RELEASED_MODULES.items() for name in names}
# Under `without=`, the fingerprint of a custom family is that of a closure in this function.
RELEASED_NAMES["exclude_column_groups"] = "amlbase.features.families.leave_out"


def compute_fingerprint(value: Any) -> str:
    """Return a digest of `value` and the user's code that it can reach, or a unique string if that code is unknown."""
    describer = UserCodeDescriber(RELEASED_NAMES)
    description = describer.describe(value)
    dependencies = describer.describe_dependencies()
    if dynamic_names := describer.dependencies.dynamic_names:
        name = getattr(value, "__qualname__", type(value).__name__)
        log.info(
            f"{name} loads code with {min(dynamic_names)}, so its stored results are never reused. `run` "
            "exports them; a separate `export` needs import statements instead"
        )
        return uuid4().hex
    return compute_digest(description, *dependencies, *_compute_package_checksums(value))


def compute_release_0_2_fingerprint(value: Any) -> str:
    """Return the digest of amlbase 0.2.0, which omits indirect dependencies. Only `export` looks up runs by it."""
    return compute_digest(UserCodeDescriber(RELEASED_NAMES).describe(value))


def _compute_package_checksums(value: Any) -> list[str]:
    """Return the checksums of all source files of the installed packages that define a model or function."""
    definitions: list[Any] = []
    if isinstance(value, Model):
        definitions = [base for base in type(value).__mro__ if issubclass(base, Model)]
    elif isinstance(value, FunctionType):
        definitions = [value]
    module_names = [definition.__module__ for definition in definitions]
    packages = {
        get_package_name(name) for name in module_names if is_installed(name) and not is_identified_by_name(name)
    }
    return [checksum for package in sorted(packages) for checksum in compute_source_checksums(package)]
