"""Bounding the requests that run at once, so that no project or client can starve the others."""

import asyncio
import re
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwatch.errors import OpwatchError, Unavailable
from opwatch.settings import Settings
from opwatch.store.database import POOL_SIZE

QUEUE_SECONDS = 20
LARGE_BODY = 2**20
_LARGE_UPLOADS = 2
_LIGHT_READS = 6
# An answer is sent in parts, so that a slow client does not get a copy of it in its buffer.
_PART = 2**18

_IN_PROJECT = re.compile(r"/(?P<kind>api/v1/projects|p)/(?P<project>[^/]+)/?(?P<rest>.*)", re.S)
# The routes and pages that read a whole commit, or every series.
_HEAVY = {"gate", "compare", "compare-devices", "report", "matrix", "scores", "curves", "noise"}
# An answer depends on the address and on these headers alone.
_CALLER_HEADERS = ("authorization", "cookie")


class ConcurrencyLimit:
    """A number of turns, of which one project can hold only a part."""

    def __init__(self, total: int, for_a_project: int | None = None) -> None:
        self._all = asyncio.Semaphore(total)
        self._for_a_project = for_a_project or total
        self._by_project: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, project: str = "") -> AsyncIterator[None]:
        """Wait for a turn without holding a thread, which those ahead may need."""
        own = self._by_project.setdefault(project, asyncio.Semaphore(self._for_a_project))
        deadline = asyncio.get_running_loop().time() + QUEUE_SECONDS
        async with _held(own, deadline), _held(self._all, deadline):
            yield


@asynccontextmanager
async def _held(semaphore: asyncio.Semaphore, deadline: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(deadline):
            await semaphore.acquire()
    except TimeoutError:
        raise Unavailable("the server cannot keep up with its requests") from None
    try:
        yield
    finally:
        semaphore.release()


class Admission:
    """One server's turns. Reads can hold only some of the connections, so uploads find one."""

    def __init__(self, settings: Settings) -> None:
        self.connections = ConcurrencyLimit(POOL_SIZE)
        self.heavy_reads = ConcurrencyLimit(
            settings.max_heavy_reads, max(1, settings.max_heavy_reads // 2)
        )
        self.light_reads = ConcurrencyLimit(_LIGHT_READS, _LIGHT_READS - 2)
        self.large_uploads = ConcurrencyLimit(_LARGE_UPLOADS)
        # It uses the connection that the pool has beyond its size.
        self.health = ConcurrencyLimit(1)


@dataclass
class _Answer:
    start: Message = field(default_factory=dict)
    body: bytes = b""
    route: object = None


class ReadLimiter:
    """Middleware that makes a project's reads take turns, and identical heavy ones share one.

    A request joins only work that has not begun, so its answer is never older than itself.
    """

    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app = app
        self._admission = admission
        self._waiting: dict[Hashable, asyncio.Task[_Answer]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "").removeprefix(scope.get("root_path", ""))
        if scope.get("method") != "GET" or not (parts := _IN_PROJECT.fullmatch(path)):
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            if _is_heavy(request, parts):
                answer = await self._shared(request, parts["project"])
            else:
                async with self._admission.light_reads.take(parts["project"]):
                    answer = await self._answer(request)
        except Unavailable as refusal:
            respond = request.app.exception_handlers[OpwatchError]
            await respond(request, refusal)(scope, receive, send)
            return
        scope["route"] = answer.route
        await send(dict(answer.start))
        for start in range(0, len(answer.body) or 1, _PART):
            part, is_last = answer.body[start : start + _PART], start + _PART >= len(answer.body)
            await send({"type": "http.response.body", "body": part, "more_body": not is_last})

    async def _shared(self, request: Request, project: str) -> _Answer:
        caller = (tuple(request.headers.getlist(name)) for name in _CALLER_HEADERS)
        key = request.base_url.components, request["path"], request["query_string"], *caller

        async def answer_in_turn() -> _Answer:
            try:
                async with self._admission.heavy_reads.take(project):
                    del self._waiting[key]
                    return await self._answer(request)
            finally:
                if self._waiting.get(key) is asyncio.current_task():
                    del self._waiting[key]

        if key not in self._waiting:
            self._waiting[key] = asyncio.create_task(answer_in_turn())
        return await asyncio.shield(self._waiting[key])

    async def _answer(self, request: Request) -> _Answer:
        """The whole answer, so that a client which is slow to read it holds no turn."""
        answer = _Answer()

        async def keep(message: Message) -> None:
            if message["type"] == "http.response.start":
                answer.start = message
            else:
                answer.body += message.get("body", b"")

        await self._app(request.scope, request.receive, keep)
        answer.route = request.scope.get("route")
        return answer


def _is_heavy(request: Request, parts: re.Match[str]) -> bool:
    """Whether the cost of a read follows the size of the project, and not that of its answer."""
    query, resource = request.query_params, parts["rest"].partition("/")[0]
    if resource in _HEAVY:
        return True
    if parts["kind"] != "p":
        return resource == "incidents" and "changes" not in query
    # A page's data is never cut short, and a timeline with a head compares that whole commit.
    return query.get("format", "html") != "html" or "head" in query or query.get("last") == "0"
