from contextlib import closing

import pytest

from support.api import make_run, sha
from support.postgres import Postgres
from support.uploaders import SLOWER


@pytest.fixture
def durable_postgres():
    with closing(Postgres(durable=True)) as server:
        yield server


@pytest.fixture
def database_url(durable_postgres):
    return durable_postgres.create_database()


def test_postgres_crashing_under_load_is_a_passing_fault(durable_postgres, server, uploaders):
    for device in ("a", "b", "c"):
        uploaders.start(device, server.url)
    uploaders.wait_for_more(15)
    durable_postgres.stop("immediate")
    try:
        answers = [server.api.post_run(make_run()), server.api.http.get("/healthz")]
        metrics = server.api.http.get("/metrics", headers={"Authorization": ""})
    finally:
        durable_postgres.start()
    assert [(answer.status_code, answer.headers["Retry-After"]) for answer in answers] == [
        (503, "2")
    ] * 2
    assert "opwatch_database_up 0.0" in metrics.text

    uploaders.wait_for_more(4 * SLOWER)
    uploaders.stop()
    uploaders.check(server.api)
    assert [listed["first_bad"] for listed in server.api.incidents(kind="regression")] == [
        sha(SLOWER)
    ]
    assert "Traceback" not in server.log.read_text()
