"""The list of projects, a project's overview, and its badge."""

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import Snapshot
from opwatch.pages import phrases
from opwatch.pages.data import Format, Table, as_data
from opwatch.pages.rendering import HEADERS, render, templates
from opwatch.pages.session import Reader
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services.access.projects import visible_to
from opwatch.services.history import splits
from opwatch.services.views import overview, projects
from opwatch.services.views.cases import Standing
from opwatch.services.views.headlines import KINDS
from opwatch.services.views.projects import ProjectStatus
from opwatch_agent.wire.text import counted

router = APIRouter()

_CASES_IN_HEAT_MAP = 60


@router.get("/")
def list_projects(
    request: Request, reader: Reader, db: Snapshot, format: Format = "html"
) -> Response:
    view = projects.glances(db, visible_to(db, reader))
    if format != "html":
        return as_data(format, view, Table(ProjectStatus, view.items))
    return render(request, "projects.html", view=view, kinds=KINDS)


@router.get("/p/{project}")
def show_overview(visit: Visit, db: Snapshot, page: PageNumber = 1) -> Response:
    view = overview.of(db, visit.project, page, visit.size(_CASES_IN_HEAT_MAP))
    recent = [split for split in splits.standing(db, visit.project) if split.is_recent]
    return visit.answer("overview.html", view, Table(Standing, view.cases.standings), splits=recent)


@router.get("/p/{project}/badge.svg")
def show_badge(visit: Visit, db: Snapshot) -> Response:
    """It counts the most urgent kind of incident that needs attention."""
    [glance] = projects.glances(db, [visit.project]).items
    kind = next((kind for kind in KINDS if kind in glance.unresolved), None)
    if kind:
        noun = "unstable case" if kind == "unstable" else phrases.label(kind).lower()
        message = counted(glance.unresolved[kind], noun)
    elif not glance.last_run_at:
        message = "no runs"
    elif not glance.analysed:
        message = "not analysed yet"
    else:
        message = "no regressions" if glance.measured else "not measured"
    badge = templates.get_template("badge.svg").render(glance=glance, kind=kind, message=message)
    return Response(badge, media_type="image/svg+xml", headers=HEADERS)
