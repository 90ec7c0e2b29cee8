"""Rounds. Each takes a project from one revision to a later one, however many workers share it.

A round analyses the series that were in the backlog when it began, and then groups their changes.
What arrives meanwhile waits for the next round. The callers hold the project's lock.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from opwatch.analysis.order import FirstParentLine
from opwatch.services import jobs
from opwatch.services.incidents import standing
from opwatch.services.notifications import events
from opwatch.services.worker.regroup import regroup
from opwatch.services.worker.series_analysis import Edits
from opwatch.store import backlog, incidents, runs, series
from opwatch.store.backlog import WHOLE, Progress, Round
from opwatch.store.database import Db
from opwatch.store.projects import Project

# No commit has this id, so it stands for the start of the line.
_FROM_START = 0


def join(db: Db, project: Project, line: FirstParentLine) -> Progress:
    """The round that is under way, or else a new one."""
    before = backlog.progress(db, project.id)
    measured = [line.commits[position] for position in line.measured]
    if measured != before.line:
        displaced, since = _displaced(db, before, measured)
        if displaced:
            backlog.enqueue(db, project, displaced, since)
        backlog.save_line(db, project.id, measured)
    if before.round:
        return before
    oldest = backlog.oldest_by_device(db, project.id)
    _enqueue_dependants(db, project, oldest)
    # Release 0.1 left `ungrouped` set, and no round, if its worker was cut short.
    is_whole = before.ungrouped or WHOLE in oldest.values()
    begun = Round(project.revision, is_whole, _FROM_START if is_whole else None, [], [])
    through = max((run.id for run in runs.newest(db, project.id, limit=1)), default=0)
    backlog.begin(db, project.id, through, begun)
    return replace(before, round=begun, through_run_id=through)


def note(db: Db, project: Project, line: FirstParentLine, edits: Edits) -> None:
    """Record what these edits leave to be done for incidents when the round ends."""
    old = backlog.current_round(db, project.id)
    assert old
    starts = list(edits.regroup_from)
    if old.regroup_from is not None:
        starts.append(line.positions.get(old.regroup_from, 0))
    earliest = min(starts, default=None)
    new = replace(
        old,
        regroup_from=line.commits[earliest] if earliest else _FROM_START if starts else None,
        device_ids=sorted({*old.device_ids, *edits.device_ids}),
        incident_ids=sorted({*old.incident_ids, *edits.incident_ids}),
    )
    if new != old:
        backlog.save_round(db, project.id, new)


def finish(db: Db, project: Project, line: FirstParentLine) -> None:
    """Group the changes, work out which incidents still stand, and act on them."""
    progress = backlog.progress(db, project.id)
    assert progress.round
    ended, last_number = progress.round, incidents.last_number(db, project.id)
    start = len(line.commits)
    if ended.regroup_from is not None:
        start = line.positions.get(ended.regroup_from, 0)
    regrouped = regroup(db, project, line, start)
    device_ids = None if ended.is_whole else set(ended.device_ids)
    standing.update(db, project, line, device_ids, regrouped | set(ended.incident_ids))
    if progress.upgraded_at_run_id is not None:
        events.pass_over_history(db, project, progress.upgraded_at_run_id, last_number)
    backlog.finish(db, project.id, ended.revision)
    jobs.advance(db, project)
    events.announce(db, project)


def _displaced(db: Db, before: Progress, measured: list[int]) -> tuple[set[int], int]:
    """The series that a change in the line's order touches, and from which run on."""
    start = _common(before.line, measured)
    end = _common(before.line[start:][::-1], measured[start:][::-1])
    left, entered = (line[start : len(line) - end] for line in (before.line, measured))
    affected = runs.at_commits(db, {*left, *entered}, counted_only=False)
    if not left:
        # Commits were only added, and the runs that are new are in the backlog already.
        affected = [run for run in affected if run.id <= before.through_run_id]
    if not affected:
        return set(), WHOLE
    touched = {series_id for ids in runs.series_ids(db, affected).values() for series_id in ids}
    return touched, WHOLE if left else affected[0].id


def _common(a: Sequence[int], b: Sequence[int]) -> int:
    """How long two lists' common start is."""
    size = min(len(a), len(b))
    return size if a[:size] == b[:size] else next(i for i in range(size) if a[i] != b[i])


def _enqueue_dependants(db: Db, project: Project, oldest_by_device: dict[int, int]) -> None:
    """Queue the series that get points from the results of others.

    Any run of its device adds a point to a broken build, and a status without a metric adds one to
    the whole family.
    """
    by_run = defaultdict(set)
    for build in series.builds_of(db, project.id):
        if build.device_id in oldest_by_device:
            by_run[oldest_by_device[build.device_id]].add(build.id)
    if holders := backlog.entries_without_metric(db, project.id):
        related = series.with_families(db, holders)
        since = {(s.device_id, s.family): holders[s.id] for s in related if s.id in holders}
        for stored in related:
            by_run[since[stored.device_id, stored.family]].add(stored.id)
    for run_id, series_ids in by_run.items():
        backlog.enqueue(db, project, series_ids, run_id)
