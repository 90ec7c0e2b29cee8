"""Requests to measure a commit beside its merge base, which become a job for each offer."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

from opwatch.analysis.bisect.trials import ROUNDS
from opwatch.errors import Conflict
from opwatch.services import history
from opwatch.services.access import projects
from opwatch.services.access.actors import Actor
from opwatch.services.compare import comparisons
from opwatch.services.history.runs import Stage, broken_stages
from opwatch.services.jobs import agents
from opwatch.store import commits, devices, jobs, runs
from opwatch.store.database import Db
from opwatch.store.jobs import StoredAgent, StoredJob, StoredRequest
from opwatch.store.projects import Project
from opwatch.store.runs import StoredRun
from opwatch_agent.wire.jobs import CommitRequest, Offer, RequestState
from opwatch_agent.wire.text import counted, short

MOST_OPEN = 1000
# While a verdict is inconclusive, a request gets further steps, up to this many.
MOST_STEPS = 3
# How long a request waits for an agent that is away.
LIFETIME = timedelta(days=1)


def may_approve(actor: Actor) -> bool:
    """Whether a request of theirs lets an agent build a commit that is off its branch."""
    return actor.has_role("ci")


def add(
    db: Db, project: Project, asked: CommitRequest, actor: Actor, now: datetime
) -> StoredRequest:
    """Asking again for what is still under way gives the same request."""
    wanted = {
        "sha": asked.commit,
        "branch": asked.branch,
        "devices": sorted(set(jobs.present_names(db, project.id, asked.devices).values())),
        "approved": may_approve(actor),
    }
    under_way = jobs.open_requests(db, project.id)
    for request in under_way:
        if all(getattr(request, key) == value for key, value in wanted.items()):
            return request
    if len(under_way) >= MOST_OPEN:
        raise Conflict(f"{MOST_OPEN:,} requests are already waiting: let the lab catch up")
    return jobs.add_request(db, project.id, created_by=actor.name, created_at=now, **wanted)


def advance(db: Db, project: Project, now: datetime) -> None:
    """Give open requests the jobs that they lack, and close those whose jobs have all ended."""
    if not (under_way := jobs.open_requests(db, project.id)):
        return
    known = agents.remembered(db, project, now)
    present = [agent for agent in known if agents.is_present(agent, now)]
    watched = branches_by_offer(db, project, known)
    retired = jobs.retired_names(db, project.id)
    request_jobs = jobs.of_requests(db, [request.id for request in under_way])
    for request in under_way:
        own = [job for job in request_jobs if job.request_id == request.id]
        waiting = [job for job in own if not job.finished_at]
        if now - request.created_at > LIFETIME:
            for job in [job for job in waiting if job.state == "queued"]:
                if not any(agents.can_take(agent, job) for agent in present):
                    jobs.finish(db, job.id, "failed", "No agent took it within a day.", now)
                    waiting.remove(job)
        else:
            awaits_agent = not own and not _only_retired(request, known, retired)
            if _add_jobs(db, project, request, own, watched, now) or awaits_agent:
                continue
        if not waiting:
            jobs.finish_request(db, request.id, now)


def _only_retired(
    request: StoredRequest, known: Sequence[StoredAgent], retired: Collection[str]
) -> list[str]:
    """The devices that a request is for, if they are all retired and it would wait in vain."""
    offered = {offer.device for agent in known for offer in agent.announcement.offers}
    wanted = request.devices or sorted(offered)
    return wanted if all(name in retired for name in wanted) else []


def branches_by_offer(db: Db, project: Project, known: Sequence[StoredAgent]) -> dict[Offer, str]:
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
    """End the job with what its runs show, or queue another step if that could settle a verdict."""
    job_runs = runs_of(db, project, job)
    stages = broken_stages(db, project, job_runs)
    stored = commits.by_ids(db, {run.commit_id for run in job_runs})
    requested = job.commits[0]
    at_head = [run for run in job_runs if stored[run.commit_id].sha.startswith(requested)]
    at_base = [run for run in job_runs if run not in at_head]
    if not at_head:
        jobs.finish(db, job.id, "failed", f"No run of {short(requested)} reached the server.", now)
        return
    head = stored[at_head[0].commit_id].sha
    if breakage := _breakage(head, at_head, stages):
        jobs.finish(db, job.id, "failed", f"{breakage}.", now)
    elif len(job.steps) < MOST_STEPS and _is_inconclusive(db, project, head, at_head):
        jobs.queue(db, job.id, job.commits, ROUNDS, now)
    else:
        message = f"Measured {counted(sum(run.id not in stages for run in at_head), 'time')}."
        if at_base and (breakage := _breakage(stored[at_base[0].commit_id].sha, at_base, stages)):
            message += f" It has no base to compare with: {breakage}."
        jobs.finish(db, job.id, "done", message, now)


def runs_of(db: Db, project: Project, job: StoredJob) -> list[StoredRun]:
    if not (device := devices.find(db, project.id, job.device)):
        return []
    commit_ids = jobs.commits_run_for(db, device.id, job)
    return [run for run in runs.at_commits(db, commit_ids, [device.id]) if run.job == str(job.id)]


def _breakage(sha: str, at_commit: Sequence[StoredRun], stages: Mapping[int, Stage]) -> str | None:
    """Why none of a commit's runs has results, if none has."""
    if not all(run.id in stages for run in at_commit):
        return None
    if stages[at_commit[-1].id] == "build":
        return f"{short(sha)} does not build"
    return f"{short(sha)} builds, but the bench gives no results there"


def _is_inconclusive(db: Db, project: Project, sha: str, at_head: Sequence[StoredRun]) -> bool:
    """Whether more runs like these could settle a verdict."""
    measured = {series_id for ids in runs.series_ids(db, at_head).values() for series_id in ids}
    return any(
        row.verdict == "inconclusive" and not (row.series.control or row.implausible)
        for row in comparisons.between(db, project, None, sha).rows.listed
        if row.series.id in measured
    )


def state_and_message(
    request: StoredRequest,
    own: Sequence[StoredJob],
    known: Sequence[StoredAgent],
    retired: Collection[str],
    now: datetime,
) -> tuple[RequestState, str]:
    """A request's state, and that state as a sentence."""
    present = [agent for agent in known if agents.is_present(agent, now)]
    offered = sorted({offer.device for agent in present for offer in agent.offers})
    missing = sorted(set(request.devices) - {job.device for job in own})
    unserved = ", ".join(
        name + projects.did_you_mean(name, [other for other in offered if other != name])
        for name in missing
        if name not in retired
    )
    if not own:
        nobody = f"an agent that has {unserved}" if unserved else "an agent"
        if not request.finished_at:
            return "waiting", f"It is waiting for {nobody} to start watching."
        if names := _only_retired(request, known, retired):
            return "failed", f"It is only for retired devices: {', '.join(names)}."
        return "failed", f"It waited in vain for {nobody}."
    absent = f" No agent has {unserved}." if unserved else ""
    absent += "".join(f" {name} is retired." for name in missing if name in retired)
    if not request.finished_at:
        ended = sum(bool(job.finished_at) for job in own)
        tally = f"{ended} of {len(own)} {'job has' if len(own) == 1 else 'jobs have'} ended."
        is_running = any(job.is_running(now) for job in own)
        # Between two steps it is still running, but not once its agents have gone.
        goes_on = any(job.steps or job.finished_at for job in own) and any(
            agents.can_take(agent, job) for agent in present for job in own if not job.finished_at
        )
        return "running" if is_running or goes_on else "waiting", tally + absent + _delays(
            own, present
        )
    faults = " ".join(
        dict.fromkeys(
            f"{job.bench} on {job.device}: {job.message}" for job in own if job.state != "done"
        )
    )
    if not any(job.state == "done" for job in own):
        return "failed", faults
    return "done", f"It has been measured{' in part' if faults else ''}.{absent} {faults}".strip()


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
