"""The sessions of people who have signed in. They are a server admin's alone."""

from datetime import datetime

from fastapi import APIRouter

from opwatch.api.dependencies import ServerAdmin, Snapshot, Store
from opwatch.api.paging import Cursor, Limit, page_of
from opwatch.services.access import sessions
from opwatch.store import sessions as session_store
from opwatch.store.tokens import Role
from opwatch_agent.wire.answers import Answer, Page

router = APIRouter(prefix="/sessions", tags=["sessions"])


class Session(Answer):
    id: int
    name: str
    role: Role
    created_at: datetime
    expires_at: datetime


@router.get("")
def list_sessions(
    _: ServerAdmin, db: Snapshot, limit: Limit = 100, cursor: Cursor = None
) -> Page[Session]:
    live = [Session.model_validate(row, from_attributes=True) for row in session_store.live(db)]
    return page_of(live, limit, cursor)


@router.delete("", status_code=204)
def revoke_sessions(name: str, _: ServerAdmin, database: Store) -> None:
    """Sign the person with this name out of every browser."""
    with database.write() as db:
        sessions.revoke(db, name)
