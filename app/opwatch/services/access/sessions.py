"""Who a provider's claims say a person is, and their sessions, which every replica can read."""

import secrets
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, get_args

from opwatch.errors import Forbidden, NotFound, Unauthenticated
from opwatch.services.access.actors import Actor
from opwatch.services.access.tokens import digest
from opwatch.settings import Settings
from opwatch.store import sessions
from opwatch.store.database import Db
from opwatch.store.tokens import Role

# It tells a session's secret from a token.
PREFIX = "ops_"


def person_of(claims: Mapping[str, Any], settings: Settings) -> Actor:
    """The person, with the highest role that the settings give them. One with none is refused."""
    email = str(claims.get("email") or "").lower()
    # Some providers send the flag as text, and some do not send it at all.
    verified = str(claims.get("email_verified")).lower()
    if email and verified == "false":
        raise Forbidden(f"the provider has not verified the e-mail address {email}")
    teams = _values(claims, settings.oidc_role_claim)
    roles = [settings.oidc_roles[team] for team in teams if team in settings.oidc_roles]
    if "@" in email and verified == "true":
        name, domain = email, email.rpartition("@")[2]
        roles += [role for given, role in settings.oidc_domains.items() if given.lower() == domain]
    else:
        # People can often choose these names, so the subject keeps one from passing as another.
        chosen = claims.get("preferred_username") or claims.get("name") or email
        name = f"{chosen} ({claims['sub']})" if chosen else str(claims["sub"])
    if not roles:
        raise Forbidden(
            f"{name} has no role on this server. An admin gives roles to groups with "
            "OPWATCH_OIDC_ROLES, and to verified e-mail domains with OPWATCH_OIDC_DOMAINS"
        )
    return Actor("person", name, max(roles, key=get_args(Role).index), teams=teams)


def _values(claims: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """A claim's text or list. Dots lead into nested claims, as in `realm_access.roles`."""
    value: Any = claims
    for key in [name] if name in claims else name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    values = value if isinstance(value, list) else [value]
    return tuple(text for text in values if isinstance(text, str))


def begin(db: Db, person: Actor, settings: Settings) -> str:
    """Returns the secret for the browser's cookie."""
    secret, now = PREFIX + secrets.token_urlsafe(32), datetime.now(UTC)
    sessions.add(
        db,
        digest=digest(secret),
        name=person.name,
        role=person.role,
        teams=person.teams,
        created_at=now,
        expires_at=now + timedelta(hours=settings.oidc_session_hours),
    )
    return secret


def authenticate(db: Db, secret: str) -> Actor:
    for session in sessions.live(db, digest=digest(secret)):
        return Actor("person", session.name, session.role, teams=tuple(session.teams))
    raise Unauthenticated("your sign-in has expired or was revoked")


def end(db: Db, secret: str) -> None:
    sessions.delete(db, digest=digest(secret))


def revoke(db: Db, name: str) -> None:
    """Sign a person out of every browser."""
    if not sessions.delete(db, name=name):
        raise NotFound(f"{name!r} is not signed in: `opwatch session list` shows who is")
