"""Made the files beside this one from a simulated lab. They are never made again.

It needs the code and the tests of commit ce6bbcf. With a checkout of that commit in OLD, it ran as:
PYTHONPATH=OLD/app:OLD/agents:OLD/tests:OLD/tests/server python tests/releases/0.1/lab/make.py
"""

import gzip
import json
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from fastapi.testclient import TestClient
from test_jobs import COMMITS, Agent

from opwatch.server import create_app
from opwatch.services import tokens, worker
from opwatch.settings import Settings
from opwatch.store.schema import open_database
from support.api import PROJECT, Api, commit, make_run, result, sha
from support.lived_in import exported, off_trunk
from support.postgres import Postgres

HERE = Path(__file__).parent


def run_the_lab(api):
    """Leaves a finished confirmation and bisection, and requests in every other state."""
    api.push(map(commit, range(COMMITS)), main=sha(COMMITS - 1))
    api.configure(simulated=True)
    api.send("POST", "notifications", {"kind": "webhook", "url": "http://127.0.0.1/never-called"})
    agent = Agent(api).announce().measure_history()
    agent.serve_all()
    api.send("PATCH", "incidents/1", {"note": "Looks like the µ-kernel's tiling."})
    triage = {"state": "acknowledged", "note": "A fix is\non its way.", "link": "https://a.example"}
    api.send("PATCH", "incidents/1", triage)
    api.upload(
        make_run(
            off_trunk("pull", 128),
            result(samples=[3.0, 3.01, 3.02], verified=True, bytes=4096, details={"isa": "avx2"}),
            result("concat", status="failed", message="out of memory"),
            id="pull",
            branch="pull/1",
            conditions={"sm_clock_mhz": 1980},
            build={"hash": "abc", "command": "make", "log": "ok"},
        )
    )
    api.send("POST", "acceptances", {"commit": sha("pull"), "series": "add_bias", "note": "meant"})
    for number in (100, 101, 102, 103):
        api.send("POST", "requests", {"commit": sha(number)})
    agent.say(agent.lease(), "report", outcome="refused", message="not on the branch")
    api.send("POST", f"jobs/{agent.lease()['id']}/cancel", {})
    agent.lease()
    api.analyse()


def fill(url):
    """Returns the tokens and what the API says, and the export."""
    with closing(open_database(url)) as database:
        with database.write() as db:
            secrets = {role: tokens.create(db, role, role) for role in ("read", "ci", "admin")}
            secrets["write"] = tokens.create(db, "write", "write", PROJECT)
            secrets["revoked"] = tokens.create(db, "revoked")
            tokens.revoke(db, "revoked")
        app = create_app(Settings(database_url=url), database)
        with TestClient(app, headers={"Authorization": f"Bearer {secrets['admin']}"}) as http:
            api = Api(http, lambda: worker.drain(database))
            run_the_lab(api)
            lists = ("runs", "incidents", "jobs", "agents", "notifications")
            answers = {name: api.items(name) for name in lists}
            answers["runs"] = [http.get(f"/api/v1/runs/{r['id']}").json() for r in answers["runs"]]
            return answers | {"tokens": secrets}, exported(api)


def main():
    with tempfile.TemporaryDirectory() as folder, closing(Postgres()) as postgres:
        sqlite_answers, export = fill(f"sqlite:///{folder}/opwatch.db")
        postgresql_answers, _ = fill(url := postgres.create_database())
        files = {
            "opwatch.db": Path(folder, "opwatch.db").read_bytes(),
            "postgresql.sql": subprocess.check_output(["pg_dump", "--no-owner", url]),
            "export.jsonl": export,
            "sqlite-answers.json": json.dumps(sqlite_answers).encode(),
            "postgresql-answers.json": json.dumps(postgresql_answers).encode(),
        }
    for name, data in files.items():
        (HERE / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))


if __name__ == "__main__":
    main()
