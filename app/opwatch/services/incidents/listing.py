"""Incidents as people and programs read them, in a fixed number of queries however many."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts import controls
from opwatch.services import history
from opwatch.services.incidents import digests, explanations, status, triage, unaffected, wording
from opwatch.services.incidents.digests import Digest
from opwatch.store import changes, commits, devices, incidents, series
from opwatch.store.changes import StoredChange, Trend
from opwatch.store.commits import StoredCommit
from opwatch.store.database import Db, Row
from opwatch.store.incidents import IncidentFilter, StoredIncident
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.answers import Change, Event, Incident, IncidentPage
from opwatch_agent.wire.wording import direction_of, listing


@dataclass(frozen=True)
class _Context:
    """Everything that some incidents refer to."""

    line: FirstParentLine
    commits: dict[int, StoredCommit]
    devices: dict[int, str]
    environments: dict[str, dict[str, str]]
    # Only the changes that are shown, with their series and trends.
    changes: dict[int, StoredChange]
    series: dict[int, StoredSeries]
    trends: dict[int, Trend]
    clues: dict[int, str]

    def sha(self, commit_id: int | None) -> str | None:
        commit = self.commits.get(commit_id or 0)
        return commit.sha if commit else None


def page(
    db: Db,
    project: Project,
    wanted: IncidentFilter,
    limit: int,
    before: int | None,
    most_changes: int | None,
) -> IncidentPage:
    stored = incidents.listed(db, project.id, wanted, before=before, limit=limit + 1)
    items = describe(db, project, stored[:limit], most_changes)
    cursor = str(items[-1].id) if len(stored) > limit else None
    return IncidentPage(items=items, next=cursor, analysed=status.is_analysed(db, project))


def describe(
    db: Db, project: Project, stored: Sequence[StoredIncident], most_changes: int | None = None
) -> list[Incident]:
    """Each with only its largest changes, or with None all. The rest is about all of them."""
    if not stored:
        return []
    ids = [incident.id for incident in stored]
    names = {key: device.name for key, device in devices.of_project(db, project.id).items()}
    digest_of = digests.of(db, project, ids, names)
    context = _context(db, project, stored, digest_of.values(), most_changes, names)
    events = incidents.events(db, ids)
    unaffected_ids = unaffected.devices(db, context.line, stored, digest_of, names)
    return [
        _incident(incident, digest_of[key], most_changes, unaffected_ids[key], events[key], context)
        for key, incident in zip(ids, stored, strict=True)
    ]


def summaries(db: Db, project: Project, stored: Sequence[StoredIncident]) -> dict[int, str]:
    """By incident id, only the sentence that `describe` would give."""
    names = {key: device.name for key, device in devices.of_project(db, project.id).items()}
    digest_of = digests.of(db, project, [incident.id for incident in stored], names)
    context = _context(db, project, stored, digest_of.values(), 0, names)
    return {row.id: wording.sentence(_facts(row, digest_of[row.id], context)) for row in stored}


def _context(
    db: Db,
    project: Project,
    stored: Sequence[StoredIncident],
    digested: Collection[Digest],
    most_changes: int | None,
    device_names: dict[int, str],
) -> _Context:
    shown = (
        key
        for digest in digested
        for key in (*digest.change_ids[:most_changes], *digest.extreme_ids)
    )
    by_id = changes.by_ids(db, shown)
    rows, traits = by_id.values(), [row for digest in digested for row in digest.traits]
    ranged: list[StoredIncident | StoredChange] = [*stored, *rows]
    ends = {
        end for row in ranged for end in (row.last_good_id, row.first_bad_id, row.recovered_in_id)
    }
    epochs = {epoch for row in traits for epoch in (row.epoch, row.epoch_before)}
    series_ids = {row.series_id for row in rows}
    return _Context(
        history.of(db, project).trunk,
        commits.by_ids(db, filter(None, ends)),
        device_names,
        devices.epoch_environments(db, project.id, epochs),
        by_id,
        {changed.id: changed for changed in series.by_ids(db, series_ids)},
        changes.trends_of(db, series_ids),
        explanations.leading_clues(db, project, stored),
    )


def _incident(
    stored: StoredIncident,
    digest: Digest,
    most_changes: int | None,
    unaffected_ids: set[int],
    events: list[Event],
    context: _Context,
) -> Incident:
    facts = _facts(stored, digest, context)
    unaffected_names = sorted({context.devices[key] for key in unaffected_ids} - set(facts.devices))
    return Incident(
        id=stored.number,
        kind=stored.kind,
        cause=stored.cause,
        state=stored.state,
        confirmed=stored.confirmed,
        summary=wording.sentence(facts),
        last_good=facts.last_good,
        first_bad=facts.first_bad,
        last_good_at=context.line.time_of(stored.last_good_id),
        first_bad_at=context.line.time_of(stored.first_bad_id),
        commits=facts.commits,
        recovered_in=context.sha(stored.recovered_in_id),
        severity=stored.severity,
        devices=list(facts.devices),
        unaffected_devices=unaffected_names,
        evidence=list(_evidence(stored, digest.traits, facts, unaffected_names)),
        changes=[_change(key, context) for key in digest.change_ids[:most_changes]],
        change_count=len(digest.change_ids),
        note=triage.newest(events, "note"),
        link=triage.newest(events, "link"),
        history=events,
        opened_at=stored.opened_at,
        needs_attention=stored.needs_attention,
        standing=stored.standing,
        assignee=stored.assignee or None,
        gradual=stored.gradual,
        clue=context.clues.get(stored.id),
    )


def _facts(stored: StoredIncident, digest: Digest, context: _Context) -> wording.Facts:
    rows = digest.traits
    device_ids = digest.device_ids or context.devices.keys() & stored.device_ids
    good, bad = (
        context.commits.get(end or 0) for end in (stored.last_good_id, stored.first_bad_id)
    )
    return wording.Facts(
        stored.kind,
        stored.cause,
        stored.state,
        digest.names,
        digest.case_count,
        {direction_of(row.unit, row.metric, row.better, row.rose) for row in rows},
        [_change(key, context) for key in digest.extreme_ids],
        {row.kind for row in rows},
        sorted(context.devices[key] for key in device_ids),
        good.sha if good else None,
        bad.sha if bad else "a deleted commit",
        _suspect_count(stored, context.line),
        _environment_differences(rows, context),
        stored.gradual,
        is_analysed=stored.standing is not None,
    )


def _change(change_id: int, context: _Context) -> Change:
    row = context.changes[change_id]
    trend = context.trends.get(row.series_id)
    head_level = trend.level if trend and trend.measured else None
    is_known = row.recovered_in_id is not None or (trend is not None and trend.measured)
    return Change(
        series=context.series[row.series_id].item,
        ratio=controls.ratio(row.before, row.after),
        before=row.before,
        after=row.after,
        last_good=context.sha(row.last_good_id),
        first_bad=context.commits[row.first_bad_id].sha,
        confirmed=row.confirmed,
        remaining=row.remaining if is_known else None,
        recovered_in=context.sha(row.recovered_in_id),
        at_head=controls.ratio(row.before, head_level),
    )


def _suspect_count(stored: StoredIncident, line: FirstParentLine) -> int | None:
    if stored.last_good_id == stored.first_bad_id:
        return 1
    good, bad = (line.positions.get(end or 0) for end in (stored.last_good_id, stored.first_bad_id))
    return None if good is None or bad is None else line.distance(good, bad)


def _environment_differences(rows: Sequence[Row], context: _Context) -> list[str]:
    facts = context.environments
    differences: set[str] = set()
    for row in rows:
        before, after = facts[row.epoch_before], facts[row.epoch]
        # A run that failed may not have come far enough to learn every fact.
        told = before | after if row.kind == "failure" else after
        differences.update(wording.environment_difference(before, told))
    return sorted(differences)


def _evidence(
    stored: StoredIncident,
    rows: Sequence[Row],
    facts: wording.Facts,
    unaffected_names: Sequence[str],
) -> Iterator[str]:
    if not rows:
        return
    if stored.gradual:
        yield "It is a drift: a steady slope fits the range, with no step beyond the noise."
    if facts.last_good is None:
        yield "There is no good run to compare the environment, the build or a control with."
    elif facts.environment:
        yield f"The environment changed: {', '.join(facts.environment)}."
    else:
        yield "No change of driver, toolkit, card or power limit was reported."
    if any(row.is_one_commit for row in rows):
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
    if (
        builds == control == {None}
        and facts.last_good
        and not (facts.environment or stored.gradual)
    ):
        yield "The runs carry no build hash and no control to tell code from machine."
    if unaffected_names:
        yield f"Measured and unaffected: {listing(unaffected_names, 'device', most=6)}."
    if stored.confirmed:
        yield "A rerun or later commits repeat it."
    else:
        yield "It rests on one measurement, and is not confirmed yet."
    if stored.triaged_cause:
        yield "The cause was set in triage."
