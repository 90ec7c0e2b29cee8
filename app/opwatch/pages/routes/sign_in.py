"""Exchanging a token or a provider's word for a cookie, and giving it back."""

import base64
import hmac

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from opwatch.api.dependencies import Config, Store, look_up
from opwatch.errors import Forbidden, NotFound, Unauthenticated, Unavailable
from opwatch.pages.drafts import Draft
from opwatch.pages.errors import sign_in_form
from opwatch.pages.links import Links
from opwatch.pages.openid import Attempt, Provider
from opwatch.pages.rendering import render, see_other
from opwatch.pages.session import TOKEN_COOKIE, Form, Viewer, csrf_token, set_cookie
from opwatch.services.access import sessions

router = APIRouter()

_ATTEMPT_COOKIE = "opwatch_attempt"
_ATTEMPT_SECONDS = 600
# The attempt's cookie holds the address to go back to, and a browser keeps only 4,096 bytes.
_LONGEST_WAY_BACK = 2000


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
    if not draft.edits or not Links(request).is_own_page(back):
        return _go_back(request, back, secret)
    reason = "you are signed in again, so you can save it now"
    page = render(
        request, "unsaved.html", back=back, draft=draft, reason=reason, csrf=csrf_token(secret)
    )
    set_cookie(request, page, TOKEN_COOKIE, secret)
    return page


@router.get("/sign-in/provider")
async def go_to_provider(request: Request, back: str = "") -> Response:
    back = back if len(back) <= _LONGEST_WAY_BACK and Links(request).is_own_page(back) else ""
    try:
        address, attempt = await _provider(request).begin(_callback(request), back)
    except (Unauthenticated, Unavailable) as error:
        return sign_in_form(request, back, error.message, error.status)
    response = see_other(address)
    packed = base64.urlsafe_b64encode(attempt.model_dump_json().encode()).decode()
    set_cookie(request, response, _ATTEMPT_COOKIE, packed, _ATTEMPT_SECONDS)
    return response


@router.get("/sign-in/callback")
async def return_from_provider(
    request: Request, settings: Config, state: str = "", code: str = "", error: str = ""
) -> Response:
    provider, attempt = _provider(request), _attempt(request, state)
    if attempt is None:
        reason = "this sign-in took too long, or began in another browser: try again"
        return sign_in_form(request, "", reason, 401)
    try:
        if error or not code:
            raise Unauthenticated(f"the provider did not sign you in ({error or 'no code'})")
        claims = await provider.claims(_callback(request), code, attempt)
        person = sessions.person_of(claims, settings)
    except (Unauthenticated, Forbidden, Unavailable) as refusal:
        response = sign_in_form(request, attempt.back, refusal.message, refusal.status)
    else:

        def begin_session() -> str:
            with request.app.state.database.write() as db:
                return sessions.begin(db, person, settings)

        # The turn at the database is taken only now, so that a slow provider holds none.
        async with request.app.state.admission.connections.take():
            response = _go_back(request, attempt.back, await run_in_threadpool(begin_session))
    set_cookie(request, response, _ATTEMPT_COOKIE, "")
    return response


@router.post("/sign-out")
def sign_out(request: Request, form: Form, database: Store) -> Response:
    secret = request.cookies.get(TOKEN_COOKIE, "")
    if secret.startswith(sessions.PREFIX):
        with database.write() as db:
            sessions.end(db, secret)
    return _go_back(request, form.get("back", ""), "")


def _provider(request: Request) -> Provider:
    if not request.app.state.settings.oidc_issuer:
        raise NotFound("this server has no sign-in provider: OPWATCH_OIDC_ISSUER names one")
    provider: Provider = request.app.state.provider
    return provider


def _callback(request: Request) -> str:
    links = Links(request)
    return links.absolute(links.site("sign-in/callback"))


def _attempt(request: Request, state: str) -> Attempt | None:
    """The attempt that this browser began, if it has this state."""
    try:
        packed = base64.urlsafe_b64decode(request.cookies.get(_ATTEMPT_COOKIE, ""))
        attempt = Attempt.model_validate_json(packed)
    except ValueError:
        return None
    return attempt if hmac.compare_digest(attempt.state.encode(), state.encode()) else None


def _go_back(request: Request, back: str, secret: str) -> Response:
    response = see_other(back if Links(request).is_own_page(back) else Links(request).site())
    set_cookie(request, response, TOKEN_COOKIE, secret)
    return response
