"""Errors as pages, and the sign-in form that answers a missing token."""

import secrets
from urllib.parse import urlsplit

from fastapi import Request, Response

from opwatch.api import problems
from opwatch.pages import session
from opwatch.pages.drafts import Draft
from opwatch.pages.links import Links
from opwatch.pages.rendering import render

_FOR_PROGRAMS = ("api", "healthz", "metrics", "openapi.json")


def respond(request: Request, error: Exception) -> Response:
    """A page for people, and a problem document where a program asked."""
    links = Links(request)
    wants_data = request.query_params.get("format") in ("json", "csv")
    if wants_data or links.path.lstrip("/").partition("/")[0] in _FOR_PROGRAMS:
        return problems.respond(request, error)
    problem, headers = problems.describe(error)
    draft = Draft(getattr(request.state, "form", {}))
    form_page = links.here().rpartition("/")[0]
    is_signed_out = session.has_lapsed(request) or session.TOKEN_COOKIE not in request.cookies
    if draft.edits and problem.status in (401, 403) and is_signed_out:
        response = sign_in_form(request, form_page, "your sign-in has expired", 401, draft)
    elif draft.edits and (problem.status == 403 or problem.status >= 500):
        response = render(
            request,
            "unsaved.html",
            problem.status,
            back=form_page,
            draft=draft,
            reason=problem.detail,
        )
    elif problem.status == 401:
        back = links.here() if request.method == "GET" else ""
        response = sign_in_form(request, back, problem.detail, 401)
    else:
        response = render(request, "error.html", problem.status, problem=problem)
    response.headers.update(headers)
    return response


def sign_in_form(
    request: Request, back: str, reason: str = "", status: int = 200, draft: Draft | None = None
) -> Response:
    known = session.form_key(request)
    key = known or secrets.token_urlsafe(32)
    csrf = session.csrf_token(key)
    provider = urlsplit(request.app.state.settings.oidc_issuer).hostname
    response = render(
        request,
        "sign_in.html",
        status,
        back=back,
        reason=reason,
        csrf=csrf,
        draft=draft,
        provider=provider,
    )
    if not known:
        session.set_cookie(request, response, session.NONCE_COOKIE, key)
    return response
