"""Comparing two commits, and comparing two devices."""

from fastapi import APIRouter, Response

from opwatch.api.dependencies import Snapshot
from opwatch.pages.data import Table
from opwatch.pages.figures import roofline
from opwatch.pages.session import Viewer
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services.jobs import requestable
from opwatch.services.overview import report
from opwatch.services.views import comparison, device_comparison
from opwatch.services.views.device_comparison import DeviceComparison
from opwatch.services.views.paging import paging
from opwatch_agent.wire.answers import DevicePair, Difference
from opwatch_agent.wire.report import Report

router = APIRouter(prefix="/p/{project}")

_ROWS_ON_A_PAGE = 200


@router.get("/compare")
def compare_commits(
    visit: Visit, viewer: Viewer, db: Snapshot, base: str = "", head: str = "", page: PageNumber = 1
) -> Response:
    view = comparison.Comparison()
    with visit.keeping_the_form() as mistake:
        view = comparison.of(
            db,
            visit.project,
            base.strip() or None,
            head.strip() or None,
            page,
            visit.size(_ROWS_ON_A_PAGE),
        )
    lab_offer = None
    unbelievable = sum(row.doubtful and row.implausible for row in view.rows)
    if view.head and view.doubtful > unbelievable:
        lab_offer = requestable.of(db, visit.project, view.head.sha, viewer)
    return visit.answer(
        "compare.html",
        view,
        Table(Difference, view.rows),
        tally=Report("", view.rows, counts=view.counts).tally,
        rows=view.rows,
        folded=view.folded,
        requestable=lab_offer,
        failed_gate=visit.is_page and comparison.failed_gate(db, visit.project, view, base.strip()),
        tags=list(report.releases(db, visit.project)),
        paging=view.paging,
        **mistake,
    )


@router.get("/compare-devices")
def compare_devices(
    visit: Visit, db: Snapshot, a: str = "", b: str = "", commit: str = "", page: PageNumber = 1
) -> Response:
    a = a or next((name for name in visit.styles.names if name != b), "")
    b = b or next((name for name in visit.styles.names if name != a), "")
    view = DeviceComparison(a=a, b=b) if a and b else DeviceComparison()
    with visit.keeping_the_form() as mistake:
        if a and b:
            view = device_comparison.of(db, visit.project, a, b, commit.strip() or None)
    return visit.answer(
        "compare_devices.html",
        view,
        Table(DevicePair, view.pairs),
        tags=list(report.releases(db, visit.project)),
        figure=roofline.figure(view.rooflines, visit.styles),
        paging=paging(page, _ROWS_ON_A_PAGE, len(view.pairs)),
        **mistake,
    )
