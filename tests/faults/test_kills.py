"""`kill -9` of each kind of process, while agents upload."""

import os
import random
import time

import psutil
import pytest
import sqlalchemy as sa

from opwatch.store.analysis_tables import leases
from support.api import sha
from support.lab import has_ended
from support.processes import wait_until
from support.receivers import Receiver
from support.uploaders import SLOWER

pytestmark = pytest.mark.only_on("sqlite")


def worker_of(server):
    def in_own_session():
        children = psutil.Process(server.process.pid).children()
        return [child for child in children if os.getsid(child.pid) == child.pid]

    return wait_until(in_own_session, "a worker")[0]


def a_random_moment():
    time.sleep(random.uniform(0, 0.1))


def test_a_killed_server_loses_nothing_and_its_worker_ends_with_it(server, uploaders):
    for device in ("a", "b", "c"):
        uploaders.start(device, server.url)
    workers = []
    for _ in range(2):
        workers.append(worker_of(server))
        uploaders.wait_for_more(10)
        a_random_moment()
        server.kill()
        server.start()
    uploaders.stop()
    uploaders.check(server.api)
    wait_until(lambda: all(has_ended(child.pid) for child in workers), "the workers to end")


def test_a_killed_workers_claim_lapses_and_the_next_tells_once(server, database, uploaders):
    def claim_left():
        with database.read() as db:
            return (db.scalar(sa.select(sa.func.max(leases.c.until))) or 0) - time.time()

    def catch_it_at_work():
        worker.resume()
        time.sleep(random.uniform(0, 0.02))
        worker.suspend()
        return claim_left() > 1

    with Receiver() as hook:
        server.api.send("POST", "notifications", {"kind": "webhook", "url": hook.url})
        server.wait_for_analysis()
        worker = worker_of(server)
        uploaders.start("a", server.url)
        try:
            wait_until(catch_it_at_work, "the worker to hold a claim")
        finally:
            worker.kill()
        assert claim_left() <= 10
        uploaders.wait_for_more(2 * SLOWER)
        uploaders.stop()

        [incident] = server.api.incidents(kind="regression")
        assert incident["first_bad"] == sha(SLOWER)
        wait_until(lambda: server.api.items("notifications")[0]["sent"], "the notification")
        assert server.api.items("notifications")[0]["waiting"] == 0
    assert hook.types == ["incident.confirmed"]
    uploaders.check(server.api)


def test_a_killed_agent_loses_nothing_that_it_had_kept(start_replica, uploaders):
    server = start_replica()
    for _ in range(8):
        uploaders.start("a", server.url)
        uploaders.wait_for_more(1)
        a_random_moment()
        uploaders.kill("a")
    uploaders.start("a", server.url, runs=1)
    uploaders.join()
    uploaders.check(server.api)
