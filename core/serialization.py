"""Validated loading of arrays and JSON files. No function here executes code from a file."""

import json
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from amlbase.core.errors import AmlbaseError

T = TypeVar("T")


def load_array(path: Path, dtype_kinds: str, length: int | None = None) -> np.ndarray:
    """Return the one-dimensional array in a `.npy` file. A matrix with one column is flattened.

    Args:
        path: The file, which may not contain pickled objects.
        dtype_kinds: The accepted values of `dtype.kind`, such as "iu" for integers.
        length: The required length. By default any is accepted.

    Raises:
        AmlbaseError: If the file is unreadable, or its shape or dtype is not accepted.
    """
    try:
        with path.open("rb") as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError) as error:
        raise AmlbaseError(f"{path} is missing, corrupt or not a numeric .npy array: {error}") from error
    if array.ndim == 2 and array.shape[1] == 1:
        array = array.ravel()
    if array.ndim != 1 or array.dtype.kind not in dtype_kinds or length not in (None, len(array)):
        length_text = f"{length:,} " if length else ""
        raise AmlbaseError(
            f"{path} has dtype {array.dtype} and shape {array.shape}. "
            f"Expected a one-dimensional array of {length_text}numbers"
        )
    return array


def load_probabilities(path: Path, length: int | None = None) -> np.ndarray:
    """Return the array in a `.npy` file as floats. Raise AmlbaseError if a value is NaN or outside [0, 1]."""
    array = load_array(path, "fiub", length)
    is_valid = (array >= 0) & (array <= 1)
    if not is_valid.all():
        index = is_valid.argmin()
        raise AmlbaseError(f"{path}: entry {index} is {array[index]}, which is not a probability from 0 to 1")
    return array if array.dtype.kind == "f" else array.astype(np.float32)


def load_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file. Raise AmlbaseError if the file is unreadable or contains another value."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise AmlbaseError(f"{path} is missing or corrupt: {error}") from error
    if not isinstance(content, dict):
        raise AmlbaseError(f"{path} is corrupt: it does not contain a JSON object")
    return content


def format_json(content: Any, end: str = "\n") -> str:
    """Return `content` as JSON indented by two spaces, followed by `end`."""
    return json.dumps(content, indent=2) + end


def save_json(path: Path, content: Any, end: str = "\n") -> None:
    """Write the text of `format_json` to `path` as UTF-8. The write is not atomic."""
    path.write_text(format_json(content, end), encoding="utf-8")


def convert_json(content: Any, target_type: type[T], source: object) -> T:
    """Convert JSON values to `target_type`. If a field has the wrong type, raise AmlbaseError that names `source`."""
    try:
        return msgspec.convert(content, target_type)
    except msgspec.ValidationError as error:
        raise AmlbaseError(f"{source} is corrupt: {error}") from error
