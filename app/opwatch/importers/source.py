"""A file to be read, and what a format's module offers to read it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from opwatch.errors import Invalid
from opwatch.importers import jsontext
from opwatch.importers.jsontext import Record
from opwatch.importers.rows import Collector

_COLOUR = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]")
# What GitHub Actions, mpirun, and srun or CTest put before each line of a program's output,
# and a quotation's mark.
_LOG_PREFIX = re.compile(
    r"\d{4}-\d\d-\d\dT[\d:.]++Z(?: |$)|\[\d++,\d++\]<std(?:out|err)>:| *+\d++:(?: |$)|> "
)
_LINE = re.compile(r"^.*", re.MULTILINE)
_PART = 2**18
_LINE_END = re.compile(r"\r\r?\n|\r")


@dataclass
class Source:
    data: bytes
    path: str = ""
    """Within its folder or archive, with forward slashes."""
    neighbour: Callable[[str], "Source | None"] = field(default=lambda path: None)
    """Another file of the same folder or archive."""
    name: str = ""
    """The file's name, if it has one. It may come with its folders."""

    @property
    def is_database(self) -> bool:
        return self.data.startswith(b"SQLite format 3\0")

    @cached_property
    def text(self) -> str:
        """With plain spaces where a paste from a web page has no-break ones."""
        return self._decoded.replace("\xa0", " ")

    @cached_property
    def _decoded(self) -> str:
        if self.is_database:
            return ""
        try:
            # A stray byte in a log harms nothing. In a name it gets that row refused.
            text = self.data.decode(json.detect_encoding(self.data), "surrogateescape")
        except UnicodeDecodeError:
            raise Invalid("the file is not text. Save it as UTF-8.") from None
        return _LINE_END.sub("\n", _COLOUR.sub("", text))

    def lines(self) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, stripped, with their numbers."""
        for number, line in enumerate(self.every_line(), 1):
            if stripped := line.strip():
                yield number, stripped

    def log_lines(self) -> Iterator[tuple[int, str]]:
        """Like `lines`, but with their indentation, and without a job runner's prefix."""
        for number, line in enumerate(self.every_line(), 1):
            if prefix := _LOG_PREFIX.match(line):
                line = line[prefix.end() :]
            if line := line.rstrip():
                yield number, line

    def mentions(self, *words: str) -> bool:
        """Whether the file has these lower-case words in any case, which is quick to tell."""
        return all(any(word in part.lower() for part in self._parts(len(word))) for word in words)

    def _parts(self, overlap: int) -> Iterator[str]:
        """The text a part at a time, because a whole copy of a large file takes much memory."""
        starts = range(0, len(self.text), _PART)
        return (self.text[start : start + _PART + overlap] for start in starts)

    def every_line(self) -> Iterator[str]:
        return (line[0] for line in _LINE.finditer(self.text))

    @cached_property
    def json(self) -> jsontext.Documents:
        return jsontext.parse(self._decoded)

    def has_json(self, *keys: str) -> bool:
        """Whether a top-level JSON object has all these keys."""
        return any(record.keys() >= {*keys} for record in self.json.records)

    def documents(self, collector: Collector, *keys: str) -> Iterator[Record]:
        """The top-level JSON objects that have all these keys. The rest is reported."""
        for line, fault in self.json.faults:
            collector.warn(fault, line)
        for record in self.json.records:
            if missing := [key for key in keys if key not in record]:
                if record.whole:
                    collector.leave_out(record.line, f"an object without `{missing[0]}`")
            else:
                yield record


def whole(items: Iterable[Any], collector: Collector, line: int = 0) -> Iterator[Record]:
    """The objects among the items, but for one that the file's end cuts short."""
    for item in items:
        if not isinstance(item, Record):
            collector.leave_out(line, "an item that is not an object")
        elif item.whole:
            yield item


@dataclass(frozen=True)
class Format:
    name: str
    recognises: Callable[[Source], bool]
    read: Callable[[Source, Collector], None]
    companions: tuple[str, ...] = ()
    """The names of files in a folder that only help to read the others."""
    is_last_resort: bool = False
    """Its files have no mark at all, so it is tried only on those of no other known tool."""
