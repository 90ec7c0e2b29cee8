"""One pass over a project's backlog: claim, read, analyse, write, group, notify.

It reads and computes without a lock, and writes in short transactions of its own, so that uploads
never wait for it. If it is cut short, the next pass does what is left.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from opwatch.analysis.changes.detection import MARGIN
from opwatch.analysis.changes.ranges import Span
from opwatch.analysis.order import BranchHistory
from opwatch.services import history, jobs
from opwatch.services.incidents import standing
from opwatch.services.notifications import events
from opwatch.services.worker import claims, series_analysis
from opwatch.services.worker.claims import Claim
from opwatch.services.worker.regroup import regroup
from opwatch.services.worker.series_analysis import Edits
from opwatch.store import backlog, changes, incidents, projects, runs, series
from opwatch.store.backlog import WHOLE
from opwatch.store.database import Database, Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries

# How many series are planned at once, and how many of their points are in memory at once.
_SERIES_AT_ONCE = 1000
_POINTS_AT_ONCE = 80_000


@dataclass(frozen=True)
class _Pass:
    project: Project
    line: BranchHistory
    through_run_id: int
    # By series id, the oldest run that analysis has yet to see.
    entries: dict[int, int]
    regroup_all: bool
    upgraded_at_run_id: int | None


@dataclass
class _Touched:
    """What the analysis of series leaves to be done for incidents."""

    # The position from which to group again.
    earliest: int
    device_ids: set[int] = field(default_factory=set)
    incident_ids: set[int] = field(default_factory=set)


def run(database: Database, project_id: int) -> bool:
    """Bring a project's incidents up to what it holds now. False if another worker holds it."""
    claim = claims.take(database, project_id)
    if claim is None:
        return False
    with claim.held():
        if work := _read_backlog(claim):
            touched = _update_series(claim, work)
            with claim.write(work.project) as db:
                _update_incidents(db, work, touched)
                backlog.finish(db, project_id, work.project.revision)
                jobs.advance(db, work.project)
                events.announce(db, work.project)
    return True


def _update_series(claim: Claim, work: _Pass) -> _Touched:
    """Analyse the waiting series, and write what is found."""
    touched = _Touched(0 if work.regroup_all else len(work.line.commits))
    waiting = sorted(work.entries)
    for first in range(0, len(waiting), _SERIES_AT_ONCE):
        chosen = waiting[first : first + _SERIES_AT_ONCE]
        for edits in _analyse(claim.database, work, chosen):
            with claim.write(work.project) as db:
                edits.write(db, work.project)
            touched.earliest = min([touched.earliest, *edits.regroup_from])
            touched.device_ids |= edits.device_ids
            touched.incident_ids |= edits.incident_ids
        with claim.write(work.project) as db:
            backlog.clear(db, work.project, chosen, work.through_run_id)
    return touched


def _update_incidents(db: Db, work: _Pass, touched: _Touched) -> None:
    """Group the changes, and work out which incidents still stand."""
    project, line = work.project, work.line
    last_number = incidents.last_number(db, project.id)
    regrouped = regroup(db, project, line, touched.earliest)
    device_ids = None if work.regroup_all else touched.device_ids
    standing.update(db, project, line, device_ids, regrouped | touched.incident_ids)
    if work.upgraded_at_run_id is not None:
        events.pass_over_history(db, project, work.upgraded_at_run_id, last_number)


def _read_backlog(claim: Claim) -> _Pass | None:
    """The work that waits, or None if the project was deleted."""
    with claim.database.read() as db:
        project = projects.by_id(db, claim.project_id)
        if project is None:
            return None
        line = history.of(db, project).trunk
        measured = [line.commits[position] for position in line.measured]
        before = backlog.progress(db, project.id)
        through = max((run.id for run in runs.newest(db, project.id, limit=1)), default=0)
        displaced, since = _displaced(db, before, measured)
        entries = backlog.entries(db, project.id)
    entries |= {key: min(since, entries.get(key, since)) for key in displaced}
    with claim.write(project) as db:
        if displaced:
            backlog.enqueue(db, project, displaced, since)
        backlog.begin(db, project.id, through, measured)
    regroup_all = before.ungrouped or WHOLE in entries.values()
    with claim.database.read() as db:
        entries |= _builds(db, project, entries)
    return _Pass(project, line, through, entries, regroup_all, before.upgraded_at_run_id)


def _displaced(db: Db, before: backlog.Progress, measured: list[int]) -> tuple[set[int], int]:
    """The series that a change in the line's order touches, and from which run on."""
    start = _common(before.line, measured)
    end = _common(before.line[start:][::-1], measured[start:][::-1])
    left, entered = (line[start : len(line) - end] for line in (before.line, measured))
    affected = runs.at_commits(db, {*left, *entered}, counted_only=False)
    if not left:
        # Commits were only added, and the runs that are new are in the backlog already.
        affected = [run for run in affected if run.id <= before.through_run_id]
    touched = {series_id for ids in runs.series_ids(db, affected).values() for series_id in ids}
    return touched, WHOLE if left or not affected else affected[0].id


def _common(a: Sequence[int], b: Sequence[int]) -> int:
    """How long two lists' common start is."""
    size = min(len(a), len(b))
    return size if a[:size] == b[:size] else next(i for i in range(size) if a[i] != b[i])


def _builds(db: Db, project: Project, entries: dict[int, int]) -> dict[int, int]:
    """Entries for the series of broken builds, to which any run of their device adds a point."""
    builds = series.builds_of(db, project.id)
    since: dict[int, int] = {}
    for waiting in series.by_ids(db, entries) if builds else ():
        since[waiting.device_id] = min(
            entries[waiting.id], since.get(waiting.device_id, entries[waiting.id])
        )
    return {build.id: since[build.device_id] for build in builds if build.device_id in since}


def _analyse(database: Database, work: _Pass, chosen: Sequence[int]) -> Iterator[Edits]:
    project, line = work.project, work.line
    with database.read() as db:
        plan, superseded = _plan(db, work, chosen)
        forgotten = series_analysis.forget(db, project, line, superseded) if superseded else Edits()
    if forgotten != Edits():
        yield forgotten
    for (device_id, span), group in plan.items():
        size = max(1, _POINTS_AT_ONCE // _points_needed(line.measured_by(device_id), span))
        for first in range(0, len(group), size):
            batch = group[first : first + size]
            with database.read() as db:
                if span is None:
                    edits = series_analysis.from_scratch(db, project, line, batch)
                else:
                    edits = series_analysis.after_new_points(db, project, line, batch, span)
            yield edits


def _plan(
    db: Db, work: _Pass, chosen: Sequence[int]
) -> tuple[dict[tuple[int, Span | None], list[StoredSeries]], list[StoredSeries]]:
    """The series to analyse, by device and span of new points (None for all of them).

    Also the series without a metric that are superseded, because their statuses now count for
    others of their family.
    """
    related = series.with_families(db, chosen)
    sizes = Counter((stored.device_id, stored.family) for stored in related)
    superseded = {
        (stored.device_id, stored.family): stored
        for stored in related
        if not stored.item.metric and sizes[stored.device_id, stored.family] > 1
    }
    analysed = changes.trends_of(db, [stored.id for stored in related])
    due = {series_id: work.entries[series_id] for series_id in chosen}
    spans: dict[tuple[int, int], Span | None] = {}
    plan: defaultdict[tuple[int, Span | None], list[StoredSeries]] = defaultdict(list)
    for stored in related:
        holder = superseded.get((stored.device_id, stored.family), stored)
        reasons = [due[key] for key in (stored.id, holder.id) if key in due]
        if not reasons or (holder is stored and (stored.device_id, stored.family) in superseded):
            continue
        key = (stored.device_id, min(reasons))
        if min(reasons) == WHOLE:
            plan[stored.device_id, None].append(stored)
            continue
        if key not in spans:
            spans[key] = _span(db, work.line, *key)
        if spans[key]:
            plan[stored.device_id, spans[key] if stored.id in analysed else None].append(stored)
    return plan, list(superseded.values())


def _span(db: Db, line: BranchHistory, device_id: int, since_run_id: int) -> Span | None:
    """The positions of a device's runs from this one on. None if they are all off the line."""
    commits = runs.commits_since(db, device_id, since_run_id)
    positions = [line.positions[commit] for commit in commits if commit in line.positions]
    return (min(positions), max(positions)) if positions else None


def _points_needed(measured: list[int], span: Span | None) -> int:
    if span is None:
        return len(measured) + 1
    stop = min(len(measured), bisect_right(measured, span[1]) + MARGIN)
    return stop - max(0, bisect_left(measured, span[0]) - MARGIN) + 1
