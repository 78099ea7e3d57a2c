"""A stream's state as one `.npz` file: plain arrays and a JSON header, so that opening it runs no code."""

import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from amlbase.core.atomic import write_atomically
from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp.queue_state import create_queue_state
from amlbase.features.gfp.stream.snapshot import CORRUPT_GRAPH_MESSAGE, ActiveEdges, GraphSnapshot

STREAM_FORMAT_VERSION = 2
STREAM_FILE_TYPE = "amlbase.GraphFeaturePreprocessor"  # the header's "kind"
HEADER_MEMBER = "header.npy"
# The stored name of each of `GraphSnapshot.arrays`. Saved files depend on the values, so they must not change.
STORED_ARRAY_NAMES = {
    "account_keys": "accounts",
    "evicted_counts": "gone",
    "stale_moments": "settled",
    "time": "time",
    "flags": "flags",
    "edges": "edges",
    "values": "values",
    "state": "at",
}
# The queue state is stored as an int64 array with its fields in this order, which must not change either.
STORED_STATE_FIELDS = (
    "front",
    "moments_start",
    "back",
    "newest_time",
    "late_count",
    "copy_count",
    "first_copy",
    "sort_end",
    "is_eviction_done",
    "permanent_edge_count",
    "statistics_start",
    "indexed_end",
    "last_out_of_order",
    "max_permanent_time",
    "max_edge_id",
    "late_row_count",
    "step_start",
    "window_end",
)
# The header and the arrays. It is also the state that pickle stores, so it holds no class of amlbase.
SavedStream = tuple[dict[str, Any], dict[str, np.ndarray]]
# zipfile raises RuntimeError for an unsupported flag or version, and OSError for an invalid offset or bzip2 stream.
STATE_PARSE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    KeyError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
)


class InvalidStateError(AmlbaseError):
    """The file is corrupt, or is not a saved state."""


def encode_snapshot(snapshot: GraphSnapshot) -> dict[str, np.ndarray]:
    """Return the arrays of `snapshot` in their stored form, under their stored names."""
    state = snapshot.active.state[0]
    arrays = snapshot.arrays | {"state": np.array([state[name] for name in STORED_STATE_FIELDS], np.int64)}
    return {STORED_ARRAY_NAMES[name]: array for name, array in arrays.items()}


def decode_snapshot(stored_arrays: Mapping[str, np.ndarray]) -> GraphSnapshot:
    """Invert `encode_snapshot`, ignoring other arrays. The result still needs `validate_snapshot`.

    Raises:
        AmlbaseError: If an array is missing, or the queue state has another dtype or shape.
    """
    if not stored_arrays.keys() >= set(STORED_ARRAY_NAMES.values()):
        raise AmlbaseError(CORRUPT_GRAPH_MESSAGE)
    arrays = {name: stored_arrays[stored_name] for name, stored_name in STORED_ARRAY_NAMES.items()}
    stored_state = arrays["state"]
    if stored_state.dtype != np.int64 or stored_state.shape != (len(STORED_STATE_FIELDS),):
        raise AmlbaseError(CORRUPT_GRAPH_MESSAGE)
    arrays["state"] = create_queue_state()
    for name, value in zip(STORED_STATE_FIELDS, stored_state, strict=True):
        arrays["state"][name] = value
    active = ActiveEdges(*(arrays.pop(name) for name in ActiveEdges._fields))
    return GraphSnapshot(active=active, **arrays)


def make_state(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> SavedStream:
    """Return `header` and `arrays`, with the file type, the format version and the array names added to the header."""
    return {"kind": STREAM_FILE_TYPE, "format": STREAM_FORMAT_VERSION, "array_names": sorted(arrays)} | header, arrays


def validate_format_version(header: dict[str, Any]) -> None:
    """Raise AmlbaseError if a newer version of amlbase wrote `header`."""
    if header["format"] > STREAM_FORMAT_VERSION:
        raise AmlbaseError(
            f"The saved state has format {header['format']}, but this version reads formats up to "
            f"{STREAM_FORMAT_VERSION}. Upgrade amlbase"
        )


def write_state(path: Path, state: SavedStream) -> None:
    """Write atomically. Raise AmlbaseError if `path` holds anything but an earlier state or an empty file."""
    header, arrays = state
    text = json.dumps(header, default=lambda value: np.asarray(value).tolist())
    try:
        if not _is_replaceable(path):
            raise AmlbaseError(
                f"{path} already exists and is not a readable state of a GraphFeaturePreprocessor. "
                "Remove it or save to another path"
            )
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)  # type: ignore[arg-type]
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise AmlbaseError(f"{path} cannot be written: {error.strerror}") from error


def read_state(path: Path) -> SavedStream:
    """Return the state at `path`. Raise AmlbaseError unless the file is a complete state whose checksums match."""
    try:
        with _open_state(path) as (header, archive):
            validate_format_version(header)
            # No checksum covers the archive's directory, so the header decides which arrays must be present.
            format_1_names = STORED_ARRAY_NAMES.values() if "origin" in header else ()
            names = header["array_names"] if header["format"] > 1 else format_1_names
            return header, {name: _read_array(archive, f"{name}.npy") for name in names}
    except OSError as error:
        raise AmlbaseError(f"{path} cannot be read: {error.strerror}") from error


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return not path.exists()
    try:
        with _open_state(path):
            return True
    except InvalidStateError:
        return path.stat().st_size == 0  # as `tempfile` creates it


@contextmanager
def _open_state(path: Path) -> Iterator[tuple[dict[str, Any], zipfile.ZipFile]]:
    """Yield the header and the archive. A parse error, here or within the block, becomes InvalidStateError."""
    message = f"{path} is corrupt, or is not a saved GraphFeaturePreprocessor"
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(_read_array(archive, HEADER_MEMBER).tobytes())
                if header["kind"] != STREAM_FILE_TYPE:
                    raise InvalidStateError(message)
                yield header, archive
        except STATE_PARSE_ERRORS as error:
            raise InvalidStateError(message) from error


def _read_array(archive: zipfile.ZipFile, member_name: str) -> np.ndarray:
    """`np.load` of the archive would skip the CRC-32 of a member whose corrupt shape ends the read early."""
    return np.lib.format.read_array(io.BytesIO(archive.read(member_name)), allow_pickle=False)
