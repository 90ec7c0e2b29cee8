"""Reading one input, a file or a folder, whatever its format."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath

from opwatch.errors import Invalid
from opwatch.importers import archives, assemble
from opwatch.importers.formats import FORMATS
from opwatch.importers.options import Options
from opwatch.importers.rows import AboutProject, Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Run

LARGEST_FILE = 1 << 30
_ASKED_FOR = ("project", "commit", "device")
_FORMAT_NAMES = ", ".join(format.name for format in FORMATS)
_CSV_HINT = "A plain CSV needs the columns name, value and unit."
_COMPANIONS = {name for format in FORMATS for name in format.companions}
_EXPORT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"opwatch_export"\s*:')


@dataclass(frozen=True)
class Reading:
    format: str
    """For a folder that mixes formats, their names joined by commas."""
    runs: list[Draft]
    warnings: list[str]
    is_history: bool
    about: AboutProject

    def complete(self) -> list[Run]:
        """The runs as the server takes them. What they still lack is asked for by name."""
        if missing := [key for key in _ASKED_FOR if any(not getattr(r, key) for r in self.runs)]:
            raise Invalid(
                f"the {self.format} input does not name every result's {' and '.join(missing)}. "
                f"Pass {' and '.join(f'--{key}' for key in missing)}.",
                missing[0],
            )
        return [
            Run(**{key: getattr(run, key) for key in run.model_fields_set}) for run in self.runs
        ]


def is_export(start: bytes) -> bool:
    """Whether a file that starts so is a whole project, which holds more than runs."""
    return _EXPORT.match(start) is not None


def read(
    data: bytes,
    options: Options | None = None,
    *,
    limit: int = LARGEST_FILE,
    most_results: float = math.inf,
) -> Reading:
    """Read a file, which may be gzip or a zip archive of a folder, of `limit` bytes unpacked."""
    reader = _Reader(
        options or Options(), archives.Unpacker(limit), Collector(most_results=most_results)
    )
    data = reader.gunzip(data)
    if archives.is_zip(data):
        members = reader.unpacker.unzip(data)
        reader.read_files(members, members.__getitem__)
    else:
        reader.read_source(Source(data))
    return reader.finish()


def read_folder(
    paths: Iterable[str], load: Callable[[str], bytes], options: Options | None = None
) -> Reading:
    """Read the files at these relative paths. One that cannot be read becomes a warning."""
    reader = _Reader(options or Options(), archives.Unpacker(LARGEST_FILE))
    reader.read_files(paths, load)
    return reader.finish()


@dataclass
class _Reader:
    options: Options
    unpacker: archives.Unpacker
    collector: Collector = field(default_factory=Collector)
    formats: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.collector.better, self.collector.backend = self.options.better, self.options.backend
        stated = (self.options.format or "").lower()
        self.candidates = [format for format in FORMATS if stated in ("", format.name)]
        if not self.candidates:
            raise Invalid(f"no format is named {stated!r:.60}. Use: {_FORMAT_NAMES}.", "format")

    def gunzip(self, data: bytes) -> bytes:
        data, whole = self.unpacker.gunzip(data)
        if not whole:
            self.collector.warn("the gzip data is cut off: only its whole lines are read")
        return data

    def read_files(self, paths: Iterable[str], load: Callable[[str], bytes]) -> None:
        listed = {path: PurePosixPath(path) for path in sorted(paths)}

        @cache
        def neighbour(path: str) -> Source | None:
            return Source(self.gunzip(load(path)), path) if path in listed else None

        for path, parsed in listed.items():
            if any(part.startswith((".", "__MACOSX")) for part in parsed.parts):
                continue
            self.collector.path = path
            try:
                source = Source(self.gunzip(load(path)), path, neighbour)
                if parsed.name not in _COMPANIONS or self._formats_of(source):
                    self.read_source(source)
            except Invalid as error:
                self.collector.leave_out(0, str(error))
        self.collector.path = ""

    def read_source(self, source: Source) -> None:
        if is_export(source.text[:100].encode(errors="replace")):
            raise Invalid(
                "this is the export of a whole project: save it as a UTF-8 file, and run "
                "`opwatch import FILE` where the server's database is"
            )
        formats = self._formats_of(source)
        if not formats:
            raise Invalid(self._why_unknown(source))
        format, *others = formats
        for other in others:
            self.collector.leave_out(0, f"what looks like {other.name}. Use --format to read that.")
        self.formats[format.name] = None
        self.collector.scope = "results"
        before = len(self.collector.rows)
        self.collector.start_run()
        format.read(source, self.collector)
        if source.path and len(self.collector.rows) == before:
            self.collector.warn("the file holds no results")

    def _formats_of(self, source: Source) -> list[Format]:
        return [format for format in self.candidates if format.recognises(source)]

    def _why_unknown(self, source: Source) -> str:
        if not source.is_database and not source.text.strip():
            return "the file is empty"
        cause = "the file is in no format that opwatch reads"
        if self.options.format:
            cause = f"the file is not in the format {self.candidates[0].name}"
        if source.json.faults:
            line, fault = source.json.faults[0]
            cause += f" (line {line}: {fault})"
        return f"{cause}. The formats are: {_FORMAT_NAMES}. {_CSV_HINT}"

    def finish(self) -> Reading:
        format = ", ".join(self.formats)
        if not self.collector.rows:
            what = f"the {format} input" if format else "the folder"
            raise Invalid("\n".join([f"{what} holds no results", *self.collector.warnings[:10]]))
        runs = assemble.runs(self.collector, self.options)
        is_history = all(row.scope == "history" for row in self.collector.rows)
        return Reading(format, runs, self.collector.warnings, is_history, self.collector.about)
