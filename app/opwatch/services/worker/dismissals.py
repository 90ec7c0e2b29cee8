"""Which changes a dismissal covers.

It covers the changes that the person saw, at the size that they saw, and their like on other
devices: the same case moving the same way, over the same commits, and no further.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opwatch.analysis.changes.grouping import Group
from opwatch.analysis.changes.ranges import overlap
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.ratios import size_of
from opwatch.analysis.verdicts import controls
from opwatch.services.history.stored_changes import suspects_on
from opwatch.services.incidents import status
from opwatch.services.incidents.triage import GROWTH
from opwatch.services.worker.members import Member, group_members
from opwatch.store import seen_changes, series
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.seen_changes import SeenChange


class Covered(NamedTuple):
    incident_id: int
    group: Group


class _Match(NamedTuple):
    incident_id: int
    # False if the change is only like one that was seen.
    was_seen: bool


def covered_groups(
    db: Db,
    line: FirstParentLine,
    members: Mapping[int, Member],
    known: Mapping[int, StoredIncident],
) -> list[Covered]:
    """The groups of changes that dismissals of `known` incidents cover."""
    dismissed = {key for key, incident in known.items() if status.is_dismissed(incident)}
    if not dismissed:
        return []
    seen = seen_changes.of_incidents(db, known)
    by_id = {stored.id: stored for stored in series.by_ids(db, {row.series_id for row in seen})}
    by_case = defaultdict(list)
    for row in seen:
        if stored := by_id.get(row.series_id):
            by_case[stored.item.case].append((row, stored.device_id))

    held = {(member.row.incident_id, member.series.id): member for member in members.values()}
    matched, were_seen = defaultdict(list), set()
    for member in members.values():
        # A drift and a step within its range are different things.
        alike = [
            (row, device_id)
            for row, device_id in by_case.get(member.series.item.case, ())
            if known[row.incident_id].gradual == member.change.gradual
        ]
        match = _match(line, member, alike, held, dismissed)
        if member.span and match:
            matched[match.incident_id].append(member)
            were_seen |= {member.row.id} if match.was_seen else set()
    covered = []
    for incident_id, own in matched.items():
        groups = group_members(own)
        # A like that no longer shares a commit with what was seen is some other commit's doing.
        kept = [group for group in groups if not were_seen.isdisjoint(group.members)] or groups[:1]
        covered += [Covered(incident_id, group) for group in kept]
    return covered


def _match(
    line: FirstParentLine,
    member: Member,
    seen_of_case: Sequence[tuple[SeenChange, int]],
    held: Mapping[tuple[int | None, int], Member],
    dismissed: set[int],
) -> _Match | None:
    """The dismissal that covers a change, given what was seen of its case, and on which device.

    `held` has the changes as they are now, by incident id and series id.
    """
    row = member.row
    related = [
        (seen, device_id)
        for seen, device_id in seen_of_case
        if seen.outcome == row.outcome
        and (
            (seen.incident_id, seen.series_id) == (row.incident_id, row.series_id)
            or overlap(suspects_on(line, seen.last_good_id, seen.first_bad_id), member.suspects)
            or _is_same_fault(held.get((seen.incident_id, seen.series_id)), member)
        )
    ]
    # What was said of this very change, even that it is open, outranks what was said of its like.
    elsewhere = [seen for seen, device_id in related if device_id != member.series.device_id]
    own = [seen for seen, _ in related if seen.series_id == row.series_id]
    own = [seen for seen in own if seen.incident_id == row.incident_id] or own
    for seen in own or sorted(elsewhere, key=lambda seen: seen.incident_id != row.incident_id):
        if seen.incident_id in dismissed and not _has_grown(member, seen):
            return _Match(seen.incident_id, was_seen=bool(own))
    return None


def _is_same_fault(seen: Member | None, member: Member) -> bool:
    """A fault may have been seen before its start was known, and its like may have none yet."""
    if not (seen and seen.fault and member.fault):
        return False
    if member.change.last_good is None:
        return member.fault.overlaps(seen.fault)
    return overlap(seen.suspects, member.suspects)


def _has_grown(member: Member, seen: SeenChange) -> bool:
    seen_ratio = controls.ratio(seen.before, seen.after)
    if member.ratio and seen_ratio:
        return size_of(member.ratio) > GROWTH * size_of(seen_ratio)
    # A fault has no size, and a change from or to zero has only a difference.
    size = abs((member.row.after or 0) - (member.row.before or 0))
    return size > GROWTH * abs((seen.after or 0) - (seen.before or 0))
