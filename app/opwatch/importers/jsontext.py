"""JSON as tools leave it: among log lines, several documents in a row, or cut off."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from opwatch.errors import Invalid

# At the start of a line, or after a script's assignment as in github-action-benchmark's data.js.
_START = re.compile(r'^[ \t]*+(?:window\.\w++[ \t]*+=\s*+)?(?=\{\s*+"|\[\s*+\{)', re.MULTILINE)
_NEXT_BRACKET = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+([\[\]{}])')
# What C's printf makes of a non-finite number. At a line's end it cannot be inside a string.
_C_NON_FINITE = re.compile(r'": -?(?:inf|nan)(?=,?$)', re.MULTILINE)
# Each fault costs a pass over the text, so their number is what keeps the time linear.
_MOST_FAULTS = 200


class Record(dict[str, Any]):
    """A JSON object or a table's row, which knows where it stands in its file."""

    __slots__ = ("line", "whole")

    def __init__(self, pairs: Any, line: int = 0) -> None:
        super().__init__(pairs)
        self.line = line
        self.whole = True


@dataclass
class Documents:
    records: list[Record] = field(default_factory=list)
    """The top-level objects, and those of top-level arrays."""
    faults: list[tuple[int, str]] = field(default_factory=list)
    """Each line at which something was lost, and why."""


def parse(text: str) -> Documents:
    text = _C_NON_FINITE.sub('": NaN', text)
    documents = Documents()
    position, line = 0, 1
    while match := _START.search(text, position):
        line += text.count("\n", position, match.end())
        try:
            position = _read_document(text, match.end(), line, documents)
        except (RecursionError, ValueError):
            raise Invalid(f"line {line}: the JSON nests too deeply, or has a huge number") from None
        line += text.count("\n", match.end(), position)
    return documents


def _read_document(text: str, start: int, line: int, documents: Documents) -> int:
    """Add the document at `start`, and return where to look for the next."""
    try:
        value, end = _decode(text, start, line, documents)
    except json.JSONDecodeError as error:
        if len(documents.faults) >= _MOST_FAULTS:
            first, fault = documents.faults[0]
            raise Invalid(f"the JSON is damaged throughout. Line {first}: {fault}") from None
        value = _salvage(text[start : error.pos], line, documents)
        last_line = text.find("\n", error.pos, len(text.rstrip())) < 0
        cause = "is cut off or damaged" if last_line else "is damaged"
        fault = f"the JSON {cause} ({error.msg.removesuffix(' at').removesuffix(' starting')})"
        documents.faults.append((error.lineno, f"{fault}: only its whole records are read"))
        end = max(error.pos - error.colno + 1, start + 1)
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, Record):
            documents.records.append(item)
        elif item is not None:
            documents.faults.append((line, "left out: an array's item that is not an object"))
    return end


def _decode(
    text: str, start: int, line: int, documents: Documents, unfinished: int = 0
) -> tuple[Any, int]:
    built: list[tuple[Record, int]] = []

    def build(pairs: list[tuple[str, Any]]) -> Record:
        # Names and units repeat, and would take a quarter of the records' memory.
        shared = [(key, sys.intern(item) if type(item) is str else item) for key, item in pairs]
        built.append((Record(shared), len(pairs)))
        return built[-1][0]

    value, end = json.JSONDecoder(object_pairs_hook=build).raw_decode(text, start)
    # Objects are built in the order in which they close.
    for (record, pairs), opened in zip(built, _object_lines(text, start, end, line), strict=True):
        record.line = opened
        if pairs > len(record):
            documents.faults.append((opened, "an object repeats a key: only the last is read"))
    for record, _ in built[len(built) - unfinished :]:
        record.whole = False
    return value, end


def _brackets(text: str, start: int, end: int) -> Iterator[tuple[str, int]]:
    while match := _NEXT_BRACKET.match(text, start, end):
        start = match.end()
        yield match[1], start


def _object_lines(text: str, start: int, end: int, line: int) -> Iterator[int]:
    opened = []
    for bracket, position in _brackets(text, start, end):
        if bracket == "{":
            line += text.count("\n", start, position)
            start = position
            opened.append(line)
        elif bracket == "}":
            yield opened.pop()


def _salvage(text: str, line: int, documents: Documents) -> Any:
    """The value of a document's valid beginning, closed after its last bracket."""
    closers, end = [], 0
    for bracket, position in _brackets(text, 0, len(text)):
        end = position
        if bracket in "[{":
            closers.append("]" if bracket == "[" else "}")
        else:
            closers.pop()
    mended = text[:end] + "".join(reversed(closers))
    return _decode(mended, 0, line, documents, unfinished=closers.count("}"))[0]
