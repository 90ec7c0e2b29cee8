"""A view as JSON, or its main table as CSV."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, NamedTuple, cast

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, create_model

from opwatch.api.spreadsheets import in_format
from opwatch.pages.rendering import HEADERS
from opwatch_agent.wire.answers import Page

Format = Literal["html", "json", "csv"]


class Table(NamedTuple):
    """The fields of `kind` are its columns. A row may have more."""

    kind: type[BaseModel]
    rows: Iterable[BaseModel]


def as_data(format: Format, view: BaseModel, table: Table, *, simulated: bool = False) -> Response:
    if format == "json":
        mark = {"simulated": True} if simulated else {}
        return JSONResponse(mark | view.model_dump(mode="json"), headers=HEADERS)
    kind = _marked(table.kind) if simulated else table.kind
    page: Page[Any] = Page(items=[kind.model_construct(**dict(row)) for row in table.rows])
    response = cast(Response, in_format(page, kind, "csv"))
    response.headers.update(HEADERS)
    return response


@cache
def _marked(kind: type[BaseModel]) -> type[BaseModel]:
    return create_model(kind.__name__, __base__=kind, simulated=(bool, True))
