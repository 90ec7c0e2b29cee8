"""Muting cases from their incident, for a time or for good.

Mutes are stored beside the policy, so that a new policy file leaves them alone, and its rulebook
resolves them. The caller of a function that edits them has revised the project.
"""

import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from opwatch.errors import Conflict, Invalid, NotFound
from opwatch.services.access.actors import SERVER, Actor
from opwatch.services.incidents import triage
from opwatch.services.policy import rules
from opwatch.store import backlog, changes, incidents, projects, series
from opwatch.store.database import Database, Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch.store.series import SeriesFilter
from opwatch_agent.wire.answers import Series
from opwatch_agent.wire.fields import Document, Moment, Text
from opwatch_agent.wire.triage import Mute
from opwatch_agent.wire.wording import listing

# Every request reads them with its project. A pattern in the policy mutes more.
MOST_MUTES = 500


class NewMute(Document):
    reason: Annotated[Text, Field(max_length=500)]
    until: Moment | None = None
    """Without it, the mute is for good."""
    cases: list[int] | None = Field(default=None, min_length=1, max_length=MOST_MUTES)
    """The `case` of some of the incident's series. Without it, all of its cases are muted."""


def add(
    db: Db, project: Project, incident: StoredIncident, new: NewMute, actor: Actor
) -> list[Mute]:
    """A case that is muted already gets the new end and reason."""
    now, reason = datetime.now(UTC), new.reason.strip()
    if not reason:
        raise Invalid("say why the case is muted", "reason")
    if new.until and new.until <= now:
        raise Invalid("must be in the future", "until")
    chosen = _series_of(db, incident, new.cases)
    for item in chosen:
        rule = rules.of(project).resolve(item)
        if not rule.mute and (source := rule.sources.get("mute")):
            raise Conflict(f"rule {source.number} of the policy keeps {item.title} unmuted")
    added = [
        Mute(
            id=secrets.token_hex(4),
            **item.model_dump(include={"suite", "name", "params", "metric"}),
            reason=reason,
            until=new.until,
            incident=incident.number,
            actor=actor.name,
            at=now,
        )
        for item in {item.case: item for item in chosen}.values()
    ]
    renewed = {rules.case_key(mute) for mute in added}
    others = [mute for mute in rules.of(project).mutes if rules.case_key(mute) not in renewed]
    if len(others) + len(added) > MOST_MUTES:
        raise Conflict(f"at most {MOST_MUTES} cases can be muted so: mute more in the policy")
    _save(db, project, others + added, added)
    end = f"until {new.until:%Y-%m-%d %H:%M} UTC" if new.until else "for good"
    text = f"Muted {_titles(added)} {end}: {reason}"
    triage.log_edit(db, triage.keep(db, incident), actor, mute=text)
    return added


def remove(db: Db, project: Project, mute_id: str, actor: Actor) -> Mute:
    ended = [mute for mute in rules.of(project).mutes if mute.id == mute_id]
    if not ended:
        raise NotFound(f"{project.name} has no mute {mute_id!r}: it may have ended")
    _end(db, project, ended, actor)
    return ended[0]


def expire(database: Database) -> None:
    """End the mutes whose time is up, so that their series are analysed again."""
    with database.read() as db:
        due = [project.name for project in projects.every(db) if _expired(project)]
    for name in due:
        with database.write() as db:
            if project := projects.revise(db, name):
                _end(db, project, _expired(project), SERVER)


def _expired(project: Project) -> list[Mute]:
    now = datetime.now(UTC)
    return [mute for mute in rules.of(project).mutes if mute.until and mute.until <= now]


def _end(db: Db, project: Project, ended: Sequence[Mute], actor: Actor) -> None:
    _save(db, project, [mute for mute in rules.of(project).mutes if mute not in ended], ended)
    for number in {mute.incident for mute in ended}:
        if incident := incidents.find(db, project.id, number):
            titles = _titles([mute for mute in ended if mute.incident == number])
            triage.log_edit(db, incident, actor, mute=f"Ended the mute of {titles}.")


def _series_of(db: Db, incident: StoredIncident, cases: Sequence[int] | None) -> list[Series]:
    changed = series.by_ids(db, {row.series_id for row in changes.of_incidents(db, [incident.id])})
    own = [stored.item for stored in changed if not stored.item.control]
    if unknown := set(cases or ()) - {item.case for item in own}:
        raise Invalid(f"incident {incident.number} has no change in case {min(unknown)}", "cases")
    if not own:
        raise Conflict(f"incident {incident.number} has no case left to mute")
    return [item for item in own if cases is None or item.case in cases]


def _save(db: Db, project: Project, mutes: Sequence[Mute], changed: Sequence[Mute]) -> None:
    projects.save_mutes(db, project.id, mutes)
    for suite, name in {(mute.suite, mute.name) for mute in changed}:
        named = series.search(db, project.id, SeriesFilter(suite=suite, name=name))
        backlog.enqueue(db, project, [stored.id for stored in named])


def _titles(mutes: Sequence[Mute]) -> str:
    return listing((mute.title for mute in mutes), "case")
