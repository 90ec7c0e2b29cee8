"""Finding projects, beginning writes to them, and naming their series by pattern."""

import difflib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from opwatch.errors import NotFound
from opwatch.services.access.actors import Actor
from opwatch.store import backlog, projects
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Series


def get(db: Db, name: str) -> Project:
    return _existing(name, projects.find(db, name))


def visible_to(db: Db, reader: Actor | None) -> list[Project]:
    return [project for project in projects.every(db) if not reader or reader.covers(project.name)]


def lock(db: Db, name: str) -> Project:
    """Begin a write that analysis need not look at, such as triage."""
    return _existing(name, projects.by_id(db, get(db, name).id, lock=True))


def revise(db: Db, name: str) -> Project:
    """Begin a write to the facts of a project that exists."""
    return _existing(name, projects.revise(db, name))


def revise_or_create(db: Db, name: str) -> Project:
    """Begin a write to the facts of a project. The first one creates it."""
    if project := projects.revise(db, name):
        return project
    projects.create(db, name)
    return revise(db, name)


def _existing(name: str, project: Project | None) -> Project:
    if project is None:
        raise NotFound(f"there is no project {name!r}: its first upload creates it")
    return project


def reanalyse(db: Db, name: str) -> None:
    backlog.enqueue(db, revise(db, name), None)


def matches(series: Series, patterns: Iterable[str]) -> bool:
    """Whether a pattern such as `ops/*` or `add_bias@lab3-*` names the series.

    Only `*` and `?` are wildcards, because brackets are part of a case's title.
    """
    names = (series.name, f"{series.suite}/{series.name}", series.title)
    return any(
        fnmatchcase(name + suffix, pattern.replace("[", "[[]"))
        for pattern in patterns
        for name in names
        for suffix in ("", f"@{series.device}")
    )


def did_you_mean(word: str, known: Sequence[str]) -> str:
    """The end of a message about an unknown name: its nearest known one, if any is near."""
    near = difflib.get_close_matches(word, known, n=1)
    return f" (did you mean {near[0]!r}?)" if near else ""
