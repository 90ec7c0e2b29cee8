"""Incidents and their triage."""

from typing import Annotated

from fastapi import APIRouter, Query

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import Id, ProjectName, ReadableProject, Snapshot, Store, Writer
from opwatch.api.paging import Cursor, Limit
from opwatch.services.access import projects
from opwatch.services.incidents import listing, triage
from opwatch.services.incidents.triage import Triage
from opwatch.store.incidents import IncidentFilter
from opwatch_agent.wire.answers import Cause, Incident, IncidentKind, IncidentPage, State

router = APIRouter(prefix="/projects/{project}/incidents", tags=["incidents"])

MostChanges = Annotated[
    int | None, Query(ge=0, lt=2**31, description="List only this many changes, the largest")
]


@router.get("")
def list_incidents(
    project: ReadableProject,
    db: Snapshot,
    state: Annotated[list[State], Query(default_factory=list)],
    kind: Annotated[list[IncidentKind], Query(default_factory=list)],
    cause: Annotated[list[Cause], Query(default_factory=list)],
    needs_attention: bool | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
    changes: MostChanges = None,
) -> IncidentPage:
    """The most recently opened first. `state`, `kind` and `cause` may repeat."""
    wanted = IncidentFilter(state, kind, cause, needs_attention)
    return listing.page(db, project, wanted, limit, cursor, changes)


@router.get("/{incident_id}")
def read_incident(
    project: ReadableProject, incident_id: Id, db: Snapshot, changes: MostChanges = None
) -> Incident:
    """An incident, or the one that it was merged into."""
    return listing.describe(db, project, [triage.get(db, project, incident_id)], changes)[0]


@router.patch("/{incident_id}", openapi_extra=takes(Triage))
def triage_incident(
    project: ProjectName,
    incident_id: Id,
    actor: Writer,
    body: Body,
    database: Store,
    changes: MostChanges = None,
) -> Incident:
    edits = parse(Triage, body)
    with database.write() as db:
        locked = projects.lock(db, project)
        incident = triage.apply(db, triage.get(db, locked, incident_id), edits, actor)
        return listing.describe(db, locked, [incident], changes)[0]
