"""The build cache: each build's artifacts, kept within a size limit, least recently used out."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from opwatch_agent.measure import build_hash

_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    # Relative to the worktree.
    files: list[str]
    digest: str
    log: str
    size: int


class BuildCache:
    def __init__(self, folder: Path, limit: int) -> None:
        self.folder = folder
        self.limit = limit
        folder.mkdir(parents=True, exist_ok=True)
        self._make_room(0)

    def keep(self, key: str, worktree: Path, manifest: Manifest) -> None:
        """Copy a build in, unless it is larger than the whole cache."""
        entry = self.folder / key
        self.discard(key)
        if manifest.size > self.limit:
            return
        self._make_room(manifest.size)
        entry.mkdir()
        _copy(manifest.files, worktree, entry / "files")
        # Written last: an entry without it is a copy that was cut short.
        (entry / _MANIFEST).write_text(json.dumps(asdict(manifest)))

    def discard(self, key: str) -> None:
        shutil.rmtree(self.folder / key, ignore_errors=True)

    def restore(self, key: str, worktree: Path) -> Manifest | None:
        """Put a build back where it was made. None if it is not here, or no longer whole."""
        entry = self.folder / key
        if not (manifest := _read(entry)):
            return None
        if build_hash.of_files(manifest.files, entry / "files") != manifest.digest:
            shutil.rmtree(entry, ignore_errors=True)
            return None
        _copy(manifest.files, entry / "files", worktree)
        entry.touch()
        return manifest

    def _make_room(self, needed: int) -> None:
        room = self.limit - needed
        for entry in sorted(self.folder.iterdir(), key=os.path.getmtime, reverse=True):
            manifest = _read(entry)
            room -= manifest.size if manifest else 0
            if room < 0 or not manifest:
                shutil.rmtree(entry, ignore_errors=True)


def size_of(worktree: Path, files: Iterable[str]) -> int:
    return sum((worktree / name).lstat().st_size for name in files)


def describe(worktree: Path, files: Sequence[str], log: str) -> Manifest:
    size = size_of(worktree, files)
    digest = build_hash.of_files(files, worktree)
    return Manifest(files=list(files), digest=digest, log=log, size=size)


def _read(entry: Path) -> Manifest | None:
    try:
        return Manifest(**json.loads((entry / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def _copy(files: Iterable[str], source: Path, target: Path) -> None:
    for name in files:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (target / name).unlink(missing_ok=True)
        # Files keep their old times, so `make` never takes them for a later commit's build.
        shutil.copy2(source / name, target / name, follow_symlinks=False)
