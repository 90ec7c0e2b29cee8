"""The lab: its devices, its agents and its queue."""

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import Id, ProjectName, Snapshot, Store
from opwatch.errors import Conflict
from opwatch.pages.data import Table
from opwatch.pages.links import Links
from opwatch.pages.rendering import see_other
from opwatch.pages.session import Form, Writer
from opwatch.pages.visits import Visit
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.jobs import requestable
from opwatch.services.views import lab
from opwatch_agent.wire.jobs import CommitRequest, Job

router = APIRouter(prefix="/p/{project}")


@router.get("/lab")
def show_lab(visit: Visit, db: Snapshot) -> Response:
    view = lab.of(db, visit.project)
    return visit.answer("lab.html", view, Table(Job, [*view.queue, *view.finished]))


@router.post("/requests")
def request_commit(
    request: Request, project: ProjectName, actor: Writer, form: Form, database: Store
) -> Response:
    """From a commit's page, or from a doubtful row of a comparison."""
    device = form.get("device")
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        offer = requestable.of(db, locked, form.get("commit", ""), actor)
        if offer.obstacle:
            raise Conflict(f"the lab cannot measure this commit: {offer.obstacle}")
        if device and device not in offer.devices + offer.under_way:
            raise Conflict(f"no agent would measure this commit on {device!r}")
        # A second click, or a page from before someone else's, must not double the work.
        if wanted := [name for name in offer.devices if not device or name == device]:
            asked = CommitRequest(commit=offer.commit, branch=offer.branch, devices=wanted)
            jobs.request(db, locked, asked, actor)
    links = Links(request, locked)
    if form.get("back") == "compare":
        return see_other(links.page("compare", base=form.get("base"), head=offer.commit))
    return see_other(links.commit(offer.commit))


@router.post("/jobs/{job_id}/cancel")
def cancel_job(
    request: Request, project: ProjectName, job_id: Id, actor: Writer, form: Form, database: Store
) -> Response:
    with database.write() as db:
        locked = request.state.project = projects.lock(db, project)
        job = jobs.cancel(db, locked, job_id, actor.name)
    links = Links(request, locked)
    if job.incident and form.get("back") == "incident":
        return see_other(links.incident(job.incident))
    return see_other(links.page("lab"))
