"""Summaries of series and changes at the head, whose number hardly grows with theirs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from opwatch.store.analysis_tables import changes, trends
from opwatch.store.database import Db
from opwatch.store.dialect import among, rows_among
from opwatch.store.tables import cases, series


class SeriesGroup(NamedTuple):
    """Some series of one suite on a device, which were tried at the same recent commits."""

    suite: str
    backend: str
    variant: str
    tried_ids: tuple[int, ...]
    # Whether their newest points have values that the code under test gave.
    has_values: bool
    measured: bool


class ChangeGroup(NamedTuple):
    """Some changes of one incident that fared alike."""

    measured: bool
    recovered_in_id: int | None
    remains: bool
    # The commit of their series' newest point.
    last_commit_id: int
    severity: float


_HAS_VALUES = trends.c.value.is_not(None) & ~series.c.control
_SERIES_GROUP = (cases.c.suite, series.c.backend, series.c.variant, trends.c.tried_ids, _HAS_VALUES)
_TRENDS = trends.join(series, trends.c.series_id == series.c.id).join(
    cases, series.c.case_id == cases.c.id
)
_SERIES_GROUPS = sa.select(*_SERIES_GROUP, trends.c.measured).select_from(_TRENDS).distinct()
_REMAINS = changes.c.remaining > sa.literal_column("0")
_FATE = (trends.c.measured, changes.c.recovered_in_id, _REMAINS, trends.c.last_commit_id)
_CHANGE_GROUPS = (
    sa.select(changes.c.incident_id, *_FATE, sa.func.max(changes.c.severity))
    .join_from(changes, series, changes.c.series_id == series.c.id)
    .join(trends, trends.c.series_id == series.c.id)
    .where(~series.c.control)
    .group_by(changes.c.incident_id, *_FATE)
)


def series_groups(db: Db, device_id: int) -> list[SeriesGroup]:
    return [
        SeriesGroup(*row) for row in rows_among(db, _SERIES_GROUPS, series.c.device_id, [device_id])
    ]


def is_any_measured(db: Db, project_id: int) -> bool:
    measured = sa.exists().where(trends.c.project_id == project_id, trends.c.measured)
    return bool(db.scalar(sa.select(measured)))


def set_measured(db: Db, device_id: int, group: SeriesGroup, measured: bool) -> set[int]:
    """Returns the ids of the incidents that these series have changes in."""
    alike = (column == value for column, value in zip(_SERIES_GROUP[:4], group, strict=False))
    query = sa.select(trends.c.series_id).select_from(_TRENDS)
    ids = list(db.scalars(query.where(series.c.device_id == device_id, *alike)))
    chosen = sa.update(trends).where(among(db, trends.c.series_id, ids))
    db.execute(chosen.values(measured=measured))
    homes = sa.select(changes.c.incident_id).where(among(db, changes.c.series_id, ids)).distinct()
    return set(filter(None, db.scalars(homes)))


def change_groups(db: Db, incident_ids: Iterable[int]) -> defaultdict[int, list[ChangeGroup]]:
    """By incident id. Controls are left out, because they are only evidence."""
    by_incident = defaultdict(list)
    for incident_id, *group in rows_among(db, _CHANGE_GROUPS, changes.c.incident_id, incident_ids):
        by_incident[incident_id].append(ChangeGroup(*group))
    return by_incident
