"""Destinations, which the table `addresses` holds, and the outbox."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, get_args

import sqlalchemy as sa

from opwatch.store import notices
from opwatch.store.database import Db, Query
from opwatch.store.notification_tables import addresses, deliveries

Kind = Literal["webhook", "slack", "github"]
DeliveryState = Literal["waiting", "sent", "failed"]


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
    notices.forget_destination(db, destination_id)
    db.execute(sa.delete(addresses).filter_by(id=destination_id))


def set_through_run(db: Db, destination_id: int, run_id: int) -> None:
    db.execute(sa.update(addresses).filter_by(id=destination_id).values(through_run_id=run_id))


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
