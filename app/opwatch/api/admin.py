"""Administration. What cannot be undone only describes itself, until it is sent with `confirm`."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import Admin, Config, Id, ProjectName, ServerAdmin, Store
from opwatch.errors import Conflict
from opwatch.services import export
from opwatch.services.access import projects
from opwatch.services.admin import backups, devices, removal, series
from opwatch.services.admin.plan import Planner
from opwatch.services.ingest import validation
from opwatch.store.database import Database
from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.fields import Document, Key

router = APIRouter(tags=["administration"])

Confirm = Annotated[bool, Query(description="Do it. Without this, only say what it would do.")]
Days = Annotated[int | None, Query(ge=0, le=removal.MOST_DAYS)]
_PROJECT = "/projects/{project}"


class Effects(Answer):
    effects: list[str]
    applied: bool


class RunEdit(Document):
    hidden: bool


class DeviceEdit(Document):
    device: Key
    name: Key | None = None
    """Its new name. The old one stays an alias."""
    retired: bool | None = None


class DeviceMerge(Document):
    device: Key
    into: Key


class SeriesJoin(Document):
    into: Annotated[int, Field(ge=0, lt=2**31)]


@router.patch(f"{_PROJECT}/settings", openapi_extra=takes(ProjectSettings))
def change_settings(
    project: ProjectName,
    _: Admin,
    body: Body,
    limits: Config,
    database: Store,
    confirm: Confirm = False,
) -> ProjectSettings:
    """Change the settings that are given. A rule that would join stored series needs `confirm`."""
    edits = parse(ProjectSettings, body)
    validation.check_name(project, limits, "project")
    with database.write() as db:
        plan = series.configure(db, projects.revise_or_create(db, project), edits)
        if plan.effects and not confirm:
            raise Conflict(f"{' '.join(plan.effects)} To do so, send it with ?confirm=true.")
        plan.apply()
        return projects.get(db, project).settings


@router.patch(f"{_PROJECT}/runs/{{run_id}}", openapi_extra=takes(RunEdit))
def edit_run(project: ProjectName, run_id: str, _: Admin, body: Body, database: Store) -> RunEdit:
    """Hide a bad run, or bring it back."""
    edit = parse(RunEdit, body)
    with database.write() as db:
        removal.set_hidden(db, projects.revise(db, project), run_id, edit.hidden)
    return edit


@router.patch(f"{_PROJECT}/devices", openapi_extra=takes(DeviceEdit))
def edit_device(
    project: ProjectName, _: Admin, body: Body, limits: Config, database: Store
) -> DeviceEdit:
    """Rename a device, retire it, or bring it back."""
    edit = parse(DeviceEdit, body)
    validation.check_name(edit.name or "", limits, "name")
    with database.write() as db:
        revised = projects.revise(db, project)
        if edit.retired is not None:
            devices.set_retired(db, revised, edit.device, edit.retired)
        if edit.name:
            devices.rename(db, revised, edit.device, edit.name)
    return edit


@router.post(f"{_PROJECT}/devices/merge", openapi_extra=takes(DeviceMerge))
def merge_devices(
    project: ProjectName, _: Admin, body: Body, database: Store, confirm: Confirm = False
) -> Effects:
    merge = parse(DeviceMerge, body)
    return _plan_or_apply(
        database,
        project,
        confirm,
        lambda db, stored: devices.merge(db, stored, merge.device, merge.into),
    )


@router.post(f"{_PROJECT}/series/{{series_id}}/join", openapi_extra=takes(SeriesJoin))
def join_series(
    project: ProjectName,
    series_id: Id,
    _: Admin,
    body: Body,
    database: Store,
    confirm: Confirm = False,
) -> Effects:
    into = parse(SeriesJoin, body).into
    return _plan_or_apply(
        database, project, confirm, lambda db, stored: series.join(db, stored, series_id, into)
    )


@router.post(f"{_PROJECT}/prune")
def prune(
    project: ProjectName,
    _: Admin,
    database: Store,
    samples_days: Days = None,
    branches_days: Days = None,
    confirm: Confirm = False,
) -> Effects:
    """Delete samples older than so many days, and branches that have had no run for so many."""
    return _plan_or_apply(
        database,
        project,
        confirm,
        lambda db, stored: removal.prune(db, stored, samples_days, branches_days),
    )


@router.delete(_PROJECT)
def delete_project(
    project: ProjectName, _: Admin, database: Store, confirm: Confirm = False
) -> Effects:
    return _plan_or_apply(database, project, confirm, removal.delete_project)


@router.post(f"{_PROJECT}/reanalyse", status_code=204)
def reanalyse(project: ProjectName, _: Admin, database: Store) -> None:
    """Have the worker analyse everything again. Incidents keep their ids and their triage."""
    with database.write() as db:
        projects.reanalyse(db, project)


@router.get(f"{_PROJECT}/export", response_class=StreamingResponse)
def export_project(project: ProjectName, _: Admin, database: Store) -> StreamingResponse:
    """The whole project as JSON Lines, which `opwatch import` reads back."""
    # Through a file, so that a slow download does not hold a snapshot open.
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with database.read() as db:
        file.writelines(export.lines_of(db, projects.get(db, project)))
    return StreamingResponse(_contents(file), media_type="application/jsonl")


@router.get("/backup", response_class=StreamingResponse)
def back_up(_: ServerAdmin, database: Store) -> StreamingResponse:
    """The whole database as one SQLite file, which `opwatch db restore` reads back."""
    with tempfile.TemporaryDirectory(prefix="opwatch-") as folder:
        backups.back_up(database, path := Path(folder, "backup.db"))
        file = path.open("rb")
    return StreamingResponse(_contents(file), media_type="application/vnd.sqlite3")


def _plan_or_apply(database: Database, name: str, confirm: bool, planner: Planner) -> Effects:
    with database.write() if confirm else database.read() as db:
        plan = planner(db, (projects.revise if confirm else projects.get)(db, name))
        if confirm:
            plan.apply()
    return Effects(effects=plan.effects, applied=confirm)


def _contents(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(2**20):
            yield chunk
