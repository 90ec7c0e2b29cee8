"""Measure how long a small project's incident takes while 50,000 series are queued in another."""

import argparse
import json
import shutil
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks import long_histories, servers, workload
from benchmarks.servers import Databases, Server, report
from benchmarks.workload import PROJECT
from opwatch.cli.context import tune_interpreter
from opwatch.services.ingest import storing, validation
from opwatch.settings import Settings
from opwatch.store.schema import open_database
from opwatch_agent.wire import Run

DEVICES, CASES = 10, 5000
COMMITS = 3
MOST_SECONDS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=servers.KINDS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        queued = build(Path(scratch, "queued.db"))
        for kind in [options.only] if options.only else servers.KINDS:
            print(kind)
            with servers.databases(kind, Path(scratch)) as where:
                measure(where, queued)


def run(project: str, number: int, device: int, values: list[float]) -> bytes:
    document = workload.header(number, device) | {
        "project": project,
        "device": {"name": f"simulated-{device}"},
        "results": [
            {"name": f"kernel_{index}", "unit": "ms", "value": value}
            for index, value in enumerate(values)
        ],
    }
    return json.dumps(document).encode()


def build(path: Path) -> Path:
    """Every series of the large project doubles at its last commit, which is the most work."""
    tune_interpreter()
    random = np.random.default_rng(0)
    with closing(open_database(f"sqlite:///{path}")) as database, database.write() as db:
        for number in range(COMMITS):
            for device in range(DEVICES):
                values = random.normal(2 if number == COMMITS - 1 else 1, 0.01, CASES).tolist()
                document = Run.model_validate_json(run(PROJECT, number, device, values))
                storing.store(db, validation.prepare(document, Settings()))
    return path


def measure(where: Databases, queued: Path) -> None:
    url, waits = where.create("fleet"), []
    if where.port is None:
        shutil.copy(queued, where.folder / "fleet.db")
    else:
        long_histories.copy_to_postgresql(str(queued), url)
    with servers.opwatch(url) as server:
        while server.get("/healthz")["analysis_backlog"]:
            waits.append(wait_for_incident(server, f"small-{len(waits)}"))
        server.report_memory(f"with {DEVICES * CASES:,} series")
    detail = f"the longest of {len(waits)}; the median is {np.median(waits):.1f}"
    # The first includes the start of the worker's process.
    report("seconds until a small project's incident", max(waits[1:]), detail, most=MOST_SECONDS)


def wait_for_incident(server: Server, project: str) -> float:
    """From the start of the upload that shows a regression."""
    server.upload([run(project, 0, 0, [1.0])])
    started = time.perf_counter()
    server.upload([run(project, 1, 0, [3.0])])
    while not server.get(f"/api/v1/projects/{project}/incidents")["items"]:
        time.sleep(0.1)
    waited = time.perf_counter() - started
    time.sleep(0.5)
    return waited


if __name__ == "__main__":
    main()
