"""What commands share: the settings, the database, and ways to print."""

import gc
import sys
from collections.abc import Iterable, Sequence
from contextlib import closing

import typer
from pydantic import ValidationError
from rich.console import Console
from rich.table import Table

from opwatch.cli import logs
from opwatch.errors import Invalid
from opwatch.settings import Settings
from opwatch.store import schema
from opwatch.store.database import Database
from opwatch_agent.wire.text import printable


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name = f"OPWATCH_{first['loc'][0]}".upper() if first["loc"] else ""
        raise Invalid(first["msg"].removeprefix("Value error, "), name) from None


def open_database(settings: Settings | None = None) -> closing[Database]:
    return closing(schema.open_database((settings or load_settings()).database_url))


def say(message: str) -> None:
    """Print a message on stderr, with control codes in users' text spelled out."""
    typer.echo("\n".join(map(printable, message.split("\n"))), err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    # As wide as it needs, so that ids and names can be copied whole.
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)


def tune_interpreter() -> None:
    """For the server, the worker and imports, which make many small objects and few cycles."""
    # At the default pace, looking for cycles takes a third of the time of an analysis.
    gc.set_threshold(100_000)
    # A read lets go of the interpreter at each row, and waits this long behind an import's thread.
    sys.setswitchinterval(0.0002)


def start_logging() -> None:
    logs.start(load_settings().log_format)
