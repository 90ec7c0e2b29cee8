"""Incidents, their triage and their bisection."""

from dataclasses import replace
from typing import Literal, get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from opwatch.api.dependencies import Id, ProjectName, Snapshot, Store
from opwatch.errors import Conflict, Invalid
from opwatch.pages import bug_report
from opwatch.pages.data import Table
from opwatch.pages.drafts import Draft
from opwatch.pages.figures import distribution, function_times, timeline
from opwatch.pages.links import Links
from opwatch.pages.rendering import HEADERS, see_other
from opwatch.pages.session import Form, Writer
from opwatch.pages.visits import PageNumber, ProjectVisit, Visit, open_visit
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.access.actors import Actor
from opwatch.services.history import devices
from opwatch.services.incidents import triage
from opwatch.services.views import headlines, incident
from opwatch.services.views.headlines import KINDS, Order
from opwatch.store.database import Database, Db
from opwatch.store.incidents import IncidentFilter
from opwatch_agent.wire.answers import Cause, Change, IncidentKind, State

router = APIRouter(prefix="/p/{project}/incidents")

_ON_A_PAGE = 25
_CHANGES_ON_A_PAGE = 50
_CHOICES = {"states": get_args(State), "kinds": KINDS, "causes": get_args(Cause)}
_STATES = {
    "unresolved": headlines.CURRENT,
    "attention": IncidentFilter(needs_attention=True),
    "unmeasured": headlines.UNMEASURED,
    "all": IncidentFilter(),
} | {state: IncidentFilter([state]) for state in get_args(State)}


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


@router.get("")
def list_incidents(
    visit: Visit,
    db: Snapshot,
    state: Literal["unresolved", "attention", "unmeasured", "all", State] = "unresolved",
    kind: Literal["", IncidentKind] = "",
    cause: Literal["", Cause] = "",
    device: str = "",
    order: Order = "severity",
    page: PageNumber = 1,
) -> Response:
    wanted = replace(_STATES[state], kinds=[kind] if kind else [], causes=[cause] if cause else [])
    view = headlines.listed(
        db,
        visit.project,
        wanted,
        page,
        visit.size(_ON_A_PAGE),
        device_id=devices.get(db, visit.project, device).id if device else None,
        order=order,
    )
    return visit.answer("incidents.html", view, Table(_Row, view.incidents), **_CHOICES)


@router.get("/{number}")
def show_incident(visit: Visit, db: Snapshot, number: Id) -> Response:
    return _page(visit, db, number, Draft({}))


def _page(visit: ProjectVisit, db: Db, number: int, draft: Draft, refusal: str = "") -> Response:
    view = incident.of(db, visit.project, number, visit.size(_CHANGES_ON_A_PAGE))
    chart = view.timeline
    style = timeline.Style(relative=chart is not None and len(chart.traces) > 1)
    return visit.answer(
        "incident.html",
        view,
        Table(Change, view.incident.changes),
        figure=chart and timeline.figure(chart, style, visit.styles, visit.links),
        relative=style.relative,
        distributions=[
            distribution.figure(samples, visit.styles) for samples in view.distributions
        ],
        function_times=function_times.figure(view.explanation, visit.styles),
        draft=draft,
        refusal=refusal,
        commands=bug_report.commands(view),
        report=bug_report.markdown(view, visit.links),
        **_CHOICES,
    )


@router.get("/{number}/report.md")
def show_report(visit: Visit, db: Snapshot, number: Id) -> Response:
    view = incident.of(db, visit.project, number, visit.size(_CHANGES_ON_A_PAGE))
    return PlainTextResponse(bug_report.markdown(view, visit.links), headers=HEADERS)


@router.post("/{number}/triage")
def triage_incident(
    request: Request, project: ProjectName, number: Id, actor: Writer, form: Form, database: Store
) -> Response:
    return _submit(request, database, project, number, actor, Draft(form), bisect=False)


@router.post("/{number}/bisection")
def start_bisection(
    request: Request, project: ProjectName, number: Id, actor: Writer, form: Form, database: Store
) -> Response:
    """Its button is part of the triage form, so what was typed there is saved too."""
    return _submit(request, database, project, number, actor, Draft(form), bisect=True)


@router.post("/{number}/explanation")
def ask_for_explanation(
    request: Request, project: ProjectName, number: Id, _: Writer, database: Store
) -> Response:
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        stored = triage.get(db, locked, number)
        jobs.ask_for_explanation(db, locked, stored)
    return see_other(f"{Links(request, locked).incident(stored.number)}#explanation")


def _submit(
    request: Request,
    database: Database,
    project: str,
    number: int,
    actor: Actor,
    draft: Draft,
    *,
    bisect: bool,
) -> Response:
    """A refusal gives the incident as it is now, with the draft still in its form."""
    try:
        with database.write() as db:
            locked = request.state.project = projects.lock(db, project)
            stored = triage.get(db, locked, number)
            if draft.edits:
                triage.apply(db, stored, draft.triage(), actor)
            if bisect:
                jobs.start_bisection(db, locked, number, actor.name)
    except (Conflict, Invalid) as refusal:
        # The page's own links must lead to the incident, not to the address of its form.
        request.scope["path"] = request.scope["path"].rpartition("/")[0]
        reason = refusal.message if isinstance(refusal, Conflict) else str(refusal)
        with database.read() as db:
            page = _page(open_visit(request, project, None, db), db, number, draft, reason)
        page.status_code = refusal.status
        return page
    return see_other(Links(request, locked).incident(stored.number))
