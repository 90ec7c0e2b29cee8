"""The picture across devices and releases: the report, scores, the matrix, curves and noise."""

from typing import Annotated, Literal, cast

from fastapi import APIRouter, Query, Response

from opwatch.api.csv_format import ALSO_CSV, Format, in_format
from opwatch.api.dependencies import ReadableProject, Snapshot
from opwatch.api.paging import LARGEST_PAGE, Cursor, Limit, page_of
from opwatch.services.overview import curves, matrix, noise, release_notes, report, rows, scores
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire.answers import Page
from opwatch_agent.wire.overview import Cell, Curve, Noise, ReleaseReport, Score

router = APIRouter(prefix="/projects/{project}", tags=["overview"])

Revision = Annotated[str, Query(min_length=1, description="A commit, a tag or a branch")]
Name = Annotated[str, Query(min_length=1)]


@router.get("/report", responses={200: {"content": {"text/csv": {}, "text/markdown": {}}}})
def read_report(
    project: ReadableProject,
    db: Snapshot,
    base: Revision,
    head: Revision,
    format: Literal["json", "csv", "markdown"] = "json",
) -> ReleaseReport:
    """What changed between two releases. Its CSV has the means."""
    answer = report.of(db, project, base, head)
    if format == "markdown":
        text = release_notes.markdown(answer, simulated=project.settings.simulated)
        return cast(ReleaseReport, Response(text, media_type="text/markdown"))
    if format == "csv":
        means = Page[rows.MeanRow](items=list(rows.of_report(answer)))
        return cast(ReleaseReport, in_format(means, rows.MeanRow, format))
    return answer


@router.get("/scores", responses=ALSO_CSV)
def list_scores(
    project: ReadableProject,
    db: Snapshot,
    device: str | None = None,
    suite: str | None = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> Page[Score]:
    """Each device's score at the default branch's commits, oldest first."""
    items = scores.of(db, project, device, suite or None)
    return in_format(page_of(items, limit, cursor), Score, format)


@router.get("/matrix", responses=ALSO_CSV)
def list_cells(
    project: ReadableProject,
    db: Snapshot,
    commit: str | None = None,
    suite: str | None = None,
    baseline: Annotated[
        str | None, Query(description="`backend:NAME`, `variant:NAME` or `device:NAME`")
    ] = None,
    device: str | None = None,
    backend: str | None = None,
    q: Annotated[str | None, Query(max_length=200, description="Words of the case")] = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> Page[Cell]:
    """Each series' newest result up to a commit, in the order of the cases' names."""
    selection = matrix.select(
        db,
        project,
        commit=commit,
        baseline=baseline,
        suite=suite,
        device=device,
        backend=backend,
        q=q,
    )
    return in_format(matrix.page(db, project, selection, limit, cursor or 0), Cell, format)


@router.get("/curves", responses=ALSO_CSV)
def list_curves(
    project: ReadableProject,
    db: Snapshot,
    name: Name,
    x: Annotated[str, Query(min_length=1, description="A numeric param")],
    commit: Annotated[list[str], Query(default_factory=list, description="It may repeat")],
    suite: str | None = None,
    device: str | None = None,
    backend: str | None = None,
    metric: str | None = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> Page[Curve]:
    """The cases of one name against a param. Its CSV has a row for each point."""
    wanted = SeriesFilter(
        device or None, backend or None, None, suite or None, name, metric or None
    )
    page = page_of(curves.of(db, project, wanted, x, commit), limit, cursor)
    if format == "json":
        return page
    flat = Page[rows.CurveRow](items=list(rows.of_curves(page.items)), next=page.next)
    return cast(Page[Curve], in_format(flat, rows.CurveRow, format))


@router.get("/noise", responses=ALSO_CSV)
def list_noise(
    project: ReadableProject,
    db: Snapshot,
    device: str | None = None,
    suite: str | None = None,
    limit: Limit = LARGEST_PAGE,
    cursor: Cursor = None,
    format: Format = "json",
) -> Page[Noise]:
    """The smallest slowdown that the gate would catch in each series, the largest first."""
    return in_format(page_of(noise.of(db, project, device, suite), limit, cursor), Noise, format)
