"""Incidents, and the history of their triage."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from opwatch.store.analysis_tables import incident_events, incidents, seen_changes
from opwatch.store.database import Db, Query
from opwatch.store.dialect import among, rows_among
from opwatch_agent.wire.answers import Cause, Event, IncidentKind, Standing, State


@dataclass(frozen=True, slots=True)
class StoredIncident:
    """See the table for what each field means."""

    project_id: int
    number: int
    kind: IncidentKind
    cause: Cause
    first_bad_id: int
    opened_at: datetime
    last_good_id: int | None = None
    state: State = "open"
    triaged_cause: Cause | None = None
    triaged_state: State = "open"
    triaged_head_id: int | None = None
    held_open: bool = False
    reopened: bool = False
    standing: Standing | None = None
    needs_attention: bool = False
    confirmed: bool = False
    gradual: bool = False
    pinned_last_good_id: int | None = None
    pinned_first_bad_id: int | None = None
    recovered_in_id: int | None = None
    severity: float = 0.0
    device_ids: Sequence[int] = ()
    imported: bool = False
    kept: bool = False
    listed: bool = True
    merged_into: int | None = None
    assignee: str | None = None
    # 0 until it is stored.
    id: int = 0


@dataclass(frozen=True)
class IncidentFilter:
    states: Collection[State] = ()
    kinds: Collection[IncidentKind] = ()
    causes: Collection[Cause] = ()
    needs_attention: bool | None = None
    standings: Collection[Standing] = ()
    # Only those that need attention, and the improvements that stand.
    current: bool = False
    # An empty name stands for nobody.
    assignees: Collection[str] = ()
    ids: Collection[int] | None = None


_SELECT = sa.select(*(incidents.c[field.name] for field in fields(StoredIncident)))
_SELECT_UNMERGED = _SELECT.where(incidents.c.merged_into.is_(None))
_LAST_NUMBER = sa.select(sa.func.max(incidents.c.number)).where(
    incidents.c.project_id == sa.bindparam("project")
)
_SAVE = sa.update(incidents).where(incidents.c.id == sa.bindparam("incident"))


def _fetch(db: Db, query: Query) -> list[StoredIncident]:
    return [StoredIncident(*row) for row in db.execute(query)]


def _columns(incident: StoredIncident) -> dict[str, Any]:
    # dataclasses.asdict copies deeply, which would take longer than writing the row.
    return {name: getattr(incident, name) for name in incident.__match_args__ if name != "id"}


def find(db: Db, project_id: int, number: int) -> StoredIncident | None:
    """The incident with this number, or the one that it was merged into."""
    named = incidents.alias("named")
    target = sa.select(sa.func.coalesce(named.c.merged_into, named.c.id)).where(
        named.c.project_id == project_id, named.c.number == number
    )
    return next(iter(_fetch(db, _SELECT.where(incidents.c.id == target.scalar_subquery()))), None)


def by_ids(db: Db, ids: Iterable[int]) -> list[StoredIncident]:
    return [StoredIncident(*row) for row in rows_among(db, _SELECT, incidents.c.id, ids)]


def of_project(db: Db, project_id: int) -> list[StoredIncident]:
    """Listed or not, but for those that were merged away."""
    return _fetch(db, _SELECT_UNMERGED.where(incidents.c.project_id == project_id))


def ending_at(db: Db, commit_ids: Iterable[int]) -> list[StoredIncident]:
    rows = rows_among(db, _SELECT_UNMERGED, incidents.c.first_bad_id, commit_ids)
    return [StoredIncident(*row) for row in rows]


def listed(
    db: Db,
    project_id: int,
    wanted: IncidentFilter,
    *,
    before: int | None = None,
    limit: int | None = None,
) -> list[StoredIncident]:
    """Newest first."""
    query = _SELECT.where(incidents.c.project_id == project_id, incidents.c.listed)
    chosen = {
        "state": wanted.states,
        "kind": wanted.kinds,
        "cause": wanted.causes,
        "standing": wanted.standings,
    }
    query = query.where(
        *(incidents.c[name].in_(list(values)) for name, values in chosen.items() if values)
    )
    if wanted.needs_attention is not None:
        query = query.filter_by(needs_attention=wanted.needs_attention)
    if wanted.current:
        is_news = (incidents.c.kind == "improvement") & (incidents.c.standing == "stands")
        query = query.where(incidents.c.needs_attention | is_news)
    if wanted.assignees:
        assignee = sa.func.lower(sa.func.coalesce(incidents.c.assignee, ""))
        query = query.where(assignee.in_([sa.func.lower(name) for name in wanted.assignees]))
    if wanted.ids is not None:
        query = query.where(among(db, incidents.c.id, wanted.ids))
    if before is not None:
        query = query.where(incidents.c.number < before)
    return _fetch(db, query.order_by(incidents.c.number.desc()).limit(limit))


def last_number(db: Db, project_id: int) -> int:
    return db.scalar(_LAST_NUMBER, {"project": project_id}) or 0


def add(db: Db, incident: StoredIncident) -> int:
    row = _columns(incident)
    added: int = db.execute(sa.insert(incidents).returning(incidents.c.id), row).scalar_one()
    return added


def save(db: Db, edited: Iterable[StoredIncident]) -> None:
    if rows := [_columns(incident) | {"incident": incident.id} for incident in edited]:
        db.execute(_SAVE, rows)


def merge(db: Db, loser: int, survivor: int) -> None:
    """Hand an incident's history, and its number, to another."""
    for table in (incident_events, seen_changes):
        db.execute(sa.update(table).filter_by(incident_id=loser).values(incident_id=survivor))
    gone = (incidents.c.id == loser) | (incidents.c.merged_into == loser)
    merged = {"merged_into": survivor, "listed": False, "needs_attention": False}
    db.execute(sa.update(incidents).where(gone).values(merged))


def add_event(db: Db, incident_id: int, event: Event) -> None:
    db.execute(sa.insert(incident_events), event.model_dump() | {"incident_id": incident_id})


def events(db: Db, incident_ids: Iterable[int]) -> defaultdict[int, list[Event]]:
    query = sa.select(incident_events).where(among(db, incident_events.c.incident_id, incident_ids))
    by_incident = defaultdict(list)
    for row in db.execute(query.order_by(incident_events.c.id)):
        by_incident[row.incident_id].append(Event.model_validate(row._asdict()))
    return by_incident
