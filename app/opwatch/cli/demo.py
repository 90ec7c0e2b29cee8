"""`opwatch demo`: a throw-away server with this machine's results and a simulated lab's."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from datetime import UTC, datetime
from pathlib import Path

import typer

from opwatch.cli.context import open_database, say
from opwatch.cli.serve import Port, address_of, listen, run_server
from opwatch.demo import lab
from opwatch.services import worker
from opwatch.services.access import projects, tokens
from opwatch.services.admin import series
from opwatch.services.ingest import graphs, storing, validation
from opwatch.settings import Settings
from opwatch.store.database import Database
from opwatch.store.projects import ProjectSettings

_THIS_MACHINE = "this-machine"


def demo(port: Port = 8000) -> None:
    """Measure this machine, and show it beside a simulated lab. Nothing is kept afterwards."""
    listener = listen("127.0.0.1", port)
    # uvicorn raises the signal again once it has stopped, which would leave the folder behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with tempfile.TemporaryDirectory(prefix="opwatch-demo-") as folder:
        url = f"sqlite:///{folder}/opwatch.db"
        settings = Settings(database_url=url, private=False, public_url="", root_path="")
        with open_database(settings) as database:
            say("Simulating a lab, and analysing its history...")
            fill_with_lab(database, settings)
            with database.write() as db:
                token = tokens.create(db, "demo", "admin")
        arguments = (address_of(listener), token, Path(folder, "agent"))
        threading.Thread(target=_measure, args=arguments, daemon=True).start()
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


def _measure(url: str, token: str, home: Path) -> None:
    """Run the real agent, which uploads to the server as any other would."""
    command = [sys.executable, "-m", "opwatch_agent", "run", "ops", "dot4", "--quick"]
    command += ["--project", _THIS_MACHINE, "--commit", "demo", "--branch", "main"]
    agent = {"OPWATCH_URL": url, "OPWATCH_TOKEN": token, "OPWATCH_AGENT_HOME": str(home)}
    say("Measuring this machine...")
    ended = subprocess.run(command, env=os.environ | agent, cwd=home.parent, stdout=sys.stderr)
    say("")
    # 1 means that a case was wrong or failed, which the page shows.
    if ended.returncode in (0, 1):
        typer.echo(f"This machine:    {url}/p/{_THIS_MACHINE}")
    else:
        say("This machine could not be measured: the agent's message above says why.")
    typer.echo(f"A simulated lab: {url}/p/{lab.PROJECT}")
    say(f"To try triage, sign in with {token}\nCtrl-C ends the demo and deletes its data.")
