"""What working through a list of incidents needs: its order, and what its reader has seen."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from opwatch.services.access.actors import Actor
from opwatch.services.incidents import bulk
from opwatch.services.incidents.triage import Seen
from opwatch.services.policy import rules
from opwatch.services.views import headlines
from opwatch.services.views.headlines import Order
from opwatch.store import incident_search
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch.store.undos import StoredUndo
from opwatch_agent.wire.triage import Mute

_MUTE_IS_CONFIRMED = timedelta(minutes=10)


class LastStep(NamedTuple):
    """What the viewer has just done: triage that can be undone, or else muting some cases."""

    undo: StoredUndo | None
    mutes: list[Mute]


class Neighbours(NamedTuple):
    previous: int | None
    next: int | None
    # Counted from 1. None if the incident is not in the list, as after its dismissal.
    position: int | None
    total: int


def neighbours(
    db: Db,
    project: Project,
    incident: StoredIncident,
    listed: Sequence[StoredIncident],
    order: Order,
) -> Neighbours:
    """The numbers of the incidents on either side of where this one stands, or would stand."""
    others = [other for other in listed if other.id != incident.id]
    numbers = [row.number for row in headlines.ranked(db, project, [*others, incident], order)]
    index = numbers.index(incident.number)
    return Neighbours(
        previous=numbers[index - 1] if index else None,
        next=numbers[index + 1] if index < len(others) else None,
        position=index + 1 if len(others) < len(listed) else None,
        total=len(listed),
    )


def seen(db: Db, listed: Sequence[StoredIncident]) -> dict[int, Seen]:
    """By number, each incident as it is now, so that an edit from this page overwrites no other."""
    counts = incident_search.change_counts(db, [incident.id for incident in listed])
    return {
        incident.number: Seen(
            state=incident.state,
            assignee=incident.assignee or "",
            change_count=counts.get(incident.id, 0),
            severity=incident.severity,
        )
        for incident in listed
    }


def last_step(db: Db, project: Project, viewer: Actor | None) -> LastStep:
    undo = bulk.offered(db, project, viewer)
    since = undo.created_at if undo else datetime.now(UTC) - _MUTE_IS_CONFIRMED
    own = [mute for mute in rules.of(project).mutes if viewer and mute.actor == viewer.name]
    newest = max([since, *(mute.at for mute in own)])
    muted = [mute for mute in own if mute.at == newest]
    return LastStep(None if muted else undo, muted)


def owners(db: Db, project: Project, viewer: Actor | None) -> list[str]:
    """The names to suggest as an assignee."""
    names = incident_search.assignees(db, project.id)
    names |= {rule.owner for rule in rules.of(project).policy.rule if rule.owner}
    return sorted(names | ({viewer.name} if viewer else set()))
