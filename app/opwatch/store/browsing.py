"""The counts and rankings that pages show. None of them reads a result."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from opwatch.store.analysis_tables import incidents, trends
from opwatch.store.database import Db, Query, Row
from opwatch.store.devices import IS_ACTIVE
from opwatch.store.tables import cases, devices, runs, series
from opwatch_agent.wire.answers import IncidentKind

# How many of the most changed series are tried first, for each case that is to be ranked.
_SERIES_A_CASE = 30


@dataclass(frozen=True)
class CaseFilter:
    """Each field that is set must match exactly, but for `q`, whose words may stand anywhere."""

    q: str = ""
    suite: str = ""
    backend: str = ""
    device_id: int | None = None


@dataclass(frozen=True)
class EpochSpan:
    key: str
    runs: int
    first_run_at: datetime
    last_run_at: datetime


def count_cases(db: Db, project_id: int, wanted: CaseFilter) -> int:
    return db.scalar(sa.select(sa.func.count()).where(*_matching(project_id, wanted))) or 0


def ranked_cases(db: Db, project_id: int, wanted: CaseFilter, offset: int, limit: int) -> list[int]:
    """Case ids: those that changed most come first, and the rest by name."""
    # Where very many series changed, the worst few usually fill the page.
    worst = sa.select(trends.c.severity).filter_by(project_id=project_id)
    worst = worst.order_by(trends.c.severity.desc()).offset(_SERIES_A_CASE * (offset + limit))
    floor = db.scalar(worst.where(trends.c.severity > 0).limit(1)) or 0
    rows = db.execute(_ranked(project_id, wanted, floor).offset(offset).limit(limit)).all()
    if floor and not all(severity for _, severity in rows):
        rows = db.execute(_ranked(project_id, wanted, 0).offset(offset).limit(limit)).all()
    return [case_id for case_id, _ in rows]


def _ranked(project_id: int, wanted: CaseFilter, floor: float) -> Query:
    """Each case's id, and the severity of its worst series if that is above `floor`."""
    moved = (
        sa.select(series.c.shown_case_id, sa.func.max(trends.c.severity).label("severity"))
        .join_from(trends, series, trends.c.series_id == series.c.id)
        .where(trends.c.project_id == project_id, trends.c.severity > floor, trends.c.measured)
        .group_by(series.c.shown_case_id)
        .subquery()
    )
    return (
        sa.select(cases.c.id, moved.c.severity)
        .outerjoin(moved, moved.c.shown_case_id == cases.c.id)
        .where(*_matching(project_id, wanted))
        .order_by(sa.func.coalesce(moved.c.severity, 0).desc(), *cases.c["sort_key", "id"])
    )


def cases_by_name(db: Db, project_id: int, wanted: CaseFilter) -> list[int]:
    query = sa.select(cases.c.id).where(*_matching(project_id, wanted))
    return list(db.scalars(query.order_by(*cases.c["sort_key", "id"])))


def series_by_case_name(
    db: Db, project_id: int, wanted: CaseFilter, offset: int, limit: int
) -> Sequence[Row]:
    """The id and the case of each series."""
    query = _series_matching(project_id, wanted).order_by(*cases.c["sort_key", "id"], series.c.id)
    return db.execute(query.offset(offset).limit(limit)).all()


def has_more_series(db: Db, project_id: int, wanted: CaseFilter, count: int) -> bool:
    query = _series_matching(project_id, wanted).offset(count).limit(1)
    return db.execute(query).first() is not None


def _series_matching(project_id: int, wanted: CaseFilter) -> Query:
    """Those of a retired device count only if it is named."""
    query = (
        sa.select(series.c.id, cases.c.id)
        .join_from(cases, series, series.c.shown_case_id == cases.c.id)
        .join(devices, series.c.device_id == devices.c.id)
        .where(*_named(project_id, wanted), series.c.joined_to.is_(None))
        .where(IS_ACTIVE if wanted.device_id is None else devices.c.id + 0 == wanted.device_id)
    )
    return query.where(series.c.backend == wanted.backend) if wanted.backend else query


def case_params(db: Db, project_id: int) -> Sequence[Row]:
    """The suite, the name and the params of every case."""
    query = sa.select(*cases.c["suite", "name", "params"]).order_by(cases.c.id)
    return db.execute(query.where(*_matching(project_id, CaseFilter()))).all()


def _matching(project_id: int, wanted: CaseFilter) -> list[sa.ColumnElement[bool]]:
    own, sibling = series.alias("own"), series.alias("sibling")
    has_kin = sa.exists().where(
        sibling.c.device_id == own.c.device_id,
        sibling.c.family == own.c.family,
        sibling.c.id != own.c.id,
    )
    shown = sa.select(own.c.id).where(
        own.c.shown_case_id == cases.c.id,
        own.c.joined_to.is_(None),
        ((own.c.case_id == cases.c.id) & (cases.c.metric != "")) | ~has_kin,
    )
    if wanted.backend:
        shown = shown.where(own.c.backend == wanted.backend)
    if wanted.device_id is not None:
        # The sum keeps the planner on the case's index, and off the device's.
        shown = shown.where(own.c.device_id + 0 == wanted.device_id)
    # For EXISTS, PostgreSQL would read every series, and not just one of each case.
    return [*_named(project_id, wanted), shown.limit(1).scalar_subquery().is_not(None)]


def _named(project_id: int, wanted: CaseFilter) -> list[sa.ColumnElement[bool]]:
    return [
        cases.c.project_id == project_id,
        *([cases.c.suite == wanted.suite] if wanted.suite else []),
        *(cases.c.words.contains(word, autoescape=True) for word in wanted.q.lower().split()),
    ]


def successor_of_case(db: Db, project_id: int, case: int) -> int | None:
    """The case that shows this one's results, once its series were joined or gained a metric."""
    own, successor, sibling = map(series.alias, ("own", "successor", "sibling"))
    query = (
        sa.select(sibling.c.shown_case_id)
        .join_from(own, successor, successor.c.id == sa.func.coalesce(own.c.joined_to, own.c.id))
        .join(
            sibling,
            (sibling.c.device_id == successor.c.device_id)
            & (sibling.c.family == successor.c.family),
        )
        .join(cases, cases.c.id == sibling.c.case_id)
        .where(own.c.project_id == project_id, own.c.case_id == case, sibling.c.joined_to.is_(None))
        .order_by(cases.c.metric == "", sibling.c.id != successor.c.id, sibling.c.id)
    )
    heir: int | None = db.scalar(query.limit(1))
    return heir


def suites(db: Db, project_id: int) -> list[str]:
    query = sa.select(cases.c.suite).filter_by(project_id=project_id).distinct()
    return sorted(filter(None, db.scalars(query)))


def kinds_of_values(db: Db, project_id: int) -> Sequence[Row]:
    """Each distinct suite, unit, metric and direction, but for those of controls."""
    query = sa.select(cases.c.suite, series.c.unit, cases.c.metric, series.c.better).join_from(
        series, cases, series.c.case_id == cases.c.id
    )
    query = query.where(series.c.project_id == project_id, ~series.c.control)
    return db.execute(query.distinct()).all()


def backends(db: Db, project_id: int) -> list[str]:
    query = sa.select(series.c.backend).filter_by(project_id=project_id).distinct()
    return sorted(filter(None, db.scalars(query)))


def variants(db: Db, project_id: int) -> list[str]:
    query = sa.select(series.c.variant).filter_by(project_id=project_id).distinct()
    return sorted(filter(None, db.scalars(query)))


def incident_counts(
    db: Db, project_ids: Collection[int]
) -> defaultdict[int, Counter[IncidentKind]]:
    """By project id, how many incidents of each kind need attention."""
    query = (
        sa.select(incidents.c.project_id, incidents.c.kind, sa.func.count())
        .where(incidents.c.project_id.in_(project_ids), incidents.c.needs_attention)
        .group_by(incidents.c.project_id, incidents.c.kind)
    )
    counts: defaultdict[int, Counter[IncidentKind]] = defaultdict(Counter)
    for project_id, kind, count in db.execute(query):
        counts[project_id][kind] = count
    return counts


def activity(db: Db) -> dict[int, tuple[int, datetime]]:
    """By project id, its number of active devices and the start of its newest run."""
    query = sa.select(
        devices.c.project_id, sa.func.count().filter(IS_ACTIVE), sa.func.max(devices.c.last_run_at)
    ).group_by(devices.c.project_id)
    return {project_id: (count, newest) for project_id, count, newest in db.execute(query)}


def epochs_of(db: Db, device_id: int) -> list[EpochSpan]:
    """Oldest first."""
    first, last = sa.func.min(runs.c.started_at), sa.func.max(runs.c.started_at)
    query = sa.select(runs.c.epoch, sa.func.count(), first, last).filter_by(device_id=device_id)
    return [EpochSpan(*row) for row in db.execute(query.group_by(runs.c.epoch).order_by(first))]
