"""Metrics, logs, and the answer to a passing fault."""

import errno
import json

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from opwatch.api import problems
from support.api import make_run
from support.processes import ServerProcess, wait_until
from support.receivers import Receiver

on_sqlite = pytest.mark.only_on("sqlite")


def samples(api, name):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return {tuple(sample.labels.values()): sample.value for sample in samples}


def test_metrics_count_by_route_whatever_names_clients_make_up(api):
    api.upload(make_run(0), make_run(1))
    for name in ("a", "b"):
        api.request("GET", "incidents", project=name)
        api.http.request(name.upper() * 3, f"/{name}")
    assert samples(api, "opwatch_http_requests_total") == {
        ("POST", "/api/v1/runs", "201"): 2,
        ("GET", "/api/v1/projects/{project}/incidents", "404"): 2,
        ("other", "other", "404"): 2,
    }
    assert samples(api, "opwatch_analysis_backlog") == {(): 1}
    api.analyse()
    assert samples(api, "opwatch_analysis_backlog") == {(): 0}


@on_sqlite
@pytest.mark.slow
def test_json_logs_hold_no_token_query_or_address(database_url, token, tmp_path):
    server = ServerProcess(database_url, tmp_path / "log", env={"OPWATCH_LOG_FORMAT": "json"})
    headers, project = {"Authorization": f"Bearer {token}"}, "/api/v1/projects/ggml"
    try:
        with Receiver() as hook, httpx.Client(base_url=server.url, headers=headers) as http:
            http.timeout, hook.scripted = 60, [(400, "no")]
            address = {"kind": "webhook", "url": f"{hook.url}/a-secret-path"}
            http.post(f"{project}/notifications", json=address)
            http.post(f"{project}/notifications/1/test")
            http.get(f"{project}/series?q=a-secret-query")
            http.get(f"/{token}/%0Aforged")
            http.get(project, headers={"Authorization": "Bearer a-secret-guess"})
            wait_until(lambda: "given up" in server.log.read_text(), "the worker's line")
    finally:
        server.stop()
    text = server.log.read_text()
    assert token not in text
    assert "a-secret" not in text
    entries = [json.loads(line) for line in text.splitlines()]
    assert [entry["status"] for entry in entries if "status" in entry] == [201, 202, 200, 404, 401]
    assert len({entry["process"] for entry in entries}) == 2


@pytest.mark.parametrize(
    ("error", "status"),
    [(OSError(errno.ENOSPC, "full"), 503), (MemoryError(), 503), (OSError(errno.EBADF, "?"), 500)],
)
def test_a_shortage_is_a_passing_fault(error, status):
    problem, headers = problems.describe(error)
    assert (problem.status, "Retry-After" in headers) == (status, status == 503)
