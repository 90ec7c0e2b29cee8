"""Measure the worker's processor time for each new run, beside that of release 0.1.

Both get the same runs in turn, as real servers with their workers. OPWATCH_SAMPLE_DATA names the
folder with the real histories, and the release is taken from git.
"""

import argparse
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks import servers, workload
from benchmarks.servers import Databases, Server, report
from opwatch import importers

RELEASE = "ce6bbcf"
REAL = {"CUDA.jl": "cuda-jl.data.js", "Metal.jl": "metal-jl.data.js"}
REAL_TARGET, SYNTHETIC_TARGET = 10, 5
# More than either release reads of a series.
SYNTHETIC_COMMITS = 420
# The newest runs are uploaded one at a time, and each is analysed before the next.
NEW_RUNS = 6


@dataclass(frozen=True)
class Workload:
    name: str
    runs: list[bytes]
    target: int


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=servers.KINDS)
    parser.add_argument("--workload", choices=[*REAL, "synthetic"])
    options = parser.parse_args()
    loads = [load for load in workloads() if options.workload in (None, load.name)]
    with tempfile.TemporaryDirectory() as scratch:
        release = Path(scratch, "release")
        release.mkdir()
        archive = subprocess.check_output(
            ["git", "archive", RELEASE], cwd=Path(__file__).parents[1]
        )
        subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
        for kind in [options.only] if options.only else servers.KINDS:
            print(f"{kind}: release 0.1's processor time for a new run over today's")
            with servers.databases(kind, Path(scratch)) as where:
                measure(where, release, loads)


def workloads() -> Iterator[Workload]:
    if folder := os.environ.get("OPWATCH_SAMPLE_DATA"):
        for name, file in REAL.items():
            content = Path(folder, "formats", "github-action-benchmark", file).read_bytes()
            runs = importers.read(content, importers.Options(project=name)).complete()
            documents = [run.model_dump_json(exclude_defaults=True).encode() for run in runs]
            yield Workload(name, documents, REAL_TARGET)
    else:
        print("The real histories are left out, because OPWATCH_SAMPLE_DATA is not set.")
    runs = [workload.run(number, 0) for number in range(SYNTHETIC_COMMITS)]
    yield Workload("synthetic", runs, SYNTHETIC_TARGET)


def measure(where: Databases, release: Path, loads: list[Workload]) -> None:
    with (
        servers.opwatch(where.create("released"), release) as released,
        servers.opwatch(where.create("today")) as current,
    ):
        sides = released, current
        # Loading is not measured, so both do it at once.
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: _load(server, loads), sides))
        for load in loads:
            compare(where, sides, load)


def compare(where: Databases, sides: tuple[Server, Server], load: Workload) -> None:
    new = load.runs[-NEW_RUNS:]
    rounds = [[_analyse(where, server, run) for server in sides] for run in new]
    updates = sum(len(json.loads(run)["results"]) for run in new)
    old, today = (sum(seconds) / updates for seconds in zip(*rounds, strict=True))
    detail = f"{today * 1e3:.2f} against {old * 1e3:.2f} ms a series, {1 / today:,.0f} updates/s"
    report(f"{load.name}, {updates // NEW_RUNS} series", old / today, detail, least=load.target)


def _load(server: Server, loads: list[Workload]) -> None:
    """Have the histories analysed at once, and then a further run, so that all code has run."""
    histories = [load.runs[:-NEW_RUNS] for load in loads]
    # A worker that is stopped while it writes would keep the lock, so it must have started up.
    server.upload([history[0] for history in histories])
    server.wait_for_analysis()
    server.worker.suspend()
    try:
        server.upload([run for history in histories for run in history[1:-1]])
    finally:
        server.worker.resume()
    server.wait_for_analysis()
    server.upload([history[-1] for history in histories])
    server.wait_for_analysis()


def _analyse(where: Databases, server: Server, run: bytes) -> float:
    """The processor time of the worker for a run, and of PostgreSQL's processes that serve it."""
    started = _processor_seconds(where, server.worker)
    server.upload([run])
    server.wait_for_analysis()
    ended = _processor_seconds(where, server.worker)
    return sum(seconds - started.get(pid, 0) for pid, seconds in ended.items())


def _processor_seconds(where: Databases, worker: psutil.Process) -> dict[int, float]:
    """By process id. The worker's other threads only poll for notifications, runs or no runs."""
    (analysis,) = (thread for thread in worker.threads() if thread.id == worker.pid)
    backends = {process.pid: sum(process.cpu_times()[:2]) for process in where.backends(worker)}
    return backends | {worker.pid: analysis.user_time + analysis.system_time}


if __name__ == "__main__":
    main()
