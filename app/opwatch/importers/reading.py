"""Reading one input, a file or a folder, whatever its format."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath

from opwatch.errors import Invalid
from opwatch.importers import archives, assemble, unknown
from opwatch.importers.assemble import Assembled
from opwatch.importers.formats import FORMATS
from opwatch.importers.options import Options
from opwatch.importers.rows import AboutProject, Collector, Draft
from opwatch.importers.source import Format, Source
from opwatch_agent.wire import Run
from opwatch_agent.wire.text import printable

LARGEST_FILE = 1 << 30
_ASKED_FOR = ("project", "commit", "device")
_FORMAT_NAMES = ", ".join(format.name for format in FORMATS)
_WORKBOOK_PARTS = {"xl/workbook.xml", "META-INF/manifest.xml"}
_COMPANIONS = {name for format in FORMATS for name in format.companions}
_EXPORT = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"opwatch_export"\s*:')


@dataclass(frozen=True)
class FormerReading:
    """What opwatch 0.1 made of an input, and so may have stored."""

    runs: list[Run]
    places: list[list[tuple[int, int] | None]]
    """For each result of each of today's runs, the indexes of its former run and result."""


@dataclass(frozen=True)
class Reading:
    format: str
    """For a folder that mixes formats, their names joined by commas."""
    runs: list[Draft]
    warnings: list[str]
    is_history: bool
    about: AboutProject
    former: FormerReading | None = field(default=None, compare=False)
    """Set if opwatch 0.1 read the input otherwise."""

    def complete(self) -> list[Run]:
        """The runs as the server takes them. What they still lack is asked for by name."""
        if missing := [key for key in _ASKED_FOR if any(not getattr(r, key) for r in self.runs)]:
            raise Invalid(
                f"the {self.format} input does not name every result's {' and '.join(missing)}. "
                f"Pass {' and '.join(f'--{key}' for key in missing)}.",
                missing[0],
            )
        return [_as_run(draft) for draft in self.runs]


def _as_run(draft: Draft) -> Run:
    return Run(**{key: getattr(draft, key) for key in draft.model_fields_set})


def is_export(start: bytes) -> bool:
    """Whether a file that starts so is a whole project, which holds more than runs."""
    return _EXPORT.match(start) is not None


def read(
    data: bytes,
    options: Options | None = None,
    *,
    name: str = "",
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
        if _WORKBOOK_PARTS & members.keys():
            raise Invalid("the file seems to be a spreadsheet. Save it as CSV.")
        reader.read_files(members, members.__getitem__)
    else:
        reader.read_source(Source(data, name=name))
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
        self.collector.unit = self.options.unit
        self.collector.is_for_processor = self.options.is_for_processor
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
                source = Source(self.gunzip(load(path)), path, neighbour, name=path)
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
        if self.options.format:
            return [
                format
                for format in self.candidates
                if format.is_last_resort or format.recognises(source)
            ]
        formats = [
            format for format in FORMATS if not format.is_last_resort and format.recognises(source)
        ]
        if formats or unknown.describe(source):
            return formats
        return [format for format in FORMATS if format.is_last_resort and format.recognises(source)]

    def _why_unknown(self, source: Source) -> str:
        if not source.is_database and not source.text.strip():
            return "the file is empty"
        if not self.options.format and (described := unknown.describe(source)):
            return f"the file {described}"
        cause = "the file is in no format that opwatch reads"
        if self.options.format:
            cause = f"the file is not in the format {self.candidates[0].name}"
        if source.json.faults:
            line, fault = source.json.faults[0]
            cause += f" (line {line}: {fault})"
        return (
            f"{cause}. It seems to be {printable(unknown.shape(source))}. Have its tool write a "
            f"format that opwatch reads, or {unknown.PLAIN_CSV} The formats are: {_FORMAT_NAMES}."
        )

    def finish(self) -> Reading:
        format = ", ".join(self.formats)
        if not self.collector.rows:
            what = f"the {format} input" if format else "the folder"
            raise Invalid("\n".join([f"{what} holds no results", *self.collector.warnings[:10]]))
        assembled = assemble.runs(self.collector.rows, self.collector, self.options)
        return Reading(
            format,
            [part.run for part in assembled],
            self.collector.warnings,
            all(row.scope == "history" for row in self.collector.rows),
            self.collector.about,
            self._former(assembled) if self.collector.former_rows else None,
        )

    def _former(self, today: list[Assembled]) -> FormerReading | None:
        rows = (self.collector.former_rows.get(row.number, row) for row in self.collector.rows)
        try:
            assembled = assemble.runs(list(filter(None, rows)), Collector(), self.options)
            runs = [_as_run(part.run) for part in assembled]
        except (Invalid, ValueError):
            # That release refused the input.
            return None
        places = {
            number: (run_index, result_index)
            for run_index, part in enumerate(assembled)
            for result_index, number in enumerate(part.row_numbers)
        }
        return FormerReading(runs, [list(map(places.get, part.row_numbers)) for part in today])
