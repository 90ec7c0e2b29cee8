"""`opwatch detect`: the server's step detector, on series from a file."""

import codecs
import json
from typing import Annotated

import typer
from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError

from opwatch.analysis.detector.steps import find_steps_in
from opwatch.errors import Invalid

EXAMPLE = '{"id": "gelu", "values": [0.41, 0.42, 0.41]}'
_SERIES_AT_ONCE = 100


class _Series(BaseModel):
    model_config = ConfigDict(strict=True)

    id: str | int
    values: list[FiniteFloat]


def detect(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(metavar="FILE", help='Lines of {"id", "values"}, or - for standard input.'),
    ],
) -> None:
    """Find the steps in series of numbers.

    Writes a line of {"id", "changes"} for each series. A change is the index, counted from 0, of
    the first point of a new level.
    """
    lines = file.read().removeprefix(codecs.BOM_UTF8).splitlines()
    # All is read first, so that a bad line never leaves half an answer in a pipe.
    every_series = [_parse(line, number) for number, line in enumerate(lines, 1) if line.strip()]
    for first in range(0, len(every_series), _SERIES_AT_ONCE):
        batch = every_series[first : first + _SERIES_AT_ONCE]
        for series, steps in zip(batch, find_steps_in([row.values for row in batch]), strict=True):
            typer.echo(json.dumps({"id": series.id, "changes": [step.index for step in steps]}))


def _parse(line: bytes, number: int) -> _Series:
    try:
        return _Series.model_validate_json(line)
    except ValidationError as error:
        raise Invalid(
            f"line {number}: {_fault(error)}\n  Give one series a line, in UTF-8, as in {EXAMPLE}"
        ) from None


def _fault(error: ValidationError) -> str:
    first = error.errors()[0]
    match first["type"], first["loc"]:
        case "json_invalid", _:
            # The parser saw this line alone, so its own line number would mislead.
            return first["msg"].replace("line 1 ", "")
        case "missing", (field,):
            return f'"{field}" is missing'
        case _, ("id", *_):
            return '"id" must be text or a whole number'
        case _, ("values", index):
            return f"values[{index}] is not a finite number"
        case _, ("values",):
            return '"values" must be a list of numbers'
        case _:
            return "this is not a JSON object"
