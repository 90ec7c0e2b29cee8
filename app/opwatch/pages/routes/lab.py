"""The lab: its devices, its agents and its queue."""

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import Id, ProjectName, Snapshot, Store
from opwatch.pages.data import Table
from opwatch.pages.links import Links
from opwatch.pages.rendering import see_other
from opwatch.pages.session import Form, Writer
from opwatch.pages.visits import Visit
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.views import lab
from opwatch_agent.wire.jobs import Job

router = APIRouter(prefix="/p/{project}")


@router.get("/lab")
def show_lab(visit: Visit, db: Snapshot) -> Response:
    view = lab.of(db, visit.project)
    return visit.answer("lab.html", view, Table(Job, [*view.queue, *view.finished]))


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
