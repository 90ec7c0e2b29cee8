"""The series that began where a look-alike ended."""

from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from opwatch.store import packing
from opwatch.store.database import Db, Query, Row
from opwatch.store.dialect import among, among_parameter, built_once
from opwatch.store.tables import layouts, runs, series, splits

_started, _dropped = series.alias("started"), series.alias("dropped")
_STARTED = sa.func.coalesce(_started.c.joined_to, _started.c.id)
_DROPPED = sa.func.coalesce(_dropped.c.joined_to, _dropped.c.id)
_UNJOINED = (
    sa.select(_DROPPED.label("dropped"), _STARTED.label("started"), runs.c.public_id)
    .join_from(splits, _started, splits.c.series_id == _started.c.id)
    .join(_dropped, splits.c.dropped_series_id == _dropped.c.id)
    .join(runs, splits.c.run_id == runs.c.id)
    .where(_STARTED != _DROPPED)
    .order_by(splits.c.series_id)
)


def add(db: Db, project_id: int, run_id: int, pairs: Mapping[int, int]) -> None:
    """`pairs` has the dropped series' ids by those of the started ones."""
    rows = [
        {"project_id": project_id, "run_id": run_id, "series_id": new, "dropped_series_id": old}
        for new, old in pairs.items()
    ]
    if rows:
        db.execute(sa.insert(splits), rows)


def dropped_series(db: Db, device_id: int, run_count: int) -> list[int]:
    """The series that a device's newest runs have, but not at the last one's commit.

    The last to be measured come first.
    """
    query = sa.select(runs.c.commit_id, runs.c.dirty, layouts.c.series_ids).join_from(runs, layouts)
    query = query.where(runs.c.device_id == device_id).order_by(runs.c.id.desc()).limit(run_count)
    rows = db.execute(query).all()
    here = {row.series_ids for row in rows if row.commit_id == rows[0].commit_id}
    current = {series_id for packed in here for series_id in packing.unpack_ids(packed)}
    earlier = dict.fromkeys(row.series_ids for row in rows if not row.dirty)
    ids = (series_id for packed in earlier for series_id in packing.unpack_ids(packed))
    return list(dict.fromkeys(series_id for series_id in ids if series_id not in current))


def any_of_runs(db: Db, public_run_ids: Iterable[str]) -> bool:
    """Whether runs with these ids have any, in whichever project. Every upload asks."""
    return db.execute(_of_runs(db), {"ids": list(public_run_ids)}).first() is not None


@built_once
def _of_runs(db: Db) -> Query:
    query = sa.select(splits.c.series_id).join_from(runs, splits).limit(1)
    return query.where(among_parameter(db, runs.c.public_id, "ids"))


def unjoined(
    db: Db,
    project_id: int,
    *,
    public_run_ids: Iterable[str] | None = None,
    case_id: int | None = None,
) -> Sequence[Row]:
    """Rows of `dropped` and `started`, as joins have left them, and the run's `public_id`."""
    query = _UNJOINED.where(splits.c.project_id == project_id)
    if public_run_ids is not None:
        query = query.where(among(db, runs.c.public_id, public_run_ids))
    if case_id is not None:
        of_case = sa.select(series.c.id).filter_by(shown_case_id=case_id)
        query = query.where(_STARTED.in_(of_case) | _DROPPED.in_(of_case))
    return db.execute(query).all()
