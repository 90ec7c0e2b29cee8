"""The worker's backlog, and the claims that give each project to one worker at a time."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from opwatch.store import packing, runs
from opwatch.store.analysis_tables import analyses, backlog
from opwatch.store.database import Db
from opwatch.store.dialect import Upsert, among, among_parameter, built_once, is_sqlite, upsert
from opwatch.store.projects import Project
from opwatch.store.tables import projects, series

# As `since_run_id`: analyse the whole series again.
WHOLE = 0
_JULIAN_1970 = 2440587.5

_BEHIND = (analyses.c.revision < projects.c.revision) | analyses.c.ungrouped


@dataclass(frozen=True)
class Progress:
    through_run_id: int
    line: list[int]
    ungrouped: bool
    upgraded_at_run_id: int | None


def _insert(db: Db) -> Upsert:
    since, at = sa.bindparam("since", type_=sa.Integer), sa.bindparam("at", type_=sa.BigInteger)
    entries = sa.select(series.c.id, series.c.project_id, since, at).where(
        among_parameter(db, series.c.id, "ids")
    )
    columns = ["series_id", "project_id", "since_run_id", "revision"]
    return upsert(db, backlog).from_select(columns, entries)


def enqueue(db: Db, project: Project, series_ids: Iterable[int] | None, since: int = WHOLE) -> None:
    """Ask for analysis of these series, or of all. Entries that exist are widened, not repeated."""
    if series_ids is None:
        series_ids = db.scalars(sa.select(series.c.id).filter_by(project_id=project.id))
    insert = _insert(db)
    least, greatest = (
        (sa.func.min, sa.func.max) if is_sqlite(db) else (sa.func.least, sa.func.greatest)
    )
    widened = {
        "since_run_id": least(backlog.c.since_run_id, insert.excluded.since_run_id),
        "revision": greatest(backlog.c.revision, insert.excluded.revision),
    }
    db.execute(
        insert.on_conflict_do_update(index_elements=["series_id"], set_=widened),
        {"ids": list(series_ids), "since": since, "at": project.revision},
    )


@built_once
def _insert_missing(db: Db) -> sa.Insert:
    return _insert(db).on_conflict_do_nothing()


def enqueue_new_run(db: Db, project: Project, series_ids: Iterable[int], run_id: int) -> None:
    """Entries that exist reach back far enough, and `clear` keeps them, so they are not written."""
    given = {"ids": list(series_ids), "since": run_id, "at": project.revision}
    db.execute(_insert_missing(db), given)


def size(db: Db) -> int:
    """The series that await analysis, or else the projects whose incidents do."""
    waiting = db.scalar(sa.select(sa.func.count()).select_from(backlog))
    behind = sa.select(sa.func.count()).select_from(analyses.join(projects)).where(_BEHIND)
    return waiting or db.scalar(behind) or 0


def is_behind(db: Db, project: Project) -> bool:
    """Whether analysis has yet to reach this revision of the project."""
    query = sa.select(analyses.c.revision < project.revision).filter_by(project_id=project.id)
    return bool(db.scalar(query))


def entries(db: Db, project_id: int) -> dict[int, int]:
    """By series id, the oldest run that analysis has yet to see."""
    query = sa.select(backlog.c.series_id, backlog.c.since_run_id).filter_by(project_id=project_id)
    return {row.series_id: row.since_run_id for row in db.execute(query)}


def clear(db: Db, project: Project, series_ids: Iterable[int], through_run_id: int) -> None:
    """Drop the entries that an analysis of this revision has met, and narrow those that grew."""
    chosen = set(series_ids)
    met = backlog.c.revision <= project.revision
    done = chosen - runs.series_after(db, project.id, through_run_id)
    db.execute(sa.delete(backlog).where(among(db, backlog.c.series_id, done), met))
    grown = sa.update(backlog).where(
        among(db, backlog.c.series_id, chosen),
        met | backlog.c.since_run_id.between(1, through_run_id),
    )
    db.execute(grown.values(since_run_id=through_run_id + 1))


def _now(db: Db) -> sa.ColumnElement[Any]:
    """The database's clock, so that workers on hosts whose clocks differ agree on a lapse."""
    if is_sqlite(db):
        return (sa.func.julianday("now", type_=sa.Double) - _JULIAN_1970) * 86400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)


def unclaimed_projects(db: Db) -> list[int]:
    """The projects that have work and no worker, longest neglected first."""
    query = (
        sa.select(analyses.c.project_id)
        .join(projects)
        .where(_BEHIND, analyses.c.claimed_until <= _now(db))
    )
    return list(db.scalars(query.order_by(analyses.c.claimed_until)))


def claim(db: Db, project_id: int, holder: str, seconds: float) -> bool:
    """Take a project that nobody holds."""
    return _set_claim(db, project_id, analyses.c.claimed_until <= _now(db), holder, seconds)


def renew(db: Db, project_id: int, holder: str, seconds: float) -> bool:
    """Extend a claim, or with 0 seconds end it. False if another worker has taken the project."""
    return _set_claim(db, project_id, analyses.c.claim == holder, holder, seconds)


def _set_claim(
    db: Db, project_id: int, condition: sa.ColumnElement[bool], holder: str, seconds: float
) -> bool:
    statement = sa.update(analyses).where(analyses.c.project_id == project_id, condition)
    return db.execute(statement.values(claim=holder, claimed_until=_now(db) + seconds)).rowcount > 0


def progress(db: Db, project_id: int) -> Progress:
    row = db.execute(sa.select(analyses).filter_by(project_id=project_id)).one()
    line = packing.unpack_ids(row.line) if row.line else []
    return Progress(row.through_run_id, line, row.ungrouped, row.upgraded_at_run_id)


def begin(db: Db, project_id: int, through_run_id: int, line: list[int]) -> None:
    values = {"through_run_id": through_run_id, "line": packing.pack_ids(line), "ungrouped": True}
    db.execute(sa.update(analyses).filter_by(project_id=project_id), values)


def finish(db: Db, project_id: int, revision: int) -> None:
    values = {"revision": revision, "ungrouped": False, "upgraded_at_run_id": None}
    db.execute(sa.update(analyses).filter_by(project_id=project_id), values)
