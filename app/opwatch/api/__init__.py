"""The REST routes: parse, authorise, call, return."""

from fastapi import APIRouter, FastAPI

from opwatch.api import (
    admin,
    comparisons,
    explanations,
    health,
    imports,
    incidents,
    jobs,
    mutes,
    notifications,
    observing,
    overview,
    policies,
    problems,
    projects,
    runs,
    series,
    sessions,
)
from opwatch.api.auth_rate_limit import FailureLimit

router = APIRouter(prefix=observing.PREFIX, responses=problems.RESPONSES)
for module in (
    runs,
    imports,
    projects,
    series,
    comparisons,
    overview,
    policies,
    incidents,
    mutes,
    explanations,
    jobs,
    notifications,
    admin,
    sessions,
):
    router.include_router(module.router)


def install(app: FastAPI) -> None:
    """Add the routes, the error handlers and the middleware to an app that has its settings."""
    app.state.failures = FailureLimit(app.state.settings.max_auth_failures)
    app.state.metrics = observing.Metrics()
    app.add_middleware(observing.Observer, app.state.metrics)
    app.include_router(router)
    app.include_router(observing.router)
    app.include_router(health.router)
    for kind in problems.HANDLED:
        app.add_exception_handler(kind, problems.respond)
