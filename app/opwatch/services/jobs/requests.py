"""Requests to measure a commit beside its merge base, which become a job for each offer."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from opwatch.analysis.bisect.trials import ROUNDS
from opwatch.errors import Conflict, Invalid
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.compare import comparisons
from opwatch.services.jobs import agents
from opwatch.store import devices, jobs, runs
from opwatch.store.database import Db
from opwatch.store.jobs import StoredAgent, StoredJob, StoredRequest
from opwatch.store.projects import Project
from opwatch_agent.wire.jobs import CommitRequest, Offer, RequestState

MOST_OPEN = 1000
# While a verdict is inconclusive, a request gets further steps, up to this many.
MOST_STEPS = 3
# How long a request waits for an agent that is away.
LIFETIME = timedelta(days=1)


def add(
    db: Db, project: Project, asked: CommitRequest, actor: str, approved: bool, now: datetime
) -> StoredRequest:
    """Asking again for what is still under way gives the same request."""
    wanted = {
        "sha": asked.commit,
        "branch": asked.branch,
        "devices": sorted(set(jobs.present_names(db, project.id, asked.devices).values())),
        "approved": approved,
    }
    under_way = jobs.open_requests(db, project.id)
    for request in under_way:
        if all(getattr(request, key) == value for key, value in wanted.items()):
            return request
    if len(under_way) >= MOST_OPEN:
        raise Conflict(f"{MOST_OPEN:,} requests are already waiting: let the lab catch up")
    return jobs.add_request(db, project.id, created_by=actor, created_at=now, **wanted)


def advance(db: Db, project: Project, now: datetime) -> None:
    """Give open requests the jobs that they lack, and close those whose jobs have all ended."""
    if not (under_way := jobs.open_requests(db, project.id)):
        return
    known = agents.remembered(db, project, now)
    present = [agent for agent in known if agents.is_present(agent, now)]
    watched = _branches(db, project, known)
    request_jobs = jobs.of_requests(db, [request.id for request in under_way])
    for request in under_way:
        own = [job for job in request_jobs if job.request_id == request.id]
        waiting = [job for job in own if not job.finished_at]
        if now - request.created_at > LIFETIME:
            for job in [job for job in waiting if job.state == "queued"]:
                if not any(agents.can_take(agent, job) for agent in present):
                    jobs.finish(db, job.id, "failed", "No agent took it within a day.", now)
                    waiting.remove(job)
        elif _add_jobs(db, project, request, own, watched, now) or not own:
            continue
        if not waiting:
            jobs.finish_request(db, request.id, now)


def _branches(db: Db, project: Project, known: Sequence[StoredAgent]) -> dict[Offer, str]:
    """By offer, the branch whose agent serves it. The gate's base is on the default branch."""
    names = sorted({agent.announcement.branch for agent in known})
    if len(names) > 1:
        default = history.of(db, project).default_branch
        names.sort(key=lambda name: name == default)
    return {offer: name for name in names for offer in agents.offers_of(known, name)}


def _add_jobs(
    db: Db,
    project: Project,
    request: StoredRequest,
    own: Sequence[StoredJob],
    watched: dict[Offer, str],
    now: datetime,
) -> bool:
    missing = [
        offer
        for offer in watched.keys() - {job.offer for job in own}
        if not request.devices or offer.device in request.devices
    ]
    for offer in sorted(missing, key=lambda offer: (offer.variant, offer.device, offer.bench)):
        jobs.add(
            db,
            project.id,
            offer,
            now,
            kind="request",
            watched=watched[offer],
            request_id=request.id,
            commits=[request.sha],
            rounds=ROUNDS,
            created_by=request.created_by,
        )
    return bool(missing)


def judge(db: Db, project: Project, job: StoredJob, now: datetime) -> None:
    if len(job.steps) < MOST_STEPS and _is_inconclusive(db, project, job):
        jobs.queue(db, job.id, job.commits, ROUNDS, now)
    else:
        jobs.finish(db, job.id, "done", f"Measured {ROUNDS * len(job.steps)} times.", now)


def _is_inconclusive(db: Db, project: Project, job: StoredJob) -> bool:
    """Whether more runs of this job could settle a verdict."""
    try:
        head = history.find_commit(db, project, job.commits[0], "commit")
    except Invalid:
        return False  # A short hash that has become ambiguous.
    device = devices.find(db, project.id, job.device)
    if head is None or device is None:
        return False
    own = [run for run in runs.at_commits(db, [head], [device.id]) if run.job == str(job.id)]
    measured = {series_id for ids in runs.series_ids(db, own).values() for series_id in ids}
    return any(
        row.verdict == "inconclusive" and row.series.id in measured and not row.series.control
        for row in comparisons.between(db, project, None, job.commits[0])
    )


def state_and_message(
    request: StoredRequest, own: Sequence[StoredJob], present: Sequence[StoredAgent]
) -> tuple[RequestState, str]:
    """A request's state, and that state as a sentence."""
    offered = sorted({offer.device for agent in present for offer in agent.announcement.offers})
    missing = sorted(set(request.devices) - {job.device for job in own})
    unserved = ", ".join(
        name + projects.did_you_mean(name, [other for other in offered if other != name])
        for name in missing
    )
    if not own:
        nobody = f"an agent that has {unserved}" if unserved else "an agent"
        if request.finished_at:
            return "failed", f"It waited in vain for {nobody}."
        return "waiting", f"It is waiting for {nobody} to start watching."
    ended = sum(bool(job.finished_at) for job in own)
    counted = f"{ended} of {len(own)} {'job has' if len(own) == 1 else 'jobs have'} ended."
    absent = f" No agent has {unserved}." if unserved else ""
    if not request.finished_at:
        begun = ended or any(job.state == "leased" or job.steps for job in own)
        return "running" if begun else "waiting", counted + absent + _delays(own, present)
    job_messages = (
        f"{job.bench} on {job.device}: {job.message}" for job in own if job.state != "done"
    )
    faults = " ".join(dict.fromkeys(job_messages))
    if any(job.state == "done" for job in own):
        return "done", f"It has been measured.{absent} {faults}".strip()
    return "failed", faults


def _delays(own: Sequence[StoredJob], present: Sequence[StoredAgent]) -> str:
    """Why the jobs that are left take longer than one step each."""
    left = [job for job in own if not job.finished_at]
    away = {job.device for job in left if not any(agents.can_take(a, job) for a in present)}
    unsure = {job.device for job in left if job.steps} - away
    sentences = {
        "No agent is there for {}.": away,
        "A verdict on {} needs more runs.": unsure,
    }
    return "".join(
        f" {text.format(', '.join(sorted(names)))}" for text, names in sentences.items() if names
    )
