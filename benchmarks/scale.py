"""Measure what slows from 1 million to 10 million results, and with a graph of 100,000 commits."""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from benchmarks import long_histories, servers, workload
from benchmarks.servers import API, Databases, Server, report
from benchmarks.workload import DEVICES, PROJECT, RESULTS, sha

# The commits of each database. Each has 800 results.
LENGTHS = {"million": 1_250, "ten_million": 12_500}
MOST_SLOWDOWN = 1.5
GRAPH_COMMITS = 100_000
_COMMITS_A_REQUEST = 5_000


@dataclass
class Lab:
    """A server on a long history, which grows a little with each measurement."""

    server: Server
    numbers: Iterator[int]
    head: int = 0

    @classmethod
    def on(cls, server: Server) -> "Lab":
        newest = server.get(f"{API}/runs", limit=1)["items"][0]["commit"]
        server.wait_for_analysis()
        return cls(server, count(next(number for number in count() if sha(number) == newest) + 1))

    def ingest(self) -> float:
        runs = [workload.run(next(self.numbers), 0) for _ in range(20)]
        seconds = self.server.upload(runs)
        self.server.wait_for_analysis()
        return seconds / len(runs)

    def analyse(self) -> float:
        """From one run's upload until the backlog is empty."""
        self.head = next(self.numbers)
        self.server.upload([workload.run(self.head, 0)])
        started = time.perf_counter()
        self.server.wait_for_analysis()
        return time.perf_counter() - started

    def keep_up(self) -> float:
        """Seconds for each run, from uploading one for every device until the backlog is empty."""
        number = next(self.numbers)
        started = time.perf_counter()
        self.server.upload([workload.run(number, device) for device in range(DEVICES)])
        self.server.wait_for_analysis()
        return (time.perf_counter() - started) / DEVICES

    def points(self) -> float:
        series = self.server.get(f"{API}/series", limit=1)["items"][0]["id"]
        return self._read(f"{API}/series/{series}/points?limit=1000")

    def compare(self) -> float:
        return self._read(f"{API}/compare?base={sha(self.head - 1)}&head={sha(self.head)}")

    def gate(self) -> float:
        return self._read(f"{API}/gate?head={sha(self.head)}")

    def overview(self) -> float:
        return self._read(f"/p/{PROJECT}")

    def _read(self, path: str) -> float:
        """The first read after a write, which finds the server's copy of the history stale."""
        self.server.seconds("POST", f"{API}/commits", json={"commits": []})
        self.server.wait_for_analysis()
        return self.server.seconds("GET", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=servers.KINDS)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the databases for next time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for kind in [options.only] if options.only else servers.KINDS:
            with servers.databases(kind, (options.keep or Path(scratch)).absolute()) as where:
                for name, length in LENGTHS.items():
                    long_histories.ensure(where, name, length)
                print(f"{kind}: 10 million results over 1 million")
                growth(where)
                print(f"{kind}: {GRAPH_COMMITS:,} commits")
                large_graph(where)


def growth(where: Databases) -> None:
    with ExitStack() as stack:
        labs = [Lab.on(stack.enter_context(servers.opwatch(where.url(name)))) for name in LENGTHS]
        _slowdown(labs, "ingest of a run", Lab.ingest, 5)
        _slowdown(labs, "analysis of a new run", Lab.analyse, 7)
        _slowdown(labs, "the newest 1,000 points", Lab.points, 15)
        _slowdown(labs, f"a compare of {RESULTS} series", Lab.compare, 7)
        _slowdown(labs, "the gate", Lab.gate, 7)
        _slowdown(labs, "the overview", Lab.overview, 15)
        per_run = statistics.median(labs[-1].keep_up() for _ in range(7))
        report("runs that one worker analyses a minute", 60 / per_run, "one a device", least=50)
        labs[-1].server.report_memory("at 10 million")
        stored = LENGTHS["ten_million"] * DEVICES * RESULTS
    detail = f"of which {where.cache_size('ten_million') / stored:.1f} are the worker's caches"
    report("bytes a result at 10 million", where.size("ten_million") / stored, detail, most=150)


def _slowdown(labs: list[Lab], label: str, measure: Callable[[Lab], float], rounds: int) -> float:
    """Measure both in turn, and report their medians' ratio. Returns the larger lab's seconds."""
    times = [[measure(lab) for lab in labs] for _ in range(rounds)]
    small, large = map(statistics.median, zip(*times, strict=True))
    detail = f"{large * 1e3:.1f} against {small * 1e3:.1f} ms, medians of {rounds}"
    report(label, large / small, detail, most=MOST_SLOWDOWN)
    return float(large)


def large_graph(where: Databases) -> None:
    """A repository's whole graph arrives, and then runs of its newest commits."""
    with servers.opwatch(where.create("graph")) as server:
        head, seconds = GRAPH_COMMITS - 1, 0.0
        for start in range(0, GRAPH_COMMITS, _COMMITS_A_REQUEST):
            part = list(map(workload.commit, range(start, start + _COMMITS_A_REQUEST)))
            seconds += server.seconds("POST", f"{API}/commits", json={"commits": part})
        seconds += server.seconds("POST", f"{API}/commits", json={"branches": {"main": sha(head)}})
        report("seconds to send the graph", seconds, f"{_COMMITS_A_REQUEST:,} commits a request")
        rounds = []
        for number in range(head, head + 7):
            upload = server.upload([workload.run(number, 0)])
            server.wait_for_analysis()
            rounds.append((upload, server.seconds("GET", f"{API}/gate?head={sha(number)}")))
        for label, times in zip(("an upload", "the gate"), zip(*rounds, strict=True), strict=True):
            detail = f"median of {len(times)}; the first took {times[0] * 1e3:.0f} ms"
            report(f"ms for {label}", statistics.median(times) * 1e3, detail)
        server.report_memory("with the graph")


if __name__ == "__main__":
    main()
