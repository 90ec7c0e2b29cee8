"""Measure ingest against a bare route, the bytes of a result, and reads during an import."""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import servers, workload
from benchmarks.servers import API, Databases, Server, report
from benchmarks.workload import DEVICES, RESULTS, SAMPLES

ROUNDS = 6
COMMITS_A_ROUND = 25
IMPORTED_COMMITS = 125


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=servers.KINDS)
    only = parser.parse_args().only
    for kind in [only] if only else servers.KINDS:
        print(kind)
        with (
            tempfile.TemporaryDirectory() as folder,
            servers.databases(kind, Path(folder)) as where,
        ):
            measure(where)


def measure(where: Databases) -> None:
    with (
        servers.opwatch(where.create("lab")) as server,
        servers.serving(where.create("bare"), "benchmarks.bare_route") as bare,
    ):
        ingest(where, server, bare)
        commits = ROUNDS * COMMITS_A_ROUND
        reads_during_import(server, range(commits, commits + IMPORTED_COMMITS))


def ingest(where: Databases, server: Server, bare: Server) -> None:
    """One client sends the same runs to each in turn. The worker rests in the bare route's turn."""
    rounds, sizes = [], []
    for start in range(0, ROUNDS * COMMITS_A_ROUND, COMMITS_A_ROUND):
        runs = workload.runs(range(start, start + COMMITS_A_ROUND))
        rounds.append([len(runs) * RESULTS / target.upload(runs) for target in (bare, server)])
        server.wait_for_analysis()
        sizes.append((where.size("lab"), where.cache_size("lab")))
    ratio = statistics.median(ours / theirs for theirs, ours in rounds)
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{ours:,.0f} against {theirs:,.0f} results a second, medians of {ROUNDS} rounds"
    report("ingest over the bare route's rate", ratio, detail, least=0.8)
    # The first round also pays for the schema and the series, which no later result does.
    added = (ROUNDS - 1) * COMMITS_A_ROUND * DEVICES * RESULTS
    whole, cached = (
        (last - first) / added for first, last in zip(sizes[0], sizes[-1], strict=True)
    )
    # A cache holds a series' newest few hundred results, which in so short a history are all.
    detail = f"growth over {added:,}; {whole:.0f} with the caches, which are still filling"
    report(f"bytes a result of {SAMPLES} samples", whole - cached, detail, most=150)
    report("kB of cache a series", sizes[-1][1] / (DEVICES * RESULTS) / 1e3)


def reads_during_import(server: Server, commits: range) -> None:
    series = server.get(f"{API}/series", limit=1)["items"][0]["id"]

    def read() -> float:
        time.sleep(0.05)
        return server.seconds("GET", f"{API}/series/{series}/points")

    idle = statistics.median(read() for _ in range(20))
    file = b"\n".join(workload.runs(commits))
    busy = []
    with ThreadPoolExecutor() as pool:
        importing = pool.submit(server.seconds, "POST", f"{API}/imports", content=file)
        while not importing.done():
            busy.append(read())
    detail = (
        f"median of {len(busy)}; slowest {max(busy) * 1e3:.0f} ms, idle {idle * 1e3:.0f} ms; "
        f"{len(commits) * DEVICES * RESULTS:,} results took {importing.result():.1f} s"
    )
    report("ms to read a series during an import", statistics.median(busy) * 1e3, detail)
    report("server's peak MB with the import", servers.peak_megabytes(server.process), most=300)


if __name__ == "__main__":
    main()
