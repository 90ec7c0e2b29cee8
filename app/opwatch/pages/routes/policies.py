"""A project's policy."""

from fastapi import APIRouter, Response

from opwatch.api.dependencies import Snapshot
from opwatch.pages.data import Table
from opwatch.pages.visits import Visit
from opwatch.services.policy import editing
from opwatch.services.policy.editing import RuleReview

router = APIRouter(prefix="/p/{project}")


@router.get("/policy")
def show_policy(visit: Visit, db: Snapshot) -> Response:
    view = editing.review(db, visit.project)
    return visit.answer("policy.html", view, Table(RuleReview, view.rules))
