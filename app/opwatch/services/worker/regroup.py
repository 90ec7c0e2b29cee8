"""Grouping changes into incidents, which keep their ids and their triage."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from opwatch.analysis.changes import grouping
from opwatch.analysis.changes.grouping import Group
from opwatch.analysis.changes.ranges import overlap, possible_starts, suspects
from opwatch.analysis.order import FirstParentLine
from opwatch.services.history.stored_changes import located, suspects_on
from opwatch.services.incidents import status, triage
from opwatch.services.policy import rules
from opwatch.services.worker import dismissals
from opwatch.services.worker.members import Member, group_members, members_of
from opwatch.store import changes, incidents
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project


def regroup(db: Db, project: Project, line: FirstParentLine, start: int) -> set[int]:
    """Group again the changes whose ranges reach position `start`, and all that overlap those.

    Returns the ids of the incidents that this concerned.
    """
    rows, known = _affected(db, project, line, start)
    members = members_of(db, project, line, rows)
    previous = {
        row.id: row.incident_id for row in rows if row.incident_id and row.incident_id in known
    }
    _record_old_dismissals(db, known, set(previous.values()))
    groups, dismissed_in = _groups(db, line, members, known)
    ids = grouping.inherit(groups, _lineage(db, groups, previous, dismissed_in, known))

    unclaimed = {key: known[key] for key in sorted(known.keys() - set(ids))}
    _merge(db, groups, ids, previous, known, unclaimed)
    homes: dict[int, int] = {}
    for group, incident_id in zip(groups, ids, strict=True):
        grouped = [members[key] for key in group.members]
        origin = dismissed_in.get(group.members[0])
        old: StoredIncident | None
        if incident_id:
            old = known[incident_id]
        elif origin:
            old = triage.split(db, known[origin], {member.series.id for member in grouped})
        else:
            old = _revive(line, group, grouped, unclaimed)
        homes |= dict.fromkeys(group.members, _store(db, project, line, group, grouped, old))
    moves = defaultdict(list)
    for row in rows:
        place = homes.get(row.id), members[row.id].control_moved if row.id in members else None
        if place != (row.incident_id, row.control_moved):
            moves[place].append(row.id)
    for place, change_ids in moves.items():
        changes.place(db, change_ids, *place)
    return {*known, *homes.values()}


def _affected(
    db: Db, project: Project, line: FirstParentLine, start: int
) -> tuple[list[StoredChange], dict[int, StoredIncident]]:
    rows: list[StoredChange] = []
    commits: list[int] = []
    while start > 0:
        unread = line.measured[
            bisect_left(line.measured, start) : len(line.measured) - len(commits)
        ]
        added = changes.ending_at(db, [line.commits[at] for at in unread])
        commits += (line.commits[at] for at in unread)
        rows += added
        placed = filter(None, (located(line, row) for row in added))
        reach = min(
            (possible_starts(c.last_good, c.first_bad).start for c in placed), default=start
        )
        if reach >= start:
            rows.sort(key=lambda row: row.id)
            homes = incidents.by_ids(db, {row.incident_id for row in rows if row.incident_id})
            return rows, {
                incident.id: incident for incident in (*homes, *incidents.ending_at(db, commits))
            }
        start = reach
    known = {incident.id: incident for incident in incidents.of_project(db, project.id)}
    return changes.of_project(db, project.id), known


def _record_old_dismissals(db: Db, known: dict[int, StoredIncident], occupied: set[int]) -> None:
    """Release 0.1 did not record what a dismissal was about. It is taken to be what it holds."""
    for key in occupied:
        if status.is_dismissed(known[key]) and known[key].triaged_head_id is None:
            known[key] = triage.record_seen(db, known[key])
            incidents.save(db, [known[key]])


def _groups(
    db: Db,
    line: FirstParentLine,
    members: Mapping[int, Member],
    known: Mapping[int, StoredIncident],
) -> tuple[list[Group], dict[int, int]]:
    """The groups, and by change id the incident whose dismissal covers that change.

    A dismissed change shares no group with others, so it neither hides them nor takes the blame.
    """
    covered = dismissals.covered_groups(db, line, members, known)
    dismissed_in = {key: incident_id for incident_id, group in covered for key in group.members}
    others = [member for key, member in members.items() if key not in dismissed_in]
    groups = [
        group
        for group in (*(group for _, group in covered), *group_members(others))
        # Controls are evidence. When they alone move, nothing that anyone measures has changed.
        if not all(members[key].series.item.control for key in group.members)
    ]
    return groups, {
        key: dismissed_in[key] for group in groups for key in group.members if key in dismissed_in
    }


def _lineage(
    db: Db,
    groups: Sequence[Group],
    previous: Mapping[int, int],
    dismissed_in: Mapping[int, int],
    known: dict[int, StoredIncident],
) -> dict[int, int]:
    """By change id, the incident whose id it can hand on to its group.

    An incident stays with the changes that its dismissal covers. If there are none, because they
    have all outgrown it, the incident is reopened and follows them.
    """
    holding = set(dismissed_in.values())
    followed = {
        key: previous[key]
        for group in groups
        for key in group.members
        if key in previous and key not in dismissed_in and previous[key] not in holding
    }
    for incident_id in set(followed.values()):
        if status.is_dismissed(known[incident_id]):
            known[incident_id] = triage.reopen(db, known[incident_id])
    return followed | dict(dismissed_in)


def _merge(
    db: Db,
    groups: Sequence[Group],
    ids: Sequence[int | None],
    previous: Mapping[int, int],
    known: dict[int, StoredIncident],
    unclaimed: dict[int, StoredIncident],
) -> None:
    """Fold each incident whose changes went to another into it."""
    for group, survivor in zip(groups, ids, strict=True):
        losers = {previous[key] for key in group.members if key in previous} & unclaimed.keys()
        for loser in sorted(losers):
            if survivor:
                incidents.merge(db, loser, survivor)
                known[survivor] = triage.absorb(known[survivor], unclaimed.pop(loser))
                incidents.save(db, [known[survivor]])


def _revive(
    line: FirstParentLine,
    group: Group,
    grouped: Sequence[Member],
    unclaimed: dict[int, StoredIncident],
) -> StoredIncident | None:
    """An incident that lost its changes, and that this group is the return of."""
    device_ids = {member.series.device_id for member in grouped}
    shared = suspects(group.last_good, group.first_bad)
    for incident in sorted(unclaimed.values(), key=lambda incident: incident.cause != group.cause):
        if (
            (incident.kind, incident.gradual) == (group.kind, group.gradual)
            # A dismissal whose changes are on record takes back only those that it covers.
            and not (status.is_dismissed(incident) and incident.triaged_head_id)
            and not device_ids.isdisjoint(incident.device_ids)
            and overlap(suspects_on(line, incident.last_good_id, incident.first_bad_id), shared)
        ):
            return unclaimed.pop(incident.id)
    return None


def _store(
    db: Db,
    project: Project,
    line: FirstParentLine,
    group: Group,
    grouped: Sequence[Member],
    old: StoredIncident | None,
) -> int:
    last_good = None if group.last_good is None else line.commits[group.last_good]
    first_bad = line.commits[group.first_bad]
    now = datetime.now(UTC)
    base = old or StoredIncident(project.id, 0, group.kind, group.cause, first_bad, now)
    pinned = suspects_on(line, base.pinned_last_good_id, base.pinned_first_bad_id)
    shared = suspects(group.last_good, group.first_bad)
    if base.pinned_first_bad_id and overlap(pinned, shared) and len(pinned) < len(shared):
        last_good, first_bad = base.pinned_last_good_id, base.pinned_first_bad_id
    new = replace(
        base,
        kind=group.kind,
        gradual=group.gradual,
        cause=base.triaged_cause or group.cause,
        last_good_id=last_good,
        first_bad_id=first_bad,
        confirmed=any(member.change.confirmed for member in grouped),
        device_ids=sorted({member.series.device_id for member in grouped}),
        imported=all(member.is_imported for member in grouped),
        listed=True,
        assignee=_owner(project, grouped) if base.assignee is None else base.assignee,
    )
    if old is None:
        return incidents.add(db, replace(new, number=incidents.last_number(db, project.id) + 1))
    if new != old:
        incidents.save(db, [new])
    return old.id


def _owner(project: Project, grouped: Sequence[Member]) -> str | None:
    """The policy's owner of the largest change that has one."""
    rulebook = rules.of(project)
    ranked = sorted(grouped, key=lambda member: (-member.row.severity, member.series.id))
    measured = (member.series.item for member in ranked if not member.series.item.control)
    return next(filter(None, (rulebook.resolve(item).owner for item in measured)), None)
