"""`opwatch worker` and `opwatch reanalyse`."""

import logging
import os
import signal
import sys
import threading
import time
from typing import Annotated

import typer

from opwatch.cli.context import load_settings, open_database, start_logging, tune_interpreter
from opwatch.services import worker as analysis
from opwatch.services.access import projects
from opwatch.store import backlog

# A pass that is still running this long after the signal is cut short. The next worker resumes it.
_GRACE_SECONDS = 2

log = logging.getLogger(__name__)


def worker(
    until_stdin_closes: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Analyse runs and send notifications, for servers started with --no-worker."""
    start_logging()
    tune_interpreter()
    stop = threading.Event()

    def end_soon() -> None:
        if until_stdin_closes:
            while os.read(sys.stdin.fileno(), 1):
                pass
            stop.set()
        stop.wait()
        time.sleep(_GRACE_SECONDS)
        os._exit(0)

    threading.Thread(target=end_soon, daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    settings = load_settings()
    with open_database(settings) as database:
        log.info("Working on %s", database.name)
        analysis.start_notifying(database, settings.public_url, stop)
        analysis.work(database, stop)


def reanalyse(
    project: Annotated[str | None, typer.Option(help="By default, every project.")] = None,
) -> None:
    """Analyse everything again. Incidents keep their ids and their triage."""
    with open_database() as database:
        with database.write() as db:
            names = (
                [project] if project else [stored.name for stored in projects.visible_to(db, None)]
            )
            for name in names:
                projects.reanalyse(db, name)
        analysis.drain(database)
        with database.read() as db:
            left = backlog.size(db)
    rest = " A running worker is finishing it." if left else ""
    typer.echo(f"Reanalysed {', '.join(names) or 'nothing: there is no project'}.{rest}", err=True)
