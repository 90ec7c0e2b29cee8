"""A project's policy, and the cases that were muted from their incidents."""

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import ProjectName, Snapshot, Store
from opwatch.pages.data import Table
from opwatch.pages.links import Links
from opwatch.pages.rendering import see_other
from opwatch.pages.session import Form, Writer
from opwatch.pages.visits import Visit
from opwatch.services.access import projects
from opwatch.services.incidents import mutes
from opwatch.services.policy import editing, rules
from opwatch.services.policy.editing import RuleReview

router = APIRouter(prefix="/p/{project}")


@router.get("/policy")
def show_policy(visit: Visit, db: Snapshot) -> Response:
    view = editing.review(db, visit.project)
    return visit.answer(
        "policy.html", view, Table(RuleReview, view.rules), mutes=rules.of(visit.project).mutes
    )


@router.post("/mutes/{mute_id}/end")
def end_mute(
    request: Request, project: ProjectName, mute_id: str, actor: Writer, form: Form, database: Store
) -> Response:
    with database.write() as db:
        revised = request.state.project = projects.revise(db, project)
        mutes.remove(db, revised, mute_id, actor)
    links, back = Links(request, revised), form.get("back", "")
    return see_other(back if links.is_own_page(back) else links.page("policy"))
