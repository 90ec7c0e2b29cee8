"""API tokens, of which only a hash is kept."""

from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Literal

import sqlalchemy as sa

from opwatch.store.database import Db
from opwatch.store.tables import tokens

# Each adds to the one before.
Role = Literal["read", "write", "ci", "admin"]


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    role: Role
    # The one project that it is good for, or None for all.
    project: str | None
    created_at: datetime
    revoked_at: datetime | None


_SELECT = sa.select(*(tokens.c[field.name] for field in fields(Token))).order_by(tokens.c.id)
_LIVE = tokens.c.revoked_at.is_(None)
_FIND_LIVE = _SELECT.where(tokens.c.digest == sa.bindparam("digest"), _LIVE)


def add(db: Db, name: str, digest: str, role: Role, project: str | None) -> None:
    db.execute(
        sa.insert(tokens).values(
            name=name, digest=digest, role=role, project=project, created_at=datetime.now(UTC)
        )
    )


def find_live(db: Db, digest: str) -> Token | None:
    row = db.execute(_FIND_LIVE, {"digest": digest}).first()
    return Token(*row) if row else None


def every(db: Db) -> list[Token]:
    return [Token(*row) for row in db.execute(_SELECT)]


def revoke(db: Db, name: str) -> bool:
    statement = sa.update(tokens).where(tokens.c.name == name, _LIVE)
    return db.execute(statement.values(revoked_at=datetime.now(UTC))).rowcount > 0
