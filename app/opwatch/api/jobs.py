"""The lab: agents and their leases, requests, the queue, and bisections."""

from typing import Annotated

from fastapi import APIRouter, Path

from opwatch.api.bodies import Body, parse, takes
from opwatch.api.dependencies import (
    Config,
    Id,
    ProjectName,
    ReadableProject,
    Snapshot,
    Store,
    Writer,
)
from opwatch.api.paging import Cursor, Limit, page_of
from opwatch.errors import NotFound
from opwatch.services import jobs
from opwatch.services.access import projects
from opwatch.services.incidents import triage
from opwatch.services.ingest import validation
from opwatch_agent.wire.answers import Page
from opwatch_agent.wire.jobs import (
    Agent,
    AgentId,
    Announcement,
    Bisection,
    Claim,
    CommitRequest,
    Job,
    JobState,
    Lease,
    LeaseRequest,
    Report,
    RequestStatus,
)

router = APIRouter(prefix="/projects/{project}", tags=["jobs"])


@router.post("/requests", status_code=202, openapi_extra=takes(CommitRequest))
def request_commit(
    project: ProjectName, actor: Writer, body: Body, settings: Config, database: Store
) -> RequestStatus:
    """Ask the lab to measure a commit and its merge base, interleaved.

    Agents refuse a commit that is off their branch unless a `ci` token asked.
    """
    asked = parse(CommitRequest, body)
    validation.check_name(project, settings, "project")
    with database.write() as db:
        locked = projects.revise_or_create(db, project)
        return jobs.request(db, locked, asked, actor)


@router.get("/requests/{request_id}")
def read_request(project: ReadableProject, request_id: Id, db: Snapshot) -> RequestStatus:
    return jobs.get_request(db, project, request_id)


@router.get("/queue")
def read_queue(
    project: ReadableProject, db: Snapshot, limit: Limit = 100, cursor: Cursor = None
) -> Page[Job]:
    """What is running, and then what is queued, in order and with estimated waits."""
    return page_of(jobs.queue(db, project), limit, cursor)


@router.get("/jobs")
def list_jobs(
    project: ReadableProject,
    db: Snapshot,
    state: JobState | None = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page[Job]:
    """Newest first."""
    return jobs.page(db, project, state, limit, cursor)


@router.get("/jobs/{job_id}")
def read_job(project: ReadableProject, job_id: Id, db: Snapshot) -> Job:
    return jobs.get(db, project, job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(project: ProjectName, job_id: Id, actor: Writer, database: Store) -> Job:
    with database.write() as db:
        return jobs.cancel(db, projects.lock(db, project), job_id, actor.name)


@router.get("/incidents/{incident_id}/bisection")
def read_bisection(project: ReadableProject, incident_id: Id, db: Snapshot) -> Bisection:
    """The progress or the answer of an incident's latest bisection."""
    incident = triage.get(db, project, incident_id)
    if bisection := jobs.bisections(db, project, [incident.id]).get(incident.id):
        return bisection
    raise NotFound(f"incident {incident_id} has not been bisected")


@router.post("/incidents/{incident_id}/bisection", status_code=202)
def start_bisection(
    project: ProjectName, incident_id: Id, actor: Writer, database: Store
) -> Bisection:
    """Start a bisection, unless one is under way."""
    with database.write() as db:
        return jobs.start_bisection(db, projects.lock(db, project), incident_id, actor.name)


@router.get("/agents")
def list_agents(
    project: ReadableProject, db: Snapshot, limit: Limit = 100, cursor: Cursor = None
) -> Page[Agent]:
    return page_of(jobs.list_agents(db, project), limit, cursor)


@router.put("/agents/{agent_id}", openapi_extra=takes(Announcement))
def announce_agent(
    project: ProjectName,
    agent_id: Annotated[AgentId, Path()],
    _: Writer,
    body: Body,
    database: Store,
) -> Agent:
    """For agents: say what this one can run, and that it is alive."""
    announcement = parse(Announcement, body)
    with database.write() as db:
        return jobs.announce(db, projects.lock(db, project), agent_id, announcement)


@router.post("/leases", openapi_extra=takes(LeaseRequest))
def lease_job(project: ProjectName, _: Writer, body: Body, database: Store) -> Lease:
    """For agents: take the most urgent step that this one can run, giving up any that it held."""
    asked = parse(LeaseRequest, body)
    with database.write() as db:
        return jobs.lease(db, projects.lock(db, project), asked)


@router.post("/jobs/{job_id}/heartbeat", openapi_extra=takes(Claim))
def renew_lease(project: ProjectName, job_id: Id, _: Writer, body: Body, database: Store) -> Job:
    """For agents: keep a lease. A 409 says that the job was cancelled or taken back."""
    claim = parse(Claim, body)
    with database.write() as db:
        return jobs.heartbeat(db, projects.lock(db, project), job_id, claim)


@router.post("/jobs/{job_id}/report", openapi_extra=takes(Report))
def report_step(project: ProjectName, job_id: Id, _: Writer, body: Body, database: Store) -> Job:
    """For agents: end a step, whose runs have been uploaded."""
    said = parse(Report, body)
    with database.write() as db:
        return jobs.report(db, projects.lock(db, project), job_id, said)
