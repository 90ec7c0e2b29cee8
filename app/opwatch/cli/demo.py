"""`opwatch demo`: a throw-away server with a real regression, and a simulated lab."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import typer

from opwatch.cli.context import open_database, say
from opwatch.cli.serve import Port, address_of, listen, run_server
from opwatch.demo import lab, repository
from opwatch.services import worker
from opwatch.services.access import projects, tokens
from opwatch.services.admin import series
from opwatch.services.incidents import explanations
from opwatch.services.ingest import graphs, storing, validation
from opwatch.settings import Settings
from opwatch.store import incidents
from opwatch.store.database import Database
from opwatch.store.projects import ProjectSettings


def demo(port: Port = 8000) -> None:
    """Find and explain a real regression on this machine, and simulate a lab. Nothing is kept."""
    listener = listen("127.0.0.1", port)
    url = address_of(listener)
    # uvicorn raises the signal again once it has stopped, which would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="opwatch-demo-")))
        database_url = f"sqlite:///{folder}/opwatch.db"
        settings = Settings(database_url=database_url, private=False, public_url="", root_path="")
        database = stack.enter_context(open_database(settings))
        say("Simulating a lab, and analysing its history...")
        fill_with_lab(database, settings)
        with database.write() as db:
            token = tokens.create(db, "demo", "admin")
        if missing := repository.missing_tools():
            for remedy in missing:
                say(f"Nothing is measured on this machine, because {remedy}")
            _show_lab(url, token)
        else:
            stack.enter_context(_watching(folder, database, url, token))
        run_server(settings, listener, with_worker=True)


def fill_with_lab(database: Database, settings: Settings) -> None:
    now = datetime.now(UTC)
    with database.write() as db:
        project = projects.revise_or_create(db, lab.PROJECT)
        series.configure(db, project, ProjectSettings(simulated=True)).apply()
        graphs.store(db, lab.PROJECT, lab.graph(now), settings)
        for run in lab.runs(now):
            storing.store(db, validation.prepare(run, settings), received_at=run.started_at)
    worker.drain(database)


@contextmanager
def _watching(folder: Path, database: Database, url: str, token: str) -> Iterator[None]:
    """Run the real agent as a lab would, and print the addresses once it has nothing left to do."""
    say("Building and measuring two commits of a C kernel on this machine...")
    with database.write() as db:
        projects.revise_or_create(db, repository.PROJECT)
    watch_file = repository.create(folder / "kernels")
    command = [sys.executable, "-m", "opwatch_agent", "watch", str(watch_file), "--until-idle"]
    own = {"OPWATCH_URL": url, "OPWATCH_TOKEN": token, "OPWATCH_AGENT_HOME": str(folder / "agent")}
    agent = subprocess.Popen(command, env=os.environ | own, cwd=folder, stdout=sys.stderr)
    ending = threading.Event()

    def show_when_idle() -> None:
        agent.wait()
        if not ending.is_set():
            _show_incident(database, url)
            _show_lab(url, token)

    thread = threading.Thread(target=show_when_idle)
    thread.start()
    try:
        yield
    finally:
        ending.set()
        agent.terminate()
        thread.join()


def _show_incident(database: Database, url: str) -> None:
    with database.read() as db:
        project = projects.get(db, repository.PROJECT)
        found = incidents.listed(db, project.id, explanations.REGRESSIONS)
    page = f"{url}/p/{repository.PROJECT}"
    say("")
    if found:
        typer.echo(f"A real regression, measured just now: {page}/incidents/{found[0].number}")
    else:
        typer.echo(f"No regression was measured. The runs, with any build's log: {page}")


def _show_lab(url: str, token: str) -> None:
    typer.echo(f"A simulated lab of six devices: {url}/p/{lab.PROJECT}")
    say(f"To try triage, sign in with {token}\nCtrl-C ends the demo and deletes its data.")
