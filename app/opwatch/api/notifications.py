"""The destinations that a project's notifications go to. They are an admin's alone."""

from datetime import UTC, datetime

from fastapi import APIRouter

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import Admin, Config, Id, ProjectName, Snapshot, Store
from opwatch.api.paging import Cursor, Limit, page_of
from opwatch.services.access import projects
from opwatch.services.ingest import validation
from opwatch.services.notifications import destinations
from opwatch.services.notifications.destinations import (
    AddedDestination,
    Destination,
    NewDestination,
)
from opwatch.store import notifications
from opwatch_agent.wire.answers import Page

router = APIRouter(prefix="/projects/{project}/notifications", tags=["notifications"])


@router.get("")
def list_destinations(
    project: ProjectName, _: Admin, db: Snapshot, limit: Limit = 100, cursor: Cursor = None
) -> Page[Destination]:
    return page_of(destinations.of_project(db, projects.get(db, project)), limit, cursor)


@router.post("", status_code=201, openapi_extra=takes(NewDestination))
def add_destination(
    project: ProjectName, _: Admin, body: Body, settings: Config, database: Store
) -> AddedDestination:
    """It gets messages about what happens from now on."""
    new = parse(NewDestination, body)
    validation.check_name(project, settings, "project")
    with database.write() as db:
        return destinations.add(db, projects.revise_or_create(db, project), new)


@router.delete("/{address_id}", status_code=204)
def remove_destination(project: ProjectName, address_id: Id, _: Admin, database: Store) -> None:
    """What was waiting for it is dropped."""
    with database.write() as db:
        destination = destinations.get(db, projects.lock(db, project), address_id)
        notifications.remove_destination(db, destination.id)


@router.post("/{address_id}/test", status_code=202)
def queue_test(project: ProjectName, address_id: Id, _: Admin, database: Store) -> Destination:
    """Queue a test message. The list of addresses shows how it fared."""
    with database.write() as db:
        locked = projects.lock(db, project)
        destination = destinations.get(db, locked, address_id)
        message = destinations.test_message(locked).model_dump(mode="json")
        notifications.enqueue(db, destination.id, message, datetime.now(UTC))
        return destinations.describe(db, destination)
