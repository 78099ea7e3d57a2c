"""A model's search space: its validation, and its conversion to Optuna's distributions."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from amlbase.core.errors import AmlbaseError
from amlbase.models import Range, SearchSpace
from amlbase.models.base import Domain
from amlbase.train.config.model_specs import ModelSpec

LOG_SCALE = "log"


def get_search_space(spec: ModelSpec) -> SearchSpace:
    """Return the model's space. Raise AmlbaseError if it has none, or one with an unknown setting or a bad domain."""
    declared = spec.model.search_space
    space = declared() if callable(declared) else declared
    if isinstance(space, SearchSpace):
        return space
    if not isinstance(space, Mapping) or not space:
        raise AmlbaseError(
            f"{spec.name} cannot be tuned: it needs a search_space, such as {{'width': [16, 64], 'rate': (0.1, 0.5)}}"
        )
    for key in space:
        if str(key).partition(".")[0] not in spec.settings:
            raise AmlbaseError(
                f"The search_space of {spec.name} has the key {key!r}. Its settings are {', '.join(spec.settings)}"
            )
    return SearchSpace({key: _parse_domain(f"{spec.name}.{key}", value) for key, value in space.items()})


def to_distribution(domain: Domain) -> BaseDistribution:
    """Return the distribution that samples `domain`."""
    if isinstance(domain, list):
        return CategoricalDistribution(domain)
    low, high, is_log = domain
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, is_log)
    return FloatDistribution(low, high, is_log)


def _parse_domain(key: str, value: Any) -> Domain:
    if isinstance(value, list) and value and all(isinstance(choice, str | int | float | None) for choice in value):
        return value
    if isinstance(value, tuple) and len(value) >= 2 and value[2:] in ((), (LOG_SCALE,), (True,), (False,)):
        low, high, *scale = value
        is_log = any(scale)
        if isinstance(low, Real) and isinstance(high, Real) and low <= high and (not is_log or float(low) > 0):
            return Range(low, high, is_log)  # type: ignore[arg-type]
    raise AmlbaseError(
        f"The search_space of {key} is {value!r}. It must be a list of numbers or strings, (low, high), or "
        f"(low, high, {LOG_SCALE!r}) with 0 < low"
    )
