"""The histories that seem to have split, and the form that joins them."""

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import ProjectName, Snapshot, Store
from opwatch.errors import Conflict, Invalid
from opwatch.pages.data import Table
from opwatch.pages.links import Links
from opwatch.pages.rendering import see_other
from opwatch.pages.session import Form, Viewer, Writer
from opwatch.pages.visits import PageNumber, Visit
from opwatch.services.access import actors, projects
from opwatch.services.admin import series
from opwatch.services.history import splits
from opwatch.services.history.splits import Split, Splits
from opwatch.services.views.paging import paging

router = APIRouter(prefix="/p/{project}")

_SPLITS_ON_A_PAGE = 100


@router.get("/splits")
def list_splits(visit: Visit, viewer: Viewer, db: Snapshot, page: PageNumber = 1) -> Response:
    listed = splits.standing(db, visit.project)[::-1]
    part = paging(page, visit.size(_SPLITS_ON_A_PAGE), len(listed))
    view = Splits(items=list(part.of(listed)))
    may_join = bool(viewer and viewer.may("admin", visit.project.name))
    return visit.answer(
        "splits.html", view, Table(Split, view.items), paging=part, may_join=may_join
    )


@router.post("/splits")
def join_splits(
    request: Request, project: ProjectName, actor: Writer, form: Form, database: Store
) -> Response:
    """The form has a field "OLD-NEW" for each pair of series that was ticked."""
    actors.require(actor, "admin", project)
    with database.write() as db:
        locked = request.state.project = projects.revise(db, project)
        if not form:
            raise Invalid("tick the series that are one benchmark")
        pairs = {f"{split.old.id}-{split.new.id}": split for split in splits.standing(db, locked)}
        if form.keys() - pairs.keys():
            raise Conflict("some of these series are no longer split: reload the page")
        for split in map(pairs.__getitem__, form):
            series.join(db, locked, split.old.id, split.new.id).apply()
    return see_other(Links(request, locked).page("splits"))
