"""Incidents, their triage and their bisection."""

from typing import Literal, get_args

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, ValidationError

from opwatch.api.dependencies import Id, ProjectName, Snapshot, Store
from opwatch.errors import Invalid
from opwatch.pages import bug_report
from opwatch.pages.data import Table
from opwatch.pages.figures import distribution, timeline
from opwatch.pages.links import Links
from opwatch.pages.rendering import HEADERS, see_other
from opwatch.pages.session import Form, Writer
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.history import devices
from opwatch.services.incidents import triage
from opwatch.services.incidents.triage import UNRESOLVED, Triage
from opwatch.services.views import headlines, incident
from opwatch.services.views.headlines import KINDS, Order
from opwatch.store.incidents import IncidentFilter
from opwatch_agent.wire.answers import Cause, Change, IncidentKind, State

router = APIRouter(prefix="/p/{project}/incidents")

_ON_A_PAGE = 25
_CHOICES = {"states": get_args(State), "kinds": KINDS, "causes": get_args(Cause)}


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


@router.get("")
def list_incidents(
    visit: Visit,
    db: Snapshot,
    state: Literal["unresolved", "all", State] = "unresolved",
    kind: Literal["", IncidentKind] = "",
    cause: Literal["", Cause] = "",
    device: str = "",
    order: Order = "severity",
    page: PageNumber = 1,
) -> Response:
    states = UNRESOLVED if state == "unresolved" else () if state == "all" else (state,)
    view = headlines.listed(
        db,
        visit.project,
        IncidentFilter(states, [kind] if kind else [], [cause] if cause else []),
        page,
        visit.size(_ON_A_PAGE),
        device_id=devices.get(db, visit.project, device).id if device else None,
        order=order,
    )
    return visit.answer("incidents.html", view, Table(_Row, view.incidents), **_CHOICES)


@router.get("/{number}")
def show_incident(visit: Visit, db: Snapshot, number: Id) -> Response:
    view = incident.of(db, visit.project, number)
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
        commands=bug_report.commands(view),
        report=bug_report.markdown(view, visit.links),
        **_CHOICES,
    )


@router.get("/{number}/report.md")
def show_report(visit: Visit, db: Snapshot, number: Id) -> Response:
    view = incident.of(db, visit.project, number)
    return PlainTextResponse(bug_report.markdown(view, visit.links), headers=HEADERS)


@router.post("/{number}/triage")
def triage_incident(
    request: Request, project: ProjectName, number: Id, actor: Writer, form: Form, database: Store
) -> Response:
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        stored, said = triage.get(db, locked, number), _edits(form)
        if said.edits:
            triage.apply(db, stored, said, actor.name)
    return see_other(Links(request, locked).incident(stored.number))


@router.post("/{number}/bisection")
def start_bisection(
    request: Request, project: ProjectName, number: Id, actor: Writer, database: Store
) -> Response:
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        jobs.start_bisection(db, locked, number, actor.name)
    return see_other(Links(request, locked).incident(number))


def _edits(form: dict[str, str]) -> Triage:
    """Only the fields that differ from what the form was shown with.

    Saving a note then neither pins the cause that analysis found nor undoes someone else's edit.
    """
    fields = {name: value.replace("\r\n", "\n").strip() for name, value in form.items()}
    edited = {
        name: fields[name]
        for name in Triage.model_fields
        if name in fields and fields[name] != fields.get(f"shown_{name}")
    }
    try:
        return Triage.model_validate(edited)
    except ValidationError as error:
        [first, *_] = error.errors()
        field = str(first["loc"][0])
        hint = "must be an address that starts with http:// or https://"
        raise Invalid(
            hint if first["type"] == "string_pattern_mismatch" else first["msg"], field
        ) from None
