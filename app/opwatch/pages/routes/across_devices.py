"""The pages that look across devices at one commit: the matrix and curves."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from opwatch.api.dependencies import Snapshot
from opwatch.pages.data import Table
from opwatch.pages.figures import curves as curve_figures
from opwatch.pages.figures import matrix as matrix_figures
from opwatch.pages.figures.parts import Part
from opwatch.pages.visits import PageNumber, ProjectVisit, Visit
from opwatch.services.overview import curves, matrix, report, rows
from opwatch.services.views import curves as curve_views
from opwatch.services.views import matrix as matrix_views
from opwatch.services.views.curves import Choice, CurvesView
from opwatch.services.views.matrix import MatrixView
from opwatch.services.views.paging import paging
from opwatch.store import browsing
from opwatch_agent.wire.overview import Cell

router = APIRouter(prefix="/p/{project}")

_CASES_ON_A_PAGE = 50
# With many devices a page has fewer cases, down to the least, so that it stays quick to draw.
_CELLS_ON_A_PAGE, _LEAST_CASES = 1200, 20

Texts = Annotated[list[str], Query(default_factory=list)]


@router.get("/matrix")
def show_matrix(
    visit: Visit,
    db: Snapshot,
    show: str = "",
    baseline: str = "",
    commit: str = "",
    q: Annotated[str, Query(max_length=200)] = "",
    suite: str = "",
    device: str = "",
    backend: str = "",
    order: Literal["name", "change"] = "name",
    page: PageNumber = 1,
) -> Response:
    """`show` is `value`, `peak` or a baseline. `baseline` is taken too, as the API has it."""
    project, show = visit.project, show or baseline or "value"
    fitting = _CELLS_ON_A_PAGE // (1 if device else max(len(visit.styles.names), 1))
    view = MatrixView(
        commit=None, columns=[], rows=[], summarised=0, stale=set(), paging=paging(1, None, 0)
    )
    with visit.keeping_the_form() as mistake:
        selection = matrix.select(
            db,
            project,
            commit=commit.strip(),
            baseline=None if show in ("value", "peak") else show,
            suite=suite,
            device=device,
            backend=backend,
            q=q,
        )
        view = matrix_views.of(
            db,
            project,
            selection,
            page,
            visit.size(min(max(fitting, _LEAST_CASES), _CASES_ON_A_PAGE)),
            by_name=order == "name",
            with_rates=show == "peak" or not visit.is_page,
        )
    return visit.answer(
        "matrix.html",
        view,
        Table(Cell, view.cells),
        show=show,
        figure=_matrix_figure(visit, view, show) if visit.is_page and view.columns else None,
        statuses=matrix_figures.STATUSES,
        baselines=matrix_views.baselines(db, project),
        suites=browsing.suites(db, project.id),
        backends=browsing.backends(db, project.id),
        tags=list(report.releases(db, project)),
        **mistake,
    )


def _matrix_figure(visit: ProjectVisit, view: MatrixView, show: str) -> Part | None:
    if show == "value":
        return matrix_figures.coverage(view.columns)
    draw = matrix_figures.peak_shares if show == "peak" else matrix_figures.speedups
    return draw(view.columns, visit.styles, visit.links)


@router.get("/curves")
def show_curves(
    visit: Visit,
    db: Snapshot,
    commit: Texts,
    where: Texts,
    name: str = "",
    suite: str = "",
    x: str = "",
    y: curve_figures.Quantity = "value",
    baseline: str = "",
    device: str = "",
    backend: str = "",
    metric: str = "",
) -> Response:
    project, commits = visit.project, [revision.strip() for revision in commit]
    sweeps = curves.sweeps(db, project)
    sweep = curve_views.choose(sweeps, name, suite)
    view = CurvesView(sweep=sweep)
    with visit.keeping_the_form() as mistake:
        if sweep:
            choice = Choice(x, commits, baseline, device, backend, metric, where)
            view = curve_views.of(db, project, sweep, choice)
    drawn = curve_figures.styled(view, visit.styles)
    rated = [
        quantity
        for quantity in ("bandwidth", "compute")
        if any(getattr(point, quantity) for line in view.lines for point in line.points)
    ]
    y = y if y in rated else "value"
    return visit.answer(
        "curves.html",
        view,
        Table(rows.CurveRow, rows.of_curves(view.lines), sweep.name if sweep else ""),
        sweeps=sweeps,
        drawn=drawn,
        y=y,
        rated=rated,
        unit_of=curve_figures.unit_of,
        figure=curve_figures.figure(drawn, view.x, y, visit.styles, visit.links),
        speedups=curve_figures.speedups(drawn, view.x, visit.styles, visit.links),
        commits=commits,
        tags=list(report.releases(db, project)),
        earlier=report.earlier_releases(db, project, None),
        **mistake,
    )
