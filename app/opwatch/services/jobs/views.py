"""Jobs, requests, agents and bisections as people and programs read them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from statistics import median

from opwatch.errors import NotFound
from opwatch.services.jobs import agents, bisecting, leases, requests
from opwatch.store import incidents, jobs
from opwatch.store.database import Db
from opwatch.store.jobs import StoredJob, StoredRequest
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Page
from opwatch_agent.wire.jobs import Agent, Bisection, Job, JobState, Offer, RequestStatus

# How many of the newest jobs say how long a run takes.
_TIMED_JOBS = 100


def list_agents(db: Db, project: Project) -> list[Agent]:
    now = datetime.now(UTC)
    items = [agents.item(agent, now) for agent in jobs.agents_of(db, project.id)]
    return sorted(items, key=lambda agent: agent.host)


def queue(db: Db, project: Project) -> list[Job]:
    """What is running, and then what is queued, in the order in which it will be served."""
    items = describe(db, project, leases.in_order(jobs.unfinished(db, project.id)))
    return sorted(items, key=lambda job: job.state != "leased")


def last_ended(db: Db, project: Project, limit: int) -> list[Job]:
    """The latest first."""
    return describe(db, project, jobs.last_ended(db, project.id, limit))


def page(
    db: Db, project: Project, state: JobState | None, limit: int, before: int | None
) -> Page[Job]:
    """Newest first."""
    if state in jobs.UNFINISHED:
        # The table still has a lapsed lease as leased.
        now = datetime.now(UTC)
        stored = [
            job
            for job in reversed(jobs.unfinished(db, project.id))
            if leases.as_of(job, now).state == state and (before is None or job.id < before)
        ]
    else:
        stored = jobs.newest(db, project.id, state=state, before=before, limit=limit + 1)
    items = describe(db, project, stored[:limit])
    return Page(items=items, next=str(items[-1].id) if len(stored) > limit else None)


def get(db: Db, project: Project, job_id: int) -> Job:
    return describe(db, project, [leases.get(db, project, job_id)])[0]


def bisections(db: Db, project: Project, incident_ids: Iterable[int]) -> dict[int, Bisection]:
    """By an incident's stored id, not its number: its latest bisection, if it has had one."""
    latest = {
        job.incident_id: job
        for job in jobs.of_incidents(db, incident_ids)
        if job.kind == "bisect" and job.incident_id
    }
    items = describe(db, project, list(latest.values()))
    return {
        incident_id: bisecting.progress(db, job, item)
        for (incident_id, job), item in zip(latest.items(), items, strict=True)
    }


def get_request(db: Db, project: Project, request_id: int) -> RequestStatus:
    if request := jobs.requests_by_ids(db, project.id, [request_id]).get(request_id):
        return _statuses(db, project, [request])[0]
    raise NotFound(f"{project.name} has no request {request_id}")


def finished_requests(db: Db, project: Project, since: datetime) -> list[RequestStatus]:
    """Those that ended at that moment or later, in order."""
    return _statuses(db, project, jobs.requests_finished_since(db, project.id, since))


def requests_for(db: Db, project: Project, sha: str) -> list[RequestStatus]:
    """The requests for one commit, oldest first."""
    return _statuses(db, project, jobs.requests_for(db, project.id, sha))


def requests_without_jobs(db: Db, project: Project, recent: int) -> list[RequestStatus]:
    """Those that wait for their first job, or are `recent` and ended without one. Newest first."""
    candidates = {
        request.id: request
        for request in jobs.open_requests(db, project.id)
        + jobs.newest_requests(db, project.id, recent)
    }
    served = {job.request_id for job in jobs.of_requests(db, candidates)}
    return _statuses(
        db,
        project,
        [candidates[key] for key in sorted(candidates, reverse=True) if key not in served],
    )


def _statuses(db: Db, project: Project, asked: Sequence[StoredRequest]) -> list[RequestStatus]:
    if not asked:
        return []
    stored = jobs.of_requests(db, [request.id for request in asked])
    items = describe(db, project, stored)
    now = datetime.now(UTC)
    known, retired = agents.remembered(db, project, now), jobs.retired_names(db, project.id)
    statuses = []
    for request in asked:
        own = [job for job in stored if job.request_id == request.id]
        state, message = requests.state_and_message(request, own, known, retired, now)
        statuses.append(
            RequestStatus(
                **vars(request),
                commit=request.sha,
                state=state,
                message=message,
                jobs=[item for item in items if item.request == request.id],
            )
        )
    return statuses


def describe(db: Db, project: Project, stored: Sequence[StoredJob]) -> list[Job]:
    if not stored:
        return []
    now = datetime.now(UTC)
    stored = [leases.as_of(job, now) for job in stored]
    ended_bisections = [job for job in stored if job.kind == "bisect" and job.finished_at]
    answers = bisecting.answers(db, ended_bisections) if ended_bisections else {}
    asked = jobs.requests_by_ids(db, project.id, filter(None, (j.request_id for j in stored)))
    about = incidents.by_ids(db, filter(None, (job.incident_id for job in stored)))
    numbers = {incident.id: incident.number for incident in about}
    known = jobs.agents_of(db, project.id)
    hosts = {agent.id: agent.announcement.host for agent in known}
    waits = _waits(db, project, known) if any(job.state == "queued" for job in stored) else {}

    def item(job: StoredJob) -> Job:
        request = asked.get(job.request_id or 0)
        return Job(
            **vars(job) | {"commits": answers.get(job.id, job.commits)},
            step=len(job.steps),
            branch=request.branch if request else job.watched,
            approved=bool(request and request.approved),
            incident=numbers.get(job.incident_id or 0),
            request=job.request_id,
            host=hosts.get(job.agent or ""),
            wait=waits.get(job.id),
        )

    return list(map(item, stored))


def _waits(db: Db, project: Project, known: Sequence[jobs.StoredAgent]) -> dict[int, float]:
    """By id, when each queued job should start: a host takes its steps one after another."""
    now = datetime.now(UTC)
    timed: defaultdict[Offer, list[float]] = defaultdict(list)
    for job in jobs.newest(db, project.id, limit=_TIMED_JOBS):
        timed[job.offer] += [step.seconds_per_run for step in job.steps]
    every = [seconds for own in timed.values() for seconds in own]

    def duration(job: StoredJob) -> float:
        return median(timed[job.offer] or every or [float("inf")]) * leases.runs_in_step(job)

    present = [agent for agent in known if agents.is_present(agent, now)]
    hosts = {agent.id: agent.announcement.host for agent in present}
    free_in = dict.fromkeys(hosts.values(), 0.0)
    unfinished = leases.in_order(leases.as_of(job, now) for job in jobs.unfinished(db, project.id))
    for job in unfinished:
        if job.state == "leased" and job.leased_at and (host := hosts.get(job.agent or "")):
            free_in[host] += max(0.0, duration(job) - (now - job.leased_at).total_seconds())
    waits = {}
    for job in unfinished:
        able = [hosts[agent.id] for agent in present if agents.can_take(agent, job)]
        if job.state == "queued" and able:
            host = min(able, key=free_in.__getitem__)
            waits[job.id] = free_in[host]
            free_in[host] += duration(job)
    return {job_id: wait for job_id, wait in waits.items() if wait < float("inf")}
