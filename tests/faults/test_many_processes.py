"""Many agents on one SQLite file, and several replicas and workers on one PostgreSQL."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.api import commit, make_run, sha
from support.processes import BIN, wait_until
from support.receivers import Receiver
from support.uploaders import SLOWER


@pytest.mark.only_on("sqlite")
def test_fifty_agents_upload_to_sqlite_at_once(server, uploaders):
    for number in range(50):
        uploaders.start(f"device{number}", server.url, runs=3)
    uploaders.join()
    assert len(uploaders.kept()) == 150
    uploaders.check(server.api)
    server.wait_for_analysis()
    assert "Traceback" not in server.log.read_text()


@pytest.fixture
def workers_log(database_url, tmp_path):
    """Of three workers."""
    log, env = tmp_path / "workers.log", os.environ | {"OPWATCH_DATABASE_URL": database_url}
    with log.open("a") as file:
        command = [BIN / "opwatch", "worker"]
        workers = [subprocess.Popen(command, env=env, stderr=file) for _ in range(3)]
    yield log
    for worker in workers:
        worker.kill()
        worker.wait()


@pytest.mark.only_on("postgresql")
def test_replicas_and_workers_double_no_series_incident_job_or_notification(
    workers_log, start_replica, uploaders
):
    with ThreadPoolExecutor() as pool, Receiver() as hook:
        replicas = list(pool.map(lambda _: start_replica(), range(2)))
        api = replicas[0].api
        wait_until(lambda: workers_log.read_text().count("Working on") == 3, "the workers")
        api.send("POST", "notifications", {"kind": "webhook", "url": hook.url})
        api.push(map(commit, range(2 * SLOWER)), main=sha(2 * SLOWER - 1))
        offers = [{"device": "device0", "bench": "ops"}]
        api.send("PUT", "agents/one", {"host": "lab", "branch": "main", "offers": offers})

        for number in range(4):
            uploaders.start(f"device{number}", replicas[number % 2].url, runs=2 * SLOWER)
        uploaders.join()
        uploaders.check(replicas[1].api)
        [incident] = api.incidents(kind="regression")
        assert (incident["first_bad"], len(incident["devices"])) == (sha(SLOWER), 4)
        assert [job["incident"] for job in api.items("jobs")] == [incident["id"]]
        wait_until(lambda: api.items("notifications")[0]["waiting"] == 0, "the outbox")
        assert hook.types == ["incident.confirmed"]

        # Both replicas get the first run of a new project and device, at the same moment.
        twice = [(replica.api, make_run(project="new", id="once")) for replica in replicas * 4]
        answers = pool.map(lambda pair: pair[0].post_run(pair[1]).status_code, twice)
        assert sorted(answers) == [200] * 7 + [201]
        assert len(api.items("series", project="new")) == 1
    assert "Traceback" not in workers_log.read_text() + replicas[0].log.read_text()
