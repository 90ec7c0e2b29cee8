"""The list of incidents, triage of those that are selected in it, and undo."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from opwatch.api.dependencies import Id, ProjectName, Snapshot, Store
from opwatch.errors import Conflict, Invalid
from opwatch.pages.data import Table
from opwatch.pages.drafts import Draft, pack_selection
from opwatch.pages.links import Links
from opwatch.pages.list_filter import CHOICES, Listed, ListFilter
from opwatch.pages.rendering import see_other
from opwatch.pages.session import Form, Viewer, Writer
from opwatch.pages.visits import PageNumber, ProjectVisit, Visit, reopen_visit
from opwatch.services.access import projects
from opwatch.services.access.actors import Actor
from opwatch.services.incidents import bulk, triage
from opwatch.services.incidents.bulk import IncidentNumber
from opwatch.services.notifications import events
from opwatch.services.views import headlines, inbox
from opwatch.store.database import Db
from opwatch_agent.wire.answers import Cause, IncidentKind, State

router = APIRouter(prefix="/p/{project}/incidents")

_ON_A_PAGE = 50
_MOST_KEPT_NAMED = 200


class _Row(BaseModel):
    id: int
    kind: IncidentKind
    cause: Cause
    state: State
    confirmed: bool
    severity: float
    summary: str
    last_good: str | None
    first_bad: str
    devices: list[str]
    note: str | None
    link: str | None
    needs_attention: bool | None
    assignee: str | None


@router.get("")
def list_incidents(
    visit: Visit,
    viewer: Viewer,
    db: Snapshot,
    listed: Listed,
    kept: Annotated[list[IncidentNumber], Query(default_factory=list)],
    page: PageNumber = 1,
) -> Response:
    """`kept` names the incidents that an undo has just left alone."""
    return _page(visit, viewer, db, listed, page, Draft({}), kept=kept)


def _page(
    visit: ProjectVisit,
    viewer: Actor | None,
    db: Db,
    listed: ListFilter,
    page: int,
    draft: Draft,
    refusal: str = "",
    kept: Sequence[int] = (),
) -> Response:
    project = visit.project
    matching = listed.incidents(db, project, viewer)
    view = headlines.page_of(db, project, matching, page, visit.size(_ON_A_PAGE), listed.order)
    may_select = visit.is_page and viewer and viewer.may("write", project.name)
    seen = inbox.seen(db, matching) if may_select else {}
    return visit.answer(
        "incidents.html",
        view,
        Table(_Row, view.incidents),
        listed=listed,
        improvements=sum(incident.kind == "improvement" for incident in matching),
        selections={
            row.id: pack_selection({row.id: seen[row.id]}) for row in view.incidents if seen
        },
        all_matching=pack_selection(seen) if len(seen) <= bulk.MOST_AT_ONCE else None,
        owners=inbox.owners(db, project, viewer),
        last_step=inbox.last_step(db, project, viewer),
        kept=kept,
        draft=draft,
        refusal=refusal,
        **CHOICES,
    )


@router.post("/triage")
def triage_selected(
    request: Request,
    project: ProjectName,
    actor: Writer,
    form: Form,
    listed: Listed,
    database: Store,
    page: PageNumber = 1,
) -> Response:
    """A note goes below the one that an incident has, so that nobody's is lost."""
    draft = Draft(form)
    try:
        with database.write() as db:
            locked = request.state.project = projects.lock(db, project)
            wanted = {
                number: triage.adding_note(db, triage.get(db, locked, number), edit)
                for number, edit in draft.triage_of_selected().items()
            }
            bulk.apply(db, locked, wanted, actor)
            events.announce_triage(db, locked)
    except (Conflict, Invalid) as refusal:
        with database.read() as db:
            visit = reopen_visit(request, project, db)
            response = _page(visit, actor, db, listed, page, draft, refusal.reason)
        response.status_code = refusal.status
        return response
    query = listed.query | ({"page": str(page)} if page > 1 else {})
    return see_other(Links(request, locked).page("incidents", **query))


@router.post("/undo/{undo_id}")
def undo_triage(
    request: Request,
    project: ProjectName,
    undo_id: Id,
    actor: Writer,
    listed: Listed,
    database: Store,
    to_incident: Annotated[bool, Query(alias="open")] = False,
) -> Response:
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        receipt = bulk.undo(db, locked, undo_id, actor)
    links = Links(request, locked)
    if to_incident and len(receipt.restored) == 1 and not receipt.kept:
        return see_other(links.incident(receipt.restored[0], **listed.query))
    return see_other(links.page("incidents", **listed.query, kept=receipt.kept[:_MOST_KEPT_NAMED]))
