"""Reading series as points along a line, a bounded window at a time."""

import math
import statistics
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.store import results, runs, series
from opwatch.store.database import Db
from opwatch.store.results import SPREAD_UNIT, STATUSES
from opwatch.store.runs import StoredRun
from opwatch.store.series import StoredSeries
from opwatch_agent.wire import Status
from opwatch_agent.wire.run import BUILD_RESULT

# How far to look for the points that a series needs, in multiples of their number among the commits
# that its device measured. A series that is still short is read whole, and is then usually short.
WIDENINGS = (1.05, 1.5, 5)
# One wrong result spoils a commit, but one success makes up for a run that failed.
STATUS_PRECEDENCE: tuple[Status, ...] = ("wrong", "ok", "failed", "skipped")
_OK = STATUSES.index("ok")
_FAULTS = (STATUSES.index("wrong"), STATUSES.index("failed"))
_ORDER = attrgetter("position", "measured_at", "epoch")

# A result's series_id, run_id, value, spread, sample_count and status.
_Result = Sequence[Any]
# What a run says of each of its points: position, epoch, builds, measured_at and tested.
_Frame = tuple[int, str, frozenset[str], float, int]
Points = dict[int, list[Point]]


@dataclass(frozen=True, eq=False)
class Window:
    """A contiguous part of a series, and whether it may go on beyond either end."""

    points: list[Point]
    cut_before: bool = False
    cut_after: bool = False


def at(
    db: Db,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    positions: Mapping[int, Collection[int]],
) -> Points:
    """By series id, its points at the positions that are given for its device's id."""
    commits = {
        device: {line.commits[position] for position in held} for device, held in positions.items()
    }
    candidates = runs.at_commits(db, set().union(*commits.values()), commits)
    return of_runs(
        db, line, wanted, [run for run in candidates if run.commit_id in commits[run.device_id]]
    )


def of_runs(
    db: Db, line: FirstParentLine, wanted: Sequence[StoredSeries], stored_runs: Sequence[StoredRun]
) -> Points:
    return _read(db, line, wanted, sources_of(db, wanted), stored_runs)


def whole(db: Db, line: FirstParentLine, wanted: Sequence[StoredSeries]) -> Points:
    sources = sources_of(db, wanted)
    return _read(db, line, wanted, sources, runs_holding(db, line, wanted, sources))


def runs_holding(
    db: Db, line: FirstParentLine, wanted: Sequence[StoredSeries], sources: Mapping[int, set[int]]
) -> list[StoredRun]:
    """The runs on the line that give any of these series a point."""
    source_ids = set().union(*(sources[stored.id] for stored in wanted))
    by_id = {run.id: run for run in runs.counted_holding(db, source_ids)}
    if builders := {stored.device_id for stored in wanted if stored.is_build}:
        commits = (line.commits[position] for position in line.measured)
        by_id |= {run.id: run for run in runs.at_commits(db, commits, builders)}
    return [run for run in by_id.values() if run.commit_id in line.positions]


def around(
    db: Db,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    span: tuple[int, int],
    margins: tuple[int, int],
    suffices: Callable[[Window], bool],
    epochs: Mapping[int, Collection[str]] | None = None,
) -> dict[int, Window]:
    """By series id, a window that suffices, or else the whole series.

    It covers the positions of `span`, and is first tried with about `margins` points before and
    after. With `epochs`, by device id, it reaches that far into each of those epochs.
    """
    windows: dict[int, Window] = {}
    for widening in WIDENINGS:
        before, after = (math.ceil(margin * widening) for margin in margins)
        cuts, positions = {}, {}
        for device in {stored.device_id for stored in wanted}:
            chosen = (epochs or {}).get(device) or (None,)
            parts = [
                part_around(line.measured_by(device, epoch), span, before, after)
                for epoch in chosen
            ]
            positions[device] = {position for part, _, _ in parts for position in part}
            cuts[device] = any(part[1] for part in parts), any(part[2] for part in parts)
        points = at(db, line, wanted, positions)
        for stored in wanted:
            window = Window(points[stored.id], *cuts[stored.device_id])
            if not (window.cut_before or window.cut_after) or suffices(window):
                windows[stored.id] = window
        wanted = [stored for stored in wanted if stored.id not in windows]
        if not wanted:
            return windows
    return windows | {key: Window(points) for key, points in whole(db, line, wanted).items()}


def newest(
    db: Db,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    count: int,
    end: int | None = None,
) -> Points:
    """By series id, its points up to `end`: at least `count` with values, if it has as many."""
    last = len(line.commits) - 1 if end is None else end

    def suffices(window: Window) -> bool:
        return not window.cut_before or sum(bool(point.values) for point in window.points) >= count

    windows = around(db, line, wanted, (last, last), (count, 0), suffices)
    return {
        key: [point for point in window.points if point.position <= last]
        for key, window in windows.items()
    }


def part_around(
    measured: list[int], span: tuple[int, int], before: int, after: int
) -> tuple[list[int], bool, bool]:
    start = max(0, bisect_left(measured, span[0]) - before)
    stop = bisect_right(measured, span[1]) + after
    return measured[start:stop], start > 0, stop < len(measured)


def sources_of(db: Db, wanted: Sequence[StoredSeries]) -> dict[int, set[int]]:
    """By series id, the series whose results count for it: itself, and its family's statuses."""
    holders = series.status_holders(db, [stored.id for stored in wanted])
    return {
        stored.id: {stored.id, holders.get((stored.device_id, stored.family), stored.id)}
        for stored in wanted
    }


def _read(
    db: Db,
    line: FirstParentLine,
    wanted: Sequence[StoredSeries],
    sources: Mapping[int, set[int]],
    stored_runs: Sequence[StoredRun],
) -> Points:
    blocks: defaultdict[int, tuple[set[int], set[int]]] = defaultdict(lambda: (set(), set()))
    for stored in wanted:
        blocks[stored.device_id][0].update(sources[stored.id])
    for run in stored_runs:
        blocks[run.device_id][1].add(run.id)
    by_series: defaultdict[int, list[_Result]] = defaultdict(list)
    for row in results.of_runs(db, blocks.values()):
        by_series[row[0]].append(row)

    frames = frames_of(line, stored_runs)
    slots = {(run.device_id, run.commit_id, run.epoch) for run in stored_runs}
    points = {}
    for stored in wanted:
        rows = [row for source in sources[stored.id] for row in by_series[source]]
        if stored.is_build:
            rows += _successful_builds(stored, stored_runs, {row[1] for row in rows})
        series_points = of_results(rows, frames)
        if len(slots) < len(stored_runs) or len(sources[stored.id]) > 1:
            series_points = _without_repeats(series_points)
        points[stored.id] = sorted(series_points, key=_ORDER)
    return points


def frames_of(line: FirstParentLine, stored_runs: Iterable[StoredRun]) -> dict[int, _Frame]:
    return {
        run.id: (
            line.positions[run.commit_id],
            run.epoch,
            frozenset([run.build_hash] if run.build_hash else []),
            run.started_at.timestamp(),
            run.result_count,
        )
        for run in stored_runs
    }


def _successful_builds(
    build: StoredSeries, stored_runs: Iterable[StoredRun], broken: set[int]
) -> list[_Result]:
    return [
        (build.id, run.id, None, None, 1, _OK)
        for run in stored_runs
        if run.device_id == build.device_id
        and build.item.variant in run.variants
        and run.id not in broken
        and (build.item.name == BUILD_RESULT or (run.bench == build.item.name and run.ok_count))
    ]


def of_results(rows: Iterable[_Result], frames: Mapping[int, _Frame]) -> list[Point]:
    """One for each result."""
    points = []
    for _, run_id, value, spread, count, status in rows:
        position, epoch, builds, measured_at, tested = frames[run_id]
        has_value = status == _OK and value is not None
        point = Point(
            position,
            epoch,
            STATUSES[status],
            value if has_value else math.nan,
            (value,) if has_value else (),
            None if spread is None else spread * SPREAD_UNIT,
            count,
            builds,
            measured_at,
            tested,
            status in _FAULTS,
        )
        points.append(point)
    return points


def _without_repeats(points: Iterable[Point]) -> list[Point]:
    slots: dict[tuple[int, str], list[Point]] = {}
    for point in points:
        slots.setdefault((point.position, point.epoch), []).append(point)
    return [reruns[0] if len(reruns) == 1 else combine(reruns) for reruns in slots.values()]


def combine(reruns: list[Point]) -> Point:
    """One point from several results at the same commit in the same epoch."""
    reruns.sort(key=lambda point: (point.measured_at, point.values))
    ok = [point for point in reruns if point.values]
    spreads = [point.spread for point in ok if point.spread is not None]
    return reruns[0]._replace(
        status=min((point.status for point in reruns), key=STATUS_PRECEDENCE.index),
        value=statistics.median(point.value for point in ok) if ok else math.nan,
        values=tuple(point.value for point in ok),
        spread=statistics.median(spreads) if spreads else None,
        samples=max(point.samples for point in ok or reruns),
        builds=frozenset().union(*(point.builds for point in reruns)),
        tested=max(point.tested for point in reruns),
        faults=sum(point.faults for point in reruns),
    )
