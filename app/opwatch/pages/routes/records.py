"""A commit, a run and a device. A `name` in the query stands for one that no path can hold."""

from fastapi import APIRouter, Response

from opwatch.api.dependencies import Snapshot
from opwatch.api.paging import Cursor
from opwatch.pages.data import Table
from opwatch.pages.session import Viewer
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services.history import splits
from opwatch.services.history.runs import RunSummary
from opwatch.services.jobs import requestable
from opwatch.services.views import commit, lab, run

router = APIRouter(prefix="/p/{project}")

_RESULTS_ON_A_PAGE = 200


@router.get("/commits/{revision:path}")
def show_commit(
    visit: Visit, viewer: Viewer, db: Snapshot, revision: str, name: str = ""
) -> Response:
    view = commit.of(db, visit.project, name or revision, is_whole=not visit.is_page)
    lab_offer = requestable.of(db, visit.project, view.commit.sha, viewer)
    return visit.answer("commit.html", view, Table(RunSummary, view.runs), requestable=lab_offer)


@router.get("/runs/{run_id}")
def show_run(visit: Visit, db: Snapshot, run_id: str, page: PageNumber = 1) -> Response:
    view = run.of(db, visit.project, run_id, page, visit.size(_RESULTS_ON_A_PAGE))
    started = splits.standing(db, visit.project, public_run_ids=[run_id])
    return visit.answer("run.html", view, Table(run.Reading, view.readings), splits=started)


@router.get("/devices/{device:path}")
def show_device(
    visit: Visit, db: Snapshot, device: str, name: str = "", cursor: Cursor = None
) -> Response:
    view = lab.device(db, visit.project, name or device, cursor)
    return visit.answer("device.html", view, Table(lab.Epoch, view.epochs))
