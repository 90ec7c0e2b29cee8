"""Whether each incident still stands at the head, worked out once and stored with it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from opwatch.analysis.changes.heads import is_still_measured
from opwatch.analysis.order import FirstParentLine
from opwatch.services.incidents import status, triage
from opwatch.store import devices, incidents, standings
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.projects import Project
from opwatch.store.standings import ChangeGroup
from opwatch_agent.wire.answers import Standing


def update(
    db: Db,
    project: Project,
    line: FirstParentLine,
    device_ids: Collection[int] | None,
    incident_ids: Iterable[int] = (),
) -> None:
    """Update these incidents, and those whose series came or went on these devices (None: all)."""
    due = set(incident_ids)
    for device in devices.of_project(db, project.id).values():
        if device_ids is None or device.id in device_ids:
            due |= _mark_measured(db, line, device)
    groups = standings.change_groups(db, due)
    for old in incidents.by_ids(db, due):
        if old.merged_into:
            continue
        new = status.resolve_state(_assess(old, groups[old.id], line))
        had_ended = old.standing == "vanished" or (old.standing and old.state == "recovered")
        if had_ended and new.needs_attention:
            new = triage.mark_reopened(db, new)
        if new != old:
            incidents.save(db, [new])
        if _is_recovery_refuted(new, groups[old.id], line):
            triage.reopen(db, new)
        elif new.state != old.state and old.standing:
            triage.log_state(db, new)


def _mark_measured(db: Db, line: FirstParentLine, device: devices.StoredDevice) -> set[int]:
    """Note which of a device's series are still measured. Returns the incidents concerned."""
    at = line.positions
    tried = {
        group: [at[commit] for commit in group.tried_ids if commit in at]
        for group in standings.series_groups(db, device.id)
    }
    newest: defaultdict[tuple[str, str, str], int] = defaultdict(lambda: -1)
    for group, positions in tried.items():
        if group.has_values:
            newest[group[:3]] = max([newest[group[:3]], *positions])
    device_newest, device_runs = max(newest.values(), default=-1), line.measured_by(device.id)
    altered = set()
    for group, positions in tried.items():
        measured = device.is_active and is_still_measured(
            positions, device_runs, newest[group[:3]], device_newest
        )
        if measured != group.measured:
            altered |= standings.set_measured(db, device.id, group, measured)
    return altered


def _assess(
    incident: StoredIncident, groups: Sequence[ChangeGroup], line: FirstParentLine
) -> StoredIncident:
    if not groups:
        return replace(
            incident, standing="vanished", severity=0.0, held_open=False, listed=incident.kept
        )
    # What is no longer measured cannot recover, so it does not hold back the rest.
    known = [group for group in groups if group.measured or group.recovered_in_id]
    left = [group.severity for group in known if group.remains]
    standing: Standing = "stands" if left else "undone" if known else "unmeasured"
    fixes = [group.recovered_in_id for group in known if group.recovered_in_id]
    fix = None if left else max(fixes, key=lambda fix: line.positions.get(fix, -1), default=None)
    return replace(
        incident,
        standing=standing,
        severity=max(left, default=0.0),
        recovered_in_id=fix,
        held_open=incident.held_open and not left,
    )


def _is_recovery_refuted(
    incident: StoredIncident, groups: Sequence[ChangeGroup], line: FirstParentLine
) -> bool:
    """Whether it was set to recovered by hand, and a commit measured since then still has it."""
    if incident.triaged_state != "recovered" or incident.triaged_head_id is None:
        return False
    at = line.positions
    return any(
        group.measured
        and group.remains
        and at.get(group.last_commit_id, -1) > at.get(incident.triaged_head_id, -1)
        for group in groups
    )
