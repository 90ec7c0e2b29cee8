"""Uploading runs and reading them back."""

from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import AnyWriter, Config, ReadableProject, Reader, Snapshot, Store
from opwatch.api.paging import Cursor, Limit
from opwatch.services.access import actors
from opwatch.services.history import runs, splits
from opwatch.services.history.runs import RunSummary
from opwatch.services.ingest import storing, validation
from opwatch.services.ingest.validation import Upload
from opwatch.store import runs as run_store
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
        owners = run_store.owners(db, [upload.public_id])
        warnings = splits.warnings(db, run.project, [upload.public_id])
    response.status_code = 201 if is_new else 200
    return receipt(request, upload, owners[upload.public_id]).model_copy(
        update={"warnings": warnings}
    )


@router.get("/runs/{run_id}", response_model_exclude_none=True)
def read_run(run_id: str, reader: Reader, db: Snapshot, project: str | None = None) -> Run:
    """The run document, in base units and with its defaults filled in.

    Where several projects use the id, `project` says whose. Without it, it is the first one's.
    """
    return runs.document(db, runs.get(db, run_id, project, reader))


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


def receipt(request: Request, upload: Upload, owners: list[str]) -> Receipt:
    """`owners` are the projects that use the run's id, the first to do so first."""
    root = (request.app.state.settings.public_url or str(request.base_url)).rstrip("/")
    run_id, project = quote(upload.public_id, safe=""), quote(upload.run.project, safe="")
    query = "" if owners[:1] == [upload.run.project] else f"?project={project}"
    return Receipt(
        id=upload.public_id,
        url=f"{root}/api/v1/runs/{run_id}{query}",
        page=f"{root}/p/{project}/runs/{run_id}",
        results=len(upload.run.results),
    )
