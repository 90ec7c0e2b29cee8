"""Projects, their settings, and the lock that orders their writes."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated

import sqlalchemy as sa
from pydantic import Field, TypeAdapter

from opwatch.store.analysis_tables import analyses
from opwatch.store.database import Db, Row
from opwatch.store.dialect import upsert
from opwatch.store.tables import projects
from opwatch_agent.wire.fields import Document, Facts, Key, Text
from opwatch_agent.wire.policy import Policy
from opwatch_agent.wire.triage import Mute

MUTES = TypeAdapter(list[Mute])


class ProjectSettings(Document):
    default_branch: Key | None = None
    smallest_change: Annotated[float, Field(ge=0, le=10)] = 0.0
    """The smallest change that matters, as a share: 0.02 is 2%."""
    muted: list[Key] = Field(default_factory=list)
    """Patterns of series that open no incident and never fail the gate."""
    ignored_params: list[Key] = Field(default_factory=list)
    """Params that are no part of any case."""
    param_defaults: Facts = Field(default_factory=dict)
    """A param with its default value is the same case as one without that param."""
    repository_url: Annotated[Text, Field(pattern=r"^https?://\S+$")] | None = None
    """The repository's page on its forge, for links to commits."""
    simulated: bool = False
    """Marks the project's data as made up, wherever it shows."""


@dataclass(frozen=True)
class Project:
    id: int
    name: str
    settings: ProjectSettings
    revision: int
    generation: str
    policy_json: str | None = None
    mutes_json: str | None = None


_FIND = sa.select(projects).where(projects.c.name == sa.bindparam("project"))
_BY_ID = sa.select(projects).where(projects.c.id == sa.bindparam("project"))
_LOCK = _BY_ID.with_for_update(key_share=True)
_REVISE = (
    sa.update(projects)
    .where(projects.c.name == sa.bindparam("project"))
    .values(revision=projects.c.revision + 1)
    .returning(projects)
)


def _project(row: Row) -> Project:
    settings = ProjectSettings.model_validate(row.settings)
    return Project(row.id, row.name, settings, row.revision, row.generation, row.policy, row.mutes)


def find(db: Db, name: str) -> Project | None:
    row = db.execute(_FIND, {"project": name}).first()
    return _project(row) if row else None


def every(db: Db) -> list[Project]:
    return [_project(row) for row in db.execute(sa.select(projects).order_by(projects.c.name))]


def by_id(db: Db, project_id: int, *, lock: bool = False) -> Project | None:
    """With `lock`, other writers wait for this transaction, but the revision stays as it is."""
    row = db.execute(_LOCK if lock else _BY_ID, {"project": project_id}).first()
    return _project(row) if row else None


def revise(db: Db, name: str) -> Project | None:
    """Begin a change to a project: lock it until the transaction ends, and raise its revision."""
    row = db.execute(_REVISE, {"project": name}).first()
    return _project(row) if row else None


def create(db: Db, name: str) -> None:
    """Create a project, unless another transaction just did."""
    created = db.scalar(
        upsert(db, projects)
        .values(
            name=name,
            settings={},
            revision=0,
            generation=secrets.token_hex(8),
            created_at=datetime.now(UTC),
        )
        .on_conflict_do_nothing()
        .returning(projects.c.id)
    )
    if created is not None:
        db.execute(sa.insert(analyses).values(project_id=created))


def save_settings(db: Db, project_id: int, settings: ProjectSettings) -> None:
    stored = settings.model_dump(mode="json", exclude_defaults=True)
    db.execute(sa.update(projects).where(projects.c.id == project_id).values(settings=stored))


def save_policy(db: Db, project: Project, policy: Policy) -> Project:
    """Returns the project with its new policy."""
    text = None if policy == Policy() else policy.model_dump_json()
    db.execute(sa.update(projects).where(projects.c.id == project.id).values(policy=text))
    return replace(project, policy_json=text)


def save_mutes(db: Db, project_id: int, mutes: Sequence[Mute]) -> None:
    text = MUTES.dump_json(list(mutes)).decode() if mutes else None
    db.execute(sa.update(projects).where(projects.c.id == project_id).values(mutes=text))


def invalidate_cached_history(db: Db, project_id: int) -> None:
    """Call it after deleting commits: caches follow only additions and edits."""
    generation = secrets.token_hex(8)
    db.execute(sa.update(projects).where(projects.c.id == project_id).values(generation=generation))
