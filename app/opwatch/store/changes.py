"""What analysis found in each series: its changes, its excursions and its trend."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from opwatch.store import bulk
from opwatch.store.analysis_tables import changes, excursions, trends
from opwatch.store.database import Db, Row
from opwatch.store.dialect import among, rows_among, upsert
from opwatch.store.tables import series
from opwatch_agent.wire import Status
from opwatch_agent.wire.answers import IncidentKind


class StoredChange(NamedTuple):
    series_id: int
    kind: Literal["regression", "improvement", "wrong_result", "failure", "repair"]
    commit_id: int
    last_good_id: int | None
    first_bad_id: int
    epoch: str
    epoch_before: str
    confirmed: bool
    before: float | None
    after: float | None
    noise: float | None
    same_build: bool | None
    outcome: IncidentKind | None
    remaining: float
    severity: float
    recovered_in_id: int | None
    gradual: bool = False
    control_moved: bool | None = None
    incident_id: int | None = None
    # 0 until it is stored.
    id: int = 0


class Trend(NamedTuple):
    series_id: int
    first_commit_id: int
    last_commit_id: int
    status: Status
    value: float | None
    ratio: float | None
    severity: float
    tried_ids: tuple[int, ...]
    epoch: str
    level: float | None
    measured: bool


_SELECT = sa.select(*changes.c[StoredChange._fields])
_TRENDS = sa.select(*trends.c[Trend._fields])
_ANALYSED = sa.select(trends.c.series_id)
_EXCURSIONS = sa.select(excursions)
_EXCURSIONS_BETWEEN = _EXCURSIONS.where(
    excursions.c.commit_id.between(sa.bindparam("first"), sa.bindparam("last"))
)


def _fetch(db: Db, column: sa.Column[int], values: Iterable[int]) -> list[StoredChange]:
    rows = rows_among(db, _SELECT, column, values)
    return sorted(map(StoredChange._make, rows), key=lambda change: change.id)


def of_series(db: Db, series_ids: Iterable[int]) -> list[StoredChange]:
    return _fetch(db, changes.c.series_id, series_ids)


def by_ids(db: Db, ids: Iterable[int]) -> dict[int, StoredChange]:
    return {change.id: change for change in _fetch(db, changes.c.id, ids)}


def of_incidents(db: Db, incident_ids: Iterable[int]) -> list[StoredChange]:
    return _fetch(db, changes.c.incident_id, incident_ids)


def count_in(db: Db, incident_id: int) -> int:
    return db.scalar(sa.select(sa.func.count()).where(changes.c.incident_id == incident_id)) or 0


def of_project(db: Db, project_id: int) -> list[StoredChange]:
    return _fetch(db, changes.c.project_id, [project_id])


def ending_at(db: Db, commit_ids: Iterable[int]) -> list[StoredChange]:
    return _fetch(db, changes.c.first_bad_id, commit_ids)


def save(db: Db, project_id: int, edited: Sequence[StoredChange]) -> None:
    """Add the changes that have no id, and overwrite those that have one."""
    rows = [change._asdict() | {"project_id": project_id} for change in edited]
    bulk.update(db, changes, [row for row in rows if row["id"]])
    bulk.insert(db, changes, [row for row in rows if not row.pop("id")])


def place(db: Db, ids: Sequence[int], incident_id: int | None, control_moved: bool | None) -> None:
    """Put these changes into an incident, or into none."""
    update = sa.update(changes).where(among(db, changes.c.id, ids))
    db.execute(update.values(incident_id=incident_id, control_moved=control_moved))


def delete(db: Db, ids: Sequence[int]) -> None:
    if ids:
        db.execute(sa.delete(changes).where(among(db, changes.c.id, ids)))


def excursions_of(
    db: Db, series_ids: Iterable[int], commit_ids: Iterable[int] | None = None
) -> set[tuple[int, int]]:
    """Pairs of series id and commit id."""
    if commit_ids is None:
        rows = rows_among(db, _EXCURSIONS, excursions.c.series_id, series_ids)
        return {(series_id, commit_id) for series_id, commit_id in rows}
    # A range takes one probe of the key for each series, and a list one for each commit too.
    wanted = set(commit_ids)
    ends = {"first": min(wanted, default=0), "last": max(wanted, default=0)}
    rows = rows_among(db, _EXCURSIONS_BETWEEN, excursions.c.series_id, series_ids, **ends)
    return {(series_id, commit_id) for series_id, commit_id in rows if commit_id in wanted}


def excursions_at(db: Db, commit_ids: Iterable[int]) -> set[tuple[int, int]]:
    query = sa.select(excursions).where(among(db, excursions.c.commit_id, commit_ids))
    return {(row.series_id, row.commit_id) for row in db.execute(query)}


def edit_excursions(db: Db, added: set[tuple[int, int]], removed: set[tuple[int, int]]) -> None:
    def rows(pairs: set[tuple[int, int]]) -> list[Mapping[str, Any]]:
        return [{"series_id": series, "commit_id": commit} for series, commit in pairs]

    if removed:
        key: dict[str, Any] = {name: sa.bindparam(name) for name in ("series_id", "commit_id")}
        db.execute(sa.delete(excursions).filter_by(**key), rows(removed))
    if added:
        db.execute(upsert(db, excursions).on_conflict_do_nothing(), rows(added))


def severities(db: Db, case_ids: Iterable[int]) -> Sequence[Row]:
    """The case, device id, backend and severity of these cases' series, the most severe first."""
    severity = sa.case((trends.c.measured, trends.c.severity), else_=-1).label("severity")
    query = (
        sa.select(*series.c["shown_case_id", "device_id", "backend"], severity)
        .outerjoin_from(series, trends, trends.c.series_id == series.c.id)
        .where(among(db, series.c.shown_case_id, case_ids), series.c.joined_to.is_(None))
    )
    return db.execute(query.order_by(severity.desc(), series.c.id)).all()


def trends_of(db: Db, series_ids: Iterable[int]) -> dict[int, Trend]:
    rows = rows_among(db, _TRENDS, trends.c.series_id, series_ids)
    return {trend.series_id: trend for trend in map(Trend._make, rows)}


def with_trends(db: Db, series_ids: Iterable[int]) -> set[int]:
    """Those of these series that have been analysed."""
    return {row[0] for row in rows_among(db, _ANALYSED, trends.c.series_id, series_ids)}


def save_trends(db: Db, project_id: int, edited: Mapping[int, Trend | None]) -> None:
    """Set each series' trend, or with None remove it."""
    if gone := [series_id for series_id, trend in edited.items() if trend is None]:
        db.execute(sa.delete(trends).where(among(db, trends.c.series_id, gone)))
    rows = [trend._asdict() | {"project_id": project_id} for trend in edited.values() if trend]
    bulk.upsert(db, trends, rows)
