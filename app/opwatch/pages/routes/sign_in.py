"""Exchanging a token for a cookie, and giving it back."""

import re

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import look_up
from opwatch.errors import Unauthenticated
from opwatch.pages.drafts import Draft
from opwatch.pages.errors import sign_in_form
from opwatch.pages.links import Links
from opwatch.pages.rendering import render, see_other
from opwatch.pages.session import TOKEN_COOKIE, Form, Viewer, csrf_token, set_cookie

router = APIRouter()


@router.get("/sign-in")
async def ask_for_token(request: Request, _: Viewer, back: str = "") -> Response:
    return sign_in_form(request, back)


@router.post("/sign-in")
async def sign_in(request: Request, form: Form) -> Response:
    secret, back = form.get("token", "").strip(), form.get("back", "")
    draft = Draft.unpack(form.get("draft", ""))
    try:
        request.state.viewer = await look_up(request, secret)
    except Unauthenticated as error:
        return sign_in_form(request, back, error.message, 401, draft)
    if not draft.edits or not _is_own_page(request, back):
        return _go_back(request, back, secret)
    reason = "you are signed in again, so you can save it now"
    page = render(
        request, "unsaved.html", back=back, draft=draft, reason=reason, csrf=csrf_token(secret)
    )
    set_cookie(request, page, TOKEN_COOKIE, secret)
    return page


@router.post("/sign-out")
async def sign_out(request: Request, form: Form) -> Response:
    return _go_back(request, form.get("back", ""), "")


def _go_back(request: Request, back: str, secret: str) -> Response:
    response = see_other(back if _is_own_page(request, back) else Links(request).site())
    set_cookie(request, response, TOKEN_COOKIE, secret)
    return response


def _is_own_page(request: Request, address: str) -> bool:
    """Whether it is a project's page. No link may send anyone on to another site."""
    return bool(re.fullmatch(rf"{re.escape(Links(request).site())}p/[!-~]+", address))
