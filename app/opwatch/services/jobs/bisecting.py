"""Bisecting an incident's range, step by step, and saying what that has found."""

from collections.abc import Sequence
from datetime import datetime
from statistics import median

from opwatch.analysis.bisect.bisection import Decision, Span, decide
from opwatch.analysis.changes.ranges import overlap, suspects
from opwatch.analysis.order import FirstParentLine
from opwatch.services import history
from opwatch.services.history import commits
from opwatch.services.incidents import triage
from opwatch.services.jobs import investigations
from opwatch.services.jobs.investigations import Investigation, Subject
from opwatch.store import incidents, jobs
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.jobs import StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.jobs import Bisection, Job, Probe, Suspects
from opwatch_agent.wire.text import short


def range_of(trunk: FirstParentLine, incident: StoredIncident) -> list[str]:
    """From the last good commit to the first bad one. Empty if it has no known suspects."""
    good = trunk.positions.get(incident.last_good_id or 0)
    bad = trunk.positions.get(incident.first_bad_id)
    if incident.gradual or good is None or bad is None or not trunk.distance(good, bad):
        return []
    return [trunk.sha(position) for position in range(good, bad + 1)]


def next_step(investigation: Investigation) -> tuple[list[str], int]:
    """The commits to measure, and how many times."""
    decision = _decide(investigation)
    return [investigation.line[position] for position in decision.measure], decision.rounds


def after_confirmation(confirmed: Investigation, line: list[str]) -> Investigation:
    """A bisection's investigation, with the confirmation's trials if the ends are the same."""
    [subject] = confirmed.subjects
    trials = [
        trial._replace(step=-1 - trial.step, position=trial.position * (len(line) - 1))
        for trial in subject.trials
        if confirmed.line == [line[0], line[-1]]
    ]
    return Investigation(line=line, subjects=[subject.model_copy(update={"trials": trials})])


def judge(db: Db, project: Project, job: StoredJob, now: datetime) -> None:
    investigation = investigations.with_latest_step(db, project, job)
    decision = _decide(investigation)
    if not decision.outcome:
        jobs.queue(db, job.id, *next_step(investigation), now)
        return
    jobs.finish(db, job.id, "done", _answer(investigation, decision), now, decision.outcome)
    if decision.outcome != "not_repeated":
        [incident] = incidents.by_ids(db, [job.incident_id or 0])
        line = investigation.line
        _pin(db, project, incident, [(line[good], line[bad]) for good, bad in decision.spans])


def progress(db: Db, job: StoredJob, item: Job) -> Bisection:
    investigation = Investigation.of(db, job)
    [subject], decision = investigation.subjects, _decide(investigation)
    left = sum(bad - good for good, bad in decision.spans)
    under_way = f"{left:,} of {investigation.last:,} commits are still suspects."
    return Bisection(
        job=item,
        outcome=job.outcome if job.state == "done" else None,
        summary=job.message if job.finished_at else under_way,
        commits=investigation.last,
        suspects=[
            Suspects(
                last_good=investigation.line[good],
                first_bad=investigation.line[bad],
                commits=bad - good,
            )
            for good, bad in decision.spans
        ],
        probes=[
            Probe(
                commit=investigation.line[position],
                verdict=assessment.side,
                runs=assessment.runs,
                value=_level(subject, position),
            )
            for position, assessment in decision.assessments.items()
        ],
    )


def answers(db: Db, ended: Sequence[StoredJob]) -> dict[int, list[str]]:
    """By id, the commits that each of these bisections still suspects, oldest first."""
    suspected = {}
    for job_id, stored in jobs.investigations_of(db, [job.id for job in ended]).items():
        investigation = Investigation.model_validate(stored)
        decision = _decide(investigation)
        spans = [] if decision.outcome == "not_repeated" else decision.spans
        suspected[job_id] = [investigation.line[at] for span in spans for at in suspects(*span)]
    return suspected


def _decide(investigation: Investigation) -> Decision:
    [subject] = investigation.subjects
    return decide(subject.symptom, investigation.last, subject.trials)


def _level(subject: Subject, position: int) -> float | None:
    own = [t.value for t in subject.trials if t.position == position and t.value is not None]
    return median(own) if own and not subject.fault else None


def _pin(
    db: Db, project: Project, incident: StoredIncident, culprits: list[tuple[str, str]]
) -> None:
    """Narrow the incident to what was found within it. A second culprit may have its own."""
    trunk = history.of(db, project).trunk

    def position(sha: str) -> int | None:
        commit = commits.find(db, project, sha, "commits")
        return trunk.positions.get(commit.id) if commit else None

    if (first_bad := trunk.positions.get(incident.first_bad_id)) is None:
        return
    present = suspects(trunk.positions.get(incident.last_good_id or 0), first_bad)
    spans = [(position(good), position(bad)) for good, bad in culprits]
    within = [
        (good, bad)
        for good, bad in spans
        if good is not None and bad is not None and overlap(suspects(good, bad), present)
    ]
    if within and within[-1][1] - within[0][0] <= len(present):
        triage.pin(db, incident, trunk.commits[within[0][0]], trunk.commits[within[-1][1]])


def _answer(investigation: Investigation, decision: Decision) -> str:
    names = [_name(investigation.line, span) for span in decision.spans]
    if decision.outcome == "culprit":
        return f"The culprit is {names[0]}."
    if decision.outcome == "two_culprits":
        return f"There are two culprits, each with a part of the change: {' and '.join(names)}."
    if decision.outcome == "not_repeated":
        return "Measured again in turn, the two ends cannot be told apart."
    [(good, bad)] = decision.spans
    sides = {assessment.side for at, assessment in decision.assessments.items() if good < at < bad}
    reasons = {
        "untestable": "some of them do not build or run",
        "unsure": "some of them cannot be told from the noise",
        "between": "the change crept in over them",
    }
    why = " and ".join(reason for side, reason in reasons.items() if side in sides)
    return f"It is still a range, {names[0]}: {why or 'the limit on steps was reached'}."


def _name(line: list[str], span: Span) -> str:
    good, bad = span
    if bad - good == 1:
        return short(line[bad])
    return f"one of {bad - good:,} commits in {short(line[good])}..{short(line[bad])}"
