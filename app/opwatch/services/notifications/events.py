"""Deciding which events are worth a message, and putting each in the outbox exactly once.

Whoever writes here holds the project's lock, so two workers cannot both find an event unnoticed.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

from opwatch.services import jobs
from opwatch.services.incidents import listing, status
from opwatch.services.notifications import explained, filters, stale_verdicts
from opwatch.services.notifications.messages import Message, VerdictUpdate
from opwatch.store import devices, explanations, notices, notifications, projects, runs
from opwatch.store import incidents as incident_store
from opwatch.store import jobs as job_store
from opwatch.store.database import Database, Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.notices import Milestone
from opwatch.store.notifications import StoredDestination
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Incident
from opwatch_agent.wire.jobs import Bisection
from opwatch_agent.wire.text import short

# A message has an incident's largest changes. The API has them all.
MOST_CHANGES = 50
_RECENT = timedelta(days=7)
_MILESTONES: tuple[Milestone, ...] = get_args(Milestone)
_Event = Milestone | Literal["explained"]


def announce(db: Db, project: Project) -> None:
    """Queue what has happened since the last call, for the project's destinations."""
    if destinations := notifications.destinations_of(db, project.id):
        enqueue(db, project, destinations)


def announce_triage(db: Db, project: Project) -> None:
    """Tell the destinations that an incident concerns now that it has another assignee."""
    destinations = notifications.destinations_of(db, project.id)
    if any(destination.filter for destination in destinations) and status.is_analysed(db, project):
        enqueue(db, project, destinations)


def sweep(database: Database) -> None:
    """Announce what no analysis follows: the end of a bisection, a request or an explanation."""
    with database.read() as db:
        now = datetime.now(UTC)
        project_ids = [
            project_id
            for project_id in notifications.projects_with_destinations(db)
            if notices.unnoticed_incidents(db, project_id, "bisected")
            or notices.unnoticed_requests(db, project_id, now - _RECENT)
            or explanations.unannounced(db, project_id)
        ]
    for project_id in project_ids:
        with database.write() as db:
            project = projects.by_id(db, project_id, lock=True)
            # Otherwise its incidents are about to change, and the analysis announces them.
            if project and status.is_analysed(db, project):
                announce(db, project)


def enqueue(db: Db, project: Project, destinations: Sequence[StoredDestination]) -> None:
    """Queue the new events for these destinations, which may be none, and mark them handled."""
    now = datetime.now(UTC)
    reached: dict[_Event, list[int]] = {
        milestone: notices.unnoticed_incidents(db, project.id, milestone)
        for milestone in _MILESTONES
    }
    reached["bisected"] = explained.without_awaited(db, project, reached["bisected"], now)
    ended = notices.unnoticed_requests(db, project.id, now - _RECENT)
    for milestone, ids in reached.items():
        notices.notice(db, project.id, milestone, ids)
    # Of an incident that is announced only now, an earlier reopening is no news.
    notices.notice(
        db, project.id, "reopened", notices.unnoticed_incidents(db, project.id, "reopened")
    )
    notices.notice(db, project.id, notices.REQUEST_ENDED, ended)
    accepted = notices.unnoticed_acceptances(db, project.id, now - _RECENT)
    notices.notice(db, project.id, notices.ACCEPTED, accepted)
    new = explained.take_new(db, project)
    carried = {key for ids in reached.values() for key in ids}
    reached["explained"] = sorted(set(explained.incidents_of(db, project, new)) - carried)
    ended += explained.requests_of(db, project, new)

    webhooks = [destination for destination in destinations if destination.kind != "github"]
    unfiltered = [destination for destination in webhooks if not destination.filter]
    for message in _messages(db, project, reached, now) if unfiltered else ():
        for destination in unfiltered:
            notifications.enqueue(db, destination.id, message.model_dump(mode="json"), now)
    for destination in (destination for destination in webhooks if destination.filter):
        own = _reached_for(db, project, destination, reached)
        for message in _messages(db, project, own, now, filtered=True):
            notifications.enqueue(db, destination.id, message.model_dump(mode="json"), now)
    for destination in destinations:
        if destination.kind == "github":
            _queue_verdicts(db, project, destination, ended, accepted, now)


def _reached_for(
    db: Db, project: Project, destination: StoredDestination, reached: dict[_Event, list[int]]
) -> dict[_Event, list[int]]:
    """The events for a destination with a filter. It follows what it has heard of to the end."""
    later = {event: ids for event, ids in reached.items() if ids and event != "confirmed"}
    known = notices.known_to(db, destination.project_id, destination.id) if later else set()
    own: dict[_Event, list[int]] = {"confirmed": filters.take_new(db, project, destination)}
    for event, ids in later.items():
        own[event] = [key for key in ids if key in known]
        if event == "bisected":
            others = incident_store.by_ids(db, set(ids) - known)
            own[event] += filters.concerning(db, project, destination, others)
    return own


def pass_over_history(db: Db, project: Project, through_run_id: int, last_number: int) -> None:
    """After an upgrade, send nothing about what a better analysis finds in runs that are not new.

    The earlier release had analysed the runs up to `through_run_id`, and had opened the incidents
    up to `last_number`.
    """
    fresh = {
        commit_id
        for device_id in devices.of_project(db, project.id)
        for commit_id in runs.commits_since(db, device_id, through_run_id + 1)
    }
    opened = [
        incident.id
        for incident in _unnoticed(db, project, "confirmed")
        if incident.number > last_number and incident.first_bad_id not in fresh
    ]
    notices.notice(db, project.id, "confirmed", opened)
    reopened = _unnoticed(db, project, "reopened")
    long_ago = [incident.id for incident in reopened if incident.first_bad_id not in fresh]
    notices.notice(db, project.id, "reopened", long_ago)
    recovered = _unnoticed(db, project, "recovered")
    long_ago = [incident.id for incident in recovered if incident.recovered_in_id not in fresh]
    notices.notice(db, project.id, "recovered", long_ago)
    vanished = notices.unnoticed_incidents(db, project.id, "vanished")
    notices.notice(db, project.id, "vanished", vanished)


def _unnoticed(db: Db, project: Project, milestone: Milestone) -> list[StoredIncident]:
    return incident_store.by_ids(db, notices.unnoticed_incidents(db, project.id, milestone))


def newest_run_id(db: Db, project: Project) -> int:
    return max((run.id for run in runs.newest(db, project.id, limit=1)), default=0)


def _messages(
    db: Db,
    project: Project,
    reached: dict[_Event, list[int]],
    now: datetime,
    *,
    filtered: bool = False,
) -> Iterator[Message]:
    for milestone, ids in reached.items():
        incidents = incident_store.by_ids(db, ids) if ids else []
        to_send = [stored for stored in incidents if _is_worth_sending(stored, milestone, filtered)]
        if not to_send:
            continue
        to_send.sort(key=lambda stored: stored.number)
        bisections = jobs.bisections(db, project, [stored.id for stored in to_send])
        described = listing.describe(db, project, to_send, MOST_CHANGES)
        for stored, incident in zip(to_send, described, strict=True):
            bisection = bisections.get(stored.id)
            yield Message(
                type=f"incident.{milestone}",
                timestamp=now,
                project=project.name,
                simulated=project.settings.simulated,
                text=_text(milestone, incident, bisection),
                incident=incident,
                bisection=bisection,
            )


def _is_worth_sending(incident: StoredIncident, milestone: _Event, filtered: bool) -> bool:
    if incident.imported:
        return False
    # Nobody has to act on an improvement, and it is bisected only if someone asks.
    # A filter lets one through as confirmed only if it names that kind.
    if incident.kind == "improvement":
        return milestone == "bisected" or (filtered and milestone == "confirmed")
    if milestone == "recovered":
        return incident.state == "recovered"
    if milestone == "vanished":
        return incident.state in status.UNRESOLVED
    return incident.needs_attention


def _text(milestone: _Event, incident: Incident, bisection: Bisection | None) -> str:
    name = f"{incident.kind.replace('_', ' ').capitalize()} {incident.id}"
    if milestone == "recovered":
        return (
            f"{name} recovered in {short(incident.recovered_in or '')}. It was: {incident.summary}"
        )
    if milestone == "vanished":
        return (
            f"{name} has vanished, which is not a recovery. It is no longer tracked, because "
            "its cases were muted, its runs were hidden, or later runs put the change in doubt."
        )
    answer = f"{bisection.summary} " if bisection and milestone == "bisected" else ""
    return f"{name} is {milestone}. {answer}{incident.summary} {incident.clue or ''}".rstrip()


def _queue_verdicts(
    db: Db,
    project: Project,
    destination: StoredDestination,
    ended: Sequence[int],
    accepted: Sequence[int],
    now: datetime,
) -> None:
    uploaded = notices.pull_request_commits(db, project.id, destination.through_run_id)
    notifications.set_through_run(db, destination.id, newest_run_id(db, project))
    changed = [*uploaded, *((sha, None) for sha in notices.accepted_commits(db, accepted))]
    # A verdict on a part of a request's runs would come and go.
    awaited = tuple(request.sha for request in job_store.open_requests(db, project.id))
    due = [
        VerdictUpdate(commit=sha, branch=on) for sha, on in changed if not sha.startswith(awaited)
    ]
    for request in (jobs.get_request(db, project, request_id) for request_id in ended):
        fault = request.message if request.state == "failed" else None
        due.append(VerdictUpdate(commit=request.commit, branch=request.branch, fault=fault))
    due += stale_verdicts.rechecks(db, project, destination.id, due, awaited, now)
    if not due:
        return
    # The oldest delivery may be on its way already, with a verdict from before these runs.
    queued = {
        VerdictUpdate(**delivery.message)
        for delivery in notifications.waiting(db, destination.id)[1:]
    }
    for update in dict.fromkeys(due):
        if update not in queued:
            notifications.enqueue(db, destination.id, update.model_dump(mode="json"), now)
