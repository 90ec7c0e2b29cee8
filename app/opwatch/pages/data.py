"""A view as JSON, or its main table as CSV."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, NamedTuple, cast
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, create_model

from opwatch.api.csv_format import in_format
from opwatch.pages.rendering import HEADERS
from opwatch_agent.wire.answers import Page

Format = Literal["html", "json", "csv"]

_LONGEST_NAME = 120


class Table(NamedTuple):
    """The fields of `kind` are its columns. A row may have more."""

    kind: type[BaseModel]
    rows: Iterable[BaseModel]
    # What to call its file, where the page's address does not say what it holds.
    title: str = ""


def as_data(format: Format, view: BaseModel, table: Table, *, simulated: bool = False) -> Response:
    if format == "json":
        mark = {"simulated": True} if simulated else {}
        return JSONResponse(mark | view.model_dump(mode="json"), headers=HEADERS)
    kind = _marked(table.kind) if simulated else table.kind
    page: Page[Any] = Page(items=[kind.model_construct(**dict(row)) for row in table.rows])
    response = cast(Response, in_format(page, kind, "csv"))
    response.headers.update(HEADERS)
    if table.title:
        response.headers["Content-Disposition"] = _attachment(table.title)
    return response


def _attachment(title: str) -> str:
    name = re.sub(r"[^\w.=+]+", "-", title)[:_LONGEST_NAME].strip("-.") + ".csv"
    if name.isascii():
        return f'attachment; filename="{name}"'
    return f"attachment; filename*=utf-8''{quote(name)}"


@cache
def _marked(kind: type[BaseModel]) -> type[BaseModel]:
    return create_model(kind.__name__, __base__=kind, simulated=(bool, True))
