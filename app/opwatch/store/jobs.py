"""Agents, requests and jobs. Whoever changes one holds its project's lock.

Devices are stored as they were named, and read under their present names, so that a rename or a
merge strands nothing.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from opwatch.store.analysis_tables import incidents
from opwatch.store.database import Db
from opwatch.store.devices import IS_ACTIVE
from opwatch.store.dialect import among, upsert
from opwatch.store.job_tables import agents, jobs, requests
from opwatch.store.tables import device_names, devices, runs
from opwatch_agent.wire.jobs import Announcement, JobKind, JobState, Offer

UNFINISHED: tuple[JobState, ...] = ("queued", "leased")
# The outcome of a job that the server cancelled. Unlike a person's cancel, it bars no later job.
WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class StoredAgent:
    id: str
    announcement: Announcement
    last_contact_at: datetime
    # By offer, what the agent itself calls the device.
    own_names: dict[Offer, str]
    # The offers that get jobs: those that it announced, but for retired devices.
    offers: list[Offer]


@dataclass(frozen=True)
class StoredRequest:
    id: int
    sha: str
    branch: str | None
    devices: list[str]
    approved: bool
    created_by: str
    created_at: datetime
    finished_at: datetime | None


@dataclass(frozen=True)
class Step:
    """A step that has been measured."""

    commits: list[str]
    # Its runs are those of the job that arrived after the step before, up to this one.
    through_run_id: int
    seconds_per_run: float


@dataclass(frozen=True)
class StoredJob:
    id: int
    kind: JobKind
    state: JobState
    device: str
    bench: str
    variant: str
    watched: str
    incident_id: int | None
    request_id: int | None
    steps: list[Step]
    commits: list[str]
    rounds: int
    agent: str | None
    attempts: int
    leased_at: datetime | None
    held_until: datetime
    outcome: str | None
    message: str
    created_by: str
    created_at: datetime
    finished_at: datetime | None

    @property
    def offer(self) -> Offer:
        return Offer(device=self.device, bench=self.bench, variant=self.variant)

    def is_running(self, now: datetime) -> bool:
        """Whether an agent holds it, and has renewed its lease in time."""
        return self.state == "leased" and now < self.held_until


_PRESENT_NAME = sa.select(devices.c.name).join_from(
    devices, device_names, device_names.c.device_id == devices.c.id
)


def present_names(db: Db, project_id: int, names: Iterable[str]) -> dict[str, str]:
    """By each of these names, the one that its device has now."""
    if not (unchanged := {name: name for name in names}):
        return unchanged
    query = _PRESENT_NAME.add_columns(device_names.c.name).where(
        device_names.c.project_id == project_id, among(db, device_names.c.name, list(unchanged))
    )
    return unchanged | {former: present for present, former in db.execute(query)}


def retired_names(db: Db, project_id: int) -> set[str]:
    query = sa.select(devices.c.name).where(devices.c.project_id == project_id, ~IS_ACTIVE)
    return set(db.scalars(query))


def agents_of(db: Db, project_id: int) -> list[StoredAgent]:
    query = sa.select(agents).filter_by(project_id=project_id).order_by(agents.c.id)
    rows = [(row, Announcement.model_validate(row.announcement)) for row in db.execute(query)]
    names = present_names(
        db, project_id, (o.device for _, announced in rows for o in announced.offers)
    )
    retired = retired_names(db, project_id) if rows else set()
    stored = []
    for row, announced in rows:
        own = {o.model_copy(update={"device": names[o.device]}): o.device for o in announced.offers}
        announcement = announced.model_copy(update={"offers": list(own)})
        active = [offer for offer in own if offer.device not in retired]
        stored.append(StoredAgent(row.id, announcement, row.last_contact_at, own, active))
    return stored


def save_agent(
    db: Db, project_id: int, agent_id: str, announced: Announcement, now: datetime
) -> None:
    values = {"announcement": announced.model_dump(mode="json"), "last_contact_at": now}
    insert = upsert(db, agents).values(project_id=project_id, id=agent_id, **values)
    db.execute(insert.on_conflict_do_update(index_elements=["project_id", "id"], set_=values))


def mark_seen(db: Db, project_id: int, agent_id: str, now: datetime) -> None:
    statement = sa.update(agents).filter_by(project_id=project_id, id=agent_id)
    db.execute(statement.values(last_contact_at=now))


_REQUESTS = sa.select(*(requests.c[field.name] for field in fields(StoredRequest)))


def _requests(db: Db, project_id: int, query: sa.Select[Any]) -> list[StoredRequest]:
    rows = db.execute(query.where(requests.c.project_id == project_id))
    stored = [StoredRequest(**row) for row in rows.mappings()]
    names = present_names(db, project_id, (name for request in stored for name in request.devices))
    return [
        replace(request, devices=sorted({names[n] for n in request.devices})) for request in stored
    ]


def add_request(db: Db, project_id: int, **values: Any) -> StoredRequest:
    statement = sa.insert(requests).values(project_id=project_id, **values)
    return StoredRequest(*db.execute(statement.returning(*_REQUESTS.selected_columns)).one())


def requests_by_ids(db: Db, project_id: int, ids: Iterable[int]) -> dict[int, StoredRequest]:
    stored = _requests(db, project_id, _REQUESTS.where(among(db, requests.c.id, ids)))
    return {request.id: request for request in stored}


def open_requests(db: Db, project_id: int) -> list[StoredRequest]:
    query = _REQUESTS.where(requests.c.finished_at.is_(None)).order_by(requests.c.id)
    return _requests(db, project_id, query)


def newest_requests(db: Db, project_id: int, limit: int) -> list[StoredRequest]:
    return _requests(db, project_id, _REQUESTS.order_by(requests.c.id.desc()).limit(limit))


def requests_for(db: Db, project_id: int, sha: str) -> list[StoredRequest]:
    """Those that name the commit by its whole hash or by the start of it, oldest first."""
    starts = [sha[:length] for length in range(1, len(sha) + 1)]
    query = _REQUESTS.where(among(db, requests.c.sha, starts))
    return _requests(db, project_id, query.order_by(requests.c.id))


def requests_finished_since(db: Db, project_id: int, moment: datetime) -> list[StoredRequest]:
    query = _REQUESTS.where(requests.c.finished_at >= moment)
    return _requests(db, project_id, query.order_by(requests.c.finished_at, requests.c.id))


def finish_request(db: Db, request_id: int, now: datetime) -> None:
    db.execute(sa.update(requests).filter_by(id=request_id).values(finished_at=now))


_JOB_DEVICE = _PRESENT_NAME.where(
    device_names.c.project_id == jobs.c.project_id, device_names.c.name == jobs.c.device
).scalar_subquery()
_JOBS = sa.select(
    *(jobs.c[field.name] for field in fields(StoredJob) if field.name != "device"),
    sa.func.coalesce(_JOB_DEVICE, jobs.c.device).label("device"),
).select_from(jobs)


def _jobs(db: Db, query: sa.Select[Any]) -> list[StoredJob]:
    return [
        replace(StoredJob(**row), steps=[Step(**step) for step in row["steps"]])
        for row in db.execute(query).mappings()
    ]


def add(db: Db, project_id: int, offer: Offer, now: datetime, **values: Any) -> None:
    fresh = {"state": "queued", "steps": [], "attempts": 0, "message": ""}
    times = {"created_at": now, "held_until": now}
    row = {"project_id": project_id} | offer.model_dump() | fresh | times | values
    db.execute(sa.insert(jobs), row)


def update(db: Db, job_id: int, **values: Any) -> None:
    db.execute(sa.update(jobs).filter_by(id=job_id).values(**values))


def queue(db: Db, job_id: int, commits: list[str], rounds: int, now: datetime) -> None:
    """Queue a job's next step."""
    update(db, job_id, state="queued", commits=commits, rounds=rounds, attempts=0, held_until=now)


def finish(
    db: Db, job_id: int, state: JobState, message: str, now: datetime, outcome: str | None = None
) -> None:
    update(db, job_id, state=state, message=message, outcome=outcome, finished_at=now)


def withdraw(db: Db, job_id: int, message: str, now: datetime) -> None:
    finish(db, job_id, "cancelled", message, now, WITHDRAWN)


def find(db: Db, project_id: int, job_id: int) -> StoredJob | None:
    return next(iter(_jobs(db, _JOBS.filter_by(project_id=project_id, id=job_id))), None)


def investigations_of(db: Db, job_ids: Iterable[int]) -> dict[int, Any]:
    query = sa.select(jobs.c.id, jobs.c.inquiry).where(among(db, jobs.c.id, job_ids))
    return {row.id: row.inquiry for row in db.execute(query)}


def projects_with_open_work(db: Db) -> list[int]:
    """Those with a job or a request that has not ended."""
    query = sa.union(
        sa.select(jobs.c.project_id).where(jobs.c.state.in_(UNFINISHED)),
        sa.select(requests.c.project_id).where(requests.c.finished_at.is_(None)),
    )
    return list(db.scalars(query))


def unfinished(db: Db, project_id: int) -> list[StoredJob]:
    query = _JOBS.filter_by(project_id=project_id).where(jobs.c.state.in_(UNFINISHED))
    return _jobs(db, query.order_by(jobs.c.id))


def newest(
    db: Db, project_id: int, *, state: JobState | None = None, before: int | None = None, limit: int
) -> list[StoredJob]:
    query = _JOBS.filter_by(project_id=project_id, **({"state": state} if state else {}))
    query = query if before is None else query.where(jobs.c.id < before)
    return _jobs(db, query.order_by(jobs.c.id.desc()).limit(limit))


def commits_run_for(db: Db, device_id: int, job: StoredJob) -> set[int]:
    """The ids of the commits at which the job has runs."""
    query = sa.select(runs.c.commit_id).filter_by(device_id=device_id, job=str(job.id))
    # An earlier run with this job's number came from another server, in an export.
    return set(db.scalars(query.where(runs.c.received_at >= job.created_at)))


def last_ended(db: Db, project_id: int, limit: int) -> list[StoredJob]:
    query = _JOBS.filter_by(project_id=project_id).where(jobs.c.finished_at.is_not(None))
    return _jobs(db, query.order_by(jobs.c.finished_at.desc(), jobs.c.id.desc()).limit(limit))


def of_incidents(db: Db, incident_ids: Iterable[int]) -> list[StoredJob]:
    return _jobs(db, _JOBS.where(among(db, jobs.c.incident_id, incident_ids)).order_by(jobs.c.id))


def of_requests(db: Db, request_ids: Iterable[int]) -> list[StoredJob]:
    return _jobs(db, _JOBS.where(among(db, jobs.c.request_id, request_ids)).order_by(jobs.c.id))


def move_to_merged_incidents(db: Db, project_id: int) -> None:
    """Hand the jobs of incidents that were merged away to the survivors."""
    merged = sa.select(incidents.c.id).where(
        incidents.c.project_id == project_id, incidents.c.merged_into.is_not(None)
    )
    survivor = sa.select(incidents.c.merged_into).where(incidents.c.id == jobs.c.incident_id)
    statement = sa.update(jobs).where(jobs.c.incident_id.in_(merged))
    db.execute(statement.values(incident_id=survivor.scalar_subquery()))
