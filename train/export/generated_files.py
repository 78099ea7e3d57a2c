"""Writing reports and tables atomically. An existing file is replaced only if the same command generated it."""

import csv
import io
import re
from collections.abc import Callable
from pathlib import Path

import xxhash

from amlbase.core.atomic import write_atomically

CHECKSUM_PATTERN = re.compile(rb" \(checksum ([0-9a-f]*)\)")


def write_generated_text(path: Path, text: str, signature: str) -> None:
    """Write `text` to `path`, with the checksum of `text` inserted after the first occurrence of `signature`.

    Raise AmlbaseError if `path` exists and differs from `text` before the end of `signature`, or fails its checksum.
    """
    content = text.encode()
    header = content[: content.index(signature.encode()) + len(signature.encode())]

    def is_generated(existing_content: bytes) -> bool:
        if match := CHECKSUM_PATTERN.match(existing_content, len(header)):
            return match[1].decode() == xxhash.xxh3_64_hexdigest(header + existing_content[match.end() :])
        # Released versions wrote no checksum, so the rest of the signature's line has to match.
        return existing_content.startswith(header + content[len(header) :].partition(b"\n")[0] + b"\n")

    checksum = f" (checksum {xxhash.xxh3_64_hexdigest(content)})".encode()
    _write_content(path, header + checksum + content[len(header) :], header, is_generated)


def write_generated_csv(path: Path, text: str, get_cell_patterns: Callable[[list[str]], list[str] | None]) -> None:
    """Write the CSV `text` to `path`. CSV has no comment syntax for a signature, so a file is matched by its schema.

    `get_cell_patterns` maps a header to one regular expression per column, or to None if the command never writes it.
    Raise AmlbaseError if `path` exists and has another header, no data row, or a row that does not match.
    """

    def is_generated(existing_content: bytes) -> bool:
        try:
            header, *rows = csv.reader(io.StringIO(existing_content.decode(), newline=""), strict=True)
        except (ValueError, csv.Error):
            return False
        patterns = get_cell_patterns(header)
        if patterns is None or not rows:
            return False
        return all(len(row) == len(patterns) and all(map(re.fullmatch, patterns, row)) for row in rows)

    content = text.encode()
    _write_content(path, content, content[: content.index(b",")], is_generated)


def _write_content(path: Path, content: bytes, prefix: bytes, is_generated: Callable[[bytes], bool]) -> None:
    """Write `content` atomically. An existing file must start with `prefix` and satisfy `is_generated`."""

    def is_replaceable(existing_path: Path) -> bool:
        with existing_path.open("rb") as file:  # the prefix is checked first, since a user's file can be large
            return file.read(len(prefix)) == prefix and is_generated(prefix + file.read())

    with write_atomically(path, is_replaceable) as temporary_path:
        temporary_path.write_bytes(content)
