"""What operators watch: a log line for each request, and Prometheus metrics."""

import logging
import time
from contextlib import suppress
from http import HTTPMethod

import prometheus_client as prometheus
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from opwatch.api import problems
from opwatch.api.dependencies import Reader, Store
from opwatch.errors import Unavailable
from opwatch.services.access import actors
from opwatch.store import backlog, notifications
from opwatch.store.database import Database

router = APIRouter(tags=["operations"], responses=problems.RESPONSES)
log = logging.getLogger(__name__)

PREFIX = "/api/v1"
# Machines poll these all day.
_QUIET = ("/healthz", "/metrics")
_LONGEST_PATH = 500


class Metrics:
    """One server's, counted since it started."""

    def __init__(self) -> None:
        self.registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self.registry)
        self.requests = prometheus.Counter(
            "opwatch_http_requests",
            "Requests that were answered.",
            ["method", "route", "status"],
            registry=self.registry,
        )
        self.seconds = prometheus.Histogram(
            "opwatch_http_request_duration_seconds",
            "From a request's headers to the end of its answer.",
            ["method", "route"],
            registry=self.registry,
        )


class Observer:
    """Middleware that counts and logs requests. It reads neither query nor headers."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        except Exception as error:
            status = problems.describe(error)[0].status
            raise
        finally:
            self._record(scope, status, time.perf_counter() - start)

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        # Labels come from a fixed set, so that no client can make the metrics grow.
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
        route = _template(scope)
        self._metrics.requests.labels(method, route, status).inc()
        self._metrics.seconds.labels(method, route).observe(seconds)
        if route in _QUIET and status == 200:
            return
        path = scope["path"][:_LONGEST_PATH]
        facts = {
            "method": method,
            "path": path,
            "route": route,
            "status": status,
            "seconds": round(seconds, 4),
            "client": (scope.get("client") or [None])[0],
        }
        level = logging.WARNING if status >= 500 else logging.INFO
        log.log(
            level, "%s %s %d %.0f ms", method, path, status, seconds * 1e3, extra={"facts": facts}
        )


def _template(scope: Scope) -> str:
    template: str | None = getattr(scope.get("route"), "path", None)
    if template and scope["path"].removeprefix(scope.get("root_path", "")).startswith(PREFIX):
        # FastAPI leaves out the prefix of the router that includes the route's own.
        return PREFIX + template.removeprefix(PREFIX)
    return template or "other"


@router.get("/metrics", response_class=PlainTextResponse)
def read_metrics(reader: Reader, database: Store, request: Request) -> Response:
    """In Prometheus' text format. A private server wants a token that is for every project."""
    if reader:
        actors.require(reader, "read", None)
    registries = (request.app.state.metrics.registry, _stored_metrics(database))
    text = b"".join(map(prometheus.generate_latest, registries))
    return Response(text, media_type="text/plain; version=0.0.4")


def _stored_metrics(database: Database) -> prometheus.CollectorRegistry:
    """What the database knows, and so every replica reports alike."""
    registry = prometheus.CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> prometheus.Gauge:
        return prometheus.Gauge(f"opwatch_{name}", meaning, labels, registry=registry)

    up = gauge("database_up", "1 if the database answers.")
    with suppress(Unavailable), database.read() as db:
        waiting, by_state = backlog.size(db), notifications.count_by_state(db)
        gauge("analysis_backlog", "Series that await analysis.").set(waiting)
        deliveries = gauge("notifications", "Deliveries in the outbox.", "state")
        for state, count in by_state.items():
            deliveries.labels(state).set(count)
        up.set(1)
    return registry
