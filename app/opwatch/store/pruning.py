"""Deleting samples, runs, branches and projects."""

from collections.abc import Sequence
from datetime import UTC, datetime

import sqlalchemy as sa

from opwatch.store import packing
from opwatch.store import results as result_store
from opwatch.store import runs as run_store
from opwatch.store.commits import RUN_TIME
from opwatch.store.database import Db
from opwatch.store.dialect import among
from opwatch.store.runs import StoredRun
from opwatch.store.tables import (
    branches,
    commits,
    layouts,
    projects,
    results,
    run_bodies,
    runs,
    series,
    tokens,
)


def _is_older(moment: datetime) -> sa.ColumnElement[bool]:
    """Whether a run is older than a moment, so that no wrong clock gets a new run deleted.

    One that arrived before then is. One that arrived since is only if its own time says so, and its
    commit's does not say otherwise.
    """
    has_newer_commit = sa.exists().where(
        commits.c.id == runs.c.commit_id, commits.c.committed_at >= moment
    )
    return (runs.c.received_at < moment) | ((moment > RUN_TIME) & ~has_newer_commit)


def _has_old_samples(project_id: int, before: datetime) -> sa.ColumnElement[bool]:
    old = sa.select(runs.c.id).where(runs.c.project_id == project_id, _is_older(before))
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


def spreads_of_pruned(
    db: Db, of: Sequence[StoredRun]
) -> dict[tuple[int, int], tuple[float | None, int]]:
    """By run id and series id, the spread and the number of samples that were deleted."""
    query = sa.select(run_bodies.c.run_id).where(
        among(db, run_bodies.c.run_id, [run.id for run in of]), run_bodies.c.samples.is_(None)
    )
    ids = set(db.scalars(query))
    pruned = [run for run in of if run.id in ids]
    held = run_store.series_ids(db, pruned)
    return {
        (row.run_id, row.series_id): (
            row.spread and row.spread * result_store.SPREAD_UNIT,
            row.sample_count,
        )
        for row in result_store.of_runs(db, [(held[run.layout_id], [run.id]) for run in pruned])
    }


def quiet_branches(db: Db, project_id: int, since: datetime) -> set[str]:
    """The branches that have runs, but none since then."""
    query = sa.select(runs.c.branch).filter_by(project_id=project_id).distinct()
    return set(db.scalars(query)) - set(db.scalars(query.where(~_is_older(since))))


def delete_branches(db: Db, project_id: int, names: Sequence[str]) -> None:
    db.execute(
        sa.delete(branches)
        .filter_by(project_id=project_id)
        .where(among(db, branches.c.name, names))
    )


def delete_runs(db: Db, to_delete: Sequence[StoredRun]) -> None:
    """With them go the series that only they measured."""
    ids = [run.id for run in to_delete]
    db.execute(sa.delete(results).where(among(db, results.c.run_id, ids)))
    db.execute(sa.delete(runs).where(among(db, runs.c.id, ids)))
    empty = {series_id for ids in run_store.series_ids(db, to_delete).values() for series_id in ids}
    in_use = sa.select(runs.c.layout_id).where(
        among(db, runs.c.device_id, {run.device_id for run in to_delete})
    )
    for packed in db.scalars(sa.select(layouts.c.series_ids).where(layouts.c.id.in_(in_use))):
        empty.difference_update(packing.unpack_ids(packed))
    db.execute(
        sa.delete(series).where(
            among(db, series.c.id, empty) | among(db, series.c.joined_to, empty)
        )
    )


def size_of(db: Db, project_id: int) -> tuple[int, int]:
    """How many runs and results a project has."""
    query = sa.select(sa.func.count(), sa.func.sum(runs.c.result_count))
    run_count, result_count = db.execute(query.where(runs.c.project_id == project_id)).one()
    return run_count, result_count or 0


def delete_project(db: Db, project_id: int, name: str) -> None:
    """Its tokens are revoked, or they would open the next project of that name."""
    project_runs = sa.select(runs.c.id).filter_by(project_id=project_id)
    db.execute(sa.delete(results).where(results.c.run_id.in_(project_runs)))
    db.execute(sa.delete(projects).filter_by(id=project_id))
    live = sa.update(tokens).filter_by(project=name, revoked_at=None)
    db.execute(live.values(revoked_at=datetime.now(UTC)))
