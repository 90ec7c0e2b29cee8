"""Measure answers about 50,000 series and 1,000 devices, and the server under sixteen gates."""

import argparse
import itertools
import statistics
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

WIDE = "/api/v1/projects/wide"
GATES_AT_ONCE = 16
ROUNDS = 3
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
                server.get("/api/v1/projects/hundred/gate", head=PROPOSAL)
                under_load(server)
                comparisons(server)
                incidents(server)
                many_devices(server)


def median_seconds(server: Server, path: str, **query: Any) -> float:
    return statistics.median(server.seconds("GET", path, params=query) for _ in range(ROUNDS))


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

    gates("50 series slower", [new_gate() for _ in range(ROUNDS)])
    gates("all slower", [new_gate(workload.sha(SLOW_FROM))])
    whole = server.seconds("GET", f"{WIDE}/gate", params=new_gate() | {"rows": "all"})
    pages = [
        server.seconds(
            "GET", f"{WIDE}/compare", params={"head": PROPOSAL, "base": "main", "cursor": cursor}
        )
        for cursor in range(0, PROJECTS["wide"].devices * PROJECTS["wide"].cases, 1000)
    ]
    detail = f"{sum(pages):.1f} s for {len(pages)} pages, against {whole:.1f} s"
    report("paging through compare, over a whole gate", sum(pages) / whole, detail, most=1.25)


def incidents(server: Server) -> None:
    short = {"limit": 1, "changes": 20}
    answer = server.http.get(f"{WIDE}/incidents", params=short)
    (incident,) = answer.json()["items"]
    detail = f"of {incident['change_count']:,} changes"
    report("kB of incidents?limit=1&changes=20", len(answer.content) / 1e3, detail, most=100)
    report("seconds for it", median_seconds(server, f"{WIDE}/incidents", **short), most=0.3)
    page = f"/p/wide/incidents/{incident['id']}"
    report("seconds for that incident's page", median_seconds(server, page), most=0.5)
    report("seconds for the overview", median_seconds(server, "/p/wide"), most=0.5)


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
