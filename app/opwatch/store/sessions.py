"""The sessions of people who have signed in. Only a hash of each one's secret is kept."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from opwatch.store.database import Db
from opwatch.store.tables import sessions
from opwatch.store.tokens import Role


@dataclass(frozen=True)
class Session:
    id: int
    name: str
    role: Role
    teams: Sequence[str]
    created_at: datetime
    expires_at: datetime


_SELECT = sa.select(*(sessions.c[field.name] for field in fields(Session))).order_by(sessions.c.id)


def add(db: Db, **values: Any) -> None:
    """Also deletes those that have expired."""
    db.execute(sa.delete(sessions).where(sessions.c.expires_at <= datetime.now(UTC)))
    db.execute(sa.insert(sessions).values(**values))


def live(db: Db, **wanted: str) -> list[Session]:
    query = _SELECT.where(sessions.c.expires_at > datetime.now(UTC)).filter_by(**wanted)
    return [Session(*row) for row in db.execute(query)]


def delete(db: Db, **wanted: str) -> int:
    return db.execute(sa.delete(sessions).filter_by(**wanted)).rowcount
