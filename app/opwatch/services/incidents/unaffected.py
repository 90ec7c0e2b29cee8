"""Which devices measured an incident's cases on both sides of its range, and did not move so."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opwatch.analysis.changes.ranges import overlap, suspects
from opwatch.analysis.model import Point
from opwatch.analysis.order import BranchHistory
from opwatch.analysis.verdicts import controls
from opwatch.analysis.verdicts.baselines import LEAST_HISTORY
from opwatch.services.history import points
from opwatch.services.history.stored_changes import located, suspects_on
from opwatch.store import changes, series
from opwatch.store.changes import StoredChange, Trend
from opwatch.store.database import Db
from opwatch.store.incidents import StoredIncident
from opwatch.store.series import StoredSeries
from opwatch_agent.wire.run import BUILD_RESULT


@dataclass(frozen=True)
class _Sides:
    """The positions that a device measured next to a range."""

    before: int
    after: int
    # With so little before it, a step may have gone unnoticed.
    is_sparse: bool


@dataclass(frozen=True)
class _Doubt:
    """A series with no such change, which may not have measured it or been able to show it."""

    incident_id: int
    series_id: int
    device_id: int
    sides: _Sides
    ratio: float | None


class _Relatives:
    """The series of some changes' cases on every device, and what they did in some ranges."""

    def __init__(
        self,
        db: Db,
        line: BranchHistory,
        changed: Mapping[int, StoredSeries],
        ranges: Collection[range],
    ) -> None:
        related = series.ids_of_cases(db, {stored.item.case for stored in changed.values()})
        # By case, the device of each of its series.
        self.by_case: defaultdict[int, dict[int, int]] = defaultdict(dict)
        for series_id, case_id, device_id in related:
            self.by_case[case_id][series_id] = device_id
        ids = [series_id for series_id, *_ in related]
        self.trends = changes.trends_of(db, ids)
        self._changes: defaultdict[int, list[StoredChange]] = defaultdict(list)
        ends = {
            bad
            for good, bad in changes.ranges_of(db, ids)
            if (own := suspects_on(line, good, bad))
            and any(overlap(own, wanted) for wanted in ranges)
        }
        for row in changes.of_series_ending_at(db, ids, ends):
            self._changes[row.series_id].append(row)

    def moved(self, line: BranchHistory, series_id: int, kind: str, shared: range) -> bool:
        placed = (located(line, row) for row in self._changes[series_id] if row.kind == kind)
        return any(c and overlap(suspects(c.last_good, c.first_bad), shared) for c in placed)


def devices(
    db: Db,
    line: BranchHistory,
    members: Sequence[tuple[StoredIncident, Sequence[StoredChange]]],
    changed: Mapping[int, StoredSeries],
    device_ids: Sequence[int],
) -> dict[int, set[int]]:
    """By incident id, the ids of its unaffected devices. `changed` holds the changes' series."""
    ranges = {
        incident.id: positions
        for incident, _ in members
        if (positions := suspects_on(line, incident.last_good_id, incident.first_bad_id))
    }
    relatives = _Relatives(db, line, changed, ranges.values())
    measured: defaultdict[int, set[int]] = defaultdict(set)
    moved: defaultdict[int, set[int]] = defaultdict(set)
    doubts = []
    for incident, rows in members:
        if incident.id not in ranges:
            continue
        at, shared = line.positions, ranges[incident.id]
        end = at.get(incident.recovered_in_id or 0, len(line.commits))
        sides = {key: around for key in device_ids if (around := _sides(line, key, shared, end))}
        cases = {(changed[row.series_id].item.case, row.kind): row for row in rows}
        for (case, kind), row in cases.items():
            item = changed[row.series_id].item
            if item.name == BUILD_RESULT and not item.metric:
                # A device whose builds never broke has no series for them.
                measured[incident.id].update(sides)
            for series_id, device_id in relatives.by_case[case].items():
                around, trend = sides.get(device_id), relatives.trends.get(series_id)
                if relatives.moved(line, series_id, kind, shared):
                    moved[incident.id].add(device_id)
                elif not (around and trend and _covers(trend, shared, at)):
                    continue
                elif trend.status == "ok" and not around.is_sparse:
                    measured[incident.id].add(device_id)
                else:
                    ratio = controls.ratio(row.before, row.after)
                    doubts.append(_Doubt(incident.id, series_id, device_id, around, ratio))
    for doubt, before, after in _measurements(db, line, doubts):
        verdicts = moved if _follows(before, after, doubt.ratio) else measured
        verdicts[doubt.incident_id].add(doubt.device_id)
    return {incident.id: measured[incident.id] - moved[incident.id] for incident, _ in members}


def _sides(line: BranchHistory, device_id: int, shared: range, end: int) -> _Sides | None:
    """None unless the device measured before the range, and from its last commit up to `end`."""
    measured = line.measured_by(device_id)
    start, stop = bisect_left(measured, shared.start), bisect_left(measured, shared[-1])
    if not start or stop == len(measured) or measured[stop] >= end:
        return None
    return _Sides(measured[start - 1], measured[stop], is_sparse=start < LEAST_HISTORY)


def _covers(trend: Trend, shared: range, at: Mapping[int, int]) -> bool:
    first, last = at.get(trend.first_commit_id), at.get(trend.last_commit_id)
    return first is not None and last is not None and first < shared.start and last >= shared[-1]


def _measurements(
    db: Db, line: BranchHistory, doubts: Sequence[_Doubt]
) -> Iterator[tuple[_Doubt, Point, Point]]:
    """The doubts whose series ran on both sides, with those points."""
    if not doubts:
        return
    positions: defaultdict[int, set[int]] = defaultdict(set)
    for doubt in doubts:
        positions[doubt.device_id] |= {doubt.sides.before, doubt.sides.after}
    wanted = series.by_ids(db, {doubt.series_id for doubt in doubts})
    by_series = points.at(db, line, wanted, positions)
    for doubt in doubts:
        ran = {
            point.position: point for point in by_series[doubt.series_id] if point.status == "ok"
        }
        if ran.keys() >= {doubt.sides.before, doubt.sides.after}:
            yield doubt, ran[doubt.sides.before], ran[doubt.sides.after]


def _follows(before: Point, after: Point, ratio: float | None) -> bool:
    """Whether two points differ by at least half of a change with this ratio."""
    own = controls.ratio(before.value, after.value) if before.values and after.values else None
    if own is None or ratio is None:
        return False
    return own * own >= ratio if ratio > 1 else own * own <= ratio
