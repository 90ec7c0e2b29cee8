"""One incident: its page, its triage, its bisection and muting its cases."""

from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import PlainTextResponse

from opwatch.api.dependencies import Id, ProjectName, Snapshot, Store
from opwatch.errors import Conflict, Invalid
from opwatch.pages import bug_report
from opwatch.pages.data import Table
from opwatch.pages.drafts import MUTE_DAYS, Draft
from opwatch.pages.figures import distribution, function_times, timeline
from opwatch.pages.links import Links
from opwatch.pages.list_filter import CHOICES, Listed, ListFilter
from opwatch.pages.rendering import HEADERS, see_other
from opwatch.pages.session import Form, Viewer, Writer
from opwatch.pages.visits import ProjectVisit, Visit, reopen_visit
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.access.actors import Actor
from opwatch.services.incidents import bulk, mutes, triage
from opwatch.services.notifications import events
from opwatch.services.policy import rules
from opwatch.services.views import inbox, incident
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Change

router = APIRouter(prefix="/p/{project}/incidents")

_CHANGES_ON_A_PAGE = 50


@router.get("/{number}")
def show_incident(
    visit: Visit, viewer: Viewer, db: Snapshot, number: Id, listed: Listed
) -> Response:
    """It takes the list's filter, within which it has a previous and a next."""
    return _page(visit, viewer, db, number, listed, Draft({}))


def _page(
    visit: ProjectVisit,
    viewer: Actor | None,
    db: Db,
    number: int,
    listed: ListFilter,
    draft: Draft,
    refusal: str = "",
) -> Response:
    project, stored = visit.project, triage.get(db, visit.project, number)
    view = incident.of(db, visit.project, number, visit.size(_CHANGES_ON_A_PAGE))
    draft.keep_note(view.incident.note)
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
        listed=listed,
        neighbours=_neighbours(db, project, stored, listed, viewer),
        owners=inbox.owners(db, project, viewer),
        last_step=inbox.last_step(db, project, viewer),
        mutes=[mute for mute in rules.of(project).mutes if mute.incident == stored.number],
        mute_days=list(MUTE_DAYS.items()),
        **CHOICES,
    )


@router.get("/{number}/report.md")
def show_report(visit: Visit, db: Snapshot, number: Id) -> Response:
    view = incident.of(db, visit.project, number, visit.size(_CHANGES_ON_A_PAGE))
    return PlainTextResponse(bug_report.markdown(view, visit.links), headers=HEADERS)


@dataclass(frozen=True)
class _TriageForm:
    """What each of the form's buttons sends."""

    request: Request
    project: ProjectName
    number: Id
    actor: Writer
    fields: Form
    listed: Listed
    database: Store


_Submitted = Annotated[_TriageForm, Depends()]


@router.post("/{number}/triage")
def triage_incident(form: _Submitted) -> Response:
    return _submit(form, "save")


@router.post("/{number}/bisection")
def start_bisection(form: _Submitted) -> Response:
    return _submit(form, "bisect")


@router.post("/{number}/mute")
def mute_cases(form: _Submitted) -> Response:
    return _submit(form, "mute")


@router.post("/{number}/explanation")
def ask_for_explanation(
    request: Request, project: ProjectName, number: Id, _: Writer, database: Store
) -> Response:
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        stored = triage.get(db, locked, number)
        jobs.ask_for_explanation(db, locked, stored)
    return see_other(f"{Links(request, locked).incident(stored.number)}#explanation")


def _submit(form: _TriageForm, action: Literal["save", "bisect", "mute"]) -> Response:
    """Every button is part of the triage form, so each saves what was typed there.

    A refusal gives the incident as it is now, with the draft still in its form.
    """
    request, number, actor, listed = form.request, form.number, form.actor, form.listed
    draft = Draft(form.fields)
    begin = projects.revise if action == "mute" else projects.lock
    try:
        with form.database.write() as db:
            locked = request.state.project = begin(db, form.project)
            stored = triage.get(db, locked, number)
            # It is found first, because the edit may move this incident in the list, or out of it.
            following = _neighbours(db, locked, stored, listed, actor).next
            if draft.edits:
                [stored] = bulk.apply(db, locked, {number: draft.triage()}, actor).incidents
            if action == "bisect":
                jobs.start_bisection(db, locked, number, actor.name)
            elif action == "mute":
                mutes.add(db, locked, stored, draft.mute(), actor)
            else:
                events.announce_triage(db, locked)
    except (Conflict, Invalid) as refusal:
        with form.database.read() as db:
            visit = reopen_visit(request, form.project, db)
            page = _page(visit, actor, db, number, listed, draft, refusal.reason)
        page.status_code = refusal.status
        return page
    goes_on = action == "save" and "go_on" in form.fields
    shown = following if goes_on and following else stored.number
    return see_other(Links(request, locked).incident(shown, **listed.query))


def _neighbours(
    db: Db, project: Project, stored: StoredIncident, listed: ListFilter, viewer: Actor | None
) -> inbox.Neighbours:
    return inbox.neighbours(
        db, project, stored, listed.incidents(db, project, viewer), listed.order
    )
