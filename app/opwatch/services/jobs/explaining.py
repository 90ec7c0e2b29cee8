"""Asking the agent that has two builds to explain their difference, and keeping its answer.

This is no kind of job, since agents of release 0.1 refuse a kind that they do not know. A lease
carries it in place of a job, and only to an agent that has announced that it explains.
"""

import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from opwatch.analysis.means import mean_slowdown
from opwatch.errors import Conflict, NotFound, TooLarge
from opwatch.services import history
from opwatch.services.compare import comparisons
from opwatch.services.incidents import explanations as explained
from opwatch.services.jobs import agents, bisecting, investigations, leases, requests
from opwatch.store import commits, explanations, incidents, jobs, runs, series
from opwatch.store.database import Db
from opwatch.store.explanations import StoredExplanation
from opwatch.store.incidents import StoredIncident
from opwatch.store.jobs import StoredAgent, StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Series
from opwatch_agent.wire.explanation import MOST_EXPLANATION_BYTES
from opwatch_agent.wire.jobs import ExplanationReport, ExplanationTask, Offer

_PROVED = ("repeated", "culprit")
# An agent that begins to explain, as after an upgrade, catches up on every incident that stands.
# One that was proved longer ago than this is no news, so only its page gets the explanation.
_NEWS_FOR = timedelta(hours=1)


def open_for_incidents(db: Db, project: Project, now: datetime) -> None:
    """Each regression that the lab has repeated and that is down to one commit gets one."""
    if not (known := _explainers(db, project, now)):
        return
    trunk = history.of(db, project).trunk
    narrow = [
        incident
        for incident in incidents.listed(db, project.id, explained.REGRESSIONS)
        if len(bisecting.range_of(trunk, incident)) == 2
    ]
    begun = explained.of_incidents(db, project, narrow)
    proofs = jobs.of_incidents(db, [incident.id for incident in narrow if incident.id not in begun])
    proved_by = {job.incident_id: job for job in proofs if job.outcome in _PROVED}
    # Runs may narrow an incident before its bisection is sure of the commit.
    under_way = {job.incident_id for job in proofs if not job.finished_at}
    for incident in (incident for incident in narrow if incident.id not in under_way):
        # Two incidents at one commit share an explanation, which the first may just have got.
        proof = proved_by.get(incident.id)
        if proof and not explained.of_incidents(db, project, [incident]):
            is_old = now - (proof.finished_at or now) > _NEWS_FOR
            with contextlib.suppress(Conflict):
                _open(db, project, incident, known, now, proof.offer, silently=is_old)


def ask_for_explanation(db: Db, project: Project, incident: StoredIncident) -> None:
    """Unless one is under way. Raises Conflict, with the reason, if it cannot be explained."""
    now = datetime.now(UTC)
    earlier = explained.attempts(db, project, [incident]).get(incident.id, [])
    if all(row.finished_at for row in earlier):
        _open(db, project, incident, _explainers(db, project, now), now)


def explanation_obstacle(db: Db, project: Project, incident: StoredIncident) -> str | None:
    """Why asking for an explanation would be refused, or None if it would not."""
    try:
        _plan(db, project, incident, _explainers(db, project, datetime.now(UTC)))
    except Conflict as refusal:
        return str(refusal)
    return None


def open_for_request(db: Db, project: Project, job: StoredJob, now: datetime) -> None:
    """A requested commit that has been measured gets one if it fails the gate by being slower."""
    if job.offer not in agents.offers_of(_explainers(db, project, now), job.watched):
        return
    job_runs = requests.runs_of(db, project, job)
    shas = {
        commit.sha for commit in commits.by_ids(db, {run.commit_id for run in job_runs}).values()
    }
    bases = [sha for sha in shas if not sha.startswith(job.commits[0])]
    if len(bases) != 1 or len(shas) != 2:
        return
    [base], [head] = bases, shas - set(bases)
    measured = {series_id for ids in runs.series_ids(db, job_runs).values() for series_id in ids}
    slower = [
        (row.series, row.ratio)
        for row in comparisons.between(db, project, None, head).rows.failing(db)
        if row.verdict == "regression" and row.series.id in measured
    ]
    earlier = explanations.at_heads(db, project.id, [head])
    if not slower or any(_covers(row, base, job.offer) for row in earlier):
        return
    request = jobs.requests_by_ids(db, project.id, [job.request_id or 0])[job.request_id or 0]
    worst = max(slower, key=lambda change: mean_slowdown([change]).slowdown or 0)
    subject = {"base": base, "head": head, "watched": job.watched, "approved": request.approved}
    explanations.add(db, project.id, created_at=now, **dict(job.offer), **subject, **_case(*worst))


def grant(db: Db, project: Project, agent: StoredAgent, now: datetime) -> ExplanationTask | None:
    """The oldest that this agent can make. One that it held, it has dropped by asking."""
    if not agent.announcement.explains:
        return None
    present = {peer.id for peer in _explainers(db, project, now) if agents.is_present(peer, now)}
    for row in explanations.unfinished(db, project.id):
        is_free = row.agent == agent.id or row.agent not in present
        if not is_free or not agents.can_take(agent, row):
            continue
        if row.attempts >= leases.MOST_ATTEMPTS:
            message = f"Given up after {row.attempts} attempts, which the agent did not finish."
            explanations.update(db, [row.id], message=message, finished_at=now)
            continue
        explanations.update(db, [row.id], agent=agent.id, attempts=row.attempts + 1)
        return ExplanationTask(**vars(row) | {"device": agent.own_names[row.offer]})
    return None


def accept_explanation(
    db: Db, project: Project, explanation_id: int, report: ExplanationReport
) -> None:
    """Sending the same report again changes nothing."""
    now = datetime.now(UTC)
    if not (row := explanations.find(db, project.id, explanation_id)):
        raise NotFound(f"{project.name} has no explanation {explanation_id}")
    if row.agent != report.agent:
        raise Conflict(f"this agent was not asked for explanation {explanation_id}")
    if row.finished_at:
        return
    if not (explanation := report.explanation):
        explanations.update(db, [row.id], message=report.message, finished_at=now)
    elif not explanation.fits():
        raise TooLarge(f"must not be over {MOST_EXPLANATION_BYTES >> 10} KiB", "explanation")
    else:
        about = explanation.model_copy(update={"base": row.base, "head": row.head})
        explanations.finish(db, row.id, about, now)
        earlier = explanations.at_heads(db, project.id, [row.head])
        replaced = (old for old in earlier if old.id < row.id and old.subject == row.subject)
        explanations.remove(db, [old.id for old in replaced])


def _explainers(db: Db, project: Project, now: datetime) -> list[StoredAgent]:
    return [agent for agent in agents.remembered(db, project, now) if agent.announcement.explains]


def _covers(row: StoredExplanation, base: str, offer: Offer) -> bool:
    failed = row.finished_at and not row.is_done
    return row.subject == (base, False, offer) and not failed


def _open(
    db: Db,
    project: Project,
    incident: StoredIncident,
    known: Sequence[StoredAgent],
    now: datetime,
    preferred: Offer | None = None,
    *,
    silently: bool = False,
) -> None:
    line, by_offer = _plan(db, project, incident, known)
    offer = preferred if preferred and preferred in by_offer else next(iter(by_offer))
    subject = by_offer[offer]
    [changed] = series.by_ids(db, [subject.series_id])
    ratio = 1 + subject.symptom.size / subject.before if subject.before > 0 else None
    explanations.add(
        db,
        project.id,
        **dict(offer),
        created_at=now,
        announced=silently,
        base=line[0],
        head=line[-1],
        improvement=incident.kind == "improvement",
        watched=history.of(db, project).default_branch,
        **_case(changed.item, ratio if ratio and ratio > 0 else None),
    )


def _plan(
    db: Db, project: Project, incident: StoredIncident, known: Sequence[StoredAgent]
) -> tuple[list[str], dict[Offer, investigations.Subject]]:
    """The incident's range, and by offer its clearest change. Raises Conflict with any obstacle."""
    commits_known = history.of(db, project)
    branch = commits_known.default_branch
    if incident.kind not in explained.EXPLAINED_KINDS:
        raise Conflict("only a regression or an improvement can be explained")
    if incident.cause == "environment":
        raise Conflict("the environment changed here, and not the build")
    if incident.gradual:
        raise Conflict("it is a drift, so there are no two builds to compare")
    if not (line := bisecting.range_of(commits_known.trunk, incident)):
        raise Conflict(f"its range is not a known stretch of {branch}")
    offers = agents.offers_of(known, branch)
    subjects = investigations.subjects_by_offer(db, project, incident, offers) if offers else {}
    if not (by_offer := {offer: own[0] for offer, own in subjects.items() if offer}):
        raise Conflict("no agent that explains has two different builds for these results")
    return line, by_offer


def _case(changed: Series, ratio: float | None) -> dict[str, str | float | None]:
    return {"case_name": changed.name, "slowdown": mean_slowdown([(changed, ratio)]).slowdown}
