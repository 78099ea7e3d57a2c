"""How an export refers to its account table without holding the table's absolute path."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from amlbase.core.checksums import compute_digest, compute_file_checksum


@dataclass(frozen=True)
class AccountsReference:
    """Identifies an account table by its relative path, its original location and its content."""

    relative_path: str  # from the export; the file name alone if the two share only the file system's root
    path_digest: str  # of the absolute path
    checksum: str  # of the content

    @classmethod
    def from_path(cls, path: Path, export_directory: Path) -> Self:
        """`path` is absolute and resolved."""
        export_directory = export_directory.resolve()
        has_common_parent = path.parts[:2] == export_directory.parts[:2]
        relative_path = os.path.relpath(path, export_directory) if has_common_parent else path.name
        return cls(relative_path, compute_digest(str(path)), compute_file_checksum(path))

    def find_table(self, export_directory: Path, transactions_path: Path | None) -> Path | None:
        """Return the file at the original path, which may have been updated, or else a moved but identical file.

        It is sought relative to the export, beside the training file and in the working directory.
        """
        name = Path(self.relative_path).name
        candidates = [export_directory / self.relative_path, Path(name)]
        if transactions_path is not None:
            candidates.append(transactions_path.parent / name)
        files = [path.resolve() for path in candidates if path.is_file()]
        original = next((path for path in files if compute_digest(str(path)) == self.path_digest), None)
        return original or next((path for path in files if compute_file_checksum(path) == self.checksum), None)
