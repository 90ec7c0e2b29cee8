"""Uploading runs and reading them back."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import AnyWriter, Config, ReadableProject, Reader, Snapshot, Store
from opwatch.api.paging import Cursor, Limit
from opwatch.services.access import actors
from opwatch.services.history import runs
from opwatch.services.history.runs import RunSummary
from opwatch.services.ingest import storing, validation
from opwatch.services.ingest.validation import Upload
from opwatch_agent.wire import Run
from opwatch_agent.wire.answers import Page, Receipt

router = APIRouter(tags=["runs"])


@router.post(
    "/runs",
    status_code=201,
    responses={200: {"model": Receipt, "description": "The run was stored before"}},
    openapi_extra=takes(Run),
)
def upload_run(
    actor: AnyWriter,
    body: Body,
    settings: Config,
    database: Store,
    request: Request,
    response: Response,
) -> Receipt:
    """Store a run, whole or not at all. The answer comes once it is on disk."""
    run = parse(Run, body)
    actors.require(actor, "write", run.project)
    upload = validation.prepare(run, settings)
    with database.write() as db:
        is_new = storing.store(db, upload)
    response.status_code = 201 if is_new else 200
    return receipt(request, upload)


@router.get("/runs/{run_id}", response_model_exclude_none=True)
def read_run(run_id: str, reader: Reader, db: Snapshot) -> Run:
    """The run document, in base units and with its defaults filled in."""
    run = runs.document(db, runs.get(db, run_id))
    if reader:
        actors.require(reader, "read", run.project)
    return run


@router.get("/projects/{project}/runs")
def list_runs(
    project: ReadableProject,
    db: Snapshot,
    commit: str | None = None,
    device: str | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[RunSummary]:
    """A project's runs, the last to arrive first."""
    return runs.page(db, project, commit, device, limit, cursor)


def receipt(request: Request, upload: Upload) -> Receipt:
    root = (request.app.state.settings.public_url or str(request.base_url)).rstrip("/")
    run_id, project = quote(upload.public_id, safe=""), quote(upload.run.project, safe="")
    return Receipt(
        id=upload.public_id,
        url=f"{root}/api/v1/runs/{run_id}",
        page=f"{root}/p/{project}/runs/{run_id}",
        results=len(upload.run.results),
    )
