"""Grouping changes into incidents, which keep their ids and their triage."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from opwatch.analysis.changes import grouping
from opwatch.analysis.changes.grouping import Group
from opwatch.analysis.changes.ranges import overlap, suspects
from opwatch.analysis.model import Change
from opwatch.analysis.order import BranchHistory
from opwatch.analysis.ratios import size_of
from opwatch.analysis.verdicts import controls
from opwatch.services.history.stored_changes import located
from opwatch.services.incidents import triage
from opwatch.services.policy import rules
from opwatch.store import changes, devices, incidents, runs, series
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.answers import Event


@dataclass(frozen=True)
class _Member:
    row: StoredChange
    change: Change
    series: StoredSeries

    @property
    def suspects(self) -> range:
        return suspects(self.change.last_good, self.change.first_bad)

    @property
    def ratio(self) -> float | None:
        return controls.ratio(self.change.before, self.change.after)


class _RunEvidence:
    """What the runs at both ends of some changes say about them."""

    def __init__(self, db: Db, members: Sequence[_Member]) -> None:
        ends = {
            end for member in members for end in (member.row.last_good_id, member.row.first_bad_id)
        }
        end_runs = runs.at_commits(db, filter(None, ends))
        self._controlled = {(run.device_id, run.commit_id) for run in end_runs if run.has_control}
        self._live = {(run.device_id, run.commit_id) for run in end_runs if not run.imported}
        self._controls: defaultdict[tuple[int, str], list[_Member]] = defaultdict(list)
        for member in members:
            if member.series.item.control:
                self._controls[member.series.device_id, member.change.kind].append(member)

    def control_moved(self, member: _Member) -> bool | None:
        """None if no control was measured on both sides."""
        device, row = member.series.device_id, member.row
        if any(
            overlap(control.suspects, member.suspects)
            and controls.explains(control.ratio, member.ratio)
            for control in self._controls[device, row.kind]
        ):
            return True
        ends = {(device, row.last_good_id), (device, row.first_bad_id)}
        return False if ends <= self._controlled else None

    def is_imported(self, member: _Member) -> bool:
        return (member.series.device_id, member.row.first_bad_id) not in self._live


def regroup(db: Db, project: Project, line: BranchHistory, start: int) -> None:
    """Group again the changes whose ranges reach position `start`, and all that overlap those."""
    rows, known = _affected(db, project, line, start)
    by_id = {item.id: item for item in series.by_ids(db, {row.series_id for row in rows})}
    unreported = _unreported_environments(db, project, rows)
    members = {
        row.id: _Member(
            row,
            replace(change, epoch=change.epoch_before) if row.id in unreported else change,
            by_id[row.series_id],
        )
        for row in rows
        if row.series_id in by_id and (change := located(line, row))
    }
    evidence = _RunEvidence(db, list(members.values()))
    moved = {key: evidence.control_moved(member) for key, member in members.items()}
    groups = [
        group
        for group in grouping.group(list(_spans(project, members.values(), moved)))
        # Controls are evidence. When they alone move, nothing that anyone measures has changed.
        if not all(members[key].series.item.control for key in group.members)
    ]
    previous = {row.id: row.incident_id for row in rows if row.incident_id in known}
    ids = grouping.inherit(
        groups, {key: incident_id for key, incident_id in previous.items() if incident_id}
    )

    unclaimed = {key: known[key] for key in sorted(known.keys() - set(ids))}
    _merge(db, groups, ids, previous, known, unclaimed)
    homes: dict[int, int] = {}
    for group, incident_id in zip(groups, ids, strict=True):
        grouped = [members[key] for key in group.members]
        old = known[incident_id] if incident_id else _revive(line, group, grouped, unclaimed)
        imported = all(map(evidence.is_imported, grouped))
        homes |= dict.fromkeys(
            group.members, _store(db, project, line, group, grouped, old, imported)
        )
    incidents.save(db, filter(None, map(_orphaned, unclaimed.values())))
    placed = [
        (row, replace(row, incident_id=homes.get(row.id), control_moved=moved.get(row.id)))
        for row in rows
    ]
    changes.save(db, project.id, [new for old, new in placed if new != old])


def _unreported_environments(db: Db, project: Project, rows: Sequence[StoredChange]) -> set[int]:
    """The failures whose epoch differs only in the facts that the run never came to learn."""
    failures = [row for row in rows if row.kind == "failure" and row.epoch != row.epoch_before]
    epochs = {epoch for row in failures for epoch in (row.epoch, row.epoch_before)}
    facts = devices.epoch_environments(db, project.id, epochs) if epochs else {}
    return {
        row.id for row in failures if facts[row.epoch].items() <= facts[row.epoch_before].items()
    }


def _affected(
    db: Db, project: Project, line: BranchHistory, start: int
) -> tuple[list[StoredChange], dict[int, StoredIncident]]:
    while start > 0:
        commits = [line.commits[at] for at in line.measured[bisect_left(line.measured, start) :]]
        rows = changes.ending_at(db, commits)
        placed = filter(None, (located(line, row) for row in rows))
        reach = min((suspects(c.last_good, c.first_bad).start for c in placed), default=start)
        if reach >= start:
            homes = incidents.by_ids(db, {row.incident_id for row in rows if row.incident_id})
            return rows, {
                incident.id: incident for incident in (*homes, *incidents.ending_at(db, commits))
            }
        start = reach
    known = {incident.id: incident for incident in incidents.of_project(db, project.id)}
    return changes.of_project(db, project.id), known


def _spans(
    project: Project, members: Iterable[_Member], moved: Mapping[int, bool | None]
) -> Iterable[grouping.Span]:
    for member in members:
        row, change, item = member.row, member.change, member.series.item
        if row.outcome and not rules.of(project).resolve(item).mute:
            cause = grouping.cause_of(
                change,
                is_control=item.control,
                controlled=moved[row.id] is not None,
                control_moved=bool(moved[row.id]),
            )
            yield grouping.Span(row.id, row.outcome, cause, change.last_good, change.first_bad)


def _merge(
    db: Db,
    groups: Sequence[Group],
    ids: Sequence[int | None],
    previous: Mapping[int, int | None],
    known: dict[int, StoredIncident],
    unclaimed: dict[int, StoredIncident],
) -> None:
    """Fold each incident whose changes went to an older one into it."""
    for group, survivor in zip(groups, ids, strict=True):
        losers = {previous.get(member) for member in group.members} & unclaimed.keys()
        for loser in sorted(filter(None, losers)):
            if survivor:
                incidents.merge(db, loser, survivor)
                known[survivor] = triage.absorb(known[survivor], unclaimed.pop(loser))
                incidents.save(db, [known[survivor]])


def _revive(
    line: BranchHistory,
    group: Group,
    grouped: Sequence[_Member],
    unclaimed: dict[int, StoredIncident],
) -> StoredIncident | None:
    """An incident that lost its changes, and that this group is the return of."""
    device_ids = {member.series.device_id for member in grouped}
    for incident in sorted(unclaimed.values(), key=lambda incident: incident.cause != group.cause):
        was = _range(line, incident.last_good_id, incident.first_bad_id)
        if (
            incident.kind == group.kind
            and not device_ids.isdisjoint(incident.device_ids)
            and overlap(was, suspects(group.last_good, group.first_bad))
        ):
            return unclaimed.pop(incident.id)
    return None


def _store(
    db: Db,
    project: Project,
    line: BranchHistory,
    group: Group,
    grouped: Sequence[_Member],
    old: StoredIncident | None,
    imported: bool,
) -> int:
    now = datetime.now(UTC)
    last_good = None if group.last_good is None else line.commits[group.last_good]
    first_bad = line.commits[group.first_bad]
    base = old or StoredIncident(project.id, 0, group.kind, group.cause, first_bad, now)
    pinned = _range(line, base.pinned_last_good_id, base.pinned_first_bad_id)
    shared = suspects(group.last_good, group.first_bad)
    if base.pinned_first_bad_id and overlap(pinned, shared) and len(pinned) < len(shared):
        last_good, first_bad = base.pinned_last_good_id, base.pinned_first_bad_id
    recoveries = [line.positions.get(member.row.recovered_in_id or 0) for member in grouped]
    recovered = (
        None if None in recoveries else line.commits[max(filter(None, recoveries), default=0)]
    )
    new = triage.resolve_state(
        replace(
            base,
            kind=group.kind,
            cause=group.cause,
            last_good_id=last_good,
            first_bad_id=first_bad,
            confirmed=any(member.change.confirmed for member in grouped),
            recovered_in_id=recovered,
            severity=max(size_of(member.ratio or 2) * member.row.remaining for member in grouped),
            device_ids=sorted({member.series.device_id for member in grouped}),
            imported=imported,
            listed=True,
        )
    )
    if old is None:
        return incidents.add(db, replace(new, number=incidents.last_number(db, project.id) + 1))
    if new != old:
        incidents.save(db, [new])
    if new.state != old.state:
        incidents.add_event(db, old.id, Event(at=now, actor=triage.ANALYSIS, state=new.state))
    return old.id


def _orphaned(incident: StoredIncident) -> StoredIncident | None:
    """An incident without its changes, or None if it is so already."""
    orphan = replace(incident, listed=incident.kept, severity=0.0)
    return None if orphan == incident else orphan


def _range(line: BranchHistory, last_good_id: int | None, first_bad_id: int | None) -> range:
    first_bad = line.positions.get(first_bad_id or 0)
    if first_bad is None:
        return range(0)
    return suspects(line.positions.get(last_good_id or 0), first_bad)
