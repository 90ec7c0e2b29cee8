"""`opwatch export`, and the part of `opwatch import` that reads an export back."""

import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import typer

from opwatch import importers
from opwatch.cli.arguments import ProjectOption
from opwatch.cli.context import load_settings, open_database, say
from opwatch.errors import Invalid
from opwatch.services import export
from opwatch.services.access import projects
from opwatch_agent.wire.text import counted

_GZIP_MAGIC = b"\x1f\x8b"
_PEEK = 4096


def export_project(project: ProjectOption) -> None:
    """Write a whole project as JSON Lines, which `opwatch import` reads back."""
    with open_database() as database, database.read() as db:
        sys.stdout.buffer.writelines(export.lines_of(db, projects.get(db, project)))
    sys.stdout.buffer.flush()


def is_in(path: Path) -> bool:
    """Whether a file, or standard input, holds an export, gzipped or not."""
    start = _start(path)
    if start.startswith(_GZIP_MAGIC):
        with suppress(zlib.error):
            start = zlib.decompressobj(wbits=31).decompress(start, _PEEK)
    return importers.is_export(start)


def read_back(path: Path, project: str | None, *, dry_run: bool) -> None:
    """Read an export as a stream, since it may be far larger than memory."""
    warnings: list[str] = []
    if dry_run:
        for run in export.runs_in(_lines(path), warnings):
            named = run.model_copy(update={"project": project or run.project})
            typer.echo(named.model_dump_json(exclude_unset=True).encode())
    else:
        settings = load_settings()
        with open_database(settings) as database:
            restored = export.restore(database, _lines(path), project, settings)
        warnings = restored.warnings
        say(
            f"Stored {restored.created:,} of {counted(restored.runs, 'run')} in {restored.project}."
        )
    for warning in warnings:
        say(f"warning: {warning}")


def _start(path: Path) -> bytes:
    if str(path) == "-":
        stdin = sys.stdin.buffer
        return stdin.peek(_PEEK) if isinstance(stdin, io.BufferedReader) else b""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(_PEEK)


def _lines(path: Path) -> Iterator[bytes]:
    is_gzip = _start(path).startswith(_GZIP_MAGIC)
    with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
        try:
            yield from gzip.open(file) if is_gzip else file  # noqa: SIM115
        except EOFError:
            # A gzip stream that is cut off ends like a plain file that is.
            return
        except (gzip.BadGzipFile, zlib.error) as error:
            raise Invalid(f"the gzip data is damaged: {error}") from None
