"""Finding the files of two builds, pairing them, and reading each pair."""

import filecmp
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from opwatch_agent.errors import AgentError
from opwatch_agent.explain import readers
from opwatch_agent.explain.model import Code, UnreadableError
from opwatch_agent.wire.text import counted, printable

MOST_FILE_BYTES = 512 * 2**20
_MOST_NAMED = 3

# A build's files, by their names within it.
Files = Mapping[str, Path]


@dataclass(frozen=True)
class FilePair:
    """A side is None where that build has no such file."""

    name: str
    before: Code | None
    after: Code | None


def files_of(old: Path, new: Path) -> tuple[Files, Files]:
    """Two files are a pair whatever their names."""
    for path in (old, new):
        if not path.is_file() and not path.is_dir():
            raise AgentError(f"{path} is not a file or a folder")
    if old.is_dir() != new.is_dir():
        raise AgentError(
            "one of OLD and NEW is a file and the other a folder", "Give two of a kind."
        )
    if old.is_dir():
        return files_under(old), files_under(new)
    return {new.name: old}, {new.name: new}


def files_under(folder: Path) -> Files:
    files: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        paths = (Path(parent, name) for name in names)
        files |= {str(path.relative_to(folder)): path for path in paths if path.is_file()}
    return files


def read_pairs(old: Files, new: Files, warnings: list[str]) -> tuple[list[FilePair], bool]:
    """The pairs that can be compared, and whether any other file may differ.

    Each other file is named in `warnings`.
    """
    pairs, unreadable = [], False
    unknown: dict[bool, list[str]] = {False: [], True: []}
    for name, before, after in _paired(old, new):
        paths = [path for path in (before, after) if path]
        try:
            if any(path.stat().st_size > MOST_FILE_BYTES for path in paths):
                raise UnreadableError(f"is larger than the limit of {MOST_FILE_BYTES >> 20} MiB")
            equal = bool(before and after and filecmp.cmp(before, after, shallow=False))
            if all(map(readers.is_code, paths)):
                pairs.append(_read_pair(name, before, after, equal))
            else:
                unknown[equal].append(name)
        except (UnreadableError, OSError) as error:
            why = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else error
            warnings.append(f"{name} {why}, so it was not compared.")
            unreadable = True
    for equal, names in unknown.items():
        if names:
            warnings.append(_unknown_format(names, equal))
    return pairs, unreadable or bool(unknown[False])


def unversioned(name: str) -> str:
    return re.sub(r"(?<=\.so)(\.\d+)+$", "", name)


def _read_pair(name: str, old: Path | None, new: Path | None, equal: bool) -> FilePair:
    before = readers.read(old) if old else None
    if equal:
        return FilePair(name, before, before)
    after = readers.read(new, bool(before and before.exported_only)) if new else None
    if old and before and after and after.exported_only and not before.exported_only:
        # Otherwise every local function would seem to be gone, and every call to one changed.
        before = readers.read(old, exported_only=True)
    return FilePair(name, before, after)


def _paired(old: Files, new: Files) -> Iterator[tuple[str, Path | None, Path | None]]:
    before, after = _by_plain_name(old), _by_plain_name(new)
    for name in sorted(before.keys() | after.keys()):
        yield printable(name), before.get(name), after.get(name)


def _by_plain_name(files: Files) -> dict[str, Path]:
    """A library counts once, under its name without a version, however many links lead to it."""
    named: dict[str, Path] = {}
    seen: set[Path] = set()
    for name in sorted(files, key=lambda name: (files[name].is_symlink(), len(name), name)):
        path, plain = files[name], unversioned(name)
        if path.resolve() in seen or (plain in named and filecmp.cmp(named[plain], path, False)):
            continue
        seen.add(path.resolve())
        named[name if plain in named else plain] = path
    return named


def _unknown_format(names: list[str], equal: bool) -> str:
    listed = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        listed += f" and {counted(len(names) - _MOST_NAMED, 'other file')}"
    one = len(names) == 1
    state = "the same in both builds" if equal else "not the same in both builds"
    return (
        f"{listed} {'is' if one else 'are'} in an unknown format, and {state}. "
        "Only ELF files, their archives, and CUDA and AMD code are compared."
    )
