"""Measure a timeline of 100,000 points, and how pruning branches grows with their number."""

import argparse
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import sqlalchemy as sa
from fastapi.testclient import TestClient

from benchmarks import servers, workload
from benchmarks.servers import Databases, report
from benchmarks.workload import PROJECT, sha
from opwatch.cli.context import tune_interpreter
from opwatch.server import create_app
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.admin import removal
from opwatch.services.history import points
from opwatch.services.ingest import graphs, storing, validation
from opwatch.settings import Settings
from opwatch.store import series
from opwatch.store.database import Db
from opwatch.store.schema import open_database
from opwatch.store.tables import results, run_bodies, runs
from opwatch_agent.wire import CommitGraph, Run

POINTS = 100_000
BRANCHES, COMMITS_A_BRANCH = 100, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=servers.KINDS)
    options = parser.parse_args()
    tune_interpreter()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in [options.only] if options.only else servers.KINDS:
            with servers.databases(kind, Path(scratch)) as where:
                print(kind)
                timeline(where)
                small, large = (prune_seconds(where, BRANCHES * times) for times in (1, 10))
                detail = f"{large * 1e3:.0f} against {small * 1e3:.0f} ms; the target is about 10"
                report("prune, with ten times the branches and commits", large / small, detail)


def timeline(where: Databases) -> None:
    url = where.create("timeline")
    with closing(open_database(url)) as database:
        with database.write() as db:
            _store_trunk(db, POINTS)
            _store_run(db, workload.commit(0), "main")
            _repeat_first_run(db, POINTS)
        with TestClient(create_app(Settings(database_url=url), database)) as http:
            times = []
            for _ in range(4):
                started = time.perf_counter()
                http.get(f"/p/{PROJECT}/cases/1?last=0").raise_for_status()
                times.append(time.perf_counter() - started)
        with database.read() as db:
            project = projects.get(db, PROJECT)
            line, wanted = history.of(db, project).trunk, series.of_cases(db, [1])
            started = time.perf_counter()
            points.whole(db, line, wanted)
            whole = time.perf_counter() - started
    detail = f"best of 3; the first, which also reads the graph, took {times[0]:.1f} s"
    report(f"seconds for a timeline of {POINTS:,} points", min(times[1:]), detail, most=1)
    detail = "the first release's page began with that"
    report("the same, over reading all of its points", min(times[1:]) / whole, detail, most=0.33)


def prune_seconds(where: Databases, branches: int) -> float:
    """Every second branch is dead."""
    with closing(open_database(where.create("prune"))) as database:
        with database.write() as db:
            _store_trunk(db, branches * COMMITS_A_BRANCH)
            for number in range(branches):
                fork = workload.commit(number * COMMITS_A_BRANCH)
                tip = fork | {"sha": sha(-1 - number), "parents": [fork["sha"]]}
                started_at = fork["committed_at"] if number % 2 else None
                _store_run(db, tip, f"pull/{number}", started_at=started_at)
        started = time.perf_counter()
        with database.write() as db:
            removal.prune(db, projects.revise(db, PROJECT), None, 30).apply()
        return time.perf_counter() - started


def _store_trunk(db: Db, length: int) -> None:
    graph = {
        "commits": list(map(workload.commit, range(length))),
        "branches": {"main": sha(length - 1)},
    }
    graphs.store(db, PROJECT, CommitGraph.model_validate(graph), Settings())


def _store_run(db: Db, commit: object, branch: str, **fields: object) -> None:
    document = {
        "project": PROJECT,
        "commit": commit,
        "branch": branch,
        "device": {"name": "simulated"},
        "results": [{"name": "kernel", "unit": "s", "samples": [0.99, 1.0, 1.01]}],
    }
    storing.store(db, validation.prepare(Run.model_validate(document | fields), Settings()))


def _repeat_first_run(db: Db, count: int) -> None:
    """Copy its rows to each later commit, with 1% noise. Ids follow commits' numbers."""
    run, body, result = (
        db.execute(sa.select(table)).mappings().one() for table in (runs, run_bodies, results)
    )
    values = dict(enumerate(np.random.default_rng(0).normal(1, 0.01, count - 1).tolist(), 2))
    db.execute(
        sa.insert(runs),
        [{**run, "id": key, "public_id": str(key), "commit_id": key} for key in values],
    )
    db.execute(sa.insert(run_bodies), [{**body, "run_id": key} for key in values])
    db.execute(
        sa.insert(results),
        [{**result, "run_id": key, "value": value} for key, value in values.items()],
    )


if __name__ == "__main__":
    main()
