"""Recording a custom model's constructor arguments, and rebuilding the model from them."""

import inspect
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from amlbase.core.code_hashing.traversal import get_dotted_name
from amlbase.core.errors import AmlbaseError
from amlbase.models import Model
from amlbase.train.config.fingerprint import compute_fingerprint

MAX_RECORDED_ARRAY_SIZE = 1_000  # in elements
RECORDED_DTYPE_KINDS = "biufU"  # booleans, numbers and strings
JSON_SCALAR_TYPES = (str, int, float, bool)
CONTAINER_TYPES = {"list": list, "tuple": tuple, "dict": dict}  # by the "type" of an encoded value


@dataclass(frozen=True)
class ConstructorRecord:
    """The arguments of a custom model's constructor, as an export's manifest stores them.

    Attributes:
        arguments: The JSON encoding of each argument, by parameter name.
        unrecorded: The attributes that a call with those arguments does not reproduce.
    """

    arguments: dict[str, Any]
    unrecorded: list[str]

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """Read each argument from the attribute of the same name, and verify them by calling the constructor."""
        model_class = type(model)
        parameter_names = _get_parameter_names(model_class)
        arguments = _encode_attributes(model, parameter_names)
        missing_names = [name for name in parameter_names if name not in arguments]
        try:
            rebuilt_model = _call_constructor(model_class, arguments)
            control_model = _call_constructor(model_class, arguments)
        except Exception:  # the user's constructor may raise any exception for incomplete arguments
            return cls(arguments, unrecorded=missing_names or parameter_names or ["__init__"])
        unrecorded_names = _find_different_attributes(model, rebuilt_model)
        # Randomly initialized attributes, such as a network's weights, differ between any two calls. They are ignored
        # only if every argument is recorded, because they may also depend on a missing one.
        if not missing_names:
            unrecorded_names -= _find_different_attributes(rebuilt_model, control_model) - set(parameter_names)
        return cls(arguments, unrecorded=sorted(unrecorded_names))

    @classmethod
    def from_settings(cls, model_class: type, settings: dict[str, Any]) -> Self:
        """Convert the `settings` of a released export, which hold only the arguments that were JSON values."""
        arguments = {name: _encode_value(value) for name, value in settings.items()}
        return cls(arguments, unrecorded=[name for name in _get_parameter_names(model_class) if name not in settings])


def rebuild_model(title: str, candidates: Sequence[Any], record: ConstructorRecord) -> Model:
    """Return the first instance in `candidates` that has the recorded arguments, or else a new instance.

    Args:
        title: The model's title, for error messages.
        candidates: The entries of `trust=` that are the model's class or instances of it. At least one is required.
        record: The arguments of training.

    Raises:
        AmlbaseError: If no instance matches, and the class is absent or the record is incomplete.
    """
    instances = [candidate for candidate in candidates if isinstance(candidate, Model)]
    for instance in instances:
        if not _find_changed_arguments(instance, record):
            return instance
    model_class = next((candidate for candidate in candidates if not isinstance(candidate, Model)), None)
    if model_class is None:
        name = _find_changed_arguments(instances[0], record)[0]
        raise AmlbaseError(
            f"{title} was trained with {name}={_decode_value(record.arguments[name])!r}, but the instance in trust= "
            f"has {name}={getattr(instances[0], name, None)!r}. Pass an instance with the training arguments"
        )
    if record.unrecorded:
        raise AmlbaseError(
            f"{title} cannot be rebuilt from its class, because the export could not record "
            f"{', '.join(record.unrecorded)}. In trust=, pass an instance of {get_dotted_name(model_class)} with the "
            "training arguments; on the command line, the dotted name of a variable that holds one"
        )
    return _call_constructor(model_class, record.arguments)


def _call_constructor(model_class: Any, arguments: dict[str, Any]) -> Model:
    try:
        return model_class(**{name: _decode_value(value) for name, value in arguments.items()})
    except TypeError as error:
        raise AmlbaseError(
            f"{get_dotted_name(model_class)} does not take the recorded arguments {list(arguments)}: {error}. "
            "Use the class as it was in training, or train again"
        ) from error


def _get_parameter_names(model_class: type) -> list[str]:
    parameters = inspect.signature(model_class).parameters.values()
    variadic_kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return [parameter.name for parameter in parameters if parameter.kind not in variadic_kinds]


def _find_changed_arguments(instance: Model, record: ConstructorRecord) -> list[str]:
    """Return the names of the recorded arguments for which `instance` has another value.

    Absolute paths are ignored, because the file may have moved since training.
    """
    expected_values = {name: _decode_value(encoded) for name, encoded in record.arguments.items()}
    return [
        name
        for name, expected in expected_values.items()
        if not _is_absolute_path(expected) and not _is_equal(getattr(instance, name, None), expected)
    ]


def _is_absolute_path(value: Any) -> bool:
    return isinstance(value, str) and os.path.isabs(value)


def _is_equal(actual: Any, expected: Any) -> bool:
    """Compare by value, with NaN equal to NaN. Sequence types are ignored, since released exports lack them."""
    if isinstance(expected, dict):
        is_comparable = isinstance(actual, dict) and actual.keys() == expected.keys()
        return is_comparable and all(_is_equal(actual[key], value) for key, value in expected.items())
    if isinstance(actual, np.ndarray | np.generic):
        actual = actual.tolist()
    if isinstance(expected, np.ndarray | np.generic):
        expected = expected.tolist()
    if isinstance(expected, list | tuple):
        is_comparable = isinstance(actual, list | tuple) and len(actual) == len(expected)
        return is_comparable and all(map(_is_equal, actual, expected))
    if (actual == expected) is True:  # `==` of a tensor or a Series does not return a bool
        return True
    return expected != expected and actual != actual


def _find_different_attributes(left_model: Model, right_model: Model) -> set[str]:
    def is_different(name: str) -> bool:
        left_value = getattr(left_model, name, None)
        right_value = getattr(right_model, name, None)
        return left_value is not right_value and compute_fingerprint(left_value) != compute_fingerprint(right_value)

    names = {*vars(left_model), *vars(right_model), *_get_parameter_names(type(left_model))}
    return {name for name in names if is_different(name)}


def _encode_attributes(model: Model, names: Sequence[str]) -> dict[str, Any]:
    """Return the encoding of each attribute in `names` that exists and has one."""
    encoded_values = {}
    for name in names:
        with suppress(AttributeError, TypeError):
            encoded_values[name] = _encode_value(getattr(model, name))
    return encoded_values


def _encode_value(value: Any) -> Any:
    """Return JSON from which `_decode_value` restores the value and its type. Raise TypeError if there is none."""
    if value is None or type(value) in JSON_SCALAR_TYPES:
        return value
    if type(value) in CONTAINER_TYPES.values():
        items = value.items() if isinstance(value, dict) else value  # pairs, since JSON keys must be strings
        return {"type": type(value).__name__, "value": [_encode_value(item) for item in items]}
    is_numpy = isinstance(value, np.generic | np.ndarray)
    if is_numpy and value.dtype.kind in RECORDED_DTYPE_KINDS and value.size <= MAX_RECORDED_ARRAY_SIZE:
        return {"type": "numpy", "dtype": value.dtype.str, "value": value.tolist()}
    raise TypeError(f"{type(value).__name__} has no JSON encoding")


def _decode_value(encoded: Any) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    if encoded["type"] == "numpy":
        return np.array(encoded["value"], encoded["dtype"])[()]  # the index turns a 0-d array into a scalar
    container_type = CONTAINER_TYPES[encoded["type"]]
    return container_type(_decode_value(item) for item in encoded["value"])
