"""Finding out what a server that is older than this client does not have.

A server refuses a route or a field that it lacks, but it ignores a query parameter that it lacks,
and so would answer another question than the one asked. Its OpenAPI document lists what it has.
"""

import re
from collections.abc import Iterable

from pydantic import BaseModel

from opwatch_agent.wire.answers import Problem

# Every server has these, so that an everyday request needs no look at the OpenAPI document.
# They are the first release's, by the last word of the route. Never add to them.
_FIRST_PARAMETERS = {
    "compare": {"base", "head"},
    "compare-devices": {"a", "b", "commit"},
    "gate": {"base", "head", "require"},
    "imports": {"commit", "branch", "device", "suite", "backend", "variant"}
    | {"better", "format", "name_pattern", "id"},
    "incidents": {"state", "kind", "cause"},
    "points": {"branch"},
    "series": {"device", "backend", "variant", "suite", "name", "metric", "q"},
}
_PAGING = {"limit", "cursor"}
# A server that ignores one of these gives a longer answer, which is just as true.
_ABBREVIATING = {"rows", "changes"}
_UNKNOWN_FIELD = "Extra inputs are not permitted"


class _Parameter(BaseModel):
    name: str


class _Operation(BaseModel):
    parameters: list[_Parameter] = []


class ApiDescription(BaseModel):
    """The part of a server's OpenAPI document that names its routes and their parameters."""

    paths: dict[str, dict[str, _Operation]]

    def parameters(self, method: str, path: str) -> set[str] | None:
        """The names that a route takes, or None if the server does not have the route."""
        operations = [
            methods[method.lower()]
            for template, methods in self.paths.items()
            if method.lower() in methods and _fits(template, path)
        ]
        names = {parameter.name for operation in operations for parameter in operation.parameters}
        return names if operations else None


def later_parameters(path: str, names: Iterable[str]) -> set[str]:
    """Those of a request's query parameters that not every server has."""
    first = _FIRST_PARAMETERS.get(path.rpartition("/")[2], set())
    return set(names) - _PAGING - _ABBREVIATING - first


def unknown_fields(problem: Problem) -> list[str]:
    return [error.field for error in problem.errors if error.message == _UNKNOWN_FIELD]


def _fits(template: str, path: str) -> bool:
    pattern = "[^/]*".join(map(re.escape, re.split(r"\{\w+\}", template)))
    return re.fullmatch(pattern, path) is not None
