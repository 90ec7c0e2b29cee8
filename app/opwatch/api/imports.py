"""Importing other tools' result files."""

from collections.abc import AsyncGenerator
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from python_multipart.exceptions import FormParserError
from starlette.formparsers import MultiPartException, MultiPartParser

from opwatch.api.bodies import File, parse
from opwatch.api.dependencies import Config, ProjectName, Store, Writer
from opwatch.api.runs import receipt
from opwatch.errors import Invalid
from opwatch.importers import FORMATS, Draft, Options
from opwatch.services.history import splits
from opwatch.services.ingest import imports, size_guard
from opwatch.store import runs
from opwatch_agent.wire import Better
from opwatch_agent.wire.answers import ImportReceipt
from opwatch_agent.wire.fields import Segment

router = APIRouter(tags=["runs"])

_FORM = "multipart/form-data"
_FILE = {"type": "string", "format": "binary"}
_RUN = {"type": "string", "description": "A run document without results, as JSON"}
_BODY: dict[str, Any] = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE},
        _FORM: {
            "schema": {
                "type": "object",
                "properties": {"file": _FILE, "run": _RUN},
                "required": ["file"],
            }
        },
    },
}


class ImportOverrides(BaseModel):
    """What the query says wins over the file."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    commit: str | None = None
    branch: str | None = None
    device: str | None = None
    """The file's own text for the device becomes its model."""
    suite: str | None = None
    backend: str | None = None
    variant: str | None = None
    better: Better | None = None
    """For units that imply no direction."""
    unit: str | None = None
    """For values whose file names none."""
    format: Annotated[str | None, Field(examples=[known.name for known in FORMATS])] = None
    """Left out, the file is recognised by its content."""
    name_pattern: str | None = None
    """A regular expression whose named groups move out of the results' names."""
    # With room for the number that each further run adds.
    id: Annotated[Segment, Field(max_length=190)] | None = None
    """Makes the upload repeatable. Without it, each run's content serves."""


class _Part(NamedTuple):
    content: bytes
    filename: str = ""


async def _parts(request: Request, body: File) -> dict[str, _Part]:
    """A form's parts by name, or else the whole body as the part `file`."""
    if not request.headers.get("content-type", "").lower().startswith(_FORM):
        return {"file": _Part(body)}

    async def received() -> AsyncGenerator[bytes]:
        yield body

    parser = MultiPartParser(
        request.headers, received(), max_files=2, max_fields=2, max_part_size=len(body)
    )
    try:
        form = await parser.parse()
    except (MultiPartException, FormParserError) as error:
        raise Invalid(f"is not a form of the parts `file` and `run`: {error}", "body") from None
    try:
        if sorted(name for name, _ in form.multi_items()) not in (["file"], ["file", "run"]):
            raise Invalid("a form has one part `file`, and at most one part `run`", "body")
        return {
            name: _Part(part.encode())
            if isinstance(part, str)
            else _Part(await part.read(), part.filename or "")
            for name, part in form.items()
        }
    finally:
        await form.close()


@router.post(
    "/projects/{project}/imports",
    status_code=201,
    responses={200: {"model": ImportReceipt, "description": "Every run was stored before"}},
    openapi_extra={"requestBody": _BODY},
)
def import_file(
    project: ProjectName,
    _: Writer,
    stated: Annotated[ImportOverrides, Query()],
    parts: Annotated[dict[str, _Part], Depends(_parts)],
    settings: Config,
    database: Store,
    request: Request,
    response: Response,
) -> ImportReceipt:
    """Store the runs in another tool's file, all of them or none.

    The body is the file as it is, or gzip, or a zip archive of a folder. In a form, the part `run`
    fills in what the file does not say.
    """
    for part in parts.values():
        size_guard.check_file(part.content, settings)
    host = parse(Draft, parts["run"].content) if "run" in parts else None
    if host and host.results:
        raise Invalid("must be left out: the results come from the file", "run.results")
    options = Options(
        project=project,
        host=host,
        split_names=imports.split_names_in_time,
        **stated.model_dump(exclude={"id"}),
    )
    content, filename = parts["file"]
    done = imports.import_file(database, content, options, settings, stated.id, filename)
    run_ids = [upload.public_id for upload in done.uploads]
    with database.read() as db:
        owners = runs.owners(db, run_ids)
        split_warnings = splits.warnings(db, project, run_ids)
    response.status_code = 201 if done.created else 200
    return ImportReceipt(
        format=done.reading.format,
        runs=[
            receipt(request, upload, owners.get(upload.public_id, [])) for upload in done.uploads
        ],
        created=done.created,
        warnings=[*done.warnings, *split_warnings],
    )
