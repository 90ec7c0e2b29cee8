"""Lists as CSV, in which uploaded text cannot become a formula."""

import csv
import io
import json
import re
from collections.abc import Iterator
from functools import reduce
from typing import Annotated, Any, Literal, TypeVar, cast, get_args

from fastapi import Query, Response
from pydantic import BaseModel

from opwatch_agent.wire.answers import Page

Item = TypeVar("Item", bound=BaseModel)

Format = Annotated[Literal["json", "csv"], Query(description="In CSV, `next` is X-Next-Cursor")]
# The `responses` of a route that takes a format.
ALSO_CSV: dict[int | str, dict[str, Any]] = {200: {"content": {"text/csv": {}}}}
# A spreadsheet evaluates a cell that starts with one of these signs, even after blanks. One that is
# set to split at semicolons or tabs does not see our quotes, and starts cells inside our text.
_FORMULA = re.compile(r'(?:^|[;\t\r\n])(?:[^\S\t\r\n]|")*+(?=[-=+@\uff1d\uff0b\uff0d\uff20])')


def in_format(page: Page[Item], kind: type[Item], format: Format) -> Page[Item]:
    """The page itself, or in its place a CSV response, which FastAPI sends as it is."""
    if format == "json":
        return page
    columns = list(_columns(kind))
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(".".join(path) for path in columns)
    for item in page.items:
        fields = item.model_dump(mode="json")
        writer.writerow(_cell(fields, path) for path in columns)
    headers = {"X-Next-Cursor": page.next} if page.next else {}
    return cast(Page[Item], Response(text.getvalue(), media_type="text/csv", headers=headers))


def _columns(kind: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    """The path to each field. Nested ones become columns such as `series.name`."""
    for name, field in kind.model_fields.items():
        inner, *_ = get_args(field.annotation) or [field.annotation]
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            yield from ((name, *path) for path in _columns(inner))
        else:
            yield (name,)


def _cell(fields: Any, path: tuple[str, ...]) -> Any:
    value = reduce(lambda outer, name: outer and outer[name], path, fields)
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\g<0>'", value) if isinstance(value, str) else value
