"""Parsing an export, a line at a time."""

import codecs
import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import ValidationError

from opwatch.errors import Invalid
from opwatch.services.export import records
from opwatch.services.export.records import Header, Record
from opwatch_agent.wire import Run


class Line(NamedTuple):
    number: int
    size: int
    record: Record


def runs_in(lines: Iterable[bytes], warnings: list[str]) -> Iterator[Run]:
    _, rest = parse(lines, warnings)
    return (line.record.run for line in rest if isinstance(line.record, records.RunRecord))


def parse(lines: Iterable[bytes], warnings: list[str]) -> tuple[Header, Iterator[Line]]:
    """The header, and the rest as it is asked for. Its warnings are complete once it has ended."""
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
    number, first = next(numbered, (1, b""))
    first = first.removeprefix(codecs.BOM_UTF8)
    try:
        version = json.loads(first)["opwatch_export"]
    except (ValueError, KeyError, TypeError):
        raise Invalid(f"line {number} is not a whole header of an export") from None
    if version not in range(1, records.VERSION + 1):
        raise Invalid(f"this is an export of version {version!r:.20}: upgrade opwatch to read it")
    try:
        return Header.model_validate_json(first), _lines(numbered, warnings)
    except ValidationError as error:
        raise _fault(number, error) from None


def _lines(numbered: Iterator[tuple[int, bytes]], warnings: list[str]) -> Iterator[Line]:
    for number, line in numbered:
        try:
            record = records.RECORD.validate_json(line)
        except ValidationError as error:
            if error.errors()[0]["type"] == "json_invalid" and next(numbered, None) is None:
                break
            raise _fault(number, error) from None
        if isinstance(record, records.EndRecord):
            if extra := next(numbered, None):
                warnings.append(f"line {extra[0]} and on follow the export's end, and are left out")
            return
        yield Line(number, len(line), record)
    warnings.append("the export is cut off: what is whole was read, and the rest is missing")


def _fault(number: int, error: ValidationError) -> Invalid:
    first = error.errors()[0]
    parts = (f"line {number}", ".".join(map(str, first["loc"])), first["msg"])
    return Invalid(": ".join(filter(None, parts)))
