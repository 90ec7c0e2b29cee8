"""The route that load balancers and waiting agents poll."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool

from opwatch.store import backlog
from opwatch_agent.wire.answers import Health

router = APIRouter(tags=["operations"])


@router.get("/healthz")
async def health(request: Request) -> Health:
    """`analysis_backlog` is 0 once every stored run has been analysed."""

    def read() -> Health:
        with request.app.state.database.read() as db:
            return Health(analysis_backlog=backlog.size(db))

    async with request.app.state.admission.health.take():
        return await run_in_threadpool(read)
