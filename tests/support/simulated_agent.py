"""A stand-in agent that serves jobs through the API with simulated results."""

import random
import uuid
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from opwatch.services.access import tokens
from support.api import make_run, result, sha

COMMITS = 130
NUMBERS = {sha(number): number for number in range(COMMITS)}
# With every eighth commit measured, it first shows as the range 80..88.
CULPRIT = 83
BROKEN_BUILD = {"name": "build", "status": "failed"}


def slower_from(*steps):
    return lambda at: result(value=1 + 0.5 * sum(at >= step for step in steps))


class Agent:
    """`truth(commit number)` is the result that it measures, before 0.5% of noise."""

    def __init__(self, api, truth=None, name="one", device="h100", bench="ops", branch="main"):
        self.api, self.name, self.device, self.bench = api, name, device, bench
        self.truth = truth or slower_from(CULPRIT)
        self.branch = branch
        self.rng = random.Random(name)

    def announce(self, **fields):
        offers = [{"device": self.device, "bench": self.bench}]
        body = {"host": f"host-{self.name}", "branch": self.branch, "offers": offers}
        self.api.send("PUT", f"agents/{self.name}", body | fields)
        return self

    def measure(self, at, **fields):
        made = self.truth(at)
        if "value" in made:
            made = made | {"value": made["value"] * self.rng.gauss(1, 0.005)}
        run = make_run(at, made, device=self.device, bench=self.bench, id=str(uuid.uuid4()))
        self.api.upload(run | fields)

    def measure_history(self, until=COMMITS, **fields):
        for at in range(0, until, 8):
            self.measure(at, **fields)
        self.api.analyse()
        return self

    def lease(self, **body):
        return self.api.send("POST", "leases", {"agent": self.name} | body)["job"]

    def say(self, job, verb, **body):
        claim = {"agent": self.name, "step": job["step"]}
        return self.api.request("POST", f"jobs/{job['id']}/{verb}", json=claim | body)

    def serve(self, job):
        for _ in range(job["rounds"]):
            for measured in job["commits"]:
                self.measure(NUMBERS[measured], job=job["id"])
        assert self.say(job, "report", outcome="measured").is_success
        self.api.analyse()

    def serve_all(self):
        while job := self.lease():
            self.serve(job)


def span(incident):
    return NUMBERS[incident["last_good"]], NUMBERS[incident["first_bad"]]


def states(api):
    return [(job["kind"], job["state"]) for job in api.items("jobs")[::-1]]


def set_back(database, column, **interval):
    with database.write() as db:
        db.execute(
            sa.update(column.table).values({column: datetime.now(UTC) - timedelta(**interval)})
        )


def bearer(database, role):
    with database.write() as db:
        return {"Authorization": f"Bearer {tokens.create(db, role, role)}"}


def ask(api, at=100, **fields):
    return api.send("POST", "requests", {"commit": sha(at)} | fields)
