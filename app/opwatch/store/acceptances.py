"""Slowdowns that were accepted for one commit."""

from datetime import UTC, datetime

import sqlalchemy as sa

from opwatch.store.database import Db
from opwatch.store.tables import acceptances


def add(db: Db, commit_id: int, pattern: str, note: str | None, actor: str) -> None:
    db.execute(
        sa.insert(acceptances).values(
            commit_id=commit_id,
            pattern=pattern,
            note=note,
            actor=actor,
            created_at=datetime.now(UTC),
        )
    )


def patterns(db: Db, commit_id: int) -> list[str]:
    return list(db.scalars(sa.select(acceptances.c.pattern).filter_by(commit_id=commit_id)))
