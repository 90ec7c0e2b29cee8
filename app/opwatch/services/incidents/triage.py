"""What people and jobs say about an incident, and how that combines with analysis."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from opwatch.errors import Conflict, Invalid, NotFound
from opwatch.services import history
from opwatch.services.access.actors import SERVER, Actor
from opwatch.services.incidents.status import UNRESOLVED, resolve_state
from opwatch.store import changes, incidents, notices, projects, seen_changes
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch_agent.wire.answers import Cause, Event, State
from opwatch_agent.wire.fields import Document, Text

# A dismissal holds for a change until that is this many times the size that was seen.
GROWTH = 1.5

# As an assignee, in an edit or a filter, these stand for the actor and for no assignee.
ME, NOBODY = "me", "none"

# A client that gets no answer sends its edit again, and a person presses the button again.
_REPEATED_WITHIN = timedelta(minutes=10)

_LONGEST_NOTE = 10_000
_Note = Annotated[Text, Field(max_length=_LONGEST_NOTE)]


class Seen(Document):
    """An incident as its editor last read it. What is left out is not checked."""

    state: State | None = None
    cause: Cause | None = None
    note: _Note | None = None
    link: _Note | None = None
    assignee: _Note | None = None
    change_count: int | None = None
    severity: float | None = None


class Triage(Document):
    """What is left out stays as it is. An empty note, link or assignee removes it."""

    state: State | None = None
    cause: Cause | None = None
    note: _Note | None = None
    link: Annotated[Text, Field(max_length=2_000, pattern=r"^(https?://\S+)?$")] | None = None
    assignee: Annotated[
        Annotated[Text, Field(max_length=200)] | None,
        BeforeValidator(lambda name: "" if name is None else name),
    ] = None
    """A person or a team. `me` is the caller. `none` and null remove it too."""
    seen: Seen | None = None
    """Refuses the edit, with 409, if it would overwrite or dismiss what its editor has not seen."""

    @property
    def edits(self) -> dict[str, Any]:
        return self.model_dump(
            exclude_none=True, include={"state", "cause", "note", "link", "assignee"}
        )


def get(db: Db, project: Project, number: int) -> StoredIncident:
    incident = incidents.find(db, project.id, number)
    if incident is None:
        raise NotFound(f"{project.name} has no incident {number}")
    return incident


def apply(db: Db, incident: StoredIncident, triage: Triage, actor: Actor) -> StoredIncident:
    """Record triage. The caller holds the project's lock."""
    if not triage.edits:
        raise Invalid("give at least one of `state`, `cause`, `note`, `link` and `assignee`")
    if triage.assignee is not None:
        name = " ".join(triage.assignee.split())
        name = {ME: actor.name, NOBODY: ""}.get(name.lower(), name)
        triage = triage.model_copy(update={"assignee": name})
    if triage.seen:
        _refuse_if_stale(db, incident, triage, triage.seen)
    log_edit(db, incident, actor, **triage.edits)
    if triage.assignee is not None:
        incident = replace(incident, assignee=triage.assignee)
    if triage.state:
        incident = record_seen(db, _with_state(incident, triage.state))
    return _keep(db, replace(incident, triaged_cause=triage.cause or incident.triaged_cause))


def log_edit(db: Db, incident: StoredIncident, actor: Actor, **edits: Any) -> None:
    """Put an edit into the incident's history, unless it repeats the one just made."""
    event = Event(at=datetime.now(UTC), actor=actor.name, **edits)
    for last in incidents.events(db, [incident.id])[incident.id][-1:]:
        if event.at - last.at < _REPEATED_WITHIN and event == last.model_copy(
            update={"at": event.at}
        ):
            return
    incidents.add_event(db, incident.id, event)


def newest(events: Sequence[Event], field: Literal["note", "link"]) -> str | None:
    """An incident's note or link, given its history."""
    given = (getattr(event, field) for event in reversed(events))
    return next((text for text in given if text is not None), None) or None


def adding_note(db: Db, incident: StoredIncident, triage: Triage) -> Triage:
    """The same triage, with its note below the one that the incident has."""
    present = values(db, incident)["note"] if triage.note else ""
    if not present:
        return triage
    note = (
        present
        if f"\n\n{present}".endswith(f"\n\n{triage.note}")
        else f"{present}\n\n{triage.note}"
    )
    if len(note) > _LONGEST_NOTE:
        raise Invalid(f"#{incident.number} would have over {_LONGEST_NOTE:,} characters", "note")
    return triage.model_copy(update={"note": note})


def values(db: Db, incident: StoredIncident) -> dict[str, str]:
    """The fields that triage sets, as they are now."""
    events = incidents.events(db, [incident.id])[incident.id]
    return {
        "state": incident.state,
        "cause": incident.cause,
        "note": newest(events, "note") or "",
        "link": newest(events, "link") or "",
        "assignee": incident.assignee or "",
    }


def _refuse_if_stale(db: Db, incident: StoredIncident, triage: Triage, seen: Seen) -> None:
    present = values(db, incident)
    for field, wanted in triage.edits.items():
        was = getattr(seen, field)
        # A browser does not send a text's white space back as it was given.
        if was is not None and present[field].split() not in (was.split(), wanted.split()):
            events = incidents.events(db, [incident.id])[incident.id]
            editors = (
                event.actor for event in reversed(events) if getattr(event, field) is not None
            )
            editor = next(editors, SERVER.name)
            raise Conflict(f"{editor} has changed the {field} since you read this incident", field)
    if triage.state and triage.state not in UNRESOLVED:
        has_spread = seen.change_count is not None and (
            changes.count_in(db, incident.id) > seen.change_count
        )
        if has_spread or (seen.severity and incident.severity > GROWTH * seen.severity):
            raise Conflict("this incident has grown since you read it", "state")


def _with_state(incident: StoredIncident, state: State) -> StoredIncident:
    has_recovered = incident.recovered_in_id is not None
    if has_recovered and state == "recovered":
        # The results say so already, and they keep the last word.
        return replace(incident, triaged_state="open", held_open=False)
    is_held = has_recovered and state in UNRESOLVED and incident.standing != "vanished"
    return replace(incident, triaged_state=state, held_open=is_held)


def record_seen(db: Db, incident: StoredIncident) -> StoredIncident:
    """Note the changes and the head that an incident's state is about. The caller saves it."""
    project = projects.by_id(db, incident.project_id)
    assert project is not None
    line = history.of(db, project).trunk
    seen_changes.record(db, incident.id)
    head = line.commits[line.measured[-1]] if line.measured else incident.first_bad_id
    return replace(incident, triaged_head_id=head)


def reopen(db: Db, incident: StoredIncident) -> StoredIncident:
    """End a dismissal that the results have overruled."""
    reopened = _keep(db, replace(mark_reopened(db, incident), triaged_state="open"))
    log_state(db, reopened)
    return reopened


def mark_reopened(db: Db, incident: StoredIncident) -> StoredIncident:
    """Have it announced that an incident stands again, however often. The caller saves it."""
    notices.forget_recovery(db, incident.project_id, incident.id)
    return replace(incident, reopened=True)


def log_state(db: Db, incident: StoredIncident) -> None:
    """Put a state that analysis has set into the incident's history."""
    event = Event(at=datetime.now(UTC), actor=SERVER.name, state=incident.state)
    incidents.add_event(db, incident.id, event)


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


def split(db: Db, dismissed: StoredIncident, series_ids: Collection[int]) -> StoredIncident:
    """A new incident for those of a dismissal's changes that proved to have another cause."""
    now = datetime.now(UTC)
    number = incidents.last_number(db, dismissed.project_id) + 1
    part = replace(dismissed, number=number, opened_at=now, triaged_cause=None)
    part = replace(part, id=incidents.add(db, part))
    seen_changes.move(db, dismissed.id, part.id, series_ids)
    note = f"Split from incident {dismissed.number}, whose dismissal covers these changes too."
    incidents.add_event(db, part.id, Event(at=now, actor=SERVER.name, state=part.state, note=note))
    return part


def absorb(survivor: StoredIncident, loser: StoredIncident) -> StoredIncident:
    """The survivor of a merge, with the other's triage where it has none of its own."""
    pinned = survivor if survivor.pinned_first_bad_id else loser
    return replace(
        survivor,
        kept=survivor.kept or loser.kept,
        triaged_state=(loser if survivor.triaged_state == "open" else survivor).triaged_state,
        assignee=loser.assignee if survivor.assignee is None else survivor.assignee,
        triaged_head_id=survivor.triaged_head_id or loser.triaged_head_id,
        triaged_cause=survivor.triaged_cause or loser.triaged_cause,
        pinned_last_good_id=pinned.pinned_last_good_id,
        pinned_first_bad_id=pinned.pinned_first_bad_id,
    )
