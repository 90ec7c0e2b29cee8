"""The hash that tells the server whether two runs measured the same binaries.

Stored runs are compared with new ones by it, so the value for given files must never change.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path


def of_files(files: Iterable[Path | str], root: Path | None = None) -> str:
    """A hash of the files' contents, whatever their order.

    With a `root`, the files are named from it, and their names and link targets count too.
    """
    entries = [_named_entry(root, name) if root else _digest(Path(name)) for name in set(files)]
    return hashlib.sha256(b"".join(sorted(entries))).hexdigest()


def combined(*hashes: str | None) -> str | None:
    """One hash for a build and the libraries that a suite loaded, of which either may be absent."""
    joined = "".join(filter(None, hashes))
    return hashlib.sha256(joined.encode()).hexdigest() if joined else None


def _named_entry(root: Path, name: Path | str) -> bytes:
    path, label = root / name, os.fsencode(name) + b"\0"
    if path.is_symlink():
        return label + os.fsencode(path.readlink()) + b"\0"
    return label + _digest(path) if path.is_file() else label


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
