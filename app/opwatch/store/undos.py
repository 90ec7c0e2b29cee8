"""What would take back each recent step of triage."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from opwatch.store.analysis_tables import undos
from opwatch.store.database import Db


@dataclass(frozen=True)
class StoredUndo:
    id: int
    summary: str
    steps: list[dict[str, Any]]
    created_at: datetime


_SELECT = sa.select(*(undos.c[field.name] for field in fields(StoredUndo)))


def add(db: Db, **values: Any) -> int:
    added: int = db.execute(sa.insert(undos).values(**values).returning(undos.c.id)).scalar_one()
    return added


def newest(db: Db, since: datetime, **wanted: object) -> StoredUndo | None:
    query = _SELECT.where(undos.c.created_at >= since).filter_by(**wanted)
    row = db.execute(query.order_by(undos.c.id.desc()).limit(1)).first()
    return StoredUndo(*row) if row else None


def delete(db: Db, undo_id: int) -> None:
    db.execute(sa.delete(undos).filter_by(id=undo_id))


def delete_older(db: Db, project_id: int, before: datetime) -> None:
    db.execute(sa.delete(undos).filter_by(project_id=project_id).where(undos.c.created_at < before))
