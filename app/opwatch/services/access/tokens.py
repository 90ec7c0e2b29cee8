"""Creating tokens, and recognising their bearers."""

import hashlib
import secrets

from opwatch.errors import Conflict, NotFound, Unauthenticated
from opwatch.services.access.actors import Actor
from opwatch.store import tokens
from opwatch.store.database import Db
from opwatch.store.tokens import Role


def digest(secret: str) -> str:
    # A token has 256 random bits, so a fast hash without salt is as safe as a slow one.
    return hashlib.sha256(secret.encode()).hexdigest()


def create(db: Db, name: str, role: Role = "write", project: str | None = None) -> str:
    """Returns the token itself, which cannot be recovered afterwards."""
    if any(token.name == name and not token.revoked_at for token in tokens.every(db)):
        raise Conflict(f"a token named {name!r} exists: revoke it, or choose another name")
    secret = f"opw_{secrets.token_urlsafe(32)}"
    tokens.add(db, name, digest(secret), role, project)
    return secret


def revoke(db: Db, name: str) -> None:
    if not tokens.revoke(db, name):
        raise NotFound(f"no live token is named {name!r}: `opwatch token list` shows them")


def authenticate(db: Db, secret: str) -> Actor:
    token = tokens.find_live(db, digest(secret))
    if token is None:
        raise Unauthenticated(
            "the token is unknown or revoked: `opwatch token create NAME` makes a new one"
        )
    return Actor("token", token.name, token.role, token.project)
