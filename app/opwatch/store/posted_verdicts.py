"""The commits whose verdict is on GitHub, and what each verdict was last worked out from."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, fields
from datetime import datetime

import sqlalchemy as sa

from opwatch.store.database import Db
from opwatch.store.dialect import among, upsert
from opwatch.store.notification_tables import posted_verdicts


@dataclass(frozen=True)
class PostedVerdict:
    sha: str
    branch: str | None
    fault: str | None
    revision: int
    inputs: str
    active_at: datetime


_SELECT = sa.select(*(posted_verdicts.c[column.name] for column in fields(PostedVerdict)))


def of_destination(db: Db, destination_id: int) -> dict[str, PostedVerdict]:
    """By hash, the most recently active first."""
    query = _SELECT.filter_by(address_id=destination_id)
    rows = db.execute(query.order_by(posted_verdicts.c.active_at.desc(), posted_verdicts.c.sha))
    return {row.sha: PostedVerdict(*row) for row in rows}


def save(db: Db, destination_id: int, verdicts: Collection[PostedVerdict]) -> None:
    if not verdicts:
        return
    insert = upsert(db, posted_verdicts)
    replaced = {column.name: insert.excluded[column.name] for column in fields(PostedVerdict)[1:]}
    db.execute(
        insert.on_conflict_do_update(index_elements=["address_id", "sha"], set_=replaced),
        [asdict(verdict) | {"address_id": destination_id} for verdict in verdicts],
    )


def forget(db: Db, destination_id: int, shas: Collection[str]) -> None:
    if shas:
        statement = sa.delete(posted_verdicts).filter_by(address_id=destination_id)
        db.execute(statement.where(among(db, posted_verdicts.c.sha, shas)))


def sent_digest(db: Db, destination_id: int, sha: str) -> str | None:
    query = sa.select(posted_verdicts.c.sent).filter_by(address_id=destination_id, sha=sha)
    digest: str | None = db.scalar(query)
    return digest


def set_sent_digest(db: Db, destination_id: int, sha: str, digest: str | None) -> None:
    statement = sa.update(posted_verdicts).filter_by(address_id=destination_id, sha=sha)
    db.execute(statement.values(sent=digest))
