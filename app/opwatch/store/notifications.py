"""Destinations, which the table `addresses` holds, the events already handled, and the outbox."""

import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, get_args

import sqlalchemy as sa

from opwatch.store.analysis_tables import incidents
from opwatch.store.database import Db, Query
from opwatch.store.dialect import among
from opwatch.store.job_tables import jobs, requests
from opwatch.store.notification_tables import addresses, deliveries, notices
from opwatch.store.tables import acceptances, commits, runs

Kind = Literal["webhook", "slack", "github"]
DeliveryState = Literal["waiting", "sent", "failed"]
Milestone = Literal["confirmed", "bisected", "recovered", "vanished", "reopened"]
REQUEST_ENDED = "request ended"
ACCEPTED = "accepted"
# An incident may close and stand again any number of times.
_TURNS: tuple[Milestone, ...] = ("recovered", "vanished", "reopened")


@dataclass(frozen=True)
class StoredDestination:
    id: int
    project_id: int
    kind: Kind
    url: str = field(repr=False)
    secret: str = field(repr=False)
    filter: dict[str, Any] | None
    through_run_id: int
    created_at: datetime


@dataclass(frozen=True)
class Delivery:
    id: int
    public_id: str
    message: dict[str, Any]
    state: DeliveryState
    attempts: int
    error: str | None
    created_at: datetime


_DESTINATIONS = sa.select(*(addresses.c[column.name] for column in fields(StoredDestination)))
_DELIVERIES = sa.select(*(deliveries.c[column.name] for column in fields(Delivery)))
_WAITING = deliveries.c.state == "waiting"
_ON_A_PULL = runs.c.branch.startswith("pull/") & ~runs.c.imported & ~runs.c.dirty

_announced = incidents.alias()
_NOTICED = sa.select(sa.func.coalesce(_announced.c.merged_into, _announced.c.id)).join_from(
    notices, _announced, notices.c.subject == _announced.c.id
)

_ANSWERED = jobs.c.outcome.in_(["culprit", "two_culprits", "range"])
_REACHED: dict[Milestone, sa.ColumnElement[bool]] = {
    "confirmed": incidents.c.confirmed & incidents.c.needs_attention,
    "reopened": incidents.c.confirmed & incidents.c.needs_attention & incidents.c.reopened,
    "bisected": sa.exists().where(jobs.c.incident_id == incidents.c.id, _ANSWERED),
    "recovered": incidents.c.confirmed & incidents.c.recovered_in_id.is_not(None),
    "vanished": (incidents.c.standing == "vanished") & incidents.c.merged_into.is_(None),
}


def _destinations(db: Db, query: Query) -> list[StoredDestination]:
    return [StoredDestination(*row) for row in db.execute(query)]


def destinations_of(db: Db, project_id: int) -> list[StoredDestination]:
    query = _DESTINATIONS.where(addresses.c.project_id == project_id)
    return _destinations(db, query.order_by(addresses.c.id))


def projects_with_destinations(db: Db) -> list[int]:
    return list(db.scalars(sa.select(addresses.c.project_id).distinct()))


def add_destination(db: Db, now: datetime, **values: Any) -> StoredDestination:
    statement = sa.insert(addresses).values(held_until=now, created_at=now, **values)
    return StoredDestination(
        *db.execute(statement.returning(*_DESTINATIONS.selected_columns)).one()
    )


def remove_destination(db: Db, destination_id: int) -> None:
    db.execute(sa.delete(notices).filter_by(event=_known(destination_id)))
    db.execute(sa.delete(addresses).filter_by(id=destination_id))


def set_through_run(db: Db, destination_id: int, run_id: int) -> None:
    db.execute(sa.update(addresses).filter_by(id=destination_id).values(through_run_id=run_id))


def unnoticed_incidents(db: Db, project_id: int, milestone: Milestone) -> list[int]:
    """Those that have reached it, unless that was noticed of them or of one merged into them."""
    query = sa.select(incidents.c.id).where(
        incidents.c.project_id == project_id,
        _REACHED[milestone],
        incidents.c.id.not_in(_noticed_incidents(project_id, milestone)),
    )
    if milestone != "vanished":
        query = query.where(incidents.c.listed)
    if milestone in _TURNS:
        # These are news only to those who knew of it.
        query = query.where(incidents.c.id.in_(_noticed_incidents(project_id, "confirmed")))
    return list(db.scalars(query))


def unknown_to(db: Db, destination: StoredDestination, with_improvements: bool) -> list[int]:
    """The confirmed incidents that a destination with a filter has not heard of."""
    is_news = (incidents.c.kind == "improvement") & (incidents.c.standing == "stands")
    query = sa.select(incidents.c.id).where(
        incidents.c.project_id == destination.project_id,
        incidents.c.listed & incidents.c.confirmed & ~incidents.c.imported,
        incidents.c.needs_attention | is_news if with_improvements else incidents.c.needs_attention,
        incidents.c.id.not_in(_noticed_incidents(destination.project_id, _known(destination.id))),
    )
    return list(db.scalars(query))


def known_to(db: Db, destination: StoredDestination) -> set[int]:
    return set(db.scalars(_noticed_incidents(destination.project_id, _known(destination.id))))


def mark_known(db: Db, destination: StoredDestination, incident_ids: Iterable[int]) -> None:
    notice(db, destination.project_id, _known(destination.id), incident_ids)


def _known(destination_id: int) -> str:
    return f"known to {destination_id}"


def _noticed_incidents(project_id: int, milestone: str) -> Query:
    return _NOTICED.where(notices.c.project_id == project_id, notices.c.event == milestone)


def _noticed(project_id: int, event: str, subject: sa.ColumnElement[int]) -> sa.Exists:
    return sa.exists().where(
        notices.c.project_id == project_id, notices.c.event == event, notices.c.subject == subject
    )


def unnoticed_acceptances(db: Db, project_id: int, since: datetime) -> list[int]:
    query = (
        sa.select(acceptances.c.id)
        .join_from(acceptances, commits)
        .where(commits.c.project_id == project_id, acceptances.c.created_at >= since)
    )
    return list(db.scalars(query.where(~_noticed(project_id, ACCEPTED, acceptances.c.id))))


def unnoticed_requests(db: Db, project_id: int, since: datetime) -> list[int]:
    noticed = _noticed(project_id, REQUEST_ENDED, requests.c.id)
    query = sa.select(requests.c.id).where(
        requests.c.project_id == project_id, requests.c.finished_at >= since, ~noticed
    )
    return list(db.scalars(query.order_by(requests.c.id)))


def notice(db: Db, project_id: int, event: str, subjects: Iterable[int]) -> None:
    if rows := [{"project_id": project_id, "event": event, "subject": key} for key in subjects]:
        db.execute(sa.insert(notices), rows)


def forget_recovery(db: Db, project_id: int, incident_id: int) -> None:
    """Make an incident's reopening, and its next end, news again."""
    with_merged = sa.select(incidents.c.id).where(
        incidents.c.project_id == project_id,
        sa.func.coalesce(incidents.c.merged_into, incidents.c.id) == incident_id,
    )
    db.execute(
        sa.delete(notices).where(
            notices.c.project_id == project_id,
            notices.c.event.in_(_TURNS),
            notices.c.subject.in_(with_merged),
        )
    )


def pull_request_commits(db: Db, project_id: int, after_run_id: int) -> list[tuple[str, str]]:
    """The hash and the branch of each later run on a pull request, in order and without repeats."""
    query = (
        sa.select(commits.c.sha, runs.c.branch)
        .join_from(runs, commits)
        .where(runs.c.project_id == project_id, runs.c.id > after_run_id, _ON_A_PULL)
    )
    return list(dict.fromkeys((sha, name) for sha, name in db.execute(query.order_by(runs.c.id))))


def accepted_commits(db: Db, acceptance_ids: Collection[int]) -> list[str]:
    """The hashes of these acceptances' commits that were measured for a pull request or a job."""
    if not acceptance_ids:
        return []
    measured = sa.exists().where(
        runs.c.commit_id == commits.c.id, _ON_A_PULL | runs.c.job.is_not(None)
    )
    query = sa.select(commits.c.sha).join_from(acceptances, commits).order_by(acceptances.c.id)
    return list(db.scalars(query.where(among(db, acceptances.c.id, acceptance_ids), measured)))


def enqueue(db: Db, destination_id: int, message: Mapping[str, Any], now: datetime) -> None:
    row = {"public_id": new_public_id(), "message": message, "state": "waiting", "attempts": 0}
    db.execute(sa.insert(deliveries).values(address_id=destination_id, created_at=now, **row))


def new_public_id() -> str:
    return f"msg_{secrets.token_hex(16)}"


def waiting(db: Db, destination_id: int, limit: int | None = None) -> list[Delivery]:
    """Oldest first."""
    query = _DELIVERIES.where(deliveries.c.address_id == destination_id, _WAITING)
    return [Delivery(*row) for row in db.execute(query.order_by(deliveries.c.id).limit(limit))]


def last_attempted(db: Db, destination_id: int) -> Delivery | None:
    query = _DELIVERIES.where(deliveries.c.address_id == destination_id, deliveries.c.attempts > 0)
    row = db.execute(query.order_by(deliveries.c.id.desc()).limit(1)).first()
    return Delivery(*row) if row else None


def count_by_state(db: Db, destination_id: int | None = None) -> dict[DeliveryState, int]:
    query = sa.select(deliveries.c.state, sa.func.count()).group_by(deliveries.c.state)
    if destination_id is not None:
        query = query.where(deliveries.c.address_id == destination_id)
    counts = {row[0]: row[1] for row in db.execute(query)}
    return {state: counts.get(state, 0) for state in get_args(DeliveryState)}


def due(db: Db, now: datetime) -> list[StoredDestination]:
    """The destinations that have something to send and no sender, longest neglected first."""
    has_work = sa.exists().where(deliveries.c.address_id == addresses.c.id, _WAITING)
    query = _DESTINATIONS.where(addresses.c.held_until <= now, has_work)
    return _destinations(db, query.order_by(addresses.c.held_until))


def lease(db: Db, destination_id: int, holder: str, now: datetime, until: datetime) -> bool:
    free = sa.update(addresses).where(
        addresses.c.id == destination_id, addresses.c.held_until <= now
    )
    return db.execute(free.values(holder=holder, held_until=until)).rowcount > 0


def release(db: Db, destination_id: int, holder: str, not_before: datetime) -> bool:
    """False if the lease lapsed and another sender took the destination."""
    held = sa.update(addresses).filter_by(id=destination_id, holder=holder)
    return db.execute(held.values(holder=None, held_until=not_before)).rowcount > 0


def update_delivery(db: Db, delivery_id: int, **values: Any) -> None:
    db.execute(sa.update(deliveries).filter_by(id=delivery_id).values(**values))


def forget_ended(db: Db, destination_id: int, before: datetime) -> None:
    old = deliveries.c.created_at < before
    db.execute(
        sa.delete(deliveries).where(deliveries.c.address_id == destination_id, old, ~_WAITING)
    )
