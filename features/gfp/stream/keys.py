"""Conversion of edge ids and accounts to int64 keys: a number is its own key, and other text has its 64-bit hash."""

from typing import Any

import numpy as np
import pandas as pd
import xxhash

from amlbase.core.errors import AmlbaseError
from amlbase.features.gfp.inputs import to_integer_name
from amlbase.features.gfp_settings import SNAP_ML_COLUMNS

MIN_HASH_MAGNITUDE = 2**53  # 99.9% of all hashes reach it, and no number that a float64 holds exactly does
NO_KEYS = np.empty(0, np.int64)


def compute_keys(column: pd.Series, column_index: int, legacy_keys: np.ndarray = NO_KEYS) -> np.ndarray:
    """Return one key per row, or raise AmlbaseError for a missing value. `legacy_keys` is from `get_legacy_keys`."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu" and len(legacy_keys) == 0:
        return column.to_numpy().astype(np.int64)
    codes, names = pd.factorize(column)
    if codes.min() < 0:
        raise AmlbaseError(f"The {SNAP_ML_COLUMNS[column_index]} of row {codes.argmin()} is missing")
    if names.dtype == np.uint64:
        names = names.astype(np.int64)
    return np.array([_compute_key(name, legacy_keys) for name in names.tolist()], np.int64)[codes]


def get_legacy_keys(keys: np.ndarray) -> np.ndarray:
    """Return the sorted `keys` of a format 1 state, or none if it holds no hash.

    That format hashed text such as "100" too. A hash cannot be inverted, so such a name keeps it as its key.
    """
    return np.unique(keys) if (np.abs(keys) >= MIN_HASH_MAGNITUDE).any() else NO_KEYS


def _compute_key(name: Any, legacy_keys: np.ndarray) -> int:
    number = int(name) if isinstance(name, float | np.floating) and abs(float(name)) < 2**63 else to_integer_name(name)
    if not isinstance(number, int) or abs(number) >= 2**63:
        return _hash_name(name)
    if len(legacy_keys):
        # A state that holds both 100 and "100" has two accounts, and each form of the name continues its history.
        candidates = [_hash_name(name)] if isinstance(name, str) else []
        for key in [*candidates, number, _hash_name(number), _hash_name(f"{number}.0")]:
            if legacy_keys[legacy_keys.searchsorted(key) % len(legacy_keys)] == key:
                return key
    return number


def _hash_name(name: Any) -> int:
    return xxhash.xxh3_64_intdigest(str(name).encode()) - 2**63
