"""Everything that changes a job.

Each function is called in a write transaction that holds the project's lock. That is what keeps
several workers and replicas from opening or leasing one job twice.
"""

from datetime import UTC, datetime

from opwatch.errors import Conflict
from opwatch.services.access.actors import Actor
from opwatch.services.incidents import status, triage
from opwatch.services.jobs import (
    agents,
    bisecting,
    confirming,
    explaining,
    follow_up,
    leases,
    requests,
    views,
)
from opwatch.store import jobs
from opwatch.store.database import Db
from opwatch.store.jobs import StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.jobs import (
    Agent,
    Announcement,
    Bisection,
    Claim,
    CommitRequest,
    Job,
    Lease,
    LeaseRequest,
    Report,
    RequestStatus,
)


def advance(db: Db, project: Project) -> None:
    """Take back lapsed leases, and open the jobs that requests and incidents now need."""
    expire(db, project)
    _follow_up(db, project, datetime.now(UTC))


def expire(db: Db, project: Project) -> None:
    """End what has lapsed, has waited too long, or is for a device that is now retired."""
    now = datetime.now(UTC)
    leases.reclaim(db, project, now)
    requests.advance(db, project, now)


def announce(db: Db, project: Project, agent_id: str, announcement: Announcement) -> Agent:
    now = datetime.now(UTC)
    known = agents.remembered(db, project, now)
    # An agent that explains is also news where only others had its offers.
    peers = [peer for peer in known if peer.announcement.explains or not announcement.explains]
    before = agents.offers_of(peers, announcement.branch)
    jobs.save_agent(db, project.id, agent_id, announcement, now)
    agent = agents.get(db, project, agent_id)
    if announcement.stopped:
        leases.release(db, project, agent_id, now)
    elif not before.issuperset(agent.offers):
        _open_due_jobs(db, project, now)
    return agents.item(agent, now)


def lease(db: Db, project: Project, asked: LeaseRequest) -> Lease:
    now = datetime.now(UTC)
    agent = leases.mark_seen(db, project, asked.agent, now)
    leases.reclaim(db, project, now, asking=agent.id)
    follow_up.cancel_needless(db, project, now)
    requests.advance(db, project, now)
    # It is short, and ends work that people already wait for.
    if task := explaining.grant(db, project, agent, now):
        return Lease(job=None, explain=task, seconds=agents.LEASE.total_seconds(), settled=False)
    job, more = leases.grant(db, project, agent, asked.kinds, now)
    given = None
    if job:
        [item] = views.describe(db, project, [job])
        given = item.model_copy(update={"device": agent.own_names[job.offer]})
    return Lease(
        job=given,
        seconds=agents.LEASE.total_seconds(),
        settled=not more and status.is_analysed(db, project),
    )


def heartbeat(db: Db, project: Project, job_id: int, claim: Claim) -> Job:
    now = datetime.now(UTC)
    leases.held(db, project, job_id, claim)
    leases.mark_seen(db, project, claim.agent, now)
    jobs.update(db, job_id, held_until=now + agents.LEASE)
    return views.get(db, project, job_id)


def report(db: Db, project: Project, job_id: int, step_report: Report) -> Job:
    now = datetime.now(UTC)
    job = leases.held(db, project, job_id, step_report)
    leases.mark_seen(db, project, step_report.agent, now)
    if step_report.outcome == "measured":
        _judge(db, project, leases.record_step(db, project, job, now), now)
    elif step_report.outcome == "refused":
        jobs.finish(db, job.id, "refused", f"Refused: {step_report.message}.", now)
    else:
        leases.retry(db, job, step_report.message, now, now + job.attempts * leases.RETRY_PAUSE)
    _open_due_jobs(db, project, now)
    return views.get(db, project, job_id)


def request(db: Db, project: Project, asked: CommitRequest, actor: Actor) -> RequestStatus:
    now = datetime.now(UTC)
    added = requests.add(db, project, asked, actor, now)
    requests.advance(db, project, now)
    return views.get_request(db, project, added.id)


def start_bisection(db: Db, project: Project, number: int, actor: str) -> Bisection:
    """Raises Conflict, with the reason, if the incident cannot be bisected."""
    incident = triage.get(db, project, number)
    follow_up.bisect_on_demand(db, project, incident, actor, datetime.now(UTC))
    return views.bisections(db, project, [incident.id])[incident.id]


def cancel(db: Db, project: Project, job_id: int, actor: str) -> Job:
    """An agent that holds the job stops after the run that it is making."""
    now, job = datetime.now(UTC), leases.get(db, project, job_id)
    if not job.finished_at:
        jobs.finish(db, job.id, "cancelled", f"Cancelled by {actor}.", now)
        requests.advance(db, project, now)
    elif job.state != "cancelled":
        raise Conflict(f"job {job_id} has ended already: {job.message}")
    return views.get(db, project, job_id)


def _judge(db: Db, project: Project, job: StoredJob, now: datetime) -> None:
    if job.kind == "request":
        requests.judge(db, project, job, now)
        if leases.get(db, project, job.id).state == "done":
            explaining.open_for_request(db, project, job, now)
    elif job.kind == "confirm":
        offers = agents.offers_of(agents.remembered(db, project, now), job.watched)
        confirming.judge(db, project, job, offers, now)
    else:
        bisecting.judge(db, project, job, now)


def _open_due_jobs(db: Db, project: Project, now: datetime) -> None:
    requests.advance(db, project, now)
    # Otherwise the worker does it, once the incidents are up to date.
    if status.is_analysed(db, project):
        _follow_up(db, project, now)


def _follow_up(db: Db, project: Project, now: datetime) -> None:
    follow_up.advance(db, project, now)
    explaining.open_for_incidents(db, project, now)
