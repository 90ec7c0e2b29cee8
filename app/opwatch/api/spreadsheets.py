"""Lists as CSV, in which uploaded text cannot become a formula."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar, cast

from fastapi import Query, Response
from pydantic import BaseModel

from opwatch_agent.wire.answers import Page

Item = TypeVar("Item", bound=BaseModel)

Format = Annotated[Literal["json", "csv"], Query(description="In CSV, `next` is X-Next-Cursor")]
# The `responses` of a route that takes a format.
ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
# A spreadsheet evaluates a cell that starts with one of these, even after blanks.
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def in_format(page: Page[Item], format: Format) -> Page[Item]:
    """The page itself, or in its place a CSV response, which FastAPI sends as it is."""
    if format == "json":
        return page
    headers = {"X-Next-Cursor": page.next} if page.next else {}
    items = [item.model_dump(mode="json") for item in page.items]
    return cast(Page[Item], as_csv(items, headers))


def as_csv(items: list[dict[str, Any]], headers: Mapping[str, str] | None = None) -> Response:
    """Nested fields become columns such as `series.name`."""
    rows = [dict(_cells(item)) for item in items]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    text = io.StringIO()
    # Text is always quoted, so that a reader that splits at semicolons or tabs leaves it whole.
    writer = csv.DictWriter(text, columns, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return Response(text.getvalue(), media_type="text/csv", headers=headers)


def _cells(item: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in item.items():
        if isinstance(value, dict) and name != "params":
            yield from _cells(value, f"{prefix}{name}.")
        elif isinstance(value, dict | list):
            yield prefix + name, json.dumps(value, ensure_ascii=False)
        elif isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
            yield prefix + name, f"'{value}"
        else:
            yield prefix + name, value
