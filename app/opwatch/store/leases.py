"""Leases, each of which gives one worker a part of a project's backlog for a few seconds."""

from typing import Any

import sqlalchemy as sa

from opwatch.store.analysis_tables import backlog, leases
from opwatch.store.database import Db
from opwatch.store.dialect import built_once, is_sqlite

_JULIAN_1970 = 2440587.5

_OF_PROJECT = leases.c.project_id == sa.bindparam("project")
_OF_HOLDER = leases.c.holder == sa.bindparam("worker")
_END = sa.delete(leases).where(_OF_HOLDER)


def clock(db: Db) -> sa.ColumnElement[Any]:
    """The database's clock, so that workers on hosts whose clocks differ agree on a lapse."""
    if is_sqlite(db):
        return (sa.func.julianday("now", type_=sa.Double) - _JULIAN_1970) * 86400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)


def deadline(db: Db) -> sa.ColumnElement[Any]:
    """The `clock` once the parameter `seconds` has passed."""
    return clock(db) + sa.bindparam("seconds", type_=sa.Double)


def free_entries(db: Db, project_id: int, revision: int, limit: int) -> dict[int, int]:
    """The first entries up to a revision that no lease covers: by series id, the oldest new run."""
    given = {"project": project_id, "revision": revision, "limit": limit}
    return dict(db.execute(_free_entries(db), given).all())


@built_once
def _free_entries(db: Db) -> sa.Select[int, int]:
    project_id = sa.bindparam("project", type_=sa.Integer)
    is_leased = sa.exists().where(
        leases.c.project_id == project_id,
        leases.c.until > clock(db),
        backlog.c.series_id.between(leases.c.first_series_id, leases.c.last_series_id),
    )
    is_due = backlog.c.revision <= sa.bindparam("revision")
    query = sa.select(backlog.c.series_id, backlog.c.since_run_id)
    query = query.where(backlog.c.project_id == project_id, is_due, ~is_leased)
    return query.order_by(backlog.c.series_id).limit(sa.bindparam("limit", type_=sa.Integer))


def any_held(db: Db, project_id: int) -> bool:
    return bool(db.scalar(_any_held(db), {"project": project_id}))


@built_once
def _any_held(db: Db) -> sa.Select[bool]:
    return sa.select(sa.exists().where(_OF_PROJECT, leases.c.until > clock(db)))


def add(db: Db, project_id: int, holder: str, series_ids: range, seconds: float) -> None:
    ends = {"first_series_id": series_ids[0], "last_series_id": series_ids[-1]}
    db.execute(_add(db), ends | {"project_id": project_id, "holder": holder, "seconds": seconds})


@built_once
def _add(db: Db) -> sa.Insert:
    return sa.insert(leases).values(until=deadline(db))


def renew(db: Db, holder: str, seconds: float) -> bool:
    """False if the lease has lapsed, since another worker may then have its series."""
    return db.execute(_renew(db), {"worker": holder, "seconds": seconds}).rowcount > 0


@built_once
def _renew(db: Db) -> sa.Update:
    return (
        sa.update(leases).where(_OF_HOLDER, leases.c.until > clock(db)).values(until=deadline(db))
    )


def end(db: Db, holder: str) -> None:
    db.execute(_END, {"worker": holder})


def end_lapsed(db: Db, project_id: int) -> None:
    db.execute(_end_lapsed(db), {"project": project_id})


@built_once
def _end_lapsed(db: Db) -> sa.Delete:
    return sa.delete(leases).where(_OF_PROJECT, leases.c.until <= clock(db))
