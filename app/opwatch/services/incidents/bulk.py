"""Triage of many incidents in one step, and taking such a step back.

The caller holds the project's lock, and its transaction makes a step all or nothing.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from opwatch.errors import Conflict, NotFound
from opwatch.services.access.actors import Actor
from opwatch.services.incidents import triage
from opwatch.services.incidents.triage import Seen, Triage
from opwatch.store import changes, incidents, undos
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch.store.undos import StoredUndo
from opwatch_agent.wire.text import counted
from opwatch_agent.wire.triage import UndoReceipt
from opwatch_agent.wire.wording import listing

MOST_AT_ONCE = 1000
_UNDO_LASTS = timedelta(days=1)
_UNDO_IS_OFFERED = timedelta(minutes=10)

IncidentNumber = Annotated[int, Field(ge=0, lt=2**31)]


class BulkTriage(Triage):
    ids: list[IncidentNumber] = Field(min_length=1, max_length=MOST_AT_ONCE)


class Applied(NamedTuple):
    incidents: list[StoredIncident]
    undo_id: int


class _Reversal(BaseModel):
    """The triage that takes a step back for one incident, unless that has changed again."""

    number: int
    triage: Triage
    # Otherwise the earlier cause was the analysis', and must not stay pinned.
    had_triaged_cause: bool

    @property
    def scope(self) -> tuple[int, set[str]]:
        return self.number, set(self.triage.edits)


def apply(db: Db, project: Project, wanted: Mapping[int, Triage], actor: Actor) -> Applied:
    """Record each incident's triage, given by its number."""
    edited: dict[int, StoredIncident] = {}
    reversals = []
    has_changed = False
    for number, edit in wanted.items():
        before = triage.get(db, project, number)
        # Two numbers name one incident after a merge.
        if before.id in edited:
            continue
        old = triage.values(db, before)
        try:
            after = edited[before.id] = triage.apply(db, before, edit, actor)
        except Conflict as conflict:
            raise Conflict(f"for #{number}, {conflict.message}", conflict.field) from None
        size = {"change_count": changes.count_in(db, after.id), "severity": after.severity}
        new = triage.values(db, after)
        has_changed |= new != old
        seen = Seen.model_validate(new | size)
        reverse = Triage.model_validate(
            {field: old[field] for field in edit.edits} | {"seen": seen}
        )
        reversals.append(
            _Reversal(number=number, triage=reverse, had_triaged_cause=bool(before.triaged_cause))
        )
    # A step that is sent again, since its answer was lost, must get the undo of the first.
    if not has_changed and (latest := offered(db, project, actor)):
        earlier = map(_Reversal.model_validate, latest.steps)
        if [step.scope for step in earlier] == [step.scope for step in reversals]:
            return Applied(list(edited.values()), latest.id)
    now = datetime.now(UTC)
    undos.delete_older(db, project.id, now - _UNDO_LASTS)
    undo_id = undos.add(
        db,
        project_id=project.id,
        actor=actor.name,
        summary=_summary(list(edited.values()), next(iter(wanted.values()))),
        steps=[reversal.model_dump(mode="json", exclude_none=True) for reversal in reversals],
        created_at=now,
    )
    return Applied(list(edited.values()), undo_id)


def _summary(edited: list[StoredIncident], edit: Triage) -> str:
    first = edited[0]
    named = {"state": first.state, "cause": first.cause, "assignee": first.assignee or "nobody"}
    parts = [
        f"the {field} to {named[field]}" if field in named else f"the {field}"
        for field in edit.edits
    ]
    subject = f"#{first.number}" if len(edited) == 1 else counted(len(edited), "incident")
    return f"For {subject}, you set {listing(parts, 'field', most=len(parts))}."


def offered(db: Db, project: Project, actor: Actor | None) -> StoredUndo | None:
    """The actor's latest step, while it is recent enough for pages to offer to take it back."""
    since = datetime.now(UTC) - _UNDO_IS_OFFERED
    return undos.newest(db, since, project_id=project.id, actor=actor.name) if actor else None


def undo(db: Db, project: Project, undo_id: int, actor: Actor) -> UndoReceipt:
    """Take a step back, but never over what anyone has done since. History keeps both."""
    since = datetime.now(UTC) - _UNDO_LASTS
    stored = undos.newest(db, since, id=undo_id, project_id=project.id, actor=actor.name)
    if stored is None:
        raise NotFound(f"step {undo_id} is undone already, over a day old, or someone else's")
    undos.delete(db, stored.id)
    restored, kept = [], []
    for reversal in map(_Reversal.model_validate, stored.steps):
        try:
            after = triage.apply(
                db, triage.get(db, project, reversal.number), reversal.triage, actor
            )
        except Conflict:
            kept.append(reversal.number)
            continue
        restored.append(reversal.number)
        if reversal.triage.cause and not reversal.had_triaged_cause:
            incidents.save(db, [replace(after, triaged_cause=None)])
    return UndoReceipt(restored=restored, kept=kept)
