"""Slowdowns that were accepted for one commit."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from opwatch.store.database import Db, Row
from opwatch.store.tables import acceptances, commits


def add(db: Db, commit_id: int, pattern: str, note: str | None, actor: str, at: datetime) -> None:
    row = {"commit_id": commit_id, "pattern": pattern, "note": note, "actor": actor}
    db.execute(sa.insert(acceptances), row | {"created_at": at})


def of_project(db: Db, project_id: int) -> Sequence[Row]:
    """Rows of sha, pattern, note, actor and created_at."""
    query = (
        sa.select(commits.c.sha, *acceptances.c["pattern", "note", "actor", "created_at"])
        .join_from(acceptances, commits)
        .where(commits.c.project_id == project_id)
    )
    return db.execute(query.order_by(acceptances.c.id)).all()


def patterns(db: Db, commit_id: int) -> list[str]:
    return list(db.scalars(sa.select(acceptances.c.pattern).filter_by(commit_id=commit_id)))
