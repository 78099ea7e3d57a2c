"""The store: artifacts by type and key, each built once although several processes may ask for it."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from amlbase.core.errors import CorruptArtifactError
from amlbase.train.config.paths import expand_user_path
from amlbase.train.store.artifacts import (
    MANIFEST_FILE,
    Artifact,
    finish_commit,
    read_manifest,
    stage_artifact,
    verify_artifact,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Store:
    """Holds each artifact in `root/ARTIFACT_TYPE/KEY`. The key is a digest of all that determines its content."""

    root: Path

    @classmethod
    def from_user_path(cls, path: str) -> Self:
        return cls(expand_user_path(path))

    def get_directory(self, artifact_type: str, key: str) -> Path:
        return self.root / artifact_type / key

    def prepare_path(self, directory_name: str, file_name: str) -> Path:
        """Return the path of a file that is not an artifact, such as a checkpoint, and create its directory."""
        (self.root / directory_name).mkdir(parents=True, exist_ok=True)
        return self.root / directory_name / file_name

    def has_artifact(self, artifact_type: str, key: str) -> bool:
        return (self.get_directory(artifact_type, key) / MANIFEST_FILE).exists()

    def open_artifact(self, artifact_type: str, key: str) -> Artifact:
        """Return a stored artifact. Raise CorruptArtifactError if a checksum fails."""
        directory = self.get_directory(artifact_type, key)
        try:
            return Artifact(directory, verify_artifact(directory))
        except CorruptArtifactError as error:
            raise CorruptArtifactError(f"{error}. Delete {directory} to have it rebuilt") from error

    @contextmanager
    def lock_artifacts(self, artifact_type: str, keys: Iterable[str]) -> Iterator[None]:
        """Hold the artifacts' locks, after completing any commit that a killed process left unfinished."""
        with ExitStack() as locks:
            for key in sorted(keys):  # one order for all processes prevents a deadlock
                locks.enter_context(FileLock(self.prepare_path("locks", f"{artifact_type}-{key}")))
                finish_commit(self.get_directory(artifact_type, key))
            yield

    def create_artifact(self, artifact_type: str, key: str) -> AbstractContextManager[Artifact]:
        """Return `stage_artifact` for an artifact whose lock the caller holds."""
        return stage_artifact(self.get_directory(artifact_type, key), replace_files=True)

    def get_or_build(
        self,
        artifact_type: str,
        key: str,
        build: Callable[[Path], dict[str, Any] | None],
        rebuild_if_corrupt: bool = True,
    ) -> Artifact:
        """Return an artifact. If it is missing, one process builds it while the others wait.

        Args:
            artifact_type: The store's subdirectory.
            key: The artifact's digest.
            build: Fills the directory that it is given, and returns the manifest's values, if any.
            rebuild_if_corrupt: If false, raise CorruptArtifactError, because a rebuild might not be identical.
        """
        directory = self.get_directory(artifact_type, key)
        with self.lock_artifacts(artifact_type, [key]):
            if self.has_artifact(artifact_type, key):
                try:
                    return self.open_artifact(artifact_type, key)
                except CorruptArtifactError:
                    if not rebuild_if_corrupt:
                        raise
                    log.warning(f"{directory} is corrupt, so it is being rebuilt")
            with self.create_artifact(artifact_type, key) as artifact:
                artifact.manifest = build(artifact.directory) or {}
            return Artifact(directory, read_manifest(directory))
