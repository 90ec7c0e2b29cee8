"""The dashboard: HTML routes, templates and Plotly figures."""

from fastapi import FastAPI

from opwatch.api import problems
from opwatch.pages import assets, errors
from opwatch.pages.openid import Provider
from opwatch.pages.routes import (
    across_devices,
    cases,
    comparisons,
    inbox,
    incidents,
    lab,
    policies,
    projects,
    records,
    releases,
    sign_in,
    splits,
)


def install(app: FastAPI) -> None:
    """Add the pages after the API, whose error handlers they wrap."""
    app.state.provider = Provider(app.state.settings)
    for module in (
        assets,
        sign_in,
        policies,
        projects,
        cases,
        inbox,
        incidents,
        comparisons,
        releases,
        across_devices,
        records,
        lab,
        splits,
    ):
        app.include_router(module.router, include_in_schema=False)
    for kind in problems.HANDLED:
        app.add_exception_handler(kind, errors.respond)
