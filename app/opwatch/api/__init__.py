"""The REST routes: parse, authorise, call, return."""

from fastapi import APIRouter

from opwatch.api import comparisons, imports, incidents, projects, runs, series
from opwatch.api.problems import RESPONSES

router = APIRouter(prefix="/api/v1", responses=RESPONSES)
for module in (runs, imports, projects, series, comparisons, incidents):
    router.include_router(module.router)
