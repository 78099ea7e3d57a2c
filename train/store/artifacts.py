"""Folders that appear whole or not at all, and that can tell when they are damaged."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from amlbase.core.atomic import STAGING_PREFIX, report_write_errors
from amlbase.core.checksums import compute_file_checksum
from amlbase.core.errors import AmlbaseError, CorruptArtifactError
from amlbase.core.serialization import load_json, save_json

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"


def commit_artifact(folder: Path, build: Callable[[Path], dict[str, Any] | None], replace: bool = False) -> None:
    """Have `build` fill a staging folder, then move its files into `folder`, the manifest last.

    What `build` returns goes into the manifest. The caller holds the folder's lock. Files in the way are an error
    unless `replace` says that they are ours.
    """
    staging = folder / STAGING_PREFIX
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        with report_write_errors(folder):
            facts = build(staging) or {}
        names = sorted(path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file())
        in_the_way = [name for name in (*names, MANIFEST_FILE) if (folder / name).exists()]
        if in_the_way and not replace:
            raise AmlbaseError(
                f"{folder / in_the_way[0]} is in the way, and amlbase did not write it. Choose another out="
            )
        files = {name: compute_file_checksum(staging / name) for name in names}
        save_json(staging / "manifest.tmp", {"format_version": FORMAT_VERSION, **facts, "files": files})
        os.replace(staging / "manifest.tmp", staging / MANIFEST_FILE)
    except BaseException:
        shutil.rmtree(staging, ignore_errors=True)
        raise
    finish_commit(folder)


def finish_commit(folder: Path) -> None:
    """A staging folder that has its manifest is complete, so an interrupted move can simply go on."""
    staging = folder / STAGING_PREFIX
    if (staging / MANIFEST_FILE).exists():
        for name in (*load_json(staging / MANIFEST_FILE)["files"], MANIFEST_FILE):
            if (staging / name).exists() and ".." not in Path(name).parts:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                os.replace(staging / name, folder / name)
    shutil.rmtree(staging, ignore_errors=True)


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = load_json(folder / MANIFEST_FILE)
    except AmlbaseError as error:
        raise CorruptArtifactError(str(error)) from error
    version = manifest.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise AmlbaseError(f"{folder} has format version {version}, which needs a newer amlbase")
    if version not in range(1, FORMAT_VERSION + 1) or not isinstance(manifest.get("files"), dict):
        raise CorruptArtifactError(f"{folder / MANIFEST_FILE} is damaged, or amlbase did not write it")
    return manifest


def verify_artifact(folder: Path) -> dict[str, Any]:
    """The manifest, once every file has been checked against it."""
    manifest = read_manifest(folder)
    for name, expected in manifest["files"].items():
        if not (folder / name).is_file() or compute_file_checksum(folder / name) != expected:
            raise CorruptArtifactError(f"{folder / name} is missing or damaged")
    return manifest
