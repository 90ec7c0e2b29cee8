"""The files that the commits between two builds changed, and the changed functions in each."""

import re
from pathlib import Path

from opwatch_agent import git
from opwatch_agent.explain.names import identifier, short_name
from opwatch_agent.wire.explanation import ChangedFile, Explanation
from opwatch_agent.wire.text import printable

_MOST_FILES, _MOST_SEARCHED, _MOST_PATCHES = 50, 500, 5
_MOST_FUNCTIONS, _PATCH_LINES, _LONGEST_LINE = 20, 150, 200
# The repository's own attributes could otherwise name a program to run.
_DIFF = ("diff", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color")
_SOURCE = re.compile(
    r"\.(?:c|cc|cpp|cxx|h|hh|hpp|hxx|inc|inl|cu|cuh|hip|cl|s|S|asm|rs|zig|f\d*|pyx)$"
)


def with_changed_files(
    explanation: Explanation, repo: Path, base: str, head: str, show_source: bool
) -> Explanation:
    """The files that hold the highest-ranked functions come first."""
    listing = git.run(repo, *_DIFF, "--numstat", "-z", base, head, "--")
    rows = [row.split("\t", 2) for row in listing.split("\0") if row]
    names = list(dict.fromkeys(function.name for function in explanation.functions))
    sources = [path for _, _, path in rows if _SOURCE.search(path)][:_MOST_SEARCHED]
    held = _definitions(repo, (base, head), sources, names[:_MOST_FUNCTIONS])
    rows.sort(key=lambda row: names.index(held[row[2]][0]) if row[2] in held else len(names))
    files = [
        ChangedFile(
            path=printable(path),
            functions=list(dict.fromkeys(map(short_name, held.get(path, [])))),
            added=int(added) if added.isdigit() else None,
            removed=int(removed) if removed.isdigit() else None,
            patch=_patch(repo, base, head, path) if show_source and place < _MOST_PATCHES else None,
        )
        for place, (added, removed, path) in enumerate(rows[:_MOST_FILES])
    ]
    return explanation.model_copy(update={"files": files, "more_files": len(rows) - len(files)})


def _definitions(
    repo: Path, commits: tuple[str, str], paths: list[str], names: list[str]
) -> dict[str, list[str]]:
    """By path, the functions that it seems to define at either commit, in the order given."""
    words = {name: word for name in names if (word := identifier(name)).isidentifier()}
    if not paths or not words:
        return {}
    patterns = [part for word in set(words.values()) for part in ("-e", word)]
    search = ("--literal-pathspecs", "grep", "-z", "-I", "-w", "-F", *patterns, *commits, "--")
    lines: dict[str, list[str]] = {}
    for hit in (git.ask(repo, *search, *paths) or "").split("\n"):
        place, _, line = hit.partition("\0")
        lines.setdefault(place.partition(":")[2], []).append(line[:_LONGEST_LINE])
    held = {
        path: [name for name, word in words.items() if any(_defines(line, word) for line in own)]
        for path, own in lines.items()
    }
    return {path: functions for path, functions in held.items() if functions}


def _defines(line: str, word: str) -> bool:
    """A definition has its type before the name, or begins the line, and is no mere declaration."""
    start = r"(?!\s*(?:return|else|if|for|while)\b)(?:[^=;/]*[\w>*&)][\s*&]+(?:\S+::)?)?"
    return re.match(rf"{start}{word}\s*(?:<.*>)?\([^;]*(?:\{{|$)|{word}:", line) is not None


def _patch(repo: Path, base: str, head: str, path: str) -> str | None:
    diff = git.run(repo, "--literal-pathspecs", *_DIFF, base, head, "--", path)
    lines = diff[diff.find("\n@@") + 1 :].split("\n") if "\n@@" in diff else []
    shown = [
        printable(line.rstrip("\r").expandtabs(4)[:_LONGEST_LINE]) for line in lines[:_PATCH_LINES]
    ]
    more = [f"@@ and {len(lines) - _PATCH_LINES:,} more lines"] * (len(lines) > _PATCH_LINES)
    return "\n".join(shown + more) or None
