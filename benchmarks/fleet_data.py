"""The simulated projects that `benchmarks.fleet` asks about, built once and then reused."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import workload
from benchmarks.servers import Databases
from opwatch.services import worker
from opwatch.services.ingest import storing, validation
from opwatch.settings import Settings
from opwatch.store import copying
from opwatch.store.schema import open_database
from opwatch_agent.wire import Run

COMMITS = 10
# From this commit on, the series of the slowed devices take 30% longer.
SLOW_FROM = 7
# A pull request on the newest commit, which slows this many cases on each device.
PROPOSAL, SLOWED_BY_PROPOSAL = workload.sha(-1), 5
_NAME = "fleet"


class Shape(NamedTuple):
    devices: int
    cases: int
    slowed_devices: int


PROJECTS = {
    "wide": Shape(10, 5000, 10),
    "hundred": Shape(100, 5, 50),
    "thousand": Shape(1000, 5, 500),
}


def analysed(where: Databases) -> str:
    """The URL of a database with every project. PostgreSQL's is a copy of SQLite's."""
    sqlite = Databases(where.folder)
    if not _marker(sqlite).exists():
        with closing(open_database(sqlite.create(_NAME))) as database, database.write() as db:
            for project, shape in PROJECTS.items():
                for document in runs(project, shape):
                    storing.store(db, validation.prepare(Run.model_validate(document), Settings()))
        _marker(sqlite).touch()
    with closing(open_database(sqlite.url(_NAME))) as source:
        worker.drain(source)
        if not _marker(where).exists():
            target = open_database(where.create(_NAME))
            with closing(target), source.read() as rows, target.write() as db:
                copying.replace_all(rows, db)
                db.exec_driver_sql("ANALYZE")
            _marker(where).touch()
    with closing(open_database(where.url(_NAME))) as database:
        worker.drain(database)
    return where.url(_NAME)


def _marker(where: Databases) -> Path:
    return where.folder / f"{_NAME}.{'postgresql' if where.port else 'sqlite'}.built"


def runs(project: str, shape: Shape, commits: int = COMMITS) -> Iterator[dict[str, Any]]:
    """Each device's run of each commit, with 1% noise, and then of the pull request."""
    random = np.random.default_rng(0)
    for number in range(commits + 1):
        commit, branch = workload.commit(number), "main"
        if number == commits:
            commit, branch = commit | {"sha": PROPOSAL}, "pull/1"
        for device in range(shape.devices):
            values = np.geomspace(0.01, 100, shape.cases) * random.normal(1, 0.01, shape.cases)
            values *= 1.3 if number >= SLOW_FROM and device < shape.slowed_devices else 1
            values[:SLOWED_BY_PROPOSAL] *= 1.5 if number == commits else 1
            yield {
                "project": project,
                "commit": commit,
                "branch": branch,
                "started_at": commit["committed_at"],
                "device": {"name": f"simulated-{device}", "kind": "gpu"},
                "results": [_result(index, value) for index, value in enumerate(values.tolist())],
            }


def _result(index: int, value: float) -> dict[str, Any]:
    case = {"suite": "ops", "name": f"kernel_{index // 4}", "params": {"batch": 8 ** (index % 4)}}
    return case | {"backend": "cuda", "unit": "ms", "value": value}
