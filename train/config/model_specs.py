"""Model specifications, from built-in names, `_target_` sections, scikit-learn classifiers and `Model` instances."""

import inspect
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np

from amlbase.core.code_hashing.traversal import get_dotted_name
from amlbase.core.errors import AmlbaseError
from amlbase.core.settings import convert_settings, diff_settings, merge_settings
from amlbase.features.families.registry import get_title_suffix
from amlbase.models import MODELS, Model
from amlbase.models.job import limit_openmp_spin_count
from amlbase.models.scikit_learn.estimator import Estimator
from amlbase.train.config.fingerprint import compute_fingerprint

TARGET_KEY = "_target_"
ESTIMATOR_TYPE = "estimator"
RESERVED_NAMES = ("ensemble", "construction")  # an export has files of these names
MODEL_NAME_PATTERN = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}")


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """A named, unfitted model.

    Attributes:
        name: Its name in `models=`.
        model_type: A key of MODELS, ESTIMATOR_TYPE, or the dotted name of a custom class.
        model: The template, of which each seed fits a copy.
        identity: Everything about the model that determines its results. Run keys hash it.
        is_titled_by_name: Whether tables show `name` in place of the model's title.
    """

    name: str
    model_type: str
    model: Model = field(repr=False)
    identity: Any = field(repr=False)
    is_titled_by_name: bool = False

    @classmethod
    def from_model(cls, name: str, model: Model, is_titled_by_name: bool = False) -> Self:
        if not MODEL_NAME_PATTERN.fullmatch(name) or name in RESERVED_NAMES:
            raise AmlbaseError(f"{name!r} cannot name a model: it is reserved, or is not a valid directory name")
        for model_type, model_class in MODELS.items():
            if type(model) is model_class:
                settings = asdict(model)  # type: ignore[call-overload]
                convert_settings(model_class, settings, name)  # a constructor call in Python checks no ranges
                return cls(name, model_type, model, (model_class.version, settings), is_titled_by_name)
        model_type = ESTIMATOR_TYPE if isinstance(model, Estimator) else get_dotted_name(type(model))
        return cls(name, model_type, model, compute_fingerprint(model), is_titled_by_name)

    @property
    def is_built_in(self) -> bool:
        return self.model_type in MODELS

    @property
    def settings(self) -> dict[str, Any]:
        """The settings as JSON values. For a custom class, those constructor arguments that are JSON values."""
        if self.is_built_in:
            return self.identity[1]
        settings = {}
        for name in _get_constructor_defaults(self._configured_object):
            if hasattr(self._configured_object, name):
                value = getattr(self._configured_object, name)
                settings[name] = value.item() if isinstance(value, np.generic) else value
        return {name: value for name, value in settings.items() if _is_json_value(value)}

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that differ from the defaults, by dotted key."""
        if self.is_built_in:
            return diff_settings(self.settings, get_default_settings(self.model_type))
        defaults = _get_constructor_defaults(self._configured_object)
        return {name: value for name, value in self.settings.items() if value != defaults[name]}

    @property
    def _configured_object(self) -> Any:
        return getattr(self.model, "classifier", self.model)


def get_default_settings(model_type: str) -> dict[str, Any]:
    """Return the default settings of the built-in model `model_type` as JSON values."""
    return asdict(MODELS[model_type]())  # type: ignore[call-overload]


def create_built_in_model(model_type: str, overrides: Mapping[str, Any] | None = None, key: str | None = None) -> Model:
    """Return a built-in model with validated `overrides`. Errors name them below `key`, by default `model_type`."""
    settings = merge_settings(get_default_settings(model_type), overrides or {})
    return convert_settings(MODELS[model_type], settings, key or model_type)


def parse_model_specs(models: Any, sections: Mapping[str, Any]) -> list[ModelSpec]:
    """Return a spec for each entry of `models`, a list or a dict by name. `sections` maps names to settings."""
    if isinstance(models, Mapping):
        specs = [
            ModelSpec.from_model(str(name), _create_model(entry, sections), is_titled_by_name=True)
            for name, entry in models.items()
        ]
    elif isinstance(models, list | tuple):
        specs = [_parse_unnamed_spec(entry, sections) for entry in models]
    else:
        raise AmlbaseError("models must be a list, as in models=[xgboost]")
    names = [spec.name for spec in specs]
    if not names or len(set(names)) < len(names):
        raise AmlbaseError(f"models={names} must be non-empty and have no duplicates. In Python, a dict names them")
    return specs


def get_model_titles(specs: Sequence[ModelSpec], features: Any) -> dict[str, str]:
    """Return each model's unique title, such as XGBoost+GFP, by name. It labels table rows and export directories."""
    titles = {spec.name: _get_title(spec, features) for spec in specs}
    title_counts = Counter(titles.values())
    return {
        name: title if title_counts[title] == 1 or name in MODELS else f"{title} ({name})"
        for name, title in titles.items()
    }


def import_object(dotted_name: str) -> Any:
    """Return the object that `dotted_name` refers to. Raise AmlbaseError if it cannot be imported."""
    try:
        with limit_openmp_spin_count():
            return resolve_name(dotted_name)
    except (ImportError, AttributeError, ValueError) as error:
        raise AmlbaseError(f"{dotted_name} cannot be imported: {error}") from error


def _get_title(spec: ModelSpec, features: Any) -> str:
    if spec.is_titled_by_name:
        return spec.name
    model = spec.model
    return model.title + (get_title_suffix(model.features or features) if model.uses_features else "")


def _parse_unnamed_spec(entry: Any, sections: Mapping[str, Any]) -> ModelSpec:
    model = _create_model(entry, sections)
    if not isinstance(entry, str):
        return ModelSpec.from_model(model.title.lower(), model)
    is_custom = entry not in MODELS and sections[entry][TARGET_KEY] not in MODELS
    return ModelSpec.from_model(entry, model, is_titled_by_name=is_custom)


def _create_model(entry: Any, sections: Mapping[str, Any]) -> Model:
    if isinstance(entry, str):
        entry = _instantiate_section(entry, sections)
    if isinstance(entry, Model):
        return entry
    if inspect.isclass(entry):
        raise AmlbaseError(f"models takes instances: write {entry.__name__}() for {entry.__name__}")
    if hasattr(entry, "fit") and hasattr(entry, "get_params"):
        return Estimator(entry)
    raise AmlbaseError(f"{type(entry).__name__} is neither a scikit-learn classifier nor an amlbase.Model")


def _instantiate_section(name: str, sections: Mapping[str, Any]) -> Any:
    section = sections.get(name)
    if name in MODELS:
        return create_built_in_model(name, section)
    if not isinstance(section, Mapping) or TARGET_KEY not in section:
        raise AmlbaseError(
            f"model={name} is not one of {', '.join(MODELS)}. "
            f"For a custom model, add +{name}.{TARGET_KEY}=package.Class"
        )
    target = section[TARGET_KEY]
    if target in MODELS:  # a variant, which starts from that model's settings in this run
        overrides = {key: value for key, value in section.items() if key != TARGET_KEY}
        return create_built_in_model(target, merge_settings(sections.get(target) or {}, overrides), name)
    return _instantiate_target(section)


def _instantiate_target(section: Mapping[str, Any]) -> Any:
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate

    target = import_object(str(section[TARGET_KEY]))
    try:
        return instantiate({**section, TARGET_KEY: target}, _convert_="all")
    except InstantiationException as error:
        raise AmlbaseError(f"{section[TARGET_KEY]}: {error.__cause__ or error}") from error


def _get_constructor_defaults(instance: Any) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in inspect.signature(type(instance)).parameters.items()}


def _is_json_value(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json_value(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json_value, value))
    return value is None or (type(value) in (str, int, float, bool) and value == value)  # NaN differs from itself
