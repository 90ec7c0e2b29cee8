"""Stored changes as candidates for incidents: on the line, with their series and their causes."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from opwatch.analysis.changes import grouping, unknown_starts
from opwatch.analysis.changes.ranges import overlap, suspects
from opwatch.analysis.changes.unknown_starts import Fault
from opwatch.analysis.model import Change
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts import controls
from opwatch.services.history import points
from opwatch.services.history.stored_changes import located
from opwatch.services.ingest.identity import MODEL
from opwatch.services.policy import rules
from opwatch.store import devices, runs, series
from opwatch.store.changes import StoredChange
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries


@dataclass
class Member:
    row: StoredChange
    change: Change
    series: StoredSeries
    # None if no control was measured on both sides.
    control_moved: bool | None = None
    # Whether only imported runs show it.
    is_imported: bool = False
    # None if it belongs in no incident: it is muted, or only undoes or repeats another change.
    span: grouping.Span | None = None
    # None unless the series became wrong or failed.
    fault: Fault | None = None

    @property
    def suspects(self) -> range:
        return suspects(self.change.last_good, self.change.first_bad)

    @property
    def ratio(self) -> float | None:
        return controls.ratio(self.change.before, self.change.after)


def members_of(
    db: Db, project: Project, line: FirstParentLine, rows: Sequence[StoredChange]
) -> dict[int, Member]:
    """By change id, those of these changes that are on the line."""
    by_id = {stored.id: stored for stored in series.by_ids(db, {row.series_id for row in rows})}
    unreported = _unreported_environments(db, project, rows)
    members = [
        Member(
            row,
            change._replace(epoch=change.epoch_before) if row.id in unreported else change,
            by_id[row.series_id],
        )
        for row in rows
        if row.series_id in by_id and (change := located(line, row))
    ]
    _add_run_evidence(db, members)
    _add_faults(db, line, members)
    policy = rules.of(project)
    for member in members:
        row, change, item = member.row, member.change, member.series.item
        if row.outcome and not policy.resolve(item).mute:
            cause = grouping.cause_of(
                change,
                is_control=item.control,
                controlled=member.control_moved is not None,
                control_moved=bool(member.control_moved),
            )
            member.span = grouping.Span(
                row.id, row.outcome, cause, change.last_good, change.first_bad, change.gradual
            )
    return {member.row.id: member for member in members}


def group_members(members: Sequence[Member]) -> list[grouping.Group]:
    spans = [member.span for member in members if member.span]
    faults = {member.row.id: member.fault for member in members if member.fault}
    return unknown_starts.group(spans, faults)


def _add_faults(db: Db, line: FirstParentLine, members: Sequence[Member]) -> None:
    faulty = [member for member in members if member.change.kind in ("wrong_result", "failure")]
    absences = _absences(db, line, [member for member in faulty if member.change.last_good is None])
    for member in faulty:
        item = member.series.item
        member.fault = Fault(
            case=(item.suite, item.name),
            device=member.series.device_id,
            first_bad=member.change.first_bad,
            repaired_at=line.positions.get(member.row.recovered_in_id or 0),
            absent_at=absences.get(member.row.id),
        )


def _absences(db: Db, line: FirstParentLine, members: Sequence[Member]) -> dict[int, int]:
    """By change id, the position before a series' first point, if its bench ran there already."""
    previous = {}
    for member in members:
        measured = line.measured_by(member.series.device_id)
        if index := bisect_left(measured, member.change.first_bad):
            previous[member.row.id] = measured[index - 1]
    if not (later := [member for member in members if member.row.id in previous]):
        return {}
    commit_ids = {line.commits[at] for at in previous.values()}
    nearby = runs.at_commits(db, commit_ids | {member.row.first_bad_id for member in later})
    layouts = {key: set(ids) for key, ids in runs.series_ids(db, nearby).items()}
    sources = points.sources_of(db, [member.series for member in later])
    at_commit = defaultdict(list)
    for run in nearby:
        at_commit[run.device_id, run.commit_id].append(run)

    def ran_before(member: Member) -> bool:
        device = member.series.device_id
        benches = {
            run.bench
            for run in at_commit[device, member.row.first_bad_id]
            if sources[member.series.id] & layouts[run.layout_id]
        }
        return any(
            run.bench in benches and member.series.item.variant in run.variants
            for run in at_commit[device, line.commits[previous[member.row.id]]]
        )

    return {member.row.id: previous[member.row.id] for member in later if ran_before(member)}


def _add_run_evidence(db: Db, members: Sequence[Member]) -> None:
    """Fill in what the runs at both ends of each change say about it."""
    ends = {end for member in members for end in (member.row.last_good_id, member.row.first_bad_id)}
    end_runs = runs.at_commits(db, filter(None, ends))
    controlled = {(run.device_id, run.commit_id) for run in end_runs if run.has_control}
    live = {(run.device_id, run.commit_id) for run in end_runs if not run.imported}
    moved_controls = defaultdict(list)
    for member in members:
        if member.series.item.control:
            moved_controls[member.series.device_id, member.change.kind].append(member)
    for member in members:
        device, row = member.series.device_id, member.row
        member.is_imported = (device, row.first_bad_id) not in live
        if any(
            overlap(control.suspects, member.suspects)
            and control.change.gradual == member.change.gradual
            and controls.explains(control.ratio, member.ratio)
            for control in moved_controls[device, row.kind]
        ):
            member.control_moved = True
        elif {(device, row.last_good_id), (device, row.first_bad_id)} <= controlled:
            member.control_moved = False


def _unreported_environments(db: Db, project: Project, rows: Sequence[StoredChange]) -> set[int]:
    """The failures whose epoch differs only in the facts that the run never came to learn."""
    failures = [row for row in rows if row.kind == "failure" and row.epoch != row.epoch_before]
    epochs = {epoch for row in failures for epoch in (row.epoch, row.epoch_before)}
    facts = devices.epoch_environments(db, project.id, epochs) if epochs else {}

    def only_omits(before: dict[str, str], after: dict[str, str]) -> bool:
        # An epoch that began before models were recorded has none to differ from.
        return after.items() <= ({MODEL: after.get(MODEL)} | before).items()

    return {row.id for row in failures if only_omits(facts[row.epoch_before], facts[row.epoch])}
