"""Building commits, each variant in a worktree of its own.

A variant is always built in the same place. That keeps builds incremental, and the paths inside
binaries equal, so that equal sources give equal hashes and a cached build runs when put back.
"""

import glob
import hashlib
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from opwatch_agent import git
from opwatch_agent.host.shell import Exit, run_shell
from opwatch_agent.terminal import say
from opwatch_agent.watch.cache import BuildCache, describe, size_of
from opwatch_agent.watch.clone import Clone, branches_of
from opwatch_agent.watch.config import Recipe

_COMPILERS = ("cc", "c++", "clang", "nvcc", "hipcc", "glslc")


@dataclass(frozen=True)
class Built:
    # It holds this build until the same variant is built again.
    folder: Path
    # Over the recipe's `artifacts`, if it names any.
    hash: str | None = None
    log: str = ""
    # Why there is no build, as a sentence. Empty if there is one.
    problem: str = ""
    # How long the command took, if it ran in a clean folder.
    seconds: float | None = None
    # The bytes of the recipe's `artifacts`.
    size: int | None = None


class Builder:
    """Worktrees and a cache under `folder`. Callers hold the host's lock around `build`."""

    def __init__(self, clone: Clone, folder: Path, cache_limit: int) -> None:
        self.clone = clone
        self._trees = folder / "trees"
        self._trees.mkdir(parents=True, exist_ok=True)
        self._cache = BuildCache(folder / "cache", cache_limit)
        self._in_place: dict[str, tuple[str, Built]] = {}

    def tree(self, variant: str) -> Path:
        return self._trees / folder_name(variant)

    def build(
        self,
        sha: str,
        variant: str,
        recipe: Recipe | None,
        toolchain: str = "",
        timed: bool = False,
    ) -> Built:
        """Make the variant's worktree hold the commit's build, from the cache if it is there.

        Only `artifacts` are cached, and never reused under another `toolchain`. A `timed` build
        is always made anew and in a clean folder, since no other time can be compared.
        """
        inputs = (
            sha,
            variant,
            toolchain,
            recipe and recipe.model_dump(exclude={"timeout", "metrics"}),
        )
        key = _short_hash(repr(inputs), 32)
        held, built = self._in_place.pop(variant, ("", None))
        if timed:
            shutil.rmtree(self.tree(variant), ignore_errors=True)
            self._cache.discard(key)
        if timed or not built or held != key:
            built = self._replace(sha, variant, recipe, key)
        if not built.problem:
            self._in_place[variant] = key, built
        return built if timed else replace(built, seconds=None)

    def _replace(self, sha: str, variant: str, recipe: Recipe | None, key: str) -> Built:
        tree = self.tree(variant)
        # Work that was cut short leaves half-written files, which `make` would trust.
        unfinished = tree.with_suffix(".unfinished")
        if unfinished.exists():
            shutil.rmtree(tree, ignore_errors=True)
        used = tree.exists()
        unfinished.touch()
        built, stopped = self._attempt(sha, tree, recipe, key)
        if built.problem and used and not stopped:
            # What another commit left behind may be at fault, and not this one.
            shutil.rmtree(tree, ignore_errors=True)
            built, stopped = self._attempt(sha, tree, recipe, key)
        if not stopped:
            unfinished.unlink()
        return built

    def _attempt(self, sha: str, tree: Path, recipe: Recipe | None, key: str) -> tuple[Built, bool]:
        """The build, and whether it was stopped for taking too long."""
        try:
            # An old artifact must never pass for this commit's.
            for name in artifact_names(tree, recipe.artifacts if recipe else []):
                (tree / name).unlink()
            self.clone.check_out(sha, tree)
        except git.GitError as error:
            # If this fails too, the fault is the network's and not the commit's.
            branches_of(self.clone.source, self.clone.folder)
            log = error.hint.replace(self.clone.source, "[repo]")
            return Built(tree, log=log, problem="the commit could not be checked out"), False
        if not recipe:
            return Built(tree), False
        if manifest := self._cache.restore(key, tree):
            return Built(tree, manifest.digest, manifest.log, size=manifest.size), False
        say(f"Building {sha[:7]} in {tree}")
        started = time.monotonic()
        ended = run_shell(recipe.command, tree, timeout=recipe.timeout, env=recipe.env)
        seconds = time.monotonic() - started
        if problem := _fault(tree, recipe, ended):
            return Built(tree, log=ended.log, problem=f"the build {problem}"), ended.timed_out
        files = artifact_names(tree, recipe.artifacts)
        built = Built(tree, log=ended.log, seconds=seconds, size=size_of(tree, files))
        if not files or not _self_contained(tree, files):
            return built, False
        manifest = describe(tree, files, ended.log)
        self._cache.keep(key, tree, manifest)
        return replace(built, hash=manifest.digest), False


def compilers_stamp() -> str:
    """A text that changes when a compiler on the PATH does."""
    compilers = [Path(path).resolve() for name in _COMPILERS if (path := shutil.which(name))]
    return " ".join(f"{path}@{path.stat().st_mtime:.0f}" for path in compilers)


def folder_name(text: str) -> str:
    """A name that is safe in any build script, and differs for each text."""
    label = re.sub(r"[^\w-]", "_", text, flags=re.ASCII)[:40] or "default"
    return f"{label}-{_short_hash(text, 8)}"


def _fault(tree: Path, recipe: Recipe, ended: Exit) -> str:
    if ended.problem:
        return ended.problem
    missing = [pattern for pattern in recipe.artifacts if not artifact_names(tree, [pattern])]
    return f"did not make {', '.join(missing)}, which `artifacts` names" if missing else ""


def artifact_names(tree: Path, patterns: list[str]) -> list[str]:
    matches = (
        match
        for pattern in patterns
        for match in glob.iglob(pattern, root_dir=tree, recursive=True)  # noqa: PTH207
    )
    return sorted({name for match in matches for name in _files(tree, tree / match)})


def _self_contained(tree: Path, files: list[str]) -> bool:
    """Whether every link leads to other artifacts. If not, they can be neither hashed nor kept."""
    links = [tree / name for name in files if (tree / name).is_symlink()]
    plain = [(tree / name).resolve() for name in files if tree / name not in links]
    targets = (Path(os.path.realpath(link)) for link in links)
    return all(any(path.is_relative_to(target) for path in plain) for target in targets)


def _files(tree: Path, path: Path) -> Iterator[str]:
    """The files and links at or under a path, relative to the worktree."""
    if path.is_dir() and not path.is_symlink():
        for child in path.iterdir():
            if child.name != ".git":
                yield from _files(tree, child)
    elif path.is_file() or path.is_symlink():
        yield str(path.relative_to(tree))


def _short_hash(text: str, digits: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:digits]
