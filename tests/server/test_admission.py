import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from opwatch.api import admission
from opwatch.server import create_app
from opwatch.services.compare import comparisons
from opwatch.settings import Settings
from support.api import PROJECT, Api, make_run, sha

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def busy(api, monkeypatch):
    """A server with one event loop, which is stuck in a gate until `release` is set."""
    api.upload(make_run(0), make_run(1), make_run(0, project="small"))
    started, release, gates = threading.Event(), threading.Event(), []
    fork_of = comparisons.fork_of

    def stuck(db, project, *arguments):
        if project.name == PROJECT:
            gates.append(arguments)
            started.set()
            assert release.wait(30)
        return fork_of(db, project, *arguments)

    monkeypatch.setattr(comparisons, "fork_of", stuck)
    app = create_app(Settings(), api.http.app.state.database)
    with TestClient(app, headers=api.http.headers) as http, ThreadPoolExecutor(30) as pool:
        shared = Api(http, api.analyse)
        arrivals = threading.Semaphore(0)
        is_heavy = admission._is_heavy
        monkeypatch.setattr(admission, "_is_heavy", lambda *a: arrivals.release() or is_heavy(*a))

        def queue(head, **options):
            asked = pool.submit(shared.request, "GET", "gate", params={"head": head}, **options)
            assert arrivals.acquire(timeout=30)
            return asked

        first = queue("main")
        assert started.wait(30)
        yield SimpleNamespace(api=shared, queue=queue, first=first, release=release, gates=gates)
        release.set()


def test_gates_leave_room_for_uploads_health_pages_and_other_projects(busy):
    queued = [busy.queue(f"commit-{number}") for number in range(20)]
    busy.api.upload(make_run(2), make_run(1, project="small"))
    assert busy.api.http.get("/healthz").status_code == 200
    assert busy.api.http.get(f"/p/{PROJECT}").status_code == 200
    assert busy.api.get("gate", "small", head=sha(1))["verdict"] == "pass"
    assert not any(gate.done() for gate in queued)


def test_identical_gates_share_work_that_began_after_they_were_asked(busy):
    busy.api.upload(make_run(2))
    queued = [busy.queue("main") for _ in range(10)]
    time.sleep(0.05)
    busy.release.set()
    assert busy.first.result().json()["head"] == sha(1)
    assert {gate.result().json()["head"] for gate in queued} == {sha(2)}
    assert len(busy.gates) == 2


def test_a_caller_never_gets_the_answer_of_another(busy):
    allowed = busy.queue("main")
    refused = busy.queue("main", headers={"Authorization": "Bearer unknown"})
    busy.release.set()
    assert (allowed.result().status_code, refused.result().status_code) == (200, 401)


def test_a_read_that_queues_too_long_is_told_when_to_come_back(busy, monkeypatch):
    monkeypatch.setattr(admission, "QUEUE_SECONDS", 0.01)
    gate = busy.queue("main").result()
    assert (gate.status_code, gate.headers["Retry-After"]) == (503, "2")
    page = busy.api.http.get(f"/p/{PROJECT}/compare")
    assert (page.status_code, page.headers["Content-Type"][:9]) == (503, "text/html")
    busy.release.set()
    busy.first.result()
    assert busy.queue("main").result().status_code == 200


def test_an_upload_is_told_when_to_come_back_and_health_still_answers(api, monkeypatch):
    monkeypatch.setattr(admission, "QUEUE_SECONDS", 0.01)
    monkeypatch.setattr(api.http.app.state.admission, "connections", admission.ConcurrencyLimit(0))
    answer = api.post_run(make_run())
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "2")
    assert api.http.get("/healthz").status_code == 200


def test_only_large_uploads_wait_for_each_other(api, monkeypatch):
    monkeypatch.setattr(admission, "QUEUE_SECONDS", 0.01)
    monkeypatch.setattr(
        api.http.app.state.admission, "large_uploads", admission.ConcurrencyLimit(0)
    )
    assert api.http.post("/api/v1/runs", content=b" " * 2**21).status_code == 503
    assert api.post_run(make_run()).status_code == 201
