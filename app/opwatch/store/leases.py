"""Leases, each of which gives one worker a part of a project's backlog for a few seconds."""

from typing import Any

import sqlalchemy as sa

from opwatch.store.analysis_tables import backlog, leases
from opwatch.store.database import Db
from opwatch.store.dialect import built_once, is_sqlite

_JULIAN_1970 = 2440587.5


def clock(db: Db) -> sa.ColumnElement[Any]:
    """The database's clock, so that workers on hosts whose clocks differ agree on a lapse."""
    if is_sqlite(db):
        return (sa.func.julianday("now", type_=sa.Double) - _JULIAN_1970) * 86400
    return sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)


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
    is_live = sa.exists().where(leases.c.project_id == project_id, leases.c.until > clock(db))
    return bool(db.scalar(sa.select(is_live)))


def add(db: Db, project_id: int, holder: str, series_ids: range, seconds: float) -> None:
    values = {"first_series_id": series_ids[0], "last_series_id": series_ids[-1]}
    insert = sa.insert(leases).values(until=clock(db) + seconds)
    db.execute(insert, values | {"project_id": project_id, "holder": holder})


def renew(db: Db, holder: str, seconds: float) -> bool:
    """False if the lease has lapsed, since another worker may then have its series."""
    is_live = leases.c.holder == holder, leases.c.until > clock(db)
    renewal = sa.update(leases).where(*is_live).values(until=clock(db) + seconds)
    return db.execute(renewal).rowcount > 0


def end(db: Db, holder: str) -> None:
    db.execute(sa.delete(leases).where(leases.c.holder == holder))


def end_lapsed(db: Db, project_id: int) -> None:
    db.execute(
        sa.delete(leases).where(leases.c.project_id == project_id, leases.c.until <= clock(db))
    )
