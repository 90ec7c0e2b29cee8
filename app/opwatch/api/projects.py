"""Projects, their commit graphs and their devices."""

from datetime import datetime

from fastapi import APIRouter

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import (
    Config,
    ProjectName,
    ReadableProject,
    Reader,
    Snapshot,
    Store,
    Writer,
)
from opwatch.api.paging import LARGEST_PAGE, Cursor, Limit, page_of
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.ingest import graphs
from opwatch.store import devices
from opwatch.store.projects import ProjectSettings
from opwatch_agent.wire import CommitGraph
from opwatch_agent.wire.answers import Answer, GraphReceipt, Page

router = APIRouter(prefix="/projects", tags=["projects"])


class ProjectSummary(Answer):
    name: str
    settings: ProjectSettings


class ProjectDetail(ProjectSummary):
    default_branch: str
    head: str | None


class DeviceSummary(Answer):
    name: str
    description: dict[str, str]
    last_contact_at: datetime
    retired: bool


@router.get("")
def list_projects(
    reader: Reader, db: Snapshot, limit: Limit = LARGEST_PAGE, cursor: Cursor = None
) -> Page[ProjectSummary]:
    visible = projects.visible_to(db, reader)
    return page_of(
        [ProjectSummary(name=p.name, settings=p.settings) for p in visible], limit, cursor
    )


@router.get("/{project}")
def read_project(project: ReadableProject, db: Snapshot) -> ProjectDetail:
    known = history.of(db, project)
    return ProjectDetail(
        name=project.name,
        settings=project.settings,
        default_branch=known.default_branch,
        head=known.trunk.sha(-1) if known.trunk.commits else None,
    )


@router.post("/{project}/commits", openapi_extra=takes(CommitGraph))
def upload_commits(
    project: ProjectName, _: Writer, body: Body, settings: Config, database: Store
) -> GraphReceipt:
    """Store commits, with or without results, and set branches' heads."""
    graph = parse(CommitGraph, body)
    with database.write() as db:
        return graphs.store(db, project, graph, settings)


@router.get("/{project}/devices")
def list_devices(
    project: ReadableProject, db: Snapshot, limit: Limit = LARGEST_PAGE, cursor: Cursor = None
) -> Page[DeviceSummary]:
    stored = devices.of_project(db, project.id).values()
    items = [DeviceSummary.model_validate(device, from_attributes=True) for device in stored]
    return page_of(items, limit, cursor)
