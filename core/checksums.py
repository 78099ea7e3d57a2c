"""Digests of files, arrays and JSON values. Stored keys and manifests depend on the exact values."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash


def compute_digest(*values: Any) -> str:
    """Return 20 hexadecimal digits of the SHA-256 of `values` as JSON. A dataclass counts as a dict of its fields."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=asdict).encode()).hexdigest()[:20]


def compute_array_digest(*arrays: np.ndarray) -> str:
    """Return a digest of the dtypes, shapes and elements of `arrays`."""
    digest = xxhash.xxh3_128()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def compute_file_checksum(path: Path) -> str:
    """Return the XXH3 checksum of a file, which detects corruption several times faster than SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def compute_sha256(path: Path) -> str:
    """Return the SHA-256 of a file, for comparison with a published value."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
