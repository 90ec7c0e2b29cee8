"""The pages that look along the history: the release report, the scores, and noise."""

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse

from opwatch.api.dependencies import Snapshot
from opwatch.pages.data import Table
from opwatch.pages.figures import noise as noise_figures
from opwatch.pages.figures import report as report_figures
from opwatch.pages.figures import scores as score_figures
from opwatch.pages.rendering import HEADERS
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services.overview import noise, release_notes, report, rows
from opwatch.services.overview.noise import DeviceNoise
from opwatch.services.views import scores
from opwatch.services.views.paging import paging
from opwatch.store import browsing
from opwatch_agent.wire.answers import Answer
from opwatch_agent.wire.overview import Noise, ReleaseReport, Score

router = APIRouter(prefix="/p/{project}")

_SERIES_ON_A_PAGE = 100


class _NoReport(Answer):
    """The view of a project without runs, or of a commit that was mistyped."""


class _NoiseView(Answer):
    devices: list[DeviceNoise]
    items: list[Noise]


@router.get("/report")
def show_report(visit: Visit, db: Snapshot, base: str = "", head: str = "") -> Response:
    """By default it runs from the last tag to the default branch's head."""
    project, answer = visit.project, None
    with visit.keeping_the_form() as mistake:
        if offered := report.default_range(db, project, head.strip() or None):
            answer = report.of(db, project, base.strip() or offered[0], offered[1])
    context = _report_context(visit, answer) if answer and visit.is_page else {}
    return visit.answer(
        "report.html",
        answer or _NoReport(),
        Table(rows.MeanRow, rows.of_report(answer) if answer else []),
        has_report=answer is not None,
        tags=list(report.releases(db, project)),
        words=release_notes,
        **context,
        **mistake,
    )


def _report_context(visit: Visit, answer: ReleaseReport) -> dict[str, object]:
    return {
        "figure": report_figures.figure(answer.devices, visit.styles),
        "markdown": release_notes.markdown(answer, simulated=visit.project.settings.simulated),
    }


@router.get("/scores")
def show_scores(visit: Visit, db: Snapshot, device: str = "", suite: str = "") -> Response:
    view = scores.of(db, visit.project, device or None, suite or None)
    return visit.answer(
        "scores.html",
        view,
        Table(Score, view.items),
        figure=visit.is_page and score_figures.figure(view, visit.styles, visit.links, small=False),
        by_suite=scores.newest_by_suite(db, visit.project),
    )


@router.get("/scores/figure")
def small_scores(visit: Visit, db: Snapshot, suite: str = "") -> Response:
    """What the overview's charts fetch, so that the overview itself reads no results."""
    view = scores.of(db, visit.project, None, suite or None)
    figure = score_figures.figure(view, visit.styles, visit.links, small=True)
    return JSONResponse(figure, headers=HEADERS)


@router.get("/noise")
def show_noise(
    visit: Visit, db: Snapshot, device: str = "", suite: str = "", page: PageNumber = 1
) -> Response:
    items = noise.of(db, visit.project, device or None, suite or None)
    view = _NoiseView(devices=noise.by_device(items), items=items)
    return visit.answer(
        "noise.html",
        view,
        Table(Noise, items),
        figure=visit.is_page
        and noise_figures.figure(items, view.devices, visit.styles, visit.links),
        paging=paging(page, _SERIES_ON_A_PAGE, len(items)),
        suites=browsing.suites(db, visit.project.id),
        quiet=noise.QUIET,
    )
