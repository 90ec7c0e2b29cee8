"""The route that load balancers and waiting agents poll."""

from fastapi import APIRouter

from opwatch.api.dependencies import Snapshot
from opwatch.store import backlog
from opwatch_agent.wire.answers import Health

router = APIRouter(tags=["operations"])


@router.get("/healthz")
def health(db: Snapshot) -> Health:
    """`analysis_backlog` is 0 once every stored run has been analysed."""
    return Health(analysis_backlog=backlog.size(db))
