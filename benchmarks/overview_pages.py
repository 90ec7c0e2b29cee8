"""How long the pages across devices and releases take at 5,000 series, and the matrix at 100,000.

python -m benchmarks.overview_pages [--commits N] [--keep FOLDER]

Times are the processor's. Each page is timed on its first view, after one more run, and repeated.
"""

import argparse
import random
import tempfile
import time
from contextlib import closing
from itertools import product
from pathlib import Path
from uuid import uuid4

from fastapi.testclient import TestClient

from opwatch.cli.context import tune_interpreter
from opwatch.server import create_app
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.ingest import storing, validation
from opwatch.settings import Settings
from opwatch.store import projects as project_store
from opwatch.store.database import Database
from opwatch.store.schema import open_database
from opwatch_agent.wire import Commit, Device, Result, Run

TARGET_SECONDS = 0.5
# Each project's devices and cases.
SIZES = {"lab": (5, 1000), "wide": (50, 2000)}
PAGES = (
    *("lab/scores", "lab/scores/figure", "lab/report", "lab/noise", "lab/curves", "lab/matrix"),
    *("lab/matrix?show=peak", "lab/matrix?show=device:gpu-0", "wide/matrix"),
    "wide/matrix?show=peak",
)


def upload(database: Database, project: str, number: int, device: int) -> None:
    rng = random.Random(f"{number} {device}")
    results = [
        Result(
            suite=f"suite_{case % 40 // 10}",
            name=f"case_{case // 10}",
            params={"size": 4 ** (case % 10)},
            unit="ms",
            value=rng.gauss(1 + case % 10, 0.01),
            bytes=10**8,
        )
        for case in range(SIZES[project][1] - 1)
    ]
    run = Run(
        id=uuid4().hex,
        project=project,
        commit=Commit(sha=f"r{number}", parents=[f"r{number - 1}"] if number else []),
        device=Device(name=f"gpu-{device}"),
        results=[*results, Result(suite="peak", name="copy", unit="GB/s", value=200, control=True)],
    )
    with database.write() as db:
        storing.store(db, validation.prepare(run, Settings()))


def measure(http: TestClient, database: Database, page: str) -> list[float]:
    def seconds() -> float:
        started = time.process_time()
        http.get(f"/p/{page}").raise_for_status()
        return time.process_time() - started

    project = page.partition("/")[0]
    # Templates are compiled and modules imported once in a server's life.
    seconds()
    with database.write() as db:
        project_store.invalidate_cached_history(db, projects.get(db, project).id)
    first = seconds()
    with database.read() as db:
        number = len(history.of(db, projects.get(db, project)).trunk.commits)
    upload(database, project, number, 0)
    times = [first, seconds(), seconds()]
    for device in range(1, SIZES[project][0] if project == "lab" else 0):
        upload(database, project, number, device)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="A folder that keeps the database between runs")
    given = parser.parse_args()
    commits = {"lab": given.commits, "wide": 1}
    tune_interpreter()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(given.keep or folder, f"overview-{given.commits}.db")
        settings, is_new = (
            Settings(database_url=f"sqlite:///{file}", private=False),
            not file.exists(),
        )
        with closing(open_database(settings.database_url)) as database:
            for project, (devices, _) in SIZES.items() if is_new else ():
                for number, device in product(range(commits[project]), range(devices)):
                    upload(database, project, number, device)
            print(f"{'':<32}{'first':>8}{'new run':>9}{'again':>8}  target {TARGET_SECONDS} s")
            with TestClient(create_app(settings, database)) as http:
                for page in PAGES:
                    times = measure(http, database, page)
                    verdict = "met" if max(times) <= TARGET_SECONDS else "MISSED"
                    print(f"{page:<31}{''.join(f'{taken:7.2f} s' for taken in times)}  {verdict}")


if __name__ == "__main__":
    main()
