"""What routes ask for: the settings, the database, the caller, and the project they may use."""

from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import nullcontext
from typing import Annotated, Any

from fastapi import Depends, Path, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from opwatch.api.admission import LARGE_BODY, Admission
from opwatch.errors import Invalid, Unauthenticated
from opwatch.services.access import actors, projects, tokens
from opwatch.services.access.actors import Actor
from opwatch.settings import Settings
from opwatch.store.database import Database, Db
from opwatch.store.projects import Project
from opwatch.store.tokens import Role
from opwatch_agent.wire.fields import Segment

_bearer = HTTPBearer(auto_error=False, description="A token from `opwatch token create`")


async def refuse_nul(request: Request) -> None:
    """No stored text holds a NUL, and PostgreSQL refuses even to look for one."""
    given = (*request.path_params.items(), *request.query_params.multi_items())
    if field := next((name for name, value in given if "\0" in value), None):
        raise Invalid("text must not hold a NUL", field)


async def _settings(request: Request) -> Settings:
    settings: Settings = request.app.state.settings
    return settings


async def _database(request: Request) -> AsyncIterator[Database]:
    admission: Admission = request.app.state.admission
    # A body takes many times its size in memory once it is parsed.
    is_large = getattr(request.state, "body_size", 0) > LARGE_BODY
    large_turn = admission.large_uploads.take() if is_large else nullcontext()
    async with large_turn, admission.connections.take():
        yield request.app.state.database


Config = Annotated[Settings, Depends(_settings)]
# For routes that write: `with database.write() as db`. Ask for it last, after the caller and the
# body, so that a slow upload does not hold a turn.
Store = Annotated[Database, Depends(_database, scope="function")]


def _snapshot(database: Store) -> Iterator[Db]:
    with database.read() as db:
        yield db


Snapshot = Annotated[Db, Depends(_snapshot, scope="function")]


async def look_up(
    request: Request, secret: str, authenticate: Callable[[Db, str], Actor] = tokens.authenticate
) -> Actor:
    """The bearer of this secret. A valid token is never limited, whoever shares its address."""

    def find(database: Database) -> Actor:
        with database.read() as db:
            return authenticate(db, secret)

    try:
        async with request.app.state.admission.connections.take():
            return await run_in_threadpool(find, request.app.state.database)
    except Unauthenticated:
        request.app.state.failures.record(request.client.host if request.client else "")
        raise


async def _caller(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Actor | None:
    return await look_up(request, bearer.credentials) if bearer else None


Caller = Annotated[Actor | None, Depends(_caller)]
ProjectName = Annotated[Segment, Path()]
# Ids are 32 bits wide.
Id = Annotated[int, Path(ge=0, lt=2**31)]


async def _reader(caller: Caller, settings: Config) -> Actor | None:
    return actors.require_role(caller, "read") if settings.private else None


# The actor whose scope limits what the caller may read, or None where reads are open.
Reader = Annotated[Actor | None, Depends(_reader)]


def _readable(project: ProjectName, reader: Reader, db: Snapshot) -> Project:
    if reader:
        actors.require(reader, "read", project)
    return projects.get(db, project)


ReadableProject = Annotated[Project, Depends(_readable)]


def _with_role(role: Role) -> Callable[..., Coroutine[Any, Any, Actor]]:
    async def check(project: ProjectName, caller: Caller) -> Actor:
        return actors.require(caller, role, project)

    return check


async def _any_writer(caller: Caller) -> Actor:
    return actors.require_role(caller, "write")


async def _server_admin(caller: Caller) -> Actor:
    return actors.require(caller, "admin", None)


# An admin who is not limited to a project.
ServerAdmin = Annotated[Actor, Depends(_server_admin)]
# An actor with that role in the project that the path names.
Writer = Annotated[Actor, Depends(_with_role("write"))]
Admin = Annotated[Actor, Depends(_with_role("admin"))]
# For a route whose body names the project, and which checks the actor's scope itself.
AnyWriter = Annotated[Actor, Depends(_any_writer)]
