"""Measure answers about 50,000 series and 1,000 devices, and the server under sixteen gates."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx

from benchmarks import fleet_data, servers, workload
from benchmarks.fleet_data import PROJECTS, PROPOSAL, SLOW_FROM
from benchmarks.servers import Server, report
from opwatch_agent.wire.report import EXIT_CODES

WIDE = "/api/v1/projects/wide"
GATES_AT_ONCE = 16
ROUNDS = 3
# The worst 50 rows, with their reasons, the count of the rest and the verdict.
_MOST_LINES = 100
# The server keeps a comparison, so a gate that is to be worked out afresh requires other devices.
_DEVICES = [f"simulated-{number}" for number in range(PROJECTS["wide"].devices)]
_REQUIREMENTS = itertools.combinations(_DEVICES, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=servers.KINDS)
    parser.add_argument("--keep", type=Path, help="a folder in which the databases are reused")
    options = parser.parse_args()
    for kind in [options.only] if options.only else servers.KINDS:
        with (
            tempfile.TemporaryDirectory() as scratch,
            servers.databases(kind, options.keep or Path(scratch)) as where,
        ):
            print(kind)
            url = fleet_data.analysed(where)
            with servers.opwatch(url) as server:
                warm_up(server)
                under_load(server)
            with servers.opwatch(url) as server:
                warm_up(server)
                comparisons(server)
                incidents(server)
                many_devices(server)
                paging(server)


def median_seconds(server: Server, path: str, **query: Any) -> float:
    return statistics.median(server.seconds("GET", path, params=query) for _ in range(ROUNDS))


def warm_up(server: Server) -> None:
    """Templates are compiled and modules imported once in a server's life."""
    server.get("/api/v1/projects/hundred/gate", head=PROPOSAL)
    for page in ("/p/hundred", "/p/hundred/incidents/1"):
        server.seconds("GET", page)


def write_to_wide(server: Server) -> None:
    """After any write, the server works out its comparisons and sums up its incidents anew."""
    server.seconds("POST", f"{WIDE}/commits", json={"commits": []})
    while not server.get(f"{WIDE}/incidents", kind="failure")["analysed"]:
        time.sleep(0.2)


def new_gate(head: str = PROPOSAL) -> dict[str, Any]:
    return {"head": head, "rows": "notable", "require": next(_REQUIREMENTS)}


def under_load(server: Server) -> None:
    """Half of the gates are one question with every row, and half are short and all differ."""
    half = GATES_AT_ONCE // 2
    questions = [{"head": PROPOSAL}] * half + [new_gate() for _ in range(half)]
    health, uploads = [], []
    with ThreadPoolExecutor(GATES_AT_ONCE) as pool:
        started = time.perf_counter()
        gates = [pool.submit(_refusals, server, question) for question in questions]
        while not all(gate.done() for gate in gates):
            health.append(server.seconds("GET", "/healthz"))
            uploads.append(server.http.post("/api/v1/runs", content=workload.run(len(uploads), 0)))
            time.sleep(0.25)
        elapsed = time.perf_counter() - started
    refusals = sum(gate.result() for gate in gates)
    detail = f"{refusals} refused with Retry-After, and asked again"
    report(f"seconds for {GATES_AT_ONCE} gates at once", elapsed, detail)
    slowest = max(upload.elapsed.total_seconds() for upload in uploads)
    detail = f"of {len(uploads)}; the slowest took {slowest * 1e3:.0f} ms"
    report(
        "share of uploads stored meanwhile",
        statistics.mean(u.is_success for u in uploads),
        detail,
        least=1,
    )
    detail = f"the median is {statistics.median(health) * 1e3:.0f}"
    report("ms for the slowest /healthz", max(health) * 1e3, detail, most=200)
    report("server's peak MB", servers.peak_megabytes(server.process), most=600)
    server.http.delete(servers.API, params={"confirm": True}).raise_for_status()


def _refusals(server: Server, question: dict[str, Any]) -> int:
    with server.http.stream("GET", f"{WIDE}/gate", params=question) as answer:
        for _ in answer.iter_raw():
            pass
    if answer.status_code != httpx.codes.SERVICE_UNAVAILABLE:
        answer.raise_for_status()
        return 0
    time.sleep(int(answer.headers["Retry-After"]))
    return 1 + _refusals(server, question)


def comparisons(server: Server) -> None:
    def gates(label: str, questions: Sequence[dict[str, Any]]) -> None:
        seconds = [server.seconds("GET", f"{WIDE}/gate", params=asked) for asked in questions]
        again = server.http.get(f"{WIDE}/gate", params=questions[-1])
        detail = (
            f"{len(again.content) / 1e3:.0f} kB; asked again, {again.elapsed.total_seconds():.2f} s"
        )
        report(f"seconds for a notable gate, {label}", statistics.median(seconds), detail, most=2)

    gates("a server's first", [new_gate()])
    gates("50 series slower", [new_gate() for _ in range(ROUNDS)])
    gates("all slower", [new_gate(workload.sha(SLOW_FROM)) for _ in range(ROUNDS)])
    report("lines of that gate's table in a terminal", table_lines(server), most=_MOST_LINES)


def table_lines(server: Server) -> int:
    token = server.http.headers["Authorization"].removeprefix("Bearer ")
    variables = {"OPWATCH_URL": str(server.http.base_url), "OPWATCH_TOKEN": token}
    gate = ["gate", workload.sha(SLOW_FROM), "--project", "wide"]
    printed = subprocess.run(
        [sys.executable, "-m", "opwatch_agent", *gate],
        env=os.environ | variables | {"COLUMNS": "120"},
        capture_output=True,
        text=True,
    )
    if printed.returncode != EXIT_CODES["fail"]:
        raise SystemExit(f"the gate ended with {printed.returncode}: {printed.stderr}")
    return len(printed.stdout.splitlines())


def paging(server: Server) -> None:
    cursors = range(0, PROJECTS["wide"].devices * PROJECTS["wide"].cases, 1000)

    def whole() -> float:
        return server.seconds("GET", f"{WIDE}/gate", params=new_gate() | {"rows": "all"})

    def pages() -> float:
        write_to_wide(server)
        asked = {"head": PROPOSAL, "base": "main"}
        return sum(
            server.seconds("GET", f"{WIDE}/compare", params=asked | {"cursor": cursor})
            for cursor in cursors
        )

    rounds = [(pages(), whole()) for _ in range(ROUNDS)]
    paged, at_once = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{paged:.1f} s for {len(cursors)} pages, against {at_once:.1f} s"
    report("paging through compare, over a whole gate", paged / at_once, detail, most=1.25)


def incidents(server: Server) -> None:
    short = {"limit": 1, "changes": 20}
    answer = server.http.get(f"{WIDE}/incidents", params=short)
    (incident,) = answer.json()["items"]
    detail = f"of {incident['change_count']:,} changes"
    report("kB of incidents?limit=1&changes=20", len(answer.content) / 1e3, detail, most=100)

    def read(label: str, path: str, most: float, **query: Any) -> None:
        write_to_wide(server)
        first = server.seconds("GET", path, params=query)
        report(f"seconds for {label}", median_seconds(server, path, **query), most=most)
        report("the same as the first read after a write", first, most=most)

    read("it", f"{WIDE}/incidents", 0.3, **short)
    read("that incident's page", f"/p/wide/incidents/{incident['id']}", 0.5)
    read("the overview", "/p/wide", 0.5)


def many_devices(server: Server) -> None:
    def seconds(project: str) -> dict[str, float]:
        listed = server.get(f"/api/v1/projects/{project}/incidents", changes=1)["items"]
        incident = max(listed, key=lambda incident: incident["change_count"])
        case = incident["changes"][0]["series"]["case"]
        paths = {"case": f"cases/{case}", "incident": f"incidents/{incident['id']}"}
        return {
            page: median_seconds(server, f"/p/{project}/{path}") for page, path in paths.items()
        }

    small, large = seconds("hundred"), seconds("thousand")
    for page in small:
        detail = f"{large[page] * 1e3:.0f} against {small[page] * 1e3:.0f} ms"
        report(
            f"the {page} page, 1,000 devices over 100", large[page] / small[page], detail, most=10
        )
    report("seconds for the overview of 1,000 devices", median_seconds(server, "/p/thousand"))


if __name__ == "__main__":
    main()
