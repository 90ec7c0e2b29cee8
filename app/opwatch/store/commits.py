"""Commits and branches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime

import sqlalchemy as sa

from opwatch.store.analysis_tables import changes, incidents, seen_changes
from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import among, among_parameter, built_once, upsert
from opwatch.store.projects import Project
from opwatch.store.tables import acceptances, branches, commits, runs, tags

# As a branch's name: the default branch, whichever that is.
UNNAMED = ""
# A host whose clock was never set dates its runs before this.
_EARLIEST_RUN = datetime(2000, 1, 1, tzinfo=UTC)
# When a run was measured, as far as its host's clock can be believed.
RUN_TIME = sa.case((runs.c.started_at < _EARLIEST_RUN, runs.c.received_at), else_=runs.c.started_at)


@dataclass(frozen=True, slots=True)
class StoredCommit:
    id: int
    sha: str
    stem: str
    parents: list[int] | None = None
    committed_at: datetime | None = None
    subject: str | None = None
    author: str | None = None


@dataclass(frozen=True)
class Branch:
    name: str
    head_id: int | None
    known_through: int


_SELECT = sa.select(*(commits.c[field.name] for field in fields(StoredCommit)))
_ADD = sa.insert(commits).returning(commits.c.id, commits.c.sha, commits.c.stem)
_EDIT = sa.update(commits).where(commits.c.id == sa.bindparam("commit"))
_FIND_BRANCH = sa.select(branches.c.id).where(
    branches.c.project_id == sa.bindparam("project_id"), branches.c.name == sa.bindparam("name")
)
_BRANCHES = (
    sa.select(*branches.c["name", "head_id", "known_through"])
    .where(branches.c.project_id == sa.bindparam("project"))
    .order_by(branches.c.id)
)
_REFERENCES = (
    runs.c.commit_id,
    branches.c.head_id,
    tags.c.commit_id,
    acceptances.c.commit_id,
    changes.c.commit_id,
    changes.c.last_good_id,
    changes.c.first_bad_id,
    incidents.c.last_good_id,
    incidents.c.first_bad_id,
    incidents.c.pinned_last_good_id,
    incidents.c.pinned_first_bad_id,
    incidents.c.triaged_head_id,
    seen_changes.c.last_good_id,
    seen_changes.c.first_bad_id,
)


@built_once
def _with_stems(db: Db) -> Query:
    owned = commits.c.project_id == sa.bindparam("project")
    return _SELECT.where(owned, among_parameter(db, commits.c.stem, "stems"))


def with_stems(db: Db, project_id: int, stems: Iterable[str]) -> list[StoredCommit]:
    rows = db.execute(_with_stems(db), {"project": project_id, "stems": list(stems)})
    return sorted((StoredCommit(*row) for row in rows), key=lambda commit: commit.id)


def by_ids(db: Db, ids: Iterable[int]) -> dict[int, StoredCommit]:
    query = _SELECT.where(among(db, commits.c.id, ids))
    return {row.id: StoredCommit(*row) for row in db.execute(query)}


def of_project(db: Db, project_id: int) -> dict[int, StoredCommit]:
    """In the order in which they became known."""
    query = _SELECT.where(commits.c.project_id == project_id).order_by(commits.c.id)
    return {row.id: StoredCommit(*row) for row in db.execute(query)}


def add(db: Db, project: Project, stems: Mapping[str, str]) -> list[StoredCommit]:
    """Add commits of which only the name is known. `stems` maps each name to its stem."""
    if not stems:
        return []
    common = {
        "project_id": project.id,
        "revision": project.revision,
        "received_at": datetime.now(UTC),
    }
    rows = [common | {"sha": sha, "stem": stem} for sha, stem in stems.items()]
    return [StoredCommit(*row) for row in db.execute(_ADD, rows)]


def save(db: Db, project: Project, edited: Sequence[StoredCommit]) -> None:
    names = [field.name for field in fields(StoredCommit)[1:]]
    rows = [
        {name: getattr(commit, name) for name in names}
        | {"commit": commit.id, "revision": project.revision}
        for commit in edited
    ]
    if rows:
        db.execute(_EDIT, rows)


def touch(db: Db, project: Project, ids: Iterable[int]) -> None:
    """Note that these commits' runs changed, so that cached histories read them again."""
    if rows := [{"commit": commit_id, "revision": project.revision} for commit_id in ids]:
        db.execute(_EDIT, rows)


def merge(db: Db, project_id: int, survivors: Mapping[int, int]) -> None:
    """Delete each key's commit, and point whatever named it at the value's."""
    moves = [{"old": old, "new": new} for old, new in survivors.items()]
    for reference in _REFERENCES:
        statement = sa.update(reference.table).where(reference == sa.bindparam("old"))
        db.execute(statement.values({reference: sa.bindparam("new")}), moves)
    children = sa.select(commits.c.id, commits.c.parents).where(commits.c.project_id == project_id)
    for child, parents in db.execute(children).all():
        if parents and not survivors.keys().isdisjoint(parents):
            mended = [survivors.get(parent, parent) for parent in parents]
            db.execute(sa.update(commits).where(commits.c.id == child).values(parents=mended))
    db.execute(sa.delete(commits).where(among(db, commits.c.id, survivors)))


def _unless_after_commit(received_at: sa.ColumnElement[datetime]) -> sa.ColumnElement[datetime]:
    """Null for nearly every row, which spares reading a date that casts no doubt."""
    return sa.case((commits.c.committed_at <= received_at, None), else_=received_at)


_IS_CHANGED = sa.and_(
    commits.c.project_id == sa.bindparam("project"), commits.c.revision > sa.bindparam("revision")
)
_CHANGED = sa.select(
    *commits.c["id", "sha", "parents", "committed_at"], _unless_after_commit(commits.c.received_at)
).where(_IS_CHANGED)
_RUNS_OF_CHANGED = (
    sa.select(
        *runs.c["commit_id", "device_id", "epoch", "branch"],
        RUN_TIME,
        _unless_after_commit(runs.c.received_at),
    )
    .join_from(runs, commits)
    .where(
        runs.c.commit_id.in_(sa.select(commits.c.id).where(_IS_CHANGED).correlate(None)),
        ~runs.c.dirty,
        ~runs.c.hidden,
    )
    .order_by(runs.c.commit_id)
)


def changed_since(db: Db, project_id: int, revision: int) -> Iterable[Row]:
    """Rows of id, sha, parents, committed_at and, unless it follows that, received_at."""
    return db.execute(_CHANGED, {"project": project_id, "revision": revision})


def runs_of_changed(db: Db, project_id: int, revision: int) -> Iterable[Row]:
    """Rows of commit_id, device_id, epoch, branch, time and received_at, in order of commit.

    The last is null if it follows the commit's time.
    """
    return db.execute(_RUNS_OF_CHANGED, {"project": project_id, "revision": revision})


def branches_of(db: Db, project_id: int) -> list[Branch]:
    """In the order in which they were first seen."""
    return [Branch(*row) for row in db.execute(_BRANCHES, {"project": project_id})]


def record_branch(db: Db, project_id: int, name: str) -> None:
    where = {"project_id": project_id, "name": name}
    # Asking first, because on PostgreSQL an insert that conflicts still uses up an id.
    if db.scalar(_FIND_BRANCH, where) is None:
        db.execute(sa.insert(branches), where)


def set_heads(db: Db, project_id: int, heads: Mapping[str, int]) -> None:
    if not heads:
        return
    newest = db.scalar(sa.select(sa.func.max(commits.c.id)).filter_by(project_id=project_id))
    insert = upsert(db, branches)
    db.execute(
        insert.on_conflict_do_update(
            index_elements=["project_id", "name"],
            set_={"head_id": insert.excluded.head_id, "known_through": newest},
        ),
        [
            {"project_id": project_id, "name": name, "head_id": head, "known_through": newest}
            for name, head in heads.items()
        ],
    )
