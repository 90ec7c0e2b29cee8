"""Bringing what is stored about each series up to date with its points."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opwatch.analysis.changes.detection import MARGIN, Subject, affected_range, find_changes_in
from opwatch.analysis.changes.flaky import flaky_outcomes
from opwatch.analysis.changes.gradual import splice_drifts
from opwatch.analysis.changes.heads import Head, head_of
from opwatch.analysis.changes.outcomes import match_recoveries
from opwatch.analysis.changes.ranges import Span, overlap, possible_starts
from opwatch.analysis.memo import Memo
from opwatch.analysis.model import Change, Outcome, Rule
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.ratios import FAULT_SEVERITY, size_of
from opwatch.analysis.timeline import SOURCE, Timeline
from opwatch.analysis.verdicts import controls
from opwatch.services.history import timelines
from opwatch.services.history.stored_changes import located, rule_for
from opwatch.services.history.timelines import Excerpt
from opwatch.services.worker import memos
from opwatch.store import caches, changes
from opwatch.store.changes import StoredChange, Trend
from opwatch.store.database import Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.run import BUILD_RESULT

# A trend is the net effect of the changes in this many of the newest points.
RECENT_POINTS = 50

# A change, and the row that it had before, if any.
_Pair = tuple[Change, StoredChange | None]


@dataclass
class Edits:
    """What to write, worked out without holding a lock."""

    saved: list[StoredChange] = field(default_factory=list)
    deleted: list[StoredChange] = field(default_factory=list)
    excursions_added: set[tuple[int, int]] = field(default_factory=set)
    excursions_removed: set[tuple[int, int]] = field(default_factory=set)
    trends: dict[int, Trend | None] = field(default_factory=dict)
    # The positions from which incidents must be grouped again.
    regroup_from: list[int] = field(default_factory=list)
    # The devices and the incidents for which what stands at the head may have changed.
    device_ids: set[int] = field(default_factory=set)
    incident_ids: set[int] = field(default_factory=set)
    cached_results: dict[int, bytes] = field(default_factory=dict)
    cached_memos: dict[int, bytes] = field(default_factory=dict)

    def write(self, db: Db, project: Project) -> None:
        changes.delete(db, [change.id for change in self.deleted])
        changes.save(db, project.id, self.saved)
        changes.edit_excursions(db, self.excursions_added, self.excursions_removed)
        changes.save_trends(db, project.id, self.trends)
        caches.write(db, caches.RESULTS, self.cached_results)
        caches.write(db, caches.MEMOS, self.cached_memos)


def after_new_points(
    db: Db, project: Project, line: FirstParentLine, batch: Sequence[StoredSeries], span: Span
) -> Edits:
    """The edits that follow from new points at the positions of `span`, in series of one device."""
    rules = {series.id: rule_for(project, series.item) for series in batch}
    # Most series of a device have points of the same kinds at the same commits, and so one zone.
    by_outline: dict[tuple[bytes, bool, bool], Span | None] = {}

    def zone(series: StoredSeries, excerpt: Excerpt) -> Span | None:
        points, cut_before, cut_after = _believable(excerpt, rules[series.id])
        outline = points.columns[:SOURCE].tobytes(), cut_before, cut_after
        if outline not in by_outline:
            cuts = {"cut_before": cut_before, "cut_after": cut_after}
            by_outline[outline] = affected_range(list(points), *span, **cuts)
        return by_outline[outline]

    reader = timelines.Reader(db, line, batch)
    excerpts = reader.around(span, MARGIN, lambda *arguments: bool(zone(*arguments)))
    zones = {series.id: zone(series, excerpts[series.id]) or span for series in batch}
    edits = _edits(db, project, line, batch, excerpts, zones, memos.load(db, rules))
    edits.cached_results = reader.to_cache
    # A control that arrives late alters the cause of changes that did not move themselves.
    edits.regroup_from.append(span[0])
    return edits


def from_scratch(
    db: Db, project: Project, line: FirstParentLine, batch: Sequence[StoredSeries]
) -> Edits:
    """The edits that follow from all the points of series of one device. It trusts no cache."""
    reader = timelines.Reader(db, line, batch)
    excerpts = reader.whole(MARGIN)
    edits = _edits(db, project, line, batch, excerpts, {}, {})
    edits.cached_results = reader.to_cache
    edits.regroup_from += [points.positions.item(0) for points, _, _ in excerpts.values() if points]
    return edits


def forget(db: Db, project: Project, line: FirstParentLine, batch: Sequence[StoredSeries]) -> Edits:
    """The edits that remove every change of these series."""
    nothing = Excerpt(Timeline.of([]))
    return _edits(db, project, line, batch, {series.id: nothing for series in batch}, {}, {})


def _believable(excerpt: Excerpt, rule: Rule) -> Excerpt:
    """A time of 0 measured no work, so it is analysed as if the case had been skipped."""
    points, cut_before, cut_after = excerpt
    if rule.is_time:
        points = points.skipping(points.values <= 0)
    return Excerpt(points, cut_before, cut_after)


def _edits(
    db: Db,
    project: Project,
    line: FirstParentLine,
    batch: Sequence[StoredSeries],
    excerpts: Mapping[int, Excerpt],
    zones: Mapping[int, Span],
    known_memos: Mapping[int, Memo],
) -> Edits:
    """Replace what is stored within each series' zone, or everywhere if it has none."""
    ids = [series.id for series in batch]
    stored: defaultdict[int, list[StoredChange]] = defaultdict(list)
    for change in changes.of_series(db, ids):
        stored[change.series_id].append(change)
    trends = changes.trends_of(db, ids)

    subjects = {}
    for series in batch:
        rule = rule_for(project, series.item)
        points, cut_before, _ = _believable(excerpts[series.id], rule)
        subjects[series.id] = Subject(points, rule, known_memos.get(series.id, Memo()), cut_before)
    every_detected = find_changes_in(list(subjects.values()))

    edits = Edits(cached_memos=memos.changed({key: s.memo for key, s in subjects.items()}))
    renewed, excursions = {}, set()
    for series, detected in zip(batch, every_detected, strict=True):
        subject = subjects[series.id]
        low, high = zones.get(series.id, (0, len(line.commits)))
        zone = renewed[series.id] = range(low, high + 1)
        excursions |= {(series.id, line.commits[at]) for at in detected.excursions if at in zone}
        pairs = _pair_with_rows(edits, line, stored[series.id], detected.changes, zone)
        every = [change for change, _ in pairs]
        trend = _trend(
            line, series.id, excerpts[series.id], subject.points, every, trends.get(series.id)
        )
        if trend != trends.get(series.id):
            edits.trends[series.id] = trend
            edits.device_ids.add(series.device_id)
        if pairs:
            _save(
                edits, line, series.id, pairs, _outcomes(line, series, subject.rule, every, trend)
            )

    zone_commits = None
    if zones:
        starts, ends = zip(*zones.values(), strict=True)
        zone_commits = line.commits[min(starts) : max(ends) + 1]
    known = changes.excursions_of(db, ids, zone_commits)
    edits.excursions_added = excursions - known
    edits.excursions_removed = {
        (series_id, commit_id)
        for series_id, commit_id in known - excursions
        if line.positions.get(commit_id, renewed[series_id].start) in renewed[series_id]
    }
    return edits


def _pair_with_rows(
    edits: Edits,
    line: FirstParentLine,
    stored: Sequence[StoredChange],
    detected: Sequence[Change],
    zone: range,
) -> list[_Pair]:
    """All of a series' changes once those within a zone are replaced. Other rows are deleted."""
    pairs: list[_Pair] = []
    stale: dict[StoredChange, Change] = {}
    for row in stored:
        change = located(line, row)
        if change is None:
            edits.deleted.append(row)
            edits.regroup_from.append(0)
        elif change.position in zone or change.gradual:
            stale[row] = change
        else:
            pairs.append((change, row))
    new = [change for change in detected if change.position in zone and not change.gradual]
    new += splice_drifts(stale.values(), detected, zone)
    # Faults go newest first: one whose start was unknown is the newest that it may have become.
    for change in sorted(new, key=lambda change: -change.position if change.after is None else 0):
        # A change that only moved or grew keeps its row, and so its incident.
        heir = next((row for row, old in stale.items() if _is_same(old, change)), None)
        if heir:
            del stale[heir]
        pairs.append((change, heir))
    edits.deleted += stale
    edits.regroup_from += map(_first_suspect, stale.values())
    return sorted(pairs, key=lambda pair: _place(pair[0]))


def _outcomes(
    line: FirstParentLine,
    series: StoredSeries,
    rule: Rule,
    every: Sequence[Change],
    trend: Trend | None,
) -> list[Outcome]:
    at = line.positions
    tried = tuple(at[commit] for commit in trend.tried_ids if commit in at) if trend else ()
    if not (trend and tried):
        return match_recoveries(every, rule=rule)
    outcomes = match_recoveries(every, Head(tried, trend.epoch, trend.level), rule)
    # A compiler does not fail by chance, so every broken build is some commit's doing.
    is_compiled = series.is_build and series.item.name == BUILD_RESULT
    flaky = {} if is_compiled else flaky_outcomes(every, tried[-1])
    return [flaky.get(index, outcome) for index, outcome in enumerate(outcomes)]


def _save(
    edits: Edits,
    line: FirstParentLine,
    series_id: int,
    pairs: Sequence[_Pair],
    outcomes: Sequence[Outcome],
) -> None:
    for (change, old), outcome in zip(pairs, outcomes, strict=True):
        row = _as_stored(line, series_id, change, outcome, old)
        if row.incident_id and (row.remaining or row != old):
            edits.incident_ids.add(row.incident_id)
        if row == old:
            continue
        edits.saved.append(row)
        # How much is left of a change moves with every run, and has no bearing on its group.
        if old is None or row != old._replace(remaining=row.remaining, severity=row.severity):
            was = located(line, old) if old else None
            edits.regroup_from += map(_first_suspect, filter(None, [change, was]))


def _first_suspect(change: Change) -> int:
    return possible_starts(change.last_good, change.first_bad).start


def _place(change: Change) -> tuple[int, bool, str, str]:
    # A commit that is measured again in a new epoch made its own change first.
    return change.position, change.last_good == change.first_bad, change.kind, change.epoch


def _is_same(old: Change, new: Change) -> bool:
    return (
        (old.kind, old.gradual) == (new.kind, new.gradual)
        and (old.epoch == old.epoch_before) == (new.epoch == new.epoch_before)
        and overlap(*(possible_starts(side.last_good, side.first_bad) for side in (old, new)))
    )


def _as_stored(
    line: FirstParentLine,
    series_id: int,
    change: Change,
    outcome: Outcome,
    old: StoredChange | None,
) -> StoredChange:
    ratio = controls.ratio(change.before, change.after)
    return StoredChange(
        series_id,
        change.kind,
        line.commits[change.position],
        None if change.last_good is None else line.commits[change.last_good],
        line.commits[change.first_bad],
        change.epoch,
        change.epoch_before,
        bool(change.confirmed),
        change.before,
        change.after,
        change.noise,
        change.same_build,
        outcome.kind,
        outcome.remaining,
        size_of(ratio**outcome.remaining) if ratio else outcome.remaining,
        None if outcome.recovered_at is None else line.commits[outcome.recovered_at],
        change.gradual,
        old.control_moved if old else None,
        old.incident_id if old else None,
        old.id if old else 0,
    )


def _trend(
    line: FirstParentLine,
    series_id: int,
    window: Excerpt,
    believable: Timeline,
    every: Sequence[Change],
    known: Trend | None,
) -> Trend | None:
    """The newest point is given as it was measured, and levels come from believable points."""
    if not window.points:
        return known if window.cut_before or window.cut_after else None
    first = line.commits[window.points.positions[0]]
    if known and window.cut_before:
        first = known.first_commit_id
    newest = window.points[-1]
    if known and line.positions.get(known.last_commit_id, 0) > newest.position and window.cut_after:
        return known._replace(first_commit_id=first)
    head = head_of(believable, every)
    ratio = _recent_ratio(believable, every, head)
    faulty = newest.status in ("wrong", "failed")
    return Trend(
        series_id,
        first,
        line.commits[newest.position],
        newest.status,
        newest.value if newest.values else None,
        ratio,
        FAULT_SEVERITY if faulty else size_of(ratio or 1),
        tuple(line.commits[position] for position in head.tried),
        head.epoch,
        head.level,
        known.measured if known else True,
    )


def _recent_ratio(recent: Timeline, every: Sequence[Change], head: Head) -> float | None:
    """The level now over the one before the recent steps. None if one of them has no ratio."""
    since = recent.positions[-RECENT_POINTS:][0]
    steps = [change for change in every if change.position > since and change.after is not None]
    epochs = {epoch for step in steps for epoch in (step.epoch_before, step.epoch)}
    if epochs == {head.epoch} and head.level is not None:
        # The series may have drifted since, which the steps alone would not show.
        return controls.ratio(steps[0].before, head.level)
    return controls.ratio(1, math.prod(controls.ratio(s.before, s.after) or 0 for s in steps))
