"""Narrowing a list of incidents to an assignee, and to the words of a search."""

import re
from bisect import bisect_left
from dataclasses import replace

from opwatch.errors import Invalid, Unauthenticated
from opwatch.services import history
from opwatch.services.access.actors import Actor
from opwatch.services.history.stored_changes import suspects_on
from opwatch.services.incidents import explanations, listing, triage
from opwatch.services.incidents.triage import ME, NOBODY
from opwatch.store import devices, incident_search, incidents
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project

# Each word costs two queries.
_MOST_WORDS = 20
# Fewer digits would match some commit by chance.
_HASH = re.compile(r"[0-9a-f]{6,64}")
# What separates the parts of a title such as ops/add[n=1,m=2], and of a summary.
_SEPARATORS = re.compile(r"[\s\[\],\"]+")
# A summary matches only by whole words, or every number would be found in some hash or percentage.
_BETWEEN_WORDS = re.compile(r"[\s,:()]+|\.\.|\.(?!\S)")


def narrow(
    db: Db, project: Project, wanted: IncidentFilter, assignee: str, q: str, caller: Actor | None
) -> IncidentFilter:
    if assignee := assignee.strip():
        wanted = replace(wanted, assignees=_names(assignee, caller))
    words = set(filter(None, _SEPARATORS.split(q.lower())))
    if len(words) > _MOST_WORDS:
        raise Invalid(f"a search takes at most {_MOST_WORDS} words", "q")
    matching = incidents.listed(db, project.id, wanted) if words else []
    if not matching:
        return wanted
    texts = _texts(db, project, matching)
    summaries = listing.summaries(db, project, matching)
    whole_words = {key: _BETWEEN_WORDS.split(text.lower()) for key, text in summaries.items()}
    for word in words:
        elsewhere = incident_search.with_series(db, project.id, word)
        elsewhere |= _with_commit(db, project, matching, word)
        matching = [
            incident
            for incident in matching
            if word == f"#{incident.number}"
            or word in texts[incident.id]
            or word in whole_words[incident.id]
            or incident.id in elsewhere
        ]
    return replace(wanted, ids=[incident.id for incident in matching])


def _names(assignee: str, caller: Actor | None) -> tuple[str, ...]:
    if assignee != ME:
        return ("" if assignee == NOBODY else assignee,)
    if caller is None:
        raise Unauthenticated("sign in or send a token to list your own incidents")
    return caller.name, *caller.teams


def _texts(db: Db, project: Project, stored: list[StoredIncident]) -> dict[int, str]:
    """By incident id, what can be searched beside its series and commits, in lower case."""
    names = {key: device.name for key, device in devices.of_project(db, project.id).items()}
    parts = {
        incident.id: [
            incident.kind.replace("_", " "),
            incident.assignee or "",
            *(names.get(key, "") for key in incident.device_ids),
        ]
        for incident in stored
    }
    for key, clue in explanations.leading_clues(db, project, stored).items():
        parts[key].append(clue)
    for key, events in incidents.events(db, list(parts)).items():
        present = triage.newest(events, "note"), triage.newest(events, "link")
        parts[key] += filter(None, [*present, *(event.mute for event in events)])
    return {key: " ".join(texts).lower() for key, texts in parts.items()}


def _with_commit(db: Db, project: Project, stored: list[StoredIncident], word: str) -> set[int]:
    """The ids of the incidents that the word finds by a suspect, or by the last good hash."""
    is_hash = bool(_HASH.fullmatch(word))
    commit_ids = incident_search.commit_ids(db, project.id, word, by_hash=is_hash)
    line = history.of(db, project).trunk
    positions = sorted(line.positions[key] for key in commit_ids if key in line.positions)

    def has_suspect(incident: StoredIncident) -> bool:
        if incident.last_good_id is None:
            return False
        suspects = suspects_on(line, incident.last_good_id, incident.first_bad_id)
        return bisect_left(positions, suspects.start) < bisect_left(positions, suspects.stop)

    return {
        incident.id
        for incident in stored
        if incident.first_bad_id in commit_ids
        or (is_hash and incident.last_good_id in commit_ids)
        or has_suspect(incident)
    }
