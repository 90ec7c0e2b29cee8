"""Incidents as people and programs read them, in a fixed number of queries however many."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opwatch.analysis import controls
from opwatch.analysis.order import Line
from opwatch.services import history, wording
from opwatch.services.findings import located, overlap, size_of, suspects
from opwatch.store import changes, commits, devices, incidents, series
from opwatch.store.changes import StoredChange, Trend
from opwatch.store.commits import StoredCommit
from opwatch.store.database import Db
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.answers import Change, Event, Incident, Page


@dataclass(frozen=True)
class _Context:
    """Everything that some incidents refer to."""

    line: Line
    commits: dict[int, StoredCommit]
    devices: dict[int, str]
    environments: dict[str, dict[str, str]]
    # The series of the incidents' cases, on every device.
    series: dict[int, StoredSeries]
    by_case: Mapping[int, list[StoredSeries]]
    trends: dict[int, Trend]
    changes_by_series: Mapping[int, list[StoredChange]]

    def sha(self, commit_id: int | None) -> str | None:
        commit = self.commits.get(commit_id or 0)
        return commit.sha if commit else None


def page(
    db: Db, project: Project, wanted: IncidentFilter, limit: int, before: int | None
) -> Page[Incident]:
    found = incidents.listed(db, project.id, wanted, before=before, limit=limit + 1)
    items = describe(db, project, found[:limit])
    return Page(items=items, next=str(items[-1].id) if len(found) > limit else None)


def describe(db: Db, project: Project, stored: Sequence[StoredIncident]) -> list[Incident]:
    ids = [incident.id for incident in stored]
    rows = changes.of_incidents(db, ids)
    context = _context(db, project, stored, rows)
    members = defaultdict(list)
    for row in rows:
        if row.series_id in context.series and row.first_bad_id in context.commits:
            members[row.incident_id].append(row)
    events = incidents.events(db, ids)
    return [_incident(each, members[each.id], events[each.id], context) for each in stored]


def _context(
    db: Db, project: Project, stored: Sequence[StoredIncident], rows: Sequence[StoredChange]
) -> _Context:
    cases = {each.item.case for each in series.by_ids(db, {row.series_id for row in rows})}
    related = {each.id: each for each in series.of_cases(db, cases)}
    by_case, by_series = defaultdict(list), defaultdict(list)
    for each in related.values():
        by_case[each.item.case].append(each)
    for row in changes.of_series(db, related):
        by_series[row.series_id].append(row)
    ranged: list[StoredIncident | StoredChange] = [*stored, *rows]
    ends = {end for it in ranged for end in (it.last_good_id, it.first_bad_id, it.recovered_in_id)}
    epochs = {epoch for row in rows for epoch in (row.epoch, row.epoch_before)}
    return _Context(
        history.of(db, project).trunk,
        commits.by_ids(db, filter(None, ends)),
        {key: device.name for key, device in devices.of_project(db, project.id).items()},
        devices.epoch_environments(db, project.id, epochs),
        related,
        by_case,
        changes.trends_of(db, related),
        by_series,
    )


def _incident(
    stored: StoredIncident, rows: Sequence[StoredChange], events: list[Event], context: _Context
) -> Incident:
    found = sorted((_change(row, context) for row in rows), key=_largest_first)
    affected = sorted(
        {change.series.device for change in found}
        or {context.devices[key] for key in stored.device_ids if key in context.devices}
    )
    unaffected = sorted(_unaffected(stored, rows, context) - set(affected))
    good, bad = (
        context.commits.get(end or 0) for end in (stored.last_good_id, stored.first_bad_id)
    )
    story = wording.Story(
        stored.kind,
        stored.cause,
        found,
        affected,
        good.sha if good else None,
        bad.sha if bad else "a deleted commit",
        _suspect_count(stored, context.line),
        _environment_differences(rows, context),
    )
    return Incident(
        id=stored.number,
        kind=stored.kind,
        cause=stored.cause,
        state=stored.state,
        confirmed=stored.confirmed,
        summary=wording.sentence(story),
        last_good=story.last_good,
        first_bad=story.first_bad,
        last_good_at=context.line.time_of(stored.last_good_id),
        first_bad_at=context.line.time_of(stored.first_bad_id),
        commits=story.commits,
        recovered_in=context.sha(stored.recovered_in_id),
        severity=stored.severity,
        devices=affected,
        unaffected_devices=unaffected,
        evidence=list(_evidence(stored, rows, story, unaffected)),
        changes=found,
        note=next((e.note for e in reversed(events) if e.note is not None), None) or None,
        link=next((e.link for e in reversed(events) if e.link is not None), None) or None,
        history=events,
        opened_at=stored.opened_at,
    )


def _change(row: StoredChange, context: _Context) -> Change:
    return Change(
        series=context.series[row.series_id].item,
        ratio=controls.ratio(row.before, row.after),
        before=row.before,
        after=row.after,
        last_good=context.sha(row.last_good_id),
        first_bad=context.commits[row.first_bad_id].sha,
        confirmed=row.confirmed,
        remaining=row.remaining,
        recovered_in=context.sha(row.recovered_in_id),
    )


def _largest_first(change: Change) -> tuple[bool, float, str, str]:
    item = change.series
    return item.control, -size_of(change.ratio or 1), item.title, item.device


def _suspect_count(stored: StoredIncident, line: Line) -> int | None:
    if stored.last_good_id in (None, stored.first_bad_id):
        return 1
    good, bad = (line.positions.get(end or 0) for end in (stored.last_good_id, stored.first_bad_id))
    return None if good is None or bad is None else line.distance(good, bad)


def _unaffected(
    stored: StoredIncident, rows: Sequence[StoredChange], context: _Context
) -> set[str]:
    """The devices that measured these cases on both sides of the range, and did not move so."""
    at = context.line.positions
    if stored.first_bad_id not in at:
        return set()
    shared = suspects(at.get(stored.last_good_id or 0), at[stored.first_bad_id])
    kinds = {row.kind for row in rows}
    measured, moved = set(), set()
    for case in {context.series[row.series_id].item.case for row in rows}:
        for each in context.by_case[case]:
            trend = context.trends.get(each.id)
            if trend and _covers(trend, shared, at):
                measured.add(each.item.device)
            for row in context.changes_by_series[each.id]:
                change = located(context.line, row) if row.kind in kinds else None
                if change and overlap(suspects(change.last_good, change.first_bad), shared):
                    moved.add(each.item.device)
    return measured - moved


def _covers(trend: Trend, shared: range, at: Mapping[int, int]) -> bool:
    first, last = at.get(trend.first_commit_id), at.get(trend.last_commit_id)
    return first is not None and last is not None and first < shared.start and last >= shared[-1]


def _environment_differences(rows: Sequence[StoredChange], context: _Context) -> list[str]:
    facts = context.environments
    return sorted(
        {
            difference
            for row in rows
            for difference in wording.environment_difference(
                facts[row.epoch_before], facts[row.epoch]
            )
        }
    )


def _evidence(
    stored: StoredIncident,
    rows: Sequence[StoredChange],
    story: wording.Story,
    unaffected: Sequence[str],
) -> Iterator[str]:
    if not rows:
        return
    if story.environment:
        yield f"The environment changed: {', '.join(story.environment)}."
    else:
        yield "No change of driver, toolkit, card or power limit was reported."
    if any(row.last_good_id == row.first_bad_id for row in rows):
        yield "One commit was measured in both environments, so the code was the same."
    builds, control = {row.same_build for row in rows}, {row.control_moved for row in rows}
    if True in builds:
        yield "The build's hash is the same on both sides."
    elif False in builds:
        yield "The build's hash changed."
    if True in control:
        yield "A control, which no commit can change, moved too."
    elif False in control:
        yield "The control was measured on both sides, and does not account for it."
    if builds == control == {None} and not story.environment:
        yield "The runs carry no build hash and no control to tell code from machine."
    if unaffected:
        yield f"Measured and unaffected: {wording.listing(unaffected, 'device', most=6)}."
    if stored.confirmed:
        yield "A rerun or later commits repeat it."
    else:
        yield "It rests on one measurement, and is not confirmed yet."
    if stored.triaged_cause:
        yield "The cause was set in triage."
