"""One short pass over a project's backlog: lease some series, analyse them, and write.

It reads and computes without a lock, and writes in short transactions of its own, so that uploads
never wait for it. The pass that finds nothing left of the round also ends it.
"""

import secrets
import time
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from opwatch.analysis.changes.detection import MARGIN
from opwatch.analysis.changes.ranges import Span
from opwatch.analysis.order import FirstParentLine
from opwatch.errors import Unavailable
from opwatch.services import history
from opwatch.services.worker import rounds, series_analysis
from opwatch.services.worker.leasing import LEASE_SECONDS, Lease
from opwatch.services.worker.series_analysis import Edits
from opwatch.store import backlog, changes, leases, projects, runs, series
from opwatch.store.backlog import WHOLE
from opwatch.store.database import Database, Db
from opwatch.store.projects import Project
from opwatch.store.series import StoredSeries

# A pass leases at most this many series. It hands back those that it has not begun after this
# long, so that other projects get their turn.
_SERIES_A_PASS = 1000
_PASS_SECONDS = 0.5
# How many points are in memory at once. Without a memo each costs several times as much work.
_POINTS_AT_ONCE = 80_000
_POINTS_FROM_SCRATCH = 30_000


@dataclass(frozen=True)
class _Pass:
    lease: Lease
    line: FirstParentLine
    # The project's revision, and its newest run, when the round began.
    revision: int
    through_run_id: int
    # By series id, the oldest run that analysis has yet to see.
    entries: dict[int, int]


def run(database: Database, project_id: int) -> bool:
    """Do some of a project's analysis. False if there is none that others are not doing."""
    try:
        return _run(database, project_id)
    except Unavailable:
        raise
    except Exception:
        # Otherwise this project would stay first in line, and its fault would hold up the others.
        with suppress(Unavailable), database.write() as db:
            backlog.claim(db, project_id, secrets.token_hex(8), LEASE_SECONDS)
        raise


def _run(database: Database, project_id: int) -> bool:
    with database.read() as db:
        project = projects.by_id(db, project_id)
        if project is None or _is_all_leased(db, project_id):
            return False
        # Here it is cached, so that the lock is held only to read what has changed since.
        history.of(db, project)
    with database.write() as db:
        project = projects.by_id(db, project_id, lock=True)
        if project is None or not backlog.take_turn(db, project_id):
            return False
        work = _lease(database, db, project)
        if not work.entries:
            return _finish_if_done(db, work)
    with work.lease.held():
        unbegun = _analyse(work)
        with work.lease.write() as db:
            met = replace(project, revision=work.revision)
            backlog.clear(db, met, work.entries.keys() - unbegun, work.through_run_id)
            leases.end(db, work.lease.holder)
            _finish_if_done(db, work)
    return True


def _is_all_leased(db: Db, project_id: int) -> bool:
    if not leases.any_held(db, project_id):
        return False
    current = backlog.current_round(db, project_id)
    return current is not None and not leases.free_entries(db, project_id, current.revision, 1)


def _lease(database: Database, db: Db, project: Project) -> _Pass:
    line = history.of(db, project).trunk
    progress = rounds.join(db, project, line)
    assert progress.round
    revision, lease = progress.round.revision, Lease(database, project, secrets.token_hex(8))
    leases.end_lapsed(db, project.id)
    if entries := leases.free_entries(db, project.id, revision, _SERIES_A_PASS):
        leases.add(
            db, project.id, lease.holder, range(min(entries), max(entries) + 1), LEASE_SECONDS
        )
    return _Pass(lease, line, revision, progress.through_run_id, entries)


def _finish_if_done(db: Db, work: _Pass) -> bool:
    project_id = work.lease.project.id
    if leases.any_held(db, project_id) or leases.free_entries(db, project_id, work.revision, 1):
        return False
    # Other workers may have seen commits that are newer than this pass's line.
    project = projects.by_id(db, project_id)
    assert project
    rounds.finish(db, project, history.of(db, project).trunk)
    return True


def _analyse(work: _Pass) -> set[int]:
    """Analyse the leased series and write what is found. Returns those for which time ran out."""
    lease, line, deadline = work.lease, work.line, time.monotonic() + _PASS_SECONDS
    database, project = lease.database, lease.project
    with database.read() as db:
        plan, superseded = _plan(db, work)
        forgotten = series_analysis.forget(db, project, line, superseded) if superseded else Edits()
    if forgotten != Edits():
        _write(work, forgotten)
    batches = _batches(line, plan)
    for span, batch in batches:
        with database.read() as db:
            if span is None:
                edits = series_analysis.from_scratch(db, project, line, batch)
            else:
                edits = series_analysis.after_new_points(db, project, line, batch, span)
        _write(work, edits)
        if time.monotonic() > deadline:
            break
    return {stored.id for _, batch in batches for stored in batch}


def _write(work: _Pass, edits: Edits) -> None:
    with work.lease.write() as db:
        edits.write(db, work.lease.project)
        rounds.note(db, work.lease.project, work.line, edits)


# The series to analyse, by device and span of new points, which is None for all of them.
_Plan = dict[tuple[int, Span | None], list[StoredSeries]]


def _batches(
    line: FirstParentLine, plan: _Plan
) -> Iterator[tuple[Span | None, Sequence[StoredSeries]]]:
    for (device_id, span), group in plan.items():
        most = _POINTS_AT_ONCE if span else _POINTS_FROM_SCRATCH
        size = max(1, most // _points_needed(line.measured_by(device_id), span))
        yield from ((span, group[first : first + size]) for first in range(0, len(group), size))


def _plan(db: Db, work: _Pass) -> tuple[_Plan, list[StoredSeries]]:
    """The plan, and the series without a metric whose statuses now count for their families."""
    related = series.with_families(db, work.entries)
    sizes = Counter((stored.device_id, stored.family) for stored in related)
    superseded = {
        stored.id: stored
        for stored in related
        if not stored.item.metric and sizes[stored.device_id, stored.family] > 1
    }
    analysed = changes.with_trends(db, work.entries)
    spans: dict[tuple[int, int], Span | None] = {}
    plan: _Plan = defaultdict(list)
    for stored in related:
        if stored.id in superseded or (since := work.entries.get(stored.id)) is None:
            continue
        if since == WHOLE:
            plan[stored.device_id, None].append(stored)
            continue
        if (key := (stored.device_id, since)) not in spans:
            spans[key] = _span(db, work.line, *key)
        if spans[key]:
            plan[stored.device_id, spans[key] if stored.id in analysed else None].append(stored)
    return plan, list(superseded.values())


def _span(db: Db, line: FirstParentLine, device_id: int, since_run_id: int) -> Span | None:
    """The positions of a device's runs from this one on. None if they are all off the line."""
    commits = runs.commits_since(db, device_id, since_run_id)
    positions = [line.positions[commit] for commit in commits if commit in line.positions]
    return (min(positions), max(positions)) if positions else None


def _points_needed(measured: list[int], span: Span | None) -> int:
    if span is None:
        return len(measured) + 1
    stop = min(len(measured), bisect_right(measured, span[1]) + MARGIN)
    return stop - max(0, bisect_left(measured, span[0]) - MARGIN) + 1
