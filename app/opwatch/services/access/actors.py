"""Who is acting, and what they may do. The API, the pages and histories all use this one type."""

from dataclasses import dataclass
from typing import Literal, get_args

from opwatch.errors import Forbidden, Unauthenticated
from opwatch.store.tokens import Role

_ROLES = get_args(Role)


@dataclass(frozen=True)
class Actor:
    """A person, the bearer of a token, or the server. Nothing else depends on how it was proved."""

    kind: Literal["person", "token", "server"]
    # What histories record, and what pages show.
    name: str
    role: Role
    # The one project in which the role holds, or None for all.
    project: str | None = None
    # The groups that a person's provider lists. Their incidents are the person's too.
    teams: tuple[str, ...] = ()

    def has_role(self, role: Role) -> bool:
        return _ROLES.index(self.role) >= _ROLES.index(role)

    def covers(self, project: str | None) -> bool:
        """Whether the role holds in this project or, given None, on the whole server."""
        return self.project in (None, project)

    def may(self, role: Role, project: str | None) -> bool:
        return self.has_role(role) and self.covers(project)


# The actor of what opwatch does by itself.
SERVER = Actor("server", "opwatch", "admin")


def require_role(actor: Actor | None, role: Role) -> Actor:
    if actor is None:
        raise Unauthenticated(
            f"this needs a token with the role {role!r}, sent as `Authorization: Bearer TOKEN`"
        )
    if not actor.has_role(role):
        raise Forbidden(
            f"the {actor.kind} {actor.name!r} has the role {actor.role!r}: this needs {role!r}"
        )
    return actor


def require(actor: Actor | None, role: Role, project: str | None) -> Actor:
    actor = require_role(actor, role)
    if not actor.covers(project):
        raise Forbidden(
            f"the {actor.kind} {actor.name!r} is only for the project {actor.project!r}"
        )
    return actor
