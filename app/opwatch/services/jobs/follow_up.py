"""Opening the job that each incident needs next: a confirmation, and then a bisection."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from opwatch.errors import Conflict
from opwatch.services import history
from opwatch.services.access.actors import SERVER
from opwatch.services.incidents import status, triage
from opwatch.services.incidents.triage import Triage
from opwatch.services.jobs import agents, bisecting, confirming, investigations
from opwatch.services.jobs.investigations import Investigation
from opwatch.store import devices, incidents, jobs
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.jobs import StoredAgent, StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import IncidentKind
from opwatch_agent.wire.jobs import JobKind, Offer

# An improvement is bisected only if someone asks.
_BISECTED: tuple[IncidentKind, ...] = ("regression", "wrong_result", "failure")
_CONFIRMED = IncidentFilter(
    states=status.UNRESOLVED,
    kinds=(*_BISECTED, "improvement"),
    causes=("commit", "machine", "unknown"),
)
_RECENT_JOBS = 200


def advance(db: Db, project: Project, now: datetime) -> None:
    if not (known := agents.remembered(db, project, now)):
        return
    jobs.move_to_merged_incidents(db, project.id)
    cancel_needless(db, project, now)
    names = {offer.device for agent in known for offer in agent.offers}
    watched = {device.id for name in names if (device := devices.find(db, project.id, name))}
    candidates = [
        incident
        for incident in incidents.listed(db, project.id, _CONFIRMED)
        if incident.standing == "stands"
        and incident.last_good_id
        and not incident.imported
        and watched & set(incident.device_ids)
    ]
    jobs_by_incident = defaultdict(list)
    for job in jobs.of_incidents(db, [incident.id for incident in candidates]):
        if job.outcome != jobs.WITHDRAWN:
            jobs_by_incident[job.incident_id].append(job)
    for incident in candidates:
        own = jobs_by_incident[incident.id]
        if all(job.kind == "confirm" and job.state in ("done", "failed", "refused") for job in own):
            _open_next(db, project, incident, own, known, now)


def bisect_on_demand(
    db: Db, project: Project, incident: StoredIncident, actor: str, now: datetime
) -> None:
    """Start a bisection, unless one is under way."""
    own = jobs.of_incidents(db, [incident.id])
    if any(job.kind == "bisect" and not job.finished_at for job in own):
        return
    offer, investigation = _plan_bisection(db, project, incident, now)
    branch = history.of(db, project).default_branch
    _open(db, incident, "bisect", offer, investigation, branch, now, actor)


def bisection_obstacle(db: Db, project: Project, incident: StoredIncident) -> str | None:
    """Why starting a bisection would be refused, or None if it would not."""
    try:
        _plan_bisection(db, project, incident, datetime.now(UTC))
    except Conflict as refusal:
        return str(refusal)
    return None


def _plan_bisection(
    db: Db, project: Project, incident: StoredIncident, now: datetime
) -> tuple[Offer, Investigation]:
    """Raises Conflict, with the reason, if the incident cannot be bisected."""
    known = history.of(db, project)
    line = bisecting.range_of(known.trunk, incident)
    if incident.cause == "environment":
        raise Conflict("the environment changed here, so there is no commit to look for")
    if incident.gradual:
        raise Conflict("it is a drift, so there is no one commit to look for")
    if incident.last_good_id is None:
        raise Conflict("no good commit is known before it")
    if not line:
        raise Conflict(f"its range is not a known stretch of {known.default_branch}")
    if len(line) == 2:
        raise Conflict("its range is one commit already")
    offers = agents.offers_of(agents.remembered(db, project, now), known.default_branch)
    by_offer = investigations.subjects_by_offer(db, project, incident, offers)
    if not by_offer:
        raise Conflict(
            "it has no change to follow: controls, equal builds and retired devices do not count"
        )
    if not (offer := next(filter(None, by_offer), None)):
        raise Conflict("no agent has a bench for these results on an affected device")
    return offer, Investigation(line=line, subjects=by_offer[offer][:1])


def cancel_needless(db: Db, project: Project, now: datetime) -> None:
    """Spare the lab the jobs of closed or vanished incidents. What a person started goes on."""
    own = [
        job
        for job in jobs.unfinished(db, project.id)
        if job.incident_id and job.created_by == SERVER.name
    ]
    investigated = incidents.by_ids(db, [job.incident_id for job in own if job.incident_id])
    by_id = {incident.id: incident for incident in investigated}
    for job in own:
        if reason := _why_needless(job, by_id[job.incident_id or 0]):
            jobs.withdraw(db, job.id, reason, now)


def _why_needless(job: StoredJob, incident: StoredIncident) -> str | None:
    if incident.state in ("expected", "noise"):
        return f"The incident was marked as {incident.state}."
    # A confirmation's own reruns make a false change vanish, and it must then close the incident.
    is_confirming = job.kind == "confirm" and (job.state == "leased" or bool(job.steps))
    if incident.standing == "vanished" and not is_confirming:
        return "The incident's changes no longer show in the results."
    return None


def _open_next(
    db: Db,
    project: Project,
    incident: StoredIncident,
    confirmations: Sequence[StoredJob],
    known: Sequence[StoredAgent],
    now: datetime,
) -> None:
    commits = history.of(db, project)
    branch, line = commits.default_branch, bisecting.range_of(commits.trunk, incident)
    offers = agents.offers_of(known, branch)
    repeated = [job for job in confirmations if job.outcome == "repeated"]
    if repeated and (len(line) <= 2 or incident.kind not in _BISECTED):
        return
    # If the device that repeated it is gone, another one confirms it first.
    if confirmed := next((job for job in repeated if job.offer in offers), None):
        investigation = bisecting.after_confirmation(Investigation.of(db, confirmed), line)
        _open(db, incident, "bisect", confirmed.offer, investigation, branch, now)
        return
    by_offer = investigations.subjects_by_offer(db, project, incident, offers) if line else {}
    tried = {job.offer for job in confirmations}
    offer = next((offer for offer in by_offer if offer and offer not in tried), None)
    if offer and not _is_machine_change(db, project, incident, offer.device, line[-1]):
        investigation = Investigation(line=[line[0], line[-1]], subjects=by_offer[offer])
        _open(db, incident, "confirm", offer, investigation, branch, now)


def _open(
    db: Db,
    incident: StoredIncident,
    kind: JobKind,
    offer: Offer,
    investigation: Investigation,
    watched: str,
    now: datetime,
    actor: str = SERVER.name,
) -> None:
    commits, rounds = (bisecting if kind == "bisect" else confirming).next_step(investigation)
    triage.keep(db, incident)
    jobs.add(
        db,
        incident.project_id,
        offer,
        now,
        kind=kind,
        watched=watched,
        incident_id=incident.id,
        inquiry=investigation.model_dump(mode="json"),
        commits=commits,
        rounds=rounds,
        created_by=actor,
    )


def _is_machine_change(
    db: Db, project: Project, incident: StoredIncident, device: str, first_bad: str
) -> bool:
    """Whether this is a machine's change, which a rerun has only moved one point back.

    Confirming it would move it again, and so on through the whole history.
    """
    for job in jobs.newest(db, project.id, state="done", limit=_RECENT_JOBS):
        if (job.outcome, job.device, job.commits[:1]) == ("machine", device, [first_bad]):
            if not incident.triaged_cause:
                triage.apply(db, incident, Triage(cause="machine", note=job.message), SERVER)
            return True
    return False
