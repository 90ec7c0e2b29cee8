"""Measuring both ends of a new change again, and closing the incident if it does not repeat."""

from collections.abc import Collection
from datetime import datetime
from statistics import median

from opwatch.analysis.bisect.bisection import rounds_for
from opwatch.analysis.bisect.trials import MOST_RUNS, ROUNDS, repetition
from opwatch.services.access.actors import SERVER
from opwatch.services.incidents import status, triage
from opwatch.services.incidents.triage import Triage
from opwatch.services.jobs import investigations
from opwatch.services.jobs.investigations import Investigation, Subject
from opwatch.store import incidents, jobs
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.jobs import StoredJob
from opwatch.store.projects import Project
from opwatch_agent.wire.jobs import Offer

# The outcomes in which the change did not repeat. In `machine`, the old commit is now slow too.
REFUTED = ("not_repeated", "machine")
_MESSAGES = {
    "repeated": "The change repeats when both commits are measured again, in turn.",
    "not_repeated": "The change does not repeat when both commits are measured again, in turn.",
    "machine": "Measured again in turn, both commits are at the new level: the machine changed.",
    "unsure": "Measuring both commits again could not tell whether the change is real.",
}


def next_step(investigation: Investigation) -> tuple[list[str], int]:
    """The commits to measure, and how many times."""
    return investigation.line, max(
        rounds_for(subject.symptom) for subject in investigation.subjects
    )


def judge(
    db: Db, project: Project, job: StoredJob, offers: Collection[Offer], now: datetime
) -> None:
    investigation = investigations.with_latest_step(db, project, job)
    verdicts = [
        repetition(subject.symptom, 1, subject.trials) for subject in investigation.subjects
    ]
    if "repeated" in verdicts:
        # A bisection follows the series that is clearest among those that repeat.
        investigation.subjects = [investigation.subjects[verdicts.index("repeated")]]
        investigation.save(db, job)
        outcome = "repeated"
    elif "unsure" not in verdicts:
        outcome = "machine" if _has_moved(investigation.subjects[0]) else "not_repeated"
    elif len(job.steps) < MOST_RUNS // ROUNDS:
        jobs.queue(db, job.id, *next_step(investigation), now)
        return
    else:
        outcome = "unsure"
    jobs.finish(db, job.id, "done", _MESSAGES[outcome], now, outcome)
    [incident] = incidents.by_ids(db, [job.incident_id or 0])

    if outcome in REFUTED and _is_refuted(db, project, incident, offers):
        cause = "machine" if outcome == "machine" else None
        dismissal = Triage(state="noise", cause=cause, note=_MESSAGES[outcome])
        triage.apply(db, incident, dismissal, SERVER)


def _has_moved(subject: Subject) -> bool:
    """Whether the last good commit now has what the first bad one had."""
    again = [
        trial.value for trial in subject.trials if trial.position == 0 and trial.value is not None
    ]
    return (median(again) - subject.before) / (subject.symptom.size or 1) > 0.5


def _is_refuted(
    db: Db, project: Project, incident: StoredIncident, offers: Collection[Offer]
) -> bool:
    """Whether nobody has decided otherwise, and none of its changes is left standing."""
    own = jobs.of_incidents(db, [incident.id])
    refuted = {job.offer for job in own if job.outcome in REFUTED}
    return (
        not status.is_dismissed(incident)
        and not any(job.outcome == "repeated" for job in own)
        and investigations.subjects_by_offer(db, project, incident, offers).keys() <= refuted
    )
