"""The worker's backlog, the round that is under way, and claims that keep workers off a project."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from opwatch.store import packing, runs
from opwatch.store.analysis_tables import analyses, backlog
from opwatch.store.database import Db
from opwatch.store.dialect import Upsert, among_parameter, built_once, is_sqlite, upsert
from opwatch.store.leases import clock, deadline
from opwatch.store.projects import Project
from opwatch.store.tables import cases, projects, series

# As `since_run_id`: analyse the whole series again.
WHOLE = 0

_BEHIND = (analyses.c.revision < projects.c.revision) | analyses.c.ungrouped
_OF_PROJECT = analyses.c.project_id == sa.bindparam("project")
_PROGRESS = sa.select(analyses).where(_OF_PROJECT)
_ROUND = sa.select(analyses.c.round).where(_OF_PROJECT)
_UPDATE = sa.update(analyses).where(_OF_PROJECT)
_OLDEST_BY_DEVICE = (
    sa.select(series.c.device_id, sa.func.min(backlog.c.since_run_id))
    .join_from(backlog, series)
    .where(backlog.c.project_id == sa.bindparam("project"))
    .group_by(series.c.device_id)
)
_WITHOUT_METRIC = (
    sa.select(backlog.c.series_id, backlog.c.since_run_id)
    .join_from(backlog, series)
    .join(cases, series.c.case_id == cases.c.id)
    .where(backlog.c.project_id == sa.bindparam("project"), cases.c.metric == "")
)


@dataclass(frozen=True)
class Round:
    """The analysis of one revision of a project, and what its series leave to do for incidents."""

    revision: int
    # Whether every incident and device is concerned.
    is_whole: bool
    # The id of the commit from which to group again, if any.
    regroup_from: int | None
    # The devices and the incidents for which what stands at the head may have changed.
    device_ids: list[int]
    incident_ids: list[int]


@dataclass(frozen=True)
class Progress:
    round: Round | None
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


def is_at_rest(db: Db, project_id: int) -> bool:
    """Whether no worker will write to the project before its next revision."""
    query = sa.select(_BEHIND).join_from(analyses, projects).where(projects.c.id == project_id)
    return not db.scalar(query)


def entries(db: Db, project_id: int) -> dict[int, int]:
    """By series id, the oldest run that analysis has yet to see."""
    query = sa.select(backlog.c.series_id, backlog.c.since_run_id).filter_by(project_id=project_id)
    return {row.series_id: row.since_run_id for row in db.execute(query)}


def entries_without_metric(db: Db, project_id: int) -> dict[int, int]:
    """`entries`, for the series that hold only statuses."""
    return dict(db.execute(_WITHOUT_METRIC, {"project": project_id}).all())


def oldest_by_device(db: Db, project_id: int) -> dict[int, int]:
    """By device id, the oldest run that analysis has yet to see for any of its series."""
    return dict(db.execute(_OLDEST_BY_DEVICE, {"project": project_id}).all())


def clear(db: Db, project: Project, series_ids: Iterable[int], through_run_id: int) -> None:
    """Drop the entries that an analysis of this revision has met, and narrow those that grew."""
    chosen = set(series_ids)
    grown = chosen & runs.series_after(db, project.id, through_run_id)
    given = {"at": project.revision}
    db.execute(_drop(db), given | {"ids": list(chosen - grown)})
    if grown:
        narrowed = {"since_run_id": through_run_id + 1, "revision": project.revision + 1}
        db.execute(sa.update(backlog).where(_met(db)), given | narrowed | {"ids": list(grown)})


def _met(db: Db) -> sa.ColumnElement[bool]:
    is_chosen = among_parameter(db, backlog.c.series_id, "ids")
    return is_chosen & (backlog.c.revision <= sa.bindparam("at"))


@built_once
def _drop(db: Db) -> sa.Delete:
    return sa.delete(backlog).where(_met(db))


def unclaimed_projects(db: Db) -> list[int]:
    """The projects that have work and no claim, longest neglected first."""
    return list(db.scalars(_unclaimed_projects(db)))


@built_once
def _unclaimed_projects(db: Db) -> sa.Select[int]:
    query = sa.select(analyses.c.project_id).join(projects)
    query = query.where(_BEHIND, analyses.c.claimed_until <= clock(db))
    return query.order_by(analyses.c.claimed_until)


def take_turn(db: Db, project_id: int) -> bool:
    """Send a project to the back of the line. False if it is claimed."""
    return claim(db, project_id, "", 0)


def claim(db: Db, project_id: int, holder: str, seconds: float) -> bool:
    """Keep workers from beginning on a project, unless someone else already does."""
    given = {"project": project_id, "claim": holder, "seconds": seconds}
    return db.execute(_claim(db), given).rowcount > 0


@built_once
def _claim(db: Db) -> sa.Update:
    return _UPDATE.where(analyses.c.claimed_until <= clock(db)).values(claimed_until=deadline(db))


def renew(db: Db, project_id: int, holder: str, seconds: float) -> bool:
    """Extend a claim, or with 0 seconds end it. False if it has lapsed and been replaced."""
    renewal = _UPDATE.where(analyses.c.claim == holder).values(claimed_until=deadline(db))
    return db.execute(renewal, {"project": project_id, "seconds": seconds}).rowcount > 0


def progress(db: Db, project_id: int) -> Progress:
    row = db.execute(_PROGRESS, {"project": project_id}).one()
    line = packing.unpack_ids(row.line) if row.line else []
    current = row.round and Round(**row.round)
    return Progress(current, row.through_run_id, line, row.ungrouped, row.upgraded_at_run_id)


def current_round(db: Db, project_id: int) -> Round | None:
    fields = db.scalar(_ROUND, {"project": project_id})
    return Round(**fields) if fields else None


def save_line(db: Db, project_id: int, line: list[int]) -> None:
    _update(db, project_id, line=packing.pack_ids(line))


def begin(db: Db, project_id: int, through_run_id: int, begun: Round) -> None:
    _update(db, project_id, through_run_id=through_run_id, round=vars(begun), ungrouped=True)


def save_round(db: Db, project_id: int, current: Round) -> None:
    _update(db, project_id, round=vars(current))


def finish(db: Db, project_id: int, revision: int) -> None:
    _update(db, project_id, revision=revision, round=None, ungrouped=False, upgraded_at_run_id=None)


def _update(db: Db, project_id: int, **values: object) -> None:
    db.execute(_UPDATE, values | {"project": project_id})
