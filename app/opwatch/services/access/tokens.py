"""Creating tokens, and deciding what their bearers may do."""

import hashlib
import secrets
from typing import get_args

from opwatch.errors import Conflict, Forbidden, NotFound, Unauthenticated
from opwatch.store import tokens
from opwatch.store.database import Db
from opwatch.store.tokens import Role, Token

_ROLES = get_args(Role)


def _digest(secret: str) -> str:
    # A token has 256 random bits, so a fast hash without salt is as safe as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()


def create(db: Db, name: str, role: Role = "write", project: str | None = None) -> str:
    """Returns the token itself, which cannot be recovered afterwards."""
    if any(token.name == name and not token.revoked_at for token in tokens.every(db)):
        raise Conflict(f"a token named {name!r} exists: revoke it, or choose another name")
    secret = f"opw_{secrets.token_urlsafe(32)}"
    tokens.add(db, name, _digest(secret), role, project)
    return secret


def revoke(db: Db, name: str) -> None:
    if not tokens.revoke(db, name):
        raise NotFound(f"no live token is named {name!r}: `opwatch token list` shows them")


def authenticate(db: Db, secret: str) -> Token:
    token = tokens.find_live(db, _digest(secret))
    if token is None:
        raise Unauthenticated(
            "the token is unknown or revoked: `opwatch token create NAME` makes a new one"
        )
    return token


def covers(token: Token, project: str | None) -> bool:
    """Whether the token is good for this project or, given None, for the whole server."""
    return token.project in (None, project)


def require_role(token: Token | None, role: Role) -> Token:
    if token is None:
        raise Unauthenticated(
            f"this needs a token with the role {role!r}, sent as `Authorization: Bearer TOKEN`"
        )
    if _ROLES.index(token.role) < _ROLES.index(role):
        raise Forbidden(
            f"the token {token.name!r} has the role {token.role!r}: this needs {role!r}"
        )
    return token


def require(token: Token | None, role: Role, project: str | None) -> Token:
    token = require_role(token, role)
    if not covers(token, project):
        raise Forbidden(f"the token {token.name!r} is only for the project {token.project!r}")
    return token
