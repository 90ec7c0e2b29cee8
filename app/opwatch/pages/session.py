"""Who is looking, and whether a form came from one of these pages.

The cookie holds a token, or the secret of a person's session, so revoking either signs them out.
Only pages read it: the API never does.
"""

import hmac
from typing import Annotated
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response

from opwatch.api.dependencies import ProjectName, look_up
from opwatch.errors import Forbidden, TooLarge, Unauthenticated
from opwatch.pages.links import Links
from opwatch.services.access import actors, sessions, tokens
from opwatch.services.access.actors import Actor

TOKEN_COOKIE = "opwatch_token"
# Stands in for the token as the key that protects the sign-in form.
NONCE_COOKIE = "opwatch_nonce"
_COOKIE_SECONDS = 30 * 24 * 3600
_LARGEST_FORM = 256 * 1024


def set_cookie(
    request: Request, response: Response, name: str, value: str, seconds: int = _COOKIE_SECONDS
) -> None:
    """An empty value removes it."""
    links = Links(request)
    response.set_cookie(
        name,
        value,
        max_age=seconds if value else 0,
        path=links.root or "/",
        secure=links.absolute("/").startswith("https:"),
        httponly=True,
        samesite="lax",
    )


def has_lapsed(request: Request) -> bool:
    """Whether the cookie's token was refused. The answer then removes the cookie."""
    return getattr(request.state, "lapsed", False)


def form_key(request: Request) -> str:
    """The cookie that the browser will send with the next form."""
    secret = "" if has_lapsed(request) else request.cookies.get(TOKEN_COOKIE)
    return secret or request.cookies.get(NONCE_COOKIE, "")


def csrf_token(key: str) -> str:
    """What a form must carry. Another site cannot read the cookie, and so cannot work it out."""
    return hmac.new(key.encode(), b"opwatch form", "sha256").hexdigest()


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise TooLarge(f"the form is larger than {_LARGEST_FORM:,} bytes: shorten its text")
    fields = dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
    key, given = form_key(request), fields.pop("csrf", "")
    # A neighbouring host can plant a cookie, but the browser still says where the form was.
    foreign = request.headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if not foreign:
        # Kept for the page of an error, which gives back what was typed.
        request.state.form = fields
    if foreign or not key or not hmac.compare_digest(given.encode(), csrf_token(key).encode()):
        raise Forbidden(
            "the form is stale or came from another site: reload its page and try again"
        )
    return fields


# The fields of a form that one of these pages sent. Every POST route asks for it.
Form = Annotated[dict[str, str], Depends(_form)]


async def _viewer(request: Request) -> Actor | None:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    secret = bearer if scheme.lower() == "bearer" else request.cookies.get(TOKEN_COOKIE)
    # Turning the provider off ends its sessions.
    is_session = request.app.state.settings.oidc_issuer and (secret or "").startswith(
        sessions.PREFIX
    )
    authenticate = sessions.authenticate if is_session else tokens.authenticate
    try:
        viewer = await look_up(request, secret, authenticate) if secret else None
    except Unauthenticated:
        viewer, request.state.lapsed = None, secret == request.cookies.get(TOKEN_COOKIE)
    request.state.viewer = viewer
    return viewer


Viewer = Annotated[Actor | None, Depends(_viewer)]


async def _reader(request: Request, viewer: Viewer) -> Actor | None:
    if not request.app.state.settings.private:
        return None
    if viewer is None:
        raise Unauthenticated("this server is private: sign in to read it")
    return viewer


# The actor whose scope limits what may be read, or None where reads are open.
Reader = Annotated[Actor | None, Depends(_reader)]


async def _writer(project: ProjectName, _: Form, viewer: Viewer) -> Actor:
    if viewer is None:
        raise Unauthenticated("this needs a sign-in that has the role 'write'")
    return actors.require(viewer, "write", project)


Writer = Annotated[Actor, Depends(_writer)]
