"""Exchanging a token for a cookie, and giving it back."""

import re

from fastapi import APIRouter, Request, Response

from opwatch.api.dependencies import look_up
from opwatch.errors import Unauthenticated
from opwatch.pages.errors import sign_in_form
from opwatch.pages.links import Links
from opwatch.pages.rendering import see_other
from opwatch.pages.session import TOKEN_COOKIE, Form, Viewer, set_cookie

router = APIRouter()


@router.get("/sign-in")
async def ask_for_token(request: Request, _: Viewer, back: str = "") -> Response:
    return sign_in_form(request, back)


@router.post("/sign-in")
async def sign_in(request: Request, form: Form) -> Response:
    secret, back = form.get("token", "").strip(), form.get("back", "")
    try:
        await look_up(request, secret)
    except Unauthenticated as error:
        return sign_in_form(request, back, error.message, 401)
    return _go_back(request, back, secret)


@router.post("/sign-out")
async def sign_out(request: Request, form: Form) -> Response:
    return _go_back(request, form.get("back", ""), "")


def _go_back(request: Request, back: str, secret: str) -> Response:
    """Only to a project's page, so that a link cannot send anyone on to another site."""
    home = Links(request).site()
    response = see_other(back if re.fullmatch(rf"{re.escape(home)}p/[!-~]+", back) else home)
    set_cookie(request, response, TOKEN_COOKIE, secret)
    return response
