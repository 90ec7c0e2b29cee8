"""Which devices measured an incident's cases on both sides of its range, and did not move so."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opwatch.analysis.changes.ranges import overlap
from opwatch.analysis.model import Point
from opwatch.analysis.order import FirstParentLine
from opwatch.analysis.verdicts import controls
from opwatch.analysis.verdicts.baselines import LEAST_HISTORY
from opwatch.services.history import points
from opwatch.services.history.stored_changes import suspects_on
from opwatch.services.incidents.digests import Digest
from opwatch.store import series
from opwatch.store.database import Db, Row
from opwatch.store.incident_changes import ranges_of_relatives, spans_of_relatives
from opwatch.store.incidents import StoredIncident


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


def devices(
    db: Db,
    line: FirstParentLine,
    stored: Sequence[StoredIncident],
    digest_of: Mapping[int, Digest],
    device_ids: Collection[int],
) -> dict[int, set[int]]:
    """By incident id, the ids of its unaffected devices."""
    ranges: dict[int, range] = {}
    # By incident and device id, for each device that may yet prove to be unaffected.
    sides: dict[tuple[int, int], _Sides] = {}
    measured: set[tuple[int, int]] = set()
    for incident in stored:
        digest = digest_of[incident.id]
        shared = ranges[incident.id] = suspects_on(
            line, incident.last_good_id, incident.first_bad_id
        )
        end = line.positions.get(incident.recovered_in_id or 0, len(line.commits))
        own = {
            (incident.id, key): around
            for key in (set(device_ids) - digest.device_ids if shared else ())
            if (around := _sides(line, key, shared, end))
        }
        sides |= own
        if any(row.build is not None for row in digest.traits):
            # A device whose builds never broke has no series for them.
            measured.update(own)

    for incident_id, device_id, good, bad in ranges_of_relatives(db, *_ids(sides)):
        own_range = suspects_on(line, good, bad)
        if own_range and overlap(own_range, ranges[incident_id]):
            sides.pop((incident_id, device_id), None)

    def covering(rows: Iterable[Row]) -> Iterator[tuple[Row, _Sides, bool]]:
        """The spans that cover their incident's range, and whether they leave no doubt."""
        for row in rows:
            around = sides.get((row.incident_id, row.device_id))
            if around and _covers(row, ranges[row.incident_id], line.positions):
                yield row, around, row.status == "ok" and not around.is_sparse

    doubted: set[tuple[int, int]] = set()
    for row, _, is_certain in covering(spans_of_relatives(db, *_ids(sides))):
        (measured if is_certain else doubted).add((row.incident_id, row.device_id))
    doubts = [
        _Doubt(
            row.incident_id,
            row.series_id,
            row.device_id,
            around,
            controls.ratio(row.before, row.after),
        )
        for row, around, is_certain in covering(
            spans_of_relatives(db, *_ids(doubted), by_series=True)
        )
        if not is_certain
    ]
    for doubt, before, after in _measurements(db, line, doubts):
        measured.add((doubt.incident_id, doubt.device_id))
        if _follows(before, after, doubt.ratio):
            sides.pop((doubt.incident_id, doubt.device_id), None)

    unaffected: dict[int, set[int]] = {incident.id: set() for incident in stored}
    for incident_id, device_id in measured & sides.keys():
        unaffected[incident_id].add(device_id)
    return unaffected


def _ids(pairs: Collection[tuple[int, int]]) -> tuple[set[int], set[int]]:
    return {incident_id for incident_id, _ in pairs}, {device_id for _, device_id in pairs}


def _sides(line: FirstParentLine, device_id: int, shared: range, end: int) -> _Sides | None:
    """None unless the device measured before the range, and from its last commit up to `end`."""
    measured = line.measured_by(device_id)
    start, stop = bisect_left(measured, shared.start), bisect_left(measured, shared[-1])
    if not start or stop == len(measured) or measured[stop] >= end:
        return None
    return _Sides(measured[start - 1], measured[stop], is_sparse=start < LEAST_HISTORY)


def _covers(span: Row, shared: range, at: Mapping[int, int]) -> bool:
    first, last = at.get(span.first_commit_id), at.get(span.last_commit_id)
    return first is not None and last is not None and first < shared.start and last >= shared[-1]


def _measurements(
    db: Db, line: FirstParentLine, doubts: Sequence[_Doubt]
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
