"""A case's timeline, and the small charts of many cases."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from opwatch.api.dependencies import Id, Snapshot
from opwatch.pages.data import Table
from opwatch.pages.figures import timeline as figures
from opwatch.pages.figures.timeline import Scale, Style
from opwatch.pages.rendering import HEADERS
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services.history import devices, splits
from opwatch.services.views import cases, timeline
from opwatch.services.views.cases import Standing
from opwatch.services.views.timeline_model import Dot, Focus, Timeline
from opwatch.store.browsing import CaseFilter
from opwatch_agent.wire import report
from opwatch_agent.wire.answers import Series

router = APIRouter(prefix="/p/{project}")

_CHARTS_ON_A_PAGE = 48
_COMMITS_IN_A_SMALL_CHART = 100

SeriesIds = Annotated[list[int], Query(default_factory=list)]
CommitCount = Annotated[int, Query(ge=0, le=1_000_000)]


class _Row(Dot):
    series: Series
    branch: str | None
    date: datetime | None
    subject: str | None
    absolute: float | None
    """The value in the series' unit, which `value` is not where the chart is relative."""


def _rows(view: Timeline, *, relative: bool) -> Iterator[_Row]:
    for trace in view.traces:
        divisor = trace.reference if relative else 1.0
        for dot in trace.points:
            commit = view.commits[dot.commit]
            value = dot.value / divisor if dot.value is not None and divisor else None
            yield _Row(
                **dict(dot, value=value),
                series=trace.series,
                branch=trace.branch,
                date=commit.at,
                subject=commit.subject,
                absolute=dot.value,
            )


@router.get("/cases/{case}")
def show_timeline(
    visit: Visit,
    db: Snapshot,
    case: Id,
    series: SeriesIds,
    last: CommitCount = 300,
    start: Annotated[str | None, Query(alias="from")] = None,
    end: Annotated[str | None, Query(alias="to")] = None,
    branch: str | None = None,
    values: Literal["absolute", "relative"] = "absolute",
    reference: str = "",
    scale: Scale = "auto",
    base: str | None = None,
    head: str | None = None,
) -> Response:
    """`last=0` is the whole history. `base` and `head` show what a comparison rests on."""
    focus = Focus(
        series=series,
        last=last or None,
        start=start,
        end=end,
        branch=branch,
        reference=reference.strip(),
        base=base,
        head=head,
        thinned=visit.is_page,
        with_rates=True,
    )
    view = timeline.of(db, visit.project, case, focus)
    # An old link may name only series that have gone. All are drawn then, so all are ticked.
    focus = replace(focus, series=[item.id for item in view.series if item.id in series])
    style = Style(values == "relative", scale)
    title = report.case(view.series[0]) + " relative" * style.relative
    return visit.answer(
        "timeline.html",
        view,
        Table(_Row, _rows(view, relative=style.relative), title),
        figure=visit.is_page and figures.figure(view, style, visit.styles, visit.links),
        relative=figures.shows_ratios(view, style),
        focus=focus,
        scale=scale,
        splits=splits.standing(db, visit.project, case_id=view.series[0].case),
    )


@router.get("/cases/{case}/figure")
def small_figure(visit: Visit, db: Snapshot, case: Id, series: SeriesIds) -> Response:
    """What a small chart fetches when it scrolls into view."""
    focus = Focus(series, _COMMITS_IN_A_SMALL_CHART, with_conditions=False)
    view = timeline.of(db, visit.project, case, focus)
    style = Style(relative=len(view.commits) > 2 and figures.are_far_apart(view), small=True)
    return JSONResponse(figures.figure(view, style, visit.styles, visit.links), headers=HEADERS)


@router.get("/trends")
def show_trends(
    visit: Visit,
    db: Snapshot,
    q: Annotated[str, Query(max_length=200)] = "",
    suite: str = "",
    backend: str = "",
    device: str = "",
    page: PageNumber = 1,
) -> Response:
    device_id = devices.get(db, visit.project, device).id if device else None
    wanted = CaseFilter(q, suite, backend, device_id)
    view = cases.trends(db, visit.project, wanted, page, visit.size(_CHARTS_ON_A_PAGE))
    return visit.answer("trends.html", view, Table(Standing, view.standings))
