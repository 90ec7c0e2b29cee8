"""Incidents and their triage."""

from typing import Annotated

from fastapi import APIRouter, Query

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import (
    Caller,
    Id,
    ProjectName,
    ReadableProject,
    Snapshot,
    Store,
    Writer,
)
from opwatch.api.paging import Cursor, Limit
from opwatch.services.access import projects
from opwatch.services.incidents import bulk, listing, mutes, search, triage
from opwatch.services.incidents.bulk import BulkTriage
from opwatch.services.incidents.mutes import NewMute
from opwatch.services.incidents.triage import Triage
from opwatch.services.notifications import events
from opwatch.store.incidents import IncidentFilter
from opwatch_agent.wire.answers import Cause, Incident, IncidentKind, IncidentPage, Page, State
from opwatch_agent.wire.triage import Mute, TriageReceipt, UndoReceipt

router = APIRouter(prefix="/projects/{project}/incidents", tags=["incidents"])

MostChanges = Annotated[
    int | None, Query(ge=0, lt=2**31, description="List only this many changes, the largest")
]


@router.get("")
def list_incidents(
    caller: Caller,
    project: ReadableProject,
    db: Snapshot,
    state: Annotated[list[State], Query(default_factory=list)],
    kind: Annotated[list[IncidentKind], Query(default_factory=list)],
    cause: Annotated[list[Cause], Query(default_factory=list)],
    needs_attention: bool | None = None,
    assignee: Annotated[str, Query(description="A name, `me` or `none`")] = "",
    q: Annotated[str, Query(description="Words of a case, device, commit, note or clue")] = "",
    limit: Limit = 100,
    cursor: Cursor = None,
    changes: MostChanges = None,
) -> IncidentPage:
    """The most recently opened first. `state`, `kind` and `cause` may repeat."""
    wanted = IncidentFilter(state, kind, cause, needs_attention)
    wanted = search.narrow(db, project, wanted, assignee, q, caller)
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
        events.announce_triage(db, locked)
        return listing.describe(db, locked, [incident], changes)[0]


@router.patch("", openapi_extra=takes(BulkTriage))
def triage_incidents(
    project: ProjectName, actor: Writer, body: Body, database: Store, changes: MostChanges = None
) -> TriageReceipt:
    """Make the same edit to all of these incidents, or to none."""
    edits = parse(BulkTriage, body)
    with database.write() as db:
        locked = projects.lock(db, project)
        applied = bulk.apply(db, locked, dict.fromkeys(edits.ids, edits), actor)
        events.announce_triage(db, locked)
        items = listing.describe(db, locked, applied.incidents, changes)
        return TriageReceipt(items=items, undo=applied.undo_id)


@router.post("/undo/{undo_id}")
def undo_triage(project: ProjectName, undo_id: Id, actor: Writer, database: Store) -> UndoReceipt:
    """Take back your own step, for the incidents that nobody has changed since."""
    with database.write() as db:
        return bulk.undo(db, projects.lock(db, project), undo_id, actor)


@router.post("/{incident_id}/mutes", status_code=201, openapi_extra=takes(NewMute))
def mute_cases(
    project: ProjectName, incident_id: Id, actor: Writer, body: Body, database: Store
) -> Page[Mute]:
    """On every device, they then open no incident and never fail the gate."""
    new = parse(NewMute, body)
    with database.write() as db:
        revised = projects.revise(db, project)
        return Page(items=mutes.add(db, revised, triage.get(db, revised, incident_id), new, actor))
