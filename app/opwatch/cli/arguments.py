"""Checking what is typed on the command line as a document's fields are checked."""

from typing import Annotated, Any

import typer
from pydantic import TypeAdapter, ValidationError

from opwatch.errors import Invalid
from opwatch_agent.wire.fields import Key, Segment


def valid(kind: Any, value: Any, field: str = "") -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        where = field or ".".join(map(str, first["loc"]))
        raise Invalid(first["msg"].removeprefix("Value error, "), where) from None


def as_name(parameter: typer.CallbackParam, text: str | None) -> Any:
    return valid(Key | None, text, parameter.opts[0])


def as_project(parameter: typer.CallbackParam, text: str | None) -> Any:
    return valid(Segment | None, text, parameter.opts[0])


Name = Annotated[str, typer.Argument(callback=as_name)]
ProjectArgument = Annotated[str, typer.Argument(callback=as_project)]
ProjectOption = Annotated[str, typer.Option(metavar="NAME", callback=as_project)]
