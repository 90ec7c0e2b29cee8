"""How the overview's time grows from a project of 50 series to one of 5,000."""

import random
import tempfile
import time
from contextlib import closing

from fastapi.testclient import TestClient

from opwatch.cli.context import tune_interpreter
from opwatch.server import create_app
from opwatch.services import worker
from opwatch.services.ingest import storing, validation
from opwatch.settings import Settings
from opwatch.store.database import Database
from opwatch.store.schema import open_database
from opwatch_agent.wire import Commit, Device, Result, Run

DEVICES, COMMITS, SLOW_FROM = 5, 24, 16
ROUNDS = 40
TARGET = 3
# Each project's number of cases, and how many of them one commit slows on one device.
PROJECTS = {"small": (10, 2), "large": (1000, 2), "large, wide incident": (1000, 200)}


def fill(database: Database, settings: Settings, project: str, cases: int, slowed: int) -> None:
    rng = random.Random(0)
    for number in range(COMMITS):
        commit = Commit(sha=f"r{number}", parents=[f"r{number - 1}"] if number else [])
        for device in range(DEVICES):
            slow = slowed if device == 0 and number >= SLOW_FROM else 0
            results = [
                Result(
                    name=f"case_{case}", unit="ms", value=rng.gauss(1 + (case < slow) / 3, 0.005)
                )
                for case in range(cases)
            ]
            run = Run(
                project=project, commit=commit, device=Device(name=f"gpu-{device}"), results=results
            )
            with database.write() as db:
                storing.store(db, validation.prepare(run, settings))


def main() -> None:
    tune_interpreter()
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(database_url=f"sqlite:///{folder}/opwatch.db", private=False)
        with closing(open_database(settings.database_url)) as database:
            for project, size in PROJECTS.items():
                fill(database, settings, project, *size)
            worker.drain(database)
            best = dict.fromkeys(PROJECTS, float("inf"))
            with TestClient(create_app(settings, database)) as http:
                for project in list(PROJECTS) * ROUNDS:
                    start = time.perf_counter()
                    http.get(f"/p/{project}").raise_for_status()
                    best[project] = min(best[project], time.perf_counter() - start)
    for project, (cases, slowed) in PROJECTS.items():
        ratio = best[project] / best["small"]
        verdict = f"{ratio:5.2f}  target {TARGET} or less  {'met' if ratio <= TARGET else 'MISSED'}"
        label = f"{cases * DEVICES:,} series, {slowed} of them slower"
        print(f"{label:<36}{best[project] * 1e3:7.1f} ms  {'' if project == 'small' else verdict}")


if __name__ == "__main__":
    main()
