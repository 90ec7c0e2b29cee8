"""The REST routes: parse, authorise, call, return."""

from fastapi import APIRouter, FastAPI

from opwatch.api import (
    admin,
    comparisons,
    health,
    imports,
    incidents,
    jobs,
    problems,
    projects,
    runs,
    series,
)

router = APIRouter(prefix="/api/v1", responses=problems.RESPONSES)
for module in (runs, imports, projects, series, comparisons, incidents, jobs, admin):
    router.include_router(module.router)


def install(app: FastAPI) -> None:
    app.include_router(router)
    app.include_router(health.router)
    for kind in problems.HANDLED:
        app.add_exception_handler(kind, problems.respond)
