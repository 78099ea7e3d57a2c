"""Paths as users type them."""

import os
from collections.abc import Sequence
from glob import glob
from pathlib import Path

from amlbase.core.errors import AmlbaseError

DEFAULT_OUTPUT_DIRECTORY = Path("outputs")


def expand_user_path(path: str | Path) -> Path:
    """Expand a leading `~`, which a shell leaves alone after `key=`."""
    return Path(os.path.expanduser(path))


def expand_paths(key: str, patterns: str | Path | Sequence[str | Path]) -> list[Path]:
    """Return the paths that the config key `key` names, with each wildcard replaced by its sorted matches.

    A name that exists is never treated as a wildcard. One without a match is kept, so that its reader reports it.
    """
    paths = []
    for pattern in [patterns] if isinstance(patterns, str | Path) else patterns:
        path = expand_user_path(str(pattern))
        matches = [] if path.exists() else sorted(map(Path, glob(str(path))))
        paths += matches or [path]
    if not paths:
        raise AmlbaseError(f"{key}= is an empty list")
    return paths
