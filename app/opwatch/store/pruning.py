"""Deleting samples, runs, branches and projects."""

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from opwatch.store import runs as run_store
from opwatch.store.database import Db
from opwatch.store.dialect import among
from opwatch.store.runs import StoredRun
from opwatch.store.tables import branches, projects, results, run_bodies, runs, series, tokens


def _has_old_samples(project_id: int, before: datetime) -> sa.ColumnElement[bool]:
    old = sa.select(runs.c.id).where(runs.c.project_id == project_id, runs.c.started_at < before)
    return run_bodies.c.run_id.in_(old) & run_bodies.c.samples.is_not(None)


def old_samples(db: Db, project_id: int, before: datetime) -> tuple[int, int]:
    """How many runs from before then have samples, and how many bytes those take."""
    query = sa.select(sa.func.count(), sa.func.sum(sa.func.length(run_bodies.c.samples)))
    count, size = db.execute(query.where(_has_old_samples(project_id, before))).one()
    return count, size or 0


def delete_samples(db: Db, project_id: int, before: datetime) -> None:
    db.execute(
        sa.update(run_bodies).where(_has_old_samples(project_id, before)).values(samples=None)
    )


def quiet_branches(db: Db, project_id: int, since: datetime) -> set[str]:
    """The branches that have runs, but none since then."""
    query = sa.select(runs.c.branch).filter_by(project_id=project_id).group_by(runs.c.branch)
    return set(db.scalars(query.having(sa.func.max(runs.c.started_at) < since)))


def delete_branches(db: Db, project_id: int, names: Sequence[str]) -> None:
    db.execute(
        sa.delete(branches)
        .filter_by(project_id=project_id)
        .where(among(db, branches.c.name, names))
    )


def delete_runs(db: Db, doomed: Sequence[StoredRun]) -> None:
    layouts = run_store.series_ids(db, doomed)
    for run in doomed:
        its = among(db, results.c.series_id, layouts[run.layout_id])
        db.execute(sa.delete(results).where(its, results.c.run_id == run.id))
    db.execute(sa.delete(runs).where(among(db, runs.c.id, [run.id for run in doomed])))


def size_of(db: Db, project_id: int) -> tuple[int, int]:
    """How many runs and results a project has."""
    query = sa.select(sa.func.count(), sa.func.sum(runs.c.result_count))
    run_count, result_count = db.execute(query.where(runs.c.project_id == project_id)).one()
    return run_count, result_count or 0


def delete_project(db: Db, project_id: int, name: str) -> None:
    """Its tokens are revoked, or they would open the next project of that name."""
    its_series = sa.select(series.c.id).filter_by(project_id=project_id)
    db.execute(sa.delete(results).where(results.c.series_id.in_(its_series)))
    db.execute(sa.delete(projects).filter_by(id=project_id))
    live = sa.update(tokens).filter_by(project=name, revoked_at=None)
    db.execute(live.values(revoked_at=datetime.now(UTC)))
