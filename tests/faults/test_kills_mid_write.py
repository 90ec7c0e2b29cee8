"""`kill -9` of a server and a worker between two SQL statements, which a seed picks.

A lab that is killed over and over must end each step just as its twin does, which is left alone.
"""

import itertools
import multiprocessing
import os
import random
import signal
from contextlib import closing
from functools import partial

import pytest
import sqlalchemy as sa
from fastapi.testclient import TestClient

from opwatch.services import worker
from opwatch.services.access import tokens
from opwatch.settings import Settings
from opwatch.store import caches
from support import inboxes, surfaces
from support.api import Api, commit, sha
from support.apps import quick_app, quick_database
from support.clock import let_pass
from support.simulated_agent import Agent

# Another seed makes another hunt: OPWATCH_TEST_SEED=7 pytest tests/faults/test_kills_mid_write.py
SEED = int(os.environ.get("OPWATCH_TEST_SEED", 0))
KILLS_A_STEP = 2
CLUE = {"kind": "division", "function": "f", "text": "f divides.", "file": "k.so", "arch": "x86-64"}
EXPLANATION = {"clues": [CLUE], "functions": [], "unchanged": 30, "warnings": []}
RULES = [{"match": {"name": "softmax"}, "mute": True}, {"owner": "kernels"}]
WRITES = [
    ("PUT", "explanations/1", {"agent": "one", "explanation": EXPLANATION}),
    ("PATCH", "incidents", {"ids": [1, 2, 3], "state": "expected", "note": "A new tiling."}),
    ("PUT", "policy", {"rule": RULES}),
    ("POST", "incidents/2/mutes", {"reason": "It is being rewritten."}),
]


class Lab:
    """A database with four incidents, one of which an agent has been asked to explain."""

    def __init__(self, url):
        self.url, self.database = url, quick_database(url)
        with self.database.write() as db:
            self.token = tokens.create(db, "tester", "admin")
        self.api = self._api(self.database)
        self.api.push(map(commit, range(36)), main=sha(35))
        surfaces.listen(self.api)
        runs = [run | {"bench": "ops"} for run in inboxes.runs()]
        late = {sha(number) for number in range(32, 36)}
        self.later_runs = [run for run in runs if run["commit"]["sha"] in late]
        surfaces.store(self.api, *(run for run in runs if run not in self.later_runs))
        self.api.analyse()
        Agent(self.api).announce(explains=True)
        self.api.send("POST", "incidents/1/explanation", None)
        assert self.api.send("POST", "leases", {"agent": "one"})["explain"]["id"] == 1

    def _api(self, database):
        app = quick_app(Settings(database_url=self.url), database)
        http = TestClient(app, headers={"Authorization": f"Bearer {self.token}"})
        return Api(http, lambda: worker.drain(database))

    def close(self):
        self.database.close()

    def do(self, step, on_statement):
        """As a process that has just started would."""
        with closing(quick_database(self.url)) as database:
            for event in ("before_cursor_execute", "commit"):
                sa.event.listen(database.engine, event, lambda *_: on_statement())
            return step(self._api(database))

    def kill_during(self, step, statement):
        """If the step has fewer statements, it is killed at its end, and its answer is lost."""

        def die():
            os.kill(os.getpid(), signal.SIGKILL)

        def live():
            counter = itertools.count()
            self.do(step, lambda: next(counter) == statement and die())
            die()

        # No connection may be open across a fork, which saves seconds of imports for each kill.
        self.database.close()
        process = multiprocessing.get_context("fork").Process(target=live)
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL

    def findings(self):
        """All that people see, but for times and random ids."""
        shown = {
            "incidents": self.api.items("incidents"),
            "policy": self.api.get("policy"),
            "mutes": [(mute["name"], mute["reason"]) for mute in self.api.items("mutes")],
            "jobs": [(job["kind"], job["incident"]) for job in self.api.items("jobs")],
            "messages": surfaces.outbox(self.api),
        }
        for incident in shown["incidents"]:
            del incident["opened_at"]
            incident["history"] = [event | {"at": None} for event in incident["history"]]
        return shown


@pytest.fixture
def twins(database_kind, new_database_url):
    urls = [new_database_url(database_kind) for _ in range(2)]
    with closing(Lab(urls[0])) as calm, closing(Lab(urls[1])) as killed:
        yield calm, killed


def send(method, path, body, api):
    response = api.request(method, path, json=body)
    assert response.is_success, response.text
    return response


def analyse(api):
    api.analyse()


@pytest.mark.slow
def test_writes_are_whole_and_made_once_and_findings_equal_a_fresh_analysis(twins):
    calm, killed = twins
    rng = random.Random(SEED)

    def take(step):
        """Do it in both labs. In one it is killed and tried again, as a client or `serve` does."""
        before, counter = calm.findings(), itertools.count()
        calm.do(step, counter.__next__)
        after, statements = calm.findings(), next(counter)
        for statement in [*sorted(rng.sample(range(statements), KILLS_A_STEP)), None]:
            killed.kill_during(step, statement)
            if step is analyse:
                let_pass(killed.database, seconds=8)
            else:
                assert killed.findings() in ([after] if statement is None else [before, after])
        answer = step(killed.api)
        assert killed.findings() == after
        return answer

    answers = []
    for write in WRITES:
        answers.append(take(partial(send, *write)))
        for lab in twins:
            surfaces.store(lab.api, lab.later_runs.pop(0), lab.later_runs.pop())
        take(analyse)

    with killed.database.read() as db:
        assert db.scalar(sa.select(sa.func.count()).select_from(caches.RESULTS))
    found = killed.findings()
    send("POST", "reanalyse", None, killed.api)
    killed.api.analyse()
    assert killed.findings() == found

    # The answer that got through must undo the triage, although it answers a repeat of it.
    killed.api.send("POST", f"incidents/undo/{answers[1].json()['undo']}", None)
    assert killed.api.get("incidents/1")["state"] == "open"
