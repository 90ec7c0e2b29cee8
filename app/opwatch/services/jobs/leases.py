"""Giving each step of a job to one agent at a time, and taking it back from one that is silent.

A lease lasts for `agents.LEASE`, as long as a silent agent counts as present.
"""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import get_args

from opwatch.errors import Conflict, NotFound
from opwatch.services.jobs import agents
from opwatch.store import jobs, runs
from opwatch.store.database import Db
from opwatch.store.jobs import Step, StoredAgent, StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.jobs import Claim, JobKind

MOST_ATTEMPTS = 3
# Times the number of attempts so far: how long a step that failed waits for its next one.
RETRY_PAUSE = timedelta(seconds=5)
_RECENT_RUNS = 100
_LOST_AGENT = "the agent was killed or fell silent"


def in_order(queued: Iterable[StoredJob]) -> list[StoredJob]:
    return sorted(queued, key=lambda job: (get_args(JobKind).index(job.kind), job.id))


def get(db: Db, project: Project, job_id: int) -> StoredJob:
    if job := jobs.find(db, project.id, job_id):
        return job
    raise NotFound(f"{project.name} has no job {job_id}")


def mark_seen(db: Db, project: Project, agent_id: str, now: datetime) -> StoredAgent:
    jobs.mark_seen(db, project.id, agent_id, now)
    return agents.get(db, project, agent_id)


def release(db: Db, project: Project, agent_id: str, now: datetime) -> None:
    """Queue the job of an agent that was told to stop. That is no failed attempt."""
    for job in jobs.unfinished(db, project.id):
        if job.state == "leased" and job.agent == agent_id:
            _requeue(db, job, now)


def _requeue(db: Db, job: StoredJob, now: datetime) -> None:
    jobs.update(db, job.id, state="queued", held_until=now, attempts=job.attempts - 1)


def reclaim(db: Db, project: Project, now: datetime, asking: str | None = None) -> None:
    """End the leases that have lapsed, and the jobs that no agent is left to take.

    An agent that is `asking` for a job has dropped the one that it held.
    """
    if not (unfinished := jobs.unfinished(db, project.id)):
        return
    known, retired = agents.remembered(db, project, now), jobs.retired_names(db, project.id)
    for job in unfinished:
        if job.device in retired:
            jobs.withdraw(db, job.id, f"{job.device} was retired.", now)
        elif job.state == "queued":
            if not any(agents.can_take(agent, job) for agent in known):
                message = f"No agent runs {job.bench} on {job.device} any more."
                jobs.finish(db, job.id, "failed", message, now)
        elif job.agent == asking or not job.is_running(now):
            if _has_progressed(db, project, job):
                _requeue(db, job, now)
            else:
                retry(db, job, _LOST_AGENT, now, now)


def as_of(job: StoredJob, now: datetime) -> StoredJob:
    """The job as it is shown. One whose lease has lapsed is queued, even before it is reclaimed."""
    if job.state == "leased" and not job.is_running(now):
        return replace(job, state="queued", message=_failed_attempt(job, _LOST_AGENT))
    return job


def _failed_attempt(job: StoredJob, cause: str) -> str:
    return f"Attempt {job.attempts} failed: {cause}."


def _has_progressed(db: Db, project: Project, job: StoredJob) -> bool:
    """An attempt that gave runs does not count: a step has only so many, so it will end."""
    return any(
        run.job == str(job.id) and job.leased_at and run.received_at >= job.leased_at
        for run in runs.newest(db, project.id, limit=_RECENT_RUNS)
    )


def retry(db: Db, job: StoredJob, cause: str, now: datetime, not_before: datetime) -> None:
    if job.attempts >= MOST_ATTEMPTS:
        jobs.finish(db, job.id, "failed", f"Given up after {job.attempts} attempts: {cause}.", now)
    else:
        message = _failed_attempt(job, cause)
        jobs.update(db, job.id, state="queued", held_until=not_before, message=message)


def grant(
    db: Db, project: Project, agent: StoredAgent, kinds: Sequence[JobKind], now: datetime
) -> tuple[StoredJob | None, bool]:
    """The most urgent job that the agent can take, and whether any other is waiting for it."""
    queued = [
        job
        for job in jobs.unfinished(db, project.id)
        if job.state == "queued" and agents.can_take(agent, job)
    ]
    for job in in_order(queued):
        if job.kind in kinds and job.held_until <= now:
            held = {"agent": agent.id, "leased_at": now, "held_until": now + agents.LEASE}
            jobs.update(db, job.id, state="leased", attempts=job.attempts + 1, **held)
            return get(db, project, job.id), len(queued) > 1
    return None, bool(queued)


def held(db: Db, project: Project, job_id: int, claim: Claim) -> StoredJob:
    """The job, if the claim is true. A lapsed lease holds until it has been taken back."""
    job = get(db, project, job_id)
    if (job.state, job.agent, len(job.steps)) != ("leased", claim.agent, claim.step):
        raise Conflict(f"this agent does not hold step {claim.step} of job {job_id}")
    return job


def record_step(db: Db, project: Project, job: StoredJob, now: datetime) -> StoredJob:
    through = max((run.id for run in runs.newest(db, project.id, limit=1)), default=0)
    seconds = (now - (job.leased_at or now)).total_seconds()
    steps = [*job.steps, Step(job.commits, through, seconds / runs_in_step(job))]
    jobs.update(db, job.id, steps=list(map(asdict, steps)), message="")
    return replace(job, steps=steps)


def runs_in_step(job: StoredJob) -> int:
    return job.rounds * (2 if job.kind == "request" else len(job.commits))
