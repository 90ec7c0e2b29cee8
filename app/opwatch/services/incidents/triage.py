"""What people and jobs say about an incident, and how that combines with analysis."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from opwatch.errors import Invalid, NotFound
from opwatch.store import incidents
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Cause, Event, State
from opwatch_agent.wire.fields import Document, Text

# The actor of what opwatch does by itself.
ANALYSIS = "opwatch"
# The states that still need someone's attention, and the only ones that analysis moves from.
UNRESOLVED: tuple[State, ...] = ("open", "acknowledged")


class Triage(Document):
    """What is left out stays as it is. An empty note or link removes it."""

    state: State | None = None
    cause: Cause | None = None
    note: Annotated[Text, Field(max_length=10_000)] | None = None
    link: Annotated[Text, Field(max_length=2_000, pattern=r"^(https?://\S+)?$")] | None = None


def get(db: Db, project: Project, number: int) -> StoredIncident:
    incident = incidents.find(db, project.id, number)
    if incident is None:
        raise NotFound(f"{project.name} has no incident {number}")
    return incident


def apply(db: Db, incident: StoredIncident, triage: Triage, actor: str) -> StoredIncident:
    """Record triage. The caller holds the project's lock."""
    edits = triage.model_dump(exclude_none=True)
    if not edits:
        raise Invalid("give at least one of `state`, `cause`, `note` and `link`")
    incidents.add_event(db, incident.id, Event(at=datetime.now(UTC), actor=actor, **edits))
    return _keep(
        db,
        replace(
            incident,
            triaged_state=triage.state or incident.triaged_state,
            triaged_cause=triage.cause or incident.triaged_cause,
        ),
    )


def keep(db: Db, incident: StoredIncident) -> StoredIncident:
    """Note that an incident has a job, so that it stays listed even if its changes vanish."""
    return _keep(db, incident)


def pin(db: Db, incident: StoredIncident, last_good_id: int, first_bad_id: int) -> StoredIncident:
    """Narrow an incident to the range that a job has proved."""
    narrowed = replace(incident, last_good_id=last_good_id, first_bad_id=first_bad_id)
    return _keep(
        db, replace(narrowed, pinned_last_good_id=last_good_id, pinned_first_bad_id=first_bad_id)
    )


def _keep(db: Db, incident: StoredIncident) -> StoredIncident:
    kept = resolve_state(replace(incident, kept=True, listed=True))
    incidents.save(db, [kept])
    return kept


def resolve_state(incident: StoredIncident) -> StoredIncident:
    """Set the cause and the state that are shown."""
    recovered = incident.recovered_in_id is not None and incident.triaged_state in UNRESOLVED
    return replace(
        incident,
        cause=incident.triaged_cause or incident.cause,
        state="recovered" if recovered else incident.triaged_state,
    )


def absorb(survivor: StoredIncident, loser: StoredIncident) -> StoredIncident:
    """The survivor of a merge, with the other's triage where it has none of its own."""
    pinned = survivor if survivor.pinned_first_bad_id else loser
    return replace(
        survivor,
        kept=survivor.kept or loser.kept,
        triaged_state=(loser if survivor.triaged_state == "open" else survivor).triaged_state,
        triaged_cause=survivor.triaged_cause or loser.triaged_cause,
        pinned_last_good_id=pinned.pinned_last_good_id,
        pinned_first_bad_id=pinned.pinned_first_bad_id,
    )
